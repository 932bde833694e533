"""Partitions that are likely to show a geometry's highest ranks."""

from collections.abc import Iterator

import numpy as np

from convac.aliases import Mask
from convac.structure.geometry import Geometry
from convac.structure.regions import Indices

_TRY_ALL_UP_TO = 9
"""So many patches have 256 partitions, and each takes a pass over the tree."""


def candidate_partitions(geometry: Geometry) -> list[Mask]:
    """Return masks that cut the windows of one level each; for a few patches, all masks.

    Cutting a window puts the whole width of its level between the two sides.
    """
    count = geometry.patch_count
    masks = [mask for tree in geometry.parts or (geometry,) for mask in _window_cuts(tree)]
    if count <= _TRY_ALL_UP_TO:
        masks += list(np.arange(2 ** (count - 1))[:, None] >> np.arange(count) & 1 == 1)
    distinct = {(mask == mask[0]).tobytes(): mask == mask[0] for mask in masks}
    return [mask.reshape(geometry.shape) for mask in distinct.values()]


def _window_cuts(tree: Geometry) -> Iterator[Mask]:
    graph = tree.regions
    sizes = np.diff(graph.edge_start)
    size = np.repeat(sizes, sizes)
    position = np.arange(len(size)) - np.repeat(graph.edge_start[:-1], sizes)
    edge_above = np.argsort(graph.child)
    if not tree.is_layered:
        order = _depth_first_positions(tree)
        yield from (order % 2 == 0, order < tree.patch_count // 2)
        return
    edges = edge_above[: tree.patch_count]
    for level in range(tree.depth):
        if level:
            edges = edge_above[graph.parent[edges]]
        first_half = position[edges] < size[edges] // 2
        yield first_half
        yield position[edges] == 0
        yield first_half & (graph.parent[edges] == graph.parent[edges[size[edges].argmax()]])


def _depth_first_positions(tree: Geometry) -> Indices:
    """Return each patch's position when the tree is read from right to left."""
    return np.argsort(tree.regions.leaf_order(len(tree.regions) - 1)[::-1])
