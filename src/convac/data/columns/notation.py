"""How a column's numbers are read from its cells, and written as new cells of the same kind."""

import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, ClassVar, Self, final

import numpy as np
import pandas as pd

from convac.aliases import Floats
from convac.data.columns.column import Cells
from convac.data.columns.dtypes import cast, is_textual
from convac.data.columns.number_text import Spelling, interpretations

_MOST_DECIMALS = 12
_EXAMPLES = 200
"""So many cells show how a column is written."""


class Notation(ABC):
    """Turns cells into values, and back."""

    kind: ClassVar[str] = "number"

    @abstractmethod
    def read(self, cells: Cells) -> Floats:
        """Return each cell's value, or NaN if it has none."""

    @abstractmethod
    def write(self, values: Floats, dtype: str) -> Cells:
        """Return values at the column's precision, as cells of a named type."""

    @abstractmethod
    def step(self, values: Floats) -> float:
        """Return the unit or the power of ten that all the values are multiples of, or 0."""

    def like(self, cells: Cells) -> Self:
        """Return the notation in which new cells would look like these."""
        return self


def examples(cells: Cells) -> list[str]:
    """Return some of a column's distinct texts, the same ones whatever the order of its rows."""
    distinct = cells.dropna().unique() if cells.dtype.kind in "OU" else ()
    texts = sorted(cell.strip() for cell in distinct if isinstance(cell, str) and cell.strip())
    return texts[:: len(texts) // _EXAMPLES + 1]


@final
@dataclass(frozen=True)
class NumberNotation(Notation):
    """Plain numbers, or text such as "$1,234.50" and "41 %"."""

    decimals: int | None = None
    decimal: str = "."
    group: str = ""
    prefix: str = ""
    suffix: str = ""

    def read(self, cells: Cells) -> Floats:
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(np.float64, na_value=np.nan)
        index, distinct = pd.factorize(cells)
        return np.array([*map(self._value, distinct.tolist()), np.nan])[index]

    def write(self, values: Floats, dtype: str) -> Cells:
        if is_textual(dtype):
            return cast(pd.Series(self.spell(values), dtype=object), dtype)
        if dtype == "object[decimal]":
            plain = pd.Series(NumberNotation(self.decimals).spell(values), dtype=object)
            return plain.map(Decimal, na_action="ignore")
        if integers := re.match(r"u?int\d+|(?=object\[integer)", dtype.lower()):
            limits = np.iinfo(integers[0] or "int64")
            rounded = pd.Series(values.round().clip(limits.min, limits.max))
            return cast(rounded if integers[0] else rounded.astype("Int64"), dtype)
        return cast(
            pd.Series(values if self.decimals is None else values.round(self.decimals) + 0), dtype
        )

    def spell(self, values: Floats) -> list[str | None]:
        """Return values as text, and None for NaN."""
        shift = 2 * self.suffix.endswith("%")
        digits = "" if self.decimals is None else f".{max(self.decimals - shift, 0)}f"
        marks = str.maketrans({".": self.decimal, ",": self.group})
        texts = (format(value * 10**shift, f"z,{digits}") for value in values.tolist())
        return [
            None
            if text == "nan"
            else "-" * (text[0] == "-")
            + self.prefix
            + text.lstrip("-").translate(marks)
            + self.suffix
            for text in texts
        ]

    def step(self, values: Floats) -> float:
        return 0.0 if self.decimals is None else 10.0**-self.decimals

    def like(self, cells: Cells) -> Self:
        if not (texts := [text for text in examples(cells) if interpretations(text)]):
            return self
        decimal = Spelling.of([set(texts)], "").decimal or self.decimal

        def usual(pattern: str) -> str:
            found = Counter(match[1] for text in texts if (match := re.search(pattern, text)))
            return max(sorted(found), key=found.__getitem__, default="")

        group = usual(rf"\d([^\d{decimal}eE])\d{{3}}") or self.group.strip(decimal)
        prefix, suffix = usual(r"^[-+(]?([$€£¥]\s?|)"), usual(r"(\s?[$€£¥%]|)\)?$")
        return replace(self, decimal=decimal, group=group, prefix=prefix, suffix=suffix)

    def with_decimals_of(self, values: Floats, is_single: bool) -> Self:
        """Return the notation with the fewest decimals that write all these values."""
        values = values[np.abs(values) < 2**53]  # larger ones have no fraction
        scales = 10.0 ** np.arange(_MOST_DECIMALS + 1)[:, None]
        tolerance = np.finfo(np.float32 if is_single else np.float64).eps * (scales > 1)

        def fits(some: Floats, at: Any) -> Any:
            error = np.abs((some * scales[at]).round() / scales[at] - some)
            return (error <= tolerance[at] * np.abs(some)).all(-1)

        possible = np.flatnonzero(fits(values[:_EXAMPLES], slice(None))).tolist()
        return replace(self, decimals=next((at for at in possible if fits(values, at)), None))

    def _value(self, cell: Any) -> float:
        if not isinstance(cell, str) or (self.decimal == "." and "_" not in cell):
            try:
                return float(cell)
            except (TypeError, ValueError):
                pass  # it may yet be a number in a local spelling
        options = interpretations(str(cell).strip())
        return float(options.get(self.decimal) or next(iter(options.values()), math.nan))
