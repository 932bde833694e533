"""The compiled entry point: each thread claims shares of a task and works through them."""

from convac.engine.cpu import records as r
from convac.engine.cpu.convolution import convolve, convolve_backward
from convac.engine.cpu.drawing import draw, emit
from convac.engine.cpu.hashing import check_matrix, hash_parameters
from convac.engine.cpu.host import LANES
from convac.engine.cpu.kronecker import kronecker, kronecker_backward
from convac.engine.cpu.leaves import leaf, leaf_backward
from convac.engine.cpu.matrices import transpose
from convac.engine.cpu.maximising import maximise_matrix, maximise_table
from convac.engine.cpu.merging import merge, merge_backward
from convac.engine.cpu.output import output, output_backward
from convac.engine.cpu.pooling import (
    align,
    align_backward,
    multiply,
    multiply_backward,
    pool,
)
from convac.engine.cpu.posteriors import add_posterior
from convac.engine.cpu.rectifiers import (
    combine,
    combine_backward,
    concatenate,
    concatenate_backward,
    plain_merge,
    plain_merge_backward,
    plain_output,
    plain_output_backward,
    rectify,
    rectify_backward,
)
from convac.engine.cpu.tile import (
    JobRecord,
    Operation,
    Tile,
    Upcoming,
    make_tile,
    operation_at,
    samples_in,
    step_at,
)
from convac.engine.cpu.unfolding import unfold, unfold_backward
from convac.engine.cpu.vectors import as_floats, as_integers, claim, kernel, pasted, swap_float_mode
from convac.engine.cpu.weights import clear, finish, prepare, sum_copies

_FLUSH_DENORMALS = 0x9FC0


@pasted
def work(job: JobRecord) -> None:
    """Run shares of the job's task until none is left.

    A share has buffers of its own, so results do not depend on which thread claims it.
    """
    mode = swap_float_mode(_FLUSH_DENORMALS)
    while True:
        share = claim(as_integers(job))
        if share >= job.shares:
            break
        bounds = as_integers(job.ranges) + 4 * share
        first, last, tiles = bounds[0], bounds[1], range(bounds[2], bounds[3])
        if job.task in (r.FORWARD, r.BACKWARD, r.DRAW, r.POSTERIOR):
            for done in range(last - first):
                segment = first + done if job.task == r.FORWARD else last - 1 - done
                _run_segment(job, share, segment, bounds[2], bounds[3])
        elif job.task == r.READ_INPUTS or job.task == r.WRITE_INPUTS:
            for number in tiles:
                _turn_inputs(make_tile(job, share, number, False), first, last)
        elif job.task in (r.EMIT, r.MAXIMISE_MATRICES, r.MAXIMISE_TABLES):
            for item in range(first, last):
                if job.task == r.EMIT:
                    emit(job, share, item)
                elif job.task == r.MAXIMISE_MATRICES:
                    maximise_matrix(job, item)
                else:
                    maximise_table(job, share, item)
        elif job.task == r.CHECKSUM:
            hash_parameters(job, share, first, last)
        else:
            sum_copies(job, first, last)
    swap_float_mode(mode)


@pasted
def _run_segment(job: JobRecord, share: int, segment: int, first: int, last: int) -> None:
    """Take a segment's steps on each tile from `first` up to `last`."""
    backward, starts = job.task != r.FORWARD, as_integers(job.segments) + 2 * segment
    to_next_segment = (
        starts[-1 if segment else 1] - starts[1] if backward else starts[3] - starts[1]
    )
    for number in range(first, last):
        tile = make_tile(job, share, number, backward)
        is_first, is_last = number == first, number == last - 1
        rows = (first - number) * job.store_rows + to_next_segment if is_last else job.store_rows
        for index in range(starts[0], starts[2]):
            step = step_at(job, index)
            action, operation = step.action, operation_at(job, step.operation)
            upcoming = Upcoming(step.upcoming, is_first, is_last, rows * job.width * LANES)
            if action == r.COMPUTE and job.inputs:
                _forward(tile, operation, upcoming)
            elif action == r.DIFFERENTIATE:
                _backward(tile, operation, upcoming, step.operation)
            elif action == r.PREPARE and is_first:
                if not (job.kept_weights and job.inputs):
                    prepare(tile, operation, step.upcoming)
                if job.kept_weights:
                    check_matrix(tile, operation, not job.inputs)
            elif action == r.CLEAR and is_first:
                clear(tile, operation)
            elif action == r.FINISH and is_last and job.weight_gradients:
                finish(tile, operation)


