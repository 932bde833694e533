"""Brute force past the reach of `oracle`: a sequence's outputs on a grid of inputs, modulo a prime.

It is written from the network's definition, and shares no code with the library.
"""

import functools
from typing import NamedTuple

import flint
import numpy as np

PRIME = 8_388_593  # below 2^23, so that 128 products add up exactly in float64


class Case(NamedTuple):
    window: int
    features: int
    widths: tuple[int, ...]
    growth: int
    sharing: str
    in_i: tuple[bool, ...]


def grid_rank(case, size, seed=0):
    """The rank on `size` random inputs for each side: almost surely min(size, the true rank)."""
    random = np.random.default_rng(seed)

    @functools.cache
    def matrix(owner, rows, columns):
        return random.integers(0, PRIME, (rows, columns)).astype(float)

    def convolve(owner, rows, groups):
        stacked = np.concatenate(groups)
        product = np.tensordot(matrix(owner, rows, len(stacked)), stacked, 1)
        return product.astype(np.int64) % PRIME

    def value(level, region):
        if not level:
            shape = (size, 1) if case.in_i[region] else (1, size)
            return [random.integers(0, PRIME, (case.features, *shape))]
        pooled = None
        for place in range(case.window):
            child = region * case.window + place
            groups = value(level - 1, child)
            owner = level, {"none": child, "window": place, "full": 0}[case.sharing]
            groups = [convolve(owner, case.widths[level - 1], groups), *groups[: case.growth]]
            pooled = (
                [a * b % PRIME for a, b in zip(pooled, groups, strict=True)] if place else groups
            )
        return pooled

    grid = convolve("output", 1, value(len(case.widths), 0))[0]
    return flint.nmod_mat(*grid.shape, grid.ravel().tolist(), PRIME).rank()


def random_sequence(seed):
    """A dense or shared sequence of 16 to 128 patches, in runs that each lie on one side."""
    random = np.random.default_rng([64, seed])
    window, depth = [(2, 4), (2, 5), (2, 6), (2, 7), (3, 3), (4, 2), (4, 3)][random.integers(7)]
    count, most = window**depth, int(random.choice([2, 3, 5, 8]))
    widths = np.resize(random.integers(1, most + 1, random.choice([1, depth])), depth)
    sharing = str(random.choice(["none", "none", "full", "full", "window"]))
    growth = int(random.choice([1, 1, 1, 2, 3] if sharing == "none" else [0, 0, 1, 1, 2]))
    step = int(random.choice([1, 1, 2, 4]))
    ends = random.choice(np.arange(step, count, step), random.integers(2, 9))
    in_i = np.searchsorted(np.unique(ends), np.arange(count), side="right") % 2 == 0
    if random.random() < 0.2:  # siblings that look alike, or like each other's transpose
        part = in_i[: count // window]
        in_i = np.concatenate([part ^ (random.random() < 0.3) for _ in range(window)])
        in_i[-1] ^= np.ptp(in_i.astype(int)) == 0
    features = int(random.integers(2, 5))
    return Case(window, features, tuple(widths.tolist()), growth, sharing, tuple(in_i.tolist()))


def shared_sequence(seed):
    """A fully shared sequence of 8 to 64 patches, whose regions of any size may lie on one side."""
    random = np.random.default_rng([65, seed])
    window, depth = [(2, 3), (2, 4), (2, 4), (2, 5), (2, 6), (3, 2), (3, 3), (4, 2)][seed % 8]

    def sides(level):
        if level < depth and (not level or random.random() < 0.45):
            return [bool(random.integers(2))] * window**level
        return [side for _ in range(window) for side in sides(level - 1)]

    in_i = sides(depth)
    in_i[-1] ^= len(set(in_i)) == 1
    widths = random.integers(1, random.choice([4, 7, 13]), depth).tolist()
    features, growth = int(random.integers(2, 5)), int(random.choice([0, 1, 1, 1, 2]))
    return Case(window, features, tuple(widths), growth, "full", tuple(in_i))
