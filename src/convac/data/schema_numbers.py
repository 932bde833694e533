"""Columns of numbers and dates, cut into ordered levels."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convac.data.cells import fold

Floats = NDArray[np.float64]
ISO = "ISO8601"
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
_FAR = 20
"""A jump of this many interquartile ranges sets sentinels such as -99999 apart."""


@final
@dataclass(frozen=True)
class Numbers:
    """A column of numbers, or of dates as seconds since 1970. Each tuple has an entry per level.

    A level whose low equals its high is one exact value. New values take the nearest level.
    """

    name: str
    kind: str
    dtype: str
    lows: tuple[float, ...]
    highs: tuple[float, ...]
    means: tuple[float, ...]
    spreads: tuple[float, ...]
    outlying: tuple[bool, ...]
    whole: bool
    date_format: str
    gap_words: tuple[str, ...]
    """Words, such as "unknown", that stood among the numbers in training."""

    def __post_init__(self) -> None:
        sizes = set(map(len, (self.lows, self.highs, self.means, self.spreads, self.outlying)))
        if len(sizes) != 1 or not self.lows or list(self.cuts) != sorted(self.cuts):
            raise ValueError(f"the levels of column {self.name!r} are inconsistent")

    @classmethod
    def of(
        cls,
        name: str,
        dtype: str,
        values: Floats,
        bins: int,
        date_format: str = "",
        gap_words: tuple[str, ...] = (),
    ) -> "Numbers":
        """Cut the values, of which at least one is present, into about `bins` levels."""
        _refuse_infinity(name, values)
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        side = _outlying_side(distinct)
        opens = np.r_[True, _equal_count_cuts(counts, bins) | (np.diff(side) != 0)]
        first, level = np.flatnonzero(opens), opens.cumsum() - 1
        lows, highs = distinct[first], np.maximum.reduceat(distinct, first)
        share = counts / np.bincount(level, counts)[level]
        means = np.bincount(level, share * distinct).clip(lows, highs)
        unit = np.maximum(np.abs(lows), np.abs(highs)).clip(min=1)  # keeps squares finite
        deviation = distinct / unit[level] - (means / unit)[level]
        spreads = unit * np.sqrt(np.bincount(level, share * deviation**2))
        return cls(
            name=name,
            kind="date" if date_format else "number",
            dtype=dtype,
            lows=tuple(lows.tolist()),
            highs=tuple(highs.tolist()),
            means=tuple(means.tolist()),
            spreads=tuple(spreads.tolist()),
            outlying=tuple((side[first] != 0).tolist()),
            whole=bool((distinct == distinct.round()).all()),
            date_format=date_format,
            gap_words=gap_words,
        )

    @property
    def levels(self) -> int:
        return len(self.lows)

    @cached_property
    def cuts(self) -> tuple[float, ...]:
        """Where each level after the first begins."""
        pairs = zip(self.highs, self.lows[1:], strict=False)
        return tuple(max(high / 2 + low / 2, math.nextafter(high, low)) for high, low in pairs)

    def code(self, cell: Any) -> float:
        """Return the level of one cell that is not NaN."""
        value = self._value(cell)
        return value if math.isnan(value) else bisect_right(self.cuts, value)

    def encode(self, cells: "pd.Series[Any]") -> Floats:
        """Return the level of each cell, or NaN."""
        values = self.values(cells)
        return np.where(np.isnan(values), np.nan, np.searchsorted(self.cuts, values, "right"))

    def decode(self, codes: NDArray[Any]) -> "pd.Series[Any]":
        """Return the mean of each code's level, in the column's own type."""
        return self.typed(np.append(self.means, np.nan)[np.nan_to_num(codes, nan=-1).astype(int)])

    def values(self, cells: "pd.Series[Any]") -> Floats:
        """Return the cells as numbers, with NaN for a gap."""
        if cells.dtype.kind in ("M" if self.kind == "date" else "biufm"):
            values = plain_numbers(cells)
            _refuse_infinity(self.name, values)
            return values
        index, distinct = pd.factorize(cells)
        dates = read_dates(distinct, self.date_format) if self.kind == "date" else None
        if dates is None or np.isnan(dates).any():
            return np.array([*map(self._value, distinct.tolist()), np.nan])[index]
        return np.append(dates, np.nan)[index]

    def typed(self, values: Floats) -> "pd.Series[Any]":
        """Return numbers in the column's own type: the inverse of `values`."""
        numbers = pd.Series(values.round() if self.whole else values, name=self.name)
        if self.dtype.startswith("timedelta"):
            return pd.to_timedelta(numbers, unit="s").dt.as_unit(self.dtype[12:-1])  # type: ignore[arg-type]
        if self.kind == "number":
            is_integer = self.dtype.lower().startswith(("int", "uint"))
            if is_integer and numbers.hasnans:
                return numbers.astype("Int64")
            is_number = is_integer or self.dtype.lower().startswith(("float", "double"))
            return numbers.astype(pd.api.types.pandas_dtype(self.dtype)) if is_number else numbers
        dates = pd.to_datetime(numbers, unit="s")
        if all(low % 86400 == 0 for low in self.lows + self.highs):
            dates = dates.dt.round("D")
        if self.dtype.startswith("datetime"):
            dtype = pd.api.types.pandas_dtype(self.dtype)
            return dates.dt.tz_localize("UTC" if "," in self.dtype else None).astype(dtype)
        return (
            dates.astype("str") if self.date_format == ISO else dates.dt.strftime(self.date_format)
        )

    def _value(self, cell: Any) -> float:
        if self.kind == "date":
            formats = dict.fromkeys((self.date_format, ISO))
            readings = (read_dates(pd.Index([cell]), layout)[0] for layout in formats)
            value = next((float(date) for date in readings if not np.isnan(date)), None)
        else:
            value = read_number(cell)
        if value is None and fold(str(cell)) not in ("", *self.gap_words):
            raise ValueError(
                f"column {self.name!r} held {self.kind}s in training, and now holds {cell!r:.40}. "
                "Correct the cell, or leave it empty"
            )
        if value is not None and math.isinf(value):
            _refuse_infinity(self.name, np.array(value))
        return math.nan if value is None else value


