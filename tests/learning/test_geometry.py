import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from sklearn.metrics import mutual_info_score

from convac import Geometry, learn_geometry
from convac.learning.dependence import pairwise_information, to_bins
from convac.learning.trees import chow_liu_windows


def regions_of(geometry):
    regions = geometry.regions
    return {frozenset(regions.patches(r).tolist()) for r in range(regions.leaves, len(regions))}


def test_mutual_information_matches_scikit_learn_on_the_rows_that_hold_both():
    random = np.random.default_rng(0)
    bins = (random.integers(2, size=(400, 1)) + random.integers(2, size=(400, 400))).astype(np.int8)
    bins[random.random(bins.shape) < 0.2] = -1
    measured = pairwise_information(bins)
    for first, second in [(0, 1), (5, 399), (398, 350)]:
        pair = bins[:, [first, second]]
        pair = pair[(pair >= 0).all(1)]
        expected = (len(pair) * mutual_info_score(*pair.T) - 2 * 2 / 2) / 400
        assert measured[first, second] == pytest.approx(expected, abs=1e-5)
    assert np.array_equal(measured, measured.T)


def test_a_common_value_takes_one_bin_and_leaves_the_rest_even():
    column = pd.Series([0.0] * 900 + list(range(1, 91)) + [np.nan])
    assert np.bincount(to_bins(column, 4, False) + 1).tolist() == [1, 900, 30, 30, 30]


def test_a_planted_hierarchy_is_recovered_from_shuffled_columns_with_gaps():
    random = np.random.default_rng(0)
    X = sum(np.repeat(random.normal(size=(3000, 64 // size)), size, 1) for size in (1, 4, 16))
    X[random.random(X.shape) < 0.3] = np.nan
    order = random.permutation(64)
    geometry = learn_geometry(X[:, order])
    found = {frozenset(order[list(region)].tolist()) for region in regions_of(geometry)}
    assert found == regions_of(Geometry.sequence(64, window=4))
    assert geometry.is_layered


def test_labels_reveal_columns_that_matter_only_together():
    X = np.random.default_rng(0).integers(2, size=(600, 12))
    assert frozenset({2, 9}) in regions_of(learn_geometry(X, X[:, 2] ^ X[:, 9], window=2))


def test_mixed_columns_pair_up_despite_ids_and_constants():
    a, b = np.random.default_rng(0).integers(3, size=(2, 300))
    table = pd.DataFrame(
        {
            "text": np.array(["x", "y", None])[a],
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(b * 400 + np.arange(300), "D"),
            "id": [f"row {i}" for i in range(300)],
            "constant": 1,
            "flag": pd.array(b == 1, dtype="boolean"),
            "number": a + np.linspace(0, 0.5, 300),
        }
    )
    assert {frozenset({0, 5}), frozenset({1, 4})} <= regions_of(learn_geometry(table, window=2))


def test_chow_liu_follows_the_strongest_spanning_tree():
    strengths = np.random.default_rng(0).random((30, 30), dtype=np.float32)
    strengths = strengths + strengths.T
    windows = chow_liu_windows(strengths)
    head = [*range(30), *(window[0] for window in windows)]
    edges = {frozenset({window[0], head[child]}) for window in windows for child in window[1:]}
    assert edges == set(map(frozenset, np.argwhere(minimum_spanning_tree(-strengths).toarray())))


def test_chow_liu_roots_a_chain_at_its_middle():
    walk = np.random.default_rng(0).normal(size=(5000, 9)).cumsum(1)
    assert learn_geometry(walk, method="chow-liu").depth == 4


@pytest.mark.parametrize(
    ("method", "columns", "fill"),
    list(itertools.product(["balanced", "chow-liu"], [1, 2, 5, 17], [0.0, np.nan, None])),
)
def test_constant_empty_and_independent_columns_give_a_whole_tree(method, columns, fill):
    X = np.random.default_rng(0).random((20, columns))
    X[:] = X if fill is None else fill
    geometry = learn_geometry(X, np.arange(20) % 2, method=method)
    assert geometry.is_tree
    assert geometry.patch_count == columns


def test_images_keep_their_grid_and_mirrored_patches_are_pooled():
    half = np.random.default_rng(0).random((300, 4, 2, 3))
    images = np.concatenate([half, half[:, :, ::-1]], axis=2)
    images[0, :2, :2] = np.nan
    geometry = learn_geometry(images, patch=2, window=2)
    assert geometry.shape == (2, 2)
    assert {frozenset({0, 1}), frozenset({2, 3})} <= regions_of(geometry)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((5,), {}, "expected data of shape"),
        ((0, 3), {}, "expected data of shape"),
        ((5, 3), {"y": [0, 1]}, "one label for each of 5 rows"),
        ((5, 3), {"method": "best"}, "method must be one of"),
        ((5, 3), {"categorical": [True]}, "each of 3 columns"),
        ((5, 3, 4), {"patch": 2}, "whose sides it divides"),
        ((2, 40_000), {}, "past the limit"),
    ],
)
def test_mistakes_are_named(shape, options, message):
    with pytest.raises(ValueError, match=message):
        learn_geometry(np.zeros(shape), **options)
