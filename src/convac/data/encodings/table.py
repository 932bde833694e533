"""The encoding of a table: which columns a model reads, and where a caller's table has them."""

import dataclasses
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import numpy as np
import pandas as pd

from convac.aliases import Floats, Inputs, Mask
from convac.data.columns.column import NOT_KNOWN, Cells, Column, Unread
from convac.data.columns.infer import TYPES, infer_column
from convac.data.columns.number_text import Spelling
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Encoding, Readings, Samples, as_samples, records_of
from convac.data.encodings.number_block import NumberBlock
from convac.data.names import find_columns, fold_name, listed
from convac.structure.checks import integer, one_of
from convac.structure.regions import Indices

MAX_BINS = 4096
_ALL_LEVELS, _NAMED_CATEGORIES = 2**14, (32, 1024)
"""The columns share so many levels, which leaves each a number of categories in this range. All
leaves' tables are as long as the longest, so a wide table affords fewer."""
_LOOPED_ROWS = 64
"""Up to here, a loop over the cells beats the fixed cost of each pandas call."""
_LOOPED_CELLS = 300
"""And up to here, it beats reading the numbers as one block."""
CODES = 1 - 10.0 ** np.arange(2, 10)
"""In a column that was never negative, -99, -999 and so on stand for a gap and for no trend."""


