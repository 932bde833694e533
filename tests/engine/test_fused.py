"""The fused kernels against the float64 walk, in values and in gradients."""

import copy

import numpy as np
import pytest
import torch

from convac import Architecture, ConvAC, Geometry, sample
from convac.engine.cpu import evidence, memory, program, runner
from tests.networks import (
    random_full_architecture,
    random_inputs,
    random_model,
    random_overlapping_architecture,
)

BATCHES = (0, 1, 3, 16, 33, 65, 130)


def scores_and_gradients(model, x):
    x = x.clone().requires_grad_()
    scores = model(x)
    factors = torch.randn(scores.shape, generator=torch.Generator().manual_seed(0))
    tensors = [x, *(each for each in model.parameters() if each.requires_grad)]
    gradients = torch.autograd.grad((scores * factors).sum(), tensors, materialize_grads=True)
    return scores.detach().double(), [gradient.double() for gradient in gradients]


def assert_matches_walk(model, x, tolerance=2e-4, fused=True):
    scores, gradients = scores_and_gradients(model, x)
    expected, expected_gradients = scores_and_gradients(copy.deepcopy(model).double(), x.double())
    torch.testing.assert_close(scores, expected, rtol=2e-6, atol=tolerance)
    for found, wanted in zip(gradients, expected_gradients, strict=True):
        size = float(wanted.abs().max()) if wanted.numel() else 0.0
        torch.testing.assert_close(found, wanted, rtol=0, atol=tolerance * max(size, 1))
    with torch.no_grad():
        torch.testing.assert_close(model(x).double(), expected, rtol=2e-6, atol=tolerance)
    if fused:
        assert model.engine.exact_samples == 0


@pytest.fixture
def rng(seed, monkeypatch):
    """A generator, which also picks a thread count and a cache small enough to force segments."""
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(program, "_SEGMENT_BYTES", int(rng.choice([1, 2**16, 2**25])))
    if seed % 2:  # as for a batch whose values are too many to store
        monkeypatch.setattr(runner, "REUSED_FLOATS", 0)
    threads = int(rng.integers(1, 4))
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    return rng


@pytest.mark.parametrize("seed", range(120))
def test_random_product_networks(rng):
    model = random_model(rng, widest=int(rng.choice([6, 6, 20, 20, 70, 150])))
    x = random_inputs(rng, model, rng.choice(BATCHES))
    assert_matches_walk(model, x)
    with torch.no_grad():  # by now the weights are kept, and a copy starts without them
        torch.testing.assert_close(model(x), copy.deepcopy(model)(x), rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(24))
