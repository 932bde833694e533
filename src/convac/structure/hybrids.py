"""The trees inside a blend: its parts, and the hybrids that change step rule between levels."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, final

import numpy as np

from convac.structure.geometry import Geometry
from convac.structure.regions import Indices, Regions, starts
from convac.structure.steps import EMPTY

MAX_HYBRIDS = 2**10
"""Their number is exponential in the depth, and each is built as a geometry."""


class Hybrid(NamedTuple):
    """A tree, and the blend's number for each of its regions, splits and edges.

    Its regions keep the blend's order and levels, so that both take the same weights.
    """

    geometry: Geometry
    regions: Indices
    splits: Indices
    edges: Indices


def hybrids(blend: Geometry, switches: int | None = None) -> list[Hybrid]:
    """Return the blend's parts, then the other trees that pool each level by one of its presets.

    A hybrid is named after its presets, from the leaves up; the last one named continues.

    Args:
        blend: What `Geometry.blend` returned.
        switches: How often a hybrid may change from one preset to another. Any number by default.

    >>> [each.geometry.name for each in hybrids(Geometry.named("square+mirror", (8, 8)))]
    ['square', 'mirror', 'square, mirror', 'mirror, square']
    """
    if not blend.parts:
        raise ValueError(f"{blend!r} is not a blend: make one with Geometry.blend")
    finder = _Finder(blend)
    patches = np.arange(blend.patch_count).reshape(blend.shape)
    named = itertools.chain(
        ((part.name, finder.splits_of(part.regions)) for part in blend.parts),
        finder.completions(patches, (), [], math.inf if switches is None else switches),
    )
    found: dict[frozenset[int], Hybrid] = {}
    for name, splits in named:
        if (key := frozenset(splits)) not in found:
            found[key] = _hybrid(blend, name, np.sort(splits))
        if len(found) > MAX_HYBRIDS:
            raise ValueError(f"{blend!r} has over {MAX_HYBRIDS:,} hybrids: limit their switches")
    return list(found.values())


@final
class _Finder:
    """Looks up a blend's splits by the regions that they pool."""

    def __init__(self, blend: Geometry) -> None:
        graph = blend.regions
        self.presets = list({part.rule: part for part in blend.parts if part.rule}.values())
        windows = np.split(graph.child, graph.edge_start[1:-1])
        self.split = {frozenset(window.tolist()): at for at, window in enumerate(windows)}
        self.owner = graph.parent[graph.edge_start[:-1]].tolist()

    def pool(self, children: Sequence[int], splits: list[int]) -> int:
        """Note a window's split, and return its region. A blend may leave out a window of one."""
        window = frozenset(children)
        if len(window) == 1 and window not in self.split:
            return children[0]
        splits.append(self.split[window])
        return int(self.owner[splits[-1]])

    def splits_of(self, tree: Regions) -> list[int]:
        number, splits = list(range(tree.leaves)), list[int]()
        for region in range(tree.leaves, len(tree)):
            (window,) = tree.splits(region)
            number.append(self.pool([number[child] for child, _ in window], splits))
        return splits

    def completions(
        self, grid: Indices, names: tuple[str, ...], splits: list[int], switches: float
    ) -> Iterator[tuple[str, list[int]]]:
        """Yield each way to pool a grid of regions, which the presets `names` have made."""
        if grid.size == 1:
            while len(names) > 1 and names[-1] == names[-2]:
                names = names[:-1]
            if splits:
                yield ", ".join(names), splits
            return
        seen = set()
        # The preset in use goes first, since on a small grid another makes the same windows.
        for preset in sorted(self.presets, key=lambda each: (each.name,) != names[-1:]):
            left = switches - (names[-1:] not in ((), (preset.name,)))
            if left < 0 or preset.rule is None:
                continue
            windows, more = preset.rule.apply(grid), splits.copy()
            rows = windows.reshape(-1, windows.shape[-1]).tolist()
            made = tuple(self.pool([each for each in row if each != EMPTY], more) for row in rows)
            if made not in seen:
                seen.add(made)
                smaller = np.reshape(made, windows.shape[:-1])
                yield from self.completions(smaller, (*names, preset.name), more, left)


def _hybrid(blend: Geometry, name: str, splits: Indices) -> Hybrid:
    graph = blend.regions
    sizes = np.diff(graph.edge_start)
    edges = np.flatnonzero(np.repeat(np.isin(np.arange(len(sizes)), splits), sizes))
    regions = np.concatenate([np.arange(graph.leaves), graph.parent[graph.edge_start[splits]]])
    tree = Regions(
        level_start=starts(np.unique(graph.level[regions], return_counts=True)[1]),
        split_start=starts(regions >= graph.leaves),
        edge_start=starts(sizes[splits]),
        child=np.searchsorted(regions, graph.child[edges]),
        place=graph.place[edges],
    )
    return Hybrid(Geometry(name, blend.shape, tree), regions, splits, edges)
