"""Gather the regions under a kernel's taps into the one value that a convolution reads.

Their values and gradients lie in the tile's store, where each operand's record finds them.
"""

from convac.engine.cpu.arithmetic import LOWEST, power_of_two
from convac.engine.cpu.matrices import Four
from convac.engine.cpu.pooling import fill
from convac.engine.cpu.records import INDICATORS, LEAF, UNFOLD
from convac.engine.cpu.tile import (
    Operation,
    Tile,
    TileValue,
    gradient_store_of,
    reference,
    result,
    source,
    store_of,
)
from convac.engine.cpu.vectors import Pointer, inlined, kernel, maximum, splat


@inlined
def wants_gradient(tile: Tile, operation: Operation) -> bool:
    """Whether anything reads the gradient of an operation's value. Fixed features do not."""
    if operation.kind == UNFOLD:
        operation = source(tile, operation, 0)
    return bool(tile.job.leaf_gradients or tile.job.input_gradients or operation.kind != LEAF)


@inlined
def _needs_scaling(tile: Tile, operation: Operation) -> bool:
    """Whether the regions' exponents may differ. Those of indicators are all 0."""
    are_indicators = tile.job.family == INDICATORS and source(tile, operation, 0).kind == LEAF
    return not (tile.job.plain or are_indicators)


@kernel
def unfold(tile: Tile, operation: Operation) -> None:
    out, width = result(tile, operation), tile.width
    if operation.operands * operation.argument < out.channels:  # some taps are off the grid
        fill(out.mantissa, out.channels * width, 0.0)
    if not _needs_scaling(tile, operation):
        fill(out.exponent, width, 0.0)
        _copy_taps(out, tile, operation)
    elif width % 4 == 0:  # compiled apart, with the loops over so many vectors unrolled
        _align_taps(out, tile, operation, 4)
    elif width == 2:
        _align_taps(out, tile, operation, 2)
    else:
        _align_taps(out, tile, operation, 1)


@inlined
def _copy_taps(out: TileValue, tile: Tile, operation: Operation) -> None:
    width, store = tile.width, store_of(tile)
    size = operation.argument * width
    for position in range(operation.operands):
        region = reference(tile, operation, position)
        x, mantissa, i = store + region.row * width, out.mantissa + region.tap * size, 0
        while i + 4 <= size:
            a, b, c, d = x[i], x[i + 1], x[i + 2], x[i + 3]
            mantissa[i], mantissa[i + 1], mantissa[i + 2], mantissa[i + 3] = a, b, c, d
            i += 4
        while i < size:
            mantissa[i] = x[i]
            i += 1


@inlined
def _align_taps(out: TileValue, tile: Tile, operation: Operation, run: int) -> None:
    """Copy the taps under their top exponent, `run` vectors at a time."""
    width, store, count = tile.width, store_of(tile), operation.operands
    size = operation.argument * width
    for t in range(0, width, run):
        top = splat(LOWEST), splat(LOWEST), splat(LOWEST), splat(LOWEST)
        for position in range(count):
            at = store + (reference(tile, operation, position).row * width + size + t)
            top = _raised(top, _read(at, run))
        _write(out.exponent + t, top, run)
        for position in range(count):
            region = reference(tile, operation, position)
            x, mantissa = store + region.row * width, out.mantissa + region.tap * size
            scales, i = _scales(_read(x + (size + t), run), top), t
            while i < size:
                _write(mantissa + i, _times(_read(x + i, run), scales), run)
                i += width


@kernel
def unfold_backward(tile: Tile, operation: Operation) -> None:
    out, width, store = result(tile, operation), tile.width, store_of(tile)
    size, gradients, is_plain = operation.argument * width, gradient_store_of(tile), tile.job.plain
    fill(tile.scratch, width, 1.0)
    for position in range(operation.operands * wants_gradient(tile, operation)):
        region = reference(tile, operation, position)
        gradient = gradients + region.gradient_row * width
        incoming, exponents = out.gradient + region.tap * size, store + (region.row * width + size)
        for t in range(0 if is_plain else width):
            tile.scratch[t] = power_of_two(exponents[t] - out.exponent[t])
        accumulates, i = region.accumulates, 0
        while i < size:
            term = incoming[i] * tile.scratch[i & (width - 1)]
            gradient[i] = gradient[i] + term if accumulates else term
            i += 1


@inlined
def _read(at: Pointer, run: int) -> Four:
    """Read up to four vectors. The compiler drops all work on those that only pad the result."""
    return at[0], at[min(1, run - 1)], at[min(2, run - 1)], at[run - 1]


@inlined
def _write(at: Pointer, values: Four, run: int) -> None:
    at[0] = values[0]
    if run > 1:
        at[1] = values[1]
    if run > 2:
        at[2], at[3] = values[2], values[3]


@inlined
def _raised(a: Four, b: Four) -> Four:
    return maximum(a[0], b[0]), maximum(a[1], b[1]), maximum(a[2], b[2]), maximum(a[3], b[3])


@inlined
def _scales(exponents: Four, top: Four) -> Four:
    a, b, c, d = exponents
    first, second = power_of_two(a - top[0]), power_of_two(b - top[1])
    return first, second, power_of_two(c - top[2]), power_of_two(d - top[3])


@inlined
def _times(a: Four, b: Four) -> Four:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]
