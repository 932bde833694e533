"""Lay out each family of leaves for the kernels, and turn what flows back into its gradients."""

import math
from collections.abc import Sequence

import torch
import triton.language as tl
from torch import Tensor

from convac.engine.cuda.records import GAUSSIANS, GIVEN, TABLES, LeafSource
from convac.engine.leaves import (
    Features,
    Gaussians,
    Indicators,
    Leaves,
    LogFeatures,
    select_samples,
)

_LEAST_SHARE = 2.0**-60
"""Of a leaf's largest feature. See `without_gradient`."""


def leaf_source(leaves: Leaves, batch: int) -> LeafSource:
    """Return the source of `batch` samples. The last real one repeats: zeros may be invalid."""
    if batch > len(leaves.patches):
        samples = torch.arange(batch, device=leaves.patches.device)
        leaves = select_samples(leaves, samples.clamp(max=len(leaves.patches) - 1))
    if isinstance(leaves, LogFeatures | Features):
        mantissas, exponents = map(_by_row, _split(leaves))
        return LeafSource(GIVEN, tl.constexpr(leaves.patches.shape[2]), mantissas, exponents)
    patches, first, second = leaves
    if isinstance(leaves, Indicators):
        codes = torch.arange(first.shape[2], device=first.device)[:, None]
        first = (first[:, :, None] == codes).float().log()
    is_gaussian = isinstance(leaves, Gaussians)
    return LeafSource(
        family=GAUSSIANS if is_gaussian else TABLES,
        size=tl.constexpr(patches.shape[2]),
        features=tl.constexpr(first.shape[-1]),
        levels=tl.constexpr(1 if is_gaussian else first.shape[2]),
        shared=tl.constexpr(len(first) == 1),
        inputs=_by_row(patches),
        first=first.contiguous(),
        second=second.contiguous(),
    )


def with_gradients(source: LeafSource, leaves: Leaves, wanted: Sequence[bool]) -> LeafSource:
    """Return the source with zeroed arrays for the gradients of the wanted tensors of `leaves`."""
    if isinstance(leaves, Indicators) or not any(wanted):
        return source
    source = source._replace(first_gradients=torch.zeros_like(source.first))
    if not isinstance(leaves, Gaussians):
        return source
    return source._replace(
        input_gradients=torch.zeros_like(source.inputs) if wanted[0] else None,
        second_gradients=torch.zeros_like(source.second),
    )


def gradients_of(source: LeafSource, leaves: Leaves) -> list[Tensor | None]:
    """Return a gradient, or None, for each tensor of `leaves`."""
    if not isinstance(leaves, LogFeatures | Features):
        by_inputs = _by_sample(source.input_gradients, leaves)
        return [by_inputs, source.first_gradients, source.second_gradients]
    flows = _by_sample(source.first_gradients, leaves)
    return [flows if flows is None or isinstance(leaves, LogFeatures) else flows / leaves.patches]


def without_gradient(features: Features) -> Tensor:
    """Return which samples have a feature so near zero that its flow loses its gradient."""
    sizes = features.patches.abs()
    return (sizes <= _LEAST_SHARE * sizes.amax(2, keepdim=True)).flatten(1).any(1)


def _split(leaves: LogFeatures | Features) -> tuple[Tensor, Tensor]:
    """Return mantissas and exponents, taken before float64 features are narrowed."""
    values = leaves.patches
    if isinstance(leaves, LogFeatures):
        valid = values < math.inf
        return torch.where(valid, 1.0, math.nan), values.where(valid, 0).double() / math.log(2)
    mantissas, exponents = torch.frexp(values)
    return mantissas.where(values != 0, 1), exponents.float().where(values != 0, -math.inf)


def _by_row(values: Tensor) -> Tensor:
    return values.permute(1, 2, 0).float().contiguous()


def _by_sample(values: Tensor | None, leaves: Leaves) -> Tensor | None:
    return None if values is None else values.permute(2, 0, 1)[: len(leaves.patches)]
