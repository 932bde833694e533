"""Inputs that break naive float32 arithmetic, each against a value worked out by hand."""

import math

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import norm
from torch import nn

from convac import Architecture, ConvAC, Geometry
from tests.engine.test_fused import assert_matches_walk, scores_and_gradients


def build(geometry, representation, kind, blocks, features=2, widths=2, **options):
    """Return a model whose i-th block of weights repeats `blocks[i]`."""
    model = ConvAC(Architecture(geometry, features, widths, **options), representation, kind)
    pairs = zip(blocks, model.plan.blocks, strict=True)
    model.set_weights(np.concatenate([np.broadcast_to(w, b.shape).ravel() for w, b in pairs]))
    return model


def one_gaussian(length, mean, scale):
    model = ConvAC(Architecture(Geometry.sequence(length, 4), features=1, widths=3))
    nn.init.constant_(model.representation.mean, mean)
    nn.init.constant_(model.representation.log_scale, math.log(scale))
    return model


def check(model, x, expected, tolerance=1e-4, fused=True):
    x, expected = torch.tensor(np.array([x]), dtype=torch.float32), np.atleast_2d(expected)
    with torch.no_grad():
        inferred = model(x)
    for scores in inferred, model(x), model.exact(x):
        np.testing.assert_allclose(scores.detach(), expected, rtol=3e-7, atol=tolerance)
    assert model.engine.exact_samples == 2 * (not fused)
    assert all(gradient.isfinite().all() for gradient in scores_and_gradients(model, x)[1])


def test_a_gaussian_input_50_sigma_out():
    check(one_gaussian(4, 0, 1), [50, -50, 0, 0], norm.logpdf([50, -50, 0, 0]).sum(), 1e-3)


def test_one_window_of_127_coins():
    check(
        build(Geometry.shallow(127), "one-hot", "normalized", [0.5, 0.5]),
        [1] * 127,
        -127 * math.log(2),
    )


def test_40_zeros_then_80_ones():
    coins = np.array([[0.9, 0.1], [0.1, 0.9]])
    model = build(Geometry.shallow(120), "one-hot", "normalized", [coins, 0.5])
    check(model, [0] * 40 + [1] * 80, logsumexp(np.log(coins) @ [40, 80], b=0.5))


def test_skips_carried_five_levels():
    """The skipped feature is lost at half the leaves, yet its product ends far above the rest."""
    model = build(
        Geometry.square((32, 32)),
        "gaussian",
        "positive",
        [1e-6] * 5 + [1],
        widths=1,
        skips=[(-1, 5)],
    )
    with torch.no_grad():
        model.representation.mean.copy_(torch.tensor([0.0, 16.0]))
    x = np.where(np.arange(1024) < 40, 16.0, 0.0)
    check(model, x, norm.logpdf(x).sum(), 1e-2)
    assert_matches_walk(model, torch.tensor(x, dtype=torch.float32)[None], 1e-2)


def test_class_scores_180_nats_apart():
    coins = np.array([[0.9, 0.1], [0.1, 0.9]])
    model = build(Geometry.shallow(82), "one-hot", "normalized", [coins, np.eye(2)], outputs=2)
    check(model, [0] * 82, 82 * np.log([0.9, 0.1]))


def test_class_scores_further_apart_than_float64_reaches():
    coins = np.array([[0.9, 0.1], [0.1, 0.9]])
    model = build(Geometry.shallow(900), "one-hot", "normalized", [coins, np.eye(2)], outputs=2)
    check(model, [0] * 900, 900 * np.log([0.9, 0.1]), fused=False)


@pytest.mark.parametrize(("tiny", "fused"), [(1e-20, True), (1e-60, False)])
def test_one_hot_0011_with_tiny_weights(tiny, fused):
    leaves = [[1, tiny], [tiny, 1]]
    model = build(Geometry.sequence(4, 4), "one-hot", "normalized", [leaves, 0.5])
    check(model, [0, 0, 1, 1], 2 * math.log(tiny), fused=fused)


@pytest.mark.parametrize("kind", ["positive", "signed"])
@pytest.mark.parametrize("size", [1e10, 1e-10])
def test_unnormalised_weights_of_any_scale(kind, size):
    model = build(Geometry.square((4, 4)), "one-hot", kind, [size] * 3)
    leaf = math.log(size)
    window = math.log(2 * size) + 4 * leaf
    check(model, [0, 1] * 8, math.log(2 * size) + 4 * window)


