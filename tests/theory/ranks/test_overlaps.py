"""Ranks of networks whose kernels overlap, against brute force."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest
import torch

from convac import Architecture, ConvAC, Geometry, partition, separation_rank
from convac.theory.algebras import ModularAlgebra
from convac.theory.network import network_of
from convac.theory.ranks.overlaps.ceilings import monomial_bound, span_bound
from convac.theory.ranks.overlaps.circuit import Circuit, Sides
from convac.theory.ranks.overlaps.pieces import factorisations, pieces_bound
from convac.theory.ranks.overlaps.values import Grid, Piece
from convac.theory.ranks.separation import lower_bound, upper_bound
from tests.theory.overlap_oracle import Case, random_case, true_rank

PLAIN = {"block_size": 1, "growth": 0, "skips": [], "skip_pool": "product", "skip_merge": "concat"}


def prepared(architecture, part):
    network = network_of(architecture)
    return network, Sides(partition(architecture, part), network.plan.leaf_dimensions)


def piece_rank(network, circuit, sides, piece):
    grid = Grid(network, circuit, sides, piece)
    return grid.rank(*grid.shape, ModularAlgebra(np.random.default_rng(0)))


def structural_bounds(case):
    """The lower and the upper bounds that need no grid of the whole network, each by itself."""
    network, sides = prepared(case.architecture, case.side)
    lowers = [separation_rank(network.architecture, case.side, effort=0).lower]
    lowers += [
        math.prod(piece_rank(network, circuit, sides, piece) for piece in pieces)
        for circuit, _, pieces in factorisations(network, sides, [4], 1, math.inf)
        if len(pieces) > 1
    ]
    circuit = Circuit(network.plan)
    return lowers, [sides.full_rank, span_bound(circuit, sides), monomial_bound(circuit, sides)]


@pytest.mark.parametrize("seed", range(40))
def test_random_networks(seed):
    case = random_case(seed)
    truth, rank = true_rank(case), separation_rank(case.architecture, case.side)
    assert rank.probable and rank.lower == truth <= rank.upper
    lowers, uppers = structural_bounds(case)
    assert max(lowers) <= truth <= min(uppers) == rank.upper
    assert lower_bound(case.architecture, case.side) == lowers[0]
    assert upper_bound(case.architecture, case.side) == rank.upper


@pytest.mark.parametrize("sharing", ["none", "full", "window"])
@pytest.mark.parametrize(
    ("geometry", "part"),
    [
        (Geometry.square((4, 4)), "left-right"),
        (Geometry.mirror((3, 5)), "random"),
        (Geometry.sequence(14), [0, 1, 6, 7, 8, 13]),
        (Geometry.binary((2, 2, 3)), "checkerboard"),
    ],
)
def test_the_ranks_of_pieces_multiply(geometry, part, sharing):
    network, sides = prepared(Architecture(geometry, 2, 2, sharing=sharing, kernel=2), part)
    found = [
        each for each in factorisations(network, sides, [2, 4], 1, math.inf) if each.pieces[1:]
    ]
    assert found
    for circuit, factors, pieces in found:
        free = functools.reduce(operator.or_, (piece.free for piece in pieces))
        together = piece_rank(network, circuit, sides, Piece(tuple(factors), free))
        assert together == math.prod(piece_rank(network, circuit, sides, at) for at in pieces)


@pytest.mark.parametrize("sharing", ["none", "full", "window"])
@pytest.mark.parametrize(("preset", "kernel"), [("shallow", 2), ("shallow", 3), ("square", 2)])
def test_pieces_that_are_measured_once(preset, kernel, sharing):
    widths = [1] * Geometry.named(preset, (2, 8)).depth
    options = PLAIN | {"features": 2, "widths": widths, "kernel": kernel, "sharing": sharing}
    case = Case(preset, (2, 8), 2, options, [0, 1, 2, 3, 8, 9, 10, 11])
    network, sides = prepared(case.architecture, case.side)
    found = pieces_bound(network, sides, 1, 4e5, np.random.default_rng(0))
    assert 4 <= found <= true_rank(case) <= upper_bound(case.architecture, case.side)


def test_the_last_width_is_no_limit():
    narrow = Architecture(Geometry.sequence(8), 2, 1)
    ranks = [separation_rank(narrow.replace(kernel=kernel), "left-right") for kernel in (1, 3)]
    assert [(rank.lower, rank.upper) for rank in ranks] == [(1, 1), (16, 16)]


def test_halves_of_an_image():
    square = Architecture(Geometry.square((32, 32)), 2, 8, sharing="full", kernel=3)
    rank = separation_rank(ConvAC(square, "one-hot"), "left-right")
    assert rank.own > 8  # the last width
    assert 2**96 <= rank.lower < rank.upper < 2**440 and not rank.probable


def test_a_sample_of_templates_is_never_called_the_rank():
    rank = separation_rank(Architecture(Geometry.sequence(24), 2, 1, kernel=2), "left-right")
    assert rank.lower_method in ("grid", "pieces") and rank.lower < rank.upper
    assert not rank.probable


@pytest.mark.parametrize("seed", range(100, 116))
def test_one_hot_models(seed):
    case = random_case(seed, 2**8)
    case = case._replace(options=case.options | {"features": 3, "skip_merge": "concat"})
    model = ConvAC(case.architecture, "one-hot", "signed", levels=2)
    rank = separation_rank(model, case.side)
    assert rank.probable and rank.lower == true_rank(case, [2] * math.prod(case.shape))


@pytest.mark.parametrize(
    "options", [{}, {"growth": 2}, {"growth": 1, "skip_pool": "average", "skip_merge": "add"}]
)
@pytest.mark.parametrize("sharing", ["none", "full"])
def test_a_models_own_rank_is_that_of_its_values(options, sharing):
    architecture = Architecture(Geometry.sequence(7), 2, 2, sharing=sharing, kernel=2, **options)
    model = ConvAC(architecture, "one-hot", "signed").double()
    inputs = torch.tensor(list(itertools.product([0, 1], repeat=7)))
    owns = set()
    for seed in range(6):  # sparse, so that ranks vary, and whole, so that floats can tell them
        random = np.random.default_rng(seed)
        model.set_weights(random.choice([0.0, 1.0, 1.0, -1.0], architecture.plan.weight_count))
        own = separation_rank(model, [0, 1, 2]).own
        assert own == np.linalg.matrix_rank(
            model.values(inputs).detach().reshape(8, 16), rtol=1e-11
        )
        owns.add(own)
    assert len(owns) > 1


def test_features_that_are_not_known_give_no_own_rank_and_no_probable_one():
    plain = Architecture(Geometry.sequence(6), 2, 1, kernel=2)
    rank = separation_rank(ConvAC(plain, "gaussian"), "left-right")
    assert rank.own == 0 and rank.probable
    assert rank.lower == separation_rank(plain, "left-right").lower
    skipping = separation_rank(ConvAC(plain.replace(skips=[(-1, 1)]), "gaussian"), "left-right")
    assert skipping.error_chance is None and skipping.lower >= rank.lower