def read_number(cell: Any) -> float | None:
    """Return the number that a cell is or spells, or None."""
    try:
        return None if isinstance(cell, str) and "_" in cell else float(cell)
    except (TypeError, ValueError):
        return pd.Timedelta(cell).total_seconds() if hasattr(cell, "total_seconds") else None


def read_dates(cells: "pd.Index[Any]", date_format: str) -> Floats:
    """Return seconds since 1970, with NaN for whatever is not a date in that format."""
    text = cells.astype("str").str.strip()
    return plain_numbers(
        pd.Series(pd.to_datetime(text, format=date_format, errors="coerce", utc=True))
    )


def plain_numbers(cells: "pd.Series[Any]") -> Floats:
    """Return a column of numbers, datetimes or durations as floats."""
    if cells.dtype.kind == "M":
        cells = pd.to_datetime(cells, utc=True) - _EPOCH
    if cells.dtype.kind == "m":
        cells = cells.dt.total_seconds()
    return cells.to_numpy(np.float64, na_value=np.nan)


def _refuse_infinity(name: str, values: Floats) -> None:
    if np.isinf(values).any():
        raise ValueError(f"column {name!r} holds infinity. Use NaN for a missing value")


def _equal_count_cuts(counts: NDArray[np.intp], bins: int) -> NDArray[np.bool_]:
    """Say between which distinct values to cut. A value that fills a bin has one to itself."""
    if len(counts) <= bins:
        return np.ones(len(counts) - 1, dtype=bool)
    # With the k largest counts in bins of their own, the rest share the other bins equally.
    largest = np.sort(counts)[: -bins - 1 : -1]
    sizes = (counts.sum() - largest.cumsum() + largest) / np.arange(bins, 0, -1)
    size = sizes[np.argmax(largest <= sizes)]
    mass, alone = np.minimum(counts, size), counts >= size
    cuts: NDArray[np.bool_] = np.diff((mass.cumsum() - mass / 2) // size) > 0
    cuts |= alone[1:] | alone[:-1]
    return cuts


def _outlying_side(distinct: Floats) -> NDArray[np.int64]:
    """Return -1 or 1 for the values beyond a far jump below or above the bulk, and 0 for it."""
    low, high = np.quantile(distinct / 2, [0.25, 0.75], method="nearest")
    jumps = np.r_[0, (np.diff(distinct / 2) / _FAR > high - low).cumsum()] * (high > low)
    side: NDArray[np.int64] = np.sign(jumps - jumps[len(distinct) // 2])
    return side
