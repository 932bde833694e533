"""Fit the sharpness of a classifier's probabilities to held-out samples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from convac.aliases import Floats


class Calibration(NamedTuple):
    coefficients: Floats
    """(a, b): scores are multiplied by `exp(a + b * log_seen)`."""
    loss: float
    accuracy: float


def calibrate(
    scores: Floats, log_seen: Floats, log_prior: Floats, labels: NDArray[np.int64], weights: Floats
) -> Calibration:
    """Minimise the cross-entropy of (n, classes) scores, given the log share of values present.

    A weak pull toward sharpness 1 keeps the fit finite when no held-out sample is wrong.
    """
    scores = np.ascontiguousarray((scores - scores.max(1, keepdims=True)).clip(min=-1e6).T)
    basis, shares = np.stack([np.ones(len(labels)), log_seen]), weights / weights.sum()
    own, pull = (labels, np.arange(len(labels))), 1 / len(labels)

    def log_probabilities(coefficients: Floats) -> Floats:
        logits = scores * np.exp(coefficients @ basis) + log_prior[:, None]
        logits -= logits.max(0)
        normalised: Floats = logits - np.log(np.exp(logits).sum(0))
        return normalised

    def objective(coefficients: Floats) -> tuple[float, Floats]:
        logs = log_probabilities(coefficients)
        slope = ((np.exp(logs) * scores).sum(0) - scores[own]) * np.exp(coefficients @ basis)
        loss = -shares @ logs[own] + pull * coefficients @ coefficients
        return float(loss), basis @ (shares * slope) + 2 * pull * coefficients

    start = np.array([-np.log1p(-scores.mean() / 10), 0])
    bounds = [(-15, 3), (-2, 2)]
    best = minimize(objective, start, jac=True, method="SLSQP", bounds=bounds, tol=1e-6).x
    logs = log_probabilities(best)
    return Calibration(best, float(-shares @ logs[own]), float(shares @ (logs.argmax(0) == labels)))
