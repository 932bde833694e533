"""What every kind of column does.

A *cell* is what the user's table holds. Its *value* is a float: the number itself, a date's seconds
since 1970, or a category's level. Its *level* is the bin or category that the networks read.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeAlias, final

import numpy as np
import pandas as pd

from convac.aliases import Floats, Mask
from convac.data.columns.dtypes import cast, dense, is_textual
from convac.structure.regions import Indices

Cells: TypeAlias = "pd.Series[Any]"
NOT_KNOWN = -1.0
"""In place of a level: the cell is no gap, but it is not supplied, or unlike all in training."""
MANY_VALUES, FEW_ROWS = 20, 10
"""In a column of so many values, one that at most so few rows hold may point to a person, and is
not stored. Ten is the usual limit of statistical disclosure control."""


@dataclass(frozen=True)
class Column(ABC):
    """One column of the training table. The methods here are those of unordered levels."""

    name: str
    dtype: str
    """The type of its cells, as `dtypes.type_name` gives it."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """ "number", "date", "category", or why the column is not read."""

    @property
    @abstractmethod
    def fillable(self) -> Mask:
        """For each level, whether a gap may be filled from it."""

    @abstractmethod
    def value(self, cell: Any) -> float:
        """Return the value of one cell that is not NaN. A category's may be `NOT_KNOWN`."""

    @abstractmethod
    def decode(self, values: Floats, like: "Cells | None" = None) -> Cells:
        """Return values as cells: of the type and spelling of `like`, or else of training."""

    @property
    def levels(self) -> int:
        return len(self.fillable)

    def values(self, cells: Cells) -> Floats:
        """Return `value` of each cell, and NaN for a gap."""
        index, distinct = pd.factorize(dense(cells))
        return np.array([*map(self.value, distinct.tolist()), np.nan])[index]

    def level(self, value: float) -> float:
        """Return the level of one value; or NaN, or `NOT_KNOWN`."""
        return value

    def levels_of(self, values: Floats) -> Floats:
        """Return `level` of each value."""
        return values

    def score(self, values: Floats) -> tuple[Floats, Floats]:
        """Return each value's level or NaN, and log p(value | that level)."""
        return values, np.zeros(len(values))

    def estimate(self, probabilities: Floats, method: str) -> Floats:
        """Return the value to fill in, from (cells, levels) probabilities."""
        return np.asarray((probabilities * self.fillable).argmax(1), np.float64)

    def uncertainty(self, probabilities: Floats) -> Floats:
        """Return the chance that `estimate` is wrong."""
        return np.asarray(1 - (probabilities * self.fillable).max(1) / probabilities.sum(1))

    def values_in(self, levels: Indices, random: np.random.Generator | None) -> Floats:
        """Return a value in each level: its mean, or one drawn at random. NaN if it has none."""
        return np.where(self.fillable[levels], levels, np.nan)

    def blur(self, counts: Indices, bandwidth: float) -> Floats:
        """Return the matrix that spreads each level's count over its neighbours, if it has any."""
        return np.eye(len(counts))

    def gaps(self, cells: Cells) -> Mask:
        """Return which cells are empty."""
        index, distinct = pd.factorize(dense(cells))
        if cells.dtype.kind not in "OU":
            return np.asarray(index < 0)
        return np.array([*map(self.is_blank, distinct.tolist()), True])[index]

    def is_blank(self, cell: Any) -> bool:
        return isinstance(cell, str) and not cell.strip()

    def fill(self, cells: Cells, gaps: Mask, values: Floats) -> Cells:
        """Return a copy of the cells with values in their gaps, in the type that they came in."""
        dtype, result = cells.dtype, dense(cells).copy()
        if isinstance(dtype, pd.CategoricalDtype):
            named = pd.Series(dtype.categories)
            fills = self.decode(values, named if len(named) else None)
            result = result.cat.add_categories(pd.Index(fills.unique()).difference(named))
        elif gaps.all() and dtype in (float, object):  # the types that pandas gives to no values
            fills = self.decode(values).set_axis(cells.index)
            return fills.astype(float) if dtype.kind == "f" and fills.dtype.kind in "iuf" else fills
        else:
            fills = self.decode(values, result)
        result.iloc[np.flatnonzero(gaps)] = fills.astype(result.dtype).array
        return result if isinstance(dtype, pd.CategoricalDtype) else result.astype(dtype)


@final
@dataclass(frozen=True)
class Unread(Column):
    """A column whose values say nothing. Its one level means that a cell is present."""

    reason: str
    """ "identifier", "empty" or "ignore"."""

    @property
    def kind(self) -> str:
        return self.reason

    @property
    def fillable(self) -> Mask:
        return np.zeros(1, bool)

    def value(self, cell: Any) -> float:
        return 0 if self.reason == "identifier" and not self.is_blank(cell) else np.nan

    def values(self, cells: Cells) -> Floats:
        if self.reason != "identifier":  # such cells may be anything, even lists
            return np.full(len(cells), np.nan)
        return super().values(cells)

    def gaps(self, cells: Cells) -> Mask:
        return super().gaps(cells) if self.reason == "identifier" else cells.isna().to_numpy()

    def decode(self, values: Floats, like: "Cells | None" = None) -> Cells:
        gaps = pd.Series(np.full(len(values), np.nan))
        return (
            cast(gaps, self.dtype) if self.kind == "identifier" and is_textual(self.dtype) else gaps
        )
