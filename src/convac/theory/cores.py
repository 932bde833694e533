"""A tree network region by region: which matrices belong to each, and their contraction."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from convac.aliases import Array
from convac.structure.plan import Block, Plan, Weights
from convac.structure.regions import Indices, Regions
from convac.theory.scaled import ScaledChannels, absorb


class Matrix(NamedTuple):
    """One matrix of a block. A full core is a matrix over its children's channels, flattened."""

    block: Block
    number: int
    shape: tuple[int, ...]
    """Its rows, then its columns; for a full core, the channels of each child."""

    def of(self, weights: Array) -> Array:
        """Return it as a view of the weight vector, in its `shape`."""
        return np.asarray(self.block.of(weights)[self.number].reshape(self.shape))


def matrices_by_region(plan: Plan, graph: Regions) -> dict[int, list[Matrix]]:
    """Return each region's full core, or the convolutions that its channels go through in turn.

    The root has the output layer. A leaf that a full core reads as it is has nothing. In a blend,
    the convolutions into each window that holds the region follow one another.
    """
    found: dict[int, list[Matrix]] = defaultdict(list)
    for level in plan.levels:
        for link in level.links:
            for row, child in enumerate(graph.child[link.edges].tolist()):
                for block, index in (step.weights for step in link.steps):
                    found[child].append(Matrix(block, int(index[row]), block.shape[1:]))
        first = 0
        for children, weights in level.cores:
            weights = weights or plan.output
            regions = level.regions[first : (first := first + len(weights.index))]
            for region, core in _cores(regions, weights, [child.channels for child in children]):
                found[region].append(core)
    if not plan.has_full_cores:
        found[len(graph) - 1].append(Matrix(plan.output.block, 0, plan.output.block.shape[1:]))
    return {region: found[region] for region in range(len(graph))}


def _cores(regions: Indices, weights: Weights, sizes: list[int]) -> Iterator[tuple[int, Matrix]]:
    for region, number in zip(regions.tolist(), weights.index.tolist(), strict=True):
        yield region, Matrix(weights.block, number, (weights.block.rows, *sizes))


def scaled_core(core: Array, children: Sequence[ScaledChannels]) -> ScaledChannels:
    """Return a core over its children's values, having taken in their exponents."""
    exponents = np.zeros(1)
    for child in children:
        exponents = np.add.outer(exponents, child.exponents).ravel()
    values, exponents = absorb(core.reshape(len(core), -1), exponents)
    return ScaledChannels(values.reshape(core.shape), exponents)


def along_children(core: Array, matrices: Sequence[Array]) -> Array:
    """Contract each child's axis of a core with the rows of a matrix, whose columns replace it."""
    # Those that shrink the core go first, so nothing is larger than both it and the result.
    for at in sorted(range(len(matrices)), key=lambda at: np.divide(*matrices[at].shape[::-1])):
        core = np.moveaxis(np.tensordot(core, matrices[at], (1 + at, 0)), -1, 1 + at)
    return core
