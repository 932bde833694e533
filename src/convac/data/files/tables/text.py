"""Separated text: CSV, TSV and their like."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import final

import numpy as np
import pyarrow as pa
import pyarrow.csv

from convac.data.columns.number_text import Spelling, interpretations
from convac.data.files.opening import Clues, ReadingOptions, not_text, open_text
from convac.data.files.table_output import as_strings, csv_cell, is_formula, text_output
from convac.data.files.tables.cell_parser import ESCAPED_FORMULA, CellParser
from convac.data.files.tables.editing import Changes, with_changes
from convac.data.files.tables.layout import TableLayout, find_layout, usual_width
from convac.data.files.tables.records import Record, are_all_data, records, without_footer
from convac.data.files.tables.table import Chunk, TableFile, names_of, rechunked

MAX_LINE = 2**24
_SAMPLE = 2**16
_SEPARATORS = "\t;|,"  # by preference: where ; and , both fit, the commas are decimal marks


def open_table(path: Path, reading: ReadingOptions, clues: Clues) -> TableFile:
    """Find the separator, the header and the decimal mark from the first rows."""
    lines = _first_lines(path, reading)
    stated = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None
    separator = reading.separator or (stated[1] if stated else _find_separator(lines, clues, path))
    spaced = separator == " " or any(f'{separator} "' in line for line in lines)
    file = _Text(path, reading, separator, spaced)
    layout = find_layout(file.rows(), reading, clues, path, ragged=False)
    columns = itertools.zip_longest(*layout.sample[layout.start :], fillvalue="")
    distinct = ({cell.strip() for cell in set(each)} for each in columns)
    recalls = bool(clues.decimal) and (separator == clues.separator or layout.width == 1)
    spelling = Spelling.of(distinct, "" if recalls else separator).after(clues.decimal, recalls)
    header = [re.sub(ESCAPED_FORMULA, r"\1", name.strip()) for name in layout.header or ()]
    return TableFile(
        path,
        layout.header,
        names_of(header or [""] * layout.width),
        lambda size: file.chunks(layout, size),
        lambda *given: file.edit(layout, *given),
        CellParser(
            reading, Spelling(reading.decimal) if reading.decimal else spelling, infers=True
        ),
        separator=separator,
    )


@final
@dataclass(frozen=True)
class _Text:
    path: Path
    reading: ReadingOptions
    separator: str
    spaced: bool
    """Whether spaces after a separator belong to it, as they must before a quote."""

    def rows(self) -> Iterator[list[str]]:
        """Yield each row's cells as they were typed; a blank line has none."""
        with open_text(self.path, self.reading.encoding) as text:
            yield from without_footer(self._parsed(text), self.reading.skip_footer or 0)

    def _parsed(self, lines: Iterable[str], before: int = 0) -> Iterator[list[str]]:
        if self.separator == " ":
            lines = (line.strip().replace("\t", " ") for line in lines)
        # Strict, or an unclosed quote would swallow the rows after it.
        rows = csv.reader(
            lines, delimiter=self.separator, skipinitialspace=self.spaced, strict=True
        )
        try:
            yield from rows
        except csv.Error as error:
            raise ValueError(
                f"'{self.path}' has an unclosed or stray quote at or before line "
                f'{before + rows.line_num:,} ({error}). A quote inside a quoted cell is written "".'
            ) from None

    def chunks(self, layout: TableLayout, size: int) -> Iterator[Chunk]:
        found = records(self._blocks(layout), layout, self.path, self.reading.skip_footer is None)
        for table in rechunked(_as_tables(found, layout.width), size):
            yield Chunk(table.columns[:-1], table["row"].to_numpy())

    def _blocks(self, layout: TableLayout) -> Iterator[Record | pa.Table]:
        """Yield the rows: in blocks where Arrow finds nothing but data, and elsewhere singly."""
        if self.spaced or self.reading.skip_footer or not self.separator.isascii():
            yield from itertools.islice(enumerate(self.rows(), 1), layout.start, None)
            return
        with open_text(self.path, self.reading.encoding) as text:
            done = len(list(itertools.islice(self._parsed(text), layout.start)))
            while block := text.read(_block_size(layout.width)) + text.readline():
                if (table := self._by_arrow(block, layout.width)) and are_all_data(table, layout):
                    yield table.append_column("row", pa.array(np.arange(len(table)) + done + 1))
                    done += len(table)
                    continue
                lines = io.StringIO(block, newline="")
                rows = self._parsed(itertools.chain(lines, iter(text.readline, "")), done)
                while lines.tell() < len(block):  # a quoted cell may run on past the block
                    yield (done := done + 1), next(rows)

    def _by_arrow(self, block: str, width: int) -> pa.Table | None:
        """Parse lines that are one row of this width each."""
        names, data = [*map(str, range(width))], block.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    null_values=[""],
                    strings_can_be_null=True,
                    column_types=dict.fromkeys(names, pa.large_string()),
                ),
            )
        except pa.ArrowInvalid:
            return None
        if '"' in block:  # Arrow lets an unclosed quote pass
            last = block[block.rfind("\n", 0, -1) + 1 :]
            if last.count('"') % 2 or len(table) != block.count("\n", 0, -1) + 1:
                return None
        return table

    def edit(
        self, layout: TableLayout, path: Path, added: pa.Schema, chunks: Iterator[Chunk]
    ) -> None:
        mark = " \t" if self.separator == " " else re.escape(self.separator)
        lead = "\ufeff?" + ("[ \t]*" if self.separator == " " else " *" * self.spaced)
        cell = re.compile(rf'({lead})("(?:[^"]|"")*+"|[^{mark}]*)([{mark}])')
        risky = re.compile(rf'[{mark}"\ufeff](?:\s*(?:[=@]|[+-](?![0-9.]+[{mark}\r\n]))|(?<=")\s)')
        first = []
        if layout.header and added:
            start = len(layout.sample[layout.start - 1]) if layout.header[-1] else layout.width
            first = [(layout.start, dict(enumerate(added.names, start)))]
        texts = (Chunk([*map(as_strings, c.columns)], c.rows, c.changed) for c in chunks)
        with text_output(path, self.reading.encoding) as output:
            for record, changes in with_changes(enumerate(self._verbatim(), 1), texts, *first):
                if changes or risky.search('"' + record):
                    body = record.rstrip("\r\n" + " \t" * (self.separator == " "))
                    cells = cell.findall(body + self.separator)
                    cells += [("", "", self.separator)] * (max([0, *changes]) + 1 - len(cells))
                    edited = (self._cell(old, changes, at) for at, old in enumerate(cells))
                    record = "".join(edited)[:-1] + record[len(body) :]
                output.write(record)

    def _cell(self, parts: tuple[str, str, str], changes: Changes, place: int) -> str:
        lead, old, end = parts
        if place in changes:
            new = csv_cell(changes[place] or "", self.separator) or '""' * (self.separator == " ")
            return lead + " " * (old[:1] == " " and new[:1] != '"') + new + end
        is_quoted = old.startswith('"')
        if is_formula(old[1:-1] if is_quoted else old):
            old = old[:is_quoted] + "'" + old[is_quoted:]
        return lead + old + end

    def _verbatim(self) -> Iterator[str]:
        """Yield the text of each row, with its line ends and any byte-order mark."""
        lines: list[str] = []

        def noted(line: str) -> str:
            lines.append(line)
            return line.lstrip("\ufeff")

        with open_text(self.path, self.reading.encoding, keep_mark=True) as text:
            for _ in self._parsed(map(noted, text)):
                yield "".join(lines)
                lines.clear()


