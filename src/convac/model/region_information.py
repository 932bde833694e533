"""The pointwise information of all of a tree's regions, from one pass up and one down.

A tree's density is linear in the channels of any one region: p(x) is the sum over them of
up_k(x inside the region) * down_k(x outside it). The walk gives `up`, and its gradient `down`.
Summing `down` integrates the inside out, and the `down` of a blank input integrates the outside.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, final

import numpy as np
import torch
from torch import Tensor

from convac.engine.algebras import PlainAlgebra
from convac.engine.parameters import Parameters
from convac.model.mixture import Mixture
from convac.structure.plan import Plan, Weights
from convac.structure.regions import Indices
from convac.structure.walk import walk_levels

_FLOOR = 1e-12
"""Added to each of a region's channels, as a share of the largest, so that no `down` underflows.

That suits only the model's own samples: the channel that made one explains it t times worse than
another channel with a chance below 1 / t.
"""
_LEAST_LOG = -60.0
"""Nothing this far below the largest outlasts the floor, and subnormal numbers are slow."""
_PLAIN_WINDOW = 4
"""The product of so many channels stays in range without logarithms."""
_CHUNK_CHANNELS = 2**22
"""The most channels, over all regions and samples, in one pass. It bounds the memory."""


class Rescaled(NamedTuple):
    """(regions, channels, batch) values, times the exponential of a (regions, 1, batch) scale."""

    values: Tensor
    log_scale: Tensor


@final
class _Algebra:
    """Single-precision floats with a scale for each region, which takes no part in gradients."""

    def __init__(self, plan: Plan, parameters: Parameters) -> None:
        self.plain = PlainAlgebra(plan, parameters._replace(vector=parameters.vector.float()))

    def take(self, value: Rescaled, selections: Sequence[Indices]) -> list[Rescaled]:
        return list(map(Rescaled, *(self.plain.take(part, selections) for part in value)))

    def join(self, values: Sequence[Rescaled]) -> Rescaled:
        return Rescaled(*map(self.plain.join, zip(*values, strict=True)))

    def convolve(self, groups: Sequence[Rescaled], weights: Weights) -> Rescaled:
        """A region's groups have one scale, from `_floored`, until they are pooled."""
        values = self.plain.convolve([group.values for group in groups], weights)
        return Rescaled(values, groups[0].log_scale)

    def merge(self, summands: Sequence[Rescaled], weights: Weights) -> Rescaled:
        aligned = _floored(summands)
        values = self.plain.merge([summand.values for summand in aligned], weights)
        return Rescaled(values, aligned[0].log_scale)

    def pool(self, value: Rescaled, windows: Indices, kind: str) -> Rescaled:
        members, scales = (
            torch.unflatten(self.plain.take(part, [windows.ravel()])[0], 0, windows.shape)
            for part in value
        )
        if windows.shape[1] > _PLAIN_WINDOW:
            return _exp(members.log().sum(1), scales.sum(1))
        product = functools.reduce(torch.mul, members.unbind(1))
        top = product.detach().amax(1, keepdim=True).clamp_(min=torch.finfo(product.dtype).tiny)
        return Rescaled(product * top.reciprocal(), scales.sum(1) + top.log())

    def kronecker(self, factors: Sequence[Rescaled]) -> Rescaled:
        logs = factors[0].values.log()
        for factor in factors[1:]:
            logs = (logs[:, :, None] + factor.values.log()[:, None]).flatten(1, 2)
        return _exp(logs, torch.stack([factor.log_scale for factor in factors]).sum(0))


def _exp(logs: Tensor, log_scale: Tensor | float) -> Rescaled:
    top = logs.detach().amax(1, keepdim=True)
    return Rescaled((logs - top).clamp_(min=_LEAST_LOG).exp_(), top + log_scale)


def _floored(groups: Sequence[Rescaled]) -> list[Rescaled]:
    """Bring a region's groups to one scale, and add the floor."""
    if len(groups) == 1:
        return [groups[0]._replace(values=groups[0].values + _FLOOR)]
    top = torch.stack([group.log_scale for group in groups]).amax(0)
    return [Rescaled(values * (own - top).exp().float() + _FLOOR, top) for values, own in groups]


