"""Starting values for a network's weights.

Dense random matrices would average the channels, so that little signal survived many levels.
Product networks therefore start near the identity above the leaves.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from convac.engine.scaled import kronecker
from convac.structure.plan import Block, Plan, Step

_MIXED = 0.1
"""The share of each row that starts away from the diagonal."""
_NEIGHBOURS = 0.1
"""The share of a wide kernel's weight that starts on the regions around its own."""
_SIGNED_MIXING, _SIGNED_SPREAD = 0.5, 6.0
"""Signed weights take small steps, so a deep network of them must start close to useful. These are
the mixing of all levels together, and the spread of the leaves' rows times the depth's root."""
_SUM_OF_FEATURES = 5.0
"""The size of the random sums of all leaves' features that signed cores start by carrying."""
_QUIET_OUTPUT = 0.1
"""How much of those sums the outputs start with."""
_NOISE = 1e-4
"""It makes the cores generic, and no channel exactly zero."""


class _Child(NamedTuple):
    channels: int
    are_features: bool


def initial_vector(plan: Plan, kind: str, generator: torch.Generator | None) -> Tensor:
    """Return a weight vector of the given kind."""
    if kind == "signed" and plan.has_full_cores:
        return _signed_cores(plan, generator)
    above_leaves = {
        step.weights.block.number
        for level in plan.levels
        for link in level.links
        for step in link.steps[link.source == 0 :]
    }
    cores, mixed, spread = _children_of_cores(plan), _MIXED, 1.0
    if kind == "signed":
        mixed = min(mixed, _SIGNED_MIXING / len(plan.levels))
        spread = min(spread, _SIGNED_SPREAD / math.sqrt(len(plan.levels)))
    vector = torch.empty(plan.weight_count)
    wide = {step.weights.block.number: step for step in plan.steps if step.taps > 1}
    for block in plan.blocks:
        if kind == "signed" and not plan.multiplies and block.role != "merge":
            bound = math.sqrt(6 / (block.rows + block.columns))
            block.of(vector).uniform_(-bound, bound, generator=generator)
        else:
            step = wide.get(block.number)
            one_tap = block._replace(columns=block.columns // (step.taps if step else 1))
            weights = _random_rows(one_tap, generator, spread)
            if block.number in cores:
                weights.lerp_(_diagonal_core(block, cores[block.number], generator), 1 - mixed)
            elif block.number in above_leaves:
                weights.mul_(mixed).add_(_diagonal(one_tap), alpha=1 - mixed)
            if step:
                weights = spread_over_taps(weights, step)
            block.of(vector).copy_(weights if kind == "signed" else weights.log_())
    return vector


def spread_over_taps(weights: Tensor, step: Step) -> Tensor:
    """Return a step's matrices that do about what these 1 x 1 ones do, with a faint blur."""
    if step.taps == 1:
        return weights
    shares = torch.full((step.taps,), _NEIGHBOURS / (step.taps - 1))
    shares[step.own_tap] = 1 - _NEIGHBOURS
    return kronecker([shares, weights])


def _signed_cores(plan: Plan, generator: torch.Generator | None) -> Tensor:
    """Return cores that multiply as (1 + a)(1 + b) = 1 + a + b, channel 0 holding the 1.

    Along a chain that is the identity. The network starts as a small linear function of the
    features, whatever its depth, and the products among them are left for training to find.
    """
    cores, size = _children_of_cores(plan), min(_SUM_OF_FEATURES / math.sqrt(plan.leaves), 0.5)

    def deviations(block: Block, child: _Child) -> Tensor:
        if child.are_features:
            rows = torch.randn(block.matrices, block.rows, child.channels, generator=generator)
            return size * (rows - rows.mean(2, keepdim=True))
        return torch.eye(block.rows, child.channels) * (torch.arange(child.channels) > 0)

    vector = _NOISE * torch.randn(plan.weight_count, generator=generator)
    for block in plan.blocks:
        children = cores.get(block.number, [_Child(block.columns, are_features=True)])
        units = [torch.ones(n) if raw else torch.eye(1, n)[0] for n, raw in children]
        sums = torch.zeros(block.shape)
        for place, child in enumerate(children):
            sums += kronecker([*units[:place], deviations(block, child), *units[place + 1 :]])
        if block.role == "output":
            sums = kronecker(units) + _QUIET_OUTPUT * sums
        else:
            sums[:, 0] = kronecker(units)
        block.of(vector).add_(sums)
    return vector


def _children_of_cores(plan: Plan) -> dict[int, list[_Child]]:
    return {
        (cores.weights or plan.output).block.number: [
            _Child(channels, level.links[link].source == 0 and not level.links[link].steps)
            for link, _, channels in cores.children
        ]
        for level in plan.levels
        for cores in level.cores
    }


def _diagonal_core(
    block: Block, children: list[_Child], generator: torch.Generator | None
) -> Tensor:
    """Return the cores that a network of diagonal cores starts as."""
    factors = []
    for channels, are_features in children:
        edge = block._replace(columns=channels)
        is_random = are_features or block.role == "output"
        factors.append(_random_rows(edge, generator) if is_random else _diagonal(edge))
    return kronecker(factors)


def _random_rows(block: Block, generator: torch.Generator | None, spread: float = 1.0) -> Tensor:
    spread *= block.role != "merge"
    return (spread * torch.randn(block.shape, generator=generator)).softmax(-1)


def _diagonal(block: Block) -> Tensor:
    """Return the identity, repeated along the longer side, with rows that sum to one."""
    period = min(block.rows, block.columns)
    diagonal = torch.arange(block.rows)[:, None] % period == torch.arange(block.columns) % period
    return diagonal / diagonal.sum(-1, keepdim=True)
