"""The tensor view of a network: products, matricisations and coefficient tensors."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from convac.aliases import Array
from convac.structure.architecture import Architecture
from convac.structure.checks import integer
from convac.structure.partition import Part, partition
from convac.structure.plan import Block, Weights
from convac.structure.walk import walk_levels
from convac.theory.cores import along_children, matrices_by_region, scaled_core
from convac.theory.network import Model, bounded_snapshot, outline_of
from convac.theory.scaled import RealAlgebra, ScaledChannels, require_finite
from convac.theory.scope import require_products
from convac.theory.snapshot import Snapshot
from convac.theory.text import readable

MAX_ENTRIES = 2**26
"""Of a tensor that is written out: half a gigabyte in float64."""
MAX_ORDER = 60
"""NumPy takes 64 axes, and the walk adds some of its own."""
MAX_WORK = 2**32
"""The most entries of a coefficient tensor, times the channels of its widest level."""
_ENTRIES_AT_ONCE = 2**22
"""The most entries, over all of a level's channels, in one walk."""


def tensor_product(*tensors: ArrayLike) -> Array:
    """Return the tensor product: its modes are those of the factors, in order.

    >>> tensor_product([1, 2], [[1, 0], [0, 1]]).shape
    (2, 2, 2)
    """
    factors = [np.asarray(tensor) for tensor in tensors]
    check_shape("the tensor product", [side for factor in factors for side in factor.shape])
    return functools.reduce(np.multiply.outer, factors, np.asarray(True))


def kronecker_product(*matrices: ArrayLike) -> Array:
    """Return the Kronecker product, which is what matricising a tensor product gives.

    >>> kronecker_product([[1, 2]], [[1], [10]]).tolist()
    [[1, 2], [10, 20]]
    """
    factors = [np.asarray(matrix) for matrix in matrices]
    for factor in factors:
        if factor.ndim != 2:
            raise ValueError(f"a Kronecker product takes matrices, not shape {factor.shape}")
    check_shape("the Kronecker product", [math.prod(factor.size for factor in factors)])
    return functools.reduce(np.kron, factors, np.asarray([[True]]))


def super_diagonal(values: ArrayLike, order: int) -> Array:
    """Return the tensor that holds `values` where all its indices agree, and zero elsewhere.

    >>> super_diagonal([3, 5], 3).reshape(2, 4).tolist()
    [[3, 0, 0, 0], [0, 0, 0, 5]]
    """
    diagonal = np.asarray(values)
    if diagonal.ndim != 1:
        raise ValueError(f"the diagonal is a list of numbers, not of shape {diagonal.shape}")
    shape = diagonal.shape * integer("the order of the tensor", order, most=MAX_ORDER)
    check_shape("the super-diagonal tensor", shape)
    tensor = np.zeros(shape, dtype=diagonal.dtype)
    tensor[(np.arange(len(diagonal)),) * order] = diagonal
    return tensor


def matricize(tensor: ArrayLike, part: Part) -> Array:
    """Arrange a tensor as a matrix: the modes in `part` index its rows, the others its columns.

    Modes keep their order on each side, and the last varies fastest. A name is read as for a
    sequence; for a grid, pass `partition(grid, name)`.

    >>> matricize(np.arange(8).reshape(2, 2, 2), [1]).tolist()
    [[0, 1, 4, 5], [2, 3, 6, 7]]
    """
    array = np.asarray(tensor)
    is_mask = isinstance(part, np.ndarray) and part.dtype == bool
    in_rows = partition(array.ndim, np.ravel(part) if is_mask else part)  # type: ignore[arg-type]
    rows = math.prod(itertools.compress(array.shape, in_rows))
    return array.transpose(np.argsort(~in_rows, kind="stable")).reshape(rows, -1)


def coefficient_tensor(model: Model, output: int = 0) -> Array:
    """Multiply a small model's weights out into one tensor, with an axis for each patch.

    The result A has shape (M,) * N, and h(x) = sum_d A[d] f_d1(x_1) ... f_dN(x_N), where the f are
    the features. With one-hot features, A simply lists h for every input. `output` chooses among
    the model's outputs.
    """
    architecture, plan = outline_of(model)
    require_products(architecture, "a coefficient tensor")
    check_coefficients(architecture)
    snapshot = bounded_snapshot(model)
    bases = [ScaledChannels.of(np.eye(plan.features))] * plan.leaves
    tensor, exponent = output_tensor(snapshot, bases, output)
    floats = np.finfo(float)
    if tensor.any() and not floats.minexp < exponent <= floats.maxexp:
        raise ValueError(
            f"the coefficients are near 1e{exponent * math.log10(2):.0f}, which float64 cannot "
            "hold: rescale the weights"
        )
    return np.ldexp(tensor, int(exponent), out=tensor)


def tensor_scores(tensor: ArrayLike, features: ArrayLike) -> Array:
    """Return h for each input, from its coefficient tensor and the (batch, N, M) features.

    >>> tensor_scores([[1, 0], [0, 2]], [[[1, 1], [3, 4]]]).tolist()
    [11.0]
    """
    coefficients, inputs = np.asarray(tensor, dtype=float), np.asarray(features, dtype=float)
    if inputs.ndim != 3 or coefficients.shape != inputs.shape[2:] * inputs.shape[1]:
        raise ValueError(
            f"features of shape {inputs.shape} do not fit a tensor of shape {coefficients.shape}: "
            "they are (batch, N, M), and it is (M,) * N"
        )
    return np.array([functools.reduce(np.matmul, x[::-1], coefficients) for x in inputs])


