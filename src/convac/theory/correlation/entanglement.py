"""How far a given model is from separable."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from convac.aliases import Array, Mask
from convac.structure.drawn import Drawn
from convac.structure.geometry import Geometry
from convac.structure.partition import Part, partition
from convac.theory.correlation import core_purity, purity
from convac.theory.correlation.canonical import CanonicalTree, check_canonical_size
from convac.theory.correlation.grams import (
    UnitTree,
    check_gram_size,
    gram_spectrum,
    leaf_grams,
    square_root,
)
from convac.theory.network import MIXED, Model, bounded_snapshot, outline_of
from convac.theory.scaled import ScaledChannels
from convac.theory.scope import require_products
from convac.theory.tensors import MAX_ORDER, check_shape, check_work, matricize, output_tensor

MAX_TENSOR_ENTRIES = 2**20
"""Up to this many dimensions of functions, a model is small enough for an SVD of its tensor."""


@final
@dataclass(frozen=True, eq=False, repr=False)
class Entanglement(Drawn):
    """The correlation that one output models between I and J.

    D is the L2 distance of h / |h| from the nearest function g(x_I) g'(x_J).
    """

    renyi2: float
    """The Renyi-2 entropy in nats: -log P, where the purity P sums the squares of the spectrum."""
    method: str
    spectrum: Array | None = None
    """The squared singular values, largest first and summing to 1, where they can be had."""

    @classmethod
    def of_spectrum(cls, values: Array, method: str) -> "Entanglement":
        return cls(max(0.0, -math.log(values @ values)), method, values)

    @property
    def purity(self) -> float:
        """P. The model's separation rank is at least 1 / P."""
        return math.exp(-self.renyi2)

    @property
    def distance_lower(self) -> float:
        """sqrt(1 - sqrt(P)), which D is at least."""
        return math.sqrt(-math.expm1(-self.renyi2 / 2))

    @property
    def distance_upper(self) -> float:
        """sqrt(1 - P), which D is at most."""
        return math.sqrt(-math.expm1(-self.renyi2))

    @property
    def distance(self) -> float | None:
        """D itself, where the spectrum is known."""
        return None if self.spectrum is None else math.sqrt(self.spectrum[1:].sum())

    def to_dict(self) -> dict[str, Any]:
        """Describe the result in JSON's types."""
        names = ("renyi2", "distance_lower", "distance_upper", "distance", "method")
        values = None if self.spectrum is None else self.spectrum.tolist()
        return {name: getattr(self, name) for name in names} | {"spectrum": values}

    def __repr__(self) -> str:
        interval = f"{self.distance_lower:.4g} to {self.distance_upper:.4g}"
        distance = interval if self.distance is None else f"{self.distance:.4g}"
        return f"Entanglement(renyi2={self.renyi2:.4g}, distance={distance})"


@final
@dataclass(frozen=True, eq=False, repr=False)
class RegionEntanglement(Drawn):
    """Each region against the rest. Everything is indexed by the geometry's region numbers."""

    renyi2: Array
    distance: Array
    spectra: list[Array]
    geometry: Geometry

    def __repr__(self) -> str:
        count, highest = len(self.spectra), self.renyi2.max()
        return f"RegionEntanglement({count:,} regions, renyi2 up to {highest:.4g})"


def entanglement(model: Model, part: Part, output: int = 0) -> Entanglement:
    """Measure how strongly a model, with its own weights, ties two sides of its input together.

    Where `separation_rank` counts the singular values that could be nonzero, this looks at how
    evenly they are spread. The result's `renyi2` is their Renyi-2 entropy: 0 if the sides do not
    interact, and at most the logarithm of the rank. It is exact for any partition of a tree.

    If the model is small, or one side is made of children of one window, the result also has the
    `spectrum` itself, and the `distance` from the nearest function without interaction.

    Args:
        model: A `ConvAC` or a fitted estimator.
        part: Side I, in any form that `partition` takes.
        output: Which output h is.
    """
    architecture, plan = outline_of(model)
    geometry = architecture.geometry
    require_products(architecture, "entanglement")
    mask = partition(geometry, part)
    is_small = (
        plan.leaves <= MAX_ORDER and math.prod(plan.leaf_dimensions.tolist()) <= MAX_TENSOR_ENTRIES
    )
    if not geometry.is_tree:
        if not is_small:
            raise ValueError(
                f"the entanglement of a blend needs its whole tensor, and {geometry!r} is past the "
                f"limit of {MAX_TENSOR_ENTRIES:,} entries; separation_rank has no such limit"
            )
        return _from_tensor(model, mask, output)

    sides = _sides(geometry, mask)
    if (path := _path_to_window(geometry, sides)) is not None:
        if plan.has_full_cores:
            return _from_core(_canonical_tree(model, output), path, sides)
        return _from_grams(_unit_tree(model, output), path, sides)
    if is_small:
        return _from_tensor(model, mask, output)
    if plan.has_full_cores:
        return Entanglement(core_purity.renyi2(_canonical_tree(model, output), sides), "purity")
    purity.check_size(plan, sides)
    return Entanglement(purity.renyi2(_unit_tree(model, output), sides), "purity")


