"""The convolution of one region, forward and backward."""

from convac.engine.cpu.host import LANES
from convac.engine.cpu.matrices import ADD, SCALE, WRITE, add_dot_products, matmul, transpose
from convac.engine.cpu.one_sample import add_outer_product, send_one_back
from convac.engine.cpu.tile import (
    Operation,
    Tile,
    TileValue,
    Upcoming,
    finished_gradients_of,
    matrix_exponent,
    operand,
    result,
    samples_in,
    source,
    weight_gradients_of,
    weights_of,
)
from convac.engine.cpu.unfolding import wants_gradient
from convac.engine.cpu.vectors import Pointer, as_floats, inlined
from convac.engine.cpu.weights import WIDE_ROW

_LARGE, _PANEL = 2**14, 64
"""A matrix with more weights is read so many rows at a time when a gradient goes back."""
_READ_AHEAD, _ROWS_AHEAD = 1024, 8
"""Prepared weights are fetched so many floats ahead of their use, or so many rows, if more."""


@inlined
def convolve(tile: Tile, operation: Operation, upcoming: Upcoming) -> None:
    """Convolve the last operand. If there are two, multiply the result into the first, in place."""
    chained = operation.operands > 1
    x = operand(tile, operation, operation.operands - 1)
    out, samples = result(tile, operation), tile.width * LANES
    weights, values = weights_of(tile, operation), as_floats(out.mantissa)
    ahead = weights + max(_READ_AHEAD, _ROWS_AHEAD * x.channels)
    fetch = ahead, values + operation.stored * upcoming.store_step
    if upcoming.is_first and x.channels <= WIDE_ROW:
        parameters = _next_parameters(tile, upcoming)
        fetch = (ahead, parameters) if tile.job.kept_weights else (parameters, fetch[1])
    left, right = (weights, x.channels, 1), (as_floats(x.mantissa), samples)
    sizes = out.channels, x.channels, samples
    matmul(values, left, right, sizes, SCALE if chained else WRITE, fetch)
    for t in range(tile.width):
        exponent = x.exponent[t] + matrix_exponent(tile, operation)
        out.exponent[t] = exponent + out.exponent[t] if chained else exponent


@inlined
def _is_one_sample(tile: Tile) -> bool:
    return tile.width == 1 and samples_in(tile) == 1


@inlined
def _next_parameters(tile: Tile, upcoming: Upcoming) -> Pointer:
    return as_floats(tile.job.parameters) + upcoming.argument


@inlined
def convolve_backward(tile: Tile, operation: Operation, upcoming: Upcoming) -> None:
    x, out, job = operand(tile, operation, 0), result(tile, operation), tile.job
    weights, gradients = weights_of(tile, operation), weight_gradients_of(tile, operation)
    # Transposed, so few channels would leave many lanes empty.
    if job.weight_gradients and (x.channels < LANES or LANES < x.channels <= LANES + 2):
        sizes = out.channels, tile.width, x.channels
        add_dot_products(gradients, out.gradient, x.mantissa, sizes, tile.scratch)
    elif job.weight_gradients:
        is_stored, finished = (
            source(tile, operation, 0).stored,
            finished_gradients_of(tile, operation)[0],
        )
        fetch = (
            as_floats(x.mantissa) + upcoming.store_step if is_stored else weights,
            finished if upcoming.is_last else gradients,
        )
        if _is_one_sample(tile):
            add_outer_product(gradients, tile, out, x, fetch)
        else:
            _add_outer_products(gradients, tile, out, x, fetch)
    if not wants_gradient(tile, source(tile, operation, 0)):
        return
    if _is_one_sample(tile):
        send_one_back(weights, tile, out, x)
    else:
        next_gradients = gradients + -(out.channels * x.channels)
        next_value = as_floats(out.mantissa) + upcoming.store_step
        fetch = (
            _next_parameters(tile, upcoming) if upcoming.is_first else next_gradients,
            next_value if operation.stored else as_floats(x.gradient),
        )
        _send_back(weights, tile, out, x, fetch)


@inlined
def _odd_stride(count: int) -> int:
    """Round up to an odd number of vectors, so that rows spread over all sets of the cache."""
    return (-(-count // LANES) | 1) * LANES


@inlined
def _add_outer_products(
    gradients: Pointer, tile: Tile, out: TileValue, x: TileValue, fetch: tuple[Pointer, Pointer]
) -> None:
    by_sample, stride, samples = (
        as_floats(tile.scratch),
        _odd_stride(x.channels),
        tile.width * LANES,
    )
    transpose(by_sample, stride, as_floats(x.mantissa), samples, x.channels, samples)
    left = as_floats(out.gradient), samples, 1
    sizes = out.channels, samples_in(tile), x.channels
    matmul(gradients, left, (by_sample, stride), sizes, ADD, fetch)


@inlined
def _send_back(
    weights: Pointer, tile: Tile, out: TileValue, x: TileValue, fetch: tuple[Pointer, Pointer]
) -> None:
    """Multiply the gradient by the transposed weights."""
    samples, large = tile.width * LANES, x.channels * out.channels > _LARGE
    panel = _PANEL if large else out.channels
    for first in range(0, out.channels, panel):
        rows = weights + first * x.channels
        right = as_floats(out.gradient) + first * samples, samples
        sizes = x.channels, min(panel, out.channels - first), samples
        ahead = (rows + panel * x.channels, fetch[1]) if large else fetch
        mode = ADD if x.accumulates or first else WRITE
        matmul(as_floats(x.gradient), (rows, 1, x.channels), right, sizes, mode, ahead)
