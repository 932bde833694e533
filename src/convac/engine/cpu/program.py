"""Lay a plan out as the tables that the kernels read."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from convac.engine.cpu import records as r
from convac.engine.cpu.graph import Node, trace
from convac.engine.cpu.segments import Segment, cut_into_waves
from convac.structure.plan import Plan
from convac.structure.regions import Indices, starts

_SEGMENT_BYTES = 2**21
_LEAST_SEGMENTS = 16
"""A large network is cut at least this finely, so that threads get even shares of a small batch."""
_ROW_BYTES = 256
_WORTH_STORING = 96
"""A convolution that reads this many channels costs more to run again than to store."""
_CHANNEL_COST = 8
"""The work that a channel takes outside matrix products, counted in multiply-adds."""


class Wave(NamedTuple):
    first_segment: int
    costs: Indices
    """The work for one sample before each of its segments, and in all, in multiply-adds."""
    entangled: bool
    """Whether two of its segments add to one gradient, and so must run in turn."""


@dataclass(frozen=True)
class Program:
    operations: NDArray[np.void]
    operands: NDArray[np.void]
    segments: Indices
    waves: list[Wave]
    store_rows: int
    scratch_rows: int
    local_rows: int
    workspace_rows: int


def compile_plan(plan: Plan, training: bool) -> Program:
    """Compile for inference, or for a forward pass that a backward one will follow."""

    def size(node: Node) -> int:
        return 8 * node.weights + node.rows * _ROW_BYTES if training else 4 * node.weights + 256

    nodes = trace(plan, chains=not training)
    budget = max(sum(map(size, nodes)) // _LEAST_SEGMENTS, _SEGMENT_BYTES // _LEAST_SEGMENTS)
    waves = cut_into_waves(nodes, size, min(budget, _SEGMENT_BYTES))
    segments = [segment for wave in waves for segment in wave]
    home = {node: number for number, segment in enumerate(segments) for node in segment}
    position = {node: number for number, node in enumerate(home)}
    last_reader = {node: max(node.readers, key=position.__getitem__, default=node) for node in home}
    stored = [
        node
        for node in home
        if any(home[reader] != home[node] for reader in node.readers)
        or (training and node.weights >= _WORTH_STORING * node.channels)
    ]

    store_start = starts([node.rows for node in stored]).tolist()
    places = {node: (True, row, row) for node, row in zip(stored, store_start, strict=False)}
    extents = [_place_locals(segment, last_reader, places) for segment in segments]
    reused_rows, kept_rows = (max(extent) for extent in zip(*extents, strict=True))

    operations: list[tuple[int, ...]] = []
    operands: list[tuple[int, bool]] = []
    for node in home:
        described = node.kind, node.channels, node.wide, len(operands), len(node.operands)
        operations.append((*described, node.argument, node.repeated, *places[node]))
        operands += [(position[each], last_reader[each] is not node) for each in node.operands]

    widest = max(max(block.rows + block.columns for block in plan.blocks), plan.features)
    merges = (block.rows * block.columns for block in plan.blocks if block.role == "merge")
    scratch_rows = 6 * (widest + 32) + 2 * max(
        merges, default=0
    )  # no kernel needs 6 rows a channel
    first_segments = starts([len(wave) for wave in waves]).tolist()
    local_rows = kept_rows if training else reused_rows
    return Program(
        operations=np.array(operations, dtype=r.OPERATION),
        operands=np.array(operands, dtype=r.OPERAND),
        segments=starts([len(segment) for segment in segments]),
        waves=[_describe(wave, first) for wave, first in zip(waves, first_segments, strict=False)],
        store_rows=store_start[-1],
        scratch_rows=scratch_rows,
        local_rows=local_rows,
        workspace_rows=scratch_rows + local_rows + reused_rows * training,
    )


def _place_locals(
    segment: Segment, last_reader: dict[Node, Node], places: dict[Node, tuple[bool, int, int]]
) -> tuple[int, int]:
    """Give each local value two places, and return how many rows each layout takes.

    The first place is reused once the value's last reader has run. A gradient lives over the same
    span, in reverse, so it uses that layout too. The second is the value's own.
    """
    free: dict[int, list[int]] = defaultdict(list)
    reused_rows = kept_rows = 0
    for node in segment:
        spent = node.operands
        if node.kind == r.CONVOLVE and len(node.operands) > 1:  # it takes over its first operand
            places[node] = places[node.operands[0]]
            spent = node.operands[1:]
        elif node not in places:
            if not free[node.rows]:
                free[node.rows].append(reused_rows)
                reused_rows += node.rows
            places[node] = False, free[node.rows].pop(), kept_rows
            kept_rows += node.rows
        for operand in spent:
            stored, row, _ = places[operand]
            if not stored and last_reader[operand] is node:
                free[operand.rows].append(row)
    return reused_rows, kept_rows


def _describe(wave: list[Segment], first_segment: int) -> Wave:
    costs = [sum(n.weights + _CHANNEL_COST * n.channels for n in segment) for segment in wave]
    touched = [
        {n.argument if n.kind == r.LEAF else n for node in segment for n in node.operands}
        for segment in wave
    ]
    return Wave(first_segment, starts(costs), sum(map(len, touched)) > len(set().union(*touched)))


def matrix_table(plan: Plan) -> NDArray[np.void]:
    """List the matrices that the kernels prepare. A product network's output layer is apart."""
    blocks = plan.blocks[:-1] if plan.multiplies else plan.blocks
    counts = [block.matrices for block in blocks]
    table = np.empty(sum(counts), dtype=r.MATRIX)
    table["rows"] = np.repeat([block.rows for block in blocks], counts)
    table["columns"] = np.repeat([block.columns for block in blocks], counts)
    table["in_logs"] = np.repeat([b.role == "merge" and plan.multiplies for b in blocks], counts)
    table["offset"] = starts(table["rows"] * table["columns"])[:-1]
    return table
