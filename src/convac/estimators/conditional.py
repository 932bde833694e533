"""One column's distribution in each of some rows, given what else is known of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, final

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from convac.aliases import Floats, Mask
from convac.data.columns.column import Column
from convac.data.columns.numbers import Numbers
from convac.estimators.shallow.scale import Scale
from convac.estimators.special import ndtr, ndtri

NODES, NODE_WEIGHTS = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(8))
"""Gauss and Hermite's rule for an expectation under a standard normal."""
NODE_WEIGHTS /= NODE_WEIGHTS.sum()
_HALVINGS, _ROUGH_HALVINGS = 32, 14
"""Of the range, in the search for a quantile; and for one that only stands for its neighbours."""
_EXTENT, _IDLE = 6.0, 1e-9
"""Next to nothing lies so many deviations from a Gaussian's mean, or in one of this weight."""
LEAST_DEVIATION = 1e-12
"""Added to a Gaussian's deviation on its scale, so that one can always divide by it."""
_TINY = 1e-300
"""Added to chances that may all be zero, so that they can be normalised."""


class GaussianTerms(NamedTuple):
    """The terms of a mixture over one column: weighted Gaussians on its scale.

    Each tensor is (rows, components). A row's weights may sum to less than 1.
    """

    weights: Tensor
    means: Tensor
    deviations: Tensor
    scale: Scale

    @classmethod
    def stacked(cls, parts: Sequence["GaussianTerms"]) -> "GaussianTerms":
        """Return the rows of all the parts. Components that one lacks weigh nothing."""
        most = max(each.weights.shape[1] for each in parts)

        def joined(tensors: list[Tensor], fill: float) -> Tensor:
            return torch.cat(
                [functional.pad(t, (0, most - t.shape[1]), value=fill) for t in tensors]
            )

        return cls(
            joined([each.weights for each in parts], 0),
            joined([each.means for each in parts], 0),
            joined([each.deviations for each in parts], 1),
            parts[0].scale,
        )

    def at_nodes(self) -> Tensor:
        """Return (rows, components, nodes) values, over which `NODE_WEIGHTS` take expectations."""
        z = torch.addcmul(self.means[..., None], self.deviations[..., None], NODES)
        if self.scale.is_linear or not z.numel():
            return self.scale.inverse(z)
        # NumPy interpolates in a table of the inverse several times faster than the scale does.
        points = torch.cat([self.scale.images, torch.stack(z.aminmax())]).unique()
        return torch.from_numpy(np.interp(z.numpy(), points, self.scale.inverse(points)))

    def extent(self) -> Floats:
        """Return (2, rows) values between which lies all of the weight, to rounding."""
        reach, is_idle = _EXTENT * self.deviations, self.weights < _IDLE
        low = (self.means - reach).masked_fill(is_idle, math.inf).amin(1)
        high = (self.means + reach).masked_fill(is_idle, -math.inf).amax(1)
        return np.asarray(self.scale.inverse(torch.stack([low, high])).numpy())

    def spread_to(self, rows: Mask) -> "GaussianTerms":
        """Return the terms as those of the marked rows among more. The others weigh nothing."""
        tensors = torch.zeros(3, len(rows), self.weights.shape[1], dtype=self.weights.dtype)
        tensors[2] = 1
        tensors[:, torch.from_numpy(rows)] = torch.stack(self[:3])
        return GaussianTerms(tensors[0], tensors[1], tensors[2], self.scale)

    def below(self, points: Floats) -> Floats:
        """Return the weight that lies below each of (rows or 1, P) points."""
        # The normal distribution function, in place: (1 + erf(x / sqrt 2)) / 2.
        doubled = self.standardised(points).mul_(math.sqrt(0.5)).erf_().add_(1)
        return np.asarray((doubled.mul_(self.weights[:, None]).sum(2) / 2).numpy())

    def log_density(self, values: Floats) -> Tensor:
        """Return the log of the weighted density of a value in each row, in the column's units."""
        slopes = self.scale.slopes(torch.from_numpy(values))[:, None]
        peaks = (self.weights * slopes / self.deviations / math.sqrt(math.tau)).log()
        return (peaks - self.standardised(values[:, None])[:, 0].square() / 2).logsumexp(1)

    def standardised(self, values: Floats) -> Tensor:
        """Return how many deviations (rows or 1, P) values lie above each component's mean."""
        z = self.scale(torch.from_numpy(values))[..., None]
        return (z - self.means[:, None]).div_(self.deviations[:, None])


