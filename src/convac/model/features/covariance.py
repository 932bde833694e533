"""Gaussian densities with a full covariance over each patch."""

from collections.abc import Iterator
from typing import final

import torch
from torch import Tensor, nn

from convac.engine.counts import Counts
from convac.engine.covariance import Normals
from convac.engine.leaves import USE_NAN, Gaussians, Leaves, LogFeatures, refuse
from convac.engine.scaled import Scaled
from convac.model.features.family import Density, FeatureLayout
from convac.model.features.gaussian import LEAST_MASS, LEAST_SCALE
from convac.structure.checks import integer

MOST_VALUES = 2048
"""In one patch. A sample with gaps costs the cube of this."""
_RESOLUTION = 1e-7
"""The least scale as a share of the mean. Below it, the counts and the mean are mostly rounding."""


@final
class Covariance(Density):
    """Each feature has a covariance of its own; or with `shared`, a leaf's features have one.

    `mean` is (N, D, M). A covariance is L L^T, where row i of L is exp(`log_scale`[i]) times the
    `slopes`[i] below a diagonal of ones. Those are (N, D, C) and (N, D, D, C), with C = M or 1.
    EM's counts are each feature's mass, and its sums of x and of x x^T, in float64.
    """

    def __init__(
        self, layout: FeatureLayout, generator: torch.Generator | None = None, shared: bool = False
    ) -> None:
        super().__init__(layout)
        size = integer("the size of a patch with a covariance", layout.size, most=MOST_VALUES)
        own = layout._replace(features=1) if shared else layout
        self.mean = nn.Parameter(torch.randn(layout.shape(), generator=generator))
        self.log_scale = nn.Parameter(torch.zeros(own.shape()))
        self.slopes = nn.Parameter(torch.zeros(own.shape(size)))

    def normals(self) -> Normals:
        identity = torch.eye(self.layout.size, device=self.slopes.device)
        unit = self.slopes.double().movedim(3, 1).tril(-1) + identity
        factor = self.log_scale.double().exp().mT[..., None] * unit
        return Normals(self.mean.double(), (factor @ factor.mT).movedim(1, 3))

    @torch.no_grad()
    def set(self, normals: Normals) -> None:
        """Set the parameters from means and covariances."""
        factor = torch.linalg.cholesky(normals.covariance.movedim(3, 1))
        scale = factor.diagonal(0, 2, 3)
        self.mean.copy_(normals.mean)
        self.log_scale.copy_(scale.log().mT)
        self.slopes.copy_((factor / scale[..., None]).tril(-1).movedim(1, 3))

    def forward(self, patches: Tensor) -> LogFeatures:
        refuse(patches, patches.isinf(), USE_NAN)
        logs = self.normals().logs(self._folded(patches))
        return LogFeatures(logs.reshape(*patches.shape[:2], self.layout.features))

    def gram(self) -> Scaled:
        """The inner product of two Gaussians is a density, of the gap between their means."""
        normals = self.normals()
        mean, covariance = normals.mean, normals.covariance.expand(-1, -1, -1, self.layout.features)
        rows = [
            Normals(mean, covariance + own[..., None]).logs(centre[None])[0]
            for centre, own in zip(mean.unbind(2), covariance.unbind(3), strict=True)
        ]
        return Scaled.exp(torch.stack(rows, 1))

    def draw(self, patches: Tensor, features: Tensor, generator: torch.Generator | None) -> Tensor:
        drawn = self.normals().draw(self._folded(patches), self._folded(features).long(), generator)
        return drawn.reshape(patches.shape)

    def moments(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = self.normals().moments(self._folded(patches))
        shape = *patches.shape, self.layout.features
        return mean.reshape(shape), variance.reshape(shape)

    def density(self, points: Tensor) -> Tensor:
        log_scale = self.normals().covariance.diagonal(0, 1, 2).mT.log() / 2
        return Gaussians(points, self.mean, log_scale.expand_as(self.mean)).log_factors().exp()

    def start_counts(self) -> list[Tensor]:
        normals, share = self.normals(), 1 / self.layout.features
        mean, mass = normals.mean, torch.full_like(normals.mean[:, 0], share)
        return [mass, share * mean, share * (normals.covariance + _outer(mean, mean))]

    def watch(self, patches: Tensor) -> tuple[Leaves, list[Tensor]]:
        logs = self.log_features(patches).requires_grad_()
        return LogFeatures(logs), [logs]

    def counts(self, patches: Tensor, gradients: Iterator[Tensor]) -> list[Tensor]:
        normals, shares = self.normals(), self._folded(next(gradients))
        first, second = normals.sums(self._folded(patches), shares)  # about the mean
        mass = shares.sum(0)
        total = first + mass[:, None] * normals.mean
        return [mass, total, second + _outer(normals.mean, total) + _outer(first, normals.mean)]

    def maximise(self, counts: Iterator[Counts], smoothing: float, blur: Tensor | None) -> None:
        """Shrink each mean toward its leaf's, and each covariance toward the leaf's variances.

        A mean gets `smoothing` pseudo-samples. A covariance gets D times as many, since a patch
        may have more values than there are samples.
        """
        mass, first, second = (next(counts).step() for _ in range(3))
        mass = mass[:, None] + LEAST_MASS
        leaf_mass = mass.sum(2, keepdim=True)
        leaf_mean = first.sum(2, keepdim=True) / leaf_mass
        mean = (first + smoothing * leaf_mean) / (mass + smoothing)

        scatter = second - _outer(first, first / mass)
        leaf_scatter = scatter.sum(3, keepdim=True)
        identity = torch.eye(self.layout.size, device=mass.device)[..., None]
        leaf_variances = identity * leaf_scatter / leaf_mass[:, None]
        if self.log_scale.shape[2] == 1:  # the features share their covariance
            scatter, mass = leaf_scatter, leaf_mass
        pseudo = smoothing * self.layout.size
        covariance = (scatter + pseudo * leaf_variances) / (mass[:, None] + pseudo)
        floor = LEAST_SCALE**2 + (_RESOLUTION * mean.abs().amax(2, keepdim=True)).square()
        self.set(Normals(mean, covariance + identity * floor[:, None]))

    def _folded(self, by_leaf: Tensor) -> Tensor:
        """Return (batch, N, ...) in float64; as (batch * N, 1, ...) if leaves share features."""
        return by_leaf.double().reshape(-1, len(self.mean), *by_leaf.shape[2:])


def _outer(first: Tensor, second: Tensor) -> Tensor:
    return first[:, :, None] * second[:, None]
