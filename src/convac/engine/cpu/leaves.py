"""The leaf operation: compute one patch's features, and bring them into range."""

import math

from convac.engine.cpu.arithmetic import LOG2_E, SAFE, ZERO_EXPONENT, exp2, power_of_two
from convac.engine.cpu.families import (
    fetch_gaussians,
    gaussian_backward,
    gaussian_logs,
    gaussians_at_once,
    indicators,
    rows_of,
    table_backward,
    table_logs,
)
from convac.engine.cpu.host import LANES
from convac.engine.cpu.pooling import fill
from convac.engine.cpu.records import FEATURES, GAUSSIANS, INDICATORS, LOG_FEATURES, TABLES
from convac.engine.cpu.tile import Operation, Tile, TileValue, fall_back, result, shifts_of
from convac.engine.cpu.vectors import (
    Lanes,
    absolute,
    as_floats,
    ceiling,
    exponent_of,
    inlined,
    kernel,
    maximum,
    minimum,
    normalizer_of,
    prefetch,
    splat,
    where,
)

_EXACT_EXPONENTS = 2.0**23
"""Up to twice this, float32 holds every integer."""


@inlined
def leaf(tile: Tile, operation: Operation, next_patch: int) -> None:
    out, job, patch = result(tile, operation), tile.job, operation.argument
    prefetch(as_floats(rows_of(job.inputs, tile, next_patch)), tile.width * LANES)
    if job.family == GAUSSIANS:
        fetch_gaussians(tile, out.channels, next_patch)
    simple = job.patch_size == 1 and not (job.plain or operation.wide)
    if job.family == GAUSSIANS and simple and gaussians_at_once(out, tile, patch):
        _account_for_divisor(tile, operation)
    elif job.family == INDICATORS:
        indicators(out, tile, patch)
        _scale_indicators(out, tile.width)
    elif job.family == FEATURES:
        _read_features(out, tile, patch)
    else:
        if job.family == GAUSSIANS:
            gaussian_logs(out, tile, patch)
        elif job.family == TABLES:
            table_logs(out, tile, patch)
        else:
            inputs = rows_of(job.inputs, tile, patch)
            for i in range(out.channels * tile.width):
                out.mantissa[i] = inputs[i] * LOG2_E
        if job.plain:
            for i in range(out.channels * tile.width):
                out.mantissa[i] = exp2(minimum(128, out.mantissa[i]))
        else:
            _exponentiate(out, tile)
            _account_for_divisor(tile, operation)


@kernel
def _exponentiate(out: TileValue, tile: Tile) -> None:
    """Turn logs into features, divided by the largest, whose log goes to the first scratch row."""
    width, tops = tile.width, tile.scratch
    for t in range(width):
        top = splat(-math.inf)
        for k in range(out.channels):
            top = maximum(top, out.mantissa[k * width + t])
        tops[t] = top
    for t in range(width):
        top = tops[t]
        if out.exponent_step:
            for k in range(out.channels):
                logs = maximum(ZERO_EXPONENT, out.mantissa[k * width + t] - top)
                out.exponent[k * width + t] = ceiling(logs)
                out.mantissa[k * width + t] = exp2(logs - ceiling(logs))
        else:
            out.exponent[t] = splat(0)
            for k in range(out.channels):
                out.mantissa[k * width + t] = exp2(out.mantissa[k * width + t] - top)


@inlined
def _account_for_divisor(tile: Tile, operation: Operation) -> None:
    """Add the log of a leaf's divisor to the score, if the network is linear in each leaf."""
    if tile.job.overlaps:
        _move_divisor_to_exponent(result(tile, operation), tile)
    elif not (tile.keeps or operation.repeated):
        shifts, logs = shifts_of(tile, tile.share), as_floats(tile.scratch)
        for sample in range(tile.width * LANES):
            shifts[sample] += logs[sample]


@kernel
def _move_divisor_to_exponent(out: TileValue, tile: Tile) -> None:
    """Kernels add leaves to each other, so each must keep its own scale."""
    width, leaves = tile.width, tile.job.columns // tile.job.patch_size
    for t in range(width):
        log = tile.scratch[t]
        exponent = ceiling(log)
        # One leaf may enter a product in the place of every other.
        fall_back(tile, t, where(absolute(log) < _EXACT_EXPONENTS / leaves, 0, 1) > 0)
        for k in range(out.channels):
            out.mantissa[k * width + t] *= exp2(log - exponent)
        for k in range(out.channels if out.exponent_step else 1):
            out.exponent[k * width + t] += exponent


@inlined
def _scale_indicators(out: TileValue, width: int) -> None:
    if out.exponent_step:
        for i in range(out.channels * width):
            out.exponent[i] = where(out.mantissa[i] > 0, 0, ZERO_EXPONENT)
            out.mantissa[i] = splat(1)
    else:
        fill(out.exponent, width, 0.0)


@inlined
def _fall_back_on_extremes(tile: Tile, t: int, size: Lanes) -> None:
    fall_back(tile, t, minimum(size, 1 / size) < SAFE)


@kernel
def _read_features(out: TileValue, tile: Tile, patch: int) -> None:
    width, inputs = tile.width, rows_of(tile.job.inputs, tile, patch)
    for t in range(width):
        size = splat(0.5)
        if not (tile.job.plain or out.exponent_step):
            size = splat(0)
            for k in range(out.channels):
                size = maximum(size, absolute(inputs[k * width + t]))
            _fall_back_on_extremes(tile, t, size)
        for k in range(out.channels):
            if out.exponent_step:
                size = absolute(inputs[k * width + t])
                _fall_back_on_extremes(tile, t, size)
            out.mantissa[k * width + t] = inputs[k * width + t] * normalizer_of(size)
            out.exponent[k * out.exponent_step + t] = exponent_of(size)


@inlined
def leaf_backward(tile: Tile, operation: Operation) -> None:
    out, job, patch, width = result(tile, operation), tile.job, operation.argument, tile.width
    if not (job.leaf_gradients or job.input_gradients):
        return
    input_gradients = rows_of(job.input_gradients, tile, patch)
    if job.family == FEATURES:
        for k in range(out.channels):
            for t in range(width):
                scale = power_of_two(0 - out.exponent[k * out.exponent_step + t])
                input_gradients[k * width + t] += out.gradient[k * width + t] * scale
        return
    if job.family == GAUSSIANS:
        gaussian_backward(out, tile, patch)
        return
    for i in range(out.channels * width):
        out.gradient[i] *= out.mantissa[i]
    if job.family == TABLES:
        table_backward(out, tile, patch)
    elif job.family == LOG_FEATURES:
        for i in range(out.channels * width):
            input_gradients[i] += out.gradient[i]