def region_entanglement(model: Model, output: int = 0) -> RegionEntanglement:
    """Measure the `entanglement` of every region of a tree with the rest of the input.

    The result's `renyi2`, `distance` and `spectra` have an entry for each region, the patches
    first. It takes only one pass up the tree and one down.
    """
    architecture, plan = outline_of(model)
    require_products(architecture, "entanglement")
    if not (geometry := architecture.geometry).is_tree:
        raise ValueError(f"entanglement by region needs a tree, and {geometry!r} is a blend")
    if plan.has_full_cores:
        outsides = _canonical_tree(model, output).outsides()
        by_region = {region: gram_spectrum(np.eye(len(each)), each) for region, each in outsides}
    else:
        tree = _unit_tree(model, output)
        by_region = {at: gram_spectrum(tree.gram[at], each) for at, each in tree.outsides()}
    spectra = [by_region[region] for region in range(len(by_region))]
    each = [Entanglement.of_spectrum(values, "Gram matrices") for values in spectra]
    renyi2, distance = np.array([(one.renyi2, one.distance) for one in each]).T
    return RegionEntanglement(renyi2, distance, spectra, geometry)


def _unit_tree(model: Model, output: int) -> UnitTree:
    check_gram_size(outline_of(model)[1])
    return UnitTree(bounded_snapshot(model), output)


def _canonical_tree(model: Model, output: int) -> CanonicalTree:
    check_canonical_size(outline_of(model)[1])
    return CanonicalTree(bounded_snapshot(model), output)


def _sides(geometry: Geometry, mask: Mask) -> list[int]:
    """Say of each region whether it lies on I (0), on J (1), or is `MIXED`."""
    sides: list[int] = (~mask).ravel().astype(int).tolist()
    for region in range(len(sides), len(geometry.regions)):
        below = {sides[child] for child in geometry.regions.children(region)}
        sides.append(below.pop() if len(below) == 1 else MIXED)
    return sides


def _path_to_window(geometry: Geometry, sides: list[int]) -> list[int] | None:
    """If one side is some children of one window, return the regions from the root down to it."""
    path, outside = [len(sides) - 1], set[int]()
    while mixed := [
        child for child in geometry.regions.children(path[-1]) if sides[child] == MIXED
    ]:
        outside |= {sides[child] for child in geometry.regions.children(path[-1])} - {MIXED}
        if len(mixed) > 1 or len(outside) > 1:
            return None
        path += mixed
    return path


def _from_grams(tree: UnitTree, path: list[int], sides: list[int]) -> Entanglement:
    around, outside = np.ones((1, 1)), 0
    for region, below in zip(path, [*path[1:], None], strict=True):
        around = tree.down(region, around)
        children = [child for child in tree.children[region] if child != below]
        outside = sides[children[0]] if children and below is not None else outside
        around *= tree.product([c for c in children if sides[c] == outside], len(around))
    inside = tree.product([child for child in children if sides[child] != outside], len(around))
    return Entanglement.of_spectrum(gram_spectrum(inside, around), "Gram matrices")


def _from_core(tree: CanonicalTree, path: list[int], sides: list[int]) -> Entanglement:
    around, outside = np.ones((1, 1)), 0
    for region, below in itertools.pairwise(path):
        (around,) = tree.down(region, around, [below])
        outside = next((sides[c] for c in tree.children[region] if c != below), outside)
    core = np.tensordot(square_root(around).T, tree.core[path[-1]], 1)
    inside = np.array([False, *(sides[child] != outside for child in tree.children[path[-1]])])
    values = np.linalg.svd(matricize(core, inside), compute_uv=False) ** 2
    return Entanglement.of_spectrum(values / values.sum(), "Gram matrices")


def _from_tensor(model: Model, mask: Mask, output: int) -> Entanglement:
    architecture, plan = outline_of(model)
    check_work(architecture, plan.leaf_dimensions.tolist())
    check_shape("the features' Gram matrices", [plan.leaves, plan.features, plan.features])
    snapshot = bounded_snapshot(model)
    leaves = zip(*leaf_grams(snapshot), plan.leaf_dimensions, strict=True)
    bases = [ScaledChannels(square_root(gram)[:, -kept:], norms) for gram, norms, kept in leaves]
    tensor, _ = output_tensor(snapshot, bases, output)
    if not tensor.any():
        raise ValueError(f"output {output} is zero everywhere")
    values = np.linalg.svd(matricize(tensor, mask), compute_uv=False) ** 2
    return Entanglement.of_spectrum(values / values.sum(), "tensor")
