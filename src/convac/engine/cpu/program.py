"""Lay a plan out as the tables that the kernels read."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, final

import numpy as np
from numpy.typing import NDArray

from convac.engine.cpu import records as r
from convac.engine.cpu.graph import Node, trace
from convac.engine.cpu.host import LANES
from convac.engine.cpu.segments import Segment, cut_into_waves, cut_overlaps
from convac.engine.cpu.steps import Instruction, backward_steps, forward_steps, weighed_by_draw
from convac.structure.plan import Plan
from convac.structure.regions import Indices, starts

_SEGMENT_BYTES = 2**21
_LEAST_SEGMENTS = 16
"""A large network is cut at least this finely, so that threads get even shares of a small batch."""
_TILE_SAMPLES, _VALUE_FLOATS = (256, 128, 64), 2048
"""Wide tiles spread the cost of a step. A network gets the widest that keep its values so small."""
_WORTH_STORING, _ALWAYS_STORED = 32, 96
"""With so many input channels a convolution costs more to run again than to store; with so many
more, it is stored even when memory is short."""
_HEADER = 2 * LANES
"""Before a matrix's weights lie the hash of its parameters, and its exponent."""
_CHANNEL_COST = 8
"""The work that a channel takes outside matrix products, counted in multiply-adds."""
Purpose = Literal["inference", "training", "lean training", "drawing"]
"""What follows the forward pass. Lean training stores less, and computes more again."""


class Wave(NamedTuple):
    first_segment: int
    costs: Indices
    """The work for one sample before each of its segments, and in all, in multiply-adds."""
    entangled: bool
    """Whether two of its segments add to one gradient, and so must run in turn."""
    first_weight: int
    """Where the first matrix that it uses starts in the weight vector."""
    has_leaves: bool


class Route(NamedTuple):
    """One pass's steps."""

    steps: NDArray[np.void]
    segments: Indices
    """(segments + 1, 2): where each segment starts among the steps, and in a tile's store."""


@dataclass(frozen=True)
class Program:
    tables: dict[str, NDArray[np.void] | int]
    """The fields of a job that depend on the plan alone."""
    forward: Route
    backward: Route
    waves: list[Wave]
    most_samples: int
    """How many a tile may hold."""
    store_rows: int
    kept_floats: int
    """The size of all segments' weights."""
    writes_once: bool
    """Whether each matrix's gradient comes from exactly one segment."""


