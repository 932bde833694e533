"""A table's samples: like the real rows, and no copies of them."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree
from scipy.stats import ks_2samp

import convac
from convac.storage.shallow_checks import check_shallow

NUMBERS = ["a", "b", "c", "d", "debt", "total"]


def spirals(count, seed):
    """Return rows near six curves, with a column that is mostly zero and one that is a sum."""
    rng = np.random.default_rng(seed)
    kind, t = rng.integers(6, size=count), rng.uniform(1, 7, count)
    curves = t * np.stack([f(turns * t + kind) for turns in (1, 2) for f in (np.sin, np.cos)])
    a, b, c, d = (10 * curves + rng.normal(size=(4, count))).round(2)
    debt = np.where(t > 5.5, np.exp(t).round(), 0)
    table = pd.DataFrame(dict(zip(NUMBERS, (a, b, c, d, debt, a + c), strict=True)))
    return table.assign(kind=np.array(list("uvwxyz"))[kind])


@pytest.fixture(scope="module")
def fitted():
    table = spirals(1500, 0)
    density = convac.ConvACDensity(preset="quick", random_state=0).fit(table)
    return table, density, density.sample(3000)


def nearest(rows, table):
    unit = table[NUMBERS].std()
    return KDTree(table[NUMBERS] / unit).query(rows[NUMBERS] / unit)


def test_samples_teach_the_classes_and_copy_no_rows(fitted):
    table, density, samples = fitted
    held_out = spirals(3000, 1)
    assert density.joint_.shallow.clusters
    assert (samples.kind.to_numpy()[nearest(held_out, samples)[1]] == held_out.kind).mean() > 0.97
    assert 1 < nearest(samples, table)[0].mean() / nearest(held_out, table)[0].mean() < 2.5


def test_samples_keep_each_columns_distribution_and_a_total(fitted):
    table, _, samples = fitted
    assert max(ks_2samp(table[name], samples[name]).statistic for name in NUMBERS) < 0.04
    assert (samples.debt == 0).mean() == pytest.approx((table.debt == 0).mean(), abs=0.025)
    assert (samples.debt % 1 == 0).all()
    assert (samples.a + samples.c - samples.total).abs().quantile(0.95) < 0.03
    shares = samples.kind.value_counts(normalize=True) - table.kind.value_counts(normalize=True)
    assert shares.abs().max() < 0.025


def test_a_date_stays_in_the_season_that_its_row_names():
    table, rng = spirals(400, 0), np.random.default_rng(1)
    years = rng.integers(3, size=len(table))
    days = pd.to_timedelta(365 * years + rng.integers(20, size=len(table)), "D")
    table = table.assign(study=np.array(list("ABC"))[years], day=pd.Timestamp("2020-06-01") + days)
    density = convac.ConvACDensity(preset="quick", random_state=0).fit(table)
    assert density.joint_.shallow.clusters
    samples = density.sample(2000)
    assert (samples.study.map(ord) - ord("A") == samples.day.dt.year - 2020).mean() > 0.98


def test_no_cluster_has_few_rows(fitted):
    table, density, _ = fitted
    assert (density.joint_.shallow.clusters[0].shares * len(table)).round().min() >= 15


def test_a_saved_density_draws_the_same_rows(fitted, tmp_path):
    convac.save(density := fitted[1], path := tmp_path / "model.safetensors")
    pd.testing.assert_frame_equal(convac.load(path).sample(50, 1), density.sample(50, 1))
    assert len(density.sample(0)) == 0


@pytest.mark.parametrize("name", ["shares", "mean", "axes", "noise", "edges", "tables"])
def test_clusters_that_do_not_fit_the_table_are_refused(fitted, name):
    joint = fitted[1].joint_
    (clusters,) = joint.shallow.clusters
    cut = dataclasses.replace(clusters, **{name: getattr(clusters, name)[..., :-1]})
    shallow = dataclasses.replace(joint.shallow, clusters=(cut,))
    with pytest.raises(ValueError, match="inconsistent"):
        check_shallow(dataclasses.replace(joint, shallow=shallow))


def test_a_density_that_fits_draws_its_own_samples():
    rows = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 600)
    assert (
        not convac.ConvACDensity(preset="quick", random_state=0).fit(rows).joint_.shallow.clusters
    )
