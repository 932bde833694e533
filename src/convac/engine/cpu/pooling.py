"""Product pooling and rescaling, on mantissas and exponents."""

from convac.engine.cpu.arithmetic import LOWEST, SAFE, divide, power_of_two
from convac.engine.cpu.tile import (
    Operation,
    Tile,
    TileValue,
    fall_back,
    four_operands,
    operand,
    result,
    send_gradient,
)
from convac.engine.cpu.vectors import (
    Lanes,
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

FourValues = tuple[TileValue, TileValue, TileValue, TileValue]


@inlined
def _product(factors: FourValues, count: int, i: int) -> Lanes:
    a, b, c, d = factors
    if count == 4:
        return (a.mantissa[i] * b.mantissa[i]) * (c.mantissa[i] * d.mantissa[i])
    product = a.mantissa[i] * b.mantissa[i] if count > 1 else a.mantissa[i]
    return product * c.mantissa[i] if count > 2 else product


@inlined
def _exponent(factors: FourValues, count: int, i: int) -> Lanes:
    a, b, c, d = factors
    if count == 4:
        return (a.exponent[i] + b.exponent[i]) + (c.exponent[i] + d.exponent[i])
    total = a.exponent[i] + b.exponent[i] if count > 1 else a.exponent[i]
    return total + c.exponent[i] if count > 2 else total


@inlined
def _write_products(
    out: TileValue, factors: FourValues, count: int, t: int, width: int
) -> tuple[Lanes, Lanes]:
    """Return the least and the greatest size of one vector's products. One factor is not copied."""
    low, high = splat(1), splat(0)
    for k in range(out.channels):
        product = _product(factors, count, k * width + t)
        if count > 1:
            out.mantissa[k * width + t] = product
        low, high = minimum(low, absolute(product)), maximum(high, absolute(product))
    return low, high


@kernel
def pool(tile: Tile, operation: Operation) -> None:
    """Multiply up to four convolutions, and scale the result for the next one."""
    out, width = result(tile, operation), tile.width
    factors, count = four_operands(tile, operation), operation.operands
    for t in range(width):
        if count == 1:  # the usual counts are compiled apart
            low, high = _write_products(out, factors, 1, t, width)
        elif count == 4:
            low, high = _write_products(out, factors, 4, t, width)
        else:
            low, high = _write_products(out, factors, count, t, width)
        # FourValues are at most 1 in size, so a safe product vouches for each of them too.
        if any_lane(low < SAFE):
            wide = TileValue(out.mantissa, tile.scratch, width, out.channels, out.gradient, False)
            _multiply_one_by_one(wide, tile, operation)
            fill(out.exponent, width, LOWEST)
            raise_to_top(out.exponent, wide, width)
            _write_aligned(out.mantissa, wide, out.exponent, width)
            return
        scale, products = normalizer_of(high), out.mantissa if count > 1 else factors[0].mantissa
        for k in range(out.channels):
            out.mantissa[k * width + t] = products[k * width + t] * scale
        out.exponent[t] = _exponent(factors, count, t) + exponent_of(high)


@kernel
def multiply(tile: Tile, operation: Operation) -> None:
    """Multiply up to four values, all wide or all not, into a wide one."""
    out, width = result(tile, operation), tile.width
    factors, count = four_operands(tile, operation), operation.operands
    low, step = splat(1), factors[0].exponent_step
    for k in range(out.channels):
        for t in range(width):
            product = _product(factors, count, k * width + t)
            low = minimum(low, absolute(product))
            exponent = _exponent(factors, count, k * step + t) + exponent_of(product)
            out.mantissa[k * width + t] = product * normalizer_of(product)
            out.exponent[k * width + t] = exponent
    if any_lane(low < SAFE):
        _multiply_one_by_one(out, tile, operation)


@kernel
def _multiply_one_by_one(out: TileValue, tile: Tile, operation: Operation) -> None:
    """Rescale each channel after each factor, so that nothing can underflow."""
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
            fall_back(tile, t, low < SAFE)


@kernel
def multiply_backward(tile: Tile, operation: Operation) -> None:
    """No factor is zero, or the sample would be on the exact walk, so dividing by it is safe."""
    out, count = result(tile, operation), operation.operands
    a, b, c, d = four_operands(tile, operation)
    for i in range(out.channels * tile.width):
        flow = out.gradient[i] * out.mantissa[i]
        send_gradient(a, i, divide(flow, a.mantissa[i]))
        if count > 1:
            send_gradient(b, i, divide(flow, b.mantissa[i]))
        if count > 2:
            send_gradient(c, i, divide(flow, c.mantissa[i]))
        if count > 3:
            send_gradient(d, i, divide(flow, d.mantissa[i]))


@inlined
def fill(row: Pointer, count: int, number: float) -> None:
    for i in range(count):
        row[i] = splat(number)


@inlined
def raise_to_top(top: Pointer, wide: TileValue, width: int) -> None:
    """Raise a row of exponents to the largest among a wide value's channels."""
    for t in range(width):
        highest = top[t]
        for k in range(wide.channels):
            highest = maximum(highest, wide.exponent[k * wide.exponent_step + t])
        top[t] = highest


@inlined
def find_top(top: Pointer, tile: Tile, operation: Operation) -> None:
    """Write the largest exponent among all channels of all operands."""
    fill(top, tile.width, LOWEST)
    for position in range(operation.operands):
        raise_to_top(top, operand(tile, operation, position), tile.width)


@inlined
def _write_aligned(mantissa: Pointer, wide: TileValue, top: Pointer, width: int) -> None:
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
