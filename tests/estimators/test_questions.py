"""Probabilities, surprises, shares and information, against enumeration of the plain answers."""

import functools
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logit, softmax

from convac import ConvACClassifier, ConvACDensity, ConvACRegressor
from convac.estimators import explaining
from convac.estimators.joint import mixed

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
INF, NAN = math.inf, math.nan
SMALL = {"steps": 40, "members": 1, "random_state": 0, "verbose": False}
DEEP = SMALL | {"geometry": "square", "features": 4, "widths": 4}
SHALLOW = pytest.mark.parametrize("shallow", [False, True], ids=["deep", "with shallow"])
COLOURS, COUNTS = ["red", "green", "blue"], [0, 1, 2]
ROWS = 500


def table():
    """Two numbers, a smooth integer, a small one and a category, all of which are related."""
    random = np.random.default_rng(0)
    common, *own = random.normal(size=(6, ROWS))
    return pd.DataFrame(
        {
            "width": common + 0.5 * own[0],
            "colour": np.array(COLOURS)[np.digitize(common + own[1], [-0.5, 1])],
            "age": np.round(40 + 5 * common + 4 * own[2]).astype(int),
            "count": np.digitize(own[3] - common, [-1, 0.5]),
            "height": 10 + common - 0.7 * own[4],
        }
    )


X = table()
Y = X.width + 2 * (X.colour == "red") * X["count"] + np.random.default_rng(1).normal(size=ROWS)
WITH_GAPS = X[:5].mask(np.tri(5, k=-1, dtype=bool)).set_axis(list("edcba"))


@functools.cache
def density(shallow, bins=6):
    model = ConvACDensity(shallow_members=shallow, bins=bins, **DEEP).fit(X)
    assert (model.joint_.shallow.weights[0] < 0.9) == shallow
    return model


@functools.cache
def predictor(kind):
    if kind == "regressor":
        return ConvACRegressor(**SMALL | {"members": 2, "components": 3}).fit(X, Y)
    model = ConvACClassifier(shallow_members=kind == "with shallow", bins=6, **DEEP)
    return model.fit(X, np.digitize(Y, [0, 1.5]))


PREDICTORS = pytest.mark.parametrize("kind", ["deep", "with shallow", "regressor"])


def grid(columns=X.columns, **values):
    """Return every combination of some columns' values as rows, with gaps elsewhere."""
    rows = pd.MultiIndex.from_product(values.values(), names=values).to_frame(index=False)
    return rows.reindex(columns=columns)


def total(model, **values):
    return np.exp(model.score_samples(grid(model.feature_names_in_, **values))).sum()


def midpoints(low, high, count):
    return low + (np.arange(count) + 0.5) * (high - low) / count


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
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(60, size=300), "D"),
            "stay": pd.to_timedelta(random.integers(3, size=300), "D"),
            "dose": np.where(np.arange(300) % 5, random.integers(10, size=300), -99999),
            "version": 2.5,
            "name": [f"person {at}" for at in range(300)],
        }
    )
    return frame, ConvACDensity(**DEEP).fit(frame)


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
def test_dates_codes_and_idle_columns_are_explained_and_ranked(kind, odd_columns):
    frame, _ = odd_columns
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
