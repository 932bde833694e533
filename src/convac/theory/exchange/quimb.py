"""A model as one of quimb's tensor networks. quimb is optional, and loads on first use."""

import functools
import importlib.util
import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from convac.aliases import Array
from convac.structure.checks import integer
from convac.theory.algebras import UnscaledAlgebra
from convac.theory.chains import chain_sites
from convac.theory.exchange.einsum import IndexedTensor, exported_snapshot, network_nodes
from convac.theory.network import Model
from convac.theory.tensors import super_diagonal

MAX_DIAGONAL_WIDTH = 400
"""A diagonal window becomes copy tensors of width^3 entries: half a gigabyte at this width."""


def to_quimb(model: Model, output: int = 0) -> Any:
    """Return the coefficient tensor as a quimb network, with index `k{p}` for patch p.

    A chain that takes its patches in order gives a `MatrixProductState`. Any other tree gives a
    `TensorNetworkGenVector`, whose tensors are tagged `R{region}`, and `I{p}` if they hold patch p.

    Args:
        model: A `ConvAC` over a tree, or a fitted estimator, which stands for its `model_`.
        output: Which of its outputs.
    """
    if importlib.util.find_spec("quimb") is None:
        raise ValueError("to_quimb needs the quimb package: pip install quimb")
    import quimb.tensor as qtn

    snapshot = exported_snapshot(model, output)
    plan, geometry = snapshot.plan, snapshot.architecture.geometry
    sites = chain_sites(plan, geometry.regions) if geometry.is_chain else {}
    if list(sites) == list(range(plan.leaves)):
        algebra, features = UnscaledAlgebra(snapshot.weights), np.eye(plan.features)
        first, *cores, last = (site.core(algebra, features) for site in sites.values())
        return qtn.MatrixProductState([first[:, 0], *cores, last[output]], shape="rlp")

    tensors = []
    for array, indices, region in _with_copy_tensors(network_nodes(snapshot, output)):
        names = [f"k{index}" if index < plan.leaves else f"b{index}" for index in indices]
        tags = [f"R{region}", *(f"I{index}" for index in indices if index < plan.leaves)]
        tensors.append(qtn.Tensor(array, names, tags))
    return qtn.TensorNetwork(tensors).view_as(
        qtn.TensorNetworkGenVector, sites=range(plan.leaves), site_tag_id="I{}", site_ind_id="k{}"
    )


def _with_copy_tensors(nodes: list[IndexedTensor]) -> Iterator[IndexedTensor]:
    """Replace each index of over two tensors, which most of quimb refuses, by a row of copies."""
    unused = itertools.count(1 + max(index for node in nodes for index in node.indices))
    holders: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for number, node in enumerate(nodes):
        for axis, index in enumerate(node.indices):
            holders[index].append((number, axis))

    @functools.cache
    def copy(width: int) -> Array:
        integer("the width of a diagonal window, for quimb,", width, most=MAX_DIAGONAL_WIDTH)
        return super_diagonal(np.ones(width), 3)

    indices = [list(node.indices) for node in nodes]
    for window, (*children, (parent, axis)) in holders.items():
        if len(children) > 1:
            for number, at in children:
                indices[number][at] = next(unused)
            first, *others = (indices[number][at] for number, at in children)
            joined = [first, *itertools.islice(unused, len(others) - 1), window]
            for below, other, above in zip(joined, others, joined[1:], strict=False):
                yield IndexedTensor(
                    copy(nodes[parent].array.shape[axis]), (above, below, other), window
                )
    for node, renamed in zip(nodes, indices, strict=True):
        yield node._replace(indices=tuple(renamed))
