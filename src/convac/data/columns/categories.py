"""Columns of categories."""

import math
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import numpy as np
import pandas as pd

from convac.aliases import Floats, Mask
from convac.data.columns.column import FEW_ROWS, MANY_VALUES, NOT_KNOWN, Cells, Column
from convac.data.columns.dtypes import cast, type_name
from convac.data.names import category_key, is_meant_literally, listed

LOG_UNSEEN = -30.0
"""The log-probability of a category that training never met. The pseudocount keeps any that it did
meet above 0.1 / rows^2, which is more than this up to a million rows."""


@final
@dataclass(frozen=True)
class Categories(Column):
    """Unordered values, the commonest first. Rare ones share a last level, "another value"."""

    categories: tuple[Any, ...]
    others: int
    """How many values are reckoned to share that level, or 0 if there is none."""
    order: tuple[Any, ...] = ()
    """The categories of a pandas categorical, in its own order."""
    ordered: bool = False

    def __post_init__(self) -> None:
        if self.others < 0 or len(self._exact) != len(self.categories) or not self.levels:
            raise ValueError(f"the levels of column {self.name!r} are inconsistent")

    @classmethod
    def of(
        cls, name: str, cells: Cells, counts: dict[Any, int], most: int, declared: bool
    ) -> "Categories":
        """Name the commonest values, up to `most`; private ones only if the user `declared` it."""
        merged = _merged_spellings(name, counts)
        least = 1 if declared or len(merged) < MANY_VALUES else FEW_ROWS + 1
        named = [each for each, count in merged if count >= least]
        named = named[: most - (len(merged) > most)]
        # By Good and Turing's estimate, as many again are yet to come as were seen just once.
        others = sum(1 + (count == 1) for _, count in merged[len(named) :])
        if not isinstance(dtype := cells.dtype, pd.CategoricalDtype):
            return cls(name, type_name(cells), tuple(named), others)
        kept = set(named) if others or len(dtype.categories) >= MANY_VALUES else None
        order = (each for each in dtype.categories if kept is None or _stripped(each) in kept)
        return cls(name, type_name(cells), tuple(named), others, tuple(order), bool(dtype.ordered))

    @property
    def kind(self) -> str:
        return "category"

    @cached_property
    def fillable(self) -> Mask:
        return np.arange(len(self.categories) + bool(self.others)) < len(self.categories)

    @cached_property
    def _exact(self) -> dict[Any, int]:
        return {each: level for level, each in enumerate(self.categories)}

    @cached_property
    def _loose(self) -> dict[str, float]:
        levels: dict[str, float] = {"": math.nan}
        for each, level in self._exact.items():
            key = category_key(each)
            levels[key] = NOT_KNOWN if key in levels else level
        return levels

    def value(self, cell: Any) -> float:
        if (level := self._exact.get(_stripped(cell))) is not None:
            return level
        new = len(self.categories) if self.others else NOT_KNOWN
        return self._loose.get(category_key(cell), new)

    def score(self, values: Floats) -> tuple[Floats, Floats]:
        is_unseen, is_other = values == NOT_KNOWN, values == len(self.categories)
        within = LOG_UNSEEN * is_unseen - math.log(self.others or 1) * is_other
        return np.where(is_unseen, np.nan, values), within

    def decode(self, values: Floats, like: "Cells | None" = None) -> Cells:
        named, dtype = dict(enumerate(self.categories)), self.dtype
        if like is None and self.order:
            named |= {int(self.value(each)): each for each in self.order if self.value(each) >= 0}
        elif like is not None:  # its own objects, such as members of an enumeration, come first
            own = (each for each in like.dropna().unique().tolist() if not isinstance(each, str))
            named, dtype = named | {int(self.value(each)): each for each in own}, type_name(like)
        table = pd.Series([*map(named.get, range(len(self.categories))), None], dtype=object)
        cells = table.take(np.nan_to_num(values, nan=-1).astype(int)).reset_index(drop=True)
        if like is None and self.order:
            return cells.astype(pd.CategoricalDtype(list(self.order), self.ordered))
        if like is not None and like.dtype.kind in "biuf":
            cells = pd.to_numeric(cells.map(category_key), errors="coerce")
            if cells.hasnans:
                raise ValueError(
                    f"column {self.name!r} held text in training and now holds {dtype}, "
                    "which has no room for it. Read the column as text"
                )
        return cast(cells, dtype)


def _stripped(cell: Any) -> Any:
    return cell.strip() if isinstance(cell, str) else cell


def _merged_spellings(name: str, counts: dict[Any, int]) -> list[tuple[Any, int]]:
    """Return each category in its commonest spelling, with its count, the commonest first."""
    spellings: dict[str, Counter[Any]] = defaultdict(Counter)
    for cell, count in counts.items():
        spellings[category_key(cell)][_stripped(cell)] += count
    ranked, merged = [], []
    for key, found in spellings.items():
        if len(found) == 1 or all(map(is_meant_literally, found)):
            ranked += [(-count, key, str(each), each) for each, count in found.items()]
            continue
        usual = min(found, key=lambda each: (-found[each], str(each)))
        ranked.append((-found.total(), key, "", usual))
        merged.append(sorted(each for each in found if isinstance(each, str)))
    if example := next((each for each in merged if len(each) > 1), None):
        warnings.warn(f"Column {name!r}: {listed(example, 3)} count as one category.", stacklevel=2)
    return [(entry[-1], -entry[0]) for entry in sorted(ranked, key=lambda entry: entry[:3])]
