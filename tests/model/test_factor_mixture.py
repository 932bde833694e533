"""Mixtures of factor analysers, against Gaussians with their covariance written out."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import multivariate_normal

from convac.model.factor_mixture import FactorMixture

COUNT, RANK, SIZE = 3, 2, 6


@pytest.fixture(scope="module")
def mixture():
    random = np.random.default_rng(0)
    parts = (
        random.normal(size=(COUNT, SIZE)),
        random.normal(size=(COUNT, RANK, SIZE)),
        random.uniform(0.2, 1, (COUNT, SIZE)),
        np.log([0.5, 0.3, 0.2]),
        0.0,
        math.inf,
    )
    return FactorMixture(*(torch.tensor(each).float() for each in parts))


def dense(mixture, row):
    """Return the components' log-densities, and the gaps' mean and covariance, by the textbook."""
    seen, gaps = ~np.isnan(row), np.isnan(row)
    logs, means, seconds = [], [], []
    for mean, loadings, noise in zip(mixture.mean, mixture.loadings, mixture.noise, strict=True):
        mean, full = mean.numpy(), (loadings.T @ loadings + noise.diag()).double().numpy()
        known = full[seen][:, seen] + float(mixture.ridge) * np.eye(seen.sum())
        slopes = full[gaps][:, seen] @ np.linalg.inv(known)
        logs.append(multivariate_normal(mean[seen], known).logpdf(row[seen]) if seen.any() else 0)
        means.append(mean[gaps] + slopes @ (row - mean)[seen])
        within = full[gaps][:, gaps] - slopes @ full[seen][:, gaps]
        seconds.append(within + np.outer(means[-1], means[-1]))
    counted = 1 / (1 + seen.sum() / float(mixture.most_evidence))
    shares = softmax(counted * np.array(logs) + mixture.log_weights.numpy())
    mean = shares @ means
    return logs, mean, np.tensordot(shares, seconds, 1) - np.outer(mean, mean)


@pytest.mark.parametrize("shares_gaps", [False, True])
@pytest.mark.parametrize(("ridge", "evidence"), [(0.0, math.inf), (0.3, 4.0)])
def test_gaps_are_integrated_out_exactly(mixture, shares_gaps, ridge, evidence):
    softening = {"ridge": torch.tensor(ridge), "most_evidence": torch.tensor(evidence)}
    mixture, random = dataclasses.replace(mixture, **softening), np.random.default_rng(1)
    x = random.normal(size=(SIZE + 1, SIZE)).astype(np.float32)
    x[np.tri(SIZE + 1, SIZE, -1, bool)[[2] * len(x) if shares_gaps else slice(None)]] = np.nan
    factors = mixture.factors(torch.from_numpy(x))
    found = factors.logs, mixture.means(factors), mixture.variances(factors)
    for row, logs, means, variances in zip(x, *(each.numpy() for each in found), strict=True):
        expected, gaps = dense(mixture, row), np.isnan(row)
        assert logs == pytest.approx(expected[0], abs=1e-3)
        assert means[gaps] == pytest.approx(expected[1], abs=1e-3)
        assert variances[gaps] == pytest.approx(expected[2].diagonal(), abs=1e-3)


def test_draws_have_the_conditional_mean_and_covariance(mixture):
    row = np.array([np.nan, 1, np.nan, np.nan, -0.5, np.nan], np.float32)
    factors = mixture.factors(torch.from_numpy(row).expand(40_000, -1))
    drawn = mixture.draw(factors, 1.0, torch.Generator().manual_seed(0)).numpy()[:, np.isnan(row)]
    _, mean, covariance = dense(mixture, row)
    assert drawn.mean(0) == pytest.approx(mean, abs=0.04)
    assert np.cov(drawn.T) == pytest.approx(covariance, abs=0.1)
