"""The fits of the shallow members of pictures: what they recover, and what they must not store."""

import numpy as np
import pytest
import torch

from convac.learning.cluster_tables import fit_cluster_tables
from convac.learning.factor_analysis import clusters, fit_factor_mixture, principal_scores


def seeded():
    return torch.Generator().manual_seed(0)


def analysed(x, rank, count=1, weights=None):
    x = torch.tensor(x).float()
    groups = clusters(principal_scores(x, seeded()), count, 32, seeded())
    weights = torch.ones(len(x)) if weights is None else torch.tensor(weights).float()
    return fit_factor_mixture(x, weights, groups, rank, seeded())


@pytest.mark.parametrize("missing", [0, 0.4])
def test_the_true_components_are_recovered(missing):
    random = np.random.default_rng(0)
    means, loadings = 3 * random.normal(size=(2, 40)), random.normal(size=(2, 2, 40))
    kinds = np.arange(3000) % 2
    x = means[kinds] + np.einsum("nr,nrd->nd", random.normal(size=(3000, 2)), loadings[kinds])
    x += random.normal(0, 0.5, x.shape)
    x[random.random(x.shape) < missing] = np.nan
    found = analysed(x, 2, count=2, weights=1 + 2 * kinds)
    for kind, at in enumerate(found.log_weights.argsort()):
        assert found.log_weights[at].exp() == pytest.approx((0.25, 0.75)[kind], abs=0.01)
        assert found.mean[at].numpy() == pytest.approx(means[kind], abs=0.25)
        own, truth = found.loadings[at].numpy(), loadings[kind].T @ loadings[kind]
        assert np.linalg.norm(own.T @ own - truth) < 0.15 * np.linalg.norm(truth)
        assert found.noise[at].mean() == pytest.approx(0.25, abs=0.1)


def unexplained(mixture, pictures):
    """Return the share of each picture's distance from the mean that the loadings cannot span."""
    offsets, loadings = (pictures - mixture.mean[0].numpy()).T, mixture.loadings[0].numpy().T
    rest = offsets - loadings @ np.linalg.lstsq(loadings, offsets, 1e-5)[0]
    return np.square(rest).sum(0) / np.square(offsets).sum(0)


@pytest.mark.parametrize("copies", [1, 10])
def test_an_odd_picture_gets_no_factor(copies):
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 3)) @ random.normal(size=(3, 100))
    x[:copies] = 3 * random.normal(size=100)
    left = unexplained(analysed(x, 8), x)
    assert left[0] > 0.8
    assert left[copies:].max() < 1e-4


@pytest.mark.parametrize(("copies", "least"), [(1, 0.5), (8, 0.1)])
def test_the_factors_do_not_span_a_few_pictures(copies, least):
    x = np.random.default_rng(0).normal(size=(40 // copies, 200)).repeat(copies, 0)
    assert unexplained(analysed(x, 64), x).min() > least


def tables_of(pictures, labels):
    labels = torch.tensor(labels)
    log_prior = (labels.bincount() / len(labels)).log()
    x = torch.tensor(pictures).float()[..., None]
    return fit_cluster_tables(x, labels, torch.ones(len(x)), log_prior, seeded())


def test_clusters_come_near_bayes_rule_on_a_few_pixels():
    random = np.random.default_rng(0)
    chances, kinds = np.where(random.random((6, 6, 6)) < 0.5, 0.1, 0.9), np.arange(2400) % 6
    x = (random.random((2400, 6, 6)) < chances[kinds]).astype(float)
    forest = tables_of(x[:1800], kinds[:1800] % 2)
    few = np.where(random.random((600, 6, 6)) < 0.85, np.nan, x[1800:])
    each = np.nanprod(few[:, None] * chances + (1 - few[:, None]) * (1 - chances), (2, 3))
    truth = each[:, 1::2].sum(1) / each.sum(1)
    found = forest(torch.tensor(few).flatten(1))[:, 0, 1].numpy()
    assert np.abs(found - truth).mean() < 0.08
    assert np.abs(truth - 0.5).mean() > 0.25


@pytest.mark.parametrize("has_own_class", [False, True])
def test_an_odd_picture_cannot_be_read_off_the_tables(has_own_class):
    random = np.random.default_rng(0)
    x, labels = np.zeros((200, 8, 8)), np.arange(200) % 2
    x[:, :2] = random.random((200, 2, 8)) < 0.5
    x[0, 4:], labels[0] = random.random((4, 8)) < 0.5, 2 * has_own_class
    lit = tables_of(x, labels).tables[32:, 1].exp()  # where only that picture shows anything
    assert x[0, 4:].any()
    assert lit.max() < 0.01
    assert (lit[x[0, 4:].ravel() > 0].mean(0) < 1.05 * lit[x[0, 4:].ravel() == 0].mean(0)).all()
