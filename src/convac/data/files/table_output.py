"""Writing a table chunk by chunk, atomically, so that its text stays text."""

import datetime
import gzip
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from convac.data.atomic import replacing
from convac.data.columns.number_text import ArrowColumn
from convac.data.files.opening import ending
from convac.data.files.tables.cell_parser import is_text

MAX_SHEET = (1_048_576, 16_384)
_MAX_SHEET_TEXT = 32_767
_TEXT = ("", ".csv", ".tsv", ".txt", ".data")

_SPECIAL = r"""[,;|"\t\r\n]|^\s*([=@]|[+-].*[^0-9.]|[+-]\.+$)"""
_FORMULA = re.compile(r"[\t\r]|\s*[=@]|\s*[+-]\s*\S")
_SIGNED_NUMBER = re.compile(r" *[+-][$€£¥]?[0-9.,' ]*[0-9]\.?([eE][+-]?[0-9]+)? ?[%$€£¥]? *")
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_SHEET_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.([0-9]+))?|-?[1-9](\.\d+)?e[+-]\d\d?")
_SHEET_DATE = re.compile(r"(?:19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}(?: [0-9:]{8})?")


def check_table_output(path: Path | None) -> None:
    """Refuse a name whose ending promises a format that is not written."""
    if path and ending(path) not in _TEXT and path.suffix.lower() not in (".parquet", ".xlsx"):
        raise ValueError(
            f"Cannot write a table as '{path}'. End the name in .csv, .tsv, .csv.gz, .parquet "
            "or .xlsx."
        )


def write_table(
    path: Path | None,
    chunks: Iterable[pa.Table],
    header: bool = True,
    separator: str = ",",
    typed: bool = False,
) -> None:
    """Write in the format that `path` ends in; without one, CSV to standard output.

    Unless the table is `typed`, a sheet gets a number or a date for text that spells one.
    """
    check_table_output(path)
    if path is None:
        _write_text(sys.stdout, chunks, header, separator)
        return
    with replacing(path) as scratch:
        if ending(path) == ".parquet":
            write_parquet(scratch, chunks)
        elif ending(path) == ".xlsx":
            _write_sheet(scratch, _sheet_rows(chunks, header, typed))
        else:
            with text_output(scratch) as file:
                _write_text(file, chunks, header, "\t" if ending(path) == ".tsv" else separator)


def text_output(path: Path, encoding: str = "utf-8") -> IO[str]:
    """Open a text file to write; gzipped, if its name says so."""
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "wt", compresslevel=4, encoding=encoding, newline="")
    return path.open("w", encoding=encoding, newline="")


def as_strings(column: ArrowColumn) -> ArrowColumn:
    """Spell any column. Nulls stay null."""
    if pa.types.is_dictionary(kind := column.type):
        return as_strings(column.cast(kind.value_type))
    with suppress(pa.ArrowException):
        text = column.cast(pa.large_string())
        if pa.types.is_boolean(kind):
            return pc.utf8_capitalize(text)
        if not pa.types.is_temporal(kind):
            return text
        if not pa.types.is_duration(kind):  # which would be a bare count of its units
            text = pc.replace_substring_regex(text, r"\.0+(Z|[+-]|$)", r"\1")
            return pc.replace_substring_regex(text, " 00:00:00$", "")
    cells = (None if cell is None else str(cell) for cell in column.to_pylist())
    return pa.array(cells, pa.large_string())


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run this text. Signed numbers are not text."""
    return bool(_FORMULA.match(text)) and not _SIGNED_NUMBER.fullmatch(text)


def csv_cell(text: str, separator: str) -> str:
    """Put an apostrophe before a formula, and quotes where they are needed."""
    text = "'" * is_formula(text) + text
    is_plain = {separator, '"', "\r", "\n"}.isdisjoint(text)
    return text if is_plain else '"' + text.replace('"', '""') + '"'


def visible(text: str) -> str:
    """Show control characters, which a terminal would obey and a sheet cannot hold."""
    return _CONTROL.sub(lambda control: repr(control[0])[1:-1], text)


def _write_text(file: IO[str], chunks: Iterable[pa.Table], header: bool, separator: str) -> None:
    # Not csv.writer, which is slower and leaves a carriage return unquoted.
    for number, chunk in enumerate(chunks):
        cells = [_csv_cells(as_strings(column), separator) for column in chunk.columns]
        between = pa.scalar(separator, pa.large_string())
        lines = pc.binary_join_element_wise(*cells, between, null_handling="replace").to_pylist()
        if header and not number:
            lines.insert(0, separator.join(csv_cell(n, separator) for n in chunk.column_names))
        text = "".join((line or '""') + "\n" for line in lines)
        file.write(visible(text) if file.isatty() else text)


def _csv_cells(text: ArrowColumn, separator: str) -> ArrowColumn:
    special = pc.unique(text.filter(pc.match_substring_regex(text, _SPECIAL)))
    spelled = pa.array([csv_cell(cell, separator) for cell in special.to_pylist()], text.type)
    return pc.coalesce(spelled.take(pc.index_in(text, special)), text) if len(special) else text


def write_parquet(path: Path, chunks: Iterable[pa.Table]) -> None:
    """Write tables in the types of the first."""
    import pyarrow.parquet as pq

    first = next(rest := iter(chunks))
    with pq.ParquetWriter(path, first.schema) as writer:
        for chunk in itertools.chain([first], rest):
            writer.write_table(chunk.cast(first.schema))


def _write_sheet(path: Path, rows: Iterable[Iterable[tuple[Any, bool]]]) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    try:
        for number, row in enumerate(rows, 1):
            cells = [_sheet_cell(sheet, *cell) for cell in row]
            if number > MAX_SHEET[0] or len(cells) > MAX_SHEET[1]:
                raise ValueError(
                    f"A sheet holds at most {MAX_SHEET[0]:,} rows and {MAX_SHEET[1]:,} columns. "
                    "Write .csv or .parquet instead."
                )
            sheet.append(cells)
    finally:
        sheet.close()
    book.save(path)


def _sheet_rows(chunks: Iterable[pa.Table], header: bool, typed: bool) -> Iterator[Any]:
    """Yield each row's cells, each with whether it must stay text."""
    for number, chunk in enumerate(chunks):
        if header and not number:
            yield ((name, typed) for name in chunk.column_names)
        stay = [typed and is_text(column) for column in chunk.columns]
        columns = (c if pa.types.is_boolean(c.type) else as_strings(c) for c in chunk.columns)
        for row in zip(*(column.to_pylist() for column in columns), strict=True):
            yield zip(row, stay, strict=True)


def _sheet_cell(sheet: Any, text: str | bool | None, stays: bool) -> Any:
    """Make a number or a date of text that it would show as; any other text is a string cell."""
    from openpyxl.cell import WriteOnlyCell

    if not isinstance(text, str) or not text:
        return text
    if not stays and (number := _SHEET_NUMBER.fullmatch(text)):
        cell = WriteOnlyCell(sheet, float(text))
        if number[1] and number[1].endswith("0"):
            cell.number_format = "0." + "0" * len(number[1])
        return cell
    if not stays and _SHEET_DATE.fullmatch(text):
        with suppress(ValueError):  # shaped like a date, but none
            return (datetime.datetime if " " in text else datetime.date).fromisoformat(text)
    if len(text) > _MAX_SHEET_TEXT:
        raise ValueError(
            f"{text[:40]!r}... is too long for a cell. Write .csv or .parquet instead."
        )
    cell = WriteOnlyCell(sheet, visible(text))
    cell.data_type = "s"
    return cell
