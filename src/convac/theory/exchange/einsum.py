"""A model's coefficient tensor as a network of small ones, and as the arguments of `einsum`."""

import string
import sys
from typing import Any, NamedTuple

from convac.aliases import Array
from convac.structure.checks import integer
from convac.theory.cores import matrices_by_region
from convac.theory.dense.equivalence import standard_snapshot
from convac.theory.network import Model, bounded_snapshot, outline_of
from convac.theory.scaled import require_finite
from convac.theory.scope import require_products
from convac.theory.snapshot import Snapshot
from convac.theory.tensors import require_output

_FIRST_SYMBOL = 0x10000
"""After the letters, symbols start past Unicode's spaces and surrogates."""


class IndexedTensor(NamedTuple):
    """One tensor of a network. Index p < N is patch p's; a diagonal window shares one index."""

    array: Array
    indices: tuple[int, ...]
    region: int


def to_einsum(model: Model, output: int = 0) -> tuple[Any, ...]:
    """Return the arguments of an `einsum` call that computes the coefficient tensor.

    They are an equation and its operands, and the equation's result has an index for each patch, in
    order. `numpy.einsum` takes networks of up to 52 indices, and `opt_einsum.contract` takes any.

    Args:
        model: A `ConvAC` over a tree, or a fitted estimator, which stands for its `model_`.
        output: Which of its outputs.

    >>> from convac import Architecture, ConvAC, Geometry
    >>> equation, *cores = to_einsum(ConvAC(Architecture(Geometry.chain(4), 2, 3, cores="full")))
    >>> equation, [core.shape for core in cores]
    ('eab,fec,fd->abcd', [(3, 2, 2), (3, 3, 2), (3, 2)])
    """
    snapshot = exported_snapshot(model, output)
    nodes = network_nodes(snapshot, output)
    indices = {index for node in nodes for index in node.indices}
    integer("the number of einsum indices", len(indices), most=sys.maxunicode - _FIRST_SYMBOL)
    inputs = ("".join(map(_symbol, node.indices)) for node in nodes)
    result = "".join(map(_symbol, range(snapshot.plan.leaves)))
    return f"{','.join(inputs)}->{result}", *(node.array for node in nodes)


def exported_snapshot(model: Model, output: int) -> Snapshot:
    """Return a model's snapshot, with its skips and blocks folded into wider convolutions."""
    architecture, _ = outline_of(model)
    require_products(architecture, "a tensor network")
    if not architecture.geometry.is_tree:
        raise ValueError(
            f"{architecture.geometry!r} is a blend, which is a sum of tensor networks and not one. "
            "For a small model, from_tensor(coefficient_tensor(model), geometry) gives a tree"
        )
    require_output(architecture, output)
    snapshot = bounded_snapshot(model)
    require_finite(snapshot.weights)
    if architecture.connections or architecture.block_size > 1:
        return standard_snapshot(snapshot)
    return snapshot


def network_nodes(snapshot: Snapshot, output: int) -> list[IndexedTensor]:
    """List the tensors of one output of an `exported_snapshot`, from the leaves up."""
    plan, graph = snapshot.plan, snapshot.architecture.geometry.regions
    above = dict(zip(graph.child.tolist(), graph.parent.tolist(), strict=True))
    # The index of a region's channels is its number, until a matrix gives it another.
    index, unused = list(range(len(graph))), len(graph)
    nodes = []
    for region, matrices in matrices_by_region(plan, graph).items():
        for matrix in matrices:
            inputs = [index[region]]
            if plan.has_full_cores and region >= graph.leaves:
                inputs = [index[child] for child in graph.children(region)]
            elif not plan.has_full_cores and matrix is matrices[-1]:
                index[region] = above.get(region, region)
            else:
                index[region], unused = unused, unused + 1
            array = matrix.of(snapshot.weights)
            if region in above:
                nodes.append(IndexedTensor(array, (index[region], *inputs), region))
            else:
                nodes.append(IndexedTensor(array[output], tuple(inputs), region))
    return nodes


def _symbol(index: int) -> str:
    letters = string.ascii_letters
    return letters[index] if index < len(letters) else chr(_FIRST_SYMBOL + index - len(letters))
