"""Covers and stars, each alone: in `separation_rank` the grid would hide their faults."""

import math

import numpy as np

from convac import Architecture, Geometry, partition, separation_rank
from convac.theory.network import network_of
from convac.theory.ranks.covering import covering_cost, least_cover
from convac.theory.ranks.cuts import min_cut
from convac.theory.ranks.probes import probed_rank
from convac.theory.ranks.splitting import star_rank
from convac.theory.ranks.subtrees import find_subtrees
from convac.theory.ranks.tied import tied_cost, tied_rank
from tests.theory.grid_oracle import grid_rank, random_sequence, shared_sequence
from tests.theory.oracle import random_case, true_rank


def bounds(architecture, part):
    """The stars, the measured stars, the tied stars, the least cover and the min-cut."""
    network = network_of(architecture)
    subtrees = find_subtrees(network, partition(architecture, part))
    cut, ceilings = min_cut(subtrees)
    stars = measured = star_rank(subtrees, architecture.sharing != "none")
    cover = least_cover(subtrees) if covering_cost(subtrees) < math.inf else cut
    if architecture.is_multilinear:
        # A small budget measures only the lowest subtrees, so that the stars build on them.
        measured = probed_rank(network, subtrees, ceilings, 1e6, np.random.default_rng(0))
    tied = tied_rank(subtrees) if tied_cost(subtrees) < math.inf else 1
    return stars, measured, tied, cover, cut


def architecture_of(case):
    geometry = Geometry.sequence(len(case.in_i), case.window)
    return Architecture(
        geometry, case.features, case.widths, sharing=case.sharing, growth=case.growth
    )


def long_sequences(seeds, most, draw=random_sequence):
    """Yield the true rank and the `bounds` of those sequences whose cut is small enough."""
    for seed in seeds:
        case = draw(seed)
        architecture, mask = architecture_of(case), np.array(case.in_i)
        if (cut := separation_rank(architecture, mask, effort=0).upper) <= most:
            yield seed, grid_rank(case, cut + 1), bounds(architecture, mask)


def small_networks(seeds):
    for seed in seeds:
        architecture, side = random_case(seed)
        yield seed, true_rank(architecture, side), bounds(architecture, side)


def test_against_brute_force():
    met = []
    for seed, truth, (stars, measured, tied, cover, _) in (
        *long_sequences(range(120), 40),
        *long_sequences(range(100), 60, shared_sequence),
        *small_networks(range(100)),
    ):
        assert stars <= measured <= truth <= cover and tied <= truth, seed
        met.append(stars == cover)
    assert np.mean(met) > 0.75


def test_a_cover_below_the_cut():
    architecture = Architecture(Geometry.sequence(32), 2, 1, growth=1)
    side = [*range(8, 12), *range(20, 32)]
    assert separation_rank(architecture, side, effort=0).upper == 6
    found = separation_rank(architecture, side)
    assert (found.lower, found.upper, found.upper_method) == (5, 5, "cover")


def test_skipped_channels_count_at_full_size():
    architecture = Architecture(Geometry.sequence(1024), 3, 5, growth=1)
    stripes = np.arange(1024) // 53 % 2 == 0
    quick, rank = (separation_rank(architecture, stripes, effort=effort) for effort in (0, 1))
    assert quick.lower * 10 < rank.lower and rank.exact and rank.lower_method == "stars"


def test_shared_weights_count_skipped_channels():
    architecture = Architecture(Geometry.sequence(1024), 3, 6, growth=1, sharing="full")
    stripes = np.arange(1024) // 53 % 2 == 0
    rank = separation_rank(architecture, stripes)
    assert rank.exact and rank.lower_method == "tied stars"


def test_shared_channels_are_dependent_in_every_region_alike():
    """Two channels multiply to three dimensions, so the four after them count as three."""
    architecture = Architecture(Geometry.sequence(16), 2, (2, 2, 4, 4), sharing="full")
    side = [5, *range(8, 15)]
    assert bounds(architecture, side)[-2:] == (12, 16) and true_rank(architecture, side) == 12
