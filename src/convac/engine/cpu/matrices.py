"""Matrix products and transposes in registers."""

import itertools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from convac.engine.cpu.host import LANES, REGISTERS
from convac.engine.cpu.vectors import (
    FLOATS,
    Pointer,
    emit_load,
    emit_prefetch,
    emit_store,
    floats,
    instruction,
    kernel,
    load_lanes,
    shuffle,
    spread,
    store_lanes,
    vector,
    vectors,
)

# Blocks of the result, as vectors across: rows down. Eight accumulators hide the latency of a
# multiply-add, and the rest of the registers hold the operands.
_BLOCKS = (
    {4: (4, 2, 1), 2: (8, 4, 1), 1: (8, 4, 1)}
    if REGISTERS == 32
    else {2: (6, 4, 2, 1), 1: (8, 4, 1)}
)
WRITE, ADD, SCALE = range(3)
_WIDEST = max(_BLOCKS)
_READ_AHEAD = 1024
"""How many weights ahead of their use they are fetched: those of siblings lie side by side."""
_SIZE = types.intp


@kernel
def matmul(
    out: Pointer,
    left: tuple[Pointer, int, int],
    right: tuple[Pointer, int],
    sizes: tuple[int, int, int],
    mode: int,
) -> None:
    """Write left @ right to the contiguous (rows, columns) at `out`, add it, or scale by it.

    `left` comes with its row and column strides, and `right`, whose rows are padded to whole
    vectors, with its row stride. `sizes` is (rows, depth, columns).
    """
    rows, depth, columns = sizes
    column = 0
    while column < columns:
        across = _WIDEST
        while across > 1 and across * LANES > columns - column:
            across //= 2
        row = 0
        while row < rows:
            row += _multiply_block(
                (out + (row * columns + column), columns),
                (left[0] + row * left[1], left[1], left[2]),
                (right[0] + column, right[1]),
                (rows - row, depth, across, columns - column),
                mode,
            )
        column += across * LANES


_STRIDED = types.Tuple((floats, _SIZE))


@instruction(
    _SIZE,
    _STRIDED,
    types.Tuple((floats, _SIZE, _SIZE)),
    _STRIDED,
    types.UniTuple(_SIZE, 4),
    _SIZE,
)
def _multiply_block(builder: Any, *packed: Any) -> Any:
    """Compute the tallest block that fits, and return its height."""
    out, left, right, sizes = (cgutils.unpack_tuple(builder, each) for each in packed[:4])
    rows, depth, across, columns = sizes
    height = cgutils.alloca_once(builder, rows.type)
    done = builder.append_basic_block()
    for width, heights in _BLOCKS.items():
        for down in heights:
            wide_enough = builder.icmp_signed("==", across, rows.type(width))
            with builder.if_then(
                builder.and_(wide_enough, builder.icmp_signed(">=", rows, rows.type(down)))
            ):
                for row, i in itertools.product(range(down), range(width)):
                    emit_prefetch(builder, _at(builder, out[0], out[1], row, i * LANES))
                sums = _emit_products(builder, left, right, depth, down, width)
                _emit_results(builder, out, sums, columns, packed[4])
                builder.store(rows.type(down), height)
                builder.branch(done)
    builder.unreachable()
    builder.position_at_end(done)
    return builder.load(height)


def _at(builder: Any, base: Any, step: Any, count: Any, extra: int = 0) -> Any:
    """Emit the address `base + step * count + extra`."""
    count = step.type(count) if isinstance(count, int) else count
    return builder.gep(base, [builder.add(builder.mul(step, count), step.type(extra))])


def _emit_products(
    builder: Any, left: Any, right: Any, depth: Any, down: int, across: int
) -> list[list[Any]]:
    cells = [
        [cgutils.alloca_once_value(builder, FLOATS(None)) for _ in range(across)]
        for _ in range(down)
    ]
    with cgutils.for_range(builder, depth) as loop:
        factors = [
            emit_load(builder, _at(builder, right[0], right[1], loop.index, i * LANES))
            for i in range(across)
        ]
        column = _at(builder, left[0], left[2], loop.index)
        emit_prefetch(builder, _at(builder, left[0], loop.index, down, _READ_AHEAD))
        for row, accumulators in enumerate(cells):
            weight = spread(builder, builder.load(_at(builder, column, left[1], row)))
            for cell, factor in zip(accumulators, factors, strict=True):
                product = builder.fmul(weight, factor, flags=["contract"])
                builder.store(builder.fadd(product, builder.load(cell), flags=["contract"]), cell)
    return [[builder.load(cell) for cell in accumulators] for accumulators in cells]


