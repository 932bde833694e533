"""The separation ranks behind the blob results, and what a blend gains for its cost.

Write a row's or a column's number in Gray code. A square step then pools over the lowest bit that
is left and a mirror step over the highest, which is why the two commute. So the lowest bit of the
column marks a partition that only square pooling cuts at once, and the highest bit (left against
right) one that only mirror pooling does.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from convac.aliases import Mask
from convac.experiments.pooling_runs import CONTESTS, GEOMETRIES, authors_architecture
from convac.structure.architecture import Architecture
from convac.structure.geometry import Geometry
from convac.structure.hybrids import hybrids
from convac.structure.partition import partition
from convac.structure.regions import Indices
from convac.theory.ranks.separation import separation_rank, upper_bound

PARTITIONS = {"closedness": "neighbours", "symmetry": "left-right"}
"""The partition across which each task must relate pixels."""
_WIDTH = 4
"""The least at which a window of four binary pixels reaches its full rank."""


def _gray_codes(side: int) -> tuple[Indices, Indices]:
    """Return the codes of each pixel's row and column."""
    rows, columns = np.indices((side, side))
    return rows ^ rows >> 1, columns ^ columns >> 1


def task_partition(task: str, side: int) -> Mask:
    """Return the mask of `PARTITIONS[task]`. Unlike a checkerboard, "neighbours" is symmetric.

    >>> task_partition("closedness", 8)[0].astype(int)
    array([0, 1, 1, 0, 0, 1, 1, 0])
    """
    if task == "symmetry":
        return partition((side, side), "left-right")
    return (_gray_codes(side)[1] % 2).astype(bool)


def task_ranks(widths: Sequence[int]) -> pd.DataFrame:
    """Return certified bounds on the ConvACs' separation ranks, for each task's partition."""
    rows = []
    for (geometry, task, kernel), width in itertools.product(CONTESTS, widths):
        network = authors_architecture("ConvAC", geometry, width, kernel=kernel)
        rank = separation_rank(network, task_partition(task, network.geometry.shape[0]))
        rows.append(
            {
                "task": task,
                "partition": PARTITIONS[task],
                "geometry": geometry,
                "kernel": kernel,
                "width": width,
                "rank": rank.bounds,
                "log10_lower": math.log10(rank.lower),
                "log10_upper": math.log10(rank.upper),
            }
        )
    return pd.DataFrame(rows)


def patchwork(choices: Mask) -> Mask:
    """Return a partition that is "neighbours" in some regions, and "left-right" in the others.

    The regions are those of 16 pixels that a square and a mirror step make, in either order.
    `choices` has an entry for each, so it is a quarter as wide as the result.
    """
    count = len(choices)
    rows, columns = (codes // 2 % count for codes in _gray_codes(4 * count))
    local, distant = (task_partition(task, 4 * count) for task in PARTITIONS)
    return np.where(choices[rows, columns], local, distant)


def favoured(tree: Geometry) -> Mask:
    """Return a partition that suits a hybrid: each preset that it uses gets a part of its own."""
    side = tree.shape[0]
    local, distant = (task_partition(task, side) for task in PARTITIONS)
    if tree.name in GEOMETRIES:
        return local if tree.name == "square" else distant
    half = np.zeros(side * side, dtype=bool)
    for quarter in tree.regions.children(len(tree.regions) - 1)[:2]:
        half[tree.regions.patches(quarter)] = True
    return np.where(half.reshape(side, side), local, distant)


def blend_gain(side: int, samples: int = 20, seed: int = 0) -> dict[str, float]:
    """Compare the blend of square and mirror with its hybrids, on a side that is a power of two.

    A network matches another on a partition if its lower bound reaches the other's upper bound.
    Square and mirror side by side get the benefit of the doubt: the sum of their upper bounds need
    only reach the other's lower bound.
    """
    blend = Architecture(Geometry.named("square+mirror", (side, side)), widths=_WIDTH)
    trees = [blend.replace(geometry=each.geometry) for each in hybrids(blend.geometry)]
    by_blend = by_pair = 0
    for tree in trees:
        mask = favoured(tree.geometry)
        own = separation_rank(tree, mask, effort=0)
        by_blend += separation_rank(blend, mask, effort=0).lower >= own.upper
        by_pair += sum(upper_bound(pure, mask) for pure in trees[:2]) >= own.lower

    random = np.random.default_rng(seed)
    masks = [patchwork(random.random((side // 4,) * 2) < 0.5) for _ in range(samples)]
    reached = [separation_rank(blend, mask, effort=0).lower for mask in masks]
    rivals = [max(upper_bound(tree, mask) for tree in trees) for mask in masks]
    return {
        "side": side,
        "cost": round(len(blend.geometry.regions.child) / len(trees[0].geometry.regions.child), 2),
        "hybrids": len(trees),
        "matched_by_blend": by_blend,
        "matched_by_square_and_mirror": by_pair,
        "log2_patchworks": side * side // 16,
        "sampled": samples,
        "full_rank_in_blend": reached.count(2 ** (side * side // 2)),
        "log2_full_rank": side * side // 2,
        "log2_median_rank_in_best_hybrid": round(math.log2(sorted(rivals)[samples // 2]), 1),
    }
