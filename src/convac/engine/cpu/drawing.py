"""Sampling as a backward pass.

In a density, a mantissa times its gradient is the posterior probability of that channel. If each
sum hands all of it to one summand, drawn at random, what reaches the leaves is a draw of their
features.
"""

from convac.engine.cpu.families import rows_of
from convac.engine.cpu.tile import Operation, Tile, operand, result
from convac.engine.cpu.vectors import as_vectors, kernel, splat, where

_BELOW_ONE = 1 - 2.0**-20
"""Keeps a point inside the total, however the running sum rounds."""


@kernel
def draw_summand(tile: Tile, operation: Operation, number: int) -> None:
    """Keep the gradient of one channel among all of the operands', if the sample passes here."""
    width = tile.width
    uniforms = as_vectors(tile.job.uniforms) + (number * tile.job.tiles + tile.number) * width
    for t in range(width):
        total = splat(0)
        for position in range(operation.operands):
            x = operand(tile, operation, position)
            for i in range(t, x.channels * width, width):
                total += x.gradient[i] * x.mantissa[i]
        point, before = total * uniforms[t] * _BELOW_ONE, splat(0)
        for position in range(operation.operands):
            x = operand(tile, operation, position)
            for i in range(t, x.channels * width, width):
                after = before + x.gradient[i] * x.mantissa[i]
                x.gradient[i] = where(after > point, where(before > point, 0, 1 / x.mantissa[i]), 0)
                before = after


@kernel
def report_feature(tile: Tile, operation: Operation) -> None:
    """Add the number of the feature that was drawn to the gradient of the patch's first value."""
    out, drawn = (
        result(tile, operation),
        rows_of(tile.job.input_gradients, tile, operation.argument),
    )
    for k in range(out.channels):
        for t in range(tile.width):
            drawn[t] += where(out.gradient[k * tile.width + t] > 0, k, 0)