def _block_size(width: int) -> int:
    """Return how many characters to parse at once. Each column of a block has a fixed cost."""
    return min(max(2**21, 2**12 * width), 2**25)


def _as_tables(found: Iterable[Record | pa.Table], width: int) -> Iterator[pa.Table]:
    """Gather single rows into tables like the blocks, whose last column is the rows' numbers."""
    names = [*map(str, range(width)), "row"]
    for is_row, run in itertools.groupby(found, lambda each: isinstance(each, tuple)):
        while is_row and (
            batch := list(itertools.islice(run, _block_size(width) // 8 // width + 1))
        ):
            cells = pa.array([cell or None for _, row in batch for cell in row], pa.large_string())
            columns = (cells.take(np.arange(at, len(cells), width)) for at in range(width))
            yield pa.table([*columns, [number for number, _ in batch]], names)
        yield from run


def _first_lines(path: Path, reading: ReadingOptions) -> list[str]:
    lines, size = list[str](), 0
    with open_text(path, reading.encoding) as text:
        bounded = iter(lambda: text.readline(MAX_LINE), "")
        for line in filter(str.strip, itertools.islice(bounded, reading.skip_rows, None)):
            if len(line) == MAX_LINE:
                raise ValueError(f"'{path}' has a line past the limit of {MAX_LINE:,} characters.")
            lines.append(line)
            if (size := size + len(line)) > _SAMPLE and len(lines) >= 10:
                break
    if lines and lines[0].count("\0") * 3 > len(lines[0]):
        raise not_text(path, reading.encoding)
    return lines


def _find_separator(lines: list[str], clues: Clues, path: Path) -> str:
    lines = [line for line in lines if not line.startswith("#")] or lines
    # Quoted text is blanked out, so that what is left can be split without parsing.
    bare = re.sub(r'(?<![^\s,;|])"(?:[^"]|"")*+"', "x", "".join(lines)).splitlines()
    if not bare or (len(clues.columns) == 1 and clues.separator == ";"):
        return clues.separator or ","
    marks = _SEPARATORS + (clues.separator or "").strip()
    shapes = {mark: usual_width(line.split(mark) for line in bare) for mark in marks}
    agreeing = {mark: rows for mark, (width, rows) in shapes.items() if width > 1}
    best = max(agreeing, key=agreeing.__getitem__, default=None)
    # Spaces also part the words of a cell, so they need more to speak for them.
    width, rows = usual_width(line.split() for line in bare)
    last = bare[-1].split()[:100]
    numbers = sum(bool(interpretations(cell)) for cell in last)
    if best == "\t" and rows == len(bare) and min(numbers, width - 1) > shapes[best][0]:
        if clues.separator in (" ", "\t"):
            return clues.separator
        raise ValueError(
            f"Spaces and tabs part the cells of '{path}'. Give --separator space or tab."
        )
    regular = rows == len(bare) and (width > 2 or numbers > 0)
    return best or (" " if width > 1 and (regular or 2 * numbers > len(last)) else ",")
