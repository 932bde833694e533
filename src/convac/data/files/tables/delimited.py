"""Rows of a text table: CSV, TSV and their like."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, final

from convac.data.columns.number_text import readings
from convac.data.files.opening import Reading, open_bytes

MAX_LINE = 2**24
_SAMPLE = 2**16
# In order of preference: where a semicolon and a comma both fit, the commas are decimal marks.
_SEPARATORS = "\t;|,"


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Open a text file, gzipped or not, past any byte-order mark."""
    with open_bytes(path) as stream:
        try:
            codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
            text = io.TextIOWrapper(stream, codec, newline="")
        except LookupError:
            raise ValueError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from None
        try:
            yield text
        except UnicodeError:
            raise _not_text(path, encoding) from None


def _not_text(path: Path, encoding: str) -> ValueError:
    return ValueError(
        f"'{path}' is not {encoding} text. Name its encoding, such as --encoding cp1252 (Excel's "
        "CSV) or --encoding utf-16 (Excel's Unicode text)."
    )


def usual_width(rows: Iterable[list[str]]) -> tuple[int, int]:
    """Return the row length that accounts for most cells, and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda pair: (pair[0] * pair[1], pair[0]))


@final
@dataclass(frozen=True)
class Delimited:
    """A text table and the way that it separates cells."""

    path: Path
    encoding: str
    separator: str
    spaced: bool
    """Whether spaces after a separator belong to it, as they must before a quote."""

    @classmethod
    def open(cls, path: Path, reading: Reading) -> "Delimited":
        """Find the separator from the file's first lines, unless `reading` gives it."""
        with open_text(path, reading.encoding) as text:
            lines = _first_lines(text, path, reading.skip_rows or 0)
        if lines and lines[0].count("\0") * 3 > len(lines[0]):
            raise _not_text(path, reading.encoding)
        stated = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None
        separator = reading.separator or (stated[1] if stated else _find_separator(lines))
        spaced = separator == " " or any(f'{separator} "' in line for line in lines)
        return cls(path, reading.encoding, separator, spaced)

    def rows(self) -> Iterator[list[str]]:
        """Yield each row's cells as they were typed; a blank line has none."""
        with open_text(self.path, self.encoding) as text:
            lines = map(str.strip, text) if self.separator == " " else text
            # Strict, or an unclosed quote would swallow the rows after it.
            reader = csv.reader(
                lines, delimiter=self.separator, skipinitialspace=self.spaced, strict=True
            )
            try:
                yield from reader
            except csv.Error as error:
                raise ValueError(
                    f"'{self.path}' has an unclosed or stray quote at or before line "
                    f'{reader.line_num:,} ({error}). A quote inside a quoted cell is written "".'
                ) from None


def _first_lines(text: IO[str], path: Path, skipped: int) -> list[str]:
    lines: list[str] = []
    size = 0
    for line in itertools.islice(iter(lambda: text.readline(MAX_LINE), ""), skipped, None):
        if len(line) == MAX_LINE:
            raise ValueError(f"'{path}' has a line past the limit of {MAX_LINE:,} characters.")
        if line.strip():
            lines.append(line)
            size += len(line)
        if size > _SAMPLE and len(lines) >= 10:
            break
    return lines


def _find_separator(lines: list[str]) -> str:
    lines = [line for line in lines if not line.startswith("#")] or lines
    # Quoted text is blanked out, so that what is left can be split without parsing.
    bare = re.sub(r'(?<![^\s,;|])"(?:[^"]|"")*+"', "x", "".join(lines)).splitlines()
    if not bare:
        return ","
    shapes = {mark: usual_width(line.split(mark) for line in bare) for mark in _SEPARATORS}
    agreeing = {mark: rows for mark, (width, rows) in shapes.items() if width > 1}
    if agreeing:
        return max(agreeing, key=agreeing.__getitem__)
    # Spaces also part the words of a one-column table, so they need more to speak for them.
    width, rows = usual_width(line.split() for line in bare)
    last = bare[-1].split()[:100]
    numbers = sum(bool(readings(cell)) for cell in last)
    regular = rows == len(bare) and (width > 2 or numbers > 0)
    return " " if width > 1 and (regular or 2 * numbers > len(last)) else ","
