"""A chain as a matrix product state: one core of (next bond, last bond, patch) for each patch."""

from typing import NamedTuple

import numpy as np

from convac.aliases import Array
from convac.structure.plan import Plan
from convac.structure.regions import Regions
from convac.theory.algebras import RowAlgebra
from convac.theory.cores import Matrix, matrices_by_region


class Site(NamedTuple):
    """The matrices that make one core. Sites that share their weights are equal."""

    emission: tuple[Matrix, ...]
    """What the patch's features go through, in turn."""
    transition: tuple[Matrix, ...] | None = None
    """What the last bond goes through. None at the first site, which has no such bond."""
    after: tuple[Matrix, ...] = ()
    """A full core; or, where diagonal ones end, the output layer."""
    patch_first: bool = False
    """Whether the window lists the patch before the region."""

    def core(self, algebra: RowAlgebra, features: Array) -> Array:
        """Return the core, given the patch's features in some basis, as (M, dimension)."""
        emitted = _through(algebra, self.emission, features)
        if self.transition is None:
            return emitted[:, None]
        if self.after and len(self.after[0].shape) == 3:
            ((block, number, shape),) = self.after
            core = algebra.matrix(block, number).reshape(shape)
            by_patch = core.swapaxes(0, 1) if self.patch_first else core.transpose(2, 0, 1)
            return algebra.apply(emitted.T, by_patch).transpose(1, 2, 0)
        bond = self.transition[0].block.columns if self.transition else len(emitted)
        moved = _through(algebra, self.transition, np.eye(bond, dtype=emitted.dtype))
        return _through(algebra, self.after, algebra.reduce(moved[:, :, None] * emitted[:, None]))


def chain_sites(plan: Plan, graph: Regions) -> dict[int, Site]:
    """Return the site of each patch of a chain without skips, in the order that it takes them."""
    matrices = {region: tuple(each) for region, each in matrices_by_region(plan, graph).items()}
    last = graph.children(graph.leaves)[0]
    sites = {last: Site(matrices[last])}
    for region in range(graph.leaves, len(graph)):
        children = graph.children(region)
        (patch,) = set(children) - {last}
        transition = () if plan.has_full_cores or last < graph.leaves else matrices[last]
        after = matrices[region] if plan.has_full_cores or region == len(graph) - 1 else ()
        sites[patch] = Site(matrices[patch], transition, after, children[0] == patch)
        last = region
    return sites


def _through(algebra: RowAlgebra, matrices: tuple[Matrix, ...], value: Array) -> Array:
    for block, number, _ in matrices:
        value = algebra.apply(algebra.matrix(block, number), value)
    return value
