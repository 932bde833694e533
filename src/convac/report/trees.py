"""A geometry's tree: the regions that it has made by each level, and its dendrogram."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from convac.report.style import GREY, canvas, inches, label
from convac.structure.geometry import Geometry
from convac.structure.regions import Indices, Regions

Names = Sequence[object] | None
_MOST_LEVELS = 6
_MOST_NUMBERED, _MOST_NAMED = 32, 2000
_ROW = 0.14
"""The inches that a leaf's name takes."""
_MOST_ROWS = 256


def shown_levels(depth: int, first: int = 1) -> list[int]:
    """Return the levels to draw. Of a deep tree, more from near the leaves, where it changes most.

    >>> shown_levels(5), shown_levels(100)
    ([1, 2, 3, 4, 5], [1, 3, 7, 17, 41, 100])
    """
    levels = [first]
    while levels[-1] < depth:
        ratio = (depth / max(levels[-1], 1)) ** (1 / (_MOST_LEVELS - len(levels)))
        levels.append(max(levels[-1] + 1, round(levels[-1] * ratio)))
    return list(range(first, depth + 1)) if depth - first < _MOST_LEVELS else levels


def regions_at(regions: Regions, level: int) -> Indices:
    """Return, for each patch of a tree, the largest region up to a level that holds it."""
    above = np.arange(len(regions))
    reached = regions.level[regions.parent] <= level
    above[regions.child[reached]] = regions.parent[reached]
    for _ in range(level.bit_length()):
        above = above[above]
    return above[: regions.leaves]


def check_names(geometry: Geometry, names: Names) -> None:
    """Refuse names that are not one for each leaf."""
    if names is not None and len(names) != geometry.patch_count:
        raise ValueError(f"{geometry!r} has {geometry.patch_count} leaves, not {len(names)} names")


def suits_dendrogram(geometry: Geometry, names: Names) -> bool:
    """Whether the leaves are better listed by name than drawn in their places."""
    check_names(geometry, names)
    most = _MOST_NUMBERED if names is None else _MOST_NAMED
    return geometry.is_tree and len(geometry.shape) == 1 and geometry.patch_count <= most


def dendrogram(
    geometry: Geometry, names: Names, ax: Axes | None, margin: float, **branches: Any
) -> Axes:
    """Draw a tree with its leaves on the left. `branches` styles the line out of each region."""
    regions, count = geometry.regions, geometry.patch_count
    ax = canvas(ax, min(max(count, 12), _MOST_ROWS) * _ROW + margin)
    order = regions.leaf_order(len(regions) - 1)
    row = np.zeros(len(regions))
    row[order] = np.arange(count)
    joins = []
    for region in range(count, len(regions)):
        rows = row[regions.children(region)]
        row[region] = rows.mean()
        joins.append([(regions.level[region], rows.min()), (regions.level[region], rows.max())])
    end = np.zeros(len(regions))
    end[regions.child] = regions.level[regions.parent]
    ends = np.stack([regions.level, row, end, row], axis=1)[:-1].reshape(-1, 2, 2)
    ax.add_collection(LineCollection(joins, colors=GREY, linewidths=1))
    ax.add_collection(LineCollection(list(ends), **branches))

    every = math.ceil(count * _ROW * 0.75 / inches(ax)[1])
    shown = [label(leaf if names is None else names[leaf]) for leaf in order[::every]]
    ax.set_yticks(range(0, count, every), shown, fontsize=8)
    ax.set(xlim=(0, geometry.depth * 1.03), ylim=(count - 0.3, -0.7), xlabel="Level")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    return ax