def compile_plan(plan: Plan, purpose: Purpose) -> Program:
    descends, draws = purpose != "inference", purpose == "drawing"
    nodes = trace(plan, chains=not descends)
    most_samples = _most_samples(max(node.channels for node in nodes))
    waves = _cut(nodes, descends, 4 * most_samples)
    segments = [segment for wave in waves for segment in wave]
    home = {node: number for number, segment in enumerate(segments) for node in segment}
    position = {node: number for number, node in enumerate(home)}
    last_reader = {node: max(node.readers, key=position.__getitem__, default=node) for node in home}
    crossing = _rows_of(n for n in home if any(home[reader] != home[n] for reader in n.readers))
    worth_storing = _worth_storing(nodes, purpose)
    stored = _rows_of(node for node in home if node in crossing or node in worth_storing)

    matrices = r.matrix_table(plan)
    forward = [forward_steps(segment) for segment in segments]
    backward = [backward_steps(segment, stored, draws) if descends else [] for segment in segments]
    values, kept, gradients = _Places(stored), _Places(stored), _Places(crossing)
    for segment, steps in zip(segments, backward, strict=True):
        _place_forward(segment, last_reader, values)
        _place_backward(steps, kept, gradients)
    floats = _prepared_floats(matrices).tolist()
    slots = [_place_matrices(segment, floats) for segment in segments]
    slot_starts = starts([each[None] for each in slots]).tolist()

    operations: list[tuple[int, ...]] = []
    operands: list[tuple[int, ...]] = []
    for node, number in home.items():
        described = node.kind, node.channels, node.wide, len(operands), len(node.operands)
        where = (each.rows.get(node, 0) for each in (values, kept, gradients))
        flags = node.repeated, node in stored, node in crossing
        slot = slots[number][node.matrix]
        kept_slot = (slot_starts[number] + slot) // LANES
        operations.append((*described, node.argument, *flags, *where, slot, kept_slot))
        operands += [
            (
                position[each],
                last_reader[each] is not node,
                tap,
                stored.get(each, 0),
                crossing.get(each, 0),
            )
            for each, tap in zip(node.operands, node.taps or itertools.count(), strict=False)
        ]

    widest = max(max(block.rows + block.columns for block in plan.blocks), plan.features)
    merges = (block.rows * block.columns for block in plan.blocks if block.role == "merge")
    scratch_rows = 6 * (widest + 32) + 2 * max(merges, default=0)  # none needs 6 rows a channel
    local_rows, weight_floats = max(values.extent, kept.extent), max(each[None] for each in slots)
    store_starts = starts([sum(n.rows for n in segment if n in stored) for segment in segments])
    first_segments = starts([len(wave) for wave in waves]).tolist()
    offsets = matrices["offset"].tolist()
    uses = [matrix for each in slots for matrix in each if matrix is not None]
    table = np.array(operations, dtype=r.OPERATION)

    def route(passes: list[list[Instruction]], reverse: bool) -> Route:
        steps = np.array([(a, position[n], 0) for each in passes for a, n in each], dtype=r.STEP)
        bounds = starts([len(each) for each in passes])
        _look_ahead(steps, bounds, reverse, table, matrices)
        return Route(steps, np.stack([bounds, store_starts], 1))

    return Program(
        tables={
            "operations": table,
            "operands": np.array(operands, dtype=r.OPERAND),
            "matrices": matrices,
            "plain": not plan.multiplies,
            "overlaps": not plan.is_decomposable,
            "store_rows": int(store_starts[-1]),
            "gradient_rows": sum(node.rows for node in crossing),
            "scratch_rows": scratch_rows,
            "local_rows": local_rows,
            "value_rows": scratch_rows + local_rows + gradients.extent,
            "weight_floats": weight_floats,
        },
        forward=route(forward, False),
        backward=route(backward, True),
        waves=[
            _describe(wave, first, offsets)
            for wave, first in zip(waves, first_segments, strict=False)
        ],
        store_rows=int(store_starts[-1]),
        most_samples=most_samples,
        kept_floats=slot_starts[-1],
        writes_once=len(uses) == len(set(uses)) == len(matrices),
    )


def _worth_storing(nodes: list[Node], purpose: Purpose) -> set[Node]:
    """Return the values that the pass down should not compute again."""
    if purpose == "inference":
        return set()
    if purpose != "drawing":
        least = _WORTH_STORING if purpose == "training" else _ALWAYS_STORED
        return {node for node in nodes if node.weights >= least * node.channels}
    read = {each for node in nodes for each in weighed_by_draw(node)}
    read.update(each for node in nodes if node.kind == r.KRONECKER for each in node.operands)
    return {node for node in read if node.kind not in (r.LEAF, r.KRONECKER)}


def _most_samples(channels: int) -> int:
    return next((n for n in _TILE_SAMPLES if n * channels <= _VALUE_FLOATS), _TILE_SAMPLES[-1])


