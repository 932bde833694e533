"""A Parquet file, or a folder of them that is partitioned by columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from convac.data.files.opening import Clues, Reading, damaged, open_bytes
from convac.data.files.table_output import write_parquet
from convac.data.files.tables.table import WHOLE, Chunk, Table, names_of, numbered
from convac.data.files.tables.tidy import Tidier


def open_table(path: Path, reading: Reading, clues: Clues) -> Table:
    """Read the schema. An index that pandas stored without a name is no column."""
    with _opened(path) as file:
        schema = file.schema if path.is_dir() else file.schema_arrow
        count = file.count_rows() if path.is_dir() else file.metadata.num_rows
    names = [name for name in schema.names if not name.startswith("__index_level_")]
    order = [*names, *(name for name in schema.names if name.startswith("__index_level_"))]

    def pieces(size: int, columns: list[str]) -> Iterator[pa.Table]:
        with _opened(path) as file:
            if path.is_dir():
                parts = (p.to_batches(schema, columns) for p in file.get_fragments())
                yield from (pa.table(batch) for part in parts for batch in part)
            elif size == WHOLE:
                yield file.read(columns)
            else:
                yield from map(pa.table, file.iter_batches(size, columns=columns))

    def edit(output: Path, added: pa.Schema, chunks: Iterator[Chunk]) -> None:
        def whole(chunk: Chunk) -> pa.Table:
            nonlocal index
            own, new = chunk.columns[: len(names)], chunk.columns[len(names) :]
            index = index or numbered(pieces(len(chunk.rows), order[len(names) :]), len(chunk.rows))
            hidden = next(index).columns if order != names else []
            table = pa.table([*own, *hidden, *new], [*order, *added.names])
            fields = [each.with_type(table[each.name].type) for each in (*schema, *added)]
            return table.select([f.name for f in fields]).cast(pa.schema(fields, schema.metadata))

        index: Iterator[Chunk] | None = None
        write_parquet(output, map(whole, chunks))

    def split(size: int) -> Iterator[Chunk]:
        return numbered(pieces(size, names), size)

    return Table(path, names, names_of(names), split, edit, Tidier(reading), count)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        if path.is_dir():
            yield pq.ParquetDataset(path, pre_buffer=False)._dataset
            return
        with open_bytes(path) as stream:
            yield pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise damaged(path, str(error).strip().rstrip(".")) from None
