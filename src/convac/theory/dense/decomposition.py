"""A dense network's coefficient tensor, term by term.

With windows of 2 and growth 1, channel gamma of convolution l at region j has the tensor

    phi[l, j, gamma] = sum_a W[gamma, a] phi[l-1, 2j, a] (x) phi[l-1, 2j+1, a]
                     + sum_b W[gamma, r_{l-1} + b] phi[l-2, 4j, b] (x) ... (x) phi[l-2, 4j+3, b]

where phi[-1, j, b] is the b-th unit vector, and there are two such factors when l = 1. Only there
is the second sum super-diagonal.
"""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from convac.theory.network import Model, bounded_snapshot, outline_of
from convac.theory.scope import require_products
from convac.theory.tensors import check_coefficients, coefficient_tensor


def dense_decomposition(model: Model, output: int = 0) -> dict[int, NDArray[np.float64]]:
    """Split a small model's coefficient tensor by where the output layer's channels come from.

    Returns:
        Tensors of shape (M,) * N that sum to the coefficient tensor. Each is keyed by the
        convolution whose pooled channels make it: the last one, then each source of a skip to the
        output. Key -1 is the features, whose term is super-diagonal.
    """
    architecture, plan = outline_of(model)
    require_products(architecture, "a tensor decomposition")
    check_coefficients(architecture)
    snapshot = bounded_snapshot(model)
    if not architecture.connections:
        return {architecture.convolutions - 1: coefficient_tensor(snapshot, output)}
    last = architecture.convolutions
    sources = [last - 1, *(s for s, target in reversed(architecture.connections) if target == last)]
    addition = plan.levels[-1].addition
    block = addition.weights.block if addition else plan.output.block
    sizes = [1 if addition else architecture.channels(source) for source in sources]
    terms = {}
    for source in sources:
        weights = snapshot.weights.copy()
        block.of(weights)[..., np.repeat(sources, sizes) != source] = 0
        terms[source] = coefficient_tensor(dataclasses.replace(snapshot, weights=weights), output)
    return terms
