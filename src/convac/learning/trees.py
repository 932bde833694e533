"""Build pooling trees from the dependence between patches, for `Geometry.from_windows`."""

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from convac.learning.dependence import Strengths
from convac.structure.regions import Indices

_EMPTY = -1
_MOST_ROUNDS = 200
_ASSIGNMENT_CELLS = 8e6
"""The total size of the assignment problems that refine one level."""


def balanced_windows(
    strengths: Strengths, window: int, random: np.random.Generator
) -> list[list[int]]:
    """Group the most dependent patches, then the most dependent groups, up to a layered tree."""
    windows: list[list[int]] = []
    first = 0
    while len(strengths) > 1 or not windows:
        groups = greedy_groups(strengths, window)
        _exchange_members(strengths, groups, random)
        windows += [(first + np.sort(group[group != _EMPTY])).tolist() for group in groups]
        first += len(strengths)
        strengths = _mean_between(strengths, groups)
    return windows


def chow_liu_windows(strengths: Strengths) -> list[list[int]]:
    """Return a hidden Chow-Liu tree: each patch is pooled with the subtrees that hang from it.

    Peeling the spanning tree from its tips inward roots it at its centre, for the least depth.
    """
    count = len(strengths)
    neighbours = _spanning_tree(strengths)
    members = [[patch] for patch in range(count)]
    windows: list[list[int]] = []
    tips = [patch for patch in range(count) if len(neighbours[patch]) <= 1]
    for patch in tips:
        if len(members[patch]) > 1 or count == 1:
            windows.append(members[patch])
        for parent in neighbours[patch]:
            members[parent].append(patch if len(members[patch]) == 1 else count + len(windows) - 1)
            neighbours[parent].remove(patch)
            if len(neighbours[parent]) == 1:
                tips.append(parent)
    return windows


def _spanning_tree(strengths: Strengths) -> list[set[int]]:
    """Return each patch's neighbours in the strongest spanning tree."""
    neighbours: list[set[int]] = [set() for _ in strengths]
    for patch, parent in enumerate(spanning_forest(strengths, -np.inf).tolist()[1:], 1):
        neighbours[patch].add(parent)
        neighbours[parent].add(patch)
    return neighbours


def spanning_forest(strengths: Strengths, least: float = 0.0) -> Indices:
    """Return the parents in the strongest forest of edges above `least`; a root's is their count.

    This is Prim's algorithm. SciPy's would drop edges of strength zero, and copy the matrix.
    """
    count = len(strengths)
    outside, best, parents = np.ones(count, bool), np.full(count, least), np.full(count, count)
    for _ in range(count):
        patch = int(np.where(outside, best, -np.inf).argmax())
        outside[patch] = False
        parents[outside & (strengths[patch] > best)] = patch
        best = np.maximum(best, strengths[patch])
    return parents


def greedy_groups(strengths: Strengths, window: int) -> Indices:
    """Return (groups, window) members. Sizes differ by one at most; a short group ends in -1."""
    count = len(strengths)
    sizes = [len(part) for part in np.array_split(np.arange(count), -(-count // window))]
    groups = np.full((len(sizes), sizes[0]), _EMPTY)
    taken = np.zeros(count, np.float32)
    seeds = strengths.max(1)
    for group, size in zip(groups, sizes, strict=True):
        pull = np.zeros(count, np.float32)
        for place in range(size):
            group[place] = ((pull if place else seeds) + taken).argmax()
            taken[group[place]] = -np.inf
            pull += strengths[group[place]]
    return groups


def _exchange_members(strengths: Strengths, groups: Indices, random: np.random.Generator) -> None:
    """Again and again, take one member out of every group and deal them back in the best way."""
    every, sizes = np.arange(len(groups)), (groups != _EMPTY).sum(1)
    rounds = min(_MOST_ROUNDS, int(_ASSIGNMENT_CELLS / len(groups) ** 2), 10 * (len(groups) - 1))
    for _ in range(rounds):
        places = random.integers(sizes)
        loose = groups[every, places]
        groups[every, places] = _EMPTY
        gain = (strengths.take(loose, 1)[groups.T] * (groups.T != _EMPTY)[..., None]).sum(0)
        groups[every, places] = loose[linear_sum_assignment(gain, maximize=True)[1]]


def _mean_between(strengths: Strengths, groups: Indices) -> Strengths:
    present = groups != _EMPTY
    rows = present.nonzero()[0]
    shares = (1 / present.sum(1)).astype(np.float32)[rows]
    average = sparse.csr_array((shares, (rows, groups[present])))
    between: Strengths = average @ (average @ strengths).T
    np.fill_diagonal(between, 0)
    return between
