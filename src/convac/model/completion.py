"""The most probable way to fill in an input's missing values.

Unlike a marginal, this is NP-hard in a network with hidden states. Inputs with few completions
are enumerated; the rest are searched.
"""

import math
from typing import final

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from convac.model.mixture import Mixture, Models, Prior, average, require_possible
from convac.structure.checks import integer

_ROUNDS = 12
"""A search fills a row's gaps in about so many rounds, each a pass up and down the network."""
_CLIMBS = 100
"""The most steps of a climb. As a rule `_LEAST_STEP` ends it first."""
_LEAST_STEP = 1e-3
"""In standard deviations. A climb ends with a step shorter than this."""
_MOST_COMPLETIONS = 2**24
"""The limit on `exact_up_to`: each completion of each input is scored by the network."""


@torch.inference_mode(False)
@torch.no_grad()
def most_probable(
    model: Models, x: Tensor | ArrayLike, *, prior: Prior = None, exact_up_to: int = 1024
) -> Tensor:
    """Return `x` with its NaN replaced by the values that are most probable together.

    The result is exact for a discrete input with at most `exact_up_to` ways to complete it. Any
    other gets a good completion that may not be the best; for Gaussian features, a local peak of
    the density. `model` and `prior` are as for `posterior`.
    """
    limit = integer("exact_up_to", exact_up_to, most=_MOST_COMPLETIONS)
    mixture = Mixture(model, prior)
    x = mixture.read(x)
    patches = mixture.patches.cut(x).clone()
    require_possible(mixture.log_probability(patches))
    search = _Search(mixture)
    for rows in mixture.chunks(len(patches)):
        part = patches[rows]
        missing = part.isnan()
        completions = search.choices(part).double().prod(1)
        few, many = missing.flatten(1).any(1) & (completions <= limit), completions > limit
        if few.any():
            part[few] = search.enumerated(part[few])
        if many.any():
            part[many] = search.searched(part[many])
        if mixture.has_reals and all(family.is_smooth for family in mixture.families):
            search.climb(part, missing & (mixture.levels == 0))
    return mixture.patches.paste(patches, x.shape[1:])


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((1, 2), keepdim=True)


