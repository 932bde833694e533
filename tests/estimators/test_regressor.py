import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.utils.estimator_checks import parametrize_with_checks

from convac import ConvACRegressor
from convac.learning import training


def small(**options):
    return ConvACRegressor(**{"members": 2, "steps": 60, "random_state": 0} | options)


def houses(count, seed=0):
    """Return a mixed table, its targets, and the true mean and deviation of each."""
    random = np.random.default_rng(seed)
    area, age = random.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], count).T
    town = random.choice(["Oslo", "Lima"], count)
    mean, deviation = 3 * area - age + 4 * (town == "Oslo"), np.where(town == "Oslo", 1, 0.3)
    table = pd.DataFrame({"area": area, "age": age, "town": town})
    return table, random.normal(mean, deviation), mean, deviation


@pytest.fixture(scope="module")
def fitted():
    return small(members=3, steps=200).fit(*houses(2000)[:2])


@parametrize_with_checks(
    [small(members=1, steps=5, components=2)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "minibatches differ if rows are repeated"
    },
)
@pytest.mark.filterwarnings("ignore:On .* held-out rows")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_distribution_approaches_the_true_one(fitted):
    table, y, mean, deviation = houses(1000, 1)
    found, spread = fitted.predict(table, return_std=True)
    assert np.abs(found - mean).mean() < 0.08
    assert np.abs(spread / deviation - 1).mean() < 0.15
    best = stats.norm.logpdf(y, mean, deviation).mean()
    assert best - 0.05 < fitted.log_density(table, y).mean() < best + 0.01


def test_a_gap_is_integrated_out(fitted):
    table, _, mean, deviation = houses(500, 1)
    found, spread = fitted.predict(table.assign(area=None), return_std=True)
    assert np.abs(found - (mean + 3 * (0.6 * table["age"] - table["area"]))).mean() < 0.25
    assert np.abs(spread / np.hypot(deviation, 3 * 0.8) - 1).mean() < 0.1


@pytest.mark.parametrize("share", [0, 0.3, 0.6, 0.9])
def test_intervals_cover_at_every_share_missing(fitted, share):
    table, y, *_ = houses(2000, 2)
    table = table.mask(np.random.default_rng(0).random(table.shape) < share)
    low, high = fitted.predict_quantiles(table, [0.05, 0.95]).T
    assert 0.87 < np.mean((low <= y) & (y <= high)) < 0.93


def test_density_quantiles_and_moments_are_of_one_distribution(fitted):
    row, grid = pd.DataFrame({"area": [0.3], "age": None, "town": None}), np.linspace(-12, 16, 4001)
    mass = np.exp(fitted.log_density(row.loc[[0] * len(grid)], grid)) * (grid[1] - grid[0])
    (mean,), (deviation,) = fitted.predict(row, return_std=True)
    assert mass.sum() == pytest.approx(1, abs=1e-3)
    assert mass @ grid == pytest.approx(mean, abs=0.02)
    assert np.sqrt(mass @ (grid - mean) ** 2) == pytest.approx(deviation, abs=0.02)
    shares = [0.1, 0.5, 0.9]
    expected = np.interp(shares, mass.cumsum(), grid)
    assert fitted.predict_quantiles(row, shares)[0] == pytest.approx(expected, abs=0.02)


def test_a_target_with_two_peaks_gets_both():
    random = np.random.default_rng(0)
    x = random.uniform(1, 2, 1000)
    regressor = small().fit(x[:, None], random.normal(x * random.choice([-1, 1], 1000), 0.1))
    below, between, above = np.exp(regressor.log_density([[1.5]] * 3, [-1.5, 0, 1.5]))
    assert [below, above] == pytest.approx([stats.norm.pdf(0, scale=0.1) / 2] * 2, rel=0.3)
    assert between < 0.02