def _cut(nodes: list[Node], training: bool, row_bytes: int) -> list[list[Segment]]:
    def size(node: Node) -> int:
        return 8 * node.weights + node.rows * row_bytes if training else 4 * node.weights + 256

    budget = max(sum(map(size, nodes)) // _LEAST_SEGMENTS, _SEGMENT_BYTES // _LEAST_SEGMENTS)
    if any(node.kind == r.UNFOLD for node in nodes):
        return cut_overlaps(nodes, size, training)
    return cut_into_waves(nodes, size, min(budget, _SEGMENT_BYTES))


def _rows_of(nodes: Iterable[Node]) -> dict[Node, int]:
    """Return where each value starts, if they lie one after another."""
    nodes = list(nodes)
    return dict(zip(nodes, starts([node.rows for node in nodes]).tolist(), strict=False))


@final
class _Places:
    """Hands out rows of a workspace, and reuses them. The `fixed` values lie elsewhere."""

    def __init__(self, fixed: dict[Node, int]) -> None:
        self.fixed = fixed
        self.rows = dict(fixed)
        self.free: dict[int, list[int]] = defaultdict(list)
        self.used = self.extent = 0

    def start_segment(self) -> None:
        self.free.clear()
        self.used = 0

    def take(self, node: Node) -> None:
        if node in self.rows:
            return
        if free := self.free[node.rows]:
            self.rows[node] = free.pop()
        else:
            self.rows[node] = self.used
            self.used += node.rows
            self.extent = max(self.extent, self.used)

    def release(self, node: Node) -> None:
        if node in self.rows and node not in self.fixed:
            self.free[node.rows].append(self.rows[node])


def _place_forward(segment: Segment, last_reader: dict[Node, Node], values: _Places) -> None:
    """A value lives until its last reader has run."""
    values.start_segment()
    for node in segment:
        spent = node.operands
        if node.kind == r.CONVOLVE and len(node.operands) > 1:  # it takes over its first operand
            values.rows[node], spent = values.rows[node.operands[0]], node.operands[1:]
        values.take(node)
        for operand in spent:
            if last_reader[operand] is node:
                values.release(operand)


def _place_backward(steps: list[Instruction], values: _Places, gradients: _Places) -> None:
    """A value and its gradient live until their operation has been differentiated."""
    values.start_segment()
    gradients.start_segment()
    for action, node in steps:
        if action == r.COMPUTE:
            values.take(node)
        elif action == r.DIFFERENTIATE:
            for each in node, *node.operands:
                gradients.take(each)
            values.release(node)
            gradients.release(node)


def _place_matrices(segment: Segment, floats: list[int]) -> dict[int | None, int]:
    """Return where each of a segment's prepared matrices starts, and under None where all end."""
    slots: dict[int | None, int] = {}
    end = 0
    for node in segment:
        if node.matrix is not None and node.matrix not in slots:
            slots[node.matrix], end = end + _HEADER, end + _HEADER + floats[node.matrix]
    return slots | {None: end}


def _look_ahead(
    steps: NDArray[np.void],
    bounds: Indices,
    reverse: bool,
    operations: NDArray[np.void],
    matrices: NDArray[np.void],
) -> None:
    """Tell each leaf the next patch to be computed, and any other step the next matrix's offset."""
    order = np.arange(len(steps))
    if reverse:
        order = np.argsort(-np.searchsorted(bounds, order, "right"), kind="stable")
    actions, concerned = steps["action"][order], operations[steps["operation"][order]]
    is_leaf = concerned["kind"] == r.LEAF

    def next_argument(among: NDArray[np.bool_]) -> Indices:
        arguments: Indices = np.append(concerned["argument"][among], 0)[np.cumsum(among)]
        return arguments

    offsets = matrices["offset"][next_argument(actions == r.PREPARE)]
    patches = next_argument(is_leaf & (actions == r.COMPUTE))
    steps["upcoming"][order] = np.where(is_leaf, patches, offsets)


def _describe(wave: list[Segment], first_segment: int, offsets: list[int]) -> Wave:
    costs = [sum(n.weights + _CHANNEL_COST * n.channels for n in segment) for segment in wave]
    touched = [
        {n.argument if n.kind == r.LEAF else n for node in segment for n in node.operands}
        for segment in wave
    ]
    nodes = [node for segment in wave for node in segment]
    return Wave(
        first_segment,
        starts(costs),
        entangled=sum(map(len, touched)) > len(set().union(*touched)),
        first_weight=min(
            (offsets[n.matrix] for n in nodes if n.matrix is not None), default=offsets[-1]
        ),
        has_leaves=any(node.kind == r.LEAF for node in nodes),
    )


def _prepared_floats(matrices: NDArray[np.void]) -> Indices:
    """Return the room that each matrix needs, in whole vectors. Doubles have row scales."""
    rows, columns = matrices["rows"], matrices["columns"]
    floats = np.where(matrices["form"] == r.IN_DOUBLES, 2 * rows * (columns + 1), rows * columns)
    room: Indices = -(-floats // LANES) * LANES
    return room
