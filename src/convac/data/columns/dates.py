"""Dates and durations as seconds, and the layouts in which text spells dates."""

import re
import warnings
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, final

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from convac.aliases import Floats
from convac.data.columns.column import Cells
from convac.data.columns.dtypes import cast, is_textual
from convac.data.columns.notation import Notation, examples

ISO = "ISO8601"
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
_UNITS = (86400.0, 3600.0, 60.0, 1.0, 1e-3, 1e-6)
_OFFSET = re.compile(r":\d\d(?:\.\d+)? ?(Z|[+-]\d\d(?::?\d\d)?)$")
_SHORT_YEAR = re.compile(r"^(\d\d?([/-])\d\d?\2|\d\d\.\d\d\.|\d\d?[ -][A-Za-z]+[ -])(\d\d)\b")
_GUESSES = 8
"""So many cells are asked for a layout: one alone may fit several, as "25 May 2024" does."""


def precision_of(seconds: Floats) -> float:
    """Return the largest unit of time, in seconds, that all these are multiples of."""
    ticks = np.round(seconds[np.isfinite(seconds)] * 1e6)
    return next(unit for unit in _UNITS if not (ticks % round(unit * 1e6)).any())


def _durations(seconds: Floats) -> Cells:
    ticks = np.nan_to_num(seconds * 1e6).round().astype("m8[us]")
    return pd.Series(ticks).mask(np.isnan(seconds))


@final
@dataclass(frozen=True)
class DurationNotation(Notation):
    """Timedeltas, or text as pandas writes them, in multiples of `precision` seconds."""

    precision: float = 1.0

    def read(self, cells: Cells) -> Floats:
        if cells.dtype.kind != "m":  # a bare number would be taken for nanoseconds
            text = cells.astype("str")
            cells = pd.to_timedelta(text.where(text.str.contains("[:a-z]")), errors="coerce")
        return np.array(cells.dt.total_seconds().to_numpy(np.float64, na_value=np.nan), np.float64)

    def write(self, values: Floats, dtype: str) -> Cells:
        durations = _durations((values / self.precision).round() * self.precision)
        return cast(
            durations.map(str, na_action="ignore") if is_textual(dtype) else durations, dtype
        )

    def step(self, values: Floats) -> float:
        return self.precision


@final
@dataclass(frozen=True)
class DateNotation(Notation):
    """Dates and times of any type, as seconds since 1970 in UTC."""

    kind: ClassVar[str] = "date"
    layout: str = ISO
    """How text spells them, for `strftime`. Text in ISO 8601 is always read."""
    offset: str = ""
    """Their offset from UTC, as text spells it."""
    precision: float = 1.0
    """The seconds that their local times are multiples of."""

    def read(self, cells: Cells) -> Floats:
        if cells.dtype.kind == "M":
            return _seconds(pd.to_datetime(cells, utc=True))
        index, texts = _texts(cells)
        values = _parsed(texts, self.layout)
        if self.layout != ISO and (unread := np.isnan(values)).any():
            values[unread] = _parsed(texts[unread].where(texts.str.contains("-")), ISO)
        return np.asarray(np.append(values, np.nan)[index])

    def write(self, values: Floats, dtype: str) -> Cells:
        zone = self._zone(dtype)
        local = self._local(values, zone).dt.round(pd.Timedelta(seconds=self.precision))
        if dtype.startswith("period"):
            return pd.Series(local.dt.to_period(dtype[7:-1]))
        if dtype in ("object[date]", "object[time]") or dtype.startswith(("date32", "time64")):
            return cast(local.dt.date if "date" in dtype else local.dt.time, dtype)
        if is_textual(dtype) or re.match("(?i)u?int|float|double|object.(int|float)", dtype):
            daily = self.precision >= _UNITS[0] and not self.offset
            iso = "%Y-%m-%d" + " %H:%M:%S" * (not daily) + ".%f" * (self.precision < 1) + "%z"
            layout = (iso if self.layout == ISO else self.layout).replace("%z", self.offset)
            text = local.dt.strftime(layout)
            if self.precision >= 1e-3:
                text = text.str.replace(r"(:\d\d\.\d{3})000", r"\1", regex=True)
            return cast(text if is_textual(dtype) else pd.to_numeric(text), dtype)
        early = np.zeros(len(local), bool)
        return cast(local.dt.tz_localize(zone, ambiguous=early, nonexistent="shift_forward"), dtype)

    def step(self, values: Floats) -> float:
        return precision_of(values)

    def like(self, cells: Cells) -> Self:
        """Take a layout that spells these texts, and reads them as this one does."""
        if not (texts := examples(cells)):
            return self
        sample = pd.Series(texts, dtype="str")
        values, layouts = self.read(sample), _layouts(texts)
        layouts.sort(key=lambda each: each != self.layout)
        same = (each for each in layouts if np.array_equal(_parsed(sample, each), values, True))
        return replace(self, layout=next(same, self.layout), offset=_usual_offset(texts))

    def with_precision_of(self, values: Floats, dtype: str) -> Self:
        local = self._local(values, self._zone(dtype)).dt.tz_localize("UTC")
        return replace(self, precision=precision_of(_seconds(local)))

    def _zone(self, dtype: str) -> Any:
        if zone := re.search(r", (?:tz=)?(.+?)\]", dtype):
            return zone[1]
        return pd.Timestamp(f"2000-01-01T00:00{self.offset}").tz

    @staticmethod
    def _local(values: Floats, zone: Any) -> Cells:
        return (_durations(values) + _EPOCH).dt.tz_convert(zone or "UTC").dt.tz_localize(None)