def _emit_results(builder: Any, out: Any, sums: Any, columns: Any, mode: Any) -> None:
    def write(combine: Any, count: Any) -> None:
        for row, values in enumerate(sums):
            for i, value in enumerate(values):
                address = _at(builder, out[0], out[1], row, i * LANES)
                total = combine(value, emit_load(builder, address, count)) if combine else value
                emit_store(builder, address, total, count)

    def write_lanes(combine: Any) -> None:
        if len(sums[0]) > 1:
            write(combine, None)
        else:
            whole = builder.icmp_signed(">=", columns, columns.type(LANES))
            _branch(builder, whole, lambda full: write(combine, None if full else columns))

    for code, combine in (WRITE, None), (ADD, builder.fadd), (SCALE, builder.fmul):
        with builder.if_then(builder.icmp_signed("==", mode, mode.type(code))):
            write_lanes(combine)


def _branch(builder: Any, condition: Any, emit: Callable[[bool], None]) -> None:
    """Emit code twice, once for each value of a condition."""
    with builder.if_else(condition) as branches:
        for branch, holds in zip(branches, (True, False), strict=True):
            with branch:
                emit(holds)


@kernel
def transpose(
    out: Pointer, out_step: int, source: Pointer, source_step: int, rows: int, columns: int
) -> None:
    """Write the transpose of the (rows, columns) at `source`."""
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            _transpose_block(
                out + (column * out_step + row),
                out_step,
                source + (row * source_step + column),
                source_step,
                rows - row,
                columns - column,
            )


def _interleave(builder: Any, first: Any, second: Any, half: int) -> Any:
    start = half * LANES // 2
    return shuffle(builder, first, second, [start + i // 2 + i % 2 * LANES for i in range(LANES)])


@instruction(types.none, floats, _SIZE, floats, _SIZE, _SIZE, _SIZE)
def _transpose_block(
    builder: Any, out: Any, out_step: Any, source: Any, source_step: Any, rows: Any, columns: Any
) -> None:
    def more_than(count: Any, number: int) -> Any:
        return builder.icmp_signed(">", count, count.type(number))

    def emit(full: bool) -> None:
        def lanes(count: Any, present: Any, line: int) -> Any:
            return None if full else builder.select(more_than(present, line), count, count.type(0))

        lines = [
            emit_load(builder, _at(builder, source, source_step, i), lanes(columns, rows, i))
            for i in range(LANES)
        ]
        for _ in range(LANES.bit_length() - 1):
            pairs = list(zip(lines[: LANES // 2], lines[LANES // 2 :], strict=True))
            lines = [_interleave(builder, *pair, half) for pair in pairs for half in (0, 1)]
        for i, line in enumerate(lines):
            emit_store(builder, _at(builder, out, out_step, i), line, lanes(rows, columns, i))

    _branch(builder, builder.and_(more_than(rows, LANES - 1), more_than(columns, LANES - 1)), emit)


@kernel
def add_lane_sums(totals: Pointer, partial: Pointer, count: int) -> None:
    """Add the sum of the lanes of `partial[i]` to `totals[i]`. May read past `partial`'s end."""
    for i in range(0, count, LANES):
        store_lanes(
            totals + i, count - i, load_lanes(totals + i, count - i, 0) + _lane_sums(partial + i)
        )


@instruction(vector, vectors)
def _lane_sums(builder: Any, partial: Any) -> Any:
    lines = [builder.load(cgutils.gep(builder, partial, i)) for i in range(LANES)]
    while len(lines) > 1:
        pairs = zip(lines[: len(lines) // 2], lines[len(lines) // 2 :], strict=True)
        lines = [builder.fadd(*(_interleave(builder, *p, half) for half in (0, 1))) for p in pairs]
    return lines[0]
