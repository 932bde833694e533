"""How a kernel finds the values of the tile that it is working on."""

import math
from typing import Any, NamedTuple, TypeAlias

import numba

from convac.engine.cpu import records
from convac.engine.cpu.host import LANES
from convac.engine.cpu.vectors import (
    LaneMask,
    Lanes,
    Pointer,
    RecordPointer,
    any_lane,
    as_doubles,
    as_floats,
    as_vectors,
    inlined,
    kernel,
    lane,
    pointer_to,
    where,
)

JobRecord: TypeAlias = Any
Operation: TypeAlias = Any

_as_operation = pointer_to(RecordPointer.of(records.OPERATION))
_as_operand = pointer_to(RecordPointer.of(records.OPERAND))
_as_matrix = pointer_to(RecordPointer.of(records.MATRIX))
_as_step = pointer_to(RecordPointer.of(records.STEP))
_STEP_BYTES = records.STEP.itemsize
_OPERATION_BYTES = records.OPERATION.itemsize
_OPERAND_BYTES = records.OPERAND.itemsize
_MATRIX_BYTES = records.MATRIX.itemsize


class Tile(NamedTuple):
    job: JobRecord
    share: int
    number: int
    width: int
    scratch: Pointer
    keeps: bool
    """Whether values lie where the backward pass keeps them."""


class Upcoming(NamedTuple):
    """What a step should fetch into the cache while it computes."""

    argument: int
    """See `records.STEP`."""
    is_first: bool
    is_last: bool
    """Whether this is the share's first tile, and its last."""
    store_step: int
    """How many floats on in the store the next tile, or the next segment, has its values."""


class TileValue(NamedTuple):
    """Channel k of vector t is `mantissa[k * width + t] * 2^exponent[k * exponent_step + t]`."""

    mantissa: Pointer
    exponent: Pointer
    exponent_step: int
    channels: int
    gradient: Pointer
    accumulates: bool


@inlined
def make_tile(job: JobRecord, share: int, number: int, keeps: bool) -> Tile:
    scratch = as_vectors(job.workspace) + share * job.workspace_rows * job.width
    return Tile(job, share, number, job.width, scratch, keeps)


@inlined
def operation_at(job: JobRecord, number: int) -> Operation:
    return _as_operation(job.operations + number * _OPERATION_BYTES)


@inlined
def step_at(job: JobRecord, number: int) -> Any:
    return _as_step(job.steps + number * _STEP_BYTES)


@inlined
def matrix_at(job: JobRecord, number: int) -> Any:
    return _as_matrix(job.matrices + number * _MATRIX_BYTES)


@inlined
def store_of(tile: Tile) -> Pointer:
    return as_vectors(tile.job.store) + tile.number * tile.job.store_rows * tile.width


@inlined
def gradient_store_of(tile: Tile) -> Pointer:
    return as_vectors(tile.job.store_gradients) + tile.number * tile.job.gradient_rows * tile.width


@inlined
def _locate(tile: Tile, operation: Operation, accumulates: bool) -> TileValue:
    job, width = tile.job, tile.width
    local, row = tile.scratch + job.scratch_rows * width, operation.row
    if operation.stored:
        mantissa = store_of(tile) + row * width
    else:
        mantissa = local + (operation.kept_row if tile.keeps else row) * width
    row = operation.gradient_row
    if operation.crosses:
        gradient = gradient_store_of(tile) + row * width
    else:
        gradient = local + (job.local_rows + row) * width
    channels = numba.int64(operation.channels)
    exponent = mantissa + channels * width
    return TileValue(mantissa, exponent, operation.wide * width, channels, gradient, accumulates)


@inlined
def result(tile: Tile, operation: Operation) -> TileValue:
    return _locate(tile, operation, False)


@inlined
def reference(tile: Tile, operation: Operation, position: int) -> Any:
    return _as_operand(tile.job.operands + (operation.first_operand + position) * _OPERAND_BYTES)


@inlined
def source(tile: Tile, operation: Operation, position: int) -> Operation:
    return operation_at(tile.job, reference(tile, operation, position).operation)


@inlined
def operand(tile: Tile, operation: Operation, position: int) -> TileValue:
    accumulates = reference(tile, operation, position).accumulates != 0
    return _locate(tile, source(tile, operation, position), accumulates)


@inlined
def four_operands(
    tile: Tile, operation: Operation
) -> tuple[TileValue, TileValue, TileValue, TileValue]:
    """Return a pooling's operands, the last one repeated to make four."""
    last = operation.operands - 1
    a, b = operand(tile, operation, 0), operand(tile, operation, min(1, last))
    return a, b, operand(tile, operation, min(2, last)), operand(tile, operation, last)


@inlined
def send_gradient(value: TileValue, index: int, gradient: Lanes) -> None:
    value.gradient[index] = gradient + value.gradient[index] if value.accumulates else gradient


@inlined
def weights_of(tile: Tile, operation: Operation) -> Pointer:
    if tile.job.kept_weights:
        return as_floats(tile.job.kept_weights) + operation.kept_slot * LANES
    return as_floats(tile.scratch + tile.job.value_rows * tile.width) + operation.slot


@inlined
def weight_gradients_of(tile: Tile, operation: Operation) -> Pointer:
    return weights_of(tile, operation) + tile.job.weight_floats


@inlined
def finished_gradients_of(tile: Tile, operation: Operation) -> tuple[Pointer, bool]:
    """Return where a matrix's finished gradient goes, and whether it is added to what is there."""
    job, offset = tile.job, matrix_at(tile.job, operation.argument).offset
    if offset < job.copied_from:
        return as_floats(job.weight_gradients) + offset, False
    start = tile.share * job.weight_stride + offset - job.copied_from
    return as_floats(job.gradient_copies) + start, True


@inlined
def matrix_exponent(tile: Tile, operation: Operation) -> float:
    """Return the power of two that was taken out of a matrix. It lies just before the weights."""
    exponent: float = weights_of(tile, operation)[-1]
    return exponent


@inlined
def shifts_of(tile: Tile, share: int) -> Pointer:
    return as_doubles(tile.job.shifts) + (share * tile.job.tiles + tile.number) * tile.width * LANES


@inlined
def samples_in(tile: Tile) -> int:
    """How many lanes hold a sample; the rest repeat the last one."""
    samples: int = min(tile.width * LANES, tile.job.batch - tile.number * tile.width * LANES)
    return samples


@inlined
def fall_back(tile: Tile, t: int, lanes: LaneMask) -> None:
    """Send some of the samples of vector `t` to the exact walk."""
    if any_lane(lanes):
        _mark(tile, t, where(lanes, math.nan, 0))


@kernel
def _mark(tile: Tile, t: int, marks: Lanes) -> None:
    shifts = shifts_of(tile, tile.share) + t * LANES
    for i in range(LANES):
        shifts[i] += lane(marks, i)
