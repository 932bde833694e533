"""The plan: a network's wiring in flat arrays.

A region's value is a list of channel groups, newest first; steps name groups by their position
in that list. A level's values are held together, one row per region. All weights lie in one flat
vector, which the plan cuts into blocks.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from convac.structure.regions import Indices
from convac.structure.steps import EMPTY


class _Vector(Protocol):
    def __getitem__(self, key: Any, /) -> Self: ...

    def reshape(self, shape: tuple[int, int, int], /) -> Any: ...


Vector = TypeVar("Vector", bound=_Vector)


class Block(NamedTuple):
    """A stack of matrices of one shape in the weight vector. Normalised rows sum to one.

    A merge's matrix has a row per channel and a column per summand.
    """

    role: Literal["convolution", "merge", "output"]
    number: int
    """The block's position in `Plan.blocks`."""
    offset: int
    matrices: int
    rows: int
    columns: int
    bias_offset: int
    """Where its rows' biases start, in a network that has them. Merges have none."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.matrices, self.rows, self.columns

    @property
    def size(self) -> int:
        return self.matrices * self.rows * self.columns

    def of(self, weights: Vector) -> Vector:
        """Return the block's part of an array or tensor, as (matrices, rows, columns)."""
        part: Vector = weights[self.offset : self.offset + self.size].reshape(self.shape)
        return part


class Weights(NamedTuple):
    """The matrices that one operation uses: row `i` of its input meets matrix `index[i]`."""

    block: Block
    index: Indices  # type: ignore[assignment]

    def at(self, row: int) -> "Weights":
        """Return the matrix of one row, for an input of that row alone."""
        return Weights(self.block, self.index[row : row + 1])


class Addition(NamedTuple):
    """Replaces group 0 by a weighted sum of `groups` (0 among them), then keeps `keeps`."""

    groups: tuple[int, ...]
    weights: Weights
    keeps: tuple[int, ...]

    def at(self, row: int) -> "Addition":
        """Return the addition of one row."""
        return self._replace(weights=self.weights.at(row))


class Step(NamedTuple):
    """One convolution. It reads some groups; its output goes in front of those that it keeps."""

    reads: tuple[int, ...]
    weights: Weights
    keeps: tuple[int, ...]
    addition: Addition | None
    """What is added before the next convolution of the same block."""
    neighbours: Indices | None = None
    """For a kernel wider than 1, the link's rows that each row reads, as (rows, taps).

    A tap off the grid is `EMPTY`, and reads zeros. A matrix is (out, taps, in), with its last two
    axes flattened.
    """

    @property
    def taps(self) -> int:
        """How many regions the kernel covers."""
        return 1 if self.neighbours is None else self.neighbours.shape[1]

    @property
    def own_tap(self) -> int:
        """The tap that reads a region's own channels."""
        return 0 if self.neighbours is None else int((self.neighbours[0] == 0).argmax())

    @property
    def used_weights(self) -> int:
        """The weights of its block, less those of taps that are off the grid at every use."""
        block, index = self.weights
        if self.neighbours is None:
            return block.size
        rows, taps = np.nonzero(self.neighbours != EMPTY)
        used = np.unique(index[rows] * self.taps + taps)
        return len(used) * block.rows * block.columns // self.taps

    def channels_after(self, entering: Sequence[int]) -> Sequence[int]:
        """Return the sizes of the groups that leave the step, from those that enter it."""
        sizes = [self.weights.block.rows, *(entering[group] for group in self.keeps)]
        return [sizes[group] for group in (0, *self.addition.keeps)] if self.addition else sizes


class Link(NamedTuple):
    """The edges from one lower level into a level: which rows they read, and their steps."""

    source: int
    rows: Indices
    edges: Indices
    """Their numbers in the geometry."""
    steps: tuple[Step, ...]

    @property
    def first_step(self) -> Step:
        """The convolution that reads the lower level."""
        return self.steps[0]

    @property
    def first_weights(self) -> Weights:
        return self.first_step.weights

    def at(self, row: int) -> "Link":
        """Return the convolutions of one of its edges."""
        steps = (
            step._replace(
                weights=step.weights.at(row), addition=step.addition and step.addition.at(row)
            )
            for step in self.steps
        )
        return self._replace(steps=tuple(steps))

    def channels_after(self, entering: Sequence[int]) -> Sequence[int]:
        """Return the sizes of the groups that leave the link, from those that enter it."""
        for step in self.steps:
            entering = step.channels_after(entering)
        return entering


class Blend(NamedTuple):
    """Regions with equally many splits: (regions, splits) rows of the level's pooled windows."""

    splits: Indices
    weights: tuple[Weights, ...]
    """One per group; none where there is one split."""


