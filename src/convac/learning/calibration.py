"""Fit how much each kind of member counts in a classifier's probabilities, to held-out samples."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from convac.aliases import Floats
from convac.structure.regions import Indices

_BOUNDS = (-15, 3), (-2, 2)
"""Of a and b: from a kind that counts for nothing to one whose scores count twenty times."""


class Calibration(NamedTuple):
    coefficients: Floats
    """(kinds, 2): each kind's (a, b), with which its scores count `exp(a + b * log_seen)` times."""
    loss: float
    accuracy: float
    losses: Floats
    """Each sample's cross-entropy."""


def calibrate(
    scores: Floats, log_seen: Floats, log_prior: Floats, labels: Indices, weights: Floats
) -> Calibration:
    """Minimise the cross-entropy of (n, kinds, classes) scores, given the log share present.

    A weak pull toward their plain mean keeps the fit finite when no held-out sample is wrong.
    """
    scores = (scores - scores.max(2, keepdims=True)).clip(min=-1e6).transpose(1, 2, 0).copy()
    basis, shares = np.stack([np.ones(len(labels)), log_seen]), weights / weights.sum()
    own, pull = (labels, np.arange(len(labels))), 1 / len(labels)
    plain = np.tile([-math.log(len(scores)), 0], len(scores))

    def log_probabilities(flat: Floats) -> tuple[Floats, Floats]:
        factors = np.exp(flat.reshape(-1, 2) @ basis)
        logits = np.einsum("kcn,kn->cn", scores, factors) + log_prior[:, None]
        logits -= logits.max(0)
        return logits - np.log(np.exp(logits).sum(0)), factors

    def objective(flat: Floats) -> tuple[float, Floats]:
        logs, factors = log_probabilities(flat)
        errors = np.exp(logs)
        errors[own] -= 1
        slopes = np.einsum("kcn,cn->kn", scores, errors) * factors * shares
        loss = -shares @ logs[own] + pull * np.square(flat - plain).sum()
        return float(loss), (slopes @ basis.T).ravel() + 2 * pull * (flat - plain)

    start = plain.copy()
    start[::2] -= np.log1p(-scores.mean((1, 2)) / 10)
    bounds = _BOUNDS * len(scores)
    best = minimize(objective, start, jac=True, method="SLSQP", bounds=bounds, tol=1e-6).x
    logs = log_probabilities(best)[0]
    accuracy = float(shares @ (logs.argmax(0) == labels))
    return Calibration(best.reshape(-1, 2), float(-shares @ logs[own]), accuracy, -logs[own])
