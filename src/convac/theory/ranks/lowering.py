"""Restate full cores, and chains that share weights, as networks that the bounds already cover.

Any core is a sum of enough rank-one terms. So it is a wide diagonal window, followed by a window of
one child whose width is the bond. Without sharing, the two networks have the same functions, and
the diagonal one's min-cut is the multiplicative min-cut over the bonds. Levels that share a core
become levels that share by window: those have no function that the cores lack, and the same cut.

A chain that shares its weights has fewer functions than the unshared one that stands for it, so
only upper bounds carry over. See `recurrent` for the lower ones.
"""

import functools
import math
from typing import NamedTuple

from convac.structure.architecture import Architecture
from convac.structure.checks import MAX_DEPTH, MAX_WIDTH, integer
from convac.structure.geometry import Geometry
from convac.theory.network import Network
from convac.theory.ranks.rank import Cut


class _Lowered(NamedTuple):
    architecture: Architecture
    origins: list[int]
    """For each of its regions, the original region with the same patches."""


def lowered(network: Network) -> Network:
    """Return the network whose subtrees bound this one's ranks: as a rule, itself."""
    architecture = network.architecture
    if architecture.cores != "full" and not architecture.is_recurrent:
        return network
    return network.with_architecture(_lowered(architecture).architecture)


def original_cut(architecture: Architecture, cut: Cut) -> Cut:
    """Restate a cut of the lowered network in the regions and widths of the original."""
    if architecture.cores != "full":
        return cut
    origins = _lowered(architecture).origins
    regions = [origins[region] for region in cut.regions]
    levels = architecture.geometry.regions.level[regions].tolist()
    widths = [level if below else -1 for level, below in zip(levels, cut.levels, strict=True)]
    return Cut(tuple(regions), tuple(levels), cut.channels, tuple(widths))


@functools.lru_cache(maxsize=4)
def _lowered(architecture: Architecture) -> _Lowered:
    graph, bonds = architecture.geometry.regions, architecture.bonds
    if architecture.cores != "full":
        return _Lowered(architecture.replace(sharing="none"), list(range(len(graph))))
    integer("the depth of a network of full cores, for ranks,", graph.depth, most=MAX_DEPTH // 2)
    origins = list(range(graph.leaves))
    top = dict(enumerate(origins))  # each original region's highest stand-in so far
    spans = dict.fromkeys(origins, bonds[0])
    windows: list[list[int]] = []
    widths = []

    def add_level(width: int, members: dict[int, list[int]]) -> None:
        widths.append(width)
        for region, children in members.items():
            windows.append([top[child] for child in children])
            top[region] = len(origins)
            origins.append(region)

    for level in range(graph.depth + 1):
        regions = range(*graph.level_start[level : level + 2])
        if level:
            members = {region: graph.children(region) for region in regions}
            terms = {at: math.prod(spans[child] for child in members[at]) for at in regions}
            # With a term to spare, cutting a wide window never ties with cutting its children.
            add_level(min(max(terms.values()) + 1, MAX_WIDTH), members)
        if 0 < level < graph.depth:
            spans |= {region: min(terms[region], bonds[level]) for region in regions}
        if 0 < level < graph.depth or (not level and bonds[0] < architecture.features):
            add_level(bonds[level], {region: [region] for region in regions})

    geometry = Geometry.from_windows(windows, architecture.geometry.shape)
    sharing = "none" if architecture.sharing == "none" or architecture.is_recurrent else "window"
    return _Lowered(Architecture(geometry, architecture.features, widths, sharing=sharing), origins)
