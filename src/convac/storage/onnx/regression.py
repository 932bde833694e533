"""A regressor's mean and standard deviation, as ONNX nodes."""

import math
from dataclasses import replace

import numpy as np

from convac.data.columns.numbers import Numbers
from convac.estimators.conditional import NODE_WEIGHTS, NODES
from convac.estimators.shallow.members import Shallow
from convac.estimators.shallow.scale import Scale
from convac.estimators.target import LEAST_FOREST_VARIANCE, LEAST_VARIANCE, Target
from convac.estimators.trends import (
    HANDOVER,
    MOST_GROWTH,
    NOISE_DRIFT,
    PROBES,
    SLOPE_DRIFT,
    STRAIGHTER,
    TINY,
    TRUSTED,
    Ranges,
    trend_scales,
)
from convac.storage.onnx.algebras import Logs
from convac.storage.onnx.graph import Symbol, concatenate
from convac.storage.onnx.inputs import GraphInput
from convac.storage.onnx.shallow import components, expectations, interpolated


def target_moments(
    target: Target, shallow: Shallow, ranges: Ranges, given: GraphInput
) -> tuple[Symbol, Symbol]:
    """Return what `target.given(shallow, readings, ranges).moments()` does, each as (batch,)."""
    values, spans = given.values, ranges.highs - ranges.lows
    excess = (values - values.op("Max", ranges.lows).op("Min", ranges.highs)) / spans
    excess = ((values >= ranges.least) & ~(values > ranges.most)).choose(excess, 0.0)
    distance, is_far = excess.op("Abs").reduce("Max", 1, keep=True), excess.op("Abs") > HANDOVER
    near = given._replace(values=is_far.choose(math.nan, values))
    parts = [_nodes(target, target.scale, *each) for each in _terms(target, shallow, near)]

    # Only the rows outside are probed, and a first one so that there is always some.
    is_outside = distance.reshape(-1) > 0.0
    places = is_outside.cast(np.int64).op("CumSum", 0) * is_outside.cast(np.int64)

    def outside(rows: Symbol) -> Symbol:
        return rows.op("Compress", is_outside, axis=0).op("Pad", [1, 0, 0, 0])

    steps = outside(excess / distance).unsqueeze(0) * PROBES[:, None, None] + outside(excess)
    edge = given._replace(inputs=outside(given.inputs), values=outside(values - excess * spans))
    probes = given._replace(
        inputs=edge.inputs.op("Tile", [len(PROBES), 1]),
        values=(outside(values) - steps * spans).reshape(-1, len(spans)),
    )

    probed = _nodes(target, target.scale, *_terms(target, replace(shallow, forests=()), probes)[0])
    means = _moments(target, *probed)[0].reshape(len(PROBES), -1).transpose(1, 0)
    kinds = []
    for weights, *rest in _terms(target, shallow, edge):
        weight = weights.reduce("Sum", 1, keep=True)
        moments = _moments(target, *_nodes(target, target.scale, weights / weight, *rest))
        kinds.append([weight, *(each.unsqueeze(1) for each in moments)])
    weights, *at_edge = (concatenate(e, 1).op("Gather", places) for e in zip(*kinds, strict=True))
    fading = (distance * -1.0 + Numbers.HORIZON) / (Numbers.HORIZON - TRUSTED)
    share = (distance / HANDOVER).op("Min", fading).clip(0.0, 1.0)
    parts = [(shares * (share * -1.0 + 1.0), points) for shares, points in parts]
    trend = _continued(target, at_edge, means.op("Gather", places), distance)
    for (own, mean, deviation), scale in zip(trend, trend_scales(target.column), strict=True):
        is_used = own & (share > 0.0)
        term = (is_used.choose(each, 0.0) for each in (share * weights, mean, deviation))
        parts.append(_nodes(target, scale, *term))
    return _moments(target, *(concatenate(each, 1) for each in zip(*parts, strict=True)))


