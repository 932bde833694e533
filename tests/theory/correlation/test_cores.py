"""The entanglement of full cores and of shared chains, against the enumerated function's SVD."""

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
    grid_tensor,
    region_entanglement,
)
from tests.theory.core_oracle import random_case
from tests.theory.correlation.test_entanglement import assert_matches, random_model, true_spectrum


def small_cases(count):
    for seed in range(count):
        architecture, side = random_case(seed, 2**9)
        points = 2 if seed % 3 == 0 else None
        yield side, *random_model(architecture.replace(outputs=2), seed, points)


@pytest.mark.parametrize("seed", range(12))
def test_the_coefficient_tensor_holds_a_one_hot_models_values(seed):
    model = ConvAC(random_case(seed, 2**8)[0].replace(outputs=2), "one-hot", "signed").double()
    model.set_weights(np.random.default_rng(seed).normal(size=len(model.weight)))
    values = grid_tensor(model, output=1)
    np.testing.assert_allclose(coefficient_tensor(model, 1), values, atol=1e-12 * abs(values).max())


@pytest.mark.parametrize("small", [0, 2**20])
def test_any_partition(small, monkeypatch):
    monkeypatch.setattr("convac.theory.correlation.entanglement.MAX_TENSOR_ENTRIES", small)
    methods = []
    for side, model, values in small_cases(30 if small else 150):
        found = entanglement(model, side, output=1)
        assert_matches(found, true_spectrum(model, values, side, 1))
        methods.append(found.method)
    assert set(methods) == {"tensor" if small else "purity", "Gram matrices"}


def test_every_region_against_the_rest():
    for _, model, values in small_cases(15):
        found, graph = region_entanglement(model), model.architecture.geometry.regions
        for region in range(len(graph)):
            alone = entanglement(model, graph.patches(region))
            assert_matches(alone, true_spectrum(model, values, graph.patches(region)))
            assert found.renyi2[region] == pytest.approx(alone.renyi2, abs=1e-8)


def test_a_long_matrix_product_state_equals_the_diagonal_chain_that_it_holds():
    chain = ConvAC(Architecture(Geometry.chain(200), 2, 3), "one-hot", "positive")
    with torch.no_grad():
        chain.weight.normal_(20, 2, generator=torch.Generator().manual_seed(0))
    diagonal, full = chain.snapshot(), chain.architecture.replace(cores="full")
    first, *others, output = (block.of(diagonal.weights) for block in diagonal.plan.blocks)
    pairs = [first, *zip(others[1::2], others[::2], strict=True)]
    cores = [np.einsum("al,ap->alp", np.squeeze(left), np.squeeze(leaf)) for left, leaf in pairs]
    cores[-1] = np.tensordot(output, cores[-1], 1)
    weights = np.concatenate([core.ravel() for core in cores])
    state = dataclasses.replace(diagonal, architecture=full, plan=full.plan, weights=weights)
    expected = entanglement(diagonal, "random").renyi2
    assert expected > 0.1 and entanglement(state, "random").renyi2 == pytest.approx(expected)
    by_region = (region_entanglement(each).renyi2 for each in (state, diagonal))
    np.testing.assert_allclose(*by_region, atol=1e-8)


@pytest.mark.parametrize(("value", "message"), [(0, "zero everywhere"), (math.nan, "finite")])
def test_degenerate_weights(value, message):
    model, _ = random_model(Architecture(Geometry.binary(32), 2, 2, cores="full"))
    model.plan.blocks[0].of(model.weights)[3] = value
    with pytest.raises(ValueError, match=message):
        entanglement(model, "interleaved")


def test_a_wide_tree_is_refused_a_partition_that_mixes_everywhere():
    model, _ = random_model(Architecture(Geometry.binary(128), 2, 48, cores="full"))
    with pytest.raises(ValueError, match=r"the limits are 1\.5 GB"):
        entanglement(model, "interleaved")