@final
class _Search:
    """Chooses each missing value among candidates: its categories, or its features' means."""

    def __init__(self, mixture: Mixture) -> None:
        self.mixture = mixture
        self.counts = mixture.levels
        if mixture.has_reals:
            features = sum(family.layout.features for family in mixture.families)
            self.counts = self.counts.where(self.counts > 0, features)
        numbers = torch.arange(int(self.counts.max()), device=mixture.device)[:, None, None]
        numbers = numbers.expand(-1, len(self.counts), mixture.patches.size)
        points = self._values(numbers, torch.full_like(numbers, math.nan, dtype=torch.float64))
        points = points.where(numbers < self.counts, math.inf)
        self.tables = [family.density(points) for family in mixture.families]

    def choices(self, patches: Tensor) -> Tensor:
        """Return how many candidates each value has, as (batch, N * D)."""
        return torch.where(patches.isnan(), self.counts, 1).flatten(1)

    def enumerated(self, patches: Tensor) -> Tensor:
        """Score every completion; the k-th reads k as digits, one for each missing value."""
        choices = self.choices(patches)
        strides = choices.cumprod(1) // choices

        def completion(rows: Tensor, numbers: Tensor) -> Tensor:
            return self._values(numbers[:, None] // strides[rows] % choices[rows], patches[rows])

        counts = choices.prod(1)
        ends = counts.cumsum(0)
        best = torch.zeros_like(counts)
        top = torch.full_like(counts, -math.inf, dtype=torch.float64)
        for chunk in self.mixture.chunks(int(ends[-1])):
            serial = torch.arange(chunk.start, chunk.stop, device=ends.device)
            rows = torch.searchsorted(ends, serial, right=True)
            numbers = serial - (ends - counts)[rows]
            scores = self.mixture.log_probability(completion(rows, numbers))
            wins = scores == top.scatter_reduce_(0, rows, scores, "amax")[rows]
            best.scatter_reduce_(0, rows[wins], numbers[wins], "amax", include_self=False)
        return completion(torch.arange(len(patches), device=best.device), best)

    def searched(self, patches: Tensor) -> Tensor:
        """Fill all gaps, then redo each half of them given the other, and keep any gain."""
        missing = patches.isnan()
        best = self._decimated(patches)
        odd = missing.flatten(1).cumsum(1).view_as(missing) % 2 == 1
        for half in odd, ~odd:
            other = self._decimated(best.masked_fill(missing & half, math.nan))
            gains = self.mixture.log_probability(other) > self.mixture.log_probability(best)
            best[gains] = other[gains]
        return best

    def climb(self, patches: Tensor, missing: Tensor) -> None:
        """Move the missing values uphill to a peak, by conjugate gradients.

        Each step goes to the top of EM's lower bound along its line, so none loses. That bound is
        a parabola, since the features are Gaussians.
        """
        (rows,) = missing.flatten(1).any(1).nonzero(as_tuple=True)
        points = patches[rows].double()
        direction = old_slope = torch.zeros_like(points)
        old_gain = torch.full_like(points[:, :1, :1], math.inf)
        for _ in range(_CLIMBS):
            if not len(rows):
                return
            gaps, bound = missing[rows], self.mixture.lower_bound(points)
            with torch.enable_grad():
                height = bound(start := points.clone().requires_grad_())
                slope = torch.autograd.grad(height.sum(), start)[0].where(gaps, 0)
            uphill = (slope / self._precision(points, gaps)).where(gaps, 0)
            momentum = (_dot(uphill, slope - old_slope) / old_gain).clamp(min=0)  # Polak, Ribiere
            direction = uphill + momentum * direction
            rise = _dot(slope, direction)
            curvature = 2 * (rise - (bound(points + direction) - height)[:, None, None])
            length = (rise / curvature).where(curvature > 0, 0)
            points = points + length * direction
            patches[rows] = points.to(patches.dtype)
            moving = (length * rise).flatten() > _LEAST_STEP**2
            rows, points, direction = rows[moving], points[moving], direction[moving]
            old_slope, old_gain = slope[moving], _dot(uphill, slope)[moving]

    def _precision(self, patches: Tensor, gaps: Tensor) -> Tensor:
        """Return the mean over the features of one over each gap's variance, as (batch, N, D)."""
        variance = self.mixture.moments(patches.masked_fill(gaps, math.nan))[1]
        return (torch.cat(self.mixture.responsibilities(patches), 2)[:, :, None] / variance).sum(3)

    def _decimated(self, patches: Tensor) -> Tensor:
        """Fix the values that are most certain, condition on them, and go on with the rest."""
        quota = patches.isnan().flatten(1).sum(1, keepdim=True) / _ROUNDS
        patches = patches.clone()
        while (unfinished := patches.isnan().flatten(1).any(1)).any():
            part = patches[unfinished]
            marginals = average(self.mixture.responsibilities(part), self.tables).flatten(1, 2)
            top, candidate = marginals.max(2)
            uncertainty = torch.where(part.isnan().flatten(1), -top / marginals.sum(2), math.inf)
            rank = uncertainty.argsort(dim=1, stable=True).argsort(1)
            values = self._values(candidate, part)
            together = values.where((rank < quota[unfinished]).view_as(part), part)
            # Values that are each possible may rule each other out; one alone is always possible.
            is_impossible = self.mixture.log_probability(together) == -math.inf
            together[is_impossible] = values.where((rank == 0).view_as(part), part)[is_impossible]
            patches[unfinished] = together
        return patches

    def _values(self, candidate: Tensor, patches: Tensor) -> Tensor:
        """Fill the gaps of (batch, N, D) patches, given the number of each value's candidate."""
        values = candidate.reshape(patches.shape)
        if self.mixture.has_reals:
            is_real, means = self.mixture.levels == 0, self.mixture.moments(patches)[0]
            chosen = means.take_along_dim((values * is_real)[..., None], 3)[..., 0]
            values = chosen.where(is_real, values)
        return values.to(patches.dtype).where(patches.isnan(), patches)
