import json
import math
import pickle

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import convac
from convac import Architecture, ConvAC, Geometry, plot, separation_rank
from convac.cli.app import app
from convac.experiments.pooling_ranks import task_partition
from convac.theory.ranks.rectifiers.codes import compared_codes
from convac.theory.ranks.rectifiers.level_tests import level_tests
from convac.theory.ranks.rectifiers.pairs import compared_neighbours
from convac.theory.ranks.rectifiers.trees import trees_of
from convac.theory.ranks.rectifiers.witness import Witness
from convac.theory.tensors import matricize
from tests.theory import rectifier_oracle as oracle


def rectifier(geometry, pool="max", widths=8, shape=(32, 32), **options):
    if isinstance(geometry, str):
        geometry = Geometry.named(geometry, shape)
    return Architecture(geometry, widths=widths, activation="relu", pool=pool, **options)


def loaded(witness):
    model = ConvAC(witness.architecture, "one-hot")
    model.set_weights(witness.weights, witness.biases)
    return model


def bounds(network, part):
    rank = separation_rank(network, part)
    return rank.lower, rank.upper


@pytest.mark.parametrize("seed", range(48))
def test_bounds_hold_against_brute_force(seed):
    network, side = oracle.random_case(seed, 2**8)
    rank = separation_rank(network, side, effort=0.2 * (seed % 2))
    top, bottom = oracle.witness_grid(rank.witness)
    assert rank.lower <= oracle.rank(top, side) <= rank.upper
    assert (
        rank.lower <= rank.unrounded <= rank.upper >= oracle.searched_rank(network, side, seed, 2)
    )

    tensor = convac.grid_tensor(loaded(rank.witness), rank.witness.templates)
    np.testing.assert_allclose(tensor, (top / bottom).astype(float), atol=1e-6)
    assert np.linalg.matrix_rank(matricize(tensor, side)) >= rank.lower


def constructions(network, sides, seed):
    """Yield each claim with its witness. A low precision takes the paths of large cases."""
    count = network.features
    for tree in trees_of(network, sides):
        found = [*level_tests(tree, sides, count), *compared_neighbours(tree, sides, count)]
        if not tree.is_shared:
            found += compared_codes(tree, sides, count, [2**4, 2**6, 2**24][seed % 3])
        yield from ((each.rank, Witness(tree, each, count)) for each in found)


def every_construction(seed, entries):
    """Yield each claim with the true rank."""
    network, side = oracle.random_case(seed, entries)
    if network.is_recurrent:
        return
    sides = [int(patch not in side) for patch in range(network.geometry.patch_count)]
    for claim, witness in constructions(network, sides, seed):
        yield claim, oracle.rank(oracle.witness_grid(witness).top, side)


def test_every_construction_reaches_its_rank():
    results = [each for seed in range(100, 125) for each in every_construction(seed, 2**8)]
    assert len(results) > 80 and all(claim <= truth for claim, truth in results)


