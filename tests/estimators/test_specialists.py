"""Densities of pictures whose members each learn one group of them."""

import copy

import numpy as np
import pytest
import torch

import convac
from convac.estimators.picture_defaults import _bear_shifts
from convac.learning.em import EM
from convac.learning.picture_groups import equal_groups, picture_groups

QUICK = {"members": 2, "steps": 15, "widths": 6, "shallow_members": False, "random_state": 0}


def two_kinds(count, seed=0):
    """Return 4 x 4 pictures of noise: the even ones from 0 to 127, the odd ones from 128 to 255."""
    noise = np.random.default_rng(seed).integers(128, size=(count, 4, 4))
    return (noise + 128 * (np.arange(count) % 2)[:, None, None]).astype(np.uint8)


@pytest.fixture(scope="module")
def density():
    return convac.ConvACDensity(bins=256, **QUICK).fit(two_kinds(400))


def chances_of_corner(density, picture):
    """Return p(v | the other pixels) of all 256 values of the first pixel, from the scores."""
    pictures, others = np.repeat(picture[None], 256, 0), np.arange(16).reshape(4, 4) > 0
    pictures[:, 0, 0] = np.arange(256)
    return np.exp(density.score_samples(pictures, given=others))


def test_a_pixels_256_values_sum_to_one(density):
    coarse = convac.ConvACDensity(**QUICK).fit(two_kinds(400))
    assert coarse.schema_.levels[0] < density.schema_.levels[0] == 256
    for picture in two_kinds(2, seed=1):
        assert chances_of_corner(density, picture).sum() == pytest.approx(1, abs=1e-5)
        assert chances_of_corner(coarse, picture).sum() == pytest.approx(1, abs=1e-4)


def test_bytes_and_floats_have_the_same_scores(density):
    X = two_kinds(6, seed=1)
    np.testing.assert_allclose(density.score_samples(X), density.score_samples(X.astype(float)))
    np.testing.assert_array_equal(density.schema_.encode(X), density.schema_.encode(X + 0.0))


def test_each_member_takes_one_kind_and_comes_near_the_true_entropy(density):
    X = two_kinds(100, seed=1)
    best = np.argmax([convac.log_probability(each, X) for each in density.models_], 0)
    assert density.joint_.specialists and {*best[::2]} == {1 - each for each in best[1::2]}
    assert len({*best[::2]}) == 1
    assert -density.score(X) / np.log(2) == pytest.approx(1 + 16 * 7, abs=3)


def test_fills_weigh_the_members_by_the_rest_of_the_picture(density, tmp_path):
    convac.save(density, tmp_path / "density.model")
    X = two_kinds(40, seed=1).astype(float)
    means = [chances_of_corner(density, each) @ np.arange(256) for each in X[:2]]
    X[:, 0, 0] = np.nan
    for each in density, convac.load(tmp_path / "density.model"):
        np.testing.assert_allclose(each.impute(X[:2])[:, 0, 0], means, atol=0.501)
        drawn = each.impute(X, "sample")[:, 0, 0]
        assert np.mean(drawn // 128 == np.arange(40) % 2) >= 0.9
    spread = density.uncertainty(np.full((1, 4, 4), np.nan))  # both members count here
    np.testing.assert_allclose(spread, np.arange(256).std(), rtol=0.1)


def test_retraining_keeps_the_members_apart(density):
    small, _ = convac.truncate(density, widths=3, X=two_kinds(200), steps=10)
    X = two_kinds(100, seed=1)
    logs = np.stack([convac.log_probability(each, X) for each in small.models_])
    assert small.joint_.specialists and np.abs(logs[0] - logs[1]).min() > 10


def test_skipping_rows_without_weight_leaves_the_counts_as_they_are(density):
    x, labels = torch.from_numpy(two_kinds(8)).float(), torch.zeros(8, dtype=torch.long)
    weights = torch.tensor([[0.0, 2, 0, 0, 1, 3, 0, 0], [0] * 8]).double().T.contiguous()
    (loss, counts), (same_loss, same_counts) = (
        EM(copy.deepcopy(density.models_), 1e-3, None, skips).measure(x, labels, weights)
        for skips in (False, True)
    )
    for each, same in zip([loss, *counts], [same_loss, *same_counts], strict=True):
        np.testing.assert_allclose(each, same, atol=1e-5, rtol=1e-5)


def test_groups_weigh_the_same_even_among_ties():
    random = np.random.default_rng(0)
    weights = random.exponential(size=900)
    for scores in random.normal([[0], [5], [0], [-9]], size=(4, 900)), np.zeros((4, 900)):
        found = np.bincount(equal_groups(scores, weights), weights)
        np.testing.assert_allclose(found, weights.sum() / 4, atol=weights.max())
    assert sorted(equal_groups(np.zeros((3, 3)), np.array([100.0, 1, 1]))) == [0, 1, 2]


def test_groups_are_found_in_colour_pictures_with_gaps():
    random = np.random.default_rng(0)
    x = np.stack([two_kinds(200, seed) for seed in range(3)], 3).astype(np.float32)
    x[random.random(x.shape) < 0.3] = np.nan
    groups = picture_groups(x, 256, np.ones(200), 2, random)
    assert len({*groups[::2]}) == 1 and (groups[::2] != groups[1::2]).all()


def test_pictures_whose_pixels_have_their_own_tones_are_not_shifted():
    noise = np.random.default_rng(0).normal(size=(100, 4, 4, 1))
    assert _bear_shifts(noise)
    assert not _bear_shifts(noise + 3 * (np.arange(4) % 2)[:, None])
    signs = (-1) ** np.arange(len(noise))[:, None, None, None]
    assert not _bear_shifts(noise + 9 * signs * (np.arange(4) >= 2)[:, None])
