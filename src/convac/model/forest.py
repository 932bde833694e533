"""Shallow networks whose components are the cells of decision trees.

A tree cuts the space into boxes. A box with a table for each column, and a distribution of the
target, is one component of a CP decomposition. A complete row falls in one box, as in the tree; a
gap is integrated out exactly, and the rest of the row weighs the boxes that remain.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import torch
from torch import Tensor
from torch.nn import functional

_CHUNK_ELEMENTS = 2**17
"""Of one tree's boxes for some rows: few enough to stay in the cache beside the tree's tables."""
_MANY_ROWS = 128
"""From so many rows on, it pays to go through the trees one by one."""


@final
@dataclass(frozen=True, eq=False)
class Forest:
    """T networks of M components over N columns of up to V levels, whose answers are averaged."""

    cuts: Tensor
    """(N, V - 1) where each level of a column's values after the first begins."""
    tables: Tensor
    """(N, V + 1, T * M) log-probabilities of the levels. The last, for a gap, is zero."""
    log_weights: Tensor
    """(T, M)."""
    outputs: Tensor
    """(T, M, K) each component's expectations of the target: its classes, or its moments."""

    def __call__(self, values: Tensor) -> Tensor:
        """Return each network's (batch, T, K) expectations, given (batch, N) values."""
        count, size, _ = self.tables.shape
        index = levels_in(self.cuts, values) + size * torch.arange(count)
        if len(values) >= _MANY_ROWS:
            return self._tree_by_tree(index, values.isnan()).double()
        logs = functional.embedding_bag(index, self.tables.flatten(0, 1), mode="sum")
        shares = (logs.view(len(values), *self.log_weights.shape) + self.log_weights).softmax(2)
        return (shares.transpose(0, 1) @ self.outputs).transpose(0, 1).double()

    def select(self, trees: slice) -> "Forest":
        """Return some of the networks."""
        tables = torch.unflatten(self.tables, 2, self.log_weights.shape)[:, :, trees].flatten(2)
        return Forest(self.cuts, tables.contiguous(), self.log_weights[trees], self.outputs[trees])

    def _tree_by_tree(self, index: Tensor, gaps: Tensor) -> Tensor:
        """Return the expectations, reading one tree's tables at a time and passing over gaps."""
        step = 1 + _CHUNK_ELEMENTS // self.log_weights.shape[1]
        chunks, found = [*map(_bags, index.split(step), gaps.split(step))], []
        for tree, tables in enumerate(self._tables_by_tree):
            outputs, parts = self.outputs[tree].T.contiguous(), []  # this product is the faster
            for entries, starts in chunks:
                logs = functional.embedding_bag(entries, tables, starts, mode="sum")
                parts.append(outputs @ logs.add_(self.log_weights[tree]).softmax(1).T)
            found.append(torch.cat(parts, 1))
        return torch.stack(found).permute(2, 0, 1)

    @cached_property
    def _tables_by_tree(self) -> Tensor:
        """The tables as (T, N * (V + 1), M)."""
        tables = torch.unflatten(self.tables.flatten(0, 1), 1, self.log_weights.shape)
        return tables.transpose(0, 1).contiguous()


def _bags(index: Tensor, gaps: Tensor) -> tuple[Tensor, Tensor]:
    """Return the entries of (batch, N) `index` that are no gaps, and where each row's begin."""
    counts = (~gaps).sum(1)
    return index[~gaps], counts.cumsum(0) - counts


def levels_in(cuts: Tensor, values: Tensor) -> Tensor:
    """Return the level of each of (batch, N) values, and V for a gap."""
    levels = torch.searchsorted(cuts, values.T.contiguous(), right=True).T
    return levels.masked_fill(values.isnan(), cuts.shape[1] + 1).contiguous()