class _Passes(NamedTuple):
    """`up` and `down` by level and group, and the (regions, batch) logs of their scales."""

    up: list[list[Tensor]]
    down: list[list[Tensor]]
    log_up: Tensor
    log_down: Tensor


@final
class RegionInformation:
    """Measures the regions of a mixture's networks, all of which have the same tree."""

    def __init__(self, mixture: Mixture) -> None:
        self.mixture = mixture
        pairs = zip(mixture.models, mixture.parameters, strict=True)
        self.algebras = [_Algebra(model.plan, parameters) for model, parameters in pairs]
        blank = mixture.models[0].weight.new_full((1, *mixture.patches.shape), torch.nan)
        self.blanks = [
            self._passes(number, mixture.patches.cut(blank)) for number in range(len(self.algebras))
        ]
        channels = (sum(each.numel() for level in b.up for each in level) for b in self.blanks)
        self.chunk = 2 * max(1, _CHUNK_CHANNELS // max(channels) // 2)

    def pointwise(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (regions, batch) pointwise informations of samples, and of swapped pairs."""
        parts = []
        for chunk in patches.split(self.chunk):
            logs = torch.stack([self._logs(number, chunk) for number in range(len(self.algebras))])
            inside, outside, own, swapped = logs.logsumexp(0)
            parts.append(
                torch.stack([own - inside - outside, swapped - inside - partners(outside, 1)])
            )
        own, swapped = torch.cat(parts, 2)
        return own, swapped

    def _logs(self, number: int, patches: Tensor) -> Tensor:
        """Return one network's log p of the inside, the outside, both, and the swapped pair."""
        found, blank = self._passes(number, patches), self.blanks[number]
        by_level = []
        for level in zip(found.up, found.down, blank.down, strict=True):
            sums = [
                torch.stack([(prior.mT @ up)[:, 0], down.sum(1), (up * partners(down, 2)).sum(1)])
                for up, down, prior in zip(*level, strict=True)
            ]
            by_level.append(torch.stack(sums).sum(0))
        inside, outside, swapped = torch.cat(by_level, 1).double().log()
        logs = [
            inside + found.log_up + blank.log_down,
            outside + found.log_down,
            found.log_up + found.log_down,  # a gradient of log p times the values sums to one
            swapped + found.log_up + partners(found.log_down, 1),
        ]
        plan = self.mixture.models[number].plan
        regions = np.concatenate([np.arange(plan.leaves), *(each.regions for each in plan.levels)])
        return torch.stack(logs)[:, torch.from_numpy(regions.argsort())]

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _passes(self, number: int, patches: Tensor) -> _Passes:
        algebra, plan = self.algebras[number], self.mixture.models[number].plan
        logs = self.mixture.families[number].log_features(patches).float()
        features, log_scale = _exp(logs.permute(1, 2, 0).contiguous(), 0.0)
        levels = [_floored([Rescaled(features.requires_grad_(), log_scale.double())])]
        for groups in walk_levels(plan, algebra, levels[0][0]):
            groups[:] = _floored(groups)
            levels.append(groups)
        outputs = algebra.convolve(levels[-1], plan.output)
        scores = outputs.values[0].log() + outputs.log_scale[0]
        total = (scores + self.mixture.log_prior[:, None]).logsumexp(0)
        values = [group.values for level in levels for group in level]
        slopes = iter(torch.autograd.grad(total.sum(), values, materialize_grads=True))
        log_up = torch.cat([level[0].log_scale[:, 0] for level in levels])
        return _Passes(
            [[group.values.detach() for group in level] for level in levels],
            [[next(slopes) for _ in level] for level in levels],
            log_up,
            total.detach() - log_up,
        )


def partners(samples: Tensor, axis: int) -> Tensor:
    """Exchange samples 2i and 2i + 1."""
    even, odd = torch.unflatten(samples, axis, (-1, 2)).unbind(axis + 1)
    return torch.stack([odd, even], axis + 1).flatten(axis, axis + 1)
