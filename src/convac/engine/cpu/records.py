"""The tables through which Python tells the kernels what to do.

Samples are cut into tiles. Within a tile, a *row* is one number for each sample, and an
operation's value is a row of mantissas per channel followed by its power-of-two exponents:

- a *wide* value has a row of exponents per channel, and mantissas of size 1/2 to 1;
- any other value has one row of exponents, and mantissas of size at most 1.

Exponents are constants to the backward pass: a value's gradient is that of its mantissas.
"""

import numpy as np
from numpy.typing import NDArray

from convac.structure.plan import Plan
from convac.structure.regions import starts

LEAF, CONVOLVE, POOL, MULTIPLY, ALIGN, MERGE, OUTPUT, KRONECKER = range(8)
"""Operations of a network that pools by product."""
RECTIFY, MAXIMUM, SUM, PLAIN_PRODUCT, CONCATENATE, PLAIN_MERGE, PLAIN_OUTPUT = range(8, 15)
"""Operations of a network that pools by max or average, whose values have no exponents."""
UNFOLD = 15
"""Either kind of network's, for a kernel wider than 1."""

GAUSSIANS, TABLES, INDICATORS, LOG_FEATURES, FEATURES = range(5)
NORMALIZED, POSITIVE, SIGNED = range(3)
CHECKSUM, READ_INPUTS, FORWARD, BACKWARD, WRITE_INPUTS, SUM_COPIES = range(6)
"""Tasks."""
DRAW, POSTERIOR, EMIT, MAXIMISE_MATRICES, MAXIMISE_TABLES = range(16, 21)
"""Tasks on a density. The first two go down the network, as `BACKWARD` does."""
COMPUTE, DIFFERENTIATE, PREPARE, CLEAR, FINISH = range(5)
"""A step's actions. The last three concern a matrix, and happen once for all of a share's tiles."""
IN_FLOATS, IN_LOGS, IN_DOUBLES = range(3)
"""The forms of prepared weights. A merge's are base-2 logarithms, unless they are signed."""

OPERATION = np.dtype(
    [
        (name, np.int32)
        for name in (
            "kind",
            "channels",
            "wide",
            "first_operand",
            "operands",
            "argument",  # a patch, a matrix, a bias's offset, a sum's divisor or a tap's channels
            "repeated",  # whether another operation already accounts for this leaf's scale
            "stored",  # whether the value lies in the tile's store, and outlives the forward pass
            "crosses",  # whether another segment reads it, so that its gradient is stored too
            "row",  # where the value starts
            "kept_row",  # where it starts in the backward pass
            "gradient_row",
            "slot",  # where its matrix starts among the segment's weights
            "kept_slot",  # and among all segments' weights, in vectors
        )
    ]
)
OPERAND = np.dtype(
    [(name, np.int32) for name in ("operation", "accumulates", "tap", "row", "gradient_row")]
)
"""`accumulates` is set where a later reader has already written the operand's gradient. The
rest is for `UNFOLD`, which has too many operands to look each up."""
MATRIX = np.dtype([(name, np.int32) for name in ("offset", "rows", "columns", "form")])
STEP = np.dtype([(name, np.int32) for name in ("action", "operation", "upcoming")])
"""`upcoming` is what to fetch meanwhile: the next leaf's patch, or the next matrix's offset."""

_ADDRESSES = (
    "ranges",  # (shares, 4): each share's first and last item, and its first and last tile
    "operations",
    "operands",
    "steps",
    "segments",  # (segments + 1, 2): where each starts among the steps, and in a tile's store
    "matrices",
    "parameters",
    "kept_weights",  # 0 unless inference has prepared all segments' weights before
    "bias",
    "leaf_first",  # means, log probabilities or patterns
    "leaf_second",  # log scales or levels
    "patches",  # (batch, columns)
    "inputs",  # (tiles, columns, tile)
    "store",
    "workspace",  # for each share: scratch rows, values, gradients, weights, their gradients
    "shifts",  # (shares, padded batch) float64 sums of the leaves' log2 scales; NaN falls back
    "scores",  # (batch, outputs) float64
    "signs",
    "checksums",
    "score_gradients",
    "store_gradients",
    "weight_gradients",  # 0 if not wanted
    "gradient_copies",  # for each share, of the weights from `copied_from` on
    "bias_gradients",  # for each share
    "leaf_gradients",  # 0 if not wanted
    "input_gradients",  # 0 if not wanted
)
_SIZES = (
    "next_share",
    "shares",
    "task",
    "batch",
    "tiles",
    "width",  # vectors in a row
    "columns",
    "patch_size",
    "family",
    "shared_leaves",
    "table_levels",
    "leaf_parameters",
    "weight_kind",
    "plain",
    "overlaps",
    "bias_count",
    "store_rows",
    "gradient_rows",
    "scratch_rows",
    "local_rows",
    "value_rows",  # how many rows of a workspace come before the weights
    "weight_floats",
    "workspace_rows",
    "copied_from",
    "weight_stride",  # between the shares' copies of a gradient
    "leaf_stride",  # likewise; 0 if there is one copy
    "stale",  # set if the parameters have changed since the weights were kept
    "needs_fallback",  # set if any sample needs the exact walk
)
_OF_DENSITIES = (
    "features",
    "seed",
    "outputs",  # (batch,) the output that each draw starts from
    "drawn_features",  # (leaves, padded batch)
    "emissions",  # (leaves or 1, patch size, features, padded levels) probabilities
    "answer_levels",
    "running_counts",
    "batch_counts",
    "step",  # EM's rate and smoothing, as float32
    "blur",  # transposed; 0 if there is none
    "blur_stride",
)
JOB = np.dtype([(name, np.int64) for name in _SIZES + _ADDRESSES + _OF_DENSITIES])

FARTHEST_LOG = -1e3
"""Farther out than this log-density, float32 would blur the differences between Gaussians."""


def matrix_table(plan: Plan) -> NDArray[np.void]:
    """List a plan's matrices, in the order of the weight vector."""
    blocks, counts = plan.blocks, [block.matrices for block in plan.blocks]
    forms = {"merge": IN_LOGS, "output": IN_DOUBLES} if plan.multiplies else {}
    table = np.empty(sum(counts), dtype=MATRIX)
    table["rows"] = np.repeat([block.rows for block in blocks], counts)
    table["columns"] = np.repeat([block.columns for block in blocks], counts)
    table["form"] = np.repeat([forms.get(block.role, IN_FLOATS) for block in blocks], counts)
    table["offset"] = starts(table["rows"] * table["columns"])[:-1]
    return table
