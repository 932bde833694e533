"""Columns of a Parquet file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import pyarrow as pa
import pyarrow.parquet as pq

from convac.data.columns.number_text import ArrowColumn
from convac.data.files.opening import damaged, open_bytes


@final
@dataclass(frozen=True)
class Parquet:
    """A Parquet file and what it declares."""

    path: Path
    names: list[str]
    categorical: frozenset[str]
    count: int

    @classmethod
    def open(cls, path: Path) -> "Parquet":
        """Read the description. An index that pandas stored without a name is no column."""
        with _opened(path) as file:
            fields = [f for f in file.schema_arrow if not f.name.startswith("__index_level_")]
            count = file.metadata.num_rows
        if not (fields and count):
            raise ValueError(f"'{path}' has no rows.")
        coded = frozenset(f.name.strip() for f in fields if pa.types.is_dictionary(f.type))
        return cls(path, [field.name for field in fields], coded, count)

    def batches(self, rows: int) -> Iterator[list[ArrowColumn]]:
        """Yield the columns, so many `rows` at a time."""
        with _opened(self.path) as file:
            for batch in file.iter_batches(rows, columns=self.names):
                yield [
                    column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
                    for column in batch.columns
                ]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with open_bytes(path) as stream:
        try:
            yield pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise damaged(path, str(error).strip().rstrip(".")) from None
