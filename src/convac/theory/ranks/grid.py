"""The grid method: run the network modulo a prime, on inputs for I crossed with inputs for J."""

import bisect
from typing import NamedTuple

import numpy as np

from convac.aliases import Array, Mask
from convac.structure.plan import Plan
from convac.structure.walk import walk
from convac.theory.algebras import PRIME, ModularAlgebra, modular_rank
from convac.theory.network import MIXED, Network
from convac.theory.ranks.budgets import ENTRIES_AT_ONCE, MULTIPLY_ADDS_PER_UNIT
from convac.theory.ranks.subtrees import Subtrees

ACCEPTED_ERROR_CHANCE = 1e-6
"""A rank is called probable only if the chance that it is too low is at most this."""
MOST_TRIALS = 3
"""Each trial that finds no higher rank multiplies that chance by its own."""
MOST_SIZE = 4096
"""The side of the largest grid, at any effort. Its rank takes cubic time."""
_ROW_COST = 2500
"""The fixed cost of one convolution, in the unit of `budgets`."""


class Measured(NamedTuple):
    """A certified lower bound, and, if it is almost surely the rank, the chance that it is not."""

    lower: int
    error_chance: float | None


def grid_rank(
    network: Network,
    mask: Mask,
    subtrees: Subtrees,
    bounds: tuple[int, int],
    budget: float,
    random: np.random.Generator,
) -> Measured:
    """Try grids of growing size until one is not of full rank, or the budget is spent."""
    (lower, upper), plan = bounds, network.plan
    largest = affordable_size(network, subtrees, budget)
    # A model's features may span the constant function, as one-hot features do, which changes
    # the rank only where skips are averaged. Inputs that sum to one are safe either way.
    affine = network.is_model and not network.architecture.is_multilinear
    size, error_chance, trials = min(upper, 2 * lower + 16), 1.0, 0
    while lower < (size := min(size, largest)) and trials < MOST_TRIALS:
        algebra = ModularAlgebra(random)
        rank = modular_rank(evaluate_grid(network, mask, subtrees, size, algebra, affine))
        lower = max(lower, rank)
        if rank == size:
            size, error_chance, trials = min(upper, 4 * size), 1.0, 0
            continue
        # Were the rank higher, this draw would be a root of a minor of order lower + 1, and a
        # polynomial vanishes on at most degree / PRIME of all draws (Schwartz and Zippel).
        error_chance *= min(1.0, (lower + 1) * (2 * plan.leaves + _operations(plan)) / PRIME)
        size, trials = lower + 1, trials + 1
        if error_chance <= ACCEPTED_ERROR_CHANCE:
            break
    return Measured(
        lower, error_chance if error_chance <= ACCEPTED_ERROR_CHANCE and not affine else None
    )


def affordable_size(network: Network, subtrees: Subtrees, budget: float) -> int:
    """Return the side of the largest grid within the budget."""
    plan, (mixed, pure) = network.plan, _channels(subtrees)
    fixed = _ROW_COST * _operations(plan) + plan.multiply_adds
    pure += plan.leaves * plan.features

    def cost(size: int) -> int:
        return fixed + pure * size + (mixed + 8) * size**2 + size**3 // MULTIPLY_ADDS_PER_UNIT

    return bisect.bisect(range(1, MOST_SIZE + 1), budget, key=cost)


def _channels(subtrees: Subtrees) -> tuple[int, int]:
    """Count the channels computed where both sides vary, and where one does."""
    totals = [0, 0]
    copies = np.bincount(subtrees.of_region).tolist()
    for node, count in zip(subtrees.nodes, copies, strict=True):
        for child, times in (member for window in node.splits for member in window):
            channels = count * times * sum(subtrees.channels(node))
            steps = subtrees.link(node, child).steps
            passes = sum(1 + step.weights.block.columns // MULTIPLY_ADDS_PER_UNIT for step in steps)
            totals[subtrees.nodes[child].side != MIXED] += channels * passes
            totals[node.side != MIXED] += channels // 4
    return totals[0] + 1, totals[1]


def _operations(plan: Plan) -> int:
    """Count the convolutions and merges, which bounds the output's degree in the weights."""
    count = 1
    for level in plan.levels:
        count += len(level.regions) * sum(map(bool, (level.blends, level.addition, level.cores)))
        for link in level.links:
            count += len(link.rows) * sum(1 + bool(step.addition) for step in link.steps)
    return count


def evaluate_grid(
    network: Network,
    mask: Mask,
    subtrees: Subtrees,
    size: int,
    algebra: ModularAlgebra,
    affine: bool = False,
) -> Array:
    """Return the first output on so many random inputs for I, crossed with as many for J."""
    plan, (mixed, pure) = network.plan, _channels(subtrees)
    at_once = max(1, ENTRIES_AT_ONCE // (mixed * size + pure + plan.leaves * plan.features))
    features = []
    for dimension in plan.leaf_dimensions.tolist():
        inputs = algebra.draw(dimension, size)
        if affine:
            inputs[0] = (1 - inputs[1:].sum(axis=0)) % PRIME
        features.append(algebra.features(inputs, network))

    def rows(chosen: slice) -> Array:
        sides = zip(features, mask.ravel().tolist(), strict=True)
        leaves = [each[:, chosen, None] if in_i else each[:, None, :] for each, in_i in sides]
        return np.asarray(walk(plan, algebra, leaves)[0][0])

    return np.concatenate([rows(slice(i, i + at_once)) for i in range(0, size, at_once)])