def _continued(
    target: Target, at_edge: list[Symbol], means: Symbol, distance: Symbol
) -> list[tuple[Symbol, Symbol, Symbol]]:
    """Return the terms of `trends.continued`: whether each is used, its mean and its deviation."""
    unit = target.column.magnitude
    edge, near, far = probed = [means.slice(1, at, at + 1) / unit for at in range(len(PROBES))]
    low, high = (each / unit for each in target.limits)
    start, noise = (each / unit for each in at_edge)
    is_positive = (means.reduce("Min", 1, keep=True).op("Min", start) > 0.0) & (
        target.column.bounds[0] >= 0
    )
    logs = [each.op("Max", TINY).op("Log") for each in probed]
    off_line, off_curve = edge - near * 2.0 + far, edge - (logs[1] * 2.0 - logs[2]).op("Exp")
    by_factors = is_positive & (off_curve.op("Abs") * STRAIGHTER < off_line.op("Abs"))

    steps = distance / PROBES[1]
    rise = by_factors.choose(logs[0] - logs[1], edge - near) * steps
    bend = by_factors.choose(logs[0] - logs[1] * 2.0 + logs[2], off_line) * steps * (steps + 1.0)
    growth = rise.clip(-MOST_GROWTH, MOST_GROWTH).op("Exp")
    mean = by_factors.choose(start * growth, start + rise).clip(low, high)
    drift = _hypot(bend / 2.0, rise * SLOPE_DRIFT) * by_factors.choose(mean, 1.0)
    noise = noise * by_factors.choose(mean / start.op("Max", TINY), 1.0)
    room = (mean - low).op("Min", mean * -1.0 + high)
    deviation = _hypot(noise, _hypot(drift, noise * steps * NOISE_DRIFT).op("Min", room))

    ratio = deviation / (positive := mean.op("Max", TINY))
    variance = (ratio * ratio + 1.0).op("Log")
    log_normal = by_factors, positive.op("Log") - variance / 2.0, variance.op("Sqrt")
    return [(~by_factors, mean, deviation), log_normal]


def _hypot(first: Symbol, second: Symbol) -> Symbol:
    return (first * first + second * second).op("Sqrt")


def _nodes(
    target: Target, scale: Scale, weights: Symbol, means: Symbol, deviations: Symbol
) -> tuple[Symbol, Symbol]:
    """Return the (batch, points) shares and values that stand for some terms in expectations."""
    z = (means.unsqueeze(2) + deviations.unsqueeze(2) * NODES).op("Flatten")
    (low, high), half = target.limits, target.column.unit / 2
    points = interpolated(z, scale.images, scale.knots)[0].clip(low - half, high + half)
    return (weights.unsqueeze(2) * NODE_WEIGHTS).op("Flatten"), points


def _moments(target: Target, shares: Symbol, points: Symbol) -> tuple[Symbol, Symbol]:
    mean, unit = (shares * points).reduce("Sum", 1), target.column.magnitude
    offsets = (points - mean.unsqueeze(1)) / unit
    deviation = (shares * offsets * offsets).reduce("Sum", 1).op("Sqrt") * unit
    return mean.clip(*target.limits), deviation


def _terms(target: Target, shallow: Shallow, given: GraphInput) -> list[list[Symbol]]:
    """Return each kind of member's calibrated weights, means and deviations: (batch, terms)."""
    seen = (~given.values.op("IsNaN")).cast().reduce("Sum", 1, keep=True)
    log_seen = ((seen + 1.0) / (given.description["shape"][1] + 1.0)).op("Log")
    spread, forest_spread, odds = (
        (log_seen * b + a).op("Exp") for a, b in target.calibration.tolist()
    )

    members = [components(each, given) for each in shallow.gaussians]
    weights = concatenate([Logs(each.logs).shares(1) for each in members], 1) / float(len(members))
    means = concatenate([each.means for each in members], 1)
    variances = concatenate([each.variances for each in members], 1) + LEAST_VARIANCE
    centre = (weights * means).reduce("Sum", 1, keep=True)
    means, deviations = (means - centre) * spread + centre, variances.op("Sqrt") * spread
    if not shallow.forests:
        return [[weights, means, deviations]]

    moments = expectations(shallow.forests[0], given.values)
    mean, square = moments.slice(1, 0, 1), moments.slice(1, 1, 2)
    deviation = (square - mean * mean).op("Max", LEAST_FOREST_VARIANCE).op("Sqrt")
    return [
        [weights / (odds + 1.0), means, deviations],
        [odds / (odds + 1.0), mean, deviation * forest_spread],
    ]
