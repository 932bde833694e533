"""Gaussians with covariance over patches with gaps: densities, moments, draws and EM's sums.

A gap is integrated out by dropping its row and column of the covariance. On a CPU a kernel does
that; PyTorch's operations are the reference, and serve any other device and higher derivatives.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import torch
from torch import Tensor

from convac.engine.cpu.covariance import LaneGaussians

_CHUNK_ELEMENTS = 2**21


@final
@dataclass(frozen=True, eq=False)
class Normals:
    """M multivariate normal densities for each of N patches of D values, in float64.

    `mean` is (N, D, M), and `covariance` (N, D, D, M), or (N, D, D, 1) if a patch's densities share
    it. `values` are (batch, N, D), with NaN for a gap.
    """

    mean: Tensor
    covariance: Tensor

    def logs(self, values: Tensor) -> Tensor:
        """Return the (batch, N, M) log-densities of the values that are present."""
        if not _is_fused(values) or values.requires_grad:
            return self.exact_logs(values)
        if torch.is_grad_enabled() and (self.mean.requires_grad or self.covariance.requires_grad):
            logs: Tensor = _FusedLogs.apply(self._lanes, values, self.mean, self.covariance)  # type: ignore[no-untyped-call]
            return logs
        return self._lanes.logs(values)

    def exact_logs(self, values: Tensor) -> Tensor:
        """Return what `logs` does, by operations that can be differentiated again."""
        logs = values.new_empty(*values.shape[:2], self.mean.shape[2])
        for rows, present, factor, white in self._whitened(values):
            count = present.sum(2, keepdim=True, dtype=logs.dtype)
            peak = -factor.diagonal(dim1=3, dim2=4).log().sum(3) - count * math.log(math.tau) / 2
            logs[rows] = peak - white.square().sum(3).flatten(2) / 2
        return logs

    @torch.no_grad()
    def moments(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return each gap's (batch, N, D, M) mean and variance given the rest of its patch."""
        return self._lanes.moments(values) if _is_fused(values) else self.exact_moments(values)

    def exact_moments(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return what `moments` does. For a value that is present, both mean nothing."""
        means, variances = values.new_empty(2, *values.shape, self.mean.shape[2])
        matrices = self.covariance.permute(0, 3, 1, 2)
        for rows, present, factor, white in self._whitened(values):
            sides = matrices * present[:, :, None, :, None]
            links = torch.linalg.solve_triangular(factor, sides, upper=False)
            means[rows] = self.mean + (links.mT @ white).transpose(2, 3).flatten(3)
            variances[rows] = (matrices.diagonal(dim1=2, dim2=3) - links.square().sum(3)).mT
        return means, variances.clamp_(min=0)

    @torch.no_grad()
    def draw(self, values: Tensor, features: Tensor, generator: torch.Generator | None) -> Tensor:
        """Draw the gaps given the rest, from the (batch, N) features' densities.

        A draw of the whole patch is moved by the regression on where it misses the present values.
        """
        drawn = values.clone()
        for leaf, chosen in enumerate(features.T):
            for feature in chosen.unique().tolist():
                rows, own = chosen == feature, self.select(leaf, feature)
                given, factor = values[rows, leaf], torch.linalg.cholesky(own.covariance[0, ..., 0])
                noise = torch.empty_like(given).normal_(generator=generator) @ factor.T
                centre = own.moments((given - noise)[:, None])[0][:, 0, :, 0]
                drawn[rows, leaf] = given.where(given == given, centre + noise)
        return drawn

    def sums(self, values: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        """Return the expected sums of x - mean and its outer product, under (batch, N, M) shares.

        They are (N, D, M) and (N, D, D, M), and follow from the gradient of the log-densities.
        """
        covariance = self.covariance.detach().expand(-1, -1, -1, self.mean.shape[2])
        if _is_fused(values):
            by_mean, by_covariance = self._lanes.gradients(values, shares)
        else:
            with torch.enable_grad():
                own = [each.detach().clone().requires_grad_() for each in (self.mean, covariance)]
                logs = Normals(*own).exact_logs(values)
                by_mean, by_covariance = torch.autograd.grad(logs, own, shares)
        matrices, slopes = covariance.permute(0, 3, 1, 2), by_covariance.permute(0, 3, 1, 2)
        second = shares.sum(0)[..., None, None] * matrices + 2 * matrices @ slopes @ matrices
        first = (matrices @ by_mean.mT[..., None])[..., 0].mT
        return first, ((second + second.mT) / 2).permute(0, 2, 3, 1)

    def select(self, leaf: int, features: int | slice) -> "Normals":
        """Return some densities of one patch."""
        chosen = slice(features, features + 1) if isinstance(features, int) else features
        shared = self.covariance.shape[3] == 1
        covariance = self.covariance[leaf : leaf + 1, ..., slice(None) if shared else chosen]
        return Normals(self.mean[leaf : leaf + 1, :, chosen], covariance)

    @cached_property
    def _lanes(self) -> LaneGaussians:
        return LaneGaussians(self.mean, self.covariance)

    def _whitened(self, values: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """Yield some rows, their mask of present values, Cholesky factors L, and L^-1 (x - mean).

        The last is (rows, N, matrices, D, M / matrices). A gap's row and column of the covariance
        become the identity's. Complete rows share one mask and one factor.
        """
        size, count = self.covariance.shape[2:]
        matrices, identity = self.covariance.permute(0, 3, 1, 2), torch.eye(size).to(values)
        has_gaps = values.isnan().flatten(1).any(1)
        for chosen, elements in (~has_gaps, 0), (has_gaps, matrices.numel()):
            step = 1 + _CHUNK_ELEMENTS // (self.mean.numel() + elements)
            for rows in chosen.nonzero()[:, 0].split(step) if chosen.any() else ():
                part = values[rows]
                present = ~(part if elements else part[:1]).isnan()
                both = (present[..., None] & present[:, :, None])[:, :, None]
                factor = torch.linalg.cholesky(matrices.where(both, identity))
                offsets = (part.nan_to_num()[..., None] - self.mean) * present[..., None]
                sides = torch.unflatten(offsets, 3, (count, -1)).transpose(2, 3)
                if elements:
                    white = torch.linalg.solve_triangular(factor, sides, upper=False)
                else:
                    inverse = torch.linalg.solve_triangular(factor[0], identity, upper=False)
                    white = torch.einsum("ncij,bncjm->bncim", inverse, sides)
                yield rows, present, factor, white


def _is_fused(values: Tensor) -> bool:
    is_traced = torch._C._are_functorch_transforms_active() or torch.compiler.is_compiling()
    return values.is_cpu and not is_traced and torch.autograd.forward_ad._current_level < 0


class _FusedLogs(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, lanes: LaneGaussians, values: Tensor, *parameters: Tensor) -> Tensor:
        context.lanes = lanes
        context.save_for_backward(values, *parameters)
        return lanes.logs(values)

    @staticmethod
    def backward(context: Any, incoming: Tensor) -> Any:
        values, mean, covariance = context.saved_tensors
        if not torch.is_grad_enabled():
            by_mean, by_covariance = context.lanes.gradients(values, incoming)
            return None, None, by_mean, by_covariance.sum_to_size(covariance.shape)
        # The gradient is itself to be differentiated.
        own = [each.view_as(each).requires_grad_() for each in (mean, covariance)]
        logs = Normals(*own).exact_logs(values)
        return None, None, *torch.autograd.grad(logs, own, incoming, create_graph=True)
