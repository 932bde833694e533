"""A Parquet file, or a folder of them that is partitioned by columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from convac.data.files.opening import Clues, ReadingOptions, damaged, open_bytes
from convac.data.files.table_output import write_parquet
from convac.data.files.tables.cell_parser import CellParser
from convac.data.files.tables.table import ALL_ROWS, Chunk, TableFile, names_of, numbered


def open_table(path: Path, reading: ReadingOptions, clues: Clues) -> TableFile:
    """Read the schema. An index that pandas stored without a name is no column."""
    with _opened(path) as file:
        schema = file.schema if path.is_dir() else file.schema_arrow
        count = file.count_rows() if path.is_dir() else file.metadata.num_rows
    names = [name for name in schema.names if not name.startswith("__index_level_")]
    hidden = [name for name in schema.names if name.startswith("__index_level_")]

    def pieces(size: int, columns: list[str]) -> Iterator[pa.Table]:
        with _opened(path) as file:
            if path.is_dir():
                parts = (p.to_batches(schema, columns) for p in file.get_fragments())
                yield from (pa.table(batch) for part in parts for batch in part)
            elif size == ALL_ROWS:
                yield file.read(columns)
            else:
                yield from map(pa.table, file.iter_batches(size, columns=columns))

    def whole(chunks: Iterator[Chunk], added: pa.Schema) -> Iterator[pa.Table]:
        """Yield the chunks with any index put back, in the file's order and with its metadata."""
        index = None
        for chunk in chunks:
            index = index or numbered(pieces(len(chunk.rows), hidden), len(chunk.rows))
            columns = [*chunk.columns, *(next(index).columns if hidden else ())]
            table = pa.table(columns, [*names, *added.names, *hidden])
            fields = [each.with_type(table[each.name].type) for each in (*schema, *added)]
            yield table.select([f.name for f in fields]).cast(pa.schema(fields, schema.metadata))

    def edit(output: Path, added: pa.Schema, chunks: Iterator[Chunk]) -> None:
        write_parquet(output, whole(chunks, added))

    def split(size: int) -> Iterator[Chunk]:
        return numbered(pieces(size, names), size)

    return TableFile(path, names, names_of(names), split, edit, CellParser(reading), count)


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
