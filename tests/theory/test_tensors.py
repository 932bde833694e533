import dataclasses
import itertools
import tracemalloc

import numpy as np
import pytest
import torch

from convac import Architecture, ConvAC, Geometry, coefficient_tensor, partition, separation_rank
from convac.theory import tensors
from convac.theory.tensors import (
    kronecker_product,
    matricize,
    super_diagonal,
    tensor_product,
    tensor_scores,
)
from tests.theory.oracle import random_case


def signed(architecture):
    model = ConvAC(architecture, "one-hot", "signed").double()
    model.set_weights(np.random.default_rng(0).normal(size=len(model.weight)))
    return model


@pytest.mark.parametrize("seed", range(40))
def test_scores_from_the_tensor_equal_the_networks(seed):
    architecture = random_case(seed, 2**8)[0].replace(outputs=2, skip_pool="product")
    model = ConvAC(architecture, torch.nn.Identity(), "signed", channels=architecture.features)
    model.double().set_weights(np.random.default_rng(seed).normal(size=len(model.weight)))
    shape = 5, architecture.geometry.patch_count, architecture.features
    features = np.random.default_rng(seed).normal(size=shape)
    with torch.no_grad():
        sign, logarithm = model.slog(features.reshape(5, *architecture.geometry.shape, -1))
    scores = tensor_scores(coefficient_tensor(model, output=1), features)
    np.testing.assert_allclose(scores, (sign * logarithm.exp())[:, 1], rtol=1e-7)


def test_a_shallow_network_is_a_cp_decomposition():
    snapshot = signed(Architecture(Geometry.shallow(4), 3, 5)).snapshot()
    factors, (top,) = (block.of(snapshot.weights) for block in snapshot.plan.blocks)
    terms = [top[0, k] * tensor_product(*factors[:, k]) for k in range(5)]
    np.testing.assert_allclose(coefficient_tensor(snapshot), sum(terms))
    core = super_diagonal(top[0], 4)
    np.testing.assert_allclose(np.einsum("abcd,ai,bj,ck,dl", core, *factors), sum(terms))


def test_separation_rank_is_the_rank_of_the_matricisation():
    architecture = Architecture(Geometry.square((2, 3)), 2, (3, 2))
    tensor = coefficient_tensor(signed(architecture))
    for bits in itertools.product([False, True], repeat=6):
        mask = partition(architecture, list(bits))
        rank = np.linalg.matrix_rank(matricize(tensor, mask))
        assert rank == separation_rank(architecture, mask).lower


def test_matricising_a_tensor_product_gives_a_kronecker_product():
    first, second = np.arange(24).reshape(2, 3, 4), np.arange(10).reshape(5, 2)
    expected = kronecker_product(matricize(first, [0, 2]), matricize(second, [1]))
    assert (matricize(tensor_product(first, second), [0, 2, 4]) == expected).all()
    assert matricize(first, [2, 0])[1 * 4 + 3, 2] == first[1, 2, 3]


def test_a_tensor_built_in_slices_is_the_same(monkeypatch):
    model = signed(Architecture(Geometry.mirror((2, 4)), 2, 3, growth=1))
    whole = coefficient_tensor(model)
    monkeypatch.setattr(tensors, "_ENTRIES_AT_ONCE", 100)
    np.testing.assert_allclose(coefficient_tensor(model), whole, atol=1e-12)


def test_scales_that_cancel_do_not_overflow():
    snapshot = signed(Architecture(Geometry.sequence(4), 2, 3)).snapshot()
    weights = snapshot.weights.copy()
    snapshot.plan.blocks[0].of(weights)[:] *= 1e200
    with pytest.raises(ValueError, match="near 1e80"):
        coefficient_tensor(dataclasses.replace(snapshot, weights=weights))
    snapshot.plan.blocks[1].of(weights)[:] *= 1e-300
    scaled = coefficient_tensor(dataclasses.replace(snapshot, weights=weights))
    np.testing.assert_allclose(scaled / 1e200, coefficient_tensor(snapshot))


@pytest.mark.parametrize(
    "build",
    [
        lambda: coefficient_tensor(ConvAC(Architecture(Geometry.square((32, 32)), 2, 2))),
        lambda: coefficient_tensor(ConvAC(Architecture(Geometry.sequence(27), 2, 2))),
        lambda: coefficient_tensor(ConvAC(Architecture(Geometry.shallow(26), 2, 128))),
        lambda: coefficient_tensor(ConvAC(Architecture(Geometry.sequence(100), 1, 2))),
        lambda: tensor_product(*[np.ones(1000)] * 3),
        lambda: kronecker_product(*[np.ones((30, 30))] * 3),
        lambda: super_diagonal(np.ones(10), 9),
        lambda: super_diagonal([1], 10**9),
    ],
)
def test_large_tensors_are_refused_before_any_allocation(build):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="past the limit"):
            build()
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()


def test_mistakes():
    architecture = Architecture(Geometry.sequence(4))
    with pytest.raises(ValueError, match="output 1 is out of range"):
        coefficient_tensor(ConvAC(architecture), 1)
    with pytest.raises(TypeError, match="has no weights"):
        coefficient_tensor(architecture)
    with pytest.raises(ValueError, match="skip_pool='average'"):
        coefficient_tensor(ConvAC(architecture.replace(growth=1, skip_pool="average")))
    with pytest.raises(ValueError, match="do not fit"):
        tensor_scores(np.ones((2, 2)), np.ones((1, 3, 2)))
