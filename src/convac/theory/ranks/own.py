"""A lower bound on the rank that a model has with its own weights."""

import math

import numpy as np

from convac.aliases import Array, Mask
from convac.theory.algebras import PRIME, ModularAlgebra, modular_rank
from convac.theory.correlation.entanglement import entanglement
from convac.theory.correlation.grams import leaf_grams
from convac.theory.network import network_of
from convac.theory.ranks.grid import affordable_size, evaluate_grid
from convac.theory.ranks.lowering import lowered
from convac.theory.ranks.subtrees import find_subtrees
from convac.theory.snapshot import Snapshot

MOST_OWN_SIZE = 64
"""Enough to tell a degenerate model from a usual one, which is what this bound is for."""
_FLOATS_PER_UNIT = 30
"""Floating-point operations that take as long as one unit of a budget."""
_ROUNDING = 1e-6
"""A margin on relative figures, far above the rounding of features in float32."""


def own_rank(model: Snapshot, mask: Mask, upper: int, budget: float, seed: int) -> int:
    """Bound the rank of the first output from below; 0 if nothing can be shown within the budget.

    A float is a fraction, so it has a residue, and the rank modulo a prime of a grid of outputs is
    a bound with no rounding. That needs the features' linear relations exactly. Where they are not
    known, the rank is at least the inverse of the purity.
    """
    plan = model.plan
    if not (model.architecture.is_multilinear and model.knows_dimensions):
        return 0
    if not np.isfinite(model.weights).all():
        return 0
    if model.repeats_features or _are_independent(model, budget):
        network = network_of(model)
        subtrees = find_subtrees(lowered(network), mask)
        size = min(upper, MOST_OWN_SIZE, affordable_size(network, subtrees, budget))
        if not size:
            return 0
        return modular_rank(evaluate_grid(network, mask, subtrees, size, own_algebra(model, seed)))
    work = sum(len(level.regions) * sum(level.channels) ** 5 for level in plan.levels)
    if work > _FLOATS_PER_UNIT * budget or not model.architecture.geometry.is_tree:
        return 0
    try:
        return min(upper, math.ceil(math.exp(entanglement(model, mask).renyi2) * (1 - _ROUNDING)))
    except ValueError:  # no inner products, a zero output, or too much cancellation
        return 0


def own_algebra(model: Snapshot, seed: int) -> ModularAlgebra:
    """Return the integers modulo a prime, with the residues of a model's weights."""
    algebra = ModularAlgebra(np.random.default_rng(seed))
    for block in model.plan.blocks:
        for number, matrix in enumerate(_residues(block.of(model.weights))):
            algebra.matrices[block.number, number] = matrix
    return algebra


def _residues(values: Array) -> Array:
    mantissas, exponents = np.frexp(values)
    integers = np.ldexp(mantissas, 53).astype(np.int64) % PRIME
    return np.asarray((integers << (exponents.astype(np.int64) - 53) % 31) % PRIME)  # 2^31 is 1


def _are_independent(model: Snapshot, budget: float) -> bool:
    """Whether the model's own features are, by a margin that rounding cannot cross."""
    plan = model.plan
    if plan.leaf_dimensions.min() < plan.features:
        return False
    if plan.leaves * plan.features**3 > _FLOATS_PER_UNIT * budget:
        return False
    try:
        grams, _ = leaf_grams(model)
    except ValueError:
        return False
    return bool(np.linalg.eigvalsh(grams).min() > _ROUNDING)
