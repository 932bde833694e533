"""The walk's algebras over torch tensors. A value is (regions, channels, batch)."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, final

import numpy as np
import torch
from torch import Tensor

from convac.engine.parameters import Parameters
from convac.engine.scaled import RANGE, Scaled
from convac.structure.plan import Plan, Weights
from convac.structure.regions import Indices
from convac.structure.steps import EMPTY


class ScaledBlock(NamedTuple):
    """A block's weights entry by entry, and again with one scale per row."""

    entries: Scaled
    rows: Tensor
    log_scale: Tensor
    sparse: bool
    """Whether some weight is zero, or lost beside the largest of its row."""


def scaled_blocks(plan: Plan, parameters: Parameters) -> list[ScaledBlock]:
    blocks = []
    for stack in parameters.double().blocks(plan):
        entries = Scaled.of(stack) if parameters.kind == "signed" else Scaled.exp(stack)
        rows, log_scale = entries.aligned(-1)
        blocks.append(ScaledBlock(entries, rows, log_scale, _any_tiny(rows)))
    return blocks


@final
class ScaledAlgebra:
    """Exact to float64 rounding at any magnitude. The reference for product pooling."""

    def __init__(self, plan: Plan, blocks: Sequence[ScaledBlock]) -> None:
        self.blocks = blocks
        self.rectifies = plan.activation == "relu"

    def take(self, value: Scaled, selections: Sequence[Indices]) -> list[Scaled]:
        parts = (_take(part, selections) for part in value)
        return [Scaled(*pair) for pair in zip(*parts, strict=True)]

    def join(self, values: Sequence[Scaled], dim: int = 0) -> Scaled:
        return Scaled(*(_join(parts, dim) for parts in zip(*values, strict=True)))

    def convolve(self, groups: Sequence[Scaled], weights: Weights) -> Scaled:
        block, inputs = self.blocks[weights.block.number], self.join(groups, 1)
        values, top = inputs.aligned(1)
        sums = _matrices(block.rows, weights) @ values
        if block.sparse and _any_tiny(sums):
            # A row may read only channels far below the top, so each needs a scale of its own.
            result = self._entries(weights).times(inputs.unsqueeze(1)).sum(2)
        else:
            result = Scaled.of(sums, top + _matrices(block.log_scale, weights))
        if self.rectifies and weights.block.role != "output":
            return result._replace(unit=result.unit.relu())
        return result

    def pool(self, value: Scaled, windows: Indices, kind: str) -> Scaled:
        members = Scaled(*(_rows(part, windows) for part in value))
        if kind == "product":
            return members.prod(1)
        if kind == "average":
            values, top = members.aligned(1)
            return Scaled.of(values.mean(1), top.squeeze(1))
        # Compare logs, not aligned values: the largest of negative numbers is the smallest in size.
        sign = members.unit.detach().sign()
        order = torch.where(sign == sign.amax(1, keepdim=True), sign * members.log_scale, -np.inf)
        return Scaled(*(part.gather(1, order.argmax(1, True)).squeeze(1) for part in members))

    def kronecker(self, factors: Sequence[Scaled]) -> Scaled:
        def pair(left: Scaled, right: Scaled) -> Scaled:
            product = left.unsqueeze(2).times(right.unsqueeze(1))
            return Scaled(*(part.flatten(1, 2) for part in product))

        return functools.reduce(pair, factors)

    def unfold(self, groups: Sequence[Scaled], neighbours: Indices) -> Scaled:
        value = self.join(groups, 1)
        # A tap off the grid is a zero at the scale of one on it, so that it hides no gradient.
        on_grid = np.where(neighbours == EMPTY, neighbours.max(1)[:, None], neighbours)
        log_scale = _rows(value.log_scale, on_grid).flatten(1, 2)
        return Scaled(_unfold(value.unit, neighbours), log_scale)

    def merge(self, summands: Sequence[Scaled], weights: Weights) -> Scaled:
        stacked = self.join([summand.unsqueeze(2) for summand in summands], 2)
        return self._entries(weights).times(stacked).sum(2)

    def _entries(self, weights: Weights) -> Scaled:
        entries = self.blocks[weights.block.number].entries
        return Scaled(*(_matrices(part, weights) for part in entries)).unsqueeze(3)


@final
class PlainAlgebra:
    """Ordinary floats, for networks that pool by max or average."""

    def __init__(self, plan: Plan, parameters: Parameters) -> None:
        blocks = parameters.blocks(plan)
        self.blocks = blocks if parameters.kind == "signed" else [block.exp() for block in blocks]
        self.bias = parameters.bias
        self.rectifies = plan.activation == "relu"

    def take(self, value: Tensor, selections: Sequence[Indices]) -> list[Tensor]:
        return _take(value, selections)

    def join(self, values: Sequence[Tensor]) -> Tensor:
        return _join(values, 0)

    def convolve(self, groups: Sequence[Tensor], weights: Weights) -> Tensor:
        block = weights.block
        sums = _matrices(self.blocks[block.number], weights) @ _join(groups, 1)
        if self.bias is not None:
            bias = self.bias.narrow(0, block.bias_offset, block.matrices * block.rows)
            sums = sums + _matrices(bias.view(block.matrices, block.rows, 1), weights)
        return sums.relu() if self.rectifies and block.role != "output" else sums

    def pool(self, value: Tensor, windows: Indices, kind: str) -> Tensor:
        members = _rows(value, windows)
        if kind == "max":
            return members.max(1).values
        return members.mean(1) if kind == "average" else members.prod(1)

    def kronecker(self, factors: Sequence[Tensor]) -> Tensor:
        raise AssertionError("full cores pool by product")

    def unfold(self, groups: Sequence[Tensor], neighbours: Indices) -> Tensor:
        return _unfold(_join(groups, 1), neighbours)

    def merge(self, summands: Sequence[Tensor], weights: Weights) -> Tensor:
        factors = _matrices(self.blocks[weights.block.number], weights)
        return (factors[..., None] * torch.stack(list(summands), 2)).sum(2)


def _any_tiny(values: Tensor) -> bool:
    return bool((values.detach().abs() < np.exp(-RANGE)).any())


def _rows(tensor: Tensor, index: Indices) -> Tensor:
    """Return `tensor[index]`, without a copy where the index takes every row in order."""
    if not np.array_equal(index.ravel(), np.arange(tensor.shape[0])):
        tensor = tensor.index_select(0, torch.tensor(index.ravel(), device=tensor.device))
    return tensor.reshape(*index.shape, *tensor.shape[1:])


def _unfold(tensor: Tensor, neighbours: Indices) -> Tensor:
    padded = torch.cat([torch.zeros_like(tensor[:1]), tensor])
    return _rows(padded, neighbours - EMPTY).flatten(1, 2)


def _matrices(stack: Tensor, weights: Weights) -> Tensor:
    return stack if weights.block.matrices == 1 else _rows(stack, weights.index)


def _take(tensor: Tensor, selections: Sequence[Indices]) -> list[Tensor]:
    if len(selections) == 1:
        return [_rows(tensor, selections[0])]
    return list(_rows(tensor, np.concatenate(selections)).split([len(s) for s in selections]))


def _join(tensors: Sequence[Tensor], dim: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), dim)
