import dataclasses
import math

import numpy as np
import pytest
import torch

from convac import (
    Architecture,
    ConvAC,
    Geometry,
    coefficient_tensor,
    entanglement,
    partition,
    region_entanglement,
    separation_rank,
)
from convac.theory.correlation.extremes import most_entangled
from convac.theory.ranks.separation import distance_limit
from convac.theory.snapshot import Snapshot
from convac.theory.tensors import matricize
from tests.theory.oracle import random_case


@pytest.fixture
def nothing_is_small(monkeypatch):
    monkeypatch.setattr("convac.theory.correlation.entanglement.MAX_TENSOR_ENTRIES", 0)


def random_model(architecture, seed=0, points=None):
    """A signed model whose features are random functions on a few points, and their values."""
    random, plan = np.random.default_rng(seed), architecture.plan
    values = random.normal(size=(plan.leaves, plan.features, points or plan.features))
    weights = random.normal(size=plan.weight_count)
    return Snapshot(architecture, plan, weights, False, lambda: values @ values.mT), values


def true_spectrum(model, values, part, output=0):
    table = coefficient_tensor(model, output)
    for leaf in values:
        table = np.tensordot(table, leaf, (0, 0))
    squares = np.linalg.svd(matricize(table, part), compute_uv=False) ** 2
    return squares / squares.sum()


def assert_matches(found, truth):
    assert found.renyi2 == pytest.approx(-math.log(truth @ truth), abs=1e-7)
    assert found.distance_lower - 1e-6 <= math.sqrt(truth[1:].sum()) <= found.distance_upper + 1e-6
    if found.spectrum is not None:
        padded = [np.pad(each, (0, 600 - len(each))) for each in (found.spectrum, truth)]
        np.testing.assert_allclose(*padded, atol=1e-8)
        assert found.distance == pytest.approx(math.sqrt(truth[1:].sum()), abs=1e-6)


def small_cases(count):
    for seed in range(count):
        architecture, side = random_case(seed, 2**9)
        architecture = architecture.replace(skip_pool="product", outputs=2)
        yield side, *random_model(architecture, seed, points=2 if seed % 3 == 0 else None)


def test_small_models_have_their_whole_spectrum():
    for side, model, values in small_cases(100):
        found = entanglement(model, side, output=1)
        assert found.spectrum is not None
        assert_matches(found, true_spectrum(model, values, side, 1))
        assert found.distance <= distance_limit(separation_rank(model, side).upper) + 1e-6


def test_purity_and_gram_passes_against_the_singular_values(nothing_is_small):
    methods = []
    for side, model, values in small_cases(400):
        if model.architecture.geometry.is_tree:
            found = entanglement(model, side, output=1)
            assert_matches(found, true_spectrum(model, values, side, 1))
            methods.append(found.method)
    assert methods.count("purity") > 50 and methods.count("Gram matrices") > 20


def test_every_region_against_the_rest():
    for _, model, values in small_cases(30):
        if (geometry := model.architecture.geometry).is_tree:
            found = region_entanglement(model)
            for region in range(len(geometry.regions)):
                side = geometry.regions.patches(region)
                alone = entanglement(model, side)
                assert alone.method == "Gram matrices"
                assert_matches(alone, true_spectrum(model, values, side))
                assert found.renyi2[region] == pytest.approx(alone.renyi2, abs=1e-8)
                assert found.distance[region] == pytest.approx(alone.distance, abs=1e-6)


def test_a_gaussian_model_against_integration_on_a_grid():
    generator = torch.Generator().manual_seed(0)
    model = ConvAC(Architecture(Geometry.shallow(2), 3, 4), generator=generator).double()
    model.set_weights(torch.rand(len(model.weight), generator=generator) ** 8)
    axis = torch.linspace(-8, 8, 500, dtype=torch.float64)
    with torch.no_grad():
        table = model.exact(torch.cartesian_prod(axis, axis)).exp().reshape(500, 500)
    squares = np.linalg.svd(table, compute_uv=False) ** 2
    found = entanglement(model, [0])
    assert_matches(found, squares / squares.sum())
    assert found.renyi2 > 1e-4


