"""Weigh the members of an ensemble on held-out rows: for their likelihood, and for their fills."""

import numpy as np
from scipy.special import softmax

from convac.aliases import Floats

_COLUMN_CELLS = 100
"""A column's own errors outweigh those of the whole table from so many hidden cells on."""
LEAST_WEIGHT = 0.02
"""A mixture that has no more than this share in any job is dropped."""
_EM_ROUNDS, _FIRST_ROWS = 200, 0.2
"""The first member is credited with this much of a row more, so that its weight is never zero."""
_STACKING_STEPS, _STACKING_RATE, _STEEPEST = 300, 0.5, 3
"""Of the exponentiated gradient descent. Stopping this early leans to equal weights."""


def mixing_weights(logs: Floats, weights: Floats) -> Floats:
    """Maximise the likelihood of (rows, members) log-densities by EM. The first keeps a share."""
    shares, first = np.full(logs.shape[1], 1.0), np.eye(logs.shape[1])[0]
    for _ in range(_EM_ROUNDS):
        posterior = softmax(logs + np.log(shares + 1e-300), 1)
        shares = weights / weights.mean() @ posterior + _FIRST_ROWS * first
    return np.asarray(shares / shares.sum())


def stacking_weights(errors: list[list[Floats]], kinds: int) -> Floats:
    """Return (leaves, members) weights, not negative and of sum 1, with the least squared error."""
    products, counts = np.zeros((len(errors), kinds, kinds)), np.zeros((len(errors), 1, 1))
    for leaf, parts in enumerate(errors):
        if parts and (own := np.concatenate(parts, 1)).any():
            own /= np.abs(own).max()
            products[leaf] = own @ own.T / np.median(np.square(own).sum(1) + 1e-12)
            counts[leaf] = own.shape[1]
    pooled = products.sum(0) / max((counts > 0).sum(), 1) + 1e-9 * np.eye(kinds)
    products = (counts * products + _COLUMN_CELLS * pooled) / (counts + _COLUMN_CELLS)
    logits = np.zeros((len(errors), kinds, 1))
    for _ in range(_STACKING_STEPS):
        weights = softmax(logits, 1)
        slopes = products @ weights
        relative = slopes / (weights * slopes).sum(1, keepdims=True)
        logits -= relative.clip(0, _STEEPEST) * _STACKING_RATE
    return np.asarray(softmax(logits[..., 0], 1))