@final
@dataclass(frozen=True, repr=False)
class TableEncoding(Encoding):
    """All columns of the training table, and the positions of those that are leaves."""

    columns: tuple[Column, ...]
    leaves: tuple[int, ...]
    labels: tuple[Any, ...]
    """The columns' labels. An array has none, and its columns match by position."""
    sample_shape: tuple[int, ...]
    extrapolates: bool = False
    """Whether a far number is read all the same, up to its column's `horizon`."""

    def __post_init__(self) -> None:
        count, places = len(self.columns), set(self.leaves)
        fits = len(self.labels) in (0, count) and math.prod(self.sample_shape) == count
        if not (fits and len(places) == len(self.leaves) and set() < places <= set(range(count))):
            raise ValueError("the columns of its table are inconsistent")

    @classmethod
    def of(cls, X: Samples, bins: int, types: Mapping[Any, str], in_order: bool) -> "TableEncoding":
        """Infer the encoding; `infer_encoding` describes the arguments."""
        table = _as_frame(X)
        names = [str(name) for name in table.columns]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"two columns are named {repeated[0]!r}. Rename or drop one")
        declared, bins = _by_position(types, names), integer("bins", bins, least=2, most=MAX_BINS)
        most = int(np.clip(_ALL_LEVELS // len(names), *_NAMED_CATEGORIES))
        spelling = Spelling("." if any(dtype.kind == "f" for dtype in table.dtypes) else None)
        if all(dtype.kind in "iuf" for dtype in table.dtypes) and _only_counts(table):
            declared = dict.fromkeys(range(len(names)), "number") | declared
        columns = tuple(
            infer_column(names[at], cells, declared.get(at), bins, most, spelling)
            for at, (_, cells) in enumerate(table.items())
        )
        leaves, labels = list(range(len(names))), list[Any](table.columns)
        if labels == leaves:
            labels = []
        elif not in_order:
            leaves.sort(key=lambda at: (fold_name(names[at]), names[at]))
        return cls(columns, tuple(leaves), tuple(labels), X.shape[1:])

    @cached_property
    def used(self) -> tuple[Column, ...]:
        """The column of each leaf."""
        return tuple(self.columns[at] for at in self.leaves)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def needed(self) -> list[str]:
        """The name of each leaf's column."""
        return [column.name for column in self.used]

    @cached_property
    def never_negative(self) -> Mask:
        return np.array([isinstance(each, Numbers) and each.lows[0] >= 0 for each in self.used])

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.leaves),)

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return (len(self.columns),)

    @cached_property
    def parts(self) -> Sequence[tuple[Column, slice]]:
        return [(column, slice(leaf, leaf + 1)) for leaf, column in enumerate(self.used)]

    @property
    def levels(self) -> list[int]:
        return [column.levels for column in self.used]

    def narrowed(self, keep: Mask) -> "TableEncoding":
        """Return the encoding with only the leaves that a mask keeps."""
        return dataclasses.replace(self, leaves=tuple(np.array(self.leaves)[keep].tolist()))

    def accept(self, X: Any) -> Samples:
        samples = as_samples(X)
        self._places(samples)
        return samples

    def read(self, X: Any, hidden: Mask | None = None, not_known: float = np.nan) -> Readings:
        samples = as_samples(X)
        places = self._places(samples)[list(self.leaves)]
        inputs = np.full((len(samples), len(places)), NOT_KNOWN, np.float32)
        values, (supplied,) = np.empty(inputs.shape), np.nonzero(places >= 0)
        readings, others = Readings(inputs, values), supplied
        if inputs.size > _LOOPED_CELLS and self._read_block(samples, places, readings):
            others = np.setdiff1d(supplied, self._block.leaves, assume_unique=True)
        if len(others):
            read = self._read_cells if len(samples) <= _LOOPED_ROWS else self._read_columns
            read(samples, places, others, readings)
        if self.extrapolates:
            self._extrapolate(inputs, values, places >= 0)
        unusable, records = inputs == NOT_KNOWN, records_of(X)
        if unusable.any():
            self._warn_of_lacking(table := _as_frame(samples), places, are_dicts=bool(records))
            self._warn_of_unseen(table, places, unusable)
        if records and len(supplied):
            labels = _as_frame(samples).columns[places[supplied]]
            unusable[:, supplied] |= [[label not in row for label in labels] for row in records]
        if hidden is not None:
            unusable |= hidden[:, self.leaves]
        inputs[unusable], values[unusable] = not_known, np.nan
        return readings

    def score(self, X: Any, hidden: Mask | None) -> tuple[Readings, Floats]:
        table = _as_frame(samples := as_samples(X))
        places, within = self._places(samples), np.zeros(len(table))
        levels, values = np.full((2, len(table), len(places)), np.nan)
        for at in np.flatnonzero(places >= 0).tolist():
            own = self.columns[at].values(table.iloc[:, places[at]])
            own = own if hidden is None else np.where(hidden[:, at], np.nan, own)
            levels[:, at], logs = self.columns[at].score(own)
            values[:, at], within = np.where(np.isnan(levels[:, at]), np.nan, own), within + logs
        self._warn_of_lacking(table, places[list(self.leaves)], are_dicts=bool(records_of(X)))
        return Readings(levels[:, self.leaves].astype(np.float32), values[:, self.leaves]), within

    def cells(self, X: Any) -> tuple[Readings, Floats]:
        readings = self.score(X, None)[0]
        values = readings.values.copy()
        for at, cells in self.select(X):
            if at in self.leaf_of and self.columns[at].kind == "category":
                values[:, self.leaf_of[at]] = self.columns[at].values(cells)
        return readings, values

    def given(self, X: Any, given: Any) -> Mask:
        labels = _as_frame(samples := as_samples(X)).columns.tolist()
        chosen = list(np.ravel(given) if isinstance(given, np.ndarray | str | int) else given)
        if len(chosen) == len(labels) and all(isinstance(b, bool | np.bool_) for b in chosen):
            chosen = [label for label, is_given in zip(labels, chosen, strict=True) if is_given]
        found = find_columns([*map(str, chosen)], labels)
        if -1 in found:
            raise ValueError(
                f"given names {listed([chosen[found.index(-1)]])}, which is not a column"
            )
        return np.isin(self._places(samples), found)

    def decode(self, values: Floats) -> Samples:
        parts = [each.decode(self._column_of(values, at)) for at, each in enumerate(self.columns)]
        table: pd.DataFrame = pd.concat(parts, axis=1, ignore_index=True)
        if self.labels:
            return table.set_axis(pd.Index(list(self.labels)), axis=1)
        return table.to_numpy().reshape(len(values), *self.sample_shape)

    def fill(self, X: Any, values: Floats) -> Samples:
        table = self._with_needed(samples := as_samples(X))
        parts, unfilled = [cells for _, cells in table.items()], {}
        for at, place, gaps in self._gaps(table):
            if not isinstance(column := self.columns[at], Unread):
                parts[place] = column.fill(parts[place], gaps, self._column_of(values, at)[gaps])
            elif column.kind != "ignore":
                unfilled[column.name] = gaps.sum()
        if unfilled:
            warnings.warn(
                f"The gaps in {listed([*unfilled])} stay empty, {sum(unfilled.values()):,} in all: "
                "in training, such a column was empty or hardly repeated itself.",
                stacklevel=4,
            )
        return _like(samples, pd.concat(parts, axis=1).set_axis(table.columns, axis=1))

    def laid_out(self, X: Any, figures: Floats, unmodelled: float = 0.0) -> Samples:
        table = self._with_needed(samples := as_samples(X))
        result, places = np.where(table.isna(), unmodelled, 0.0), self._places(table)
        for at in np.flatnonzero(places >= 0).tolist():
            if not isinstance(self.columns[at], Unread):
                own = figures[:, self.leaf_of[at]] if at in self.leaf_of else 0.0
                result[:, places[at]] = np.where(np.isnan(own), 0, own)
        return _like(samples, pd.DataFrame(result, table.index, table.columns))

    def position(self, label: Any) -> int:
        """Return where a column that the user names stood in training."""
        (at,) = find_columns([str(label)], self.names)
        if at < 0:
            raise ValueError(f"{label!r:.60} is not a column. The model has {listed(self.names)}")
        return at

    def select(self, X: Any) -> Iterator[tuple[int, Cells]]:
        """Yield the position of each fitted column that `X` has, with its cells."""
        table = _as_frame(samples := as_samples(X))
        places = enumerate(self._places(samples).tolist())
        return ((at, table.iloc[:, place]) for at, place in places if place >= 0)

    def __repr__(self) -> str:
        kinds = Counter(column.kind for column in self.used)
        kinds["unused"] = len(self.columns) - len(self.leaves)
        shown = ", ".join(f"{count} {kind}" for kind, count in kinds.items() if count)
        return f"TableEncoding({len(self.columns)} columns: {shown})"

    @cached_property
    def leaf_of(self) -> dict[int, int]:
        return {at: leaf for leaf, at in enumerate(self.leaves)}

    @cached_property
    def _block(self) -> NumberBlock:
        return NumberBlock(self.used)

    def _read_block(self, X: Samples, places: Indices, into: Readings) -> bool:
        """Read all plain numbers at once. Return whether `X` allowed that."""
        if (numbers := self._plain_numbers(X, places)) is None:
            return False
        block = self._block.leaves
        own: Any = slice(None) if len(block) == len(places) else block  # a slice is faster
        into.values[:, own], into.inputs[:, own] = numbers, self._block.levels_of(numbers)
        return True

    def _read_cells(self, X: Samples, places: Indices, leaves: Indices, into: Readings) -> None:
        columns, cells = (
            [self.used[leaf] for leaf in leaves.tolist()],
            _objects(X)[:, places[leaves]],
        )
        for row, (own, gaps) in enumerate(
            zip(cells.tolist(), pd.isna(cells).tolist(), strict=True)
        ):
            triples = zip(columns, own, gaps, strict=True)
            found = [math.nan if gap else column.value(cell) for column, cell, gap in triples]
            into.values[row, leaves] = found
            into.inputs[row, leaves] = [c.level(at) for c, at in zip(columns, found, strict=True)]

    def _read_columns(self, X: Samples, places: Indices, leaves: Indices, into: Readings) -> None:
        table = _as_frame(X)
        for leaf in leaves.tolist():
            into.values[:, leaf] = own = self.used[leaf].values(table.iloc[:, places[leaf]])
            into.inputs[:, leaf] = self.used[leaf].levels_of(own)

    def _plain_numbers(self, X: Samples, places: Indices) -> Floats | None:
        """Return the block's values, if all its columns are supplied as numbers that are finite."""
        if not len(own := places[self._block.leaves]) or own.min() < 0:
            return None
        if isinstance(X, pd.DataFrame):
            if any(dtype.kind not in "biuf" for dtype in set(X.dtypes.to_numpy()[own])):
                return None
            numbers = X.take(own, axis=1).to_numpy(np.float64, na_value=np.nan)
        elif X.dtype.kind in "biuf":
            numbers = X.reshape(len(X), -1).take(own, 1).astype(np.float64, copy=False)
        else:
            return None
        return None if np.isinf(numbers).any() else numbers

    def _column_of(self, values: Floats, at: int) -> Floats:
        """Return one column's values. A column that is not a leaf has only one."""
        if at in self.leaf_of:
            return values[:, self.leaf_of[at]]
        return self.columns[at].values_in(np.zeros(len(values), np.int64), None)

    def _places(self, X: Samples) -> Indices:
        """Return where `X` has each fitted column, or -1: by label if both have labels."""
        in_order = np.arange(len(self.columns))
        if isinstance(X, pd.DataFrame):
            if (labels := list[Any](X.columns.tolist())) == list(self.labels) and labels:
                return in_order
            found = np.array(find_columns(self.names, labels, self.names))
            if (found >= 0).all() or (self.labels and not labels):
                return found
            if self.labels and labels != list(range(len(labels))):
                if (found < 0).all():
                    raise ValueError(
                        f"the data has none of the model's columns, {listed(self.names, 5)}. "
                        f"It has {listed(labels, 5)}"
                    )
                return found
        if X.shape[1:] not in (self.cell_shape, self.sample_shape):
            raise ValueError(
                f"X has {' x '.join(map(str, X.shape[1:]))} features, but convac is expecting "
                f"{' x '.join(map(str, self.sample_shape))} features as input"
            )
        return in_order

    def _with_needed(self, X: Samples) -> pd.DataFrame:
        """Return the table with an empty column for each leaf that it lacks."""
        table, places = _as_frame(X), self._places(X)
        lacking = [self.labels[at] for at in sorted(self.leaves) if places[at] < 0]
        empty = pd.DataFrame(None, table.index, pd.Index(lacking), dtype=object)
        return pd.concat([table, empty], axis=1) if lacking else table

    def _gaps(self, table: pd.DataFrame) -> Iterator[tuple[int, int, Mask]]:
        """Yield each fitted column that has gaps: its position here and in the table, and those."""
        for at, place in enumerate(self._places(table).tolist()):
            if place >= 0 and (gaps := self.columns[at].gaps(table.iloc[:, place])).any():
                yield at, place, gaps

    def _extrapolate(self, inputs: Inputs, values: Floats, is_supplied: Mask) -> None:
        """Give the far numbers within their horizon a level, and take that of any code away."""
        is_code = np.isin(values, CODES) & self.never_negative
        far, names = (inputs == NOT_KNOWN) & is_supplied & ~is_code, []
        inputs[is_code] = NOT_KNOWN
        for leaf in np.flatnonzero(far.any(0)).tolist():
            if isinstance(column := self.used[leaf], Numbers):
                (least, most), own = column.horizon, values[:, leaf]
                rows = far[:, leaf] & (own > least) & (own < most)
                inputs[rows, leaf] = column.score(own[rows])[0]
                names += [column.name] * bool(rows.any())
        if names:
            warnings.warn(
                f"Far outside the training range, so extrapolated: {listed(names)}.", stacklevel=5
            )

    def _warn_of_lacking(self, table: pd.DataFrame, places: Indices, are_dicts: bool) -> None:
        lacking = [name for name, place in zip(self.needed, places, strict=True) if place < 0]
        # A dict may leave columns out, but a key that the model does not know may be a slip.
        if lacking and (not are_dicts or (self._places(table) >= 0).sum() < table.shape[1]):
            warnings.warn(f"Not supplied, so integrated out: {listed(lacking)}.", stacklevel=5)

    def _warn_of_unseen(self, table: pd.DataFrame, places: Indices, unseen: Mask) -> None:
        for leaf in np.flatnonzero(unseen.any(0) & (places >= 0)):
            values = table.iloc[unseen[:, leaf], places[leaf]].drop_duplicates().tolist()
            far = "" if self.used[leaf].kind == "category" else ", nor anything near"
            warnings.warn(
                f"Column {self.needed[leaf]!r} holds {listed(values, 3)}, not seen in training"
                f"{far}: integrated out.",
                stacklevel=5,
            )


