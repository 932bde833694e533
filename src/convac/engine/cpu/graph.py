"""Trace the walk into a graph of operations on single regions."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import final

from convac.engine.cpu import records as r
from convac.structure.plan import Plan, Weights
from convac.structure.regions import Indices, starts
from convac.structure.steps import EMPTY
from convac.structure.walk import walk

_FAN_IN = 4
"""The most operands of one pooling operation: a 2 x 2 window is a single pass."""
_PLAIN_POOLS = {"max": r.MAXIMUM, "average": r.SUM, "product": r.PLAIN_PRODUCT}
_WEIGHTED = frozenset({r.CONVOLVE, r.MERGE, r.PLAIN_MERGE, r.OUTPUT})
POOLING = frozenset({r.POOL, r.MULTIPLY, r.KRONECKER, *_PLAIN_POOLS.values()})


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One operation on one region, and the value that it makes. `records.py` lists the kinds."""

    kind: int
    channels: int
    operands: Sequence["Node"] = ()
    argument: int = 0
    """By kind: a leaf's patch, a matrix's number, where the biases start, or a divisor."""
    wide: bool = False
    """Whether each channel has an exponent of its own."""
    repeated: bool = False
    """For a leaf, whether an earlier node computes the same patch's features."""
    weights: int = 0
    """For a convolution, the size of its matrix."""
    taps: Sequence[int] = ()
    """For `UNFOLD`, the tap that each operand lies under."""
    readers: list["Node"] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return 2 * self.channels if self.wide else self.channels + 1

    @property
    def matrix(self) -> int | None:
        return self.argument if self.kind in _WEIGHTED else None


def trace(plan: Plan, chains: bool) -> list[Node]:
    """Return the operations that the outputs need, depth first, so that values are used hot.

    With `chains`, the convolutions of a small window multiply into one value. That saves cache,
    but loses the factors, which the backward pass needs, and so does a product that underflows.
    """
    tracer = _Tracer(plan, chains and not any(len(level.pools) > 1 for level in plan.levels))
    skipped = plan.multiplies and any(link.first_step.keeps for link in plan.leaf_links)
    leaves = [Node(r.LEAF, plan.features, (), patch, skipped) for patch in range(plan.leaves)]
    (root,) = walk(plan, tracer, leaves)
    order, stack = [], [(root, iter(root.operands))]
    while stack:
        node, pending = stack[-1]
        if (operand := next(pending, None)) is None:
            order.append(stack.pop()[0])
        else:
            if not operand.readers:
                stack.append((operand, iter(operand.operands)))
            operand.readers.append(node)
    scaled: set[int] = set()
    for leaf in (node for node in order if node.kind == r.LEAF):
        leaf.repeated = leaf.argument in scaled
        scaled.add(leaf.argument)
    return order


