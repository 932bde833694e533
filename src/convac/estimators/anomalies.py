"""Odd rows, and the odd cells in them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import torch

from convac.aliases import Floats
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.data.encodings.table import TableEncoding
from convac.engine.cpu.threads import torch_on_one_thread
from convac.estimators.conditional import Conditional
from convac.estimators.drawing import new_rows
from convac.estimators.joint import Joint
from convac.estimators.shallow.members import GaussianMember
from convac.estimators.special import logsumexp
from convac.estimators.usual_losses import UsualLosses

ODD = 8.0
"""In nats: that of four standard deviations, or of a category with a chance of 1 in 3,000."""
_ORDINARY_VALUES, _ORDINARY_ROWS = 2**17, (256, 4096)
_HIDDEN = -0.25, 1.0
"""The range of the share hidden in an ordinary row: a fifth of them stay as they are."""
_FROM_SAMPLES: WeakKeyDictionary[Joint, UsualLosses] = WeakKeyDictionary()
"""For models that were fitted without their usual losses, such as those of images."""


@torch_on_one_thread()
def surprises(joint: Joint, X: Any) -> tuple[Floats, Floats]:
    """Return the (rows, inputs) cells' surprises and expected values, with NaN for a gap."""
    readings, values = joint.encoding.cells(X)
    present, results = ~np.isnan(values), np.full((2, *values.shape), np.nan)
    for cells, rows, given in joint.exact_conditionals(readings, present):
        own, block = present[rows, cells], results[:, rows, cells]
        block[:, own] = _surprise(given, values[rows, cells][own]), given.estimate("mean")
        results[:, rows, cells] = block
    return results[0], results[1]


def _surprise(given: Conditional, values: Floats) -> Floats:
    """Return minus the log-probability; a density is measured against that of a Gaussian's peak."""
    logs = given.log_density(values)
    if isinstance(column := given.column, Numbers):
        width = math.sqrt(math.tau) * given.uncertainty()
        if column.unit:
            logs += np.log((width / column.unit).clip(min=1))
        else:
            has_mass = np.isin(values, np.array(column.lows)[np.equal(column.lows, column.highs)])
            logs += np.log(np.where(has_mass, 1, width + np.finfo(float).tiny))
    return np.asarray((-logs).clip(min=0))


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


@torch_on_one_thread()
def anomaly_scores(joint: Joint, X: Any) -> Floats:
    """Return by how many deviations each row's loss exceeds that of ordinary rows with its gaps."""
    if not (usual := joint.usual_losses or _FROM_SAMPLES.get(joint)):
        usual = _FROM_SAMPLES[joint] = usual_losses(joint)
    readings, within = joint.encoding.score(X, None)
    present = ~np.isnan(joint.encoding.cells(X)[1])
    losses = _losses(joint, usual.mixtures, readings, within)
    return np.asarray(usual.standardised(losses, present).mean(1))


def usual_losses(
    joint: Joint, rows: Floats | None = None, mixtures: tuple[GaussianMember, ...] = ()
) -> UsualLosses:
    """Measure ordinary rows with some cells hidden: samples, and as many of a table's own rows.

    A model is smoother than its data, so its samples are less likely than new rows are, and its
    training rows are more so. Together they come close.
    """
    random, size = np.random.default_rng(0), math.prod(joint.encoding.shape)
    count = int(np.clip(_ORDINARY_VALUES // size, *_ORDINARY_ROWS))
    scoring = replace(joint, shallow=replace(joint.shallow, pictures=()))  # those have no part here
    values = new_rows(scoring, count if rows is None else count // 2, random)[0].values
    if rows is not None:
        values = np.vstack([values, random.choice(rows, count // 2)])
    values[random.random(values.shape) < random.uniform(*_HIDDEN, (len(values), 1))] = np.nan
    levels, within = np.zeros((2, *values.shape))
    for column, cells in joint.encoding.parts:
        own = column.score(values[:, cells].ravel())
        levels[:, cells], within[:, cells] = np.reshape(own, (2, len(values), -1))
    inputs = levels.astype(np.float32).reshape(-1, *joint.encoding.shape)
    losses = _losses(joint, mixtures, Readings(inputs, values), within.sum(1))
    present = ~np.isnan(values)
    by_cell = np.zeros((size, losses.shape[1]))
    by_cell[:, 0] = -within.sum(0) / present.sum(0).clip(min=1)
    return replace(UsualLosses.of(losses, present, by_cell), mixtures=mixtures)


def _losses(
    joint: Joint, mixtures: Sequence[GaussianMember], readings: Readings, within: Floats
) -> Floats:
    """Return the negative log-likelihoods of the model and some mixtures: (rows, kinds)."""
    logs = [logsumexp(joint.log_members(readings), 1) + within]
    for member in mixtures:
        parts = joint.chunks(readings, member.mixture.chunk)
        logs.append(
            torch.cat(
                [member.log_components(x, joint.log_prior).logsumexp(1) for x in parts]
            ).numpy()
        )
    return -np.stack(logs, 1)
