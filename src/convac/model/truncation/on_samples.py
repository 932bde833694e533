"""Measure networks on samples: their Gram matrices, and their distance."""

import math
from collections.abc import Sequence
from typing import final

import numpy as np
import torch
from torch import Tensor

from convac.engine.algebras import ScaledAlgebra, ScaledBlock
from convac.engine.scaled import Scaled
from convac.model.convac import ConvAC
from convac.model.truncation.grams import BondGrams, Place, Reading, Totals
from convac.structure.plan import Plan, Weights
from convac.structure.regions import Indices
from convac.structure.walk import walk

_TINY = 1e-60
"""Stands for zero in a divisor or a logarithm. A product of a few is still within float64."""
_CHUNK_VALUES = 2**21
"""The most channels of one level, over the samples of one pass. It bounds the memory."""


@torch.enable_grad()
def sample_grams(
    plan: Plan, stacks: list[Tensor], model: ConvAC, x: Tensor, classifies: bool
) -> dict[Place, BondGrams]:
    """Return the Gram matrices over samples, for errors in log |h|.

    Each sample's channels are scaled to norm 1, so that all samples count alike. What multiplies a
    channel is then scaled until their product has the mean square that it has in the samples. If
    the network `classifies`, a region weighs only as much as it moves the two best classes apart.
    """
    grams, effects, algebra = Totals(), Totals(), _Samples(plan, stacks)
    widest = max(max(stack.shape[1:]) for stack in stacks)
    for chunk in x.split(1 + _CHUNK_VALUES // (plan.leaves * widest)):
        with torch.no_grad():
            unit, log_scale = (each.cpu().clone() for each in model.leaves(chunk).exact())
        algebra.readings.clear()
        (output,) = walk(plan, algebra, [Scaled(unit.requires_grad_(), log_scale)])
        inputs = [reading.values for reading in algebra.readings]
        log_norm = output.aligned(1)[0].square().sum(1).add(_TINY).log().sum() / 2
        slopes = of_margin = torch.autograd.grad(log_norm, inputs, retain_graph=classifies)
        if classifies:
            best, second = output.slog()[1].topk(2, dim=1).values.unbind(1)
            of_margin = torch.autograd.grad((best - second).sum(), inputs)
        for reading, *both in zip(algebra.readings, slopes, of_margin, strict=True):
            inside = _directions(Scaled(reading.values.detach(), reading.logs))
            outside = _directions(Scaled.of(both[0], -reading.logs))
            grams.add(reading, inside @ inside.mT, outside @ outside.mT)
            effects.add(
                reading, *((reading.values.detach() * each).square().sum(2) for each in both)
            )

    found = {}
    for place, (inside, outside) in grams.items():
        on_norm, on_margin = effects[place]
        squares = (
            on_norm * on_margin.mean(1)[:, None] / on_norm.mean(1)[:, None].clip(min=_TINY) / len(x)
        )
        inside = inside / inside.trace(0, 1, 2).clip(min=_TINY)[:, None, None]
        product = inside.diagonal(0, 1, 2).clip(min=_TINY) * outside.diagonal(0, 1, 2).clip(_TINY)
        scales = np.sqrt(squares / product)
        found[place] = BondGrams(inside, outside * scales[:, :, None] * scales[:, None])
    return found


@torch.no_grad()
def sample_distance(old: Scaled, new: Scaled) -> float:
    """Return the root mean square of |h' - h| / |h|, from both (samples, outputs) outputs."""
    values, top = old.aligned(1)
    others = torch.where(new.unit == 0, 0, new.unit * (new.log_scale - top).exp())
    errors = (others - values).square().sum(1)
    return math.sqrt(torch.where(errors == 0, 0, errors / values.square().sum(1)).mean())


def _directions(channels: Scaled) -> Tensor:
    """Return (regions, r, samples) values, scaled to norm 1 in each sample."""
    return torch.nn.functional.normalize(channels.aligned(1)[0], dim=1)


@final
class _Samples:
    """The exact algebra, with the inputs of convolutions recorded. A value lists its children."""

    def __init__(self, plan: Plan, stacks: list[Tensor]) -> None:
        entries = map(Scaled.of, stacks)
        self.exact = ScaledAlgebra(plan, [ScaledBlock(e, *e.aligned(-1), True) for e in entries])
        self.readings: list[Reading] = []

    def take(self, value: list[Scaled], selections: Sequence[Indices]) -> list[list[Scaled]]:
        return [[each] for each in self.exact.take(value[0], selections)]

    def join(self, values: Sequence[list[Scaled]]) -> list[Scaled]:
        return values[0] if len(values) == 1 else [self.exact.join([each[0] for each in values])]

    def kronecker(self, factors: Sequence[list[Scaled]]) -> list[Scaled]:
        return [factor[0] for factor in factors]

    def pool(self, value: list[Scaled], windows: Indices, kind: str) -> list[Scaled]:
        return [self.exact.pool(value[0], windows, kind)]

    def merge(self, summands: Sequence[list[Scaled]], weights: Weights) -> list[Scaled]:
        return [self.exact.merge([each[0] for each in summands], weights)]

    def convolve(self, groups: Sequence[list[Scaled]], weights: Weights) -> list[Scaled]:
        children = [Scaled(unit.clone(), log_scale) for unit, log_scale in groups[0]]
        self.readings += (Reading(weights, at, *child) for at, child in enumerate(children))
        return [self.exact.convolve([self.exact.kronecker(children)], weights)]