@pasted
def _forward(tile: Tile, operation: Operation, upcoming: Upcoming) -> None:
    kind = operation.kind
    if kind == r.CONVOLVE:
        convolve(tile, operation, upcoming)
    elif kind == r.LEAF:
        leaf(tile, operation, upcoming.argument)
    elif kind == r.POOL:
        pool(tile, operation)
    elif kind == r.MULTIPLY:
        multiply(tile, operation)
    elif kind == r.ALIGN:
        align(tile, operation)
    elif kind == r.MERGE:
        merge(tile, operation)
    elif kind == r.KRONECKER:
        kronecker(tile, operation)
    elif kind == r.UNFOLD:
        unfold(tile, operation)
    elif kind == r.OUTPUT:
        output(tile, operation)
    elif kind == r.RECTIFY:
        rectify(tile, operation)
    elif kind == r.CONCATENATE:
        concatenate(tile, operation)
    elif kind == r.PLAIN_MERGE:
        plain_merge(tile, operation)
    elif kind == r.PLAIN_OUTPUT:
        plain_output(tile, operation)
    else:
        combine(tile, operation)


@pasted
def _backward(tile: Tile, operation: Operation, upcoming: Upcoming, number: int) -> None:
    kind = operation.kind
    if tile.job.task == r.DRAW:
        draw(tile, operation, number)
    elif kind == r.CONVOLVE:
        convolve_backward(tile, operation, upcoming)
    elif kind == r.LEAF and tile.job.task == r.POSTERIOR:
        add_posterior(tile, operation)
    elif kind == r.LEAF:
        leaf_backward(tile, operation)
    elif kind == r.POOL or kind == r.MULTIPLY:
        multiply_backward(tile, operation)
    elif kind == r.ALIGN:
        align_backward(tile, operation)
    elif kind == r.MERGE:
        merge_backward(tile, operation)
    elif kind == r.KRONECKER:
        kronecker_backward(tile, operation)
    elif kind == r.UNFOLD:
        unfold_backward(tile, operation)
    elif kind == r.OUTPUT:
        output_backward(tile, operation)
    elif kind == r.RECTIFY:
        rectify_backward(tile, operation)
    elif kind == r.CONCATENATE:
        concatenate_backward(tile, operation)
    elif kind == r.PLAIN_MERGE:
        plain_merge_backward(tile, operation)
    elif kind == r.PLAIN_OUTPUT:
        plain_output_backward(tile, operation)
    else:
        combine_backward(tile, operation)


@kernel
def _turn_inputs(tile: Tile, first: int, last: int) -> None:
    """Bring some columns of the patches into lanes, or take their gradients back out."""
    job, lanes, samples = tile.job, tile.width * LANES, samples_in(tile)
    by_sample = as_floats(job.patches) + (tile.number * lanes * job.columns + first)
    start = (tile.number * job.columns + first) * lanes
    if job.task == r.WRITE_INPUTS:
        gradients = as_floats(job.input_gradients) + start
        transpose(by_sample, job.columns, gradients, lanes, last - first, samples)
        return
    inputs = as_floats(job.inputs) + start
    transpose(inputs, lanes, by_sample, job.columns, samples, last - first)
    if samples < lanes:
        for column in range(last - first):
            row = inputs + column * lanes
            repeated = row[samples - 1]
            for s in range(samples, lanes):
                row[s] = repeated
