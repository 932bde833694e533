# mypy: disable-error-code="untyped-decorator, no-untyped-def"
"""Convolution, pooling and rescaling in one pass, and its two gradients.

Training keeps each member's `sums`, (members, channels, batch), and the exponents `tops` that its
inputs were aligned to, (members, batch). No sum of a trusted sample is near zero, so the backward
pass may divide by it.
"""

import triton
import triton.language as tl

from convac.engine.cuda.values import (
    LOWEST_EXPONENT,
    cells,
    is_trusted,
    place,
    read_member,
    read_operands,
    record_fallbacks,
    rescaled,
    send_flows,
    write_window,
)

_PRECISION = tl.constexpr("tf32x3")
"""Three tensor-core products for each one wanted: float32's accuracy, where one has ten bits."""
SAMPLES_PER_SUM = tl.constexpr(512)
"""How many samples one block sums a weight gradient over."""


@triton.jit
def convolve_and_pool(memory, source, windows, sums, tops):
    window, samples, rows = place(memory, windows, windows.channels, windows.row_tile)
    mantissa = tl.full((windows.sample_tile, windows.row_tile), 1.0, tl.float32)
    exponent = tl.zeros_like(mantissa)
    trusted = exponent == 0
    for member in range(tl.load(windows.starts + window), tl.load(windows.starts + window + 1)):
        offset, first_row, count, operands, _ = read_member(windows, member)
        total = tl.zeros_like(mantissa)
        top = tl.full((windows.sample_tile,), LOWEST_EXPONENT, tl.float32)
        for first in range(0, count, windows.column_tile):
            columns = first + tl.arange(0, windows.column_tile)
            value, power = read_operands(memory, source, windows, operands, samples, columns, count)
            raised = tl.maximum(top, tl.ceil(tl.max(power, 1)))
            at, inside = _entries(windows, offset, count, rows, columns)
            total = tl.dot(
                value * tl.exp2(power - raised[:, None]),
                tl.trans(tl.load(memory.weights.scaled + at, inside, 0.0)),
                total * tl.exp2(top - raised)[:, None],
                input_precision=_PRECISION,
            )
            top = raised
        if sums is not None:
            cell, wanted = cells(memory, windows, 0, member, samples, rows)
            tl.store(sums + cell, total, wanted)
            tl.store(tops + member * memory.batch + samples, top, samples < memory.batch)
        trusted &= is_trusted(total, top[:, None])
        scale = tl.load(memory.weights.exponents + first_row + rows, rows < windows.channels, 0.0)
        mantissa, exponent = rescaled(mantissa * total, exponent + top[:, None] + scale[None, :])
    write_window(memory, windows, window, samples, rows, mantissa, exponent)
    record_fallbacks(memory, windows, samples, rows, trusted)


@triton.jit
def flows_of_inputs(memory, source, windows, sums, tops):
    member, samples, columns = place(memory, windows, windows.widest, windows.column_tile)
    offset, _, count, operands, window = read_member(windows, member)
    gradient = tl.zeros((windows.sample_tile, windows.column_tile), tl.float32)
    for first in range(0, windows.channels, windows.row_tile):
        rows = first + tl.arange(0, windows.row_tile)
        at, inside = _entries(windows, offset, count, rows, columns)
        gradient = tl.dot(
            _gradient_in_sums(memory, windows, sums, member, window, samples, rows),
            tl.load(memory.weights.scaled + at, inside, 0.0),
            gradient,
            input_precision=_PRECISION,
        )
    flow = gradient * _aligned(memory, source, windows, tops, member, samples, columns)
    send_flows(memory, source, windows, operands, samples, columns, count, flow)


@triton.jit
def gradient_of_weights(memory, source, windows, sums, tops):
    column_tiles = tl.cdiv(windows.widest, windows.column_tile)
    row_tiles = tl.cdiv(windows.channels, windows.row_tile)
    runs = tl.cdiv(memory.batch, SAMPLES_PER_SUM)
    tile, rest = tl.program_id(0), tl.program_id(0) // (column_tiles * row_tiles)
    columns = tile % column_tiles * windows.column_tile + tl.arange(0, windows.column_tile)
    rows = tile // column_tiles % row_tiles * windows.row_tile + tl.arange(0, windows.row_tile)
    member, start = rest // runs, rest % runs * SAMPLES_PER_SUM

    offset, _, count, _, window = read_member(windows, member)
    gradient = tl.zeros((windows.row_tile, windows.column_tile), tl.float32)
    stop = tl.minimum(start + SAMPLES_PER_SUM, memory.batch)
    for first in range(start, stop, windows.sample_tile):
        samples = first + tl.arange(0, windows.sample_tile)
        gradient = tl.dot(
            tl.trans(_gradient_in_sums(memory, windows, sums, member, window, samples, rows)),
            _aligned(memory, source, windows, tops, member, samples, columns),
            gradient,
            input_precision=_PRECISION,
        )
    at, inside = _entries(windows, offset, count, rows, columns)
    tl.atomic_add(memory.weights.gradients + at, gradient, inside, sem="relaxed")


@triton.jit
def _entries(windows, offset, count, rows, columns):
    """Return the offsets and mask of a (rows, columns) tile of a matrix with `count` columns."""
    inside = (rows < windows.channels)[:, None] & (columns < count)[None, :]
    return offset + rows[:, None] * count + columns[None, :], inside


@triton.jit
def _gradient_in_sums(memory, windows, sums, member, window, samples, rows):
    """Return the gradient in a convolution's sums: each factor has the flow of its product."""
    at, inside = cells(memory, windows, windows.first_row, window, samples, rows)
    own, _ = cells(memory, windows, 0, member, samples, rows)
    return tl.load(memory.flows + at, inside, 0.0) / tl.load(sums + own, inside, 1.0)


@triton.jit
def _aligned(memory, source, windows, tops, member, samples, columns):
    """Return a member's inputs as the forward pass multiplied them."""
    _, _, count, operands, _ = read_member(windows, member)
    value, power = read_operands(memory, source, windows, operands, samples, columns, count)
    top = tl.load(tops + member.to(tl.int64) * memory.batch + samples, samples < memory.batch, 0.0)
    return value * tl.exp2(power - top[:, None])