def test_a_factor_that_is_exactly_zero_has_its_gradient():
    model = build(Geometry.shallow(3), "one-hot", "signed", [1, 1])
    with torch.no_grad():
        first, _ = model.plan.blocks
        first.of(model.weight)[:, 0, 0] = torch.tensor([0.0, 2.0, 3.0])
    model(torch.zeros(1, 3)).backward()  # h = w * 2 * 3 + 1, at w = 0
    assert first.of(model.weight.grad)[:, 0, 0].tolist() == pytest.approx([6, 0, 0])


def test_scores_near_minus_1e5_keep_small_differences():
    output = np.array([[1, 1], [1, 1.001]]) * 0.5
    model = build(Geometry.shallow(100), "gaussian", "positive", [1, output], features=1, outputs=2)
    nn.init.zeros_(model.representation.mean)
    scores = model(torch.full((1, 100), 45.0)).detach()
    assert scores.dtype == torch.float64
    assert scores[0, 0] < -1e5
    assert float(scores[0, 1] - scores[0, 0]) == pytest.approx(math.log(1.0005), abs=1e-6)


def test_a_narrow_gaussian_far_from_zero():
    x = float(np.float32(1000.01))
    check(one_gaussian(1, 1000, 0.01), [x], norm.logpdf(x, 1000, 0.01))


def test_a_window_whose_product_underflows_below_the_root():
    leaves = [[1, 1e-20], [1e-20, 1]]
    model = build(Geometry.sequence(16, 4), "one-hot", "normalized", [leaves, 0.5, 0.5])
    check(model, [0, 0, 1, 1] * 4, 8 * math.log(1e-20))


def test_a_sentinel():
    check(one_gaussian(16, 0, 1), [-99999] * 16, 16 * norm.logpdf(-99999))


def test_an_input_whose_square_overflows_float32():
    x = torch.tensor([[1e30]])
    assert float(one_gaussian(1, 0, 1)(x).detach()) == pytest.approx(-0.5e60, rel=1e-6)


def test_signed_weights_at_16384_patches():
    torch.manual_seed(0)
    model = ConvAC(Architecture(Geometry.square((128, 128)), 2, 2), "one-hot", "signed")
    nn.init.normal_(model.weight)
    x = torch.randint(2, (16, 128, 128)).float()
    *levels, output = (block.of(model.weight.detach().double()) for block in model.plan.blocks)
    values, expected = nn.functional.one_hot(x.long()).double(), 0
    for matrices in levels:  # the quadtree written out: no plan, and no walk
        side = values.shape[1] // 2
        windows = values.view(16, side, 2, side, 2, 2).transpose(2, 3)
        values = (
            (matrices.view(side, side, 2, 2, 2, 2) @ windows[..., None]).prod(3).prod(3)[..., 0]
        )
        sizes = values.norm(dim=-1, keepdim=True)
        values, expected = values / sizes, expected + sizes.log().sum((1, 2))
    h = values.view(16, 2) @ output[0].T
    expected += h.abs().log()
    with torch.no_grad():
        signs, scores = model.slog(x)
        torch.testing.assert_close(model.exact(x), expected, rtol=0, atol=1e-8)
    assert model.engine.exact_samples == 0
    assert torch.equal(signs, h.sign())
    assert (scores - expected).abs().median() < 1e-4
    assert (scores - expected).abs().max() < 5e-3


def test_exp_is_good_to_float32_over_1024_leaves():
    """An error of 2e-5 in each leaf's exp would add up to 0.018."""
    mixture = np.array([0.001, 0.999])
    model = build(Geometry.shallow(1024), "gaussian", "normalized", [mixture, 1], widths=1)
    with torch.no_grad():
        model.representation.mean.copy_(torch.tensor([0.0, 1.0]))
    for x in np.linspace(-0.25, 0.5, 7, dtype=np.float32):
        check(model, [x] * 1024, 1024 * math.log(norm.pdf(float(x), [0, 1]) @ mixture), 5e-4)


@pytest.mark.parametrize("kind", ["normalized", "positive"])
def test_blend_weights_400_nats_apart(kind):
    torch.manual_seed(0)
    model = ConvAC(Architecture(Geometry.named("square+mirror", (4, 4)), 2, 3), "one-hot", kind)
    with torch.no_grad():
        for block in model.plan.blocks:
            if block.role == "merge":
                block.of(model.weight)[:] = torch.tensor([[-400, 0], [0, -math.inf], [1, 2]])
    assert_matches_walk(model, torch.randint(2, (20, 16)).float())


def test_samples_that_fall_back_leave_the_rest_of_the_batch_right():
    model = build(Geometry.square((2, 4)), "one-hot", "normalized", [[[1, 1e-50], [1, 1]], 1, 1])
    x = torch.zeros(70, 8)
    x[::9, 3] = 1
    assert_matches_walk(model, x, fused=False)
    assert model.engine.exact_samples == 2 * 8
