"""Shapley shares and expected information, against enumeration of the plain predictions."""

import functools
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logit, softmax

from convac import ConvACClassifier, ConvACRegressor
from convac.estimators import explaining
from convac.estimators.conditional import mixed
from tests.estimators.related_columns import (
    COLOURS,
    COUNTS,
    DEEP,
    SMALL,
    WITH_GAPS,
    X,
    Y,
    grid,
    midpoints,
    odd_table,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
NAN = math.nan


@functools.cache
def predictor(kind):
    if kind == "regressor":
        return ConvACRegressor(**SMALL | {"members": 2, "components": 3}).fit(X, Y)
    model = ConvACClassifier(shallow_members=kind == "with shallow", bins=6, **DEEP)
    return model.fit(X, np.digitize(Y, [0, 1.5]))


PREDICTORS = pytest.mark.parametrize("kind", ["deep", "with shallow", "regressor"])


def predictions(model, rows, whole):
    """Return what `explain` shares out: the mean, or the log-odds of the class of `whole`."""
    if isinstance(model, ConvACRegressor):
        return model.predict(rows)
    chosen = model.predict_proba(whole).argmax(1)
    return logit(model.predict_proba(rows)[np.arange(len(rows)), chosen])


def shapley(model, row):
    """Return the mean gain of each cell over all orders. A dict leaves out what is hidden."""
    subsets = [set(s) for n in range(len(row) + 1) for s in itertools.combinations(row, n)]
    rows = [{name: row[name] for name in subset} for subset in subsets]
    worth = dict(zip(map(frozenset, subsets), predictions(model, rows, [row]), strict=True))
    shares = pd.Series(0.0, list(row))
    for order in itertools.permutations(row):
        shares[list(order)] += np.diff([worth[frozenset(order[:n])] for n in range(len(row) + 1)])
    return shares / math.factorial(len(row))


@PREDICTORS
def test_shares_are_shapleys(kind):
    model = predictor(kind)
    found = model.explain(WITH_GAPS)
    assert found.index.equals(WITH_GAPS.index) and found.columns.equals(X.columns)
    for name, row in WITH_GAPS[1:].iterrows():
        expected = shapley(model, row.dropna().to_dict()).reindex(X.columns, fill_value=0)
        np.testing.assert_allclose(found.loc[name], expected, atol=1e-4)


def test_an_informative_gap_gets_its_share():
    labels = Y > 0.5
    rows = X[["width", "colour", "age"]].assign(age=X.age.mask(labels & (X.index % 4 > 0)))
    model = ConvACClassifier(shallow_members=False, **DEEP).fit(rows, labels)
    row = {"width": 0.1, "colour": "blue", "age": None}
    found = model.explain(row).iloc[0]
    np.testing.assert_allclose(found, shapley(model, row), atol=1e-4)
    assert found.age > 1 and model.explain({"width": 0.1}).age[0] == 0


@PREDICTORS
def test_sampled_shares_add_up_and_are_near_the_exact_ones(kind, monkeypatch):
    model, rows = predictor(kind), pd.concat([X[5:40], WITH_GAPS])
    exact = model.explain(rows).to_numpy()
    sample = functools.partial(explaining._sampled_shares, subsets=256)
    monkeypatch.setattr(explaining, "_exact_shares", sample)
    sampled = model.explain(rows).to_numpy()
    gains = predictions(model, rows, rows) - predictions(model, rows.mask(rows == rows), rows)
    np.testing.assert_allclose(sampled.sum(1), gains, atol=1e-4)
    assert 0 < np.linalg.norm(sampled - exact) < 0.1 * np.linalg.norm(exact)
    with pytest.raises(ValueError, match="subsets"):
        model.explain(rows, subsets=0)


def test_the_error_of_sampled_shares_falls_with_more_subsets():
    random = np.random.default_rng(0)
    rows = random.normal(size=(300, 1)) + random.normal(size=(300, 12))
    model = ConvACRegressor(**SMALL | {"members": 2, "components": 2}).fit(rows, rows.sum(1))
    exact, few, many = (model.explain(rows[:3], subsets) for subsets in (4096, 256, 4000))
    errors = [np.linalg.norm(each - exact) / np.linalg.norm(exact) for each in (few, many)]
    assert errors[1] < errors[0] / 2 < 0.1
    np.testing.assert_allclose(few.sum(1), exact.sum(1), atol=1e-4)


@pytest.mark.parametrize("shape", [(2, 3), (9, 8, 2)])
def test_an_images_shares_add_up_and_lie_where_the_classes_differ(shape):
    random, labels = np.random.default_rng(0), np.arange(120) % 2
    images = random.normal(size=(120, *shape))
    images[:, :2, :2] += 3 * labels.reshape(-1, *[1] * len(shape))
    model = ConvACClassifier(shift=0, patch=1, **DEEP | {"steps": 80}).fit(images, labels)
    some = images[:6]
    some[0, -1] = NAN
    found = model.explain(some)
    assert found.shape == some.shape and not found[0, -1].any()
    logs = model.predict_log_proba(some)
    prior = model.predict_log_proba(some * NAN)
    gains = np.diff(logs - prior)[:, 0] * np.sign(np.diff(logs))[:, 0]
    np.testing.assert_allclose(found.reshape(6, -1).sum(1), gains, atol=1e-4)
    assert found[:, :2, :2].mean() > 3 * abs(found[:, :, 2:].mean())
    with pytest.raises(ValueError, match="not for images"):
        model.next_measurement(some)


@pytest.mark.parametrize("kind", [ConvACClassifier, ConvACRegressor])
def test_dates_codes_and_idle_columns_are_explained_and_ranked(kind):
    frame = odd_table()
    model = kind(**SMALL).fit(frame, (frame.day > "2020-01-30").astype(int))
    shares = model.explain(frame[:20]).abs().mean()
    gains = model.next_measurement({"day": None}).iloc[0]
    for found in shares, gains:
        assert found.day > 5 * found.drop("day").max()
    assert shares.version == shares["name"] == 0


def information(chances, answers):
    """Return the mutual information, given each outcome's chance and the target's distribution."""
    return chances @ stats.entropy(answers, chances @ answers, axis=1)


def answers_of(model, row, rows):
    if isinstance(model, ConvACClassifier):
        return model.predict_proba(rows)
    edges = model.predict_quantiles(row, np.arange(1, 12) / 12)[0]
    quantiles = model.predict_quantiles(rows, midpoints(0, 1, 1000))
    return (
        np.array([np.bincount(np.digitize(each, edges), minlength=12) for each in quantiles]) / 1000
    )


@pytest.mark.parametrize(
    ("column", "values", "tolerance"),
    [("colour", COLOURS, 1e-3), ("count", COUNTS, 1e-3), ("width", midpoints(-4, 4, 800), 0.05)],
)
def test_information_is_that_of_enumeration(column, values, tolerance):
    model, known = predictor("deep"), {"height": [10.5], "age": [38]}
    row, rows = grid(**known), grid(**known, **{column: values})
    chances = softmax(model.joint_.log_likelihood(rows))
    found = model.next_measurement(row).iloc[0]
    expected = information(chances, model.predict_proba(rows))
    assert found[column] == pytest.approx(expected, rel=tolerance)
    assert found.height == found.age == 0


@pytest.mark.parametrize("column", ["colour", "count", "width"])
@pytest.mark.parametrize("kind", ["with shallow", "regressor"])
def test_an_ensembles_information_is_over_what_it_would_fill_in(kind, column):
    model, row = predictor(kind), grid(height=[10.5], age=[38])
    joint, readings = model.joint_, model.schema_.read(row)
    leaf = model.schema_.needed.index(column)
    ((_, _, parts),) = joint.member_conditionals(readings, np.arange(5)[None] == leaf)
    fill = mixed(parts, joint.shallow.fill_weights.numpy())
    if column == "colour":
        values, chances = fill.column.categories, fill.over_levels()[0]
    else:
        values = COUNTS if column == "count" else midpoints(-3, 3, 60)
        chances = fill.between(np.diff(values)[None] / 2 + values[:-1])[0]
    rows = grid(height=[10.5], age=[38], **{column: values})
    expected = information(chances, answers_of(model, row, rows))
    tolerance = 0.06 if column == "width" else 0.01
    assert model.next_measurement(row)[column][0] == pytest.approx(expected, rel=tolerance)


@PREDICTORS
def test_costs_divide_and_each_row_is_answered_by_itself(kind):
    model = predictor(kind)
    found = model.next_measurement(WITH_GAPS)
    np.testing.assert_array_equal(found > 0, WITH_GAPS.isna())
    priced = model.next_measurement(WITH_GAPS, costs={"width": 4, "age": 0.5})
    np.testing.assert_allclose(priced, found / [4, 1, 0.5, 1, 1])
    for ask in model.next_measurement, model.explain:
        whole = ask(WITH_GAPS)
        np.testing.assert_allclose(ask(WITH_GAPS.to_numpy()), whole, atol=1e-5)
        one = ask(WITH_GAPS.iloc[3].dropna().to_dict())[X.columns]
        np.testing.assert_allclose(one, whole[3:4], atol=1e-5)
        assert ask(X[:0]).shape == (0, 5)
    for costs, message in ({"size": 1}, "'size' is not a column"), ({"age": 0}, "above 0"):
        with pytest.raises(ValueError, match=message):
            model.next_measurement(X, costs)
