"""One column's distribution in each of some rows, given what else is known of them."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, final

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from convac.aliases import Floats
from convac.data.columns.column import Column
from convac.data.columns.numbers import Numbers
from convac.estimators.shallow.scale import Scale

NODES, NODE_WEIGHTS = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(8))
NODE_WEIGHTS /= NODE_WEIGHTS.sum()
"""Gauss and Hermite's rule for an expectation under a standard normal."""
_MOST_OUTCOMES, _QUANTILES = 16, 8
_HALVINGS = 32
"""Of the range, in the search for a quantile."""


class Bells(NamedTuple):
    """Weighted Gaussians on one column's scale. Each tensor is (rows, components)."""

    weights: Tensor
    means: Tensor
    deviations: Tensor
    scale: Scale

    @classmethod
    def stacked(cls, parts: Sequence["Bells"]) -> "Bells":
        """Return the rows of all the parts. Components that one lacks weigh nothing."""
        most = max(each.weights.shape[1] for each in parts)
        joined = [
            torch.cat([functional.pad(each, (0, most - each.shape[1]), value=fill) for each in own])
            for own, fill in zip(
                zip(*(each[:3] for each in parts), strict=True), (0, 0, 1), strict=True
            )
        ]
        return cls._make([*joined, parts[0].scale])

    def at_nodes(self) -> Tensor:
        """Return (rows, components, nodes) values, over which `NODE_WEIGHTS` take expectations."""
        return self.scale.inverse(self.means[..., None] + self.deviations[..., None] * NODES)

    def standardised(self, values: Floats) -> Tensor:
        z = self.scale(torch.from_numpy(values))[..., None]
        return (z - self.means[:, None]) / self.deviations[:, None]


@final
@dataclass(frozen=True)
class Conditional:
    """A mixture of a column's levels, by (rows, levels) `chances`, and of Gaussians."""

    column: Column
    chances: Floats
    bells: Sequence[Bells] = ()

    def estimate(self, method: str) -> Floats:
        """Return the "mean" or the "median" of a number, or the likeliest category."""
        if not self.bells:
            return self.column.estimate(self.chances, method)
        return self.moments()[0] if method == "mean" else self.quantiles(np.array([0.5]))[:, 0]

    def uncertainty(self) -> Floats:
        """Return a number's standard deviation, or the chance that the likeliest level is wrong."""
        return self.moments()[1] if self.bells else self.column.uncertainty(self.chances)

    def below(self, points: Floats) -> Floats:
        """Return the chance that a number lies below each of (rows or 1, P) points."""
        assert isinstance(self.column, Numbers)
        (low, high), total = self.column.bounds, np.zeros((len(self.chances), points.shape[1]))
        if self.chances.any():
            total += (self.column.below(points) @ self.chances[..., None])[..., 0]
        for each in self.bells:
            total += (torch.special.ndtr(each.standardised(points)) @ each.weights[..., None])[
                ..., 0
            ].numpy()
        # What lies beyond the training range counts at its ends, where samples have it too.
        return np.where(points <= low, 0, np.where(points > high, 1, total / self._mass[:, None]))

    def over_levels(self) -> Floats:
        """Return the (rows, levels) chances of the column's levels."""
        if not (self.bells and isinstance(self.column, Numbers)):
            return np.asarray(self.chances / self._mass[:, None])
        return np.diff(self.below(self.column.boundaries[None]), prepend=0, append=1)

    def outcomes(self) -> tuple[Floats, Floats]:
        """Return a few values that a measurement could give, and their chances: (rows, outcomes).

        They are the likeliest levels of a column that has few, or else evenly spaced quantiles.
        """
        column, points = self.column, self.column.values_in(np.arange(self.column.levels), None)
        if not isinstance(column, Numbers) or (
            np.array_equal(column.lows, column.highs) and column.levels <= _MOST_OUTCOMES
        ):
            chances = self.over_levels() * column.fillable
            likeliest = np.argsort(-chances)[:, : min(_MOST_OUTCOMES, column.fillable.sum())]
            chances = np.take_along_axis(chances, likeliest, 1) + 1e-300
            return np.nan_to_num(points)[likeliest], chances / chances.sum(1, keepdims=True)
        weights, values = (
            [torch.from_numpy(self.chances * column.fillable)],
            [torch.tensor(points).expand(self.chances.shape)],
        )
        for each, side in itertools.product(self.bells, (-1.22, 0, 1.22)):  # a third of it at each
            weights.append(each.weights / 3)
            values.append(each.scale.inverse(each.means + side * each.deviations))
        ordered, order = torch.cat(values, 1).sort(1)
        below = torch.cat(weights, 1).gather(1, order).cumsum(1)
        shares = (torch.arange(_QUANTILES) + 0.5) / _QUANTILES * below[:, -1:]
        found = ordered.gather(1, torch.searchsorted(below, shares)).numpy().clip(*column.bounds)
        return found, np.full(found.shape, 1 / _QUANTILES)

    def quantiles(self, shares: Floats) -> Floats:
        """Return (rows, shares) numbers, within the training range."""
        assert isinstance(self.column, Numbers)
        low, high = (np.full((len(self.chances), len(shares)), each) for each in self.column.bounds)
        for _ in range(_HALVINGS):
            middle = low / 2 + high / 2
            is_below = self.below(middle) < shares
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return np.where(low > self.column.bounds[0], high, low)

    def log_density(self, values: Floats) -> Floats:
        """Return log p of a value in each row: a probability or a density, as in `Column.score`."""
        levels, within = self.column.score(values)
        own = self.chances[np.arange(len(values)), np.nan_to_num(levels).astype(int)]
        logs = [
            torch.from_numpy(np.where(np.isnan(levels), 1, own)).log() + torch.from_numpy(within)
        ]
        for each in self.bells:
            slopes = each.scale.slopes(torch.from_numpy(values)) * (
                getattr(self.column, "unit", 0) or 1
            )
            peaks = (each.weights * slopes[:, None] / each.deviations / math.sqrt(math.tau)).log()
            logs.append(
                (peaks - each.standardised(values[:, None])[:, 0].square() / 2).logsumexp(1)
            )
        return np.asarray(torch.stack(logs).logsumexp(0).numpy() - np.log(self._mass))

    @property
    def _mass(self) -> Floats:
        return np.asarray(
            self.chances.sum(1) + sum(each.weights.sum(1).numpy() for each in self.bells)
        )

    def moments(self) -> tuple[Floats, Floats]:
        """Return the mean, kept within its reach, and the standard deviation."""
        column = self.column
        assert isinstance(column, Numbers)
        chances = self.chances + 1e-300
        shares = [(chances @ column.fillable)[:, None]]
        means, spreads = [column.estimate(chances, "mean")[:, None]], column.uncertainty(chances)
        for each in self.bells:
            shares.append((each.weights[..., None] * NODE_WEIGHTS).flatten(1).numpy())
            means.append(each.at_nodes().flatten(1).numpy())
        weights, points = np.concatenate(shares, 1), np.concatenate(means, 1)
        weights /= weights.sum(1, keepdims=True)
        mean, unit = np.einsum("rk,rk->r", weights, points), np.abs(column.bounds).max() or 1
        offsets = (points - mean[:, None]) / unit  # keeps squares finite
        variance = (
            np.einsum("rk,rk,rk->r", weights, offsets, offsets)
            + weights[:, 0] * (spreads / unit) ** 2
        )
        return mean.clip(*column.reach), unit * np.sqrt(variance)
