"""Fills in rows that lie outside the training ranges: the trend at the edge goes on.

Such a row is filled at the edge, and then its numbers move as a regressor's answer would. So its
draws keep their shape, and their relations to each other.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from convac.aliases import Floats, Mask
from convac.data.columns.column import Column
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.estimators.conditional import Conditional
from convac.estimators.fill_ranges import FillRanges, follows_trends, narrowed_ranges
from convac.estimators.joint import Joint
from convac.estimators.limits import fill_limits
from convac.estimators.trends import HANDOVER, PROBES, Ranges, Trend, trend_share

_CHECKED_VALUES, _CHECKED_ROWS = 2**17, (256, 2048)
_TURNS = 8
"""To measure a column's noise, each checked row hides one column in so many."""


def fill_ranges(joint: Joint, readings: Readings, seed: int) -> FillRanges:
    """Find each column's limits and ranges in the training rows."""
    values, columns = readings.values, joint.columns
    count = int(np.clip(_CHECKED_VALUES // len(columns), *_CHECKED_ROWS))
    turns, order = min(len(columns), _TURNS), np.random.default_rng(seed).permutation(len(values))
    checked = readings.take(np.tile(order[: count // turns], turns))
    turn = np.arange(len(checked.values)) * turns // len(checked.values)
    hidden = np.arange(len(columns)) % turns == turn[:, None]
    hidden &= ~np.isnan(checked.values) & [*map(follows_trends, columns)]
    means = joint.summaries(checked.without(hidden), _mean, hidden)
    gaps, limits = np.isnan(checked.values).sum(1), np.tile([-np.inf, np.inf], (len(columns), 1))
    for leaf, column in enumerate(columns):
        if follows_trends(column):
            own, y = hidden[:, leaf] & _is_real(column, checked.values[:, leaf]), values[:, leaf]
            own &= gaps <= np.median(gaps[own] if own.any() else 0)  # more would pass for noise
            held = checked.values[own, leaf]
            limits[leaf] = fill_limits(column, y[_is_real(column, y)], held, means[own, leaf])
        elif isinstance(column, Numbers):
            limits[leaf] = column.bounds
    return FillRanges(torch.from_numpy(limits).nan_to_num(), narrowed_ranges(columns, values))


def trusted(joint: Joint, readings: Readings) -> tuple[Floats, Mask]:
    """Return the chance that each row's far values are no mistakes, and which values those are."""
    if not joint.fill_ranges:
        return np.ones(len(readings.inputs)), np.zeros((len(readings.inputs), 1), bool)
    excess = np.abs(joint.ranges.excess(readings.values))
    return trend_share(excess.max(1).clip(min=HANDOVER)), excess > HANDOVER


def extrapolated(
    joint: Joint,
    readings: Readings,
    answer: Callable[[Joint, Readings], Floats],
    moved: Callable[[Trend, Floats], Floats],
    are_draws: bool = False,
) -> Floats:
    """Return the members' (rows, leaves) `answer`, `moved` along its trend where they saw nothing.

    Draws that are made at different edges are made in turn, each given the earlier ones.
    """
    found = answer(joint, readings)
    if not joint.fill_ranges:
        return found
    groups = [*joint.fill_ranges.outside(joint.ranges, readings.values)]
    for gaps, _ in groups:
        found[gaps] = np.nan
    for gaps, ranges in groups:
        rows = np.flatnonzero(gaps.any(1))
        given, gaps = readings.take(rows), gaps[rows]
        if are_draws:
            values = np.where(np.isnan(given.values), found[rows], given.values)
            given = _with_values(joint.columns, given, values)
        edge, trends = _trends(smooth := _smooth_members(joint), given, gaps, ranges)
        at_edge = answer(smooth, edge)
        for leaf, trend in trends.items():
            at_edge[gaps[:, leaf], leaf] = moved(trend, at_edge[gaps[:, leaf], leaf])
        found[rows] = np.where(gaps, at_edge, found[rows])
    return found


def _trends(
    joint: Joint, readings: Readings, gaps: Mask, ranges: Ranges
) -> tuple[Readings, dict[int, Trend]]:
    """Return the rows as they are at the edge, and for each leaf the trend in its `gaps`."""
    excess, count = ranges.excess(readings.values), len(gaps)
    repeated = readings.take(np.tile(np.arange(count), len(PROBES)))
    probes = _with_values(joint.columns, repeated, ranges.probes(readings.values, excess))
    edge, gaps = probes.take(slice(count)), gaps & [*map(follows_trends, joint.columns)]
    start, noise = (joint.summaries(edge, each, gaps) for each in (_mean, Conditional.uncertainty))
    means = joint.summaries(probes, _mean, np.tile(gaps, (len(PROBES), 1)))
    means, distance, trends = means.reshape(len(PROBES), count, -1), np.abs(excess).max(1), {}
    for leaf in np.flatnonzero(gaps.any(0)).tolist():
        column, limits, own = joint.columns[leaf], joint.limits(leaf), gaps[:, leaf]
        assert isinstance(column, Numbers)
        assert limits
        moments = np.stack([start[own, leaf], noise[own, leaf]])
        trends[leaf] = Trend.of(column, limits, moments, means[:, own, leaf], distance[own])
    return edge, trends


def _smooth_members(joint: Joint) -> Joint:
    """Return the model with its Gaussians alone, if it has any: bins are flat at an edge.

    The one that draws was chosen for keeping relations, so it answers for the numbers that it sees.
    """
    if not (shallow := joint.shallow).gaussians:
        return joint
    kinds = torch.arange(len(shallow.weights))
    weights = (shallow.fill_weights * (kinds > 0)).expand(len(joint.columns), -1).clone()
    if best := int(shallow.draw_weights.argmax()):
        weights[shallow.gaussians[best - 1].view.smooth] = (kinds == best).double()
    shallow = replace(shallow, fill_weights=weights / weights.sum(1, keepdim=True))
    return replace(joint, models=[], shallow=shallow)


def _with_values(columns: Sequence[Column], readings: Readings, values: Floats) -> Readings:
    inputs, changed = readings.inputs.copy(), (values != readings.values) & ~np.isnan(values)
    for leaf in np.flatnonzero(changed.any(0)).tolist():
        inputs[changed[:, leaf], leaf] = columns[leaf].score(values[changed[:, leaf], leaf])[0]
    return Readings(inputs, values)


def _is_real(column: Numbers, values: Floats) -> Mask:
    """Mark the values that are neither gaps nor codes."""
    return np.asarray(~np.isnan(values) & column.fillable[column.nearest_levels(values)])


def _mean(found: Conditional) -> Floats:
    return found.estimate("mean")