class Child(NamedTuple):
    """One place of some windows: which of the level's links brings it, and in which rows."""

    link: int
    rows: Indices
    channels: int


class Cores(NamedTuple):
    """Full cores of one shape. Each is a convolution of the Kronecker product of its children.

    So a core's matrix is its tensor, (bond, *children's channels), with the children flattened.
    """

    children: tuple[Child, ...]
    weights: Weights | None
    """None at the root, whose core is the output layer."""

    @property
    def size(self) -> int:
        """The channels of all the Kronecker products together."""
        return len(self.children[0].rows) * math.prod(child.channels for child in self.children)


class Level(NamedTuple):
    """Convolve along the links, pool the windows, blend the splits, then add the skips.

    With full cores, `cores` take the place of `windows`, and only a link from leaves has a step.
    """

    links: tuple[Link, ...]
    windows: tuple[Indices, ...]
    """For each size of window, (windows, size) rows of the links' joined outputs."""
    pools: tuple[str, ...]
    """How each group is pooled."""
    blends: tuple[Blend, ...]
    """Empty if every region has one split."""
    addition: Addition | None
    regions: Indices
    """The geometry's number for the region in each row of the result."""
    channels: tuple[int, ...]
    """The size of each group in the result."""
    cores: tuple[Cores, ...] = ()

    @property
    def first_link(self) -> Link:
        """The only link, in a layered geometry: so wherever there are skips."""
        return self.links[0]

    def addition_at(self, row: int) -> Addition | None:
        """Return the addition of one of its regions, if there is one."""
        return self.addition and self.addition.at(row)

    def windows_by_region(self) -> list[list[list[int]]]:
        """Return each region's windows, as rows of the links' joined outputs."""
        windows = [window for windows in self.windows for window in windows.tolist()]
        if not self.blends:
            return [[window] for window in windows]
        return [[windows[w] for w in splits] for b in self.blends for splits in b.splits.tolist()]


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """What `walk` runs. `levels[l]` makes level `l + 1`; level 0 is the leaves, in patch order."""

    features: int
    leaf_dimensions: Indices
    """How many of each leaf's features are linearly independent."""
    levels: tuple[Level, ...]
    output: Weights
    """The output layer, which reads all of the root's groups."""
    blocks: tuple[Block, ...]
    activation: str

    @property
    def leaves(self) -> int:
        return len(self.leaf_dimensions)

    @property
    def leaf_links(self) -> list[Link]:
        """The links that convolve the features. A layered geometry has at most one."""
        links = (link for level in self.levels for link in level.links)
        return [link for link in links if link.source == 0 and link.steps]

    @property
    def has_full_cores(self) -> bool:
        return bool(self.levels[0].cores)

    @property
    def steps(self) -> Iterator[Step]:
        """All the convolutions along links, from the leaves up."""
        return (step for level in self.levels for link in level.links for step in link.steps)

    @cached_property
    def is_decomposable(self) -> bool:
        """Whether the regions of each window depend on disjoint patches.

        Exact marginals, sampling and the tree's cuts all rest on this. A wider kernel breaks it.
        """
        return all(step.neighbours is None for step in self.steps)

    @property
    def multiplies(self) -> bool:
        """Whether convolutions are pooled by product, so that scores need logarithms."""
        return self.levels[0].pools[0] == "product"

    @property
    def weight_count(self) -> int:
        """The length of the weight vector, merges included."""
        return self.output.block.offset + self.output.block.size

    @property
    def bias_count(self) -> int:
        return self.output.block.bias_offset + self.output.block.rows

    @cached_property
    def multiply_adds(self) -> int:
        """The multiply-adds of all convolutions and the output layer, for one input."""
        cores = (each.weights for level in self.levels for each in level.cores if each.weights)
        uses = (*(step.weights for step in self.steps), *cores, self.output)
        return sum(len(index) * block.rows * block.columns for block, index in uses)

    def pooled_widths(self) -> list[int]:
        """Return M, and then for each level the channels that leave one of its windows."""
        sizes = [(self.features,), *(level.channels for level in self.levels)]
        links = (level.first_link for level in self.levels)
        return [self.features, *(sum(link.channels_after(sizes[link.source])) for link in links)]

    def with_dimensions(self, leaf_dimensions: Indices) -> "Plan":
        """Return the same wiring, over leaves with so many independent features each."""
        return replace(self, leaf_dimensions=leaf_dimensions)

    def __repr__(self) -> str:
        sizes = f"{self.leaves:,} leaves, {len(self.levels):,} levels"
        return f"Plan({sizes}, {self.weight_count:,} weights in {len(self.blocks):,} blocks)"
