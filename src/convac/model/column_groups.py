"""Join yes-or-no columns that exclude each other, such as one-hot codes, into one node of a tree.

A tree over single columns cannot say "at most one of these three". A group's level says which of
its columns is the *first* to be 1, or is 0 if none is. Each later column is 1 with a small chance
of its own, so no row is impossible. Any other column is a node by itself, with its own levels.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, final

import torch
from torch import Tensor
from torch.nn import functional

MOST_GROUPED, LEAST_STRAY = 16, 1e-9
"""An edge between two groups has a table over the levels of both. These limits bound its size, and
keep all possible levels of a node within 320 nats of each other."""
IMPOSSIBLE = -1e4
"""Stands for log 0. It is finite, so that one column's part can be taken out of a sum again."""
_FAINTEST = -400.0
"""What the kernels get instead. They then still find what the other nodes say of such a level."""


class Evidence(NamedTuple):
    """What some rows say of the nodes. A *slot* is a level of a node; the last is the top's."""

    codes: Tensor
    """(rows, nodes + 1) each node's level, or -1 for a gap: more levels than one are possible."""
    logs: Tensor
    """(rows, slots) log p(a node's cells | its level), less the largest of the node's."""
    constant: Tensor
    """(rows,) the sum of those largest."""

    @property
    def given(self) -> Tensor:
        return self.logs.clamp(min=_FAINTEST)

    def take(self, rows: Tensor) -> "Evidence":
        return Evidence(*(each[rows] for each in self))


class Pairs(NamedTuple):
    """Each column with each slot of its node, and what the column then holds."""

    columns: Tensor
    slots: Tensor
    levels: Tensor
    strays: Tensor
    """The chance of a 1 instead of that level."""


@final
@dataclass(frozen=True, eq=False)
class ColumnGroups:
    """The nodes of N columns. Methods take (rows, N) levels with NaN for a gap."""

    levels: Tensor
    """(N,)"""
    owners: Tensor
    """(N,) each column's node."""
    strays: Tensor
    """(N,) the chance of a 1 after an earlier 1 in the group."""

    @cached_property
    def node_levels(self) -> Tensor:
        return 1 + self.owners.bincount(self.levels - 1).long()

    @cached_property
    def ranks(self) -> Tensor:
        """(N,) how many columns come before each in its group."""
        owners, order = self.owners.sort(stable=True)
        return (torch.arange(len(order)) - torch.searchsorted(owners, owners))[order.argsort()]

    @cached_property
    def pairs(self) -> Pairs:
        columns = torch.repeat_interleave(self.node_levels[self.owners])
        own = torch.arange(len(columns)) - self._first_pairs[columns]
        level = own - self.ranks[columns]
        return Pairs(
            columns,
            self._starts[self.owners[columns]] + own,
            level.where((level > 0) & (level < self.levels[columns]), 0),
            self.strays[columns].where((own > 0) & (level <= 0), 0),
        )

    def codes(self, x: Tensor) -> Tensor:
        """Return `evidence(x).codes` for complete rows, more quickly."""
        levels, none = x.long(), int(self.node_levels.max())
        firsts = (levels + self.ranks).masked_fill_(levels == 0, none)
        codes = firsts.new_full((len(x), len(self.node_levels) + 1), none)
        return codes.scatter_reduce_(1, self.owners.expand_as(x), firsts, "amin").remainder_(none)

    def evidence(self, x: Tensor) -> Evidence:
        return self._evidence(self._logs(x))

    def weighted(self, weights: Tensor) -> Evidence:
        """Return one row's evidence, from an (N, V) weight for each level of each column."""
        columns, _, levels, strays = self.pairs
        means = (
            weights[columns, levels] * (1 - strays)
            + weights[columns, strays.ceil().long()] * strays
        )
        return self._evidence(means.log().clamp(min=IMPOSSIBLE)[None])

    def odds(self, x: Tensor, evidence: Evidence, by_slot: Tensor) -> Tensor:
        """Return (rows, N, V) p(a cell's level, the rest of its row) / p(row).

        `by_slot` is the like for each level of each node, without the node's own evidence.
        """
        columns, slots, levels, strays = self.pairs
        others = (evidence.logs[:, slots] - self._logs(x)).exp_().mul_(by_slot[:, slots])
        most = int(self.levels.max())
        places = columns * most + levels, columns * most + strays.ceil().long()
        odds = _sums(others * (1 - strays), places[0], len(self.levels) * most)
        return (odds + _sums(others * strays, places[1], odds.shape[1])).view(len(x), -1, most)

    def completed(self, x: Tensor, codes: Tensor, generator: torch.Generator | None) -> Tensor:
        """Fill the gaps, given each node's level. Without a generator no column strays."""
        own = self._first_pairs + codes[:, self.owners]
        levels = self.pairs.levels[own]
        if generator:
            levels += (
                torch.rand(x.shape, generator=generator, dtype=torch.float64)
                < self.pairs.strays[own]
            )
        return levels.to(x.dtype).where(x.isnan(), x)

    def _logs(self, x: Tensor) -> Tensor:
        """Return (rows, pairs) log p(the cell | the slot), and 0 for a gap."""
        if ((x < 0) | (x >= self.levels)).any():
            raise ValueError("a category is out of range")
        columns, _, levels, strays = self.pairs
        cells = x.gather(1, columns.expand(len(x), -1))
        logs = (-strays).log1p().where(cells == levels, strays.log().clamp(min=IMPOSSIBLE))
        return logs.masked_fill_(cells.isnan(), 0)

    def _evidence(self, by_pair: Tensor) -> Evidence:
        nodes, count = self._slot_nodes, len(self.node_levels) + 1
        logs, places = _sums(by_pair, self.pairs.slots, len(nodes)), nodes.expand(len(by_pair), -1)
        tops = logs.new_full((len(logs), count), -math.inf).scatter_reduce_(1, places, logs, "amax")
        logs -= tops.gather(1, places)
        possible = (logs > IMPOSSIBLE / 2).long()
        codes = _sums(possible * (torch.arange(len(nodes)) - self._starts[nodes]), nodes, count)
        codes.masked_fill_(_sums(possible, nodes, count) > 1, -1)
        return Evidence(codes, logs, tops.where(tops > IMPOSSIBLE / 2, -math.inf).sum(1))

    @cached_property
    def _starts(self) -> Tensor:
        return functional.pad(self.node_levels.cumsum(0), (1, 0))

    @cached_property
    def _slot_nodes(self) -> Tensor:
        return torch.repeat_interleave(functional.pad(self.node_levels, (0, 1), value=1))

    @cached_property
    def _first_pairs(self) -> Tensor:
        return functional.pad(self.node_levels[self.owners].cumsum(0), (1, -1))


def _sums(values: Tensor, places: Tensor, count: int) -> Tensor:
    """Add each row's values up in so many places."""
    return values.new_zeros(len(values), count).scatter_add_(1, places.expand_as(values), values)
