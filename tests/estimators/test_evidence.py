"""What counts as evidence: recorded gaps do, and cells that are not known do not."""

import warnings

import numpy as np
import pandas as pd
import pytest

import convac
from convac import ConvACClassifier, ConvACDensity
from convac.estimators.evaluation.classifiers import classified

QUICK = {"members": 2, "steps": 150, "random_state": 0}


def clinic(count, seed):
    """Return patients of whom mostly the ill are tested, and whether each is ill."""
    random = np.random.default_rng(seed)
    ill = random.random(count) < 0.4
    tested = random.random(count) < np.where(ill, 0.9, 0.1)
    table = pd.DataFrame(
        {
            "test": np.where(tested, random.choice(["low", "high"], count), None),
            "fever": random.normal(37 + ill, 0.6),
            "age": random.integers(20, 80, count),
            "ward": random.choice(["east", "west"], count),
            "height": random.normal(170, 10, count),
        }
    )
    return table, pd.Series(ill, name="ill")


@pytest.fixture(scope="module")
def classifier():
    return ConvACClassifier("learned", **QUICK).fit(*clinic(2000, 0))


def chance_from_fever(table):
    odds = 0.4 / 0.6 * np.exp((table["fever"] - 37.5) / 0.6**2)
    return (odds / (1 + odds)).to_numpy()


def test_a_column_that_is_not_known_is_not_taken_for_a_recorded_gap(classifier):
    table, ill = clinic(500, 1)
    with pytest.warns(UserWarning, match="Not supplied, so integrated out: 'test'"):
        lacking = classifier.predict_proba(table.drop(columns="test"))[:, 1]
    with pytest.warns(UserWarning, match="'test' holds 'odd', not seen"):
        assert np.array_equal(classifier.predict_proba(table.assign(test="odd"))[:, 1], lacking)
    hidden = np.tile(table.columns == "test", (500, 1))
    assert np.array_equal(np.exp(classifier.joint_.classify(table, hidden))[:, 1], lacking)
    assert np.abs(lacking - chance_from_fever(table)).mean() < 0.07
    assert (lacking[ill] > 0.5).mean() > 0.65
    assert classifier.predict_proba(table.assign(test=None))[:, 1].mean() < lacking.mean() - 0.15


def test_evaluation_hides_cells_without_making_gaps(classifier):
    table, ill = clinic(2000, 1)
    answers = classified(classifier.joint_, table, ill.to_numpy(int), share=0.3)
    assert answers.calibration_error()[0] < 0.04


def test_one_more_gap_hardly_moves_the_answer(classifier):
    table = clinic(300, 1)[0].assign(test=None)
    before = classifier.predict_proba(table)
    for idle in "age", "ward", "height":
        with_gap = classifier.predict_proba(table.assign(**{idle: None}))
        assert np.abs((with_gap - before).mean(0)).max() < 0.01
        # Hiding the cell makes no gap. So this leaves out what the model has overfitted of it.
        hidden = np.tile(table.columns == idle, (len(table), 1))
        assert np.abs(with_gap - np.exp(classifier.joint_.classify(table, hidden))).max() < 0.02


def test_dicts_are_rows_whose_absent_keys_are_not_known(classifier):
    table = clinic(80, 1)[0]
    rows = table.to_dict("records")
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(classifier.predict_proba(rows), classifier.predict_proba(table))
        assert np.array_equal(
            classifier.predict_proba(table.iloc[0]), classifier.predict_proba(rows[0])
        )
        unknown, gap = (
            classifier.predict_proba(row) for row in ({"fever": 38}, {"fever": 38, "test": None})
        )
        both = classifier.predict_proba([{"fever": 38}, {"fever": 38, "test": None}])
        assert classifier.predict_proba({})[0, 1] == pytest.approx(clinic(2000, 0)[1].mean())
    assert both == pytest.approx(np.vstack([unknown, gap]))
    assert gap[0, 1] < unknown[0, 1] - 0.2
    with pytest.warns(UserWarning, match="Not supplied.*'fever'"):
        classifier.predict({"fevr": 38, "age": 30})
    with pytest.raises(ValueError, match="none of the model's columns"):
        classifier.predict({"fevr": 38})


def test_a_classifier_imputes_and_samples(classifier):
    table, _ = clinic(300, 1)
    for method in "mean", "median", "most-probable", "sample":
        filled = classifier.impute(table, method)
        assert filled["test"].isin(["low", "high"]).all()
        assert filled.mask(table.isna()).equals(table)
    assert ((classifier.uncertainty(table) > 0) == table.isna()).all(axis=None)
    drawn = classifier.sample(2000)
    assert list(drawn) == [*table, "ill"]
    untested = drawn["test"].isna().groupby(drawn["ill"]).mean()
    assert untested.tolist() == pytest.approx([0.9, 0.1], abs=0.1)
    assert drawn["fever"].groupby(drawn["ill"]).mean().tolist() == pytest.approx([37, 38], abs=0.2)


def test_values_in_other_units_are_weak_evidence_and_are_named():
    random = np.random.default_rng(0)
    large = random.random(300) < 0.5
    X = pd.DataFrame(
        {"bill": random.normal(39 + 9 * large, 3), "mass": random.normal(3700 + 1300 * large, 450)}
    )
    classifier = ConvACClassifier(**QUICK).fit(X, large)
    with pytest.warns(UserWarning, match="not seen in training, nor anything near") as caught:
        chances = classifier.predict_proba(X / [10, 1000])
    assert [str(each.message).split("'")[1] for each in caught] == ["bill", "mass"]
    assert chances[:, 1] == pytest.approx(large.mean())
    assert classifier.predict_proba({"mass": X["mass"].max() + 500})[0, 1] > 0.9


@pytest.mark.parametrize("top", [255, 1])
def test_standardised_images_are_refused(top):
    random = np.random.default_rng(0)
    images = random.integers(256, size=(40, 8, 8)) * (random.random((40, 8, 8)) < 0.3) * (top / 255)
    classifier = ConvACClassifier("square", steps=1, members=1).fit(images, np.arange(40) % 2)
    for wrong in (images - images.mean()) / images.std(), 2 * images / top - 1:
        with pytest.raises(ValueError, match="Scale them as in training"):
            classifier.predict(wrong)
    assert len(classifier.predict(images + random.normal(0, top / 10, images.shape))) == 40


@pytest.mark.parametrize("kind", [ConvACClassifier, ConvACDensity])
def test_too_wide_a_network_is_refused_before_it_is_made(kind, monkeypatch):
    monkeypatch.setattr(convac.ConvAC, "__init__", None)
    with pytest.raises(ValueError, match=r"weights in all members .* past the limit"):
        kind(widths=4096).fit(*clinic(344, 0))
