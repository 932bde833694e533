import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

import convac
from convac import ConvACDensity, ConvACImputer, Geometry
from convac.data.encodings.infer import infer_encoding

QUICK = {"steps": 30, "members": 2, "random_state": 0}


@parametrize_with_checks(
    [kind(steps=2, members=1, widths=2) for kind in (ConvACDensity, ConvACImputer)],
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    kind = random.integers(3, size=3000)
    return pd.DataFrame(
        {
            "kind": np.array(["ant", "bee", "cat"])[kind],
            "flag": random.random(3000) < 0.2 + 0.3 * kind,
            "count": random.poisson(1 + kind).clip(max=5),
            "size": random.normal(10 * kind, 2),
            "site": "north",
        }
    )


@pytest.fixture(scope="module")
def density(table):
    return ConvACDensity(members=2, random_state=0).fit(table)


def discrete_rows():
    cells = itertools.product(["ant", "bee", "cat"], [False, True], range(6), [np.nan])
    return pd.DataFrame(cells, columns=["kind", "flag", "count", "size"])


def test_probabilities_sum_to_one_and_samples_follow_them(density):
    rows = discrete_rows()
    probability = np.exp(density.score_samples(rows))
    assert probability.sum() == pytest.approx(1, abs=2e-3)
    drawn = density.sample(20_000).value_counts(["kind", "flag", "count"])
    observed = drawn.reindex(pd.MultiIndex.from_frame(rows.iloc[:, :3]), fill_value=0)
    assert stats.chisquare(observed, 20_000 * probability / probability.sum()).pvalue > 1e-3


def test_a_conditional_density_integrates_to_one_and_is_near_the_truth(density):
    grid = np.linspace(-30, 50, 40_001)
    rows = pd.DataFrame({"kind": "bee", "flag": None, "count": None, "size": grid})
    logs = density.score_samples(rows, given=["kind"])
    assert np.trapezoid(np.exp(logs), grid) == pytest.approx(1, abs=2e-3)
    truth = stats.norm(10, 2)
    assert np.trapezoid(truth.pdf(grid) * (truth.logpdf(grid) - logs), grid) < 0.1
    assert np.array_equal(logs, density.score_samples(rows, given=[True, False, False, False]))
    with pytest.raises(ValueError, match="'weight', which is not a column"):
        density.score_samples(rows, given=["weight"])


def test_values_far_out_score_lower_and_lower_and_a_constant_may_vary(density, table):
    rows = table[:1].loc[[0] * 4].assign(kind="cat", size=[20, 40, 1e4, 1e200], site="south")
    scores = density.score_samples(rows)
    assert np.isfinite(scores).all()
    assert (np.diff(scores) < -5).all()


@pytest.mark.parametrize("whole", [False, True])
def test_each_level_spreads_a_probability_of_one_over_its_values(whole):
    values = np.random.default_rng(0).gamma(2, 30, 500)
    column = infer_encoding((values.round() if whole else values)[:, None], 8).columns[0]
    step = 1 if whole else 0.02
    grid = np.arange(-5000, 5000, step)
    mass = np.exp(column.score(grid)[1]) * step
    totals = np.bincount(np.searchsorted(column.cuts, grid, "right"), mass)
    assert totals == pytest.approx(1, abs=1e-4 if whole else 3e-3)


def test_samples_keep_the_column_types_and_are_seeded(density, table):
    drawn = density.sample(50, random_state=1)
    assert drawn.dtypes.equals(table.dtypes)
    assert set(drawn["site"]) == {"north"}
    assert drawn.equals(density.sample(50, random_state=1))
    assert not drawn.equals(density.sample(50, random_state=2))
    assert density.sample(0).shape == (0, 5)
    with pytest.raises(ValueError, match="past the limit"):
        density.sample(10**10)


def test_a_fit_does_not_depend_on_the_order_of_columns(table):
    first, second = (ConvACDensity(**QUICK).fit(X[:200]) for X in (table, table.iloc[:, ::-1]))
    assert np.array_equal(first.score_samples(table[:9]), second.score_samples(table[:9]))


def test_sample_weights_shift_the_distribution():
    X = np.array([[0], [1]] * 100)
    density = ConvACDensity(**QUICK).fit(X, sample_weight=[3, 1] * 100)
    assert np.exp(density.score_samples([[0]])) == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (7, 5), (3, 2, 3)])
def test_images_of_any_shape_are_sampled_scored_and_saved(shape, tmp_path):
    random = np.random.default_rng(0)
    images = (200 * (random.random((90, *[1] * len(shape))) < 0.5)).astype(np.uint8)
    images = images + random.integers(40, size=(90, *shape), dtype=np.uint8)
    density = ConvACDensity(**QUICK).fit(images)
    drawn = density.sample(400)
    assert (drawn.shape, drawn.dtype) == ((400, *shape), np.uint8)
    bright = drawn.reshape(400, -1) > 120
    assert np.mean(bright == bright[:, :1]) > 0.8  # independent pixels would agree half the time
    assert density.score_samples(images[:2], given=np.ones(shape[:2], bool)) == pytest.approx(0)
    convac.save(density, tmp_path / "model.safetensors")
    loaded = convac.load(tmp_path / "model.safetensors")
    assert np.array_equal(loaded.score_samples(images), density.score_samples(images))
    assert np.array_equal(loaded.sample(400), drawn)
    if shape != (1, 1):
        with pytest.raises(ValueError, match="batch axis"):
            density.score_samples(images[0])


@pytest.mark.parametrize(
    "options",
    [
        {"growth": 1},
        {"growth": 1, "skip_merge": "add", "block_size": 2},
        {"geometry": "square+mirror", "features": 3},
        {"geometry": Geometry.chain(5), "widths": [2, 3, 4, 5]},
    ],
)
def test_other_architectures_fit(table, options):
    density = ConvACDensity(**QUICK, **options).fit(table[:300])
    rows = discrete_rows().assign(site=None)
    assert np.exp(density.score_samples(rows)).sum() == pytest.approx(1, abs=2e-3)
    shuffled = table.assign(size=table["size"].to_numpy()[::-1])
    assert density.score(table) > density.score(shuffled) + 0.5


def test_a_grid_search_prefers_a_network_that_sees_dependence(table):
    search = GridSearchCV(ConvACDensity(**QUICK), {"widths": [1, 8]}, cv=2).fit(table[:400])
    assert search.best_params_ == {"widths": 8}


@pytest.mark.parametrize(
    "options",
    [
        {"members": 0},
        {"method": "mode"},
        {"pseudocount": -1},
        {"bins": 1},
        {"geometry": "round"},
        {"preset": "sparse"},
    ],
)
def test_a_bad_option_is_named(table, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ConvACDensity(**options).fit(table[:50])


@pytest.mark.parametrize("shape", [(30, 4), (30, 4, 4)])
def test_no_widths_are_refused(shape):
    with pytest.raises(ValueError, match="one per level"):
        ConvACDensity(widths=[]).fit(np.random.default_rng(0).random(shape))
