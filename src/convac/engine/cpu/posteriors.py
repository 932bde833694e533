"""A gap's posterior, from the flows that a backward pass brings to its leaf.

A feature's *flow*, its mantissa times its gradient, is the probability that it made the patch. It
is used while it is in cache. A blend reads a leaf more than once, so each reading adds to the last.
The answers take the place of the inputs' gradients.
"""

import math

from convac.engine.cpu.arithmetic import LOG2_E, exp2
from convac.engine.cpu.families import parameter_row, rows_of
from convac.engine.cpu.host import LANES
from convac.engine.cpu.matrices import WRITE, matmul
from convac.engine.cpu.records import FARTHEST_LOG, GAUSSIANS
from convac.engine.cpu.tile import Operation, Tile, TileValue, result, samples_in
from convac.engine.cpu.vectors import (
    any_lane,
    as_doubles,
    as_floats,
    as_integers,
    as_vectors,
    inlined,
    kernel,
    load_lanes,
    minimum,
    prefetch,
    splat,
    where,
)

_LEVELS_AT_ONCE = 64
"""A tile's marginals over so many levels fit in its scratch rows."""


@kernel
def add_posterior(tile: Tile, operation: Operation) -> None:
    out = result(tile, operation)
    for i in range(out.channels * tile.width):
        out.gradient[i] *= out.mantissa[i]
    for d in range(tile.job.patch_size):
        if tile.job.family == GAUSSIANS:
            _add_moments(out, tile, operation.argument, d)
        else:
            _add_marginals(out, tile, operation.argument, d)


@inlined
def _add_moments(flows: TileValue, tile: Tile, patch: int, d: int) -> None:
    """Join the mass, mean and variance of a value to the three planes of the answers."""
    job, width, count = tile.job, tile.width, flows.channels
    start, plane = parameter_row(tile, patch, d) * count, job.tiles * job.columns * width
    means, log_scales = as_floats(job.leaf_first) + start, as_floats(job.leaf_second) + start
    across = -(-count // LANES)
    variances, precisions = as_floats(tile.scratch), as_floats(tile.scratch + across)
    for j in range(across):
        logs = load_lanes(log_scales + j * LANES, count - j * LANES, 0) * (2 * LOG2_E)
        as_vectors(variances)[j] = exp2(minimum(128, logs))
        as_vectors(precisions)[j] = exp2(minimum(128, 0 - logs))
    inputs = rows_of(job.inputs, tile, patch) + d * width
    answers = rows_of(job.input_gradients, tile, patch) + d * width
    for t in range(width):
        x, old_mass, old_mean = inputs[t], answers[t], answers[plane + t]
        mass, total, nearest = old_mass, old_mass * old_mean, splat(math.inf)
        for k in range(count):
            flow, distance = flows.gradient[k * width + t], x - means[k]
            mass, total = mass + flow, total + flow * means[k]
            nearest = minimum(distance * distance * precisions[k], nearest)
        if any_lane(where(x == x, nearest, 0) > -2 * FARTHEST_LOG):
            job.needs_fallback = 1
        inverse = where(mass > 0, 1 / mass, 0)
        centre = total * inverse  # sums about it lose no digits
        offset = old_mean - centre
        first, second = old_mass * offset, old_mass * (offset * offset + answers[2 * plane + t])
        for k in range(count):
            flow, offset = flows.gradient[k * width + t], means[k] - centre
            first, second = first + flow * offset, second + flow * (offset * offset + variances[k])
        offset = first * inverse
        answers[t], answers[plane + t] = mass, centre + offset
        answers[2 * plane + t] = second * inverse - offset * offset


@inlined
def _add_marginals(flows: TileValue, tile: Tile, patch: int, d: int) -> None:
    """Add the flows times the (features, levels) emissions to the gaps' rows of the answers."""
    job, count, lanes, samples = tile.job, flows.channels, tile.width * LANES, samples_in(tile)
    inputs, gaps = as_floats(rows_of(job.inputs, tile, patch)) + d * lanes, 0
    for s in range(samples):
        gaps += inputs[s] != inputs[s]
    levels, most = as_integers(job.leaf_second)[patch], job.answer_levels
    stride, products = -(-most // LANES) * LANES, as_floats(tile.scratch)
    emissions = as_floats(job.emissions) + parameter_row(tile, patch, d) * count * stride
    answers = as_doubles(job.input_gradients) + (
        (tile.number * lanes * job.columns + patch * job.patch_size + d) * most
    )
    for s in range(samples if gaps else 0):
        if inputs[s] != inputs[s]:
            prefetch(as_floats(answers + s * job.columns * most), 2 * levels)
    for first in range(0, levels if gaps else 0, _LEVELS_AT_ONCE):
        size = min(_LEVELS_AT_ONCE, levels - first)
        left, right = (as_floats(flows.gradient), 1, lanes), (emissions + first, stride)
        matmul(products, left, right, (samples, count, size), WRITE, (left[0], products))
        for s in range(samples):
            if inputs[s] != inputs[s]:
                row = answers + (s * job.columns * most + first)
                for i in range(size):
                    row[i] += products[s * size + i]
