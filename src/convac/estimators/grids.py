"""Tables and images in the one form that density estimators read: a row of levels per sample.

A sample's *values* are its numbers themselves, and the levels of its categories.
"""

import dataclasses
import math
import warnings
from collections.abc import Iterator
from typing import Any, final

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convac.data.schema import Samples
from convac.data.schema_categories import Categories, Unread, category_key
from convac.data.schema_images import ImageSchema
from convac.data.schema_kinds import Column
from convac.data.schema_numbers import Floats, Numbers
from convac.data.schema_table import TableSchema, find_columns

Codes = NDArray[np.float32]
_SAMPLED_PIXELS = 2**22
_NUMERIC = ("int", "uint", "float", "double")


@final
class TableGrid:
    """Each leaf is one column."""

    channels = 1

    def __init__(self, schema: TableSchema) -> None:
        self.schema = schema
        self.shape, self.levels = schema.shape, schema.levels
        self.columns = [(column, slice(at, at + 1)) for at, column in enumerate(schema.used)]

    def codes(self, X: Samples) -> Codes:
        return self.schema.encode(X)

    def numbers(self, X: Samples) -> Iterator[tuple[Numbers, slice, Floats]]:
        """Yield each column of numbers with its place among the codes, and its (rows, 1) values."""
        table = self.schema.select(X)
        for (column, place), (_, cells) in zip(self.columns, table.items(), strict=True):
            if isinstance(column, Numbers):
                yield column, place, column.values(cells)[:, None]

    def mask(self, X: Samples, given: Any) -> NDArray[np.bool_]:
        """Return which leaves are among some columns of `X`: names, positions or a mask."""
        labels = pd.DataFrame(X, copy=False).columns
        chosen = np.atleast_1d(np.array(given, dtype=object))
        if len(chosen) == len(labels) and all(isinstance(b, bool | np.bool_) for b in chosen):
            chosen = labels.to_numpy()[chosen.astype(bool)]
        found = find_columns([*map(str, chosen)], labels.tolist())
        if -1 in found:
            raise ValueError(f"given names {chosen[found.index(-1)]!r}, which is not a column")
        return np.isin(self.schema.positions(X), found)

    def samples(self, values: Floats) -> Samples:
        """Return (rows, leaves) values as a table of the kind that was fitted."""
        parts = [
            _typed(column, self._values_at(at, values))
            for at, column in enumerate(self.schema.columns)
        ]
        table = pd.concat(parts, axis=1, ignore_index=not self.schema.named)
        return table if self.schema.named else table.to_numpy()

    def filled(self, X: Samples, values: Floats) -> Samples:
        """Return a copy of `X` with `values` in its gaps."""
        table = pd.DataFrame(X, copy=False)
        parts = [cells for _, cells in table.items()]
        unknown = []
        for at, position in self._positions(X):
            column, cells = self.schema.columns[at], parts[position]
            if not (gaps := _gaps(cells)).any():
                continue
            if not isinstance(column, Unread):
                parts[position] = _filled(column, cells, gaps, self._values_at(at, values)[gaps])
            elif column.kind != "ignore":
                unknown.append(column.name)
        if unknown:
            warnings.warn(
                f"The gaps in {', '.join(map(repr, unknown)):.200} stay empty: in training, such "
                "a column was empty or hardly repeated itself.",
                stacklevel=4,
            )
        result = pd.concat(parts, axis=1).set_axis(table.columns, axis=1)
        return result if isinstance(X, pd.DataFrame) else result.to_numpy(copy=True)

    def spread(self, X: Samples, values: Floats) -> Samples:
        """Lay (rows, leaves) figures out over the gaps of `X`: 0 elsewhere, NaN if not modelled."""
        table = pd.DataFrame(X, copy=False)
        gaps = np.stack([_gaps(cells) for _, cells in table.items()], 1)
        figures = np.full(table.shape, np.nan)
        for at, position in self._positions(X):
            if not isinstance(self.schema.columns[at], Unread):
                is_leaf = at in self.schema.leaves
                figures[:, position] = values[:, self.schema.leaves.index(at)] if is_leaf else 0
        figures[~gaps] = 0
        return pd.DataFrame(figures, X.index, X.columns) if isinstance(X, pd.DataFrame) else figures

    def _positions(self, X: Samples) -> list[tuple[int, int]]:
        """Return the position of each fitted column that `X` has: in the schema, and in `X`."""
        names = [column.name for column in self.schema.columns]
        labels = X.columns.tolist() if isinstance(X, pd.DataFrame) else []
        by_name = self.schema.named and any(isinstance(label, str) for label in labels)
        found = find_columns(names, labels, names) if by_name else range(len(names))
        return [(at, position) for at, position in enumerate(found) if position >= 0]

    def _values_at(self, at: int, values: Floats) -> Floats:
        """Return one column's values. A column that is not a leaf has only one."""
        column = self.schema.columns[at]
        if at in self.schema.leaves:
            return values[:, self.schema.leaves.index(at)]
        return np.full(len(values), column.means[0] if isinstance(column, Numbers) else 0.0)