@pytest.mark.parametrize("part", ["random", "left-right"])
def test_the_scale_of_weights_and_features_does_not_matter_at_1024_patches(part):
    model, _ = random_model(Architecture(Geometry.square((32, 32)), 2, 4))
    weights, (first, second, *_) = model.weights.copy(), model.plan.blocks
    first.of(weights)[:, 0] *= 1e60  # channel 0 is then 1e240 too large in each window
    second.of(weights)[:, :, 0] *= 1e-240
    second.of(weights)[:] *= 1e-30
    scaled = dataclasses.replace(model, weights=weights, gram=lambda: model.gram() * 1e-200)
    expected = entanglement(model, part).renyi2
    assert expected > 0 and entanglement(scaled, part).renyi2 == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("seed", range(30))
def test_weights_attain_the_limit_on_the_distance(seed):
    random = np.random.default_rng(seed)
    geometry = random_case(seed, 2**10)[0].geometry
    geometry = geometry if geometry.is_tree else Geometry.random(10, 3, seed)
    architecture = Architecture(geometry, 2, random.integers(1, 9, geometry.depth))
    mask = partition(geometry, "random", seed)
    rank = separation_rank(architecture, mask, effort=0).lower
    found = entanglement(most_entangled(architecture, mask), mask)
    np.testing.assert_allclose(found.spectrum[:rank], 1 / rank)
    assert found.distance == pytest.approx(distance_limit(rank), abs=1e-6)


def test_a_purity_far_below_the_range_of_floats():
    architecture = Architecture(Geometry.sequence(2048), 4, 4)
    found = entanglement(most_entangled(architecture, "interleaved"), "interleaved")
    assert found.renyi2 == pytest.approx(1024 * math.log(4)) and found.distance_lower == 1


def test_a_deep_chain():
    architecture = Architecture(Geometry.chain(1500), 2, 4)
    rank = separation_rank(architecture, "random", effort=0).lower
    found = entanglement(most_entangled(architecture, "random"), "random")
    assert found.renyi2 == pytest.approx(math.log(rank))


def test_an_empty_side_is_separable():
    found = entanglement(random_model(Architecture(Geometry.sequence(64), 2, 3))[0], [])
    assert found.renyi2 == found.distance == found.distance_upper == 0


def test_cancellation_is_refused_rather_than_misreported(nothing_is_small):
    model, _ = random_model(Architecture(Geometry.sequence(4), 2, 2))
    first, second, _ = (block.of(model.weights) for block in model.plan.blocks)
    first[:, 1] = first[:, 0] + 1e-5 * first[:, 1]
    second[:] = [[1, -1], [2, -2]]
    with pytest.raises(ValueError, match="cancel so nearly"):
        entanglement(model, "interleaved")


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        (Architecture(Geometry.square((8, 8)), 2, 128), "the limits are 1.5 GB"),
        (Architecture(Geometry.named("square+mirror", (8, 8))), "blend needs its whole tensor"),
        (Architecture(Geometry.square((8, 8)), pool="max"), "product pooling"),
    ],
)
def test_refusals(architecture, message):
    with pytest.raises(ValueError, match=message):
        entanglement(random_model(architecture)[0], "checkerboard")


@pytest.mark.parametrize("part", ["interleaved", "left-right"])
@pytest.mark.parametrize(
    ("value", "message"), [(0, "zero everywhere"), (math.nan, "not all finite")]
)
def test_degenerate_weights(part, value, message):
    model, _ = random_model(Architecture(Geometry.sequence(8), 2, 2))
    model.plan.blocks[0].of(model.weights)[3] = value
    with pytest.raises(ValueError, match=message):
        entanglement(model, part)
