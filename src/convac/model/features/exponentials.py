"""Exponentials of a patch, or of its distance from a centre. Parameters are (N, D, M)."""

import math
from typing import final

import numpy as np
import torch
from torch import Tensor, nn

from convac.engine.leaves import Leaves, LogFeatures, refuse
from convac.engine.scaled import Scaled
from convac.engine.transforms import may_hold, slice_by_slice
from convac.model.features.family import Density, FeatureLayout, Representation, observed, pairs

_SERIES_BELOW = 1e-2
"""For a smaller rate, two terms of a series are exact, where the closed form loses digits."""


@final
class Exponential(Representation):
    """exp(rate . x). Marginals and inner products are integrals over [0, 1] in each value."""

    def __init__(self, layout: FeatureLayout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout)
        self.rate = nn.Parameter(torch.randn(layout.shape(), generator=generator))

    def forward(self, patches: Tensor) -> Leaves:
        values, missing = observed(patches)
        incomplete = missing.flatten(1).any(1)[:, None, None]
        remedy = "exponential features integrate missing values over [0, 1]; scale inputs to that"
        refuse(patches, incomplete & ((patches < 0) | (patches > 1)), remedy)
        return LogFeatures(torch.where(missing, _log_exprel(self.rate), self.rate * values).sum(2))

    def gram(self) -> Scaled:
        first, second = pairs(self.rate)
        return Scaled.exp(_log_exprel(first + second).sum(1))


@final
class Laplace(Density):
    """Densities on the real line in each value: exp(-|x - centre|_1 / scale), normalised."""

    is_smooth = False

    def __init__(self, layout: FeatureLayout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout)
        self.centre = nn.Parameter(torch.randn(layout.shape(), generator=generator))
        self.log_scale = nn.Parameter(torch.zeros(layout.shape()))

    def forward(self, patches: Tensor) -> Leaves:
        values, missing = observed(patches)
        return LogFeatures(torch.where(missing, 0.0, self._log_factors(values)).sum(2))

    def gram(self) -> Scaled:
        gap = torch.sub(*pairs(self.centre)).abs()
        first, second = ((-log_scale).exp() for log_scale in pairs(self.log_scale))
        outside = ((-first * gap).exp() + (-second * gap).exp()) / (first + second)
        between = gap * (_log_exprel((first - second) * gap) - first * gap).exp()
        return Scaled.of(first * second / 4 * (outside + between)).prod(1)

    def draw(self, patches: Tensor, features: Tensor, generator: torch.Generator | None) -> Tensor:
        centre, log_scale = (self._chosen(each, features) for each in (self.centre, self.log_scale))
        up, down = centre.new_empty(2, *centre.shape).exponential_(generator=generator)
        return centre + log_scale.exp() * torch.sub(up, down)

    def moments(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        return self._by_leaf(self.centre), 2 * (2 * self._by_leaf(self.log_scale)).exp()

    def density(self, points: Tensor) -> Tensor:
        return self._log_factors(points[..., None]).exp()

    def _log_factors(self, values: Tensor) -> Tensor:
        distance = (values - self.centre).abs() * (-self.log_scale).exp()
        return -distance - self.log_scale - math.log(2)


@final
class Radial(Representation):
    """exp(-|x - centre|_2). Marginals and inner products are integrals over all real values."""

    def __init__(self, layout: FeatureLayout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout)
        self.centre = nn.Parameter(torch.randn(layout.shape(), generator=generator))

    def forward(self, patches: Tensor) -> Leaves:
        values, missing = observed(patches)
        distance = torch.linalg.vector_norm(torch.where(missing, 0.0, values - self.centre), dim=2)
        if not may_hold(missing):
            return LogFeatures(-distance)
        count = missing.sum(2).double()
        volume = math.log(2) + (count - 1) / 2 * math.log(2 * math.pi)
        return LogFeatures(volume + _log_matern((count + 1) / 2, distance.double()))

    def gram(self) -> Scaled:
        size = self.layout.size
        gap = torch.linalg.vector_norm(torch.sub(*pairs(self.centre)), dim=1)
        order = gap.new_tensor(size / 2 + 1)
        sphere = math.log(2) + size / 2 * math.log(math.pi) - math.lgamma(size / 2)
        diagonal = sphere + math.lgamma(size) - size * math.log(2)
        return Scaled.exp(diagonal + _log_matern(order, gap) - _log_matern(order, 0 * order))


def _log_exprel(rate: Tensor) -> Tensor:
    """Return the log of the integral of exp(rate x) over [0, 1]."""
    small = rate.abs() < _SERIES_BELOW
    size = torch.where(small, 1.0, rate.abs())
    series = rate.square() / 24 - rate**4 / 2880
    return rate / 2 + torch.where(small, series, size / 2 + (-(-size).expm1() / size).log())


def _log_matern(order: Tensor, distance: Tensor) -> Tensor:
    """Return log(distance^order K_order(distance)), differentiable once in the distance."""
    value, slope = slice_by_slice(_matern_and_slope, order, distance.detach())
    at_zero = order.lgamma() + (order - 1) * math.log(2)
    return torch.where(distance > 0, value + slope * (distance - distance.detach()), at_zero)


def _matern_and_slope(order: Tensor, distance: Tensor) -> tuple[Tensor, Tensor]:
    """Return `_log_matern` and its derivative at positive distances, by NumPy."""
    from scipy.special import kve

    nu, at = order.cpu().numpy(), distance.cpu().numpy()
    apart = np.where(at > 0, at, 1.0)
    # K overflows at high orders, so climb by ratios: K_(n+1) / K_n = K_(n-1) / K_n + 2 n / x.
    least = nu % 1
    bessel = kve(least, apart)
    logs, ratio = np.log(bessel) - apart, kve(least - 1, apart) / bessel
    for step in range(int(nu.max())):
        rise, climbs = ratio + 2 * (least + step) / apart, least + step < nu
        logs, ratio = logs + climbs * np.log(rise), np.where(climbs, 1 / rise, ratio)
    return distance.new_tensor(nu * np.log(apart) + logs), distance.new_tensor(-ratio)
