"""A table as many small clusters of rows, from which realistic new rows are drawn.

Held-out likelihood rewards a density for covering every row, so its samples are blurred. Clusters
are not regularised in that way. They give no probabilities, and serve only `sample`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

import numpy as np
import torch
from torch import Tensor

from convac.aliases import Floats
from convac.data.columns.column import Column
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.structure.regions import Indices


def standardised(values: Floats, centre: Floats, unit: Floats) -> Floats:
    """Return (values - centre) / unit, in an order in which huge values do not overflow."""
    return values / unit - centre / unit


@final
@dataclass(frozen=True, eq=False)
class Relations:
    """K linear relations that S columns of numbers all but obey, such as a total and its parts."""

    leaves: Tensor
    """(S,)."""
    centre: Tensor
    unit: Tensor
    """(S,) each: they standardise the columns."""
    directions: Tensor
    """(K, S) orthonormal. The standardised training rows hardly vary along them."""
    excess: Tensor
    """(K,) the share of a drawn row's distance along each direction that is taken away."""

    def distances(self, values: Floats) -> Floats:
        """Return how far (rows, leaves) values lie along each direction, as (rows, K)."""
        own = values[:, self.leaves.numpy()]
        standard = standardised(own, self.centre.numpy(), self.unit.numpy())
        return np.asarray(standard @ self.directions.numpy().T)

    def restore(self, values: Floats, columns: Sequence[Column]) -> None:
        """Move drawn rows back onto the relations, in place."""
        moves = (self.distances(values) * self.excess.numpy()) @ self.directions.numpy()
        for leaf, move in zip(self.leaves.tolist(), (moves * self.unit.numpy()).T, strict=True):
            column = columns[leaf]
            assert isinstance(column, Numbers)
            values[:, leaf] = column.nearest_possible(values[:, leaf] - move)


@final
@dataclass(frozen=True, eq=False)
class Clusters:
    """M clusters over a table's D columns of numbers and C other columns, of up to V levels.

    Within a cluster, the numbers' normal scores are a Gaussian with R principal axes, and each
    other column is independent. Tensors are float32.
    """

    shares: Tensor
    """(M,) of the rows."""
    mean: Tensor
    """(M, D)."""
    axes: Tensor
    """(M, R, D), each as long as the standard deviation along it."""
    noise: Tensor
    """(M, D) the standard deviations that the axes leave."""
    edges: Tensor
    """(D, V + 1) the scores at which levels begin and end, so that each keeps its share of rows."""
    tables: Tensor
    """(C, M, V) the other columns' cumulative shares of their levels."""
    relations: tuple[Relations, ...] = ()
    """At most one."""

    def draw_scores(self, count: int, random: np.random.Generator) -> tuple[Indices, Floats]:
        """Draw a cluster for each new row, and its (count, D) normal scores."""
        shares = self.shares.double().numpy()
        chosen = random.choice(len(shares), count, p=shares / shares.sum())
        scores = random.standard_normal((count, self.mean.shape[1]), np.float32)
        scores = self.mean.numpy()[chosen] + self.noise.numpy()[chosen] * scores
        for axis in self.axes.numpy().swapaxes(0, 1):
            scores += axis[chosen] * random.standard_normal((count, 1), np.float32)
        return chosen, scores

    def draw(self, columns: Sequence[Column], count: int, random: np.random.Generator) -> Readings:
        """Draw new rows: each cell's level, and the values of the numbers."""
        chosen, scores = self.draw_scores(count, random)
        levels = np.empty((count, len(columns)), np.float32)
        values = np.full(levels.shape, np.nan)
        numbers, tables = zip(scores.T, self.edges.numpy(), strict=True), iter(self.tables)
        for leaf, column in enumerate(columns):
            if isinstance(column, Numbers):
                own, edges = next(numbers)
                place = np.interp(own, edges[: column.levels + 1], np.arange(column.levels + 1))
                levels[:, leaf] = level = place.astype(int).clip(max=column.levels - 1)
                values[:, leaf] = column.at_share(level, place - level)
            else:  # one search serves all clusters, once each has a stretch of its own
                table = next(tables)[:, : column.levels].double()
                ends = (table + torch.arange(len(table))[:, None]).flatten().numpy()
                found = np.searchsorted(ends, chosen + random.random(count), "right")
                levels[:, leaf] = (found - chosen * column.levels).clip(0, column.levels - 1)
        for relations in self.relations:
            relations.restore(values, columns)
        return Readings(levels, values)
