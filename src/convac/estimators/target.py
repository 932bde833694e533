"""What a regressor predicts, and how its members' answers make one distribution."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import final

import numpy as np
import torch
from torch import Tensor

from convac.aliases import Floats
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.estimators.bayes import BayesRule
from convac.estimators.conditional import Conditional, GaussianTerms
from convac.estimators.shallow.members import GaussianMember, Shallow
from convac.estimators.shallow.scale import Scale
from convac.estimators.trends import HANDOVER, PROBES, Ranges, continued, trend_share
from convac.model.forest import Forest

LEAST_VARIANCE = 1e-12
LEAST_FOREST_VARIANCE = 1e-5
"""On the target's scale. A forest's sums are float32."""
_TAIL = 1e-3
"""As for a density's numbers. Moments and quantiles leave it out."""
_MOST_CALIBRATION, _CALIBRATED_COMPONENTS = 6.0, 96
_COVERAGES = torch.tensor([0.8, 0.9, 0.95], dtype=torch.float64)
_COVERAGE_WEIGHT, _SOFTNESS = 2.0, 0.1
"""A 90% interval that covers 93% costs 0.02 nats. Its ends are blurred by 0.1 deviations."""


@final
@dataclass(frozen=True, eq=False)
class Target:
    """The target's column, and the one scale on which all members see it."""

    column: Numbers
    scale: Scale
    calibration: Tensor = field(default_factory=lambda: torch.zeros(3, 2, dtype=torch.float64))
    """(3, 2) pairs (a, b), each giving a + b log(share of the cells present): the logs of the
    factors on the Gaussians' and the forest's spreads, and the log-odds of the forest's share."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    """The least and the most that the target can be."""

    def given(self, shallow: Shallow, readings: Readings, ranges: Ranges) -> Conditional:
        """Return the target's distribution in each row."""
        excess = ranges.excess(readings.values)
        found = self._of_members(shallow, readings.without(np.abs(excess) > HANDOVER))
        if not (outside := np.asarray(excess.any(1))).any():
            return found
        distance = np.abs(excess).max(1)
        probes = Readings(
            np.tile(readings.inputs[outside], (len(PROBES), 1)),
            ranges.probes(readings.values[outside], excess[outside]),
        )
        at_edge = self._of_members(shallow, probes.take(slice(outside.sum())))
        # A forest is flat at the edge, so the slope is the Gaussians' alone.
        means = self._of_members(dataclasses.replace(shallow, forests=()), probes).estimate("mean")
        trend = continued(at_edge, means.reshape(len(PROBES), -1, 1), distance[outside, None])
        rest = torch.from_numpy(1 - trend_share(distance))[:, None]
        terms = [each._replace(weights=each.weights * rest) for each in found.terms]
        return dataclasses.replace(found, terms=terms + [each.spread_to(outside) for each in trend])

    def _of_members(self, shallow: Shallow, readings: Readings) -> Conditional:
        kinds = [self.of_gaussians(shallow.gaussians, readings)]
        kinds += [self.of_forest(each, readings) for each in shallow.forests]
        return self.combined(kinds, log_seen(readings))

    def of_gaussians(self, members: Sequence[GaussianMember], readings: Readings) -> GaussianTerms:
        """Return the mean of the answers of members that share a view."""
        inputs = members[0].inputs(readings)
        answers = [each.mixture.regression(*inputs) for each in members]
        logs, means, variances = zip(*answers, strict=True)
        shares = torch.cat([each.softmax(1) for each in logs], 1) / len(members)
        deviations = (torch.cat(variances, 1) + LEAST_VARIANCE).sqrt()
        return GaussianTerms(shares, torch.cat(means, 1), deviations, self.scale)

    def of_forest(self, forest: Forest, readings: Readings) -> GaussianTerms:
        means, squares = forest(torch.from_numpy(readings.values)).mean(1, keepdim=True).unbind(2)
        deviations = (squares - means.square()).clamp(min=LEAST_FOREST_VARIANCE).sqrt()
        return GaussianTerms(torch.ones_like(means), means, deviations, self.scale)

    def combined(self, kinds: list[GaussianTerms], log_seen: Tensor) -> Conditional:
        """Calibrate and weigh the Gaussians' answer and, if there is one, the forest's."""
        *spreads, odds = (
            self.calibration[:, :1, None] + self.calibration[:, 1:, None] * log_seen[:, None]
        )
        shares = [(-odds).sigmoid(), odds.sigmoid()] if len(kinds) > 1 else [1.0]
        terms = []
        for (weights, means, deviations, _), spread, share in zip(
            kinds, spreads, shares, strict=False
        ):
            centre, factor = (weights * means).sum(1, keepdim=True), spread.exp()
            terms.append(
                GaussianTerms(
                    weights * share,
                    centre + (means - centre) * factor,
                    deviations * factor,
                    self.scale,
                )
            )
        chances = np.zeros((len(log_seen), self.column.levels))
        return Conditional(self.column, chances, terms, self.limits)

    def log_density(self, found: Conditional, y: Floats) -> Floats:
        """Return log p of each row's target. A little goes to a heavy tail, for outliers."""
        (mean, deviation), unit = found.moments(), self.column.unit
        scale = deviation.clip(min=unit or np.finfo(float).tiny)
        tail = np.log((unit or 1) / (math.pi * scale)) - 2 * np.log(np.hypot(1, (y - mean) / scale))
        logs = np.where(y == y.clip(*self.limits), self._log_of_terms(found, y), -np.inf)
        return np.asarray(np.logaddexp(logs + math.log1p(-_TAIL), tail + math.log(_TAIL)))

    def _log_of_terms(self, found: Conditional, y: Floats) -> Floats:
        """For a whole number, that is the mass around it."""
        if not (unit := self.column.unit):
            return found.log_density(y)
        logs, stretches = [], y[:, None] + np.array([-unit, unit]) / 2
        stretches[y <= self.limits[0], 0] = -np.inf  # what lies past a limit belongs to it
        stretches[y >= self.limits[1], 1] = np.inf
        for each in found.terms:
            ends = each.standardised(stretches)
            # By symmetry, take the lower tail, where the digits are.
            ends = ends.where(ends.sum(1, keepdim=True) < 0, -ends.flip(1))
            below, above = torch.special.log_ndtr(ends).unbind(1)
            logs.append(each.weights.log() + above + (-(below - above).expm1()).log())
        exact = torch.cat(logs, 1).logsumexp(1).numpy()
        return np.where(np.isfinite(exact), exact, found.log_density(y))  # too narrow a stretch

    def calibrated(
        self, kinds: list[GaussianTerms], log_seen: Tensor, y: Floats, weights: Floats, rounds: int
    ) -> tuple["Target", float]:
        """Return the target whose calibration suits some held-out answers best, and its loss."""
        from scipy.optimize import minimize  # slow to import

        values, shares = torch.from_numpy(y), torch.from_numpy(weights / weights.sum())
        z, is_full = self.scale(values)[:, None], log_seen >= log_seen.median()
        halves, kinds = (is_full, ~is_full), [*map(_heaviest, kinds)]

        @torch.enable_grad()
        def objective(flat: Floats) -> tuple[float, Floats]:
            calibration = torch.from_numpy(flat).view(3, 2).requires_grad_()
            terms = (
                dataclasses.replace(self, calibration=calibration).combined(kinds, log_seen).terms
            )
            weights, means, deviations = (
                torch.cat(each, 1) for each in zip(*(own[:3] for own in terms), strict=True)
            )
            offsets = (z - means) / deviations
            logs = (weights.clamp(min=1e-300) / deviations).log() - offsets.square() / 2
            below = (weights * torch.special.ndtr(offsets)).sum(1)
            loss = calibration.square().sum() / len(y) - logs.logsumexp(1) @ shares
            loss = loss + sum(_miscoverage(below[own], shares[own]) for own in halves if own.any())
            return loss.item(), torch.autograd.grad(loss, calibration)[0].numpy().ravel()

        bounds, options = [(-_MOST_CALIBRATION, _MOST_CALIBRATION)] * 6, {"maxiter": rounds}
        found = minimize(
            objective, np.zeros(6), jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        in_units = (
            self.scale.slopes(values) * (self.column.unit or 1) / math.sqrt(math.tau)
        ).log() @ shares
        return dataclasses.replace(
            self, calibration=torch.from_numpy(found.x).view(3, 2)
        ), found.fun - float(in_units)


def _heaviest(terms: GaussianTerms) -> GaussianTerms:
    """Keep each row's heaviest components, which hold nearly all of its weight."""
    weights, kept = terms.weights.topk(min(_CALIBRATED_COMPONENTS, terms.weights.shape[1]))
    means, deviations = terms.means.gather(1, kept), terms.deviations.gather(1, kept)
    return GaussianTerms(weights / weights.sum(1, keepdim=True), means, deviations, terms.scale)


def _miscoverage(below: Tensor, weights: Tensor) -> Tensor:
    """Return how far central intervals miss their coverage, given the chance below each target.

    The likelihood alone leaves them too wide where a few errors are large.
    """
    reach = torch.special.ndtri(0.5 + (below - 0.5).abs().clamp(max=0.499999))[:, None]
    inside = ((torch.special.ndtri(0.5 + _COVERAGES / 2) - reach) / _SOFTNESS).sigmoid()
    errors = weights @ inside / weights.sum() - _COVERAGES
    return torch.sum(_COVERAGE_WEIGHT * errors.square() / (_COVERAGES * (1 - _COVERAGES)))


def log_seen(readings: Readings) -> Tensor:
    values = torch.from_numpy(readings.values)
    return BayesRule.log_share(BayesRule.seen(values), values.shape[1])
