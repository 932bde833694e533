"""Writing a table chunk by chunk, atomically, so that its text stays text."""

import dataclasses
import datetime
import functools
import gzip
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from convac.data.atomic import replacing
from convac.data.columns.column import Cells, Column
from convac.data.columns.notation import NumberNotation
from convac.data.columns.number_text import ArrowColumn
from convac.data.columns.numbers import Numbers
from convac.data.files.opening import ending
from convac.data.files.tables.tidy import is_text

MAX_SHEET = (1_048_576, 16_384)
_MAX_SHEET_TEXT = 32_767
_ENDINGS = ("", ".csv", ".tsv", ".txt", ".data", ".parquet", ".xlsx")

_SPECIAL = r"""[,;|"\t\r\n]|^\s*[=@+-]"""
_FORMULA = r"^(?:[\t\r]|\s*[=@]|\s*[+-]\s*\S)"
_SIGNED_NUMBER = r"^ *[+-][$€£¥]?[0-9.,' ]*[0-9]\.?(?:[eE][+-]?[0-9]+)? ?[%$€£¥]? *$"
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_SHEET_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.([0-9]+))?")
_SHEET_DATE = re.compile(r"(?:19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}(?: [0-9:]{8})?")


def check_table_output(path: Path | None) -> None:
    """Refuse a name whose ending promises a format that is not written."""
    if path is None:
        return
    if ending(path) not in _ENDINGS or (_is_gzip(path) and ending(path) in (".parquet", ".xlsx")):
        raise ValueError(
            f"Cannot write a table as '{path}'. End the name in .csv, .tsv, .csv.gz, .parquet "
            "or .xlsx."
        )


def write_table(
    path: Path | None, chunks: Iterable[pa.Table], header: bool = True, separator: str = ","
) -> None:
    """Write in the format that `path` ends in; without one, CSV to standard output."""
    check_table_output(path)
    if path is None:
        _write_text(sys.stdout, chunks, header, separator)
        return
    with replacing(path) as scratch:
        if ending(path) == ".parquet":
            _write_parquet(scratch, chunks)
        elif ending(path) == ".xlsx":
            _write_sheet(scratch, chunks, header)
        else:
            opener: Any = functools.partial(gzip.open, compresslevel=4) if _is_gzip(path) else open
            with opener(scratch, "wt", encoding="utf-8", newline="") as file:
                _write_text(file, chunks, header, "\t" if ending(path) == ".tsv" else separator)


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def new_cells(
    cells: Cells, column: Column | None = None, like: "Cells | None" = None, decimal: str = "."
) -> ArrowColumn:
    """Hand a model's cells over to Arrow. A `column`'s numbers become text, spelled as `like`."""
    notation = column.notation if isinstance(column, Numbers) else NumberNotation()
    if (
        isinstance(notation, NumberNotation)
        and cells.dtype.kind in "iuf"
        and (column or like is not None)
    ):
        notation = notation if like is None else notation.like(like)
        if not (column and column.kind == "category"):
            marks = {"decimal": decimal, "group": notation.group.strip(decimal)}
            texts = dataclasses.replace(notation, **marks).spell(notation.read(cells))  # type: ignore[arg-type]
            return pa.array(texts, pa.large_string())
    found = pa.array(
        cells.astype("str") if column and cells.dtype.kind in "Om" else cells, from_pandas=True
    )
    return found.dictionary_decode() if pa.types.is_dictionary(found.type) else found


def as_text(column: ArrowColumn) -> ArrowColumn:
    """Spell any column. Nulls stay null."""
    if pa.types.is_boolean(column.type):
        return pc.utf8_capitalize(column.cast(pa.large_string()))
    if not pa.types.is_timestamp(column.type):
        return column.cast(pa.large_string())
    text = pc.replace_substring_regex(column.cast(pa.large_string()), r"\.0+(Z|[+-]|$)", r"\1")
    return pc.replace_substring_regex(text, " 00:00:00$", "")


