"""The walk's algebras over ONNX symbols. A value is (regions, batch, channels), in float64."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, final

import numpy as np
from torch import Tensor

from convac.engine.algebras import PlainAlgebra, scaled_blocks
from convac.engine.parameters import Parameters
from convac.storage.onnx.graph import Graph, Symbol, concatenate
from convac.structure.plan import Plan, Weights
from convac.structure.regions import Indices

_LOWEST = -1e300
"""The top of values that are all zero: finite, so that it can be subtracted."""


class Logs(NamedTuple):
    """Numbers as log |v| and their sign, which is None where none can be negative."""

    size: Symbol
    sign: Symbol | None = None

    def map(self, change: Callable[[Symbol], Symbol]) -> "Logs":
        return Logs(change(self.size), self.sign and change(self.sign))

    def signs(self) -> Symbol:
        return self.sign or (self.size > -math.inf).cast()

    def aligned(self, axis: int) -> tuple[Symbol, Symbol]:
        """Return plain values, the largest along `axis` of size 1, and their common log scale."""
        top = self.size.reduce("Max", axis, keep=True).op("Max", _LOWEST)
        values = (self.size - top).op("Exp")
        return values * self.sign if self.sign else values, top

    def shares(self, axis: int) -> Symbol:
        """Return the plain values over their sum along `axis`."""
        values = self.aligned(axis)[0]
        return values / values.reduce("Sum", axis, keep=True)

    def sum(self, axis: int) -> "Logs":
        values, top = self.aligned(axis)
        return _logs(values.reduce("Sum", axis), top.op("Squeeze", [axis]), bool(self.sign))


def _logs(values: Symbol, log_scale: Symbol, signed: bool) -> Logs:
    if signed:
        return Logs(values.op("Abs").op("Log") + log_scale, values.op("Sign"))
    return Logs(values.op("Log") + log_scale)


@final
class LogAlgebra:
    """For product pooling. Like the exact walk it holds at any magnitude, with no fallback."""

    def __init__(self, graph: Graph, plan: Plan, parameters: Parameters) -> None:
        self.graph, self.blocks = graph, scaled_blocks(plan, parameters)
        self.signed, self.rectifies = parameters.kind == "signed", plan.activation == "relu"

    def take(self, value: Logs, selections: Sequence[Indices]) -> list[Logs]:
        return [_rows(value, rows) for rows in selections]

    def join(self, values: Sequence[Logs], axis: int = 0) -> Logs:
        signed = any(value.sign for value in values)
        sign = concatenate([value.signs() for value in values], axis) if signed else None
        return Logs(concatenate([value.size for value in values], axis), sign)

    def convolve(self, groups: Sequence[Logs], weights: Weights) -> Logs:
        block, inputs = self.blocks[weights.block.number], self.join(groups, 2)
        if block.sparse:  # a row may read only channels far below the top
            result = self._weighted_sum(inputs.map(lambda part: part.unsqueeze(2)), weights)
        else:
            values, top = inputs.aligned(2)
            sums = values @ _matrices(self.graph.weights(block.rows.mT), weights)
            log_scale = _matrices(self.graph.symbol(block.log_scale.mT), weights)
            result = _logs(sums, top + log_scale, self.signed or bool(inputs.sign))
        if self.rectifies and result.sign and weights.block.role != "output":
            positive = result.sign > 0.0
            return Logs(positive.choose(result.size, -math.inf), positive.cast())
        return result

    def pool(self, value: Logs, windows: Indices, kind: str) -> Logs:
        size, sign = members = _rows(value, windows)
        if kind == "product":
            return Logs(size.reduce("Sum", 1), sign and sign.reduce("Prod", 1))
        if kind == "average":
            return Logs(size - math.log(windows.shape[1]), sign).sum(1)
        if sign is None:
            return Logs(size.reduce("Max", 1))
        best = members.signs().reduce("Max", 1)
        # Of negative numbers the largest is the smallest in size, and a zero has size -inf.
        largest = (sign > 0.0).choose(size, -math.inf).reduce("Max", 1)
        return Logs((best < 0.0).choose(size.reduce("Min", 1), largest), best)

    def kronecker(self, factors: Sequence[Logs]) -> Logs:
        def pair(left: Logs, right: Logs) -> Logs:
            size = left.size.unsqueeze(3) + right.size.unsqueeze(2)
            signed = left.sign or right.sign
            sign = left.signs().unsqueeze(3) * right.signs().unsqueeze(2) if signed else None
            return Logs(size, sign).map(lambda part: part.op("Reshape", [0, 0, -1]))

        return functools.reduce(pair, factors)

    def unfold(self, groups: Sequence[Logs], neighbours: Indices) -> Logs:
        value = self.join(groups, 2)
        size = _unfold(value.size, neighbours, -math.inf)
        return Logs(size, value.sign and _unfold(value.sign, neighbours, 0.0))

    def merge(self, summands: Sequence[Logs], weights: Weights) -> Logs:
        columns = [summand.map(lambda part: part.unsqueeze(3)) for summand in summands]
        return self._weighted_sum(self.join(columns, 3), weights)

    def _weighted_sum(self, terms: Logs, weights: Weights) -> Logs:
        """Sum (regions, batch, rows or 1, columns) terms, each row under a scale of its own."""
        unit, log_scale = self.blocks[weights.block.number].entries

        def entries(stack: Tensor) -> Symbol:
            return _matrices(self.graph.symbol(stack[:, None]), weights)

        size = terms.size + entries(unit.abs().log() + log_scale)
        signed = self.signed or terms.sign
        return Logs(size, terms.signs() * entries(unit.sign()) if signed else None).sum(3)


@final
class PlainValueAlgebra:
    """For networks that pool by max or average."""

    def __init__(self, graph: Graph, plan: Plan, parameters: Parameters) -> None:
        self.graph, self.plain = graph, PlainAlgebra(plan, parameters.double())

    def take(self, value: Symbol, selections: Sequence[Indices]) -> list[Symbol]:
        return [value.op("Gather", rows) for rows in selections]

    def join(self, values: Sequence[Symbol]) -> Symbol:
        return concatenate(values, 0)

    def convolve(self, groups: Sequence[Symbol], weights: Weights) -> Symbol:
        block, biases = weights.block, self.plain.bias
        sums = concatenate(groups, 2) @ self._stack(self.plain.blocks[block.number].mT, weights)
        if biases is not None:
            bias = biases.narrow(0, block.bias_offset, block.matrices * block.rows)
            sums += self._stack(bias.view(block.matrices, 1, block.rows).double(), weights)
        return sums.op("Max", 0.0) if self.plain.rectifies and block.role != "output" else sums

    def pool(self, value: Symbol, windows: Indices, kind: str) -> Symbol:
        reduction = {"max": "Max", "average": "Mean", "product": "Prod"}[kind]
        return value.op("Gather", windows).reduce(reduction, 1)

    def kronecker(self, factors: Sequence[Symbol]) -> Symbol:
        raise AssertionError("full cores pool by product")

    def unfold(self, groups: Sequence[Symbol], neighbours: Indices) -> Symbol:
        return _unfold(concatenate(groups, 2), neighbours, 0.0)

    def merge(self, summands: Sequence[Symbol], weights: Weights) -> Symbol:
        factors = self._stack(self.plain.blocks[weights.block.number][:, None], weights)
        return (concatenate([each.unsqueeze(3) for each in summands], 3) * factors).reduce("Sum", 3)

    def _stack(self, stack: Tensor, weights: Weights) -> Symbol:
        return _matrices(self.graph.weights(stack), weights)


def _rows(value: Logs, index: Indices) -> Logs:
    return value.map(lambda part: part.op("Gather", index))


def _unfold(value: Symbol, neighbours: Indices, padding: float) -> Symbol:
    padded = value.op("Pad", [0, 0, 0, 1, 0, 0], padding)  # EMPTY counts from the end
    return concatenate([padded.op("Gather", rows) for rows in neighbours.T], 2)


def _matrices(stack: Symbol, weights: Weights) -> Symbol:
    count = weights.block.matrices
    in_order = count == 1 or np.array_equal(weights.index, np.arange(count))
    return stack if in_order else stack.op("Gather", weights.index)
