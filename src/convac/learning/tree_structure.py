"""Learn the shape of `LatentTrees`: which columns share a node, and which nodes an edge joins."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, final

import torch
from torch import Tensor
from torch.nn import functional

from convac.engine.products import times
from convac.learning.trees import spanning_forest
from convac.model.column_groups import LEAST_STRAY, MOST_GROUPED, ColumnGroups
from convac.model.latent_trees import LatentTrees, NodeTree

_EXCLUSIVE = 0.01
"""Two columns exclude each other if they meet at most this share as often as chance has it."""
_GROUP_COST = 10.0
"""The nats that a column must gain by joining a group, beyond the most that chance gives."""
_STRAY_PRIOR = 0.1
"""The imagined rows in which a column breaks its group's rule."""
_PAIR_WORK, _FEWEST_ROWS = 3e10, 2000
"""About the multiply-adds for counting all pairs of levels, unless that leaves too few rows."""
_BLOCK = 512
"""The rows or slots that are handled at once."""


class WeightedRows(NamedTuple):
    """(rows, columns) levels, and how many real rows each stands for."""

    x: Tensor
    weights: Tensor

    @property
    def total(self) -> float:
        return float(self.weights.sum())

    def affordable(self, levels: int) -> "WeightedRows":
        """Return as many rows as the pairs of so many levels can be counted in."""
        step = math.ceil(len(self.x) / max(_FEWEST_ROWS, _PAIR_WORK / levels**2))
        return self.take(slice(None, None, step))

    def take(self, chosen: Tensor | slice) -> "WeightedRows":
        return WeightedRows(self.x[chosen], self.weights[chosen])

    def blocks(self) -> Iterable[tuple[Tensor, Tensor]]:
        return zip(self.x.split(_BLOCK), self.weights.split(_BLOCK), strict=True)


def exclusive_groups(levels: Tensor, rows: WeightedRows) -> ColumnGroups:
    """Grow groups of yes-or-no columns that are hardly ever 1 together. The rows may have gaps."""
    x, weights = rows.affordable(len(levels))
    ones, present = ((x == 1) & (levels == 2)).float().T, (x >= 0).float().T
    both, together = times(present * weights, present), times(ones * weights, ones)
    shares = together.diagonal() / both.diagonal().clamp(min=1e-9)
    # A pair that does not exclude each other has no rows to gain on.
    both *= together <= _EXCLUSIVE * both * shares * shares[:, None]
    cost = _GROUP_COST + 2 * math.log(len(levels))
    seeds, owners = (
        (both * _information(shares[:, None], shares)).amax(1),
        torch.arange(len(levels)),
    )
    is_free = torch.ones(len(levels), dtype=torch.bool)
    for seed in seeds.argsort(descending=True, stable=True)[: int((seeds > cost).sum())].tolist():
        column, share, counts = seed, shares.new_zeros(()), both[seed]
        for _ in range(MOST_GROUPED * bool(is_free[seed])):
            owners[column], is_free[column] = seed, False
            share, counts = share + shares[column], counts.minimum(both[column])
            gains = is_free * counts * _information(share, shares)
            if gains[column := int(gains.argmax())] < cost:
                break

    earlier = (owners == owners[:, None]).tril(-1).float()
    chances = ((times(earlier, ones.T) > 0) * present * weights).double()
    strays = ((chances * ones).sum(1) + _STRAY_PRIOR) / (chances.sum(1) + 2 * _STRAY_PRIOR)
    return ColumnGroups(
        levels, owners.unique(return_inverse=True)[1], strays.clamp(LEAST_STRAY, 0.5)
    )


def _information(first: Tensor, second: Tensor) -> Tensor:
    """Return the mutual information of two events with these chances that never come together."""
    neither, not_first, not_second = (1 - first - second).clamp(min=0), 1 - first, 1 - second
    return neither.xlogy(neither) - not_first.xlogy(not_first) - not_second.xlogy(not_second)