@final
class _Tracer:
    def __init__(self, plan: Plan, chains: bool) -> None:
        self.chains = chains
        self.plain = not plan.multiplies
        self.rectifies = plan.activation == "relu"
        self.first_matrix = starts([block.matrices for block in plan.blocks]).tolist()
        self.joined: dict[tuple[Node, ...], Node] = {}

    def take(self, value: list[Node], selections: Sequence[Indices]) -> list[list[Node]]:
        return [[self._own(value[row]) for row in rows.tolist()] for rows in selections]

    def _own(self, node: Node) -> Node:
        """Give each reader of a leaf its own copy: computing features again beats storing them."""
        if node.kind != r.LEAF:
            return node
        return Node(r.LEAF, node.channels, (), node.argument, node.wide)

    def join(self, values: Sequence[list[Node]]) -> list[Node]:
        return [node for value in values for node in value]

    def convolve(self, groups: Sequence[list[Node]], weights: Weights) -> list[Node]:
        block, results = weights.block, []
        for index, inputs in zip(weights.index.tolist(), zip(*groups, strict=True), strict=True):
            matrix = self.first_matrix[block.number] + index
            if block.role == "output" and not self.plain:
                if inputs[0].kind != r.KRONECKER:
                    inputs = tuple(self._widened(inputs))
                return [Node(r.OUTPUT, block.rows, inputs, matrix)]
            node = Node(r.CONVOLVE, block.rows, (self._concatenated(inputs),), matrix)
            node.weights = block.rows * block.columns
            bias = block.bias_offset + index * block.rows
            if block.role == "output":
                node = Node(r.PLAIN_OUTPUT, block.rows, (node,), bias)
            elif self.rectifies:
                node = Node(r.RECTIFY, block.rows, (node,), bias)
            results.append(node)
        return results

    def _concatenated(self, inputs: tuple[Node, ...]) -> Node:
        """Return the inputs as the one value, under one exponent, that a convolution reads."""
        first, channels = inputs[0], sum(node.channels for node in inputs)
        is_scaled = first.kind in (r.LEAF, r.KRONECKER, r.UNFOLD) and not first.wide
        if len(inputs) == 1 and (self.plain or is_scaled):
            return first
        if inputs not in self.joined:
            if self.plain:
                node = Node(r.CONCATENATE, channels, inputs)
            elif (
                len(inputs) == 1 and first.kind == r.MULTIPLY and _are_convolutions(first.operands)
            ):
                node = Node(
                    r.POOL, channels, _chained(first.operands) if self.chains else first.operands
                )
            else:
                node = Node(r.ALIGN, channels, self._widened(inputs))
            self.joined[inputs] = node
        return self.joined[inputs]

    def _widened(self, nodes: Sequence[Node]) -> list[Node]:
        return [n if n.wide else Node(r.MULTIPLY, n.channels, (n,), wide=True) for n in nodes]

    def pool(self, value: list[Node], windows: Indices, kind: str) -> list[Node]:
        return [self._pooled([value[row] for row in rows], kind) for rows in windows.tolist()]

    def _pooled(self, members: list[Node], kind: str) -> Node:
        """Pool a few members at a time, so that a wide window stays in cache and spans threads."""
        code = _PLAIN_POOLS[kind] if self.plain else r.MULTIPLY
        first = members[0]
        if kind == "max" and all(
            (n.kind, n.argument) == (r.RECTIFY, first.argument) for n in members
        ):
            # With one bias for all, the largest is the only one that needs rectifying.
            largest = self._pooled([member.operands[0] for member in members], kind)
            return Node(r.RECTIFY, first.channels, (largest,), first.argument)
        divisor = len(members) if kind == "average" else 1
        while len(members) > _FAN_IN:
            runs = (members[i : i + _FAN_IN] for i in range(0, len(members), _FAN_IN))
            members = [Node(code, run[0].channels, run, 1, not self.plain) for run in runs]
        return Node(code, members[0].channels, members, divisor, not self.plain)

    def kronecker(self, factors: Sequence[list[Node]]) -> list[Node]:
        def pair(left: Node, right: Node) -> Node:
            return Node(r.KRONECKER, left.channels * right.channels, (left, right))

        return [functools.reduce(pair, parts) for parts in zip(*factors, strict=True)]

    def unfold(self, groups: Sequence[list[Node]], neighbours: Indices) -> list[Node]:
        regions = [self._concatenated(inputs) for inputs in zip(*groups, strict=True)]
        size, results = regions[0].channels, []
        for rows in neighbours.tolist():
            taps = [tap for tap, row in enumerate(rows) if row != EMPTY]
            operands = [regions[rows[tap]] for tap in taps]
            results.append(Node(r.UNFOLD, size * len(rows), operands, size, taps=taps))
        return results

    def merge(self, summands: Sequence[list[Node]], weights: Weights) -> list[Node]:
        block, first = weights.block, self.first_matrix[weights.block.number]
        return [
            Node(r.PLAIN_MERGE, block.rows, inputs, first + index)
            if self.plain
            else Node(r.MERGE, block.rows, self._widened(inputs), first + index, wide=True)
            for index, inputs in zip(
                weights.index.tolist(), zip(*summands, strict=True), strict=True
            )
        ]


def _chained(convolutions: Sequence[Node]) -> Sequence[Node]:
    for before, node in itertools.pairwise(convolutions):
        node.operands = before, *node.operands
    return convolutions[-1:]


def _are_convolutions(nodes: Sequence[Node]) -> bool:
    return all(node.kind == r.CONVOLVE for node in nodes)
