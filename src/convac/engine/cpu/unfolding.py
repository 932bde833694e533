"""Gather the regions under a kernel's taps into the one value that a convolution reads."""

from convac.engine.cpu.arithmetic import LOWEST, power_of_two
from convac.engine.cpu.pooling import fill
from convac.engine.cpu.records import LEAF, UNFOLD
from convac.engine.cpu.tile import Operation, Tile, operand, result, source, tap_of
from convac.engine.cpu.vectors import inlined, kernel, maximum


@inlined
def wants_gradient(tile: Tile, operation: Operation) -> bool:
    """Whether anything reads the gradient of an operation's value. Fixed features do not."""
    if operation.kind == UNFOLD:
        operation = source(tile, operation, 0)
    return bool(tile.job.leaf_gradients or tile.job.input_gradients or operation.kind != LEAF)


@kernel
def unfold(tile: Tile, operation: Operation) -> None:
    out, width = result(tile, operation), tile.width
    size = source(tile, operation, 0).channels * width
    if operation.operands * size < out.channels * width:  # some taps are off the grid
        fill(out.mantissa, out.channels * width, 0.0)
    if not tile.job.plain:
        fill(out.exponent, width, LOWEST)
        for position in range(operation.operands):
            x = operand(tile, operation, position)
            for t in range(width):
                out.exponent[t] = maximum(out.exponent[t], x.exponent[t])
    for position in range(operation.operands):
        x = operand(tile, operation, position)
        mantissa = out.mantissa + tap_of(tile, operation, position) * size
        if tile.job.plain:
            for i in range(size):
                mantissa[i] = x.mantissa[i]
            continue
        for t in range(width):
            scale = power_of_two(x.exponent[t] - out.exponent[t])
            for k in range(x.channels):
                mantissa[k * width + t] = x.mantissa[k * width + t] * scale


@kernel
def unfold_backward(tile: Tile, operation: Operation) -> None:
    out, width = result(tile, operation), tile.width
    for position in range(operation.operands * wants_gradient(tile, operation)):
        x = operand(tile, operation, position)
        size = x.channels * width
        gradient = out.gradient + tap_of(tile, operation, position) * size
        if not x.accumulates:
            fill(x.gradient, size, 0.0)
        if tile.job.plain:
            for i in range(size):
                x.gradient[i] += gradient[i]
            continue
        for t in range(width):
            scale = power_of_two(x.exponent[t] - out.exponent[t])
            for k in range(x.channels):
                x.gradient[k * width + t] += gradient[k * width + t] * scale
