"""The scales on which Gaussians see numbers: piecewise-linear maps, one for each column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

import numpy as np
import torch
from torch import Tensor

from convac.aliases import Floats
from convac.data.columns.numbers import Numbers
from convac.estimators.special import ndtri

_MOST_KNOTS = 16
_RANGE = 8
"""A linear scale's unit is the standard deviation, or the range over this if that is more. Else a
column that is almost always the same would make its few other values outliers."""
FARTHEST = 1e6
"""No value maps farther out than this, so that its square stays finite in any sum."""
_ROOT = 4

Knots = tuple[Floats, Floats]
"""Rising values, and what they map to."""


@final
@dataclass(frozen=True, eq=False)
class Scale:
    """Maps (batch, D) values through (D, K) knots, and goes straight on beyond the last ones."""

    knots: Tensor
    images: Tensor

    @classmethod
    def of(cls, columns: Sequence[Knots]) -> "Scale":
        """Join the columns' knots. A shorter list is continued along its last segment."""
        count = max(len(knots) for knots, _ in columns)

        def padded(points: Floats) -> Floats:
            steps = np.arange(1, count - len(points) + 1)
            return np.append(points, points[-1] + (points[-1] - points[-2]) * steps)

        return cls(
            *(
                torch.from_numpy(np.stack([*map(padded, part)]))
                for part in zip(*columns, strict=True)
            )
        )

    def __call__(self, values: Tensor) -> Tensor:
        return _interpolated(values, self.knots, self.images)[0].clamp(-FARTHEST, FARTHEST)

    @property
    def is_linear(self) -> bool:
        return self.knots.shape[-1] == 2

    def inverse(self, z: Tensor) -> Tensor:
        return _interpolated(z, self.images, self.knots)[0]

    def slopes(self, values: Tensor) -> Tensor:
        return _interpolated(values, self.knots, self.images)[1]

    def column(self, at: int) -> "Scale":
        """Return one column's scale, which takes values of any shape."""
        return Scale(self.knots[at], self.images[at])


def _interpolated(points: Tensor, knots: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the images of (batch, D) points, or of any points under one column, and the slopes."""
    slopes = images.diff() / knots.diff()
    if knots.shape[-1] == 2:
        slope = slopes[..., 0]
        return (points - knots[..., 0]) * slope + images[..., 0], slope.expand_as(points)
    flat = points.T if knots.ndim > 1 else points.flatten()
    segment = torch.searchsorted(knots[..., 1:-1].contiguous(), flat.contiguous())
    slope = slopes.gather(-1, segment)
    mapped = (flat - knots.gather(-1, segment)) * slope + images.gather(-1, segment)
    return (
        (mapped.T, slope.T) if knots.ndim > 1 else (mapped.view_as(points), slope.view_as(points))
    )


def linear_knots(column: Numbers, counts: Floats) -> Knots:
    """Standardise a column, given how many rows each of its levels has."""
    shares, used = counts[None] + 1e-9, np.flatnonzero(column.fillable)
    mean, span = column.estimate(shares, "mean")[0], column.highs[used[-1]] - column.lows[used[0]]
    unit = max(column.uncertainty(shares)[0], span / _RANGE) or max(abs(mean), 1)
    return np.array([mean, mean + unit]), np.array([0.0, 1.0])


def normal_knots(column: Numbers, counts: Floats) -> Knots:
    """Map a column to normal scores, so that neither skew nor far groups matter."""
    used = np.flatnonzero(column.fillable)
    mass = counts[used] + 0.5
    edges = ndtri(np.r_[0, mass.cumsum()[:-1], mass.sum()] / mass.sum())
    scores = -np.diff(np.exp(-(edges**2) / 2)) / np.sqrt(2 * np.pi) * mass.sum() / mass
    kept = np.unique(
        np.searchsorted(scores, np.linspace(scores[0], scores[-1], _MOST_KNOTS - 2)).clip(
            max=len(used) - 1
        )
    )
    ends = ndtri(np.array([0.5, mass.sum() - 0.5]) / mass.sum())
    knots = np.r_[np.array(column.means)[used[kept]], column.lows[used[0]], column.highs[used[-1]]]
    images = np.r_[scores[kept], min(ends[0], scores[0] - 0.5), max(ends[1], scores[-1] + 0.5)]
    knots, first = np.unique(knots, return_index=True)
    return (knots, np.sort(images[first])) if len(knots) > 2 else linear_knots(column, counts)


def root_knots(column: Numbers, counts: Floats) -> Knots:
    """Map a value to a root of its distance from the least: a smooth scale for a long tail."""
    (low, high), roots = column.bounds, np.linspace(0.1, 1, 3 * _MOST_KNOTS)
    knots = low + (high - low) * (roots**_ROOT - roots[0] ** _ROOT)
    at_levels = np.interp(np.nan_to_num(column.means), knots, roots)
    mean = np.average(at_levels, weights=counts)
    spread = np.sqrt(np.average((at_levels - mean) ** 2, weights=counts))
    return (
        (knots, (roots - mean) / spread)
        if spread > 0 and np.diff(knots).all()
        else linear_knots(column, counts)
    )
