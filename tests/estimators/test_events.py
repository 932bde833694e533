"""Probabilities, distributions and surprises, against sums and integrals of the likelihood."""

import functools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

from convac import ConvACDensity
from tests.estimators.related_columns import (
    COLOURS,
    DEEP,
    WITH_GAPS,
    X,
    grid,
    midpoints,
    odd_table,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
INF, NAN = math.inf, math.nan
SHALLOW = pytest.mark.parametrize("shallow", [False, True], ids=["deep", "with shallow"])


@functools.cache
def density(shallow, bins=6):
    model = ConvACDensity(shallow_members=shallow, bins=bins, **DEEP).fit(X)
    assert (model.joint_.shallow.weights[0] < 0.9) == shallow
    return model


def total(model, **values):
    return np.exp(model.score_samples(grid(model.feature_names_in_, **values))).sum()


@SHALLOW
def test_values_and_sets_are_sums_of_the_likelihood(shallow):
    model = density(shallow)
    for event, given in (
        ({"colour": ["red"]}, {}),
        ({"colour": ["red", "blue"], "count": [0, 2], "age": [38, 41]}, {}),
        ({"count": [1]}, {"colour": ["green", "blue"], "width": [0.3], "age": [44]}),
    ):
        expected = total(model, **event, **given) / (total(model, **given) if given else 1)
        assert model.probability(event, given) == pytest.approx(expected, rel=1e-4)
    assert model.probability({}) == 1
    assert model.probability({"colour": "red"}, {"colour": {"red", "blue"}}) == pytest.approx(
        total(model, colour=["red"]) / total(model, colour=["red", "blue"]), rel=1e-4
    )
    assert model.probability({"colour": "red"}, {"colour": "blue"}) == 0
    assert model.probability({"age": 40}, {"age": pd.Interval(50, INF)}) == 0
    assert model.probability({"width": pd.Interval(0, 1)}, {"width": 0.5}) == 1


@SHALLOW
def test_intervals_are_integrals_of_the_likelihood(shallow):
    model, width = density(shallow), pd.Interval(-0.5, 1.0)
    points = midpoints(-0.5, 1, 3000)
    expected = total(model, width=points, colour=["red"], height=[9.5]) * 1.5 / 3000
    assert model.probability({"width": width, "colour": "red"}, {"height": 9.5}) == pytest.approx(
        expected / total(model, height=[9.5]), rel=1e-3
    )
    box = total(model, width=midpoints(-0.5, 1, 200), height=midpoints(9, 10, 200)) * 1.5 / 200**2
    event = {"width": width, "height": pd.Interval(9, 10)}
    assert model.probability(event) == pytest.approx(box, rel=3e-3)
    overlapping = {"width": [pd.Interval(0, 1), pd.Interval(-0.5, 0.25), pd.Interval(0.5, 0.75)]}
    assert model.probability(overlapping) == model.probability({"width": width})
    parts = pd.Interval(-INF, -0.5), width, pd.Interval(1, INF)
    assert sum(model.probability({"width": each}) for each in parts) == pytest.approx(1, abs=1e-5)


@SHALLOW
@pytest.mark.parametrize(
    ("closed", "ages"),
    [("right", (37, 43)), ("left", (36, 42)), ("both", (36, 43)), ("neither", (37, 42))],
)
def test_an_interval_of_integers_is_the_sum_over_them(shallow, closed, ages):
    model, interval = density(shallow), pd.Interval(36, 42, closed)
    expected = total(model, age=range(*ages), width=[1.0]) / total(model, width=[1.0])
    assert model.probability({"age": interval}, {"width": 1}) == pytest.approx(expected, rel=1e-3)


@SHALLOW
def test_a_distribution_is_each_outcomes_probability_given_the_rest_of_the_row(shallow):
    model = density(shallow)
    for column, edges in ("colour", None), ("count", None), ("width", None), ("age", [35, 40.5]):
        found = model.distribution(WITH_GAPS, column, edges)
        assert found.index.equals(WITH_GAPS.index) and found.columns.name == column
        for name, row in WITH_GAPS.drop(columns=column).iterrows():
            given = row.dropna().to_dict()
            expected = [model.probability({column: each}, given) for each in found.columns]
            np.testing.assert_allclose(found.loc[name], expected, atol=1e-3)
    assert sorted(model.distribution({"age": 30}, "colour")) == sorted(COLOURS)
    assert model.distribution(X[:0], "width", [0]).shape == (0, 2)


@SHALLOW
def test_a_surprise_is_the_cells_loss_given_the_rest(shallow):
    model = density(shallow)
    found, scores = model.surprise(WITH_GAPS), model.score_samples(WITH_GAPS)
    losses = {each: model.score_samples(WITH_GAPS.assign(**{each: NAN})) - scores for each in X}
    np.testing.assert_allclose(found.colour, losses["colour"], atol=1e-4)
    assert (found.to_numpy()[WITH_GAPS.isna()] == 0).all()
    assert model.surprise(X[:0]).shape == (0, 5)
    rows = X.iloc[[0] * 2].assign(width=[2.0, -2.0])
    assert np.diff(model.surprise(rows).width) == pytest.approx(
        -np.diff(model.score_samples(rows)), abs=1e-4
    )


def test_a_numbers_surprise_is_measured_against_a_normal_density_of_the_same_spread():
    model, row, points = density(True), X[:1].assign(width=2.0), midpoints(-5, 5, 4000)
    chances = softmax(model.score_samples(row.iloc[[0] * 4000].assign(width=points)))
    spread = math.sqrt(np.cov(points, aweights=chances, ddof=0))
    loss = -model.score_samples(row, given=X.columns.drop("width"))[0]
    expected = loss + stats.norm.logpdf(0, scale=spread)
    assert model.surprise(row).width[0] == pytest.approx(expected, abs=0.05)


@pytest.fixture(scope="module")
def odd_columns():
    return (frame := odd_table()), ConvACDensity(**DEEP).fit(frame)


def test_dates_and_durations(odd_columns):
    _, model = odd_columns
    days = pd.date_range("2020-01-11", "2020-01-20")
    expected = pytest.approx(total(model, day=days), rel=1e-3)
    assert model.probability({"day": pd.Interval(days[0], days[-1], "both")}) == expected
    assert model.probability({"day": days.strftime("%Y-%m-%d")}) == expected
    assert model.probability({"day": days.to_numpy()}) == expected
    found = model.distribution({"dose": None}, "day", ["2020-01-11", "2020-01-21"])
    assert found.iloc[0, 1] == expected and found.columns[1].left == days[0]
    assert model.distribution({"dose": 3}, "day").sum(axis=1)[0] == pytest.approx(1)
    stays = pd.to_timedelta([0, 1], "D")
    for stay in pd.Interval(*stays), stays.to_numpy()[1]:
        assert model.probability({"stay": stay}) == pytest.approx(total(model, stay=stays[1:]))


def test_a_code_is_no_part_of_an_interval_that_does_not_reach_it(odd_columns):
    _, model = odd_columns
    code = total(model, dose=[-99999])
    assert code == pytest.approx(0.2, abs=0.05)
    assert model.probability({"dose": pd.Interval(0, INF, "left")}) == pytest.approx(1 - code, 1e-4)
    assert model.probability({"dose": -99999}, {"dose": pd.Interval(-INF, -1)}) > 0.999
    found = model.distribution({"day": None}, "dose", [0]).iloc[0]
    np.testing.assert_allclose(found, [code, 1 - code], atol=1e-4)


def test_columns_that_never_vary_or_never_repeat(odd_columns):
    frame, model = odd_columns
    assert model.probability({"version": 2.5}) == pytest.approx(1, abs=1e-5)
    assert model.distribution(frame[:1], "version", [2.5]).to_numpy().tolist() == [[0, 1]]
    assert model.distribution(frame[:1], "version").to_dict("list") == {2.5: [1]}
    with pytest.raises(ValueError, match="'name' is not modelled"):
        model.probability({"name": "person 1"})


@pytest.mark.parametrize(
    ("event", "given", "message"),
    [
        ({"size": 1}, {}, "'size' is not a column"),
        ({"colour": "pink"}, {}, "'pink' is not a value of 'colour'"),
        ({"colour": INF}, {}, "inf is not a value of 'colour'"),
        ({"colour": []}, {}, "set of values for 'colour' is empty"),
        ({"count": 1}, {"colour": None}, "None is no value for 'colour'"),
        ({"age": "old"}, {}, "'age' held numbers.*'old'"),
        ({"age": [[30, 40]]}, {}, r"\[30, 40\] is no value for 'age'"),
        ({"age": pd.Interval(40, 41, "neither")}, {}, "is empty"),
        ({"width": pd.Interval(1.0, 1.0)}, {}, "is empty"),
        ({"width": 0.5}, {}, "'width' is continuous"),
        ({"width": 50.0}, {}, "'width' is continuous"),
        ({"count": 1}, {"age": 400}, "'age' is impossible"),
        ({"count": 1}, {"age": pd.Interval(400, INF)}, "'age' is impossible"),
        (["colour"], {}, "expected a dict"),
    ],
)
def test_a_bad_event_is_refused(event, given, message):
    with pytest.raises(ValueError, match=message):
        density(True).probability(event, given)


@pytest.mark.parametrize(
    ("column", "edges", "message"),
    [
        ("size", None, "'size' is not a column"),
        ("colour", [1], "edges are for numbers"),
        ("width", [1, 0], "edges must rise"),
        ("width", 10, "edges needs a list"),
    ],
)
def test_a_bad_distribution_is_refused(column, edges, message):
    with pytest.raises(ValueError, match=message):
        density(False).distribution(X, column, edges)
