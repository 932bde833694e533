"""A network of full cores in canonical form: each region's channels are orthonormal functions.

This does for full cores what `grams` does for diagonal ones. The pass up is a QR factorisation, so
every region's own Gram matrix is the identity. The pass down then gives its density matrix, whose
eigenvalues are its spectrum against the rest.
"""

from collections.abc import Iterator, Sequence
from typing import final

import numpy as np

from convac.aliases import Array
from convac.structure.checks import integer
from convac.structure.plan import Plan
from convac.theory.cores import along_children, matrices_by_region, scaled_core
from convac.theory.correlation.grams import MAX_GRAM_ENTRIES, leaf_grams, square_root
from convac.theory.scaled import ScaledChannels, require_finite
from convac.theory.snapshot import Snapshot
from convac.theory.tensors import require_output

_NOISE = 1e-14
"""A norm below this share of what its terms could add up to is rounding error."""


def check_canonical_size(plan: Plan) -> None:
    """Refuse a plan whose `CanonicalTree` would not fit in memory."""
    entries = plan.multiply_adds + 2 * plan.leaves * plan.features**2
    integer("the number of entries in all regions' cores", entries, most=MAX_GRAM_ENTRIES)


@final
class CanonicalTree:
    """One output of a model of full cores, scaled to norm 1.

    Attributes:
        children: The children of each region, by the geometry's numbers.
        core: Each region's orthonormal functions, as (functions, *each child's functions). There
            are no more of them than its bond, or than its children's products. A leaf's are over
            an orthonormal basis of its features, and the root's one row is the output.
    """

    def __init__(self, snapshot: Snapshot, output: int) -> None:
        graph, weights = snapshot.architecture.geometry.regions, require_finite(snapshot.weights)
        self.root = len(graph) - 1
        self.children: dict[int, list[int]] = {}
        self.core: dict[int, Array] = {}
        channels: dict[int, ScaledChannels] = {}  # the model's own, as (bond, functions)
        require_output(snapshot.architecture, output)
        grams, exponents = leaf_grams(snapshot)

        for region, matrices in matrices_by_region(snapshot.plan, graph).items():
            core = matrices[0].of(weights) if matrices else np.eye(snapshot.plan.features)
            if region < graph.leaves:
                self.children[region] = []
                below = [ScaledChannels(square_root(grams[region]), exponents[region])]
            else:
                self.children[region] = graph.children(region)
                below = [channels.pop(child) for child in self.children[region]]
            if region < self.root:
                values, scales = _unit_rows(core, below)
                functions, factor = np.linalg.qr(values.reshape(len(values), -1).T)
                self.core[region] = functions.T.reshape(-1, *values.shape[1:])
                channels[region] = ScaledChannels(factor.T, scales)

        self.core[self.root], (scale,) = _unit_rows(core[[output]], below)
        if scale == -np.inf:
            raise ValueError(f"output {output} is zero everywhere, to within rounding error")

    def down(self, region: int, outside: Array, children: Sequence[int]) -> list[Array]:
        """Return the density matrices of some of a region's children, from its own."""
        core = self.core[region]
        weighted = np.tensordot(outside, core, 1)
        others = (
            [axis for axis in range(core.ndim) if axis != 1 + self.children[region].index(child)]
            for child in children
        )
        return [np.tensordot(weighted, core, (axes, axes)) for axes in others]

    def outsides(self) -> Iterator[tuple[int, Array]]:
        """Yield each region with the Gram matrix of what multiplies its functions in the output."""
        pending: list[tuple[int, Array]] = [(self.root, np.ones((1, 1)))]
        while pending:
            region, outside = pending.pop()
            children = self.children[region]
            pending += zip(children, self.down(region, outside, children), strict=True)
            yield region, outside


def _unit_rows(core: Array, children: Sequence[ScaledChannels]) -> ScaledChannels:
    """Return a core's channels over its children's functions, each at norm 1."""
    scaled, exponents = scaled_core(core, children)
    values = along_children(scaled, [child.values for child in children])
    norms = np.linalg.norm(values.reshape(len(values), -1), axis=1)
    alive = norms > _NOISE * np.abs(scaled).reshape(len(values), -1).sum(axis=1)
    norms = np.where(alive, norms, 1)
    return ScaledChannels(
        (values.T * (alive / norms)).T, np.where(alive, exponents + np.log2(norms), -np.inf)
    )
