"""Measure networks in the features' inner product: their Gram matrices, and their distance.

`theory.correlation` has such Gram matrices too, for one network, a region and an output at a time.
Truncation needs them between two networks, and for all outputs, so it takes a level at a time.
"""

import itertools
import math
from collections.abc import Sequence
from typing import final

import numpy as np
import torch
from torch import Tensor

from convac.model.truncation.grams import BondGrams, Place, Reading, Totals
from convac.structure.plan import Plan, Weights
from convac.structure.regions import Indices
from convac.structure.walk import walk
from convac.theory.correlation.grams import SQUARE_NOISE, leaf_grams
from convac.theory.snapshot import Snapshot

_LEAST_LOG_NORM = -150.0
"""Beside a region's largest channel. Smaller ones are ranked as if they were of this size."""
_ROUNDING = 64 * float(np.finfo(float).eps)
"""What is allowed for rounding in a squared distance, for each region and each nat of the norm."""


@torch.enable_grad()
def feature_grams(plan: Plan, stacks: list[Tensor], snapshot: Snapshot) -> dict[Place, BondGrams]:
    """Return the Gram matrices in the features' inner product, with each output at norm 1."""
    gram, logs = _leaf_products(snapshot)
    algebra = _InnerProducts([stacks])
    ((gram, logs),) = walk(plan, algebra, [[gram.requires_grad_(), logs]])
    if logs.isneginf().all():
        raise ValueError("the model is zero everywhere, to within rounding error")
    total = gram[0].trace() / logs.isfinite().sum()
    gradients = torch.autograd.grad(total, [reading.values for reading in algebra.readings])
    sums, uses = Totals(), Totals()
    for reading, outside in zip(algebra.readings, gradients, strict=True):
        norms = _below_top(reading.logs, 1)[0].clamp(min=_LEAST_LOG_NORM).exp()
        scales = norms[:, :, None] * norms[:, None]
        sums.add(reading, reading.values.detach() * scales, (outside + outside.mT) / 2 / scales)
        uses.add(reading, torch.ones_like(scales[:, :1, :1]))
    return {at: BondGrams(inside / uses[at][0], outside) for at, (inside, outside) in sums.items()}


@torch.no_grad()
def feature_distance(
    plan: Plan, stacks: Sequence[list[Tensor]], snapshot: Snapshot, kept: Indices
) -> float:
    """Return the largest |h' - h| / |h| of any output, rounded up.

    `stacks` are the weights of h and of h', whose leaves have the (N, M') features that are `kept`.
    """
    gram, logs = _leaf_products(snapshot)
    index = torch.from_numpy(kept)
    across = gram.take_along_dim(index[:, None], 2)
    own = across.take_along_dim(index[:, :, None], 1)
    leaves = [gram, across, own, logs, logs.gather(1, index)]
    ((_, across, _, old, new),) = walk(plan, _InnerProducts(stacks), [leaves])
    matters = old.isfinite() | new.isfinite()
    ratio, cosine = (new - old).exp()[matters], across.diagonal(0, 1, 2)[matters].clamp(-1, 1)
    rounding = _ROUNDING * (2 * plan.leaves + old[matters].abs())
    squares = (1 - ratio).square() + 2 * ratio * (1 - cosine + rounding)
    return math.sqrt(squares.nan_to_num(math.inf, math.inf).max())


def _leaf_products(snapshot: Snapshot) -> tuple[Tensor, Tensor]:
    grams, exponents = leaf_grams(snapshot)
    return torch.from_numpy(grams), torch.from_numpy(exponents) * math.log(2)


def _below_top(logs: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Return logarithms less their largest, and that. All of them may be -inf."""
    top = logs.amax(dim, keepdim=True)
    return logs - top.where(top.isfinite(), 0), top


_Products = list[list[Tensor]]
"""For each child of a core, or else just once: the (regions, r, r') Gram matrices of each pair of
networks, with channels at norm 1, and then the (regions, r) logarithms of each one's norms."""


@final
class _InnerProducts:
    """The walk's algebra of inner products, within and between networks on one tree."""

    def __init__(self, networks: Sequence[list[Tensor]]) -> None:
        self.networks = networks
        self.pairs = list(itertools.combinations_with_replacement(range(len(networks)), 2))
        self.readings: list[Reading] = []

    def take(self, value: _Products, selections: Sequence[Indices]) -> list[_Products]:
        rows, sizes = torch.from_numpy(np.concatenate(selections)), [*map(len, selections)]
        parts = (each[rows].split(sizes) for each in value[0])
        return [[list(own)] for own in zip(*parts, strict=True)]

    def join(self, values: Sequence[_Products]) -> _Products:
        if len(values) == 1:
            return values[0]
        return [[torch.cat(parts) for parts in zip(*(each[0] for each in values), strict=True)]]

    def kronecker(self, factors: Sequence[_Products]) -> _Products:
        return [factor[0] for factor in factors]

    def pool(self, value: _Products, windows: Indices, kind: str) -> _Products:
        members = (each[torch.tensor(windows)] for each in value[0])
        return [[each.prod(1) if each.ndim == 4 else each.sum(1) for each in members]]

    def merge(self, summands: Sequence[_Products], weights: Weights) -> _Products:
        raise AssertionError("a blend has no inner products in closed form")

    def convolve(self, groups: Sequence[_Products], weights: Weights) -> _Products:
        (children,), matrices, tops = groups, [], []
        if children[0][0].requires_grad:
            children = [[gram.clone(), logs] for gram, logs in children]
            self.readings += (Reading(weights, at, *child) for at, child in enumerate(children))
        for number, stacks in enumerate(self.networks, len(self.pairs)):
            stack, logs = (
                stacks[weights.block.number][torch.tensor(weights.index)],
                children[0][number],
            )
            for child in children[1:]:
                logs = (logs[:, :, None] + child[number][:, None]).flatten(1)
            entries, top = _below_top(stack.abs().log() + logs[:, None], 2)
            matrices.append(stack.sign() * entries.exp())
            tops.append(top[..., 0])

        grams, scales, logs_of_norms = [], [], []
        for at, (first, second) in enumerate(self.pairs):
            product = matrices[first]
            for child in children:  # each child's axis is contracted, and moves to the end
                product = (
                    product.unflatten(2, (child[at].shape[1], -1)).mT.flatten(1, 2) @ child[at]
                )
                product = product.reshape(*matrices[first].shape[:2], -1)
            grams.append(product @ matrices[second].mT)
            if first == second:
                squares = grams[-1].detach().diagonal(0, 1, 2)
                alive = squares > SQUARE_NOISE * matrices[first].abs().sum(2).square()
                scales.append(torch.where(alive, squares.rsqrt(), 0))
                logs_of_norms.append(torch.where(alive, tops[first] + squares.log() / 2, -math.inf))
        for at, (first, second) in enumerate(self.pairs):
            grams[at] = grams[at] * scales[first][:, :, None] * scales[second][:, None]
        return [grams + logs_of_norms]