def _as_frame(X: Samples) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    return pd.DataFrame(X.reshape(len(X), math.prod(X.shape[1:])), copy=False)


def _like(X: Samples, table: pd.DataFrame) -> Samples:
    return table if isinstance(X, pd.DataFrame) else table.to_numpy(copy=True).reshape(X.shape)


def _objects(X: Samples) -> Any:
    """Return the cells as a (rows, columns) array that keeps each one's type."""
    if not isinstance(X, pd.DataFrame) and X.dtype.kind not in "mM":
        return X.reshape(len(X), math.prod(X.shape[1:]))
    X = _as_frame(X)
    # Taking one row is several times faster, but as floats it would round large integers.
    if len(X) == 1 and (row := X.iloc[0]).dtype.kind != "f":
        return row.to_numpy(object)[None]
    return X.to_numpy(object)


def _only_counts(table: pd.DataFrame) -> bool:
    """Whether every column rises in even steps, as in a toy: there is nothing else to learn."""
    return all(
        len(set(np.diff(np.sort(cells.to_numpy(float, na_value=np.nan))))) == 1
        for _, cells in table.items()
    )


def _by_position(types: Mapping[Any, str], names: list[str]) -> dict[int, str]:
    if not isinstance(types, Mapping):
        raise ValueError(f"types maps columns to kinds, as in {{'zip': 'category'}}, not {types!r}")
    declared = {}
    for (key, kind), at in zip(types.items(), find_columns([*map(str, types)], names), strict=True):
        if "%" not in str(kind):
            one_of(f"the type of column {key!r}", kind, (*TYPES, "%d/%m/%Y"))
        if at < 0 and not (str(key).isdigit() and int(key) < len(names)):
            raise ValueError(f"types names column {key!r}, but the table has {listed(names, 5)}")
        declared[int(key) if at < 0 else at] = kind
    return declared
