"""The operations of networks that pool by max or average, on ordinary floats."""

import math

from convac.engine.cpu.host import LANES
from convac.engine.cpu.matrices import add_lane_sums
from convac.engine.cpu.records import MAXIMUM, PLAIN_PRODUCT
from convac.engine.cpu.tile import (
    Operation,
    Tile,
    TileValue,
    four_operands,
    operand,
    result,
    samples_in,
    send_gradient,
    shifts_of,
    weight_gradients_of,
    weights_of,
)
from convac.engine.cpu.vectors import (
    Lanes,
    as_doubles,
    as_floats,
    inlined,
    kernel,
    maximum,
    splat,
    where,
)


@kernel
def rectify(tile: Tile, operation: Operation) -> None:
    x, out, width = operand(tile, operation, 0), result(tile, operation), tile.width
    for k in range(out.channels):
        bias = as_floats(tile.job.bias)[operation.argument + k]
        for i in range(k * width, (k + 1) * width):
            out.mantissa[i] = maximum(0, x.mantissa[i] + bias)


@kernel
def rectify_backward(tile: Tile, operation: Operation) -> None:
    x, out, width = operand(tile, operation, 0), result(tile, operation), tile.width
    for k in range(out.channels):
        total = splat(0)
        for i in range(k * width, (k + 1) * width):
            gradient = where(out.mantissa[i] > 0, out.gradient[i], 0)
            send_gradient(x, i, gradient)
            total += gradient
        tile.scratch[k] = total
    start = tile.share * tile.job.bias_count + operation.argument
    add_lane_sums(as_floats(tile.job.bias_gradients) + start, tile.scratch, out.channels)


@kernel
def combine(tile: Tile, operation: Operation) -> None:
    """Take the operands' maximum, product, or sum over a divisor."""
    out, kind, share = result(tile, operation), operation.kind, 1 / operation.argument
    if operation.operands == 4 and kind != PLAIN_PRODUCT:  # the usual window, in one pass
        a, b, c, d = four_operands(tile, operation)
        for i in range(out.channels * tile.width):
            p, q, r, s = a.mantissa[i], b.mantissa[i], c.mantissa[i], d.mantissa[i]
            total = (p + q) + (r + s)
            if kind == MAXIMUM:
                total = where(total == total, maximum(maximum(p, q), maximum(r, s)), total)
            out.mantissa[i] = total * share
        return
    for position in range(operation.operands):
        x = operand(tile, operation, position)
        for i in range(out.channels * tile.width):
            value = x.mantissa[i]
            if position == 0:
                out.mantissa[i] = value * share
            elif kind == MAXIMUM:
                out.mantissa[i] = where(value == value, maximum(value, out.mantissa[i]), value)
            elif kind == PLAIN_PRODUCT:
                out.mantissa[i] *= value
            else:
                out.mantissa[i] += value * share


@inlined
def _claim(x: TileValue, i: int, largest: Lanes, gradient: Lanes) -> Lanes:
    """The first of equal maxima takes all the gradient. Return what is left for the others."""
    wins = x.mantissa[i] == largest
    send_gradient(x, i, where(wins, gradient, 0))
    return where(wins, 0, gradient)


@kernel
def combine_backward(tile: Tile, operation: Operation) -> None:
    out, kind, share = result(tile, operation), operation.kind, 1 / operation.argument
    if kind == MAXIMUM:
        (a, b, c, d), count = four_operands(tile, operation), operation.operands
        for i in range(out.channels * tile.width):
            largest = out.mantissa[i]
            left = _claim(a, i, largest, out.gradient[i])
            if count > 1:
                left = _claim(b, i, largest, left)
            if count > 2:
                left = _claim(c, i, largest, left)
            if count > 3:
                _claim(d, i, largest, left)
        return
    for position in range(operation.operands):
        x = operand(tile, operation, position)
        for i in range(out.channels * tile.width):
            gradient = out.gradient[i] * share
            if kind == PLAIN_PRODUCT:
                for other in range(operation.operands):
                    if other != position:
                        gradient *= operand(tile, operation, other).mantissa[i]
            send_gradient(x, i, gradient)


@kernel
def concatenate(tile: Tile, operation: Operation) -> None:
    mantissa = result(tile, operation).mantissa
    for position in range(operation.operands):
        x = operand(tile, operation, position)
        for i in range(x.channels * tile.width):
            mantissa[i] = x.mantissa[i]
        mantissa = mantissa + x.channels * tile.width


@kernel
def concatenate_backward(tile: Tile, operation: Operation) -> None:
    gradient = result(tile, operation).gradient
    for position in range(operation.operands):
        x = operand(tile, operation, position)
        for i in range(x.channels * tile.width):
            send_gradient(x, i, gradient[i])
        gradient = gradient + x.channels * tile.width


@kernel
def plain_merge(tile: Tile, operation: Operation) -> None:
    out, width, count = result(tile, operation), tile.width, operation.operands
    for position in range(count):
        x = operand(tile, operation, position)
        for k in range(out.channels):
            weight = weights_of(tile, operation)[k * count + position]
            for i in range(k * width, (k + 1) * width):
                term = weight * x.mantissa[i]
                out.mantissa[i] = term + out.mantissa[i] if position else term


@kernel
def plain_merge_backward(tile: Tile, operation: Operation) -> None:
    out, width, count = result(tile, operation), tile.width, operation.operands
    for position in range(count):
        x = operand(tile, operation, position)
        for k in range(out.channels):
            weight, total = weights_of(tile, operation)[k * count + position], splat(0)
            for i in range(k * width, (k + 1) * width):
                total += out.gradient[i] * x.mantissa[i]
                send_gradient(x, i, out.gradient[i] * weight)
            tile.scratch[k * count + position] = total
    if tile.job.weight_gradients:
        add_lane_sums(weight_gradients_of(tile, operation), tile.scratch, out.channels * count)


@kernel
def plain_output(tile: Tile, operation: Operation) -> None:
    """Write the last convolution's result. A sample that needs the exact walk gets NaN."""
    job, lanes, outputs = tile.job, tile.width * LANES, operation.channels
    values, bias = as_floats(operand(tile, operation, 0).mantissa), as_floats(job.bias)
    for s in range(samples_in(tile)):
        marks = 0.0
        for share in range(job.shares):
            marks += shifts_of(tile, share)[s]
        for y in range(outputs):
            score = (
                values[y * lanes + s] + marks + (bias[operation.argument + y] if job.bias else 0)
            )
            if not abs(score) < math.inf:
                score, job.needs_fallback = math.nan, 1
            cell = (tile.number * lanes + s) * outputs + y
            as_doubles(job.scores)[cell], as_doubles(job.signs)[cell] = (
                score,
                (score > 0) - (score < 0),
            )


@kernel
def plain_output_backward(tile: Tile, operation: Operation) -> None:
    lanes, outputs, samples = tile.width * LANES, operation.channels, samples_in(tile)
    incoming = as_doubles(tile.job.score_gradients) + tile.number * lanes * outputs
    gradients = as_floats(operand(tile, operation, 0).gradient)
    start = tile.share * tile.job.bias_count + operation.argument
    for y in range(outputs):
        for s in range(lanes):
            gradients[y * lanes + s] = incoming[s * outputs + y] if s < samples else 0
            if tile.job.bias:
                as_floats(tile.job.bias_gradients)[start + y] += gradients[y * lanes + s]
