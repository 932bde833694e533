"""Gaussians with covariance over patches with gaps: densities, moments, draws and EM's sums.

A gap is integrated out by dropping its row and column of the covariance. On a CPU a kernel does
that; PyTorch's operations are the reference, and serve any other device and higher derivatives.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, final

import torch
from torch import Tensor

from convac.engine.postponing import do_without_kernels
from convac.engine.transforms import is_mapped, is_transformed, slice_by_slice

if TYPE_CHECKING:
    from convac.engine.cpu.covariance import LaneGaussians

_CHUNK_ELEMENTS = 2**21
"""About the most numbers in one of the reference's tensors, which bounds its memory."""
_CALL_SECONDS, _ENTRY_SECONDS = 1e-3, 4e-8
"""About what the reference takes for a call, and for each entry of its tensors."""


class _Whitened(NamedTuple):
    """Some rows under each of a patch's C covariances. Complete rows share a mask and a factor."""

    rows: Tensor | slice
    present: Tensor
    """(rows or 1, N, D)."""
    factor: Tensor
    """(rows or 1, N, C, D, D) Cholesky factors L. A gap's row and column are the identity's."""
    white: Tensor
    """(rows, N, C, D, M / C): L^-1 (x - mean), with 0 for a gap."""

    def logs(self) -> Tensor:
        count = self.present.sum(2, keepdim=True, dtype=self.white.dtype)
        peak = -self.factor.diagonal(dim1=3, dim2=4).log().sum(3) - count * math.log(math.tau) / 2
        return peak - self.white.square().sum(3).flatten(2) / 2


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
        tensors = values, self.mean, self.covariance
        if not torch.compiler.is_compiling() and any(map(is_transformed, tensors)):
            if any(map(is_mapped, tensors)):  # the rows are sorted by their gaps
                return slice_by_slice(lambda x, *rest: (Normals(*rest).exact_logs(x),), *tensors)[0]
            return self.exact_logs(values)
        if not self._is_fused(values) or values.requires_grad:
            return self.exact_logs(values)
        if torch.is_grad_enabled() and (self.mean.requires_grad or self.covariance.requires_grad):
            logs: Tensor = _FusedLogs.apply(self._lanes, values, self.mean, self.covariance)  # type: ignore[no-untyped-call]
            return logs
        return self._lanes.logs(values)

    def exact_logs(self, values: Tensor) -> Tensor:
        """Return what `logs` does, by operations that can be differentiated again."""
        logs = values.new_empty(*values.shape[:2], self.mean.shape[2])
        for each in self._whitened(values):
            logs[each.rows] = each.logs()
        return logs

    @torch.no_grad()
    def moments(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return each gap's (batch, N, D, M) mean and variance given the rest of its patch."""
        return self._lanes.moments(values) if self._is_fused(values) else self.exact_moments(values)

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
    def regression(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return `logs`, and the `moments` of each patch's last value alone, which is a gap.

        All three are (batch, N, M). On a CPU they cost hardly more than `logs`.
        """
        if self._is_fused(values):
            return self._lanes.regression(values)
        logs, means, variances = values.new_empty(3, *values.shape[:2], self.mean.shape[2])
        last = self.covariance[:, :, -1].mT[..., None]
        for each in self._whitened(values):
            sides = last * each.present[:, :, None, :, None]
            links = torch.linalg.solve_triangular(each.factor, sides, upper=False)
            logs[each.rows] = each.logs()
            means[each.rows] = self.mean[:, -1] + (links * each.white).sum(3).flatten(2)
            variances[each.rows] = last[:, :, -1, 0] - links.square().sum((3, 4))
        return logs, means, variances.clamp_(min=0)

    @torch.no_grad()
    def draw(self, values: Tensor, features: Tensor, generator: torch.Generator | None) -> Tensor:
        """Draw the gaps given the rest, from the (batch, N) features' densities.

        A draw of the whole patch is moved by the regression on where it misses the present values.
        """
        drawn = values.clone()
        for leaf, chosen in enumerate(features.T):
            for feature in chosen.unique().tolist():
                rows, own = chosen == feature, self.select(leaf, feature)
                given = values[rows, leaf]
                factor = torch.linalg.cholesky(own.covariance[0, ..., 0])
                noise = torch.empty_like(given).normal_(generator=generator) @ factor.T
                centre = own.moments((given - noise)[:, None])[0][:, 0, :, 0]
                drawn[rows, leaf] = given.where(given == given, centre + noise)
        return drawn

    def sums(self, values: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        """Return the expected sums of x - mean and its outer product, under (batch, N, M) shares.

        They are (N, D, M) and (N, D, D, M), and follow from the gradient of the log-densities.
        """
        if self._is_fused(values):
            return self._lanes.sums(values, shares)
        covariance = self.covariance.detach().expand(-1, -1, -1, self.mean.shape[2])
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
    def _lanes(self) -> "LaneGaussians":
        from convac.engine.cpu.covariance import LaneGaussians

        return LaneGaussians(self.mean, self.covariance)

    def _is_fused(self, values: Tensor) -> bool:
        """Whether the kernel applies: on a CPU, and outside traces and forward mode."""
        if not values.is_cpu or _is_traced() or torch.autograd.forward_ad._current_level >= 0:
            return False
        return not do_without_kernels(lambda: self._seconds(values))

    def _seconds(self, values: Tensor) -> float:
        """Estimate how long torch's operations take. A row with gaps needs factors of its own."""
        with_gaps = int(values.isnan().flatten(1).any(1).sum())
        entries = len(values) * self.mean.numel() + with_gaps * self.covariance.numel()
        return _CALL_SECONDS + _ENTRY_SECONDS * entries

    def _whitened(self, values: Tensor) -> Iterator[_Whitened]:
        """Yield the complete rows and then the others, a few at a time."""
        if _is_traced():  # a trace cannot branch on the values
            yield self._whiten(values, slice(None), has_gaps=True)
            return
        is_complete = ~values.isnan().flatten(1).any(1)
        for chosen, has_gaps in (is_complete, False), (~is_complete, True):
            per_row = self.mean.numel() + (self.covariance.numel() if has_gaps else 0)
            if chosen.any():
                for rows in chosen.nonzero()[:, 0].split(1 + _CHUNK_ELEMENTS // per_row):
                    yield self._whiten(values, rows, has_gaps)

    def _whiten(self, values: Tensor, rows: Tensor | slice, has_gaps: bool) -> _Whitened:
        size, count = self.covariance.shape[2:]
        part, identity = values[rows], torch.eye(size).to(values)
        present = ~(part if has_gaps else part[:1]).isnan()
        both = (present[..., None] & present[:, :, None])[:, :, None]
        factor = torch.linalg.cholesky(self.covariance.permute(0, 3, 1, 2).where(both, identity))
        offsets = (part.nan_to_num()[..., None] - self.mean) * present[..., None]
        sides = torch.unflatten(offsets, 3, (count, self.mean.shape[2] // count)).transpose(2, 3)
        if has_gaps:
            white = torch.linalg.solve_triangular(factor, sides, upper=False)
        else:
            inverse = torch.linalg.solve_triangular(factor[0], identity, upper=False)
            white = torch.einsum("ncij,bncjm->bncim", inverse, sides)
        return _Whitened(rows, present, factor, white)


def _is_traced() -> bool:
    return torch._C._are_functorch_transforms_active() or torch.compiler.is_compiling()


class _FusedLogs(torch.autograd.Function):
    """The kernel's log-densities, with its gradients in the mean and the covariance."""

    @staticmethod
    def forward(
        context: Any, lanes: "LaneGaussians", values: Tensor, *parameters: Tensor
    ) -> Tensor:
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
