"""Where a table starts among a file's first rows, and whether it has a header."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import final

from convac.data.columns.number_text import interpretations, is_gap_word
from convac.data.files.opening import Clues, ReadingOptions
from convac.data.files.tables.table import positional_name
from convac.data.names import fold, fold_name, listed

Rows = list[list[str]]
MAX_COLUMNS = 2**18
_FIRST_ROWS, _SAMPLE_ROWS, _SAMPLE_CELLS = 20, 1000, 2**16
"""The rows that are always looked at; and at most so many more rows, with so many cells."""
_MAX_NOTES = 50
"""The most rows of titles and notes above a table."""
_FIGURE = re.compile(r"\W*+\d[\W\dTZeE]*+")  # a number, a date, a time or a range
_STARTS_AS_FIGURE = re.compile(r"\W*\d")
_YEAR = re.compile(r"(1[89]|2[01])\d\d([-/].*)?|\d\d?[-/.](\d\d?[-/.])?(19|20)\d\d")

_logger = logging.getLogger(__name__)


@final
@dataclass(frozen=True)
class TableLayout:
    """The shape of the table in a file."""

    start: int
    """How many of the file's rows come before the first row of data."""
    header: list[str] | None
    width: int
    least: int
    """The fewest cells that a row may have: only unnamed, empty columns may be left off."""
    sample: Rows
    """The file's first rows."""


def usual_width(rows: Iterable[list[str]]) -> tuple[int, int]:
    """Return the row length that accounts for most cells, and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda pair: (pair[0] * pair[1], pair[0]))


def find_layout(
    file: Iterable[list[str]], reading: ReadingOptions, clues: Clues, path: Path, ragged: bool
) -> TableLayout:
    """Lay out a table from its first rows. In a `ragged` file, a row ends at its last value."""
    skipped = reading.skip_rows or 0
    rows = list(itertools.islice(file, skipped + _FIRST_ROWS))
    rows += itertools.islice(file, min(_SAMPLE_ROWS, _SAMPLE_CELLS // max([1, *map(len, rows)])))
    stripped = enumerate(([cell.strip() for cell in row] for row in rows[skipped:]), skipped)
    if not (filled := {number: row for number, row in stripped if any(row)}):
        raise ValueError(f"'{path}' has no rows. Export or download it again.")
    width = max(map(len, filled.values())) if ragged else usual_width(filled.values())[0]
    if width > MAX_COLUMNS:
        raise ValueError(f"'{path}' has {width:,} columns, past the limit of {MAX_COLUMNS:,}.")
    table = [row + [""] * (width - len(row)) * ragged for row in filled.values()]
    at, is_header = _first_row(table, width, reading, clues, path)
    if at:
        notes = listed([" ".join(filter(None, row)) for row in table[:at]], most=2)
        _logger.info(f"Skipped above the table in '{path}': {notes}.")
    number, body = list(filled)[at], table[at + is_header :]
    used = 0 if ragged else max((_extent(row) for row in body if len(row) == width), default=0)
    if not is_header:  # with no title above them, rows of bare separators are rows of gaps
        return TableLayout(number if at or ragged else skipped, None, width, used, rows)
    header = [*map(str, rows[number])]
    if header[0].startswith("# "):  # as NumPy writes it
        header[0] = header[0][2:]
    elif header[0] == "#" and len(header) == width + 1:
        del header[0]
    if len(header) >= used:
        header += [""] * (width - len(header))
    elif len(header) == width - 1 and len({row[0] for row in body}) == len(body) > 2:
        header.insert(0, "")  # R gives its column of row names no place in the header
    return TableLayout(number + 1, header, len(header), 0 if ragged else _extent(header), rows)


def _extent(row: list[str]) -> int:
    """Count the cells up to the last that holds something."""
    return next((len(row) - at for at, cell in enumerate(reversed(row)) if cell.strip()), 0)


def _first_row(
    rows: Rows, width: int, reading: ReadingOptions, clues: Clues, path: Path
) -> tuple[int, bool]:
    """Return the place of the table's first row, and whether that row is a header."""
    top, names = rows[: _MAX_NOTES if reading.skip_rows is None else 1], _words(clues.columns)
    for at, row in enumerate(top if names and reading.header is not False else ()):
        if 2 * len(names & _words(set(row))) > min(len(names), width):
            return at, True
    used = sum(map(any, zip(*(row for row in rows if len(row) == width), strict=True)))
    # Of the rows above the first that is plainly data, the header is the one with most names.
    verdicts: dict[int, bool | None] = {}
    for at in [at for at, row in enumerate(top) if not _is_bare(row, used)] or [0]:
        verdicts[at] = _is_header(rows[at], rows[at + 1 :], positional_name(0) in clues.columns)
        is_full = len(rows[at]) == width and sum(map(bool, rows[at])) >= used
        is_data = verdicts[at] is False or not (verdicts[at] or verdicts.get(at - 1, True))
        if is_full and (is_data or at + 2 >= len(rows)):
            break
    ranks = {
        at: (len(rows[at]) == width, len(set(rows[at]) - {""}), bool(verdict))
        for at, verdict in verdicts.items()
        if verdict is not False
    }
    at = max(ranks, key=ranks.__getitem__, default=min(verdicts))
    is_header = reading.header
    if is_header is None:
        is_header = bool(_words(clues.mentioned) & _words(rows[at])) or verdicts[at]
    rivals = [
        rows[o] for o in ranks if verdicts[o] and ranks[o] == ranks[at] and rows[o] != rows[at]
    ]
    if is_header is None or (
        is_header and any(not any(map(interpretations, row[1:])) for row in rivals)
    ):
        raise ValueError(
            f"The row {listed(rows[at], most=5)} of '{path}' may or may not be its header.\nSay "
            "which with --header or --no-header, and count any rows above it in --skip-rows."
        )
    if is_header:
        return at, True
    is_lone = reading.header is None and len(rows[0]) == 1 and width == 2
    if is_lone and all("," in interpretations(",".join(row)) for row in rows[1:]):
        raise ValueError(
            f"'{path}' may be one column with decimal commas, or two under a title. "
            "Give --separator ';' for the first, or --no-header for the second."
        )
    # A row with few values may be data, unless it cannot be a row of this table.
    is_title = (len(row) != width and not interpretations(row[0]) for row in top[: min(verdicts)])
    return sum(itertools.takewhile(bool, is_title)), False