@final
class ImageGrid:
    """Each leaf is one pixel. All pixels and channels share the levels of one column."""

    def __init__(self, schema: ImageSchema, pixel: Numbers) -> None:
        self.schema, self.pixel = schema, pixel
        self.shape, self.channels = schema.image, schema.channels
        self.levels = [pixel.levels] * math.prod(schema.image)
        self.columns: list[tuple[Column, slice]] = [(pixel, slice(None))]

    @classmethod
    def of(cls, schema: ImageSchema, X: NDArray[Any], bins: int) -> "ImageGrid":
        some = schema.pixels(X)[:: 1 + X.size // _SAMPLED_PIXELS]
        values = np.append(some.astype(np.float64), [schema.low, schema.high])
        return cls(schema, Numbers.of("pixel", schema.dtype, values, bins))

    def codes(self, X: Samples) -> Codes:
        pixels = self._flat(X)
        codes = np.empty(pixels.shape, np.float32)
        step = 1 + _SAMPLED_PIXELS // pixels.shape[1]
        for rows in (slice(at, at + step) for at in range(0, len(codes), step)):
            codes[rows] = np.searchsorted(self.pixel.cuts, pixels[rows], "right")
        codes[np.isnan(pixels)] = np.nan
        return codes

    def numbers(self, X: Samples) -> Iterator[tuple[Numbers, slice, NDArray[Any]]]:
        yield self.pixel, slice(None), self._flat(X)

    def mask(self, X: Samples, given: Any) -> NDArray[np.bool_]:
        mask = np.asarray(given)
        if mask.dtype != bool or mask.shape not in (self.shape, X.shape[1:]):
            raise ValueError(
                f"given needs a boolean mask of shape {self.shape}, "
                f"not {mask.dtype} of shape {mask.shape}"
            )
        return np.broadcast_to(mask.reshape(*self.shape, -1), self.schema.shape).flatten()

    def samples(self, values: Floats) -> Samples:
        shape = self.schema.shape if self.schema.channel_axis else self.schema.image
        return self._rounded(values).reshape(len(values), *shape).astype(self.schema.dtype)

    def filled(self, X: Samples, values: Floats) -> Samples:
        result, gaps = np.array(X), np.isnan(self._flat(X))
        result[gaps.reshape(result.shape)] = self._rounded(values[gaps])
        return result

    def spread(self, X: Samples, values: Floats) -> Samples:
        return np.where(np.isnan(self._flat(X)), values, 0.0).reshape(X.shape)

    def _flat(self, X: Samples) -> NDArray[Any]:
        return self.schema.pixels(X).reshape(len(X), math.prod(self.schema.shape))

    def _rounded(self, values: Floats) -> Floats:
        return values.round() if self.pixel.whole else values


Grid = TableGrid | ImageGrid


def _typed(column: Column, values: Floats) -> "pd.Series[Any]":
    return column.typed(values) if isinstance(column, Numbers) else column.decode(values)


def _gaps(cells: "pd.Series[Any]") -> NDArray[np.bool_]:
    gaps = cells.isna()
    if cells.dtype.kind in "OU":
        gaps |= cells.astype("str").str.strip() == ""
    return gaps.to_numpy(bool)


def _filled(
    column: Numbers | Categories, cells: "pd.Series[Any]", gaps: NDArray[np.bool_], values: Floats
) -> "pd.Series[Any]":
    """Put values in a column's gaps, in the type that the column came in."""
    is_text = cells.dtype != object and pd.api.types.is_string_dtype(cells.dtype)
    if gaps.all() and not is_text and not isinstance(cells.dtype, pd.CategoricalDtype):
        # Such a column's type is an accident: pandas reads empty text as floats.
        holds_numbers = cells.dtype.kind == "f" and column.dtype.lower().startswith(_NUMERIC)
        fills = _typed(column, values).set_axis(cells.index)
        return fills.astype(cells.dtype) if holds_numbers else fills
    if isinstance(column, Categories):
        fills = pd.Series(column.categories, dtype=object).iloc[values.astype(int)]
        if cells.dtype.kind in "biuf":
            fills = pd.to_numeric(fills.map(category_key), errors="coerce")
            if fills.hasnans:
                raise ValueError(
                    f"column {column.name!r} held text in training and now holds {cells.dtype}, "
                    "which has no room for it. Read the column as text"
                )
    elif is_text and column.kind == "number":
        fills = pd.Series(_spelled(column, values))
    else:
        dtype = column.dtype if cells.dtype == object else str(cells.dtype)
        whole = column.whole or cells.dtype.kind in "biu"
        fills = dataclasses.replace(column, dtype=dtype, whole=whole).typed(values)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.cat.add_categories(pd.Index(fills.unique()).difference(cells.cat.categories))
    result = cells.copy()
    result.iloc[np.flatnonzero(gaps)] = fills.astype(cells.dtype).array
    return result


def _spelled(column: Numbers, values: Floats) -> list[str]:
    """Write numbers with as many decimals as the column had in training."""
    known = column.lows + column.highs
    places = next((n for n in range(16) if all(round(x, n) == x for x in known)), None)
    return [repr(x) if places is None else f"{x + 0:.{places}f}" for x in values.tolist()]
