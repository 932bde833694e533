"""A number's distribution in a row outside the training range: the trend at the edge goes on.

Distances are in training ranges. The number's mean is probed at the edge and at two points inward
of it, on the line from the row. The first two give the slope, and the third how much the trend
bends, which is how little a straight continuation can be trusted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import final

import numpy as np
import torch

from convac.aliases import Floats, Mask
from convac.data.columns.column import Column
from convac.data.columns.numbers import Numbers
from convac.estimators.conditional import Conditional, GaussianTerms
from convac.estimators.shallow.scale import Scale

PROBES = np.array([0, 0.25, 0.5])
"""How far inside the edge. Nearer ones would measure noise, and farther ones another regime."""
HANDOVER = 0.05
"""Over this distance the trend takes over from the members, which saw nothing there."""
TRUSTED = 3.0
"""From here to a column's `horizon`, a value is ever more likely a mistake, and integrated out."""
SLOPE_DRIFT, NOISE_DRIFT = 0.2, 0.125
"""Even a straight trend may turn: by this share of its slope, and of the noise for each probe."""
STRAIGHTER = 2.0
"""A trend goes on by factors if its logarithm bends so many times less."""
MOST_GROWTH = 20.0
"""The logarithm of the largest such factor."""
TINY = 1e-30
_LOG_STEP = 0.05
"""Between the knots of the logarithmic scale, which is then right to 0.03%."""


@final
@dataclass(frozen=True, eq=False)
class Ranges:
    """Each leaf's training range and `horizon`. Categories and constants are never outside."""

    lows: Floats
    highs: Floats
    least: Floats
    most: Floats

    @classmethod
    def of(cls, columns: Sequence[Column]) -> "Ranges":
        ends = [
            (*each.bounds, *each.horizon)
            if isinstance(each, Numbers) and each.bounds[0] < each.bounds[1]
            else (0, 1, 0, 1)
            for each in columns
        ]
        return cls(*np.array(ends, float).T)

    def excess(self, values: Floats) -> Floats:
        """Return how far (rows, leaves) values lie above or below. Gaps and codes have 0."""
        outside = (values - values.clip(self.lows, self.highs)) / (self.highs - self.lows)
        return np.where((values >= self.least) & (values <= self.most), outside, 0)

    def probes(self, values: Floats, excess: Floats) -> Floats:
        """Return the (probes * rows, leaves) values at which the trend of some rows is measured."""
        steps = excess + PROBES[:, None, None] * excess / np.abs(excess).max(1, keepdims=True)
        return np.concatenate([*(values - steps * (self.highs - self.lows))])


def trend_share(distance: Floats) -> Floats:
    """Return the weight of the trend in a row's answer."""
    fading = (Numbers.HORIZON - distance) / (Numbers.HORIZON - TRUSTED)
    return np.asarray(np.minimum(distance / HANDOVER, fading).clip(0, 1))


def trend_scales(column: Numbers) -> tuple[Scale, Scale]:
    """Return a linear and a logarithmic scale, both of the target over its `magnitude`."""
    logs = torch.arange(-2 * MOST_GROWTH, 2 * MOST_GROWTH, _LOG_STEP, dtype=torch.float64)
    line = torch.tensor([0.0, 1.0], dtype=torch.float64)
    return Scale(line * column.magnitude, line), Scale(logs.exp() * column.magnitude, logs)


@final
@dataclass(frozen=True, eq=False)
class Trend:
    """How some answers change from the edge to their rows, in units of the column's `magnitude`."""

    column: Numbers
    limits: tuple[float, float]
    start: Floats
    """The mean at the edge."""
    mean: Floats
    noise: Floats
    drift: Floats
    """The standard deviation that the trend's own uncertainty adds to the noise."""
    by_factors: Mask

    @classmethod
    def of(
        cls,
        column: Numbers,
        limits: tuple[float, float],
        moments: Floats,
        means: Floats,
        distance: Floats,
    ) -> "Trend":
        """Carry the (2, ...) mean and deviation at the edge on along the (probes, ...) `means`."""
        (start, noise), unit = moments / column.magnitude, column.magnitude
        (edge, near, far), (low, high) = means / unit, np.array(limits) / unit
        is_positive = (means > 0).all(0) & (start > 0) & (column.bounds[0] >= 0)
        logs = np.log(np.maximum([edge, near, far], TINY))
        off_line, off_curve = edge - near * 2 + far, edge - np.exp(logs[1] * 2 - logs[2])
        by_factors = is_positive & (np.abs(off_curve) * STRAIGHTER < np.abs(off_line))

        steps = distance / PROBES[1]
        rise = np.where(by_factors, logs[0] - logs[1], edge - near) * steps
        bend = (
            np.where(by_factors, logs[0] - logs[1] * 2 + logs[2], off_line)
            * steps
            * (steps + 1)
            / 2
        )
        growth = np.where(by_factors, np.exp(rise.clip(-MOST_GROWTH, MOST_GROWTH)), 1)
        mean = np.where(by_factors, start * growth, start + rise).clip(low, high)
        drift = np.hypot(bend, rise * SLOPE_DRIFT) * np.where(by_factors, mean, 1)
        noise = noise * np.where(by_factors, mean / start.clip(min=TINY), 1)
        # A spread wider than the room up to a limit would push the mean away from that limit.
        room = np.minimum(mean - low, high - mean)
        drift = np.minimum(np.hypot(drift, noise * steps * NOISE_DRIFT), room)
        return cls(column, limits, start, mean, noise, drift, by_factors)

    def moved(self, at_edge: Floats, score: float | None = None) -> Floats:
        """Move values from the edge to their rows; with a `score`, by so many drifts too."""
        values, mean = at_edge / self.column.magnitude, self.mean.clip(min=TINY)
        added = values + self.mean - self.start
        scaled = values * mean / self.start.clip(min=TINY)
        if score is not None:
            variance = np.log1p((self.drift / mean) ** 2)
            added += score * self.drift
            scaled *= np.exp(score * np.sqrt(variance) - variance / 2)
        found = np.where(self.by_factors, scaled, added) * self.column.magnitude
        return np.asarray(found.clip(*self.limits))

    def deviation(self) -> Floats:
        """Return the standard deviation in the column's own units."""
        return np.asarray(np.hypot(self.noise, self.drift) * self.column.magnitude)


def continued(at_edge: Conditional, means: Floats, distance: Floats) -> list[GaussianTerms]:
    """Carry each kind of member's answer on along the (probes, rows, 1) `means`.

    Return normal and log-normal terms, which together have each row's `trend_share`.
    """
    column, limits = at_edge.column, at_edge.limits
    assert isinstance(column, Numbers)
    assert limits
    weights = np.stack([each.weights.sum(1).numpy() for each in at_edge.terms], 1)
    moments = [replace(at_edge, terms=[each]).moments() for each in at_edge.terms]
    trend = Trend.of(column, limits, np.stack(moments, 2), means, distance)
    mean, by_factors = trend.mean, trend.by_factors
    deviation = np.hypot(trend.noise, trend.drift) + TINY

    variance = np.log1p((deviation / mean.clip(min=TINY)) ** 2) + TINY
    normal = ~by_factors, mean, deviation
    log_normal = by_factors, np.log(mean.clip(min=TINY)) - variance / 2, np.sqrt(variance)
    shares = weights * trend_share(distance)
    return [
        GaussianTerms._make([*torch.from_numpy(np.stack([own * shares, *rest])), scale])
        for (own, *rest), scale in zip((normal, log_normal), trend_scales(column), strict=True)
    ]
