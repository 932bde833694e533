"""Search for weights of a high rank. In a small network, that often beats the constructions."""

from functools import partial

import numpy as np

from convac.aliases import Array, Mask
from convac.structure.plan import Plan
from convac.theory.ranks.rectifiers.measured import MOST_FILLINGS, Fillings, grid_cost
from convac.theory.ranks.rectifiers.wiring import Wiring
from convac.theory.ranks.rectifiers.witness import Construction

_LEAST_STEP_COST = 5e5
"""So that a search takes at most 60 steps at effort 1."""
_FRESH_STEPS, _REDRAWN = 0.25, 0.3
"""The first share of the steps draws every matrix anew, and the others this share of the best's."""
_WEIGHTS, _BIASES = (0.3, 1), (0.1, 0.05)
"""Means and deviations, the weights' times the root of a row's length. Most ReLUs stay alive."""


def searched(
    plan: Plan, mask: Mask, bounds: tuple[int, int], budget: float, seed: int
) -> Construction | None:
    """Climb from random weights, a few matrices at a time. None unless that beats `bounds[0]`."""
    lower, upper = bounds
    steps = int(budget / max(grid_cost(plan, MOST_FILLINGS), _LEAST_STEP_COST))
    if lower >= min(upper, MOST_FILLINGS) or not steps:
        return None
    random = np.random.default_rng(seed)
    grid, best = Fillings(plan, mask, MOST_FILLINGS, random), -1
    kept = np.zeros(plan.weight_count, np.float32), np.zeros(plan.bias_count, np.float32)
    for step in range(steps):
        weights, biases = (each.copy() for each in kept)
        share = 1 if step < _FRESH_STEPS * steps else _REDRAWN
        for block in plan.blocks:
            chosen = np.flatnonzero(random.random(block.matrices) < share)
            shape = len(chosen), block.rows, block.columns
            block.of(weights)[chosen] = random.normal(*_WEIGHTS, shape) / block.columns**0.5
            if block.role != "merge":
                rows = block.bias_offset + block.rows * chosen[:, None] + np.arange(block.rows)
                biases[rows] = random.normal(*_BIASES, rows.shape)
        if (found := grid.rank(weights, biases, np.float32)) >= best:
            best, kept = found, (weights, biases)
        if best >= min(upper, MOST_FILLINGS):
            break
    return measured_weights(best, "search", *kept) if best > lower else None


def measured_weights(rank: int, method: str, weights: Array, biases: Array) -> Construction:
    """Describe weights whose first output has been measured to have a rank."""
    reason = f"A grid of outputs has {rank} singular values above all that rounding could cause."
    return Construction(rank, method, reason, partial(_write, weights, biases))


def _write(weights: Array, biases: Array, wiring: Wiring) -> None:
    """Copy the weights, and make every output the first."""
    wiring.weights[:], wiring.biases[:] = weights, biases
    output = wiring.plan.output.block
    output.of(wiring.weights)[0] = output.of(weights)[0, 0]
    wiring.biases[output.bias_offset :] = biases[output.bias_offset]
