"""Odd rows, and the odd cells in them."""

import math
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import torch
from scipy.optimize import nnls
from scipy.special import logsumexp

from convac.aliases import Floats, Mask
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.data.encodings.table import TableEncoding
from convac.estimators.filling import new_values
from convac.estimators.joint import Joint

ODD = 8.0
"""In nats: that of four standard deviations, or of a category with a chance of 1 in 3,000."""
_REFERENCE_VALUES, _REFERENCE_ROWS = 2**18, (256, 8192)
_POWERS, _MOST_OWN_TERMS, _RIDGE = 5, 128, 1.0
_LEAST_DEVIATION = 0.1
"""In nats. Without it, rounding would make an outlier of a row in which nothing can vary."""


def surprises(joint: Joint, X: Any) -> tuple[Floats, Floats]:
    """Return the (rows, inputs) cells' surprises and expected values, with NaN for a gap."""
    readings, values = joint.encoding.cells(X)
    found, expected = np.full((2, *values.shape), np.nan)
    for cells, rows, given in joint.exact_conditionals(readings, present := ~np.isnan(values)):
        own, logs = (
            present[rows, cells],
            given.log_density(values[rows, cells][present[rows, cells]]),
        )
        centre = given.estimate("mean")
        if isinstance(column := given.column, Numbers):
            width = math.sqrt(math.tau) * given.uncertainty() / (column.unit or 1)
            levels = column.score(values[rows, cells][own])[0].astype(int)
            is_point = np.equal(column.lows, column.highs)[levels] & (
                np.array(column.lows)[levels] == values[rows, cells][own]
            )
            logs += np.log(
                width.clip(min=1) if column.unit else np.where(is_point, 1, width + 1e-300)
            )
        for result, figures in (found, (-logs).clip(min=0)), (expected, centre):
            block = result[rows, cells]
            block[own] = figures
            result[rows, cells] = block
    return found, expected


def odd_cells(joint: Joint, X: Any, least: float) -> pd.DataFrame:
    """Return what `ConvACDensity.odd_cells` describes."""
    if not isinstance(table := joint.encoding, TableEncoding):
        raise ValueError("odd cells are listed for a table. For images, `surprise` gives a map")
    found, expected = surprises(joint, X)
    parts: list[tuple[Any, ...]] = []
    for at, cells in table.select(X):
        if (leaf := table.leaf_of.get(at)) is not None and len(
            rows := np.flatnonzero(found[:, leaf] >= least)
        ):
            usual = table.columns[at].decode(expected[rows, leaf], cells.iloc[rows])
            parts += zip(
                rows.tolist(),
                [cells.name] * len(rows),
                cells.iloc[rows],
                usual,
                found[rows, leaf],
                strict=True,
            )
    listing = pd.DataFrame(
        parts, columns=["row", "column", "value", "expected", "surprise"], dtype=object
    )
    listing = listing.astype({"row": int, "surprise": float})
    return listing.sort_values("surprise", ascending=False, kind="stable", ignore_index=True)


def anomaly_scores(joint: Joint, X: Any) -> Floats:
    """Return how far each row's loss lies above that of the model's own samples with such gaps."""
    if joint not in _REFERENCES:
        _REFERENCES[joint] = _Reference.of(joint)
    readings, within = joint.encoding.score(X, None)
    present = ~np.isnan(joint.encoding.cells(X)[1])
    return np.asarray(
        _REFERENCES[joint].standardised(_losses(joint, readings, within), present).mean(1)
    )


class _Reference(NamedTuple):
    """The losses of samples with some cells hidden, as functions of which cells are present."""

    usual: Floats
    """(values, kinds) what each cell adds to the loss alone, by the units of its column."""
    means: Floats
    deviations: Floats
    """Both are (terms, kinds) coefficients of `_terms`."""

    @classmethod
    def of(cls, joint: Joint) -> "_Reference":
        random, size = np.random.default_rng(0), math.prod(joint.encoding.shape)
        values = new_values(
            joint, int(np.clip(_REFERENCE_VALUES // size, *_REFERENCE_ROWS)), random
        )[0]
        levels, within = np.zeros((2, *values.shape))
        values[random.random(values.shape) < random.uniform(-0.25, 1, (len(values), 1))] = np.nan
        for column, cells in joint.encoding.parts:
            own = column.score(values[:, cells].ravel())
            levels[:, cells], within[:, cells] = np.reshape(own, (2, len(values), -1))
        inputs = levels.astype(np.float32).reshape(-1, *joint.encoding.shape)
        losses, present = _losses(joint, Readings(inputs, values), within.sum(1)), ~np.isnan(values)
        usual = np.outer(
            -within.sum(0) / present.sum(0).clip(min=1), np.arange(losses.shape[1]) == 0
        )
        losses, terms = losses - present @ usual, _terms(present)
        ridge = np.diag(np.r_[np.full(_POWERS, 1e-9), np.full(terms.shape[1] - _POWERS, _RIDGE)])
        means = np.linalg.solve(terms.T @ terms + ridge, terms.T @ losses)
        errors = np.abs(losses - terms @ means) * math.sqrt(math.pi / 2)
        return cls(
            usual, means, np.stack([nnls(terms[:, :_POWERS], each)[0] for each in errors.T], 1)
        )

    def standardised(self, losses: Floats, present: Mask) -> Floats:
        terms = _terms(present)
        excess = losses - present @ self.usual - terms @ self.means
        return np.asarray(
            excess / (terms[:, :_POWERS] @ self.deviations).clip(min=_LEAST_DEVIATION)
        )


_REFERENCES: WeakKeyDictionary[Joint, _Reference] = WeakKeyDictionary()


def _terms(present: Mask) -> Floats:
    """Return powers of the share of cells present; then, if they are few, which those are."""
    share = present.mean(1, keepdims=True)
    own = (present - share)[:, : present.shape[1] * (present.shape[1] <= _MOST_OWN_TERMS)]
    return np.hstack([share ** np.array([0.25, 0.5, 1, 2, 3]), own, own * share])


def _losses(joint: Joint, readings: Readings, within: Floats) -> Floats:
    """Return the model's negative log-likelihood, and that of its Gaussians on linear scales.

    The first has heavy tails and forgives a distant row, which the second does not.
    """
    logs = [logsumexp(joint.log_members(readings), 1) + within]
    linear = [each for each in joint.shallow.gaussians if each.view.scale.is_linear]
    own = [
        torch.cat(
            [
                joint.log_components(each, part).logsumexp(1)
                for part in joint.chunks(readings, each.mixture.chunk)
            ]
        )
        for each in linear
    ]
    return -np.stack(logs + ([torch.stack(own).mean(0).numpy()] if own else []), 1)