def connected(model: LatentTrees, rows: WeightedRows) -> tuple[NodeTree, Tensor]:
    """Join a model's unconnected nodes by the tree that best mends its counts of their pairs.

    The rows are complete. Return the tree, and the log of observed over expected at each entry.
    """
    tree, nodes = model.tree, model.tree.slots[0]
    observed, shares = _PairCounts(tree), model.points.new_zeros(len(model.points))
    for x, weights in rows.affordable(len(tree.loaded)).blocks():
        evidence = model.groups.evidence(x)
        observed.add(tree.marks(evidence.codes).T, weights)
        shares += weights @ model.log_joint(evidence).softmax(1).float()
    tilts = functional.pad(times(model.loadings, model.points), (0, 0, 0, 1))
    chances = (tilts[tree.sources].double() + model.tables[:, None]).exp()
    expected = _PairCounts(tree)
    expected.add((chances / _by_node(tree, chances)[nodes])[tree.loaded], shares)

    def fit_gains(slots: Tensor) -> Tensor:
        """Return each node's terms of the G statistic with these slots, in nats."""
        seen, usual = (each.of(slots)[:-1].clamp_(min=1e-3) for each in (observed, expected))
        return _by_node(tree, (seen / usual).log_().mul_(seen))

    gains = shares.new_zeros(len(tree.levels), len(tree.levels))
    for own in torch.arange(len(nodes)).split(_BLOCK):
        gains.index_add_(0, nodes[own], fit_gains(own).T)
    alone, freedom = (
        fit_gains(tree.starts[-2:-1])[:, 0],
        torch.outer(tree.levels - 1, tree.levels - 1),
    )
    by_chance = freedom / 2 + math.log(len(gains)) * freedom**0.5
    gains -= alone + alone[:, None] + by_chance
    found = NodeTree(tree.levels, tree.usual, torch.from_numpy(spanning_forest(gains.numpy())))
    return found, ((observed.at(*found.pairs) + 0.5) / (expected.at(*found.pairs) + 0.5)).log()


@final
class _PairCounts:
    """The counts of all pairs of slots. Only the loaded ones are counted: the rest follow."""

    def __init__(self, tree: NodeTree) -> None:
        self.tree, side = tree, len(tree.loaded) + 1
        self.counts = torch.zeros(side, side, dtype=torch.float32)

    def add(self, marks: Tensor, weights: Tensor) -> None:
        """Count (loaded slots, rows) marks, or their chances."""
        with_ones = functional.pad(marks.float(), (0, 0, 0, 1), value=1)
        self.counts += times(with_ones * weights, with_ones)

    def of(self, slots: Tensor) -> Tensor:
        """Return those of all slots with some, as (slots, some)."""
        return self._for_all_slots(self._by_slot[slots].T)

    def at(self, above: Tensor, own: Tensor) -> Tensor:
        """Return those of some pairs."""
        found = self.counts.new_empty(len(own))
        for slots in torch.arange(len(self.tree.sources)).split(_BLOCK):
            inside = (own >= slots[0]) & (own <= slots[-1])
            found[inside] = self.of(slots)[above[inside], own[inside] - slots[0]]
        return found.clamp_(min=0)

    @cached_property
    def _by_slot(self) -> Tensor:
        return self._for_all_slots(self.counts)

    def _for_all_slots(self, loaded: Tensor) -> Tensor:
        """Turn rows for the loaded slots and their total into rows for all slots and the top."""
        tree = self.tree
        full = loaded.new_zeros(int(tree.starts[-1]), loaded.shape[1])
        full[tree.loaded], full[-1] = loaded[:-1], loaded[-1]
        full[tree.starts[:-2] + tree.usual] = loaded[-1] - _by_node(tree, full[:-1])
        return full


def _by_node(tree: NodeTree, by_slot: Tensor) -> Tensor:
    sums = by_slot.new_zeros(len(tree.levels), by_slot.shape[1])
    return sums.index_add_(0, tree.slots[0], by_slot)
