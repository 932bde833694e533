"""JSON Lines: an object a line, whose keys are the columns."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from pyarrow.json import ParseOptions, ReadOptions, read_json

from convac.data.files.opening import Clues, ReadingOptions, open_text
from convac.data.files.table_output import text_output
from convac.data.files.tables.cell_parser import CellParser
from convac.data.files.tables.editing import with_changes
from convac.data.files.tables.table import Chunk, TableFile, names_of, numbered

_BLOCK = 2**22
_NAN = re.compile(r'("(?:[^"\\]|\\.)*+")|NaN')


def open_table(path: Path, reading: ReadingOptions, clues: Clues) -> TableFile:
    """Read the file once for its keys and their types, since any line may bring a new one."""
    encoding = reading.encoding

    def blocks(schema: pa.Schema | None) -> Iterator[pa.Table]:
        with open_text(path, encoding) as text:
            while block := text.read(_BLOCK) + text.readline():
                if "NaN" in block:  # no JSON, but how Python writes a gap
                    block = _NAN.sub(lambda found: found[1] or "null", block)
                data = pa.BufferReader(block.encode())
                whole = ReadOptions(use_threads=False, block_size=data.size() + 1)
                yield read_json(data, whole, ParseOptions(schema))

    try:
        found = [(_with_text(block.schema), len(block)) for block in blocks(None)]
        schema = pa.unify_schemas([each for each, _ in found], promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"'{path}' is not JSON Lines, one type for each key: {error}") from None

    def edit(output: Path, added: pa.Schema, chunks: Iterator[Chunk]) -> None:
        keys, counter = [*schema.names, *added.names], itertools.count(1)
        with open_text(path, encoding) as text, text_output(output, encoding) as copy:
            lines = ((next(counter) if line.strip() else 0, line) for line in text)
            for line, changes in with_changes(lines, chunks):
                if changes:
                    row = json.loads(line) | {keys[at]: cell for at, cell in changes.items()}
                    end = line[len(line.rstrip()) :]
                    line = json.dumps(row, ensure_ascii=False, default=str) + end
                copy.write(line)

    def split(size: int) -> Iterator[Chunk]:
        return numbered(blocks(schema), size)

    rows = sum(count for _, count in found)
    return TableFile(
        path, schema.names, names_of(schema.names), split, edit, CellParser(reading), rows
    )


def _with_text(schema: pa.Schema) -> pa.Schema:
    """JSON has no dates: what Arrow takes for one is a string."""
    fields = (f.with_type(pa.string()) if pa.types.is_timestamp(f.type) else f for f in schema)
    return pa.schema(fields)