def output_tensor(
    snapshot: Snapshot, bases: Sequence[ScaledChannels], output: int
) -> tuple[Array, float]:
    """Return an output as a tensor and a power of two, given each leaf's features in some basis."""
    if snapshot.plan.has_full_cores:
        return _contracted_cores(snapshot, bases, output)
    plan, algebra = snapshot.plan, RealAlgebra(snapshot.weights)
    shape = [basis.values.shape[1] for basis in bases]
    widest = max(sum(level.channels) for level in plan.levels)
    last = output_row(snapshot, output)
    # The first patches are fixed one basis function at a time, which bounds the memory.
    fixed = next(
        count
        for count in range(len(shape) + 1)
        if math.prod(shape[count:]) * widest <= _ENTRIES_AT_ONCE or count == len(shape)
    )
    tensor, exponents = np.empty(shape), np.empty(shape[:fixed] + [1] * (len(shape) - fixed))
    for index in np.ndindex(*shape[:fixed]):
        leaves = []
        for patch, (values, scales) in enumerate(bases):
            axes = [-1 if other == patch else 1 for other in range(fixed, len(shape))]
            chosen = values[:, index[patch]] if patch < fixed else values
            leaves.append(ScaledChannels.of(chosen.reshape(len(values), *axes), scales))
        *_, root = walk_levels(plan, algebra, leaves)
        (result,) = algebra.convolve(root, last)
        tensor[index], exponents[index] = result.values[0], result.exponents[0]
    top = float(exponents.max()) if tensor.any() else 0.0
    tensor *= np.exp2(exponents - top)
    return tensor, top


def _contracted_cores(
    snapshot: Snapshot, bases: Sequence[ScaledChannels], output: int
) -> tuple[Array, float]:
    """Contract a child at a time. The walk would write out the root's whole Kronecker product."""
    graph, weights = snapshot.architecture.geometry.regions, require_finite(snapshot.weights)
    require_output(snapshot.architecture, output)
    values, root = dict(enumerate(bases)), len(graph) - 1
    for region, matrices in matrices_by_region(snapshot.plan, graph).items():
        for core in (matrix.of(weights) for matrix in matrices):
            children = graph.children(region) if region >= graph.leaves else [region]
            below = [values.pop(child) for child in children]
            core, exponents = scaled_core(core[[output]] if region == root else core, below)
            core = along_children(core, [child.values for child in below])
            values[region] = ScaledChannels.of(core.reshape(len(core), -1), exponents)
    order = graph.leaf_order(root)
    tensor = values[root].values.reshape([bases[patch].values.shape[1] for patch in order])
    exponent = float(values[root].exponents[0]) if tensor.any() else 0.0
    return tensor.transpose(np.argsort(order)).copy(), exponent


def require_output(architecture: Architecture, output: int) -> None:
    """Refuse a number that is none of the network's outputs."""
    if integer("output", output, least=0) >= architecture.outputs:
        last = architecture.outputs - 1
        raise ValueError(f"output {output} is out of range: the outputs are 0 to {last}")


def output_row(snapshot: Snapshot, output: int) -> Weights:
    """Return the output layer, reduced to one of its outputs."""
    require_output(snapshot.architecture, output)
    block, index = snapshot.plan.output
    offset = block.offset + output * block.columns
    return Weights(Block("output", block.number, offset, 1, 1, block.columns, 0), index)


def check_coefficients(architecture: Architecture) -> None:
    """Refuse a network whose coefficient tensor is past the limits."""
    plan = architecture.plan
    check_shape("the coefficient tensor", [plan.features] * plan.leaves)
    check_shape("the basis of the features", [plan.features] * 2)
    check_work(architecture, [plan.features] * plan.leaves)


def check_work(architecture: Architecture, shape: Sequence[int]) -> None:
    """Refuse a shape for which `output_tensor` would take too long, or too much memory."""
    if architecture.cores == "full":
        graph = architecture.geometry.regions
        largest = max(
            architecture.bonds[graph.level[region]] * math.prod(shape[p] for p in patches)
            for region, patches in enumerate(map(graph.leaf_order, range(len(graph) - 1)))
        )
        integer("the entries of a region's tensor times its bond", largest, most=MAX_ENTRIES)
        return
    widest = max(architecture.virtual_widths)
    integer("the tensor's entries times the width", math.prod(shape) * widest, most=MAX_WORK)


def check_shape(what: str, shape: Sequence[int]) -> None:
    """Refuse an array that is too large to write out."""
    digits = sum(math.log10(side) for side in shape if side)
    if digits > 18 or math.prod(shape) > MAX_ENTRIES or len(shape) > MAX_ORDER:
        size = f"about 1e{digits:.0f}" if digits > 12 else readable(math.prod(shape))
        raise ValueError(
            f"{what} would have {len(shape):,} modes and {size} entries, past the limits of "
            f"{MAX_ORDER} and {MAX_ENTRIES:,}; separation_rank and entanglement need no tensor"
        )
