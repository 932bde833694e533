"""What the shallow members add to estimators of pictures."""

import copy
import dataclasses

import numpy as np
import pytest
import torch

import convac
from convac import ConvACClassifier, ConvACDensity
from convac.estimators.shallow.members import Shallow
from convac.estimators.shallow.picture_member import surroundings
from tests.pictures import NOISE, PATTERNS, QUICK, patterned


def without_shallow(model):
    deep = copy.copy(model)
    deep.joint_ = dataclasses.replace(model.joint_, shallow=Shallow())
    return deep


def lower_half_hidden(pictures):
    holed = pictures.astype(np.float32)
    holed[:, 3:] = np.nan
    return holed


def off_the_patterns(pictures):
    """Return the deviation of what the patterns cannot explain, which is noise in true pictures."""
    offsets, patterns = pictures.reshape(len(pictures), -1).T - 128.0, PATTERNS.reshape(3, -1).T
    return (offsets - patterns @ np.linalg.lstsq(patterns, offsets)[0]).std()


@pytest.mark.parametrize("method", ["mean", "median"])
def test_half_a_picture_is_filled_nearly_down_to_the_noise(of_pictures, method):
    density, truth = of_pictures["density"], patterned(100, seed=1)[0]
    holed = lower_half_hidden(truth)
    filled, deep = (each.impute(holed, method) for each in (density, without_shallow(density)))
    assert np.array_equal(filled[:, :3], truth[:, :3])
    assert (filled - truth)[:, 3:].std() < 1.6 * NOISE < (deep - truth)[:, 3:].std()


def test_the_uncertainty_is_about_the_error(of_pictures):
    density, truth = of_pictures["density"], patterned(100, seed=1)[0]
    holed = lower_half_hidden(truth)
    errors = (density.impute(holed) - truth)[:, 3:] / density.uncertainty(holed)[:, 3:]
    assert 0.5 < errors.std() < 1.3


def test_samples_and_draws_are_whole_pictures_and_new_ones(of_pictures):
    density, training = of_pictures["density"], patterned()[0]
    drawn = density.sample(200)
    assert (drawn.shape[1:], drawn.dtype) == (training.shape[1:], np.uint8)
    assert drawn.std() == pytest.approx(training.std(), rel=0.1)
    completed = density.draws(lower_half_hidden(training[:50]), 1)[0]
    assert np.array_equal(completed[:, :3], training[:50, :3])
    deep = off_the_patterns(without_shallow(density).sample(200))
    assert max(off_the_patterns(drawn), off_the_patterns(completed)) < 1.6 * NOISE < deep / 2

    def nearest(pictures):
        flat = (torch.tensor(each).flatten(1).float() for each in (pictures, training))
        return torch.cdist(*flat).amin(1).median()

    assert nearest(drawn) > 0.9 * nearest(patterned(200, seed=1)[0])


def test_scores_are_those_of_the_deep_networks(of_pictures):
    density, x = of_pictures["density"], lower_half_hidden(patterned(5, seed=1)[0])
    for question in "score_samples", "surprise", "anomaly_score":
        own, deep = (getattr(each, question)(x) for each in (density, without_shallow(density)))
        assert np.array_equal(own, deep)


def test_no_pictures_and_no_gaps_need_no_fills(of_pictures):
    density, x = of_pictures["density"], patterned(3)[0]
    assert density.sample(0).shape == x[:0].shape
    for method in "mean", "median", "sample", "most-probable":
        assert np.array_equal(density.impute(x, method), x)
        assert density.impute(x[:0], method).shape == x[:0].shape


def test_it_learns_from_gaps_and_weights_whatever_torchs_default_type():
    (x, labels), random = patterned(), np.random.default_rng(0)
    x, weights = np.where(random.random(x.shape) < 0.3, np.nan, x), random.uniform(0.5, 2, len(x))
    truth = patterned(100, seed=1)[0]
    torch.set_default_dtype(torch.float64)
    try:
        density = ConvACDensity(**QUICK).fit(x, sample_weight=weights)
        assert (density.impute(lower_half_hidden(truth)) - truth)[:, 3:].std() < 1.6 * NOISE
        assert off_the_patterns(density.sample(50)) < 2 * NOISE
        classifier = ConvACClassifier("square", shallow_members=True, flip=True, **QUICK)
        assert classifier.fit(x, labels, weights).score(*patterned(100, seed=1)) > 0.7
    finally:
        torch.set_default_dtype(torch.float32)


def test_clusters_tell_the_class_from_a_few_pixels(of_pictures):
    classifier, (x, labels) = of_pictures["classifier"], patterned(400, seed=1)
    few = np.where(np.random.default_rng(0).random((400, 6, 6, 1)) < 0.8, np.nan, x)
    assert classifier.score(few, labels) > without_shallow(classifier).score(few, labels) + 0.05
    prior = np.bincount(patterned()[1]) / len(patterned()[1])
    assert classifier.predict_proba(few[:1] * np.nan)[0] == pytest.approx(prior, abs=0.01)


def test_sparse_is_another_name_for_accurate():
    x, labels = patterned()
    sparse, accurate = (
        ConvACClassifier(preset=name, patch=3, **QUICK).fit(x, labels)
        for name in ("sparse", "accurate")
    )
    assert sparse.joint_.shallow.forests
    assert np.array_equal(sparse.predict_proba(x[:9]), accurate.predict_proba(x[:9]))


def test_a_truncated_density_keeps_its_fills(of_pictures):
    truth = patterned(20, seed=1)[0]
    small = convac.truncate(of_pictures["density"], widths=2)[0]
    assert (small.impute(lower_half_hidden(truth)) - truth)[:, 3:].std() < 1.5 * NOISE


def test_surroundings_count_the_neighbours_and_then_the_distance():
    random = np.random.default_rng(0)
    present = random.random((5, 11, 9)) < np.array([0.9, 0.5, 0.1, 0.02, 0])[:, None, None]
    levels = np.where(present[..., None], 0, np.full(2, np.nan, np.float32))
    found = surroundings(levels, (11, 9, 2)).numpy().reshape(levels.shape)
    for picture, row, column in np.argwhere(~present):
        distances = np.abs(np.argwhere(present[picture]) - (row, column)).max(1)
        near, least = (distances == 1).sum(), distances.min(initial=99)
        kind = sum([near < 6, near < 3, near < 1, least > 2, least > 4])
        assert found[picture, row, column].tolist() == [kind] * 2