def in_a_deep_tree(seed):
    """Yield each claim with the rank that a model has, when only a few of many patches move."""
    random = np.random.default_rng(seed)
    shape = [(32,), (27,), (4, 4), (8, 8), (5, 7), (2, 4, 4)][random.integers(6)]
    geometry = Geometry.named(random.choice(["square", "mirror", "binary", "shallow"]), shape)
    features, moving = (2, 10) if seed % 4 else (3, 6)
    network = rectifier(
        geometry,
        str(random.choice(["max", "average"])),
        random.integers(1, 6, geometry.depth).tolist(),
        features=features,
        sharing=str(random.choice(["none", "window", "full"])),
        kernel=int(random.integers(1, 4)),
    )
    count = geometry.patch_count
    patches = random.permutation(random.choice([14, count]))[:moving].tolist()
    sides = [patches.index(at) * 2 // moving if at in patches else None for at in range(count)]
    x = np.zeros((features**moving, count), int)
    x[:, patches] = np.indices([features] * moving).reshape(moving, -1).T
    for claim, witness in constructions(network, sides, seed):
        if claim <= 4:
            continue
        values = loaded(witness)(x)[:, 0].detach().numpy()
        np.testing.assert_allclose(values, values.round(), atol=0.01)
        yield claim, oracle.rank(values.round().astype(int).reshape(2 * [math.isqrt(len(x))]), [0])


def test_every_construction_reaches_its_rank_in_deep_trees():
    results = [each for seed in range(40) for each in in_a_deep_tree(seed)]
    assert len(results) > 40 and all(claim <= truth for claim, truth in results)


@pytest.mark.parametrize("sharing", ["none", "window", "full"])
def test_the_slides_conclusions(sharing):
    base = 3 if sharing == "full" else 4  # the states of two patches
    neighbours = task_partition("closedness", 32)
    square, mirror = (rectifier(name, sharing=sharing) for name in ("square", "mirror"))
    assert bounds(square, "checkerboard") == bounds(mirror, "left-right") == (base**256,) * 2
    assert bounds(square, neighbours) == (base**256,) * 2
    lower, upper = bounds(square, "left-right")
    assert 8 < lower <= upper < 2**261 and bounds(mirror, neighbours) == (lower, upper)
    assert bounds(rectifier("shallow", sharing=sharing), "checkerboard")[1] <= 1 + 8 * 512

    square, mirror = (each.replace(pool="average") for each in (square, mirror))
    assert bounds(square, neighbours) == bounds(mirror, "left-right") == (4 * base**64 - 3,) * 2
    assert bounds(square, "left-right") == bounds(mirror, neighbours) == (2, 2)
    assert bounds(rectifier("shallow", "average", sharing=sharing), "checkerboard") == (2, 2)


def test_a_large_witness_is_triangular_in_float32():
    """With all else passing, each window of the checkerboard is its own test of rank 3."""
    model = loaded(separation_rank(rectifier("square", sharing="full"), "checkerboard").witness)
    windows = np.random.default_rng(0).integers(1, 15, (64, 16, 16))  # 0 and 15 are constant
    windows[32:, 3, 5], windows[48:, 9, 0] = 0, 15
    bits = (windows[..., None] >> np.arange(4) & 1).reshape(64, 16, 16, 2, 2)
    assert model(bits.swapaxes(2, 3).reshape(64, 32, 32))[:, 0].tolist() == [1] * 32 + [0] * 32


@pytest.mark.parametrize(
    ("pool", "geometry", "part", "options"),
    [
        ("max", Geometry.square((16, 16)), "left-right", {"growth": 2}),
        ("max", Geometry.square((16, 16)), "random", {"block_size": 2}),
        ("max", Geometry.square((16, 16)), "centre", {"sharing": "full"}),
        ("average", Geometry.square((32, 32)), "centre", {}),
        ("average", Geometry.sequence(81, 3), "stripes", {}),
    ],
)
def test_float32_computes_what_exact_arithmetic_does(pool, geometry, part, options):
    witness = separation_rank(rectifier(geometry, pool, **options), part).witness
    random, count = np.random.default_rng(0), geometry.patch_count
    x = (random.random((count, 48)) < np.geomspace(1 / count, 0.7, 48)).astype(int)
    take = oracle.Given(witness.weights, witness.biases)
    top, bottom = oracle.outputs(witness.architecture, take, [np.stack([1 - p, p]) for p in x])
    truth, model = (top[0] / bottom).astype(float), loaded(witness)
    assert len(set(truth)) > 1
    for found in model(x.T), model.exact(x.T):
        np.testing.assert_allclose(found.detach()[:, 0], truth, atol=0.5 * (count == 81), rtol=0)


def test_the_last_width_is_no_limit():
    rank = separation_rank(rectifier(Geometry.sequence(8), widths=(2, 2, 1)), "left-right")
    assert rank.exact and rank.lower == 16
    rank = separation_rank(rectifier("square"), "left-right")
    assert rank.lower > 2**21 and rank.unrounded == 2**257 - 1


def test_overlaps_lift_the_limit_of_averages():
    network = rectifier("square", "average", shape=(4, 4))
    assert bounds(network, "left-right") == (2, 2)
    assert bounds(network.replace(kernel=3), "left-right") == (256, 256)


def test_shared_kernels_compare_neighbours_across_the_border():
    network = rectifier("square", sharing="full", kernel=3)
    assert bounds(network, "left-right")[0] == 2**64
    assert bounds(network.replace(pool="average"), "left-right")[0] == 4 * 2**16 - 3


def test_a_linear_network_that_averages_has_rank_two():
    rank = separation_rank(Architecture(Geometry.square((2, 4)), pool="average"), "checkerboard")
    tensor = convac.grid_tensor(loaded(rank.witness))
    assert rank.lower == rank.upper == np.linalg.matrix_rank(matricize(tensor, [0, 2, 5, 7])) == 2


def test_results_say_what_they_mean():
    network = rectifier("square", shape=(4, 4))
    rank = separation_rank(network, "checkerboard")
    assert repr(rank) == "Rank(256, exact for the best weights, on 2 templates per patch)"
    assert rank.to_dict()["holds_for"] == "the best weights"
    copy = pickle.loads(pickle.dumps(rank))
    assert copy == rank and np.array_equal(copy.witness.weights, rank.witness.weights)
    assert bounds(network, []) == (1, 1)

    found = convac.analyze(network)
    assert "largest that any weights reach" in str(found) and "almost all" not in str(found)
    assert found.shallow_width == math.ceil(255 / 8)
    assert convac.analyze(network.replace(pool="average")).shallow_width is None
    assert "any weights" in plot.ranks(found).get_xlabel()
    assert "any weights" in plot.partition(network, "centre").get_title()

    options = "analyze --shape 4x4 --width 8 --activation relu --pool max --json"
    assert json.loads(CliRunner().invoke(app, options.split()).stdout) == found.to_dict()


@pytest.mark.parametrize("seed", range(6))
def test_a_models_own_rank(seed):
    network, side = oracle.random_case(200 + seed, 2**8)
    model = ConvAC(network, "one-hot", generator=torch.Generator().manual_seed(seed))
    weights, biases = model.weights().detach().numpy(), np.full(len(model.bias), 0.25)
    model.set_weights(weights, biases)
    truth = oracle.rank(oracle.grid(network, oracle.Given(weights, biases)).top, side)
    assert separation_rank(model, side, effort=0.2).own == truth


def test_a_models_own_weights_can_be_the_witness():
    network = rectifier("square", widths=2, shape=(2, 4), growth=1)
    models = (
        ConvAC(network, "one-hot", generator=torch.Generator().manual_seed(seed))
        for seed in range(20)
    )
    ranks = (separation_rank(model, "left-right", effort=0.01) for model in models)  # no search
    rank = next(each for each in ranks if each.lower_method == "own weights")
    truth = oracle.rank(oracle.witness_grid(rank.witness).top, [0, 1, 4, 5])
    assert separation_rank(network, "left-right", effort=0).lower < rank.own == rank.lower <= truth


def test_a_shared_matrix_cannot_read_features_that_differ():
    network = rectifier("square", shape=(2, 2), features=3)
    shared, unshared = (
        separation_rank(ConvAC(each, "one-hot", levels=[1, 3, 3, 3]), "checkerboard")
        for each in (network.replace(sharing="full"), network)
    )
    assert (shared.lower, shared.lower_method) == (1, "unknown features")
    assert unshared.lower == unshared.upper == 3


def test_a_model_is_not_given_the_largest_rank():
    model = ConvAC(rectifier("square", shape=(4, 4), features=4), "one-hot", levels=2)
    model.set_weights(np.zeros(len(model.weight)), np.ones(len(model.bias)))
    assert str(separation_rank(model, "checkerboard")) == (
        "256 for the best weights, on 2 templates per patch; the model's own give at least 1"
    )
    assert str(separation_rank(ConvAC(model.architecture), "centre")).endswith("own may give less")
    with pytest.raises(ValueError, match="finite biases"):
        model.set_weights(model.weights(), [0])