@final
@dataclass(frozen=True)
class Conditional:
    """A mixture of a column's levels, by (rows, levels) `chances`, and of Gaussians."""

    column: Column
    chances: Floats
    terms: Sequence[GaussianTerms] = ()
    limits: tuple[float, float] | None = None
    """What a number cannot pass, if that is not the training range. Either may be infinite."""
    is_censored: bool = True
    """Whether moments count what lies past a limit at it. Gaussians that were fitted to a column's
    own moments have those already."""

    def estimate(self, method: str) -> Floats:
        """Return the "mean" or the "median" of a number, or the likeliest category."""
        if not self.terms:
            return self.column.estimate(self.chances, method)
        if method == "mean":
            return self._mean(self._nodes()).clip(*self.limits or self._numbers.reach)
        return self.quantiles(np.array([0.5]))[:, 0]

    def uncertainty(self) -> Floats:
        """Return a number's standard deviation, or the chance that the likeliest level is wrong."""
        return self.moments()[1] if self.terms else self.column.uncertainty(self.chances)

    def moments(self) -> tuple[Floats, Floats]:
        """Return the mean, kept within its reach, and the standard deviation."""
        column, chances = self._numbers, self.chances + _TINY
        mean, unit = self._mean(nodes := self._nodes()), column.magnitude
        of_levels = np.hypot(column.estimate(chances, "mean") - mean, column.uncertainty(chances))
        of_terms = [(each - torch.from_numpy(mean)[:, None, None]) / unit for each in nodes]
        variance = self._average((of_levels / unit) ** 2, [each.square_() for each in of_terms])
        return mean.clip(*self.limits or column.reach), unit * np.sqrt(variance)

    def below(self, points: Floats) -> Floats:
        """Return the chance that a number lies below each of (rows or 1, P) points.

        What lies past the limits or the training range counts at the ends, as it does in samples.
        """
        total = np.zeros((len(self.chances), points.shape[1]))
        if self.chances.any():
            total += (self._numbers.below(points) @ self.chances[..., None])[..., 0]
        for each in self.terms:
            total += each.below(points)
        least, most = self.limits or training_range(self._numbers)
        return np.where(points <= least, 0, np.where(points > most, 1, total / self._mass[:, None]))

    def between(self, edges: Floats) -> Floats:
        """Return the chances of the P + 1 intervals that (rows or 1, P) rising edges make."""
        return np.diff(self.below(edges), prepend=0, append=1).clip(min=0)

    def over_levels(self) -> Floats:
        """Return the (rows, levels) chances of the column's levels."""
        if self.terms and isinstance(self.column, Numbers):
            return self.between(self.column.boundaries[None])
        return np.asarray(self.chances / self._mass[:, None])

    def on_levels(self) -> "Conditional":
        """Return it with the Gaussians' weight moved to levels, where a median needs no search."""
        edges = self._numbers.boundaries[None]
        parts = (
            np.diff(each.below(edges), prepend=0, append=each.weights.sum(1, keepdim=True).numpy())
            for each in self.terms
        )
        return Conditional(self.column, np.asarray(sum(parts, self.chances)).clip(min=0))

    def quantiles(self, shares: Floats, halvings: int = _HALVINGS) -> Floats:
        """Return (rows, shares) numbers, within the limits or the training range."""
        least, most = self._numbers.bounds
        if self.limits:
            of_levels = np.where(self.chances.any(1), [[least], [most]], [[np.inf], [-np.inf]])
            extents = np.stack([of_levels, *(each.extent() for each in self.terms)])[..., None]
            least, most = np.clip([extents[:, 0].min(0), extents[:, 1].max(0)], *self.limits)
        low, high = (np.full((len(self.chances), len(shares)), each) for each in (least, most))
        for _ in range(halvings):
            middle = low / 2 + high / 2
            is_below = self.below(middle) < shares
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return np.where(low > least, high, low)

    def log_density(self, values: Floats) -> Floats:
        """Return log p of a value in each row: a probability or a density, as in `Column.score`."""
        levels, within = self.column.score(values)
        own = self.chances[np.arange(len(values)), np.nan_to_num(levels).astype(int)]
        own = np.where(np.isnan(levels), 1, own)  # of an unseen category, `within` says all
        logs = [torch.from_numpy(own).log() + torch.from_numpy(within)]
        logs += [
            each.log_density(values) + math.log(self._numbers.unit or 1) for each in self.terms
        ]
        return np.asarray(torch.stack(logs).logsumexp(0).numpy() - np.log(self._mass))

    def outcomes(self, most_levels: int, quantiles: int) -> tuple[Floats, Floats]:
        """Return values that a measurement could give, and their chances: both (rows, outcomes).

        They are the likeliest categories, or all of a few numbers, or else quantiles.
        """
        column = self.column
        if not isinstance(column, Numbers):
            values = np.arange(column.levels, dtype=float)
        elif column.lows == column.highs and column.levels <= most_levels:
            values = np.array(column.lows)
        else:
            found = self._representatives(quantiles)
            return found, np.full(found.shape, 1 / quantiles)
        chances = self.over_levels() + _TINY
        likeliest = np.argsort(-chances)[:, :most_levels]
        chances = np.take_along_axis(chances, likeliest, 1)
        return values[likeliest], chances / chances.sum(1, keepdims=True)

    def _representatives(self, count: int) -> Floats:
        """Return (rows, count) equally likely numbers that stand for all those that are no codes.

        Evenly spaced quantiles would lack the tails' variance, so these are moved outward.
        """
        scores = ndtri((np.arange(count) + 0.5) / count)
        usual = replace(self, chances=(self.chances + _TINY) * self.column.fillable)
        found = usual.quantiles(ndtr(scores / scores.std()), _ROUGH_HALVINGS)
        unit = self._numbers.unit
        return np.round(found / unit) * unit if unit else found

    def _nodes(self) -> list[Tensor]:
        nodes = [each.at_nodes() for each in self.terms]
        if not (self.limits and self.is_censored):
            return nodes
        half = self._numbers.unit / 2  # a whole number stands for all that rounds to it
        return [each.clamp_(self.limits[0] - half, self.limits[1] + half) for each in nodes]

    def _mean(self, nodes: list[Tensor]) -> Floats:
        return self._average(self.column.estimate(self.chances + _TINY, "mean"), nodes)

    def _average(self, of_levels: Floats, at_nodes: list[Tensor]) -> Floats:
        """Average a figure for the levels that may be filled in, and one for each term's nodes."""
        mass = (self.chances + _TINY) @ self.column.fillable
        total = mass * of_levels
        for each, figures in zip(self.terms, at_nodes, strict=True):
            total += (each.weights * (figures @ NODE_WEIGHTS)).sum(1).numpy()
            mass += each.weights.sum(1).numpy()
        return np.asarray(total / mass)

    @property
    def _numbers(self) -> Numbers:
        assert isinstance(self.column, Numbers)
        return self.column

    @property
    def _mass(self) -> Floats:
        of_terms = sum(each.weights.sum(1).numpy() for each in self.terms)
        return np.asarray(self.chances.sum(1) + of_terms)


def training_range(column: Numbers) -> tuple[float, float]:
    """Return the column's `bounds`, widened to any codes such as -99999."""
    least, most = column.bounds
    return (
        column.lows[0] if column.outlying[0] else least,
        column.highs[-1] if column.outlying[-1] else most,
    )


def mixed(parts: list[Conditional], shares: Floats) -> Conditional:
    """Return the mixture of some conditionals, by (rows or 1, parts) shares."""
    if len(parts) == 1:
        return parts[0]
    pairs = [
        (part, share[:, None]) for part, share in zip(parts, shares.T, strict=True) if share.any()
    ]
    terms = [
        each._replace(weights=each.weights * torch.from_numpy(share))
        for part, share in pairs
        for each in part.terms
    ]
    return Conditional(
        parts[0].column, np.asarray(sum(part.chances * share for part, share in pairs)), terms
    )
