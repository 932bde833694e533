"""Weka's ARFF, dense or sparse."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from convac.data.columns.number_text import ArrowColumn
from convac.data.files.opening import Clues, ReadingOptions, open_text
from convac.data.files.table_output import text_output
from convac.data.files.tables.cell_parser import CellParser
from convac.data.files.tables.editing import Changes, with_changes
from convac.data.files.tables.table import Chunk, TableFile, names_of

Line = tuple[int, list[str]]
# Commas and white space part tokens alike. The last choice is a quote that is never closed.
_TOKEN = re.compile(r"""%.*|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[{}]|[^\s,{}'"][^\s,{}]*|['"]""")
_NUMERIC = ("numeric", "real", "integer")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_JAVA_DATES = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "H": "%H"}
_JAVA_DATES |= {"h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "Z": "%z", "X": "%z"}


def open_table(path: Path, reading: ReadingOptions, clues: Clues) -> TableFile:
    """Read the declarations."""
    lines, encoding = _lines(path, reading), reading.encoding
    names, kinds, start = _header(lines, path)
    zeros = [*map(_zero, kinds)]
    weights: list[float] = []

    def row(number: int, tokens: list[str]) -> list[str]:
        try:
            is_weighted = len(tokens) > 3 and tokens[-3::2] == ["{", "}"]
            weights.append(float(tokens[-2]) if is_weighted else 1.0)
            cells = tokens = tokens[:-3] if is_weighted else tokens
            if (tokens[0], tokens[-1]) == ("{", "}"):
                cells = zeros.copy()
                for place, cell in zip(tokens[1:-1:2], tokens[2:-1:2], strict=True):
                    cells[int(place)] = cell
            if len(cells) == len(names):
                return cells
        except (ValueError, IndexError):
            pass
        raise _unreadable(path, number, " ".join(tokens))

    def split(size: int) -> Iterator[Chunk]:
        found = ((n, row(n, tokens)) for n, tokens in _lines(path, reading) if n > start)
        while batch := list(itertools.islice(found, size)):
            numbers, rows = zip(*batch, strict=True)
            pairs = zip(zip(*rows, strict=True), kinds, strict=True)
            yield Chunk([_column(*pair, numbers, path) for pair in pairs], np.array(numbers))

    def edit(output: Path, added: pa.Schema, chunks: Iterator[Chunk]) -> None:
        new = ["numeric" if pa.types.is_floating(each.type) else "string" for each in added]
        with open_text(path, encoding) as text, text_output(output, encoding) as copy:
            for number, (line, changes) in enumerate(with_changes(enumerate(text, 1), chunks), 1):
                for name, kind in zip(added.names, new, strict=True) if number == start else ():
                    copy.write(f"@attribute {_quoted(name)} {kind}\n")
                copy.write(_edited(line, changes, [*kinds, *new]) if changes else line)

    count = None if next(lines, None) else 0
    return TableFile(
        path, names, names_of(names), split, edit, CellParser(reading), count, weights=weights
    )


def _header(lines: Iterator[Line], path: Path) -> tuple[list[str], list[Any], int]:
    """Return the names, the kinds, and the line of @data.

    A kind is a type's name, a layout of dates, or a list of categories.
    """
    names, kinds = list[str](), list[Any]()
    for number, tokens in lines:
        keyword, name, kind, *rest = [*tokens, "", ""]
        keyword, kind, values = keyword.lower(), kind.lower(), [*map(_unquoted, rest[:-2])]
        if keyword == "@data" and names:
            return names, kinds, number
        if keyword == "@attribute" and kind in (*_NUMERIC, "string", "date", "{"):
            names.append(_unquoted(name))
            kinds.append({"{": values[:-1], "date": _layout(*values[:1])}.get(kind, kind))
        elif keyword != "@relation":
            raise _unreadable(path, number, " ".join(tokens))
    raise ValueError(f"'{path}' has no @data line, so it is not a whole ARFF file.")


def _zero(kind: Any) -> str:
    """Return what a sparse row means by leaving a cell out."""
    return _quoted(kind[0]) if kind and isinstance(kind, list) else "0" if kind in _NUMERIC else "?"


def _lines(path: Path, reading: ReadingOptions) -> Iterator[Line]:
    """Yield the number and the tokens of each line that has more than a comment."""
    with open_text(path, reading.encoding) as text:
        for number, tokens in enumerate(map(_TOKEN.findall, text), 1):
            if "'" in tokens or '"' in tokens:
                raise _unreadable(path, number, " ".join(tokens))
            if tokens := tokens[:-1] if tokens and tokens[-1][0] == "%" else tokens:
                yield number, tokens


def _column(tokens: Sequence[str], kind: Any, rows: Sequence[int], path: Path) -> ArrowColumn:
    index, distinct = pd.factorize(np.array(tokens, object))
    cells = pd.Series([None if each == "?" else _unquoted(each) for each in distinct], dtype="str")
    values: Any = cells
    if isinstance(kind, list):
        values = cells.where(cells.isin(kind)).astype(pd.CategoricalDtype([*dict.fromkeys(kind)]))
    elif kind in _NUMERIC:
        values = cells.where(pd.to_numeric(cells, errors="coerce").notna()).astype(float)
    elif kind != "string":
        values = pd.to_datetime(cells, format=kind, errors="coerce", utc="%z" in kind)
    if (wrong := (values.isna() & cells.notna() & (cells != "NaN")).to_numpy()[index]).any():
        raise _unreadable(
            path, rows[wrong.argmax()], f"{tokens[wrong.argmax()]} is not as declared"
        )
    return pa.array(values).take(index)


def _edited(line: str, changes: Changes, kinds: list[Any]) -> str:
    tokens = [token for token in _TOKEN.finditer(line) if token[0][0] != "%"]
    if len(tokens) > 3 and tokens[-3][0] == "{":
        tokens = tokens[:-3]  # a weight
    cells, end = dict(enumerate(tokens)), tokens[-1].end()
    if is_sparse := tokens[0][0] == "{":
        cells = {int(at[0]): cell for at, cell in zip(tokens[1:-1:2], tokens[2::2], strict=True)}
        end = tokens[-2].end()
    for place, value in sorted(changes.items(), reverse=True):
        if isinstance(kind := kinds[place], list) and value not in kind:
            raise ValueError(
                f"The ARFF file declares no category {value!r}. Add it, or write .csv."
            )
        if "%" in kind and hasattr(value, "strftime"):
            value = value.strftime(kind.replace("%f", f"{value.microsecond // 1000:03d}"))
        new = "?" if value is None else _quoted(str(value).removesuffix(".0" * (kind in _NUMERIC)))
        if place in cells:
            line = line[: cells[place].start()] + new + line[cells[place].end() :]
        else:
            comma = "," * bool(cells or place > min(changes))
            line = line[:end] + comma + f"{place} " * is_sparse + new + line[end:]
    return line


def _layout(java: str = "yyyy-MM-dd'T'HH:mm:ss") -> str:
    """Translate a layout of dates for `strptime`."""

    def code(part: re.Match[str]) -> str:
        return part[1] or _JAVA_DATES.get(part[0]) or _JAVA_DATES.get(part[2], part[0])

    return re.sub(r"'([^']+)'|([a-zA-Z])\2*", code, java)


def _unquoted(token: str) -> str:
    if token[:1] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])


def _quoted(text: str) -> str:
    if re.fullmatch(r"[\w.+-]+", text):
        return text
    return "'" + re.sub(r"[\\'\n\t\r]", lambda c: repr(c[0] + '"')[1:-2], text) + "'"


def _unreadable(path: Path, number: int, line: str) -> ValueError:
    return ValueError(f"Line {number:,} of '{path}' is not ARFF that convac reads: {line[:60]!r}.")
