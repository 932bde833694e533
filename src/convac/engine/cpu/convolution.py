"""The 1 x 1 convolution of one region, forward and backward."""

from convac.engine.cpu.host import LANES
from convac.engine.cpu.matrices import add_lane_sums, matmul, transpose
from convac.engine.cpu.records import LEAF
from convac.engine.cpu.tile import (
    Operation,
    Tile,
    Value,
    matrix_exponent,
    operand,
    result,
    source,
    weight_gradients_of,
    weights_of,
)
from convac.engine.cpu.vectors import Pointer, as_floats, inlined, splat

_NARROW = LANES // 3
"""With this few input channels, a transposed input would leave most lanes empty."""


@inlined
def convolve(tile: Tile, operation: Operation) -> None:
    x, out, samples = operand(tile, operation, 0), result(tile, operation), tile.width * LANES
    matmul(
        as_floats(out.mantissa),
        (weights_of(tile, operation), x.channels, 1),
        (as_floats(x.mantissa), samples),
        (out.channels, x.channels, samples),
        False,
    )
    for t in range(tile.width):
        out.exponent[t] = x.exponent[t] + matrix_exponent(tile, operation)


@inlined
def convolve_backward(tile: Tile, operation: Operation) -> None:
    x, out, samples = operand(tile, operation, 0), result(tile, operation), tile.width * LANES
    if x.channels <= _NARROW:
        _add_dot_products(weight_gradients_of(tile, operation), tile, out, x)
    else:
        padded = -(-x.channels // LANES) * LANES
        by_sample = as_floats(tile.scratch)
        transpose(by_sample, padded, as_floats(x.mantissa), samples, x.channels, samples)
        matmul(
            weight_gradients_of(tile, operation),
            (as_floats(out.gradient), samples, 1),
            (by_sample, padded),
            (out.channels, samples, x.channels),
            True,
        )
    job = tile.job
    if job.leaf_gradients or job.input_gradients or source(tile, operation, 0).kind != LEAF:
        matmul(
            as_floats(x.gradient),
            (weights_of(tile, operation), 1, x.channels),
            (as_floats(out.gradient), samples),
            (x.channels, out.channels, samples),
            x.accumulates,
        )


@inlined
def _add_dot_products(gradients: Pointer, tile: Tile, out: Value, x: Value) -> None:
    width = tile.width
    for row in range(out.channels):
        for column in range(x.channels):
            total = splat(0)
            for t in range(width):
                total += out.gradient[row * width + t] * x.mantissa[column * width + t]
            tile.scratch[row * x.channels + column] = total
    add_lane_sums(gradients, tile.scratch, out.channels * x.channels)