def date_notations(cells: Cells, declared: str | None) -> dict[DateNotation, Floats]:
    """Return the different readings of cells as dates that fit the most of them, with their values.

    `declared` is None, "date", or a layout. Bare digits are dates only if declared.
    """
    index, texts = _texts(cells)
    sample = examples(texts)
    if declared and "%" in declared:
        layouts = [declared]
    else:
        guessed = _layouts(
            [text for text in sample if declared or re.search(r"[^\d.]|\..*\.", text)]
        )
        layouts = [*guessed, ISO] if any(each.startswith("%Y-%m") for each in guessed) else guessed
    found: dict[DateNotation, Floats] = {}
    parsed = [(layout, _parsed(texts, layout)) for layout in layouts]
    fewest = min((np.isnan(values).sum() for _, values in parsed), default=0)
    for layout, values in parsed:
        is_new = not any(np.array_equal(values, other, True) for other in found.values())
        if np.isnan(values).sum() == fewest and is_new:
            found[DateNotation(layout, _usual_offset(sample))] = values
    return {notation: np.append(values, np.nan)[index] for notation, values in found.items()}


def _layouts(texts: list[str]) -> list[str]:
    """Return the layouts with a year, or of a time of day, that some of the texts may be in."""
    found = set()
    for text in texts[:: len(texts) // _GUESSES + 1]:
        if clock := re.fullmatch(r"\d\d:\d\d(:\d\d)?", text):
            found.add("%H:%M:%S" if clock[1] else "%H:%M")
        full, is_short = _SHORT_YEAR.subn(r"\g<1>20\3", text)
        with warnings.catch_warnings(action="ignore"):  # pandas warns of a guess against `dayfirst`
            guesses = {guess_datetime_format(full, dayfirst=order) or "" for order in (False, True)}
        guesses = {each for each in guesses if "%Y" in each and not re.match(r"%Y\W?%d", each)}
        found |= {each.replace("%Y", "%y") if is_short else each for each in guesses}
    return sorted(found | {each.replace("%B", "%b") for each in found}, key=str.swapcase)


def _usual_offset(texts: list[str]) -> str:
    found = Counter(match[1] if (match := _OFFSET.search(text)) else "" for text in texts)
    return max(sorted(found), key=found.__getitem__, default="")


def _texts(cells: Cells) -> tuple[Any, Cells]:
    """Return each cell's place among the distinct ones, and those as text."""
    index, distinct = pd.factorize(cells)
    starts = (getattr(cell, "start_time", cell) for cell in distinct.tolist())  # of a period
    texts = [f"{cell:.0f}" if isinstance(cell, float) else str(cell).strip() for cell in starts]
    return index, pd.Series(texts, dtype="str")


def _parsed(texts: Cells, layout: str) -> Floats:
    dated = texts.where(texts.str.contains(r"\d"))  # pandas would read "now" and "today"
    return _seconds(pd.to_datetime(dated, format=layout, errors="coerce", utc=True))


def _seconds(stamps: Cells) -> Floats:
    return DurationNotation().read(stamps - _EPOCH)
