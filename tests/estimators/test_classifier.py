import itertools
import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import convac
from convac import ConvACClassifier, Geometry
from convac.learning import training


def small(**options):
    return ConvACClassifier(**{"members": 1, "steps": 60, "random_state": 0} | options)


def people(count, seed=0):
    """Return a mixed table, its labels, and each row's true probability of "yes"."""
    rng = np.random.default_rng(seed)
    income, town = rng.lognormal(10, 1, count), rng.choice(["Oslo", "Lima", "Pune"], count)
    chance = 1 / (1 + np.exp(-3 * (np.log(income) - 10) * np.where(town == "Oslo", -1, 1)))
    table = pd.DataFrame({"income": income, "town": town, "member": rng.random(count) < 0.5})
    return table, np.where(rng.random(count) < chance, "yes", "no"), chance


@pytest.fixture(scope="module")
def fitted():
    return ConvACClassifier(members=2, random_state=0).fit(*people(2000)[:2])


@parametrize_with_checks(
    [small(steps=25)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "minibatches differ if rows are repeated"
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_probabilities_approach_the_true_ones(fitted):
    table, _, chance = people(1000, seed=1)
    assert np.abs(fitted.predict_proba(table)[:, 1] - chance).mean() < 0.06
    # Oslo, a third of the rows, reverses the effect of income.
    usual = np.where(table["town"] == "Oslo", 1 - chance, chance)
    without_town = fitted.predict_proba(table.assign(town=None))[:, 1]
    assert np.abs(without_town - (1 + usual) / 3).mean() < 0.06


def test_a_gap_is_the_sum_over_its_completions(fitted):
    rows = pd.DataFrame({"income": 5e4, "town": ["Oslo", "Lima", "Pune", None], "member": True})
    scores = fitted.model_(fitted.schema_.encode(rows))
    assert torch.allclose(scores[:3].logsumexp(0), scores[3], atol=1e-5)


def test_an_empty_row_gets_the_prior_and_no_rows_get_nothing(fitted):
    table, labels, _ = people(2000)
    empty = pd.DataFrame(np.nan, [0], table.columns)
    assert fitted.predict_proba(empty)[0, 1] == pytest.approx(np.mean(labels == "yes"), abs=1e-12)
    assert fitted.predict_proba(table[:0]).shape == (0, 2)


def test_threads_and_pickles_predict_alike(fitted):
    table = people(500, seed=1)[0]
    copies = [fitted] * 3 + [pickle.loads(pickle.dumps(fitted))]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda each: each.predict_proba(table), copies))
    assert all(np.array_equal(each, results[0]) for each in results)


def test_the_analyses_take_a_classifier(fitted):
    assert fitted.schema_.needed[0] == "income"
    assert convac.separation_rank(fitted, [0]).lower == 6  # three towns, member or not


def test_column_order_and_idle_columns_change_nothing():
    table, labels, _ = people(200)
    notes = np.where(np.arange(200) % 3, "checked", None)
    padded = table.iloc[:, ::-1].assign(id=np.arange(200), site="north", notes=notes)
    expected = small().fit(table, labels).predict_proba(table)
    assert np.array_equal(small().fit(padded, labels).predict_proba(table), expected)
    assert not np.array_equal(
        small(random_state=1).fit(table, labels).predict_proba(table), expected
    )


def test_sentinels_do_no_harm():
    table, labels, _ = people(1000)
    table.loc[::10, "income"] = -99999
    assert small(steps=200).fit(table, labels).score(*people(1000, seed=1)[:2]) > 0.78


def test_informative_gaps_are_used_but_random_ones_are_not_misread():
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 2, (600, 12)).astype(float), rng.integers(0, 2, 600)
    X[y == 1, 0] = np.nan
    classifier = small().fit(X, y)
    assert classifier.score(X, y) > 0.98
    assert small(informative_gaps=False).fit(X, y).score(X, y) < 0.9
    X[:, :8] = np.nan
    assert classifier.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.1)


def test_class_and_sample_weights_set_the_odds():
    X, y = np.tile([[0], [1]], (100, 1)), np.repeat([0, 1], [180, 20])
    for classifier, odds in [
        (small().fit(X, y), 0.1),
        (small(class_weight="balanced").fit(X, y), 0.5),
        (small(class_weight={0: 1, 1: 27}).fit(X, y), 0.75),
        (small().fit(X, y, sample_weight=1 + 2 * y), 0.25),
        (small().fit(X, y, sample_weight=1 - y), 0),
    ]:
        assert classifier.predict_proba(X[:2])[:, 1].mean() == pytest.approx(odds, abs=0.03)


def test_digits_are_read_with_half_their_pixels_gone():
    digits = load_digits()
    classifier = small(steps=200).fit(digits.images[::2], digits.target[::2])
    images, labels = digits.images[1::2], digits.target[1::2]
    assert classifier.score(images, labels) > 0.94
    gone = np.random.default_rng(0).random(images.shape) < 0.5
    assert classifier.score(np.where(gone, np.nan, images), labels) > 0.85
    assert classifier.model_.engine.exact_samples == 0
    with pytest.raises(ValueError, match="trained on pixels from 0 to 16"):
        classifier.predict(images / 16)


@pytest.mark.parametrize("geometry", [Geometry.square((8, 8)), Geometry.random((8, 8)), "learned"])
def test_a_geometry_of_ones_own_suits_images(geometry):
    digits = load_digits()
    classifier = small(geometry=geometry, patch=1).fit(digits.images[::2], digits.target[::2])
    assert classifier.score(digits.images[1::2], digits.target[1::2]) > 0.9


