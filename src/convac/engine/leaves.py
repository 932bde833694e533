"""The features of a batch, in the forms that engines know how to compute.

`patches` is (batch, N, D), with NaN for a missing value, whose factor is 1. The first axis of a
parameter is N, or 1 if all leaves share it. `exact` checks the input and returns the features as
(N, M, batch). The fused kernels send any sample that they doubt, invalid ones too, to it.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch._library.effects import EffectType

from convac.engine.scaled import Scaled
from convac.structure.plan import Plan


class Gaussians(NamedTuple):
    """Gaussian densities with diagonal covariance. Parameters are (N, D, M)."""

    patches: Tensor
    mean: Tensor
    log_scale: Tensor

    def exact(self) -> Scaled:
        refuse(self.patches, self.patches.isinf(), "use NaN for a missing value")
        values, missing = _by_leaf(self.patches)
        log_scale = self.log_scale.double()[..., None]
        distance = (values[:, :, None] - self.mean.double()[..., None]) * (-log_scale).exp()
        logs = -0.5 * distance.square() - log_scale - 0.5 * math.log(2 * math.pi)
        return Scaled.exp(torch.where(missing[:, :, None], 0.0, logs).sum(1))


class Tables(NamedTuple):
    """Products of categorical distributions: `log_probability` is (N, D, V, M), `levels` (N,)."""

    patches: Tensor
    log_probability: Tensor
    levels: Tensor

    def exact(self) -> Scaled:
        _check_codes(self.patches, self.levels)
        values, missing = _by_leaf(self.patches.detach())
        table = self.log_probability.double().expand(len(values), -1, -1, -1)
        logs = table.gather(2, values.long()[..., None].expand(-1, -1, -1, table.shape[-1]))
        return Scaled.exp(torch.where(missing[..., None], 0.0, logs).sum(1).transpose(1, 2))


class Indicators(NamedTuple):
    """Features that are 1 where a patch equals their `pattern`, (N, D, M); `levels` is (N,)."""

    patches: Tensor
    pattern: Tensor
    levels: Tensor

    def exact(self) -> Scaled:
        _check_codes(self.patches, self.levels)
        values, missing = _by_leaf(self.patches.detach())
        matches = (values[:, :, None] == self.pattern[..., None]) | missing[:, :, None]
        return Scaled.of(matches.all(1).double())


class LogFeatures(NamedTuple):
    """The logarithms of features that were computed elsewhere, as (batch, N, M)."""

    patches: Tensor

    def exact(self) -> Scaled:
        refuse(self.patches, ~(self.patches < math.inf), _NOT_FINITE)
        return Scaled.exp(self.patches.double().permute(1, 2, 0))


class Features(NamedTuple):
    """Features of any sign that were computed elsewhere, as (batch, N, M)."""

    patches: Tensor

    def exact(self) -> Scaled:
        refuse(self.patches, ~self.patches.isfinite(), _NOT_FINITE)
        return Scaled.of(self.patches.double().permute(1, 2, 0))


Leaves = Gaussians | Tables | Indicators | LogFeatures | Features
_NOT_FINITE = "the representation gave a feature that is not finite"


def select_samples(leaves: Leaves, samples: Tensor | slice) -> Leaves:
    return leaves._replace(patches=leaves.patches[samples])


def check_shapes(leaves: Leaves, plan: Plan) -> None:
    """Refuse tensors that do not fit the plan: compiled kernels check no bounds."""
    _, count, size = leaves.patches.shape
    if isinstance(leaves, LogFeatures | Features):
        fits = size == plan.features
    else:
        _, first, second = leaves
        levels = first.shape[2:3] if isinstance(leaves, Tables) else ()
        fits = len(first) in (1, count) and first.shape[1:] == (size, *levels, plan.features)
        if isinstance(leaves, Gaussians):
            fits &= second.shape == first.shape
        else:
            fits &= second.shape == (count,) and second.dtype == torch.int64
            fits = fits and all(int(second.max()) <= most for most in levels)
    if count != plan.leaves or not fits:
        raise ValueError(
            f"the representation's shapes, {[tuple(each.shape) for each in leaves]}, do not fit "
            f"{plan.leaves} patches of {plan.features} features"
        )


def refuse(patches: Tensor, wrong: Tensor, remedy: str) -> None:
    """Raise a ValueError that quotes the first wrong value, if there is one."""
    if torch.compiler.is_compiling():
        _opaque_refuse(patches.detach(), wrong, remedy)
    else:
        _refuse(patches, wrong, remedy)


def _refuse(patches: Tensor, wrong: Tensor, remedy: str) -> None:
    if wrong.any():
        sample, patch, position = wrong.nonzero()[0].tolist()
        raise ValueError(f"patch {patch} holds {patches[sample, patch, position]:g}: {remedy}")


# A compiled graph cannot branch on values, and drops a call that has no result and no effect.
_opaque_refuse = torch.library.custom_op("convac::refuse", _refuse, mutates_args=())
_opaque_refuse.register_fake(lambda *_: None)
_opaque_refuse.register_effect(EffectType.ORDERED)


def _check_codes(patches: Tensor, levels: Tensor) -> None:
    valid = (patches >= 0) & (patches < levels[:, None]) & (patches == patches.floor())
    wrong = ~valid & ~patches.isnan()
    if wrong.any():
        last = int(levels[wrong.nonzero()[0, 1]]) - 1
        refuse(patches, wrong, f"its category is out of range; use 0 to {last}, or NaN if missing")


def _by_leaf(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Return the values, with 0 for NaN, and the mask of NaN, both as (N, D, batch)."""
    values = patches.double().permute(1, 2, 0)
    missing = values.isnan()
    return torch.where(missing, 0.0, values), missing
