"""Product pooling, rescaling and weighted sums, on mantissas and exponents."""

from convac.engine.cpu.arithmetic import SAFE, power_of_two
from convac.engine.cpu.matrices import add_lane_sums
from convac.engine.cpu.tile import (
    Operation,
    Tile,
    Value,
    doubt,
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
    any_lane,
    exponent_of,
    inlined,
    kernel,
    maximum,
    minimum,
    normalizer_of,
    splat,
)

_LOWEST = -3e38


@kernel
def pool(tile: Tile, operation: Operation) -> None:
    """Multiply up to four convolutions, and scale the result for the next one."""
    out, width, count = result(tile, operation), tile.width, operation.operands
    a, b = operand(tile, operation, 0), operand(tile, operation, min(1, count - 1))
    c, d = operand(tile, operation, min(2, count - 1)), operand(tile, operation, count - 1)
    for t in range(width):
        low, high = splat(1), splat(0)
        for k in range(out.channels):
            i = k * width + t
            product = a.mantissa[i]
            if count > 1:
                product *= b.mantissa[i]
            if count > 2:
                product *= c.mantissa[i]
            if count > 3:
                product *= d.mantissa[i]
            out.mantissa[i] = product
            low, high = minimum(low, absolute(product)), maximum(high, absolute(product))
        # Factors are at most 1 in size, so a safe product vouches for each of them too.
        if any_lane(low < SAFE):
            _pool_channel_by_channel(tile, operation)
            return
        scale, exponent = normalizer_of(high), exponent_of(high)
        for k in range(out.channels):
            out.mantissa[k * width + t] *= scale
        for position in range(count):
            exponent += operand(tile, operation, position).exponent[t]
        out.exponent[t] = exponent


@inlined
def _pool_channel_by_channel(tile: Tile, operation: Operation) -> None:
    out, width = result(tile, operation), tile.width
    exponents = tile.scratch
    wide = Value(out.mantissa, exponents, width, out.channels, out.gradient, False)
    multiply_into(wide, tile, operation)
    fill(out.exponent, width, _LOWEST)
    raise_to_top(out.exponent, wide, width)
    _write_aligned(out.mantissa, wide, out.exponent, width)


@kernel
def multiply_into(out: Value, tile: Tile, operation: Operation) -> None:
    """Multiply the operands into a wide value, which cannot underflow."""
    width = tile.width
    for position in range(operation.operands):
        x = operand(tile, operation, position)
        for t in range(width):
            low = splat(1)
            for k in range(out.channels):
                i = k * width + t
                product, exponent = x.mantissa[i], x.exponent[k * x.exponent_step + t]
                low = minimum(low, absolute(product))
                if position:
                    product *= out.mantissa[i]
                    exponent += out.exponent[i]
                out.mantissa[i] = product * normalizer_of(product)
                out.exponent[i] = exponent + exponent_of(product)
            doubt(tile, t, low < SAFE)


@kernel
def multiply_backward(tile: Tile, operation: Operation) -> None:
    """No factor is zero, or the sample would be on the exact walk, so dividing by it is safe."""
    out = result(tile, operation)
    size = out.channels * tile.width
    for i in range(size):
        out.gradient[i] *= out.mantissa[i]
    for position in range(operation.operands):
        x = operand(tile, operation, position)
        for i in range(size):
            send_gradient(x, i, out.gradient[i] / x.mantissa[i])


@inlined
def fill(row: Pointer, count: int, number: float) -> None:
    for i in range(count):
        row[i] = splat(number)


@inlined
def raise_to_top(top: Pointer, wide: Value, width: int) -> None:
    """Raise a row of exponents to the largest among a wide value's channels."""
    for t in range(width):
        highest = top[t]
        for k in range(wide.channels):
            highest = maximum(highest, wide.exponent[k * width + t])
        top[t] = highest


@inlined
def find_top(top: Pointer, tile: Tile, operation: Operation) -> None:
    """Write the largest exponent among all channels of all operands."""
    fill(top, tile.width, _LOWEST)
    for position in range(operation.operands):
        raise_to_top(top, operand(tile, operation, position), tile.width)


@inlined
def _write_aligned(mantissa: Pointer, wide: Value, top: Pointer, width: int) -> None:
    for t in range(width):
        exponent = top[t]
        for k in range(wide.channels):
            i = k * width + t
            mantissa[i] = wide.mantissa[i] * power_of_two(wide.exponent[i] - exponent)


@kernel
def align(tile: Tile, operation: Operation) -> None:
    """Concatenate wide values under one exponent, as a convolution needs them."""
    out = result(tile, operation)
    find_top(out.exponent, tile, operation)
    mantissa = out.mantissa
    for position in range(operation.operands):
        x = operand(tile, operation, position)
        _write_aligned(mantissa, x, out.exponent, tile.width)
        mantissa = mantissa + x.channels * tile.width


@kernel
def align_backward(tile: Tile, operation: Operation) -> None:
    out, width = result(tile, operation), tile.width
    gradient = out.gradient
    for position in range(operation.operands):
        x = operand(tile, operation, position)
        for t in range(width):
            top = out.exponent[t]
            for k in range(x.channels):
                i = k * width + t
                send_gradient(x, i, gradient[i] * power_of_two(x.exponent[i] - top))
        gradient = gradient + x.channels * width


@kernel
def merge(tile: Tile, operation: Operation) -> None:
    """Add wide values channel by channel, with weights."""
    out, width, count = result(tile, operation), tile.width, operation.operands
    weights, size = weights_of(tile, operation), out.channels * width
    fill(out.mantissa, size, 0.0)
    fill(out.exponent, size, _LOWEST)
    for position in range(count):
        x = operand(tile, operation, position)
        for i in range(size):
            out.exponent[i] = maximum(out.exponent[i], x.exponent[i])
    for position in range(count):
        x = operand(tile, operation, position)
        for k in range(out.channels):
            for i in range(k * width, (k + 1) * width):
                aligned = x.mantissa[i] * power_of_two(x.exponent[i] - out.exponent[i])
                out.mantissa[i] += weights[k * count + position] * aligned
    scale = matrix_exponent(tile, operation)
    for t in range(width):
        low = splat(1)
        for k in range(out.channels):
            total = out.mantissa[k * width + t]
            low = minimum(low, absolute(total))
            out.mantissa[k * width + t] = total * normalizer_of(total)
            out.exponent[k * width + t] += exponent_of(total) + scale
        doubt(tile, t, low < SAFE)


@kernel
def merge_backward(tile: Tile, operation: Operation) -> None:
    out, width, count = result(tile, operation), tile.width, operation.operands
    weights, scale = weights_of(tile, operation), matrix_exponent(tile, operation)
    for position in range(count):
        x = operand(tile, operation, position)
        for k in range(out.channels):
            total = splat(0)
            for i in range(k * width, (k + 1) * width):
                gradient = out.gradient[i] * power_of_two(x.exponent[i] - out.exponent[i] + scale)
                total += gradient * x.mantissa[i]
                send_gradient(x, i, gradient * weights[k * count + position])
            tile.scratch[k * count + position] = total
    add_lane_sums(weight_gradients_of(tile, operation), tile.scratch, out.channels * count)
