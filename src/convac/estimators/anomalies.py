"""Odd rows, and the odd cells in them."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch

from convac.aliases import Floats
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.data.encodings.table import TableEncoding
from convac.estimators.joint import Joint

ODD = 8.0
"""In nats: the surprise of four standard deviations, or of a category with a chance of 1 in 3,000."""


def surprises(joint: Joint, X: Any) -> tuple[Floats, Floats]:
    """Return each of the (rows, inputs) cells' surprise and its expected value, or NaN for a gap."""
    readings, values = joint.encoding.cells(X)
    found, expected = np.full((2, *values.shape), np.nan)
    for cells, rows, given in joint.exact_conditionals(readings, present := ~np.isnan(values)):
        own, logs = present[rows, cells], given.log_density(values[rows, cells][present[rows, cells]])
        centre = given.estimate("mean")
        if isinstance(column := given.column, Numbers):
            width = math.sqrt(math.tau) * given.uncertainty() / (column.unit or 1)
            levels = column.score(values[rows, cells][own])[0].astype(int)
            is_point = np.equal(column.lows, column.highs)[levels] & (np.array(column.lows)[levels] == values[rows, cells][own])
            logs += np.log(width.clip(min=1) if column.unit else np.where(is_point, 1, width + 1e-300))
        for result, figures in (found, (-logs).clip(min=0)), (expected, centre):
            block = result[rows, cells]
            block[own] = figures
            result[rows, cells] = block
    return found, expected


def odd_cells(joint: Joint, X: Any, least: float) -> pd.DataFrame:
    """Return what `ConvACDensity.odd_cells` describes."""
    if not isinstance(table := joint.encoding, TableEncoding):
        raise ValueError("odd cells are listed for a table. For images, `surprise` gives a map")
    (found, expected), parts = surprises(joint, X), []
    for at, cells in table.select(X):
        if (leaf := table.leaf_of.get(at)) is not None and len(rows := np.flatnonzero(found[:, leaf] >= least)):
            usual = table.columns[at].decode(expected[rows, leaf], cells.iloc[rows])
            parts += zip(rows.tolist(), [cells.name] * len(rows), cells.iloc[rows], usual, found[rows, leaf], strict=True)
    listing = pd.DataFrame(parts, columns=["row", "column", "value", "expected", "surprise"], dtype=object)
    listing = listing.astype({"row": int, "surprise": float})
    return listing.sort_values("surprise", ascending=False, kind="stable", ignore_index=True)


def anomaly_scores(joint: Joint, X: Any) -> Floats:
    """Return how far each row's loss lies above that of the model's own samples with such gaps."""
    readings, values = joint.encoding.cells(X)
    if joint not in _references:
        _references[joint] = _Reference.of(joint)
    return _references[joint].standardised(joint, readings, values)


def _losses(joint: Joint, readings: Readings, values: Floats, usual: Floats) -> Floats:
    """Return each kind of member's negative log-density on its own scale, as (rows, kinds).

    `usual` is each value's mean log-density within its level, which takes the units out.
    """
    within = _within_levels(joint, values) - usual * ~np.isnan(values)
    logs = [joint.log_members(readings)[:, 0] + within.sum(1)]
    for member in joint.shallow.gaussians:
        parts = joint.chunks(readings._replace(values=values), member.mixture.chunk)
        logs.append(torch.cat([joint.log_components(member, part).logsumexp(1) for part in parts]).numpy())
    return -np.stack(logs, 1)


def _within_levels(joint: Joint, values: Floats) -> Floats:
    found = np.zeros(values.shape)
    for column, cells in joint.encoding.parts:
        found[:, cells] = column.score(values[:, cells].ravel())[1].reshape(len(values), -1)
    return found