def _write_text(file: IO[str], chunks: Iterable[pa.Table], header: bool, separator: str) -> None:
    # Not csv.writer, which is slower and leaves a carriage return unquoted.
    for number, chunk in enumerate(chunks):
        cells = [_csv_cells(column, separator) for column in chunk.columns]
        between = pa.scalar(separator, pa.large_string())
        lines = pc.binary_join_element_wise(*cells, between, null_handling="replace").to_pylist()
        if header and not number:
            names = _csv_cells(pa.array(chunk.column_names), separator).to_pylist()
            lines.insert(0, separator.join(names))
        text = "".join((line or '""') + "\n" for line in lines)
        file.write(_visible(text) if file.isatty() else text)


def _csv_cells(column: ArrowColumn, separator: str) -> ArrowColumn:
    text = as_text(column)
    if not is_text(column) or not pc.any(pc.match_substring_regex(text, _SPECIAL)).as_py():
        return text
    text = _without_formulas(text)
    inside = pc.replace_substring(text, '"', '""')
    quoted = pc.replace_substring_regex(inside, "(?s)^(.+)$", r'"\1"')
    return pc.if_else(pc.match_substring_regex(text, f'[{separator}"\r\n]'), quoted, text)


def _without_formulas(column: ArrowColumn) -> ArrowColumn:
    """Put an apostrophe before text that a spreadsheet would run. Signed numbers are not text."""
    if not pc.any(risky := pc.match_substring_regex(column, _FORMULA)).as_py():
        return column
    risky = pc.and_not(risky, pc.match_substring_regex(column, _SIGNED_NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(column, 0, 0, "'"), column)


def _visible(text: str) -> str:
    return _CONTROL.sub(lambda control: repr(control[0])[1:-1], text)


def _write_parquet(path: Path, chunks: Iterable[pa.Table]) -> None:
    import pyarrow.parquet as pq

    first = next(rest := iter(chunks))
    with pq.ParquetWriter(path, first.schema) as writer:
        for chunk in itertools.chain([first], rest):
            writer.write_table(chunk.cast(first.schema))


def _write_sheet(path: Path, chunks: Iterable[pa.Table], header: bool) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    try:
        for number, row in enumerate(_sheet_rows(chunks, header), 1):
            if number > MAX_SHEET[0] or len(row) > MAX_SHEET[1]:
                raise ValueError(
                    f"A sheet holds at most {MAX_SHEET[0]:,} rows and {MAX_SHEET[1]:,} columns. "
                    "Write .csv or .parquet instead."
                )
            sheet.append([_sheet_cell(sheet, value) for value in row])
    finally:
        sheet.close()
    book.save(path)


def _sheet_rows(chunks: Iterable[pa.Table], header: bool) -> Iterator[tuple[Any, ...]]:
    for number, chunk in enumerate(chunks):
        if header and not number:
            yield tuple(chunk.column_names)
        columns = (c if pa.types.is_boolean(c.type) else as_text(c) for c in chunk.columns)
        yield from zip(*(column.to_pylist() for column in columns), strict=True)


def _sheet_cell(sheet: Any, text: str | bool | None) -> Any:
    """Make a number or a date of text that it would show as; any other text is a string cell."""
    from openpyxl.cell import WriteOnlyCell

    if not isinstance(text, str) or not text:
        return text
    if number := _SHEET_NUMBER.fullmatch(text):
        cell = WriteOnlyCell(sheet, float(text) if number[1] else int(text))
        if number[1] and number[1].endswith("0"):
            cell.number_format = "0." + "0" * len(number[1])
        return cell
    if re.fullmatch(r"-?[1-9](\.[0-9]+)?e[+-][0-9]{1,2}", text):
        return float(text)
    if _SHEET_DATE.fullmatch(text):
        try:
            return (datetime.datetime if " " in text else datetime.date).fromisoformat(text)
        except ValueError:
            pass  # shaped like a date, but none: it stays text
    if len(text) > _MAX_SHEET_TEXT:
        raise ValueError(
            f"{text[:40]!r}... is too long for a cell. Write .csv or .parquet instead."
        )
    cell = WriteOnlyCell(sheet, _visible(text))
    cell.data_type = "s"
    return cell
