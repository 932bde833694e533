"""The 1 x 1 convolution of one region, forward and backward."""

from convac.engine.cpu.host import LANES
from convac.engine.cpu.matrices import ADD, SCALE, WRITE, add_lane_sums, matmul, transpose
from convac.engine.cpu.records import LEAF
from convac.engine.cpu.tile import (
    Operation,
    Tile,
    TileValue,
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
_LARGE = 2**14
_PANEL = 16


@inlined
def convolve(tile: Tile, operation: Operation) -> None:
    """Convolve the last operand. If there are two, multiply the result into the first, in place."""
    chained = operation.operands > 1
    x = operand(tile, operation, operation.operands - 1)
    out, samples = result(tile, operation), tile.width * LANES
    matmul(
        as_floats(out.mantissa),
        (weights_of(tile, operation), x.channels, 1),
        (as_floats(x.mantissa), samples),
        (out.channels, x.channels, samples),
        SCALE if chained else WRITE,
    )
    for t in range(tile.width):
        exponent = x.exponent[t] + matrix_exponent(tile, operation)
        out.exponent[t] = exponent + out.exponent[t] if chained else exponent


@inlined
def convolve_backward(tile: Tile, operation: Operation) -> None:
    x, out, job = operand(tile, operation, 0), result(tile, operation), tile.job
    if job.weight_gradients and x.channels <= _NARROW:
        _add_dot_products(weight_gradients_of(tile, operation), tile, out, x)
    elif job.weight_gradients:
        _add_outer_products(weight_gradients_of(tile, operation), tile, out, x)
    if job.leaf_gradients or job.input_gradients or source(tile, operation, 0).kind != LEAF:
        _send_back(weights_of(tile, operation), tile, out, x)


@inlined
def _odd_stride(count: int) -> int:
    """Round up to an odd number of vectors, so that rows spread over all sets of the cache."""
    return (-(-count // LANES) | 1) * LANES


@inlined
def _add_outer_products(gradients: Pointer, tile: Tile, out: TileValue, x: TileValue) -> None:
    by_sample, stride, samples = (
        as_floats(tile.scratch),
        _odd_stride(x.channels),
        tile.width * LANES,
    )
    transpose(by_sample, stride, as_floats(x.mantissa), samples, x.channels, samples)
    left = as_floats(out.gradient), samples, 1
    matmul(gradients, left, (by_sample, stride), (out.channels, samples, x.channels), ADD)


@inlined
def _send_back(weights: Pointer, tile: Tile, out: TileValue, x: TileValue) -> None:
    """Multiply the gradient by the transposed weights; a large matrix is copied panel by panel."""
    samples, large = tile.width * LANES, x.channels * out.channels > _LARGE
    for first in range(0, x.channels, _PANEL if large else x.channels):
        rows, left = x.channels, (weights, 1, x.channels)
        if large:
            rows, stride = min(_PANEL, x.channels - first), _odd_stride(out.channels)
            left = as_floats(tile.scratch), stride, 1
            transpose(left[0], stride, weights + first, x.channels, out.channels, rows)
        gradient, right = (
            as_floats(x.gradient) + first * samples,
            (as_floats(out.gradient), samples),
        )
        matmul(
            gradient, left, right, (rows, out.channels, samples), ADD if x.accumulates else WRITE
        )


@inlined
def _add_dot_products(gradients: Pointer, tile: Tile, out: TileValue, x: TileValue) -> None:
    width = tile.width
    for row in range(out.channels):
        for column in range(x.channels):
            total = splat(0)
            for t in range(width):
                total += out.gradient[row * width + t] * x.mantissa[column * width + t]
            tile.scratch[row * x.channels + column] = total
    add_lane_sums(gradients, tile.scratch, out.channels * x.channels)
