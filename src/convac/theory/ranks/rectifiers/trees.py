"""The tree of windows on which explicit weights are laid out."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias, final

from convac.structure.architecture import Architecture
from convac.structure.hybrids import hybrids

_FLOAT32_INTEGERS = 2**24
"""Float32 holds every integer up to this one."""

PatchSides: TypeAlias = Sequence[int | None]
"""For each patch, 0 if it is in I, 1 if it is in J, and None if it stays at template 0."""


@final
class WindowTree:
    """One window for each region: the geometry itself, or one of the trees inside a blend.

    Args:
        architecture: The network.
        splits: For each region that is not a leaf, which of the geometry's splits to use.
    """

    def __init__(self, architecture: Architecture, splits: Mapping[int, int]) -> None:
        graph = architecture.geometry.regions
        self.architecture, self.root = architecture, len(graph) - 1
        self.level: list[int] = graph.level.tolist()
        self.splits: dict[int, int] = {}
        self.parent: dict[int, int] = {}
        self.edge: dict[int, int] = {}
        """The edge above each region but the root."""
        start, child = graph.edge_start.tolist(), graph.child.tolist()
        windows, pending = {}, [self.root]
        while pending:
            region = pending.pop()
            split = self.splits[region] = splits[region]
            windows[region] = child[start[split] : start[split + 1]]
            for edge, below in enumerate(windows[region], start[split]):
                self.parent[below], self.edge[below] = region, edge
                pending += [below] * (below in splits)
        self.windows: dict[int, list[int]] = dict(sorted(windows.items()))
        """The children of each region that is not a leaf, from the leaves up."""
        self.averages = architecture.pool == "average"
        is_one_window = len(graph.edge_start) == 2 and architecture.sharing == "window"
        self.is_shared = architecture.sharing != "none" and not is_one_window

    def width(self, region: int) -> int:
        """Return the number of channels in a region's window."""
        return self.architecture.widths[self.level[region] - 1]

    def gain(self, region: int) -> int:
        """Return the factor on a window's convolutions that makes its mean a multiple of a sum."""
        if not self.averages:
            return 1
        if not self.is_shared:
            return len(self.windows[region])
        return math.lcm(*self._sizes[self.level[region]])

    @cached_property
    def branch(self) -> dict[int, int]:
        """For each region but the root, the child of the root that it lies in."""
        branch = {child: child for child in self.windows[self.root]}
        for region in reversed(self.windows):
            if region != self.root:
                branch |= dict.fromkeys(self.windows[region], branch[region])
        return branch

    @cached_property
    def _sizes(self) -> dict[int, set[int]]:
        sizes = defaultdict(set)
        for region, window in self.windows.items():
            sizes[self.level[region]].add(len(window))
        return sizes

    @cached_property
    def precision(self) -> int:
        """The largest integer that a channel can hand up in float32.

        A mean over a window whose size is no power of two is rounded. Then there is room for every
        rounding on the way, so that a value stays within 1/2 of its integer, and a test's
        result is the same.
        """
        sizes = [size for each in self._sizes.values() for size in each]
        if not self.averages or all(size.bit_count() == 1 for size in sizes):
            return _FLOAT32_INTEGERS
        roundings = sum(max(each) + 2 for each in self._sizes.values())
        return _FLOAT32_INTEGERS // (4 * roundings)


def trees_of(architecture: Architecture, sides: PatchSides) -> Iterator[WindowTree]:
    """Yield the geometry's tree, or for a blend, several of the trees inside it.

    The first of those carries the fewest unpaired patches upward: a region's *surplus* is its
    patches in I less its patches in J. The others are the geometries that were blended.
    """
    geometry = architecture.geometry
    graph = geometry.regions
    surplus = [0 if side is None else 1 - 2 * side for side in sides]
    carried, splits = [0] * len(sides), {}
    first_split, first_edge, child = (each.tolist() for each in graph.arrays[1:4])
    for region in range(graph.leaves, len(graph)):
        windows = {
            split: child[first_edge[split] : first_edge[split + 1]]
            for split in range(first_split[region], first_split[region + 1])
        }
        costs = {
            split: sum(carried[each] + abs(surplus[each]) for each in window)
            for split, window in windows.items()
        }
        splits[region] = min(costs, key=costs.__getitem__)
        carried.append(costs[splits[region]])
        surplus.append(sum(surplus[each] for each in windows[splits[region]]))
    first = WindowTree(architecture, splits)
    yield first
    for part in () if geometry.is_tree or not geometry.parts else hybrids(geometry, switches=0):
        splits = dict(zip(part.regions[graph.leaves :].tolist(), part.splits.tolist(), strict=True))
        if splits != first.splits:
            yield WindowTree(architecture, splits)
