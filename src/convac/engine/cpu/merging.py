"""Weighted sums of wide values, channel by channel: blends and added skips."""

from convac.engine.cpu.arithmetic import LOWEST, SAFE, ZERO_EXPONENT, exp2, power_of_two
from convac.engine.cpu.host import LANES
from convac.engine.cpu.matrices import add_lane_sums
from convac.engine.cpu.pooling import fill
from convac.engine.cpu.records import SIGNED
from convac.engine.cpu.tile import (
    Operation,
    Tile,
    fall_back,
    matrix_exponent,
    operand,
    result,
    send_gradient,
    weight_gradients_of,
    weights_of,
)
from convac.engine.cpu.vectors import (
    Pointer,
    absolute,
    as_floats,
    ceiling,
    exponent_of,
    inlined,
    kernel,
    load_lanes,
    maximum,
    minimum,
    normalizer_of,
    splat,
)


@inlined
def _split_weights(tile: Tile, operation: Operation, scratch: Pointer) -> tuple[Pointer, Pointer]:
    """Return the weights' mantissas and exponents.

    One branch of a blend can lie hundreds of nats above another, and training then sets their
    weights as far apart. So, unless signed, they arrive as base-2 logarithms.
    """
    count, weights = operation.channels * operation.operands, weights_of(tile, operation)
    across = -(-count // LANES)
    for j in range(across):
        given = load_lanes(weights + j * LANES, count - j * LANES, 0)
        if tile.job.weight_kind == SIGNED:
            scratch[j], scratch[across + j] = given, splat(matrix_exponent(tile, operation))
        else:
            logs = maximum(ZERO_EXPONENT, given)
            scratch[j], scratch[across + j] = exp2(logs - ceiling(logs)), ceiling(logs)
    return as_floats(scratch), as_floats(scratch + across)


@kernel
def merge(tile: Tile, operation: Operation) -> None:
    out, width, count = result(tile, operation), tile.width, operation.operands
    factors, exponents = _split_weights(tile, operation, tile.scratch)
    fill(out.mantissa, out.channels * width, 0.0)
    fill(out.exponent, out.channels * width, LOWEST)
    for position in range(count):
        x = operand(tile, operation, position)
        for k in range(out.channels):
            exponent = exponents[k * count + position]
            for i in range(k * width, (k + 1) * width):
                out.exponent[i] = maximum(out.exponent[i], x.exponent[i] + exponent)
    for position in range(count):
        x = operand(tile, operation, position)
        for k in range(out.channels):
            factor, exponent = factors[k * count + position], exponents[k * count + position]
            for i in range(k * width, (k + 1) * width):
                scale = power_of_two(x.exponent[i] + exponent - out.exponent[i])
                out.mantissa[i] += factor * x.mantissa[i] * scale
    for t in range(width):
        low = splat(1)
        for k in range(out.channels):
            total = out.mantissa[k * width + t]
            low = minimum(low, absolute(total))
            out.mantissa[k * width + t] = total * normalizer_of(total)
            out.exponent[k * width + t] += exponent_of(total)
        fall_back(tile, t, low < SAFE)


@kernel
def merge_backward(tile: Tile, operation: Operation) -> None:
    """The weights' gradient is that of their natural logarithms, unless they are signed."""
    out, width, count = result(tile, operation), tile.width, operation.operands
    factors, exponents = _split_weights(tile, operation, tile.scratch + out.channels * count)
    signed = tile.job.weight_kind == SIGNED
    for position in range(count):
        x = operand(tile, operation, position)
        for k in range(out.channels):
            factor, exponent = factors[k * count + position], exponents[k * count + position]
            total = splat(0)
            for i in range(k * width, (k + 1) * width):
                gradient = out.gradient[i] * power_of_two(
                    x.exponent[i] + exponent - out.exponent[i]
                )
                total += gradient * x.mantissa[i]
                send_gradient(x, i, gradient * factor)
            tile.scratch[k * count + position] = total if signed else total * factor
    if tile.job.weight_gradients:
        add_lane_sums(weight_gradients_of(tile, operation), tile.scratch, out.channels * count)