def test_model_selection_finds_mirror_pooling_for_symmetry(caplog):
    rng = np.random.default_rng(0)
    images, labels = rng.integers(0, 2, (1500, 8, 8)), np.arange(1500) % 2
    images[1::2, :, 4:] = images[1::2, :, 3::-1]
    with caplog.at_level(logging.INFO, "convac"):
        classifier = small(steps=400).fit(images[:1000], labels[:1000])
    assert classifier.geometry_.name == "mirror"
    assert "Geometry: mirror" in caplog.text
    assert classifier.score(images[1000:], labels[1000:]) > 0.95


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 1), {}),
        ((3, 2), {"geometry": "learned"}),
        ((7, 5), {"patch": 2, "shift": 1, "flip": True}),
        ((17, 19, 3), {}),
        ((6, 6), {"preset": "accurate"}),
        ((6,), {"preset": "accurate"}),
        ((8, 8), {"geometry": Geometry.mirror((4, 4)), "sharing": "window"}),
        ((4, 4), {"geometry": Geometry.random(16)}),
        ((4, 4), {"geometry": "chain"}),
        ((4, 4), {"geometry": "square+mirror"}),
        ((4, 4), {"growth": 1, "skip_merge": "add", "block_size": 2}),
        ((4, 4), {"skips": [(-1, 1)], "skip_pool": "average", "widths": [4, 6]}),
        ((16,), {"geometry": Geometry.square((4, 4)), "growth": 1}),
        ((9,), {"geometry": "chain"}),
        ((64, 64), {"patch": 1, "sharing": "none", "features": 4, "batch_size": 16}),
    ],
)
def test_any_shape_and_architecture_learns_and_is_saved(shape, options, tmp_path):
    labels = np.arange(200) % 2
    X = np.random.default_rng(0).integers(0, 100, (200, *shape), dtype=np.uint8)
    # One class is all dark or all bright, and the other is half and half. So no one pixel tells
    # the class, but for the smallest image, and the largest, whose features saturate at the start.
    is_late = np.arange(X[0].size).reshape(shape) >= X[0].size // 2
    flips = np.arange(200) // 2 % 2 * (1 < X[0].size < 4096)
    X[(flips != np.multiply.outer(labels, is_late).T).T] += 150
    classifier = small(steps=40, **options).fit(X[:160], labels[:160])
    assert classifier.score(X[160:], labels[160:]) == 1
    convac.save(classifier, tmp_path / "model")
    loaded = convac.load(tmp_path / "model")
    assert np.array_equal(loaded.predict_log_proba(X), classifier.predict_log_proba(X))
    assert loaded.get_params() == classifier.get_params()


def test_flips_make_the_classifier_blind_to_them():
    images = np.random.default_rng(0).random((30, 5, 5))
    classifier = small(steps=5, flip=True, shift=1, patch=2).fit(images, np.arange(30) % 3)
    assert classifier.predict_proba(images[:, :, ::-1]) == pytest.approx(
        classifier.predict_proba(images)
    )


@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[1, 2]], [7]),
        ([[1], [1]], [0, 1]),
        ([[np.nan]] * 2, [0, 1]),
        ([["a", 1], ["b", None]], [0, 1]),
    ],
)
def test_next_to_no_data(X, y):
    probabilities = small(steps=3).fit(X, y).predict_proba(X)
    assert probabilities.sum(1) == pytest.approx(np.ones(len(X)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "big"}, "preset must be one of"),
        ({"geometry": "round"}, "'auto', 'learned'"),
        ({"geometry": Geometry.sequence(5)}, "has 3 columns"),
        ({"shift": 1}, "for images"),
        ({"members": 0}, "members must be"),
        ({"time_budget": -1}, "time_budget must be"),
        ({"device": "abacus"}, "cannot use device 'abacus'"),
        ({"learning_rate": 1e38, "weight_decay": 1}, "diverged"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        small(**options).fit(*people(50)[:2])


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "category", "str"])
def test_labels_keep_their_type(dtype):
    y = pd.Series([0, 1]).astype(dtype)
    assert repr(small(steps=1).fit([[0], [1]], y).classes_.tolist()) == repr(y.tolist())


def test_bad_labels_are_named():
    for y, message in [
        (["a", np.nan], "1 of the labels"),
        ([0], "2 samples but 1"),
        ([0.5, 1], "Unknown"),
    ]:
        with pytest.raises(ValueError, match=message):
            small().fit([[0], [1]], y)


def test_an_interrupted_fit_resumes(tmp_path, monkeypatch, caplog):
    data, path = people(100)[:2], tmp_path / "checkpoint"
    advance, steps = training.Trainer._advance, itertools.count()

    def interrupted(self, done):
        if next(steps) == 5:
            raise KeyboardInterrupt
        advance(self, done)

    monkeypatch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(training.Trainer, "_advance", interrupted)
    classifier = small(steps=10, members=2, checkpoint=path, random_state=None)
    with pytest.raises(KeyboardInterrupt):
        classifier.fit(*data)
    with caplog.at_level(logging.INFO, "convac"):
        classifier.fit(*data)
    assert "Resuming from step 5" in caplog.text
    expected = small(steps=10, members=2).fit(*data).predict_proba(data[0])
    assert np.array_equal(classifier.predict_proba(data[0]), expected)


def test_a_pipeline_in_a_parallel_search():
    X = np.random.default_rng(0).normal(size=(800, 2))
    pipeline = make_pipeline(StandardScaler(), small())
    search = GridSearchCV(pipeline, {"convacclassifier__widths": [1, 8]}, cv=2, n_jobs=2)
    search.fit(X, X[:, 0] * X[:, 1] > 0)
    assert search.best_params_ == {"convacclassifier__widths": 8}
    assert search.best_score_ > 0.8
