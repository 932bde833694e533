"""Step rules: how a preset pools a grid of regions into a smaller grid."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convac.structure.regions import Indices, Regions, starts

EMPTY = -1
"""Marks a place that a window at an odd edge lacks, or a kernel's tap off the grid."""


class StepRule(NamedTuple):
    """Which positions of a side go together. A window is the product of that over all sides.

    "pairs" are consecutive, but along one side only: the longest, and of those the last.
    """

    kind: Literal["consecutive", "mirror", "dilated", "pairs"]
    window: int = 2

    def along(self, side: int) -> Indices:
        """Return the positions pooled together, as (windows, places)."""
        first = np.arange(-(-side // self.window))
        if self.kind == "mirror":
            opposite = side - 1 - first
            return np.stack([first, np.where(opposite == first, EMPTY, opposite)], axis=1)
        places = np.arange(min(self.window, side))
        if self.kind == "dilated":
            positions = first[:, None] + len(first) * places
        else:
            positions = first[:, None] * self.window + places
        return np.where(positions < side, positions, EMPTY)

    def apply(self, grid: Indices) -> Indices:
        """Return the windows over a grid of regions, as (*smaller grid, places)."""
        windows = np.pad(grid, (0, 1), constant_values=EMPTY)  # so that index -1 reads EMPTY
        longest = grid.ndim - 1 - np.argmax(grid.shape[::-1])
        for axis, side in enumerate(grid.shape):
            is_kept = self.kind == "pairs" and axis != longest
            positions = np.arange(side)[:, None] if is_kept else self.along(side)
            windows = np.moveaxis(np.take(windows, positions, axis), axis + 1, -1)
        return windows.reshape(*windows.shape[: grid.ndim], -1)


def neighbours_on(grid: Indices, kernel: int) -> Indices:
    """Return what a kernel centred on each position covers, as (positions, taps), row by row.

    An even kernel reaches further forward than back. Taps that are off the grid everywhere are
    left out.

    >>> neighbours_on(np.arange(3), 3).tolist()
    [[-1, 0, 1], [0, 1, 2], [1, 2, -1]]
    """
    reach = [(min((kernel - 1) // 2, side - 1), min(kernel // 2, side - 1)) for side in grid.shape]
    padded = np.pad(grid, reach, constant_values=EMPTY)
    return sliding_window_view(padded, [1 + sum(each) for each in reach]).reshape(grid.size, -1)


def repeat_rule(shape: tuple[int, ...], rule: StepRule) -> Regions:
    """Apply one rule until a single region is left."""
    grid = np.arange(math.prod(shape)).reshape(shape)
    counts, sizes, children, places = [grid.size], [], [], []
    while grid.size > 1 or len(counts) == 1:
        windows = rule.apply(grid)
        present = windows != EMPTY
        children.append(windows[present])
        places.append(np.nonzero(present)[-1])
        sizes.append(present.sum(axis=-1).ravel())
        grid = sum(counts) + np.arange(len(sizes[-1])).reshape(windows.shape[:-1])
        counts.append(grid.size)
    return Regions(
        level_start=starts(counts),
        split_start=starts(np.arange(sum(counts)) >= counts[0]),
        edge_start=starts(np.concatenate(sizes)),
        child=np.concatenate(children),
        place=np.concatenate(places),
    )