def test_a_draw_finds_every_value_that_it_weighs(rng, seed, monkeypatch):
    """The program for training has all values at hand, and so must make the same draws."""
    architecture = random_full_architecture(rng) if seed % 3 == 0 else None
    family = str(rng.choice(["gaussian", "categorical"]))
    model = random_model(rng, family, "normalized", architecture, widest=40)
    x = random_inputs(rng, model, 70, missing=0.5)
    drawn = sample(model, x, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(evidence, "_purpose", lambda draws: "training")
    assert torch.equal(drawn, sample(model, x, generator=torch.Generator().manual_seed(0)))
    assert model.engine.fused_samples == 2 * len(x)


@pytest.mark.parametrize("seed", range(30))
def test_random_rectifier_networks(rng):
    model = random_model(
        rng,
        weights=str(rng.choice(["signed", "signed", "normalized"])),
        activation=str(rng.choice(["relu", "relu", "linear"])),
        pool=str(rng.choice(["max", "average"])),
        skip_pool=str(rng.choice(["max", "average", "product"])),
        longest=5,
    )
    assert_matches_walk(model, random_inputs(rng, model, rng.choice(BATCHES)))


@pytest.mark.parametrize("seed", range(36))
def test_random_networks_with_wide_kernels(rng, seed):
    pool = ("product", "product", "max", "average")[seed % 4]
    options = {"activation": "relu", "pool": pool, "skip_pool": "max"} if seed % 4 > 1 else {}
    architecture = random_overlapping_architecture(rng, 5, int(rng.choice([6, 20])), **options)
    model = random_model(rng, weights="signed" if options else None, architecture=architecture)
    assert_matches_walk(model, random_inputs(rng, model, rng.choice(BATCHES)))


@pytest.mark.parametrize("seed", range(10))
def test_signs_of_signed_networks(rng):
    model = random_model(rng, "gaussian", "signed", longest=3)
    with torch.no_grad():
        model.weight.normal_()
        x = random_inputs(rng, model, 40)
        sign, logs = model.slog(x)
        expected_sign, expected = model.double().slog(x)
    assert torch.equal(sign, expected_sign)
    assert (logs - expected).abs().median() < 1e-4


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_with_frozen_parameters(rng):
    model = random_model(rng, "gaussian", growth=0)
    for parameter in model.parameters():
        parameter.requires_grad_(bool(rng.integers(2)))
    assert_matches_walk(model, random_inputs(rng, model, 20))


def test_second_derivatives_match_the_walk():
    model = ConvAC(Architecture(Geometry.square((3, 3)), 3, 4, 2))
    penalties = []
    for each in model, copy.deepcopy(model).double():
        x = torch.linspace(-1, 1, 18).reshape(2, 9).requires_grad_()
        (slope,) = torch.autograd.grad(each(x).sum(), x, create_graph=True)
        penalties.append(torch.autograd.grad(slope.square().sum(), each.weight)[0].double())
    torch.testing.assert_close(*penalties, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("representation", ["gaussian", "categorical"])
def test_inference_sees_every_kind_of_write(representation):
    rng = np.random.default_rng(1)
    model = random_model(rng, representation, "normalized")
    x = random_inputs(rng, model, 5, missing=0)
    with torch.no_grad():
        for parameter in model.parameters():
            assert torch.equal(model(x), model(x))  # from the second call on, weights are kept
            parameter.data.copy_(parameter.data.flatten().roll(2).view_as(parameter))
            torch.testing.assert_close(model(x), model.exact(x), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("width", [5, 70])
def test_a_sample_scores_the_same_alone_as_in_a_batch(width):
    model = ConvAC(Architecture(Geometry.square((3, 3)), width, width, 2), "categorical", levels=3)
    x = torch.randint(3, (20, 9))
    with torch.no_grad():
        assert torch.equal(torch.cat([model(each[None]) for each in x]), model(x))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("width", "batch"), [(4, 700), (16, 300), (40, 1), (140, 200)])
def test_unshared_networks_on_many_tiles_or_one_sample(rng, width, batch):
    model = ConvAC(Architecture(Geometry.square((5, 6)), width, width, 3))
    assert_matches_walk(model, torch.randn(batch, 30))


def test_a_store_is_used_again_only_once_its_graph_is_gone(monkeypatch):
    monkeypatch.setattr(memory, "_FRESH_FLOATS", 0)
    model, batches = ConvAC(Architecture(Geometry.square((4, 4)), 32, 32)), torch.randn(3, 20, 16)
    apart = [torch.autograd.grad(model(x).sum(), model.weight) for x in batches]
    totals = [model(x).sum() for x in batches]
    together = [torch.autograd.grad(total, model.weight) for total in totals]
    torch.testing.assert_close(together, apart, rtol=0, atol=0)
    address = memory.empty_store(10).data_ptr()
    assert memory.empty_store(10).data_ptr() == address


def test_a_large_batch_is_scored_in_chunks():
    model = ConvAC(Architecture(Geometry.square((64, 64)), 2, 2))
    x = torch.randn(1100, 64, 64)
    with torch.no_grad():
        torch.testing.assert_close(model(x)[::137], model.exact(x[::137]), rtol=1e-6, atol=1e-3)


def test_tensors_that_do_not_fit_never_reach_a_kernel():
    model = ConvAC(Architecture(Geometry.square((4, 4))))
    model.representation.mean.data = torch.zeros(3, 1, 2)
    with pytest.raises(ValueError, match="do not fit 16 patches"):
        model(torch.zeros(1, 16))
    model.weight.data = torch.zeros(5)
    with pytest.raises(ValueError, match="expected weights"):
        model(torch.zeros(1, 16))
