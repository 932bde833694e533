"""Gaussian densities with diagonal covariance."""

import math
from collections.abc import Iterator
from typing import final

import torch
from torch import Tensor, nn

from convac.engine.counts import Counts
from convac.engine.cpu.records import FARTHEST_LOG
from convac.engine.leaves import Gaussians, Leaves
from convac.engine.scaled import Scaled
from convac.model.features.family import Density, FeatureLayout

LEAST_SCALE = 1e-3
"""The narrowest Gaussian that EM makes. Without a limit, a repeated value has infinite density."""
LEAST_MASS = 1e-100
"""A smaller mass counts as none. It keeps a feature that no sample chose from dividing by zero."""
_UNIT_SCALE = 1 / math.sqrt(math.tau * math.e)
"""A Gaussian of this scale has a density of 1 at one scale from its mean."""


@final
class Gaussian(Density):
    """`mean` and `log_scale` are (N, D, M). They start out suited to inputs of size 1.

    EM's counts are each feature's mass, and its sums of x and of x^2, as (3, N, D, M) in float64.
    """

    is_fused = True

    def __init__(self, layout: FeatureLayout, generator: torch.Generator | None = None) -> None:
        super().__init__(layout)
        self.mean = nn.Parameter(torch.randn(layout.shape(), generator=generator))
        self.log_scale = nn.Parameter(torch.zeros(layout.shape()))

    def forward(self, patches: Tensor) -> Gaussians:
        return Gaussians(patches, self.mean, self.log_scale)

    @torch.no_grad()
    def log_features(self, patches: Tensor) -> Tensor:
        logs = self.forward(patches).logs()
        is_near = logs.amax(2).gt(FARTHEST_LOG).all()
        return logs if is_near else self.forward(patches.double()).logs()

    def gram(self) -> Scaled:
        """The inner product of two Gaussians is a density, of the gap between their means."""
        logs = torch.zeros((), dtype=torch.float64, device=self.mean.device)
        means, variances = self.mean.double().unbind(1), self._variance().unbind(1)
        for mean, variance in zip(means, variances, strict=True):
            log_scale = (variance[:, :, None] + variance[:, None]).log() / 2
            logs = logs + Gaussians(mean[None], mean[:, None], log_scale).log_factors()[0]
        return Scaled.exp(logs)

    def draw(self, patches: Tensor, features: Tensor, generator: torch.Generator | None) -> Tensor:
        mean, log_scale = (self._chosen(each, features) for each in (self.mean, self.log_scale))
        return mean + log_scale.exp() * torch.empty_like(mean).normal_(generator=generator)

    def moments(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        return self._by_leaf(self.mean), self._by_leaf(self._variance())

    def density(self, points: Tensor) -> Tensor:
        return self.forward(points).log_factors().exp()

    def start_counts(self) -> list[Tensor]:
        mean = self.mean.double()
        moments = torch.stack([torch.ones_like(mean), mean, mean.square() + self._variance()])
        return [moments / self.layout.features]

    def watch(self, patches: Tensor) -> tuple[Leaves, list[Tensor]]:
        """Give each value a companion that is missing when it is, and has a density of 1.

        It changes no score, and the gradient in its mean gives the mass, which the others omit.
        """
        zeros = torch.zeros_like(self.mean)
        mean = torch.cat([self.mean, zeros], 1)
        log_scale = torch.cat([self.log_scale, zeros + math.log(_UNIT_SCALE)], 1)
        values = torch.cat([patches, patches * 0 + _UNIT_SCALE], 2)
        return Gaussians(values, mean, log_scale), [mean, log_scale]

    def counts(self, patches: Tensor, gradients: Iterator[Tensor]) -> list[Tensor]:
        by_mean, by_companion = next(gradients).double().chunk(2, 1)
        by_log_scale, _ = next(gradients).double().chunk(2, 1)
        mass, mean, variance = by_companion * _UNIT_SCALE, self.mean.double(), self._variance()
        first, second = by_mean * variance, (by_log_scale + mass) * variance  # about the mean
        raw = first + mass * mean
        return [torch.stack([mass, raw, second + mean * (first + raw)])]

    def maximise(self, counts: Iterator[Counts], smoothing: float, blur: Tensor | None) -> None:
        moments = next(counts).step()
        pooled = moments.sum(3, keepdim=True)
        mass, first, second = moments + smoothing * pooled / pooled[0]
        mean, seen = first / mass, pooled[0] > LEAST_MASS
        variance = (second / mass - mean.square()).clamp(min=LEAST_SCALE**2)
        self.mean.copy_(mean.where(seen, self.mean))
        self.log_scale.copy_((variance.log() / 2).where(seen, self.log_scale))

    def _variance(self) -> Tensor:
        return (2 * self.log_scale.double()).exp()