def test_a_skewed_target_with_a_bound_keeps_both():
    random = np.random.default_rng(0)
    x = random.normal(size=1500)
    regressor = small().fit(x[:, None], np.exp(random.normal(x, 0.5)))
    shares = [0.05, 0.5, 0.95]
    expected = np.exp(stats.norm.ppf(shares, [[-1], [0], [1]], 0.5))
    assert regressor.predict_quantiles([[-1], [0], [1]], shares) == pytest.approx(expected, rel=0.2)
    assert regressor.predict_quantiles([[-3], [np.nan]], [0, 0.001]).min() > 0


def test_counts_have_probabilities():
    random = np.random.default_rng(0)
    x = random.normal(size=1000)
    regressor, counts = (
        ConvACRegressor(random_state=0).fit(x[:, None], random.poisson(np.exp(x))),
        np.arange(-3, 57),
    )
    assert regressor.predict_quantiles([[-2], [np.nan]], [0.05, 0.5]).tolist() == [[0, 0], [0, 1]]
    for value in -2, 0, 1.5:
        chances = np.exp(regressor.log_density([[value]] * 60, counts))
        assert chances.sum() == pytest.approx(1, abs=0.01)
        assert chances[counts < 0].sum() < 1e-3
    y = random.poisson(np.exp(x := random.normal(size=5000)))
    lost = stats.poisson.logpmf(y, np.exp(x)) - regressor.log_density(x[:, None], y)
    assert 0 < lost.mean() < 0.04


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e12, 0), (1, 1e9)])
def test_the_unit_of_the_target_does_not_matter(unit, origin):
    table, y, mean, _ = houses(400)
    found = small().fit(table, y * unit + origin).predict(table)
    assert np.abs((found - origin) / unit - mean).mean() < 0.25


def test_weights_set_the_mean():
    X, y = np.tile([[0], [1]], (100, 1)), np.repeat([0.0, 10.0], 100)
    with pytest.warns(UserWarning, match="learned nothing"):
        regressor = small().fit(X, y, sample_weight=1 + 0.2 * y)
    assert regressor.predict(X[:2]) == pytest.approx(7.5, abs=0.7)


@pytest.mark.parametrize("y", [[3.0], [3.0] * 40, [2.0, 4.0]])
@pytest.mark.filterwarnings("ignore:On .* held-out rows")
def test_tiny_and_constant_targets_fit(y):
    X = np.random.default_rng(0).random((len(y), 2))
    assert small().fit(X, y).predict([[np.nan, np.nan]]) == pytest.approx(3, abs=0.2)


def test_more_columns_than_rows():
    random = np.random.default_rng(0)
    cause = random.normal(size=160)
    X = np.outer(cause, random.normal(size=300)) + random.normal(size=(160, 300))
    assert small().fit(X[:100], cause[:100]).score(X[100:], cause[100:]) > 0.9


def test_an_interrupted_fit_resumes_to_the_same_model(tmp_path, monkeypatch):
    table, y, *_ = houses(300)
    expected, check, checks = small().fit(table, y).predict(table), training.Trainer._check, []

    def interrupted(trainer):
        checks.append(trainer.step)
        if len(checks) == 3:
            raise KeyboardInterrupt
        check(trainer)

    monkeypatch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(training.Trainer, "_check", interrupted)
    regressor = small(checkpoint=tmp_path / "state")
    with pytest.raises(KeyboardInterrupt):
        regressor.fit(table, y)
    assert (tmp_path / "state").exists()
    assert regressor.fit(table, y).predict(table) == pytest.approx(expected)
    assert checks[3] > checks[0]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, np.nan, 3], "1 of the targets are missing"),
        ([1, np.inf, 3], "finite number"),
        (["1", "two", "3"], "'two'"),
        ([1, 2], "3 samples but 2 targets"),
        (pd.to_datetime(["2020", "2021", "2022"]), "finite number"),
    ],
)
def test_bad_targets_get_a_clear_error(y, message):
    with pytest.raises(ValueError, match=message):
        small().fit([[1], [2], [3]], y)


def test_quantiles_are_shares(fitted):
    with pytest.raises(ValueError, match="shares from 0 to 1"):
        fitted.predict_quantiles(houses(2)[0], [5, 95])
    assert fitted.predict_quantiles(houses(0)[0], [0.5]).shape == (0, 1)
