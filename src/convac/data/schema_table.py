"""The schema of a table: which columns a model reads, and the level of each cell."""

import dataclasses
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convac.data.cells import fold_name
from convac.data.schema_categories import UNSEEN, Categories, Unread
from convac.data.schema_json import from_json
from convac.data.schema_kinds import TYPES, Column, infer_column
from convac.data.schema_numbers import Numbers
from convac.structure.checks import integer, one_of

Table = pd.DataFrame | NDArray[Any]
_KINDS: dict[str, type[Column]] = {
    **dict.fromkeys(("number", "date"), Numbers),
    **dict.fromkeys(("identifier", "empty", "ignore"), Unread),
    "category": Categories,
}
_FEW_ROWS = 64
"""Up to here, a loop over the cells beats the fixed cost of each pandas call."""


@final
@dataclass(frozen=True, repr=False)
class TableSchema:
    """All columns of the training table, and the positions of those that are leaves."""

    columns: tuple[Column, ...]
    leaves: tuple[int, ...]
    named: bool
    """Whether columns match by name. Those of an array match by position."""

    @classmethod
    def of(cls, X: Table, bins: int, types: Mapping[Any, str], in_order: bool) -> "TableSchema":
        """Infer the schema; `infer_schema` describes the arguments."""
        table = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, copy=False)
        if 0 in table.shape:
            raise ValueError(
                f"a table needs rows and columns, and this one has shape {table.shape}"
            )
        names = [str(name) for name in table.columns]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"two columns are named {repeated[0]!r}. Rename or drop one")
        declared = _by_position(types, names)
        bins = integer("bins", bins, least=2, most=4096)
        # All leaves' tables are as long as the longest, so a wide table affords fewer levels.
        most = min(max(2**14 // len(names), 32), 1024)
        columns = tuple(
            infer_column(names[at], cells, declared.get(at), bins, most)
            for at, (_, cells) in enumerate(table.items())
        )
        named, leaves = _has_names(X), list(range(len(columns)))
        if not in_order:
            leaves = [at for at in leaves if _varies(columns[at], table.iloc[:, at])] or [0]
            leaves.sort(key=lambda at: (fold_name(names[at]), names[at]) if named else ("", ""))
        return cls(columns, tuple(leaves), named)

    @cached_property
    def used(self) -> tuple[Column, ...]:
        """The column of each leaf."""
        return tuple(self.columns[at] for at in self.leaves)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.leaves),)

    @property
    def levels(self) -> list[int]:
        return [column.levels for column in self.used]

    @cached_property
    def needed(self) -> list[str]:
        """The names of the columns that an input must have."""
        return [column.name for column in self.used]

    def narrowed(self, keep: Iterable[Any]) -> "TableSchema":
        """Return the schema with only the leaves that a mask keeps."""
        kept = tuple(at for at, wanted in zip(self.leaves, keep, strict=True) if wanted)
        return dataclasses.replace(self, leaves=kept)

    def positions(self, X: Table) -> list[int]:
        """Return where each leaf's column is in `X`."""
        if not (self.named and isinstance(X, pd.DataFrame) and _has_names(X)):
            if X.ndim != 2 or X.shape[1] != len(self.columns):
                raise ValueError(
                    f"expected rows of {len(self.columns)} columns, not shape {X.shape}"
                )
            return list(self.leaves)
        found = find_columns(self.needed, X.columns.tolist(), [each.name for each in self.columns])
        if absent := [name for name, at in zip(self.needed, found, strict=True) if at < 0]:
            raise ValueError(
                f"the data lacks {_listed(absent)}, which the model needs. "
                "To treat a column as missing, add it with empty cells"
            )
        return found

    def select(self, X: Table) -> pd.DataFrame:
        """Return the leaves' columns of `X`, in their order."""
        positions = self.positions(X)
        return (X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, copy=False)).iloc[
            :, positions
        ]

    def encode(self, X: Table) -> NDArray[np.float32]:
        """Return the level of each cell as (rows, leaves); a gap or an unseen category is NaN."""
        positions = self.positions(X)
        codes = np.empty((len(X), len(positions)), np.float32)
        if len(X) <= _FEW_ROWS:
            cells = (_cells(X) if isinstance(X, pd.DataFrame) else X)[:, positions]
            for row, values, gaps in zip(
                codes, cells.tolist(), pd.isna(cells).tolist(), strict=True
            ):
                triples = zip(self.used, values, gaps, strict=True)
                row[:] = [np.nan if gap else column.code(cell) for column, cell, gap in triples]
        else:
            for leaf, (column, at) in enumerate(zip(self.used, positions, strict=True)):
                series = X.iloc[:, at] if isinstance(X, pd.DataFrame) else pd.Series(X[:, at])
                codes[:, leaf] = column.encode(series)
        if (unseen := codes == UNSEEN).any():
            self._report(self.select(X), unseen)
            codes[unseen] = np.nan
        return codes

    def decode(self, codes: NDArray[Any]) -> pd.DataFrame:
        """Return all columns, typed as in training, from (rows, leaves) codes."""
        by_column = dict(zip(self.leaves, codes.T, strict=True))
        only = np.zeros(len(codes))
        parts = (each.decode(by_column.get(at, only)) for at, each in enumerate(self.columns))
        return pd.concat(list(parts), axis=1, ignore_index=not self.named)

    def to_dict(self) -> dict[str, Any]:
        """Describe the schema in JSON's types."""
        columns = [
            {field.name: getattr(column, field.name) for field in dataclasses.fields(column)}
            for column in self.columns
        ]
        return {"columns": columns, "leaves": list(self.leaves), "named": self.named}

    @classmethod
    def from_dict(cls, described: Any) -> "TableSchema":
        """Rebuild what `to_dict` described."""
        match described:
            case {"columns": [*entries], "leaves": [*leaves], "named": bool(named)} if all(
                isinstance(entry, dict) and str(entry.get("kind")) in _KINDS for entry in entries
            ):
                columns = tuple(from_json(_KINDS[entry["kind"]], entry) for entry in entries)
                places = tuple(integer("a leaf's column", at, 0, len(columns) - 1) for at in leaves)
                if places and len(set(places)) == len(places):
                    return cls(columns, places, named)
        raise ValueError(f"this does not describe a table: {described!r:.80}")

    def __repr__(self) -> str:
        kinds = Counter(column.kind for column in self.used)
        kinds["unused"] = len(self.columns) - len(self.leaves)
        shown = ", ".join(f"{count} {kind}" for kind, count in kinds.items() if count)
        return f"TableSchema({len(self.columns)} columns: {shown})"

    def _report(self, table: pd.DataFrame, unseen: NDArray[np.bool_]) -> None:
        for leaf in np.flatnonzero(unseen.any(0)).tolist():
            values = table.iloc[unseen[:, leaf], leaf].drop_duplicates().tolist()
            warnings.warn(
                f"Column {self.used[leaf].name!r} holds {_listed(values)}, not seen in training: "
                "counted as missing.",
                stacklevel=3,
            )


