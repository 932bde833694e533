"""Shallow networks whose components are the cells of decision trees.

A tree cuts the space into boxes. A box with a table for each column, and a distribution of the
target, is one component of a CP decomposition. A complete row falls in one box, as in the tree; a
gap is integrated out exactly, and the rest of the row weighs the boxes that remain.
"""

from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor
from torch.nn import functional

_CHUNK_ELEMENTS = 2**21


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
        parts = []
        for rows in index.split(1 + _CHUNK_ELEMENTS // self.log_weights.numel()):
            logs = functional.embedding_bag(rows, self.tables.flatten(0, 1), mode="sum")
            shares = (logs.view(len(rows), *self.log_weights.shape) + self.log_weights).softmax(2)
            parts.append((shares.transpose(0, 1) @ self.outputs).transpose(0, 1))
        return torch.cat(parts).double()


def levels_in(cuts: Tensor, values: Tensor) -> Tensor:
    """Return the level of each of (batch, N) values, and V for a gap."""
    levels = torch.searchsorted(cuts, values.T.contiguous(), right=True).T
    return levels.masked_fill(values.isnan(), cuts.shape[1] + 1).contiguous()
