"""Cut inputs into the patches that the leaves cover, and put them back together."""

import math
from collections.abc import Sequence
from typing import final

from torch import Tensor

from convac.structure.checks import MAX_WIDTH, integer, is_several


@final
class Patches:
    """A grid of non-overlapping patches. A patch lists its pixels row by row, channels last."""

    def __init__(self, grid: tuple[int, ...], patch: int | Sequence[int], channels: int) -> None:
        sides = tuple(patch) if is_several(patch) else (patch,) * len(grid)
        if len(sides) != len(grid):
            raise ValueError(f"patch needs one side, or {len(grid)} as the geometry has: {patch!r}")
        self.grid = grid
        self.patch = tuple(integer("patch", side) for side in sides)
        self.channels = integer("channels", channels)
        self.count = math.prod(grid)
        self.size = integer("a patch's size", math.prod(self.patch) * self.channels, most=MAX_WIDTH)
        self.image = tuple(cells * side for cells, side in zip(grid, self.patch, strict=True))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return self.image if self.channels == 1 else (*self.image, self.channels)

    def cut(self, x: Tensor) -> Tensor:
        """Return (batch, N, D) from inputs that are flat, or images with channels last or first."""
        shapes = (self.count * self.size,), self.shape, (*self.image, self.channels)
        if x.shape[1:] not in shapes:
            if x.shape[1:] != (self.channels, *self.image):
                hint = "; for one input, add a batch axis: x[None]" if x.shape in shapes else ""
                wanted = (f"(batch, {', '.join(map(str, shape))})" for shape in shapes[1::-1])
                raise ValueError(
                    f"expected inputs of shape {' or '.join(dict.fromkeys(wanted))}, "
                    f"not {tuple(x.shape)}{hint}"
                )
            x = x.movedim(1, -1)
        if self.size != self.channels:
            sides = (side for pair in zip(self.grid, self.patch, strict=True) for side in pair)
            x = x.reshape(x.shape[0], *sides, self.channels).permute(self._axes())
        return x.reshape(x.shape[0], self.count, self.size)

    def paste(self, patches: Tensor) -> Tensor:
        """Return (batch, *shape) from (batch, N, D): the inverse of `cut`."""
        axes = self._axes()
        blocks = patches.reshape(len(patches), *self.grid, *self.patch, self.channels)
        inverse = [axes.index(axis) for axis in range(len(axes))]
        return blocks.permute(inverse).reshape(len(patches), *self.shape)

    def _axes(self) -> list[int]:
        last = 2 * len(self.grid) + 1
        return [0, *range(1, last, 2), *range(2, last, 2), last]