def find_columns(wanted: list[str], given: list[Any], known: Iterable[str] = ()) -> list[int]:
    """Return the position of each wanted name among the given ones, or -1.

    Case and spacing count only where they tell names apart, those in `known` included.
    """
    exact: dict[str, list[int]] = defaultdict(list)
    for at, name in enumerate(given):
        exact[str(name)].append(at)
    loose: dict[str, list[int]] = defaultdict(list)
    if not all(name in exact for name in wanted):
        for name in exact.keys() - set(known):
            loose[fold_name(name)] += exact[name]
    found = [exact.get(name) or loose.pop(fold_name(name), [-1]) for name in wanted]
    for name, positions in zip(wanted, found, strict=True):
        if len(positions) > 1:
            raise ValueError(
                f"{len(positions)} columns could be {name!r}. Rename or drop the others"
            )
    return [positions[0] for positions in found]


def _by_position(types: Mapping[Any, str], names: list[str]) -> dict[int, str]:
    if not isinstance(types, Mapping):
        raise ValueError(f"types maps columns to kinds, as in {{'zip': 'category'}}, not {types!r}")
    declared = {}
    for (key, kind), at in zip(types.items(), find_columns([*map(str, types)], names), strict=True):
        one_of(f"the type of column {key!r}", kind, TYPES)
        if at < 0 and not (str(key).isdigit() and int(key) < len(names)):
            raise ValueError(f"types names column {key!r}, but the table has {_listed(names)}")
        declared[int(key) if at < 0 else at] = kind
    return declared


def _cells(table: pd.DataFrame) -> NDArray[Any]:
    """Taking one row is several times faster, but as floats it would round large whole numbers."""
    if len(table) == 1 and (row := table.iloc[0]).dtype.kind != "f":
        return row.to_numpy(object)[None]
    return table.to_numpy(object)


def _has_names(X: Table) -> bool:
    return isinstance(X, pd.DataFrame) and any(isinstance(name, str) for name in X.columns)


def _varies(column: Column, cells: "pd.Series[Any]") -> bool:
    """Whether a column has several levels, or is sometimes present and sometimes not."""
    return column.levels > 1 or 0 < np.isnan(column.encode(cells)).sum() < len(cells)


def _listed(values: list[Any]) -> str:
    more = f" and {len(values) - 5:,} more" if len(values) > 5 else ""
    return ", ".join(f"{value!r:.40}" for value in values[:5]) + more
