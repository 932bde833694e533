"""Columns of categories, and columns that only name their rows."""

import math
import re
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convac.data.cells import fold

Scalar = str | int | float | bool
UNSEEN = -1
_MANY, _RARE = 32, 3
"""Past so many categories, those that occur fewer times than this share one level."""
_DECIMAL = re.compile(r"-?\d+\.\d*")


def category_key(cell: Any) -> str:
    """Return what all spellings of one category have in common; "" for a blank.

    >>> [category_key(cell) for cell in (2007, 2007.0, "2007.0", " Gentoo", True, "TRUE")]
    ['2007', '2007', '2007', 'gentoo', '1', '1']
    """
    text = fold(str(cell))
    if _DECIMAL.fullmatch(text):
        return text.rstrip("0").rstrip(".")
    return {"true": "1", "false": "0"}.get(text, text)


@final
@dataclass(frozen=True)
class Categories:
    """A column of unordered values, the commonest first. Any past the last level share it."""

    name: str
    kind: str
    dtype: str
    categories: tuple[Scalar, ...]
    levels: int

    def __post_init__(self) -> None:
        if not 1 <= self.levels <= len(self.categories):
            raise ValueError(f"the levels of column {self.name!r} are inconsistent")

    @classmethod
    def of(cls, name: str, dtype: str, counts: dict[Any, int], most: int) -> "Categories":
        """Build from how often each value occurs, with at `most` so many levels."""
        spellings: dict[str, Counter[Scalar]] = defaultdict(Counter)
        for cell, count in counts.items():
            spellings[category_key(cell)][_scalar(cell)] += count
        ranked = []
        for key, found in spellings.items():
            if all(isinstance(each, str) and (len(each) <= 2 or "." in key) for each in found):
                # Here the spelling is the meaning: genotypes Aa and AA, versions 1.1 and 1.10.
                ranked += [(-count, key, str(each), each) for each, count in found.items()]
                continue
            usual = min(found, key=lambda each: (-found[each], str(each)))
            ranked.append((-found.total(), key, "", usual))
            if len({each for each in found if isinstance(each, str)}) > 1:
                same = " and ".join(repr(each) for each in list(found)[:3])
                warnings.warn(f"Column {name!r}: {same} count as one category.", stacklevel=2)
        categories = tuple(entry[-1] for entry in sorted(ranked))
        common = sum(-entry[0] >= _RARE for entry in ranked)
        levels = min(len(categories), most, max(common + 1, _MANY))
        return cls(name, "category", dtype, categories, levels)

    @cached_property
    def _exact(self) -> dict[Scalar, int]:
        return {each: min(i, self.levels - 1) for i, each in enumerate(self.categories)}

    @cached_property
    def _loose(self) -> dict[str, float]:
        codes: dict[str, float] = {"": math.nan}
        for each, code in self._exact.items():
            key = category_key(each)
            codes[key] = UNSEEN if key in codes else code
        return codes

    def code(self, cell: Any) -> float:
        """Return the level of one cell that is not NaN, or `UNSEEN`."""
        code = self._exact.get(cell.strip() if isinstance(cell, str) else cell)
        return self._loose.get(category_key(cell), UNSEEN) if code is None else code

    def encode(self, cells: "pd.Series[Any]") -> NDArray[np.float64]:
        """Return the level of each cell, NaN, or `UNSEEN`."""
        index, distinct = pd.factorize(cells)
        return np.array([*map(self.code, distinct.tolist()), np.nan])[index]

    def decode(self, codes: NDArray[Any]) -> "pd.Series[Any]":
        """Return each code's category, in the column's own type."""
        index = np.nan_to_num(codes, nan=-1).astype(int)
        categories: pd.Index[Any] = pd.Index(self.categories)
        cells = pd.Series(pd.Categorical.from_codes(index, categories), name=self.name)
        if self.dtype == "category":
            return cells
        cannot_hold_gaps = self.dtype.startswith(("bool", "int", "uint")) and cells.hasnans
        objects = cells.astype(object)
        if cannot_hold_gaps:
            return objects.convert_dtypes()
        return objects.astype(pd.api.types.pandas_dtype(self.dtype))


@final
@dataclass(frozen=True)
class Unread:
    """A column whose values say nothing: an "identifier", one that is "empty", or one to "ignore".

    Its one level means that a cell is present.
    """

    name: str
    kind: str
    dtype: str

    @property
    def levels(self) -> int:
        return 1

    def code(self, cell: Any) -> float:
        return 0 if self.kind == "identifier" and str(cell).strip() else math.nan

    def encode(self, cells: "pd.Series[Any]") -> NDArray[np.float64]:
        if self.kind != "identifier":
            return np.full(len(cells), np.nan)
        return np.where(cells.isna() | (cells.astype("str").str.strip() == ""), np.nan, 0.0)

    def decode(self, codes: NDArray[Any]) -> "pd.Series[Any]":
        return pd.Series(np.full(len(codes), np.nan), name=self.name)


def _scalar(cell: Any) -> Scalar:
    value = cell.item() if isinstance(cell, np.number | np.bool_) else cell
    is_number = isinstance(value, int | float) and math.isfinite(value)
    return value if is_number else str(value).strip()
