"""Lower bounds for a chain that shares its weights: a hidden Markov model, or a uniform state.

A flow lets each window choose its weights, and here one choice serves the whole chain. So one bound
gives explicit weights, and the other tests random ones on each stretch between two cut bonds.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from convac.aliases import Array, Mask
from convac.theory.algebras import ModularAlgebra, modular_rank
from convac.theory.chains import Site, chain_sites
from convac.theory.network import SIDES, Network
from convac.theory.ranks.budgets import MULTIPLY_ADDS_PER_UNIT
from convac.theory.ranks.grid import grid_rank
from convac.theory.ranks.rank import Rank
from convac.theory.ranks.subtrees import Subtrees

_MOST_LAGS = 6
"""Every set of lags up to this one is tried; of longer lags, only each alone."""
_SPARE_FUNCTIONS = 64
"""A run of patches is tested on enough of them to give this many functions for each input."""


def recurrent_rank(
    network: Network, mask: Mask, subtrees: Subtrees, upper: int, budget: float, seed: int
) -> Rank:
    """Bound the rank, given the unshared chain's subtrees and its min-cut."""
    lower, random = _register_rank(network, mask), np.random.default_rng(seed)
    if lower == upper or not budget:
        return Rank(lower, upper, "shift register", "min-cut")
    if _stretches_are_injective(network, mask, 2 * budget, random):
        return Rank(upper, upper, "saturation", "min-cut")
    found, error_chance = grid_rank(network, mask, subtrees, (lower, upper), budget, random)
    method = "grid" if found > lower or error_chance is not None else "shift register"
    return Rank(found, upper, method, "min-cut", error_chance)


def _register_rank(network: Network, mask: Mask) -> int:
    """Return the rank of a shift register, which the chain can be. It takes linear time.

    A state of q^m channels can hold the last m patches' symbols, and so weigh each pair of patches
    that lie up to m apart. With one lag, and a regular q x q matrix of weights, each pair of a
    matching between I and J multiplies the rank by q. With several lags, and signs (-1)^(x y) as
    weights, this is a graph state: its rank is 2 to the rank, modulo 2, of the edges from I to J.
    """
    order = list(chain_sites(network.plan, network.architecture.geometry.regions))
    on_j = sum(1 << at for at in np.flatnonzero(~mask.ravel()[order]).tolist())
    width, symbols = network.architecture.widths[0], int(network.plan.leaf_dimensions.min())
    best = 1
    for memory in range(1, width.bit_length()):
        base = min(symbols, math.floor(width ** (1 / memory) + 1e-9))
        best = max(best, base ** _crossing_rank(on_j, len(order), [memory]))
        for chosen in itertools.product(
            [False, True], repeat=(memory - 1) * (memory <= _MOST_LAGS)
        ):
            lags = [*itertools.compress(range(1, memory), chosen), memory]
            # The registers of several bits run side by side.
            best = max(
                best, 2 ** ((base.bit_length() - 1) * _crossing_rank(on_j, len(order), lags))
            )
    return best


def _crossing_rank(on_j: int, count: int, lags: Sequence[int]) -> int:
    """Return the rank, modulo 2, of the banded matrix of edges from I to J. Rows are bit masks."""
    reach = max(lags)
    band = sum(1 << reach + lag | 1 << reach - lag for lag in lags)
    pivots: dict[int, int] = {}
    for position in range(count):
        row = 0 if on_j >> position & 1 else band << position >> reach & on_j
        while row.bit_length() in pivots:
            row ^= pivots[row.bit_length()]
        if row:
            pivots[row.bit_length()] = row
    return len(pivots)


class _Place(NamedTuple):
    """One patch of a stretch."""

    site: Site
    dimension: int
    """That of its features."""
    is_cut: bool
    """Whether it lies on the other side than the stretch does."""