def _words(names: Collection[str]) -> set[str]:
    return {fold_name(name) for name in names if name and not _FIGURE.fullmatch(name)}


def _is_bare(row: list[str], used: int) -> bool:
    """Whether a row has too few cells to be the header of a table with `used` columns."""
    count = sum(map(bool, row))
    lone = count == 1 and bool(row[0]) and (used > 1 or row[0].startswith(("# ", "sep=")))
    return lone or 2 * count < used


def _is_header(row: list[str], below: Rows, unnamed: bool) -> bool | None:
    """Tell names from values, by the column under each cell; None if the row could be either.

    With `unnamed`, the model that reads the table was trained on one without a header.
    """
    body = [other for other in below if len(other) == len(row) and other != row]
    if below and len(row) != usual_width(below)[0] and not any(map(_FIGURE.fullmatch, row)):
        return True
    figures: list[tuple[str, list[str]]] = []
    names = seen = new = 0  # words over figures, words that recur below, and other words
    for at, cell in enumerate(row):
        column = [other[at] for other in body if other[at]]
        if _FIGURE.fullmatch(cell):
            figures.append((cell, column))
        elif any(map(str.isalnum, cell)) and not is_gap_word(cell):
            probe = [each for each in column[:: len(column) // 20 + 1] if not is_gap_word(each)]
            is_figure = (
                _FIGURE.fullmatch if _STARTS_AS_FIGURE.match(cell) else _STARTS_AS_FIGURE.match
            )
            if 2 * sum(bool(is_figure(each)) for each in probe) > len(probe):
                names += cell not in column
            elif fold(cell) in map(fold, set(column)):
                seen += 1
            else:
                new += 1
    if figures and not seen and (verdict := _are_names(figures)) is not False:
        return verdict or (names > 0 and len(figures) >= 5) or None
    if names:
        return True if names + new > len(figures) + seen else None
    if (
        figures
        or unnamed
        or seen >= new
        or row in below
        or any(map(is_gap_word, filter(None, row)))
    ):
        return False
    if not body or (not row[0] and all(other[0].isdigit() for other in body)):
        return len(set(row)) == len(row)
    # Words over words: in a header, two more are unique to their columns than in any other row.
    columns = [Counter(column) for column in zip(*body, strict=True)]
    most = max(sum(c[cell] == 1 for c, cell in zip(columns, r, strict=True)) for r in body)
    is_list = len(row) == 1 and len(columns[0]) < len(body)
    return True if is_list or new >= most + 2 else None


def _are_names(figures: list[tuple[str, list[str]]]) -> bool | None:
    """Whether figures name the columns under them, as years or a series may; None if unsure."""
    are_years = all(_YEAR.fullmatch(cell) for cell, _ in figures)
    if are_years and not any(all(map(_YEAR.match, below)) for _, below in figures):
        return len(figures) > 2 or None
    series = [float(interpretations(cell).get(".", "nan")) for cell, _ in figures]
    steps = {after - before for before, after in itertools.pairwise(series)}
    if not (steps and (all(step > 0 for step in steps) or all(step < 0 for step in steps))):
        return False
    outside = 0
    for value, (_, below) in zip(series, figures, strict=True):
        known = [float(each) for cell in set(below) for each in interpretations(cell).values()]
        outside += len(below) >= 5 and not min(known, default=0) <= value <= max(known, default=0)
    if (len(steps) == 1 and len(series) >= 5) or (
        2 * outside > len(series) and (len(series) > 2 or series == [0, 1])
    ):
        return series[:3] == [0, 1, 2] or None  # as pandas names columns
    return False
