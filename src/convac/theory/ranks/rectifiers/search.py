"""Search for weights of a high rank. In a small network, that often beats the constructions."""

from functools import partial

import numpy as np

from convac.structure.partition import Mask
from convac.structure.plan import Plan
from convac.theory.algebras import Array
from convac.theory.ranks.rectifiers.measured import MOST_FILLINGS, Fillings, grid_cost
from convac.theory.ranks.rectifiers.wiring import Wiring
from convac.theory.ranks.rectifiers.witness import Construction

_LEAST_STEP_COST = 5e5
"""So that a search takes at most 60 steps at effort 1."""


def searched(
    plan: Plan, mask: Mask, bounds: tuple[int, int], budget: float, seed: int
) -> Construction | None:
    """Climb from random integers, a few matrices at a time. None unless that beats `bounds[0]`."""
    lower, upper = bounds
    steps = int(budget / max(grid_cost(plan, MOST_FILLINGS), _LEAST_STEP_COST))
    if lower >= min(upper, MOST_FILLINGS) or not steps:
        return None
    random = np.random.default_rng(seed)
    grid, best = Fillings(plan, mask, MOST_FILLINGS, random), -1
    kept = np.zeros(plan.weight_count), np.zeros(plan.bias_count)
    for step in range(steps):
        weights, biases = (each.copy() for each in kept)
        for block in plan.blocks:
            chosen = np.flatnonzero(
                random.random(block.matrices) < (1 if step < steps / 4 else 0.3)
            )
            shape = len(chosen), block.rows, block.columns
            block.of(weights)[chosen] = random.integers(-3, 6, shape)
            if block.role != "merge":
                rows = block.bias_offset + block.rows * chosen[:, None] + np.arange(block.rows)
                biases[rows] = random.integers(-4, 9, rows.shape) * random.choice([1, 4, 16])
        if (found := grid.rank(weights, biases, np.float32)) >= best:
            best, kept = found, (weights, biases)
        if best >= min(upper, MOST_FILLINGS):
            break
    reason = (
        f"A search found these small integers. A grid of outputs has {best} singular values above "
        "all that rounding in float32 could cause."
    )
    return Construction(best, "search", reason, partial(_write, *kept)) if best > lower else None


def _write(weights: Array, biases: Array, wiring: Wiring) -> None:
    """Copy the weights, and make every output the first."""
    wiring.weights[:], wiring.biases[:] = weights, biases
    output = wiring.plan.output.block
    output.of(wiring.weights)[0] = output.of(weights)[0, 0]
    wiring.biases[output.bias_offset :] = biases[output.bias_offset]