def _stretches_are_injective(
    network: Network, mask: Mask, budget: float, random: np.random.Generator
) -> bool:
    """Return True if the rank is proved to equal the min-cut within the budget.

    The cut bonds part the chain into stretches, which lie on I and J by turns. The rank is the cut
    if each maps its cut bonds and patches injectively into the functions of its other patches.
    That holds for almost all weights if it does for any, so each kind of stretch is tested once.
    """
    algebra, width = ModularAlgebra(random), network.architecture.widths[0]

    @functools.cache
    def core(site: Site, dimension: int) -> Array:
        features = algebra.features(np.eye(dimension, dtype=np.int64), network)
        return site.core(algebra, features[:, :width])

    tests = []
    for stretch in dict.fromkeys(_stretches(network, mask)):
        cores = [core(place.site, place.dimension) for place in stretch]
        cores[-1] = cores[-1][:1] if _is_last(stretch[-1].site) else cores[-1]
        cut = [place.is_cut for place in stretch]
        columns = cores[0].shape[1] * len(cores[-1])
        columns *= math.prod(each.shape[2] for each in itertools.compress(cores, cut))
        if columns**2 > budget:
            return False
        tests.append((columns, list(_shortened(algebra, cores, cut, columns))))
        entries = sum(each.shape[2] for each, _ in tests[-1][1]) * width // len(cores[-1])
        budget -= (entries + 8) * columns**2 + columns**3 // MULTIPLY_ADDS_PER_UNIT
        if budget < 0:
            return False
    return all(_is_injective(algebra, *test) for test in sorted(tests, key=lambda test: test[0]))


def _is_last(site: Site) -> bool:
    return any(matrix.block.role == "output" for matrix in site.after)


def _stretches(network: Network, mask: Mask) -> Iterator[tuple[_Place, ...]]:
    """Find the min-cut that cuts the fewest patches, and yield the stretches between its bonds."""
    sites = chain_sites(network.plan, network.architecture.geometry.regions)
    width = network.architecture.widths[0]
    sides = (~mask.ravel()[list(sites)]).tolist()
    dimensions = network.plan.leaf_dimensions[list(sites)].tolist()
    best, came_from = [(1, 0), (1, 0)], []
    for at, (own, dimension) in enumerate(zip(sides, dimensions, strict=True)):
        # Cutting the bond after the first patch is no better than cutting that patch.
        switched = [(cut * width, patches) for cut, patches in best[::-1]] if at > 1 else best
        came_from.append([1 - side if switched[side] < best[side] else side for side in SIDES])
        best = list(map(min, best, switched))
        cut, patches = best[1 - own]
        best[1 - own] = cut * min(dimension, width), patches + 1
    path = [int(best[1] < best[0])]
    for choices in reversed(came_from[1:]):
        path.append(choices[path[-1]])
    steps = zip(reversed(path), sides, sites.values(), dimensions, strict=True)
    for side, stretch in itertools.groupby(steps, key=lambda step: step[0]):
        yield tuple(_Place(site, dimension, own != side) for _, own, site, dimension in stretch)


def _shortened(
    algebra: ModularAlgebra, cores: list[Array], cut: list[bool], columns: int
) -> Iterator[tuple[Array, bool]]:
    """Fix the patches that a long run can spare, and multiply each into the core before it."""
    last, functions = (cores[0], cut[0]), 1
    for core, is_cut in zip(cores[1:], cut[1:], strict=True):
        if not is_cut and functions >= _SPARE_FUNCTIONS * columns:
            fixed = algebra.apply(algebra.draw(1, core.shape[2]), core.transpose(2, 0, 1))[0]
            last = algebra.apply(fixed, last[0]), last[1]
        else:
            yield last
            last, functions = (core, is_cut), 1 if is_cut else functions * core.shape[2]
    yield last


def _is_injective(algebra: ModularAlgebra, columns: int, cores: list[tuple[Array, bool]]) -> bool:
    """Evaluate a stretch, as (bond, rows, inputs), on as many random rows as it has inputs."""
    value = np.eye(cores[0][0].shape[1], dtype=np.int64)[:, None].repeat(columns, axis=1)
    for core, is_cut in cores:
        by_feature = [algebra.apply(matrix, value) for matrix in core.transpose(2, 0, 1)]
        if is_cut:
            value = np.concatenate(by_feature, axis=2)
        else:
            terms = (algebra.reduce(each * algebra.draw(columns, 1)) for each in by_feature)
            value = algebra.combine(terms, "average")
    return modular_rank(value.swapaxes(0, 1).reshape(columns, columns)) == columns
