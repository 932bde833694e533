"""Turn parameters into weights before a pass, and weight gradients into theirs after it."""

import math

from convac.engine.cpu.arithmetic import LOG2_E, exp2, power_of_two
from convac.engine.cpu.host import LANES
from convac.engine.cpu.records import NORMALIZED, POSITIVE, SIGNED
from convac.engine.cpu.tile import JobRecord, matrix_at
from convac.engine.cpu.vectors import (
    Lanes,
    Pointer,
    absolute,
    as_floats,
    ceiling,
    exponent_of,
    inlined,
    kernel,
    lane,
    load_lanes,
    maximum,
    maximum_of_lanes,
    minimum,
    mix_bits,
    prefetch,
    splat,
    store_lanes,
    sum_of_lanes,
)

_READ_AHEAD = 1024


@kernel
def prepare(job: JobRecord, number: int) -> None:
    """Write one matrix's weights, over a power of two that leaves no row a sum above 1 in size."""
    matrix = matrix_at(job, number)
    given, weights = (
        as_floats(job.parameters) + matrix.offset,
        as_floats(job.weights) + matrix.offset,
    )
    columns, size = matrix.columns, matrix.rows * matrix.columns
    exponent = splat(0)
    if matrix.in_logs and job.weight_kind != SIGNED:
        for start in range(0, size, columns):
            _write_logs(weights + start, given + start, columns, job.weight_kind == NORMALIZED)
    elif job.weight_kind == NORMALIZED:
        for start in range(0, size, columns):
            _softmax(weights + start, given + start, columns)
    elif job.weight_kind == POSITIVE:
        if not job.plain:
            exponent = ceiling(_largest(given, size) * LOG2_E) + exponent_of(columns)
        for i in range(0, size, LANES):
            logs = load_lanes(given + i, size - i, 0) * LOG2_E - exponent
            store_lanes(weights + i, size - i, exp2(minimum(128, logs)))
    else:
        if not job.plain:
            exponent = exponent_of(_largest_size(given, size)) + exponent_of(columns)
        for i in range(0, size, LANES):
            store_lanes(
                weights + i,
                size - i,
                load_lanes(given + i, size - i, 0) * power_of_two(0 - exponent),
            )
    as_floats(job.matrix_exponents)[number] = lane(exponent, 0)


@inlined
def _largest(values: Pointer, count: int) -> Lanes:
    top = splat(-math.inf)
    for i in range(0, count, LANES):
        top = maximum(top, load_lanes(values + i, count - i, -math.inf))
    return maximum_of_lanes(top)


@inlined
def _largest_size(values: Pointer, count: int) -> Lanes:
    top = splat(0)
    for i in range(0, count, LANES):
        top = maximum(top, absolute(load_lanes(values + i, count - i, 0)))
    return maximum_of_lanes(top)


@inlined
def _softmax(weights: Pointer, logits: Pointer, count: int) -> None:
    top, total = _largest(logits, count), splat(0)
    for i in range(0, count, LANES):
        powers = exp2((load_lanes(logits + i, count - i, -math.inf) - top) * LOG2_E)
        store_lanes(weights + i, count - i, powers)
        total += powers
    scale = 1 / sum_of_lanes(total)
    for i in range(0, count, LANES):
        store_lanes(weights + i, count - i, load_lanes(weights + i, count - i, 0) * scale)


@inlined
def _write_logs(weights: Pointer, given: Pointer, count: int, normalizes: bool) -> None:
    top, log_total = splat(0), 0.0
    if normalizes:
        top, total = _largest(given, count), splat(0)
        for i in range(0, count, LANES):
            total += exp2((load_lanes(given + i, count - i, -math.inf) - top) * LOG2_E)
        log_total = math.log(lane(sum_of_lanes(total), 0))
    for i in range(0, count, LANES):
        store_lanes(
            weights + i, count - i, (load_lanes(given + i, count - i, 0) - top - log_total) * LOG2_E
        )


@kernel
def finish(job: JobRecord, number: int) -> None:
    """Sum the shares' copies of one matrix's gradient into the first, and undo `prepare`."""
    matrix = matrix_at(job, number)
    weights = as_floats(job.weights) + matrix.offset
    gradients = as_floats(job.weight_gradients) + matrix.offset
    columns, size = matrix.columns, matrix.rows * matrix.columns
    for copy in range(1, job.gradient_copies):
        other = gradients + copy * job.weight_stride
        for i in range(0, size, LANES):
            total = load_lanes(gradients + i, size - i, 0) + load_lanes(other + i, size - i, 0)
            store_lanes(gradients + i, size - i, total)
    if matrix.in_logs and job.weight_kind != SIGNED:
        for start in range(0, size * (job.weight_kind == NORMALIZED), columns):
            _log_softmax_backward(gradients + start, weights + start, columns)
    elif job.weight_kind == NORMALIZED:
        for start in range(0, size, columns):
            _softmax_backward(gradients + start, weights + start, columns)
    else:
        scale = power_of_two(splat(-as_floats(job.matrix_exponents)[number]))
        for i in range(0, size, LANES):
            factor = scale if job.weight_kind == SIGNED else load_lanes(weights + i, size - i, 0)
            store_lanes(gradients + i, size - i, load_lanes(gradients + i, size - i, 0) * factor)


@inlined
def _softmax_backward(gradients: Pointer, weights: Pointer, count: int) -> None:
    total = splat(0)
    for i in range(0, count, LANES):
        total += load_lanes(gradients + i, count - i, 0) * load_lanes(weights + i, count - i, 0)
    mean = sum_of_lanes(total)
    for i in range(0, count, LANES):
        centred = load_lanes(gradients + i, count - i, 0) - mean
        store_lanes(gradients + i, count - i, centred * load_lanes(weights + i, count - i, 0))


@inlined
def _log_softmax_backward(gradients: Pointer, logs: Pointer, count: int) -> None:
    total = splat(0)
    for i in range(0, count, LANES):
        total += load_lanes(gradients + i, count - i, 0)
    for i in range(0, count, LANES):
        share = exp2(load_lanes(logs + i, count - i, 0)) * sum_of_lanes(total)
        store_lanes(gradients + i, count - i, load_lanes(gradients + i, count - i, 0) - share)


@kernel
def hash_parameters(job: JobRecord, share: int, first: int, last: int) -> None:
    """Hash some of the parameters' bits into a vector. Four chains keep up with the memory."""
    words = as_floats(job.parameters)
    a = b = c = d = splat(1)
    for i in range(first, last, 4 * LANES):
        a = mix_bits(a, load_lanes(words + i, last - i, 0))
        b = mix_bits(b, load_lanes(words + (i + LANES), last - i - LANES, 0))
        c = mix_bits(c, load_lanes(words + (i + 2 * LANES), last - i - 2 * LANES, 0))
        d = mix_bits(d, load_lanes(words + (i + 3 * LANES), last - i - 3 * LANES, 0))
        prefetch(words + (i + _READ_AHEAD), 4 * LANES)
    store_lanes(
        as_floats(job.checksums) + share * LANES, LANES, mix_bits(mix_bits(mix_bits(a, b), c), d)
    )
