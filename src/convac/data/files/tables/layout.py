"""Where a table starts among a file's first rows, and whether it has a header."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import final

from convac.data.columns.number_text import GAPS, readings
from convac.data.files.opening import Reading
from convac.data.files.tables.delimited import usual_width
from convac.data.names import fold, fold_name, listed

MAX_COLUMNS = 2**18
_MAX_NOTES = 50
# A number, a date, a time or a range: digits and punctuation.
_FIGURE = re.compile(r"\W*+\d[\W\dTZeE]*+")

_log = logging.getLogger(__name__)


@final
@dataclass(frozen=True)
class Layout:
    """The shape of the table in a file."""

    start: int
    """How many of the file's rows come before the first row of data."""
    header: list[str] | None
    width: int
    least: int
    """The fewest cells that a row may have: only unnamed, empty columns may be left off."""


@final
@dataclass(frozen=True)
class Clues:
    """What is known of a header before the file is opened."""

    trained: Collection[str] = ()
    """The names in the table that a model was trained on."""
    mentioned: Collection[str] = ()
    """Names by which the user has referred to columns."""


def positional_name(position: int) -> str:
    """Name a column that has no name. `position` counts from 0, the name from 1."""
    return f"column_{position + 1}"


def find_layout(
    rows: list[list[str]], reading: Reading, clues: Clues, path: Path, ragged: bool
) -> Layout:
    """Lay out a table from its first `rows`.

    In a `ragged` source, such as a workbook, a row ends at its last value.
    """
    filled = {
        number: cells
        for number, row in enumerate(rows)
        if number >= (reading.skip_rows or 0) and any(cells := [cell.strip() for cell in row])
    }
    if not filled:
        raise ValueError(f"'{path}' has no rows. Export or download it again.")
    width = max(map(len, filled.values())) if ragged else usual_width(filled.values())[0]
    if width > MAX_COLUMNS:
        raise ValueError(f"'{path}' has {width:,} columns, past the limit of {MAX_COLUMNS:,}.")
    if ragged:
        filled = {number: row + [""] * (width - len(row)) for number, row in filled.items()}
    numbers, table = list(filled), list(filled.values())
    at, is_header = _first_row(table, width, reading, clues, path)
    if at:
        notes = listed([" ".join(filter(None, row)) for row in table[:at]], most=2)
        _log.info(f"Skipped above the table in '{path}': {notes}.")
    used = max((_extent(row) for row in table[at + is_header :] if len(row) == width), default=0)
    if not is_header:
        # With no title above them, rows of bare separators are rows of gaps.
        start = numbers[at] if at or ragged else reading.skip_rows or 0
        return Layout(start, None, width, 1 if ragged else used)
    header = _fitted_header(rows[numbers[at]], table[at + 1 :], width, 0 if ragged else used)
    least = 1 if ragged else _extent(header)
    return Layout(numbers[at] + 1, header, len(header), least)


def _extent(row: Sequence[str]) -> int:
    """Count the cells up to the last that holds something."""
    return next((len(row) - at for at, cell in enumerate(reversed(row)) if cell.strip()), 0)


def _fitted_header(header: list[str], body: list[list[str]], width: int, used: int) -> list[str]:
    if header[0].startswith("# "):  # as NumPy writes it
        header = [header[0][2:], *header[1:]]
    elif header[0] == "#" and len(header) == width + 1:
        header = header[1:]
    if len(header) >= used:
        return header + [""] * (width - len(header))
    if len(header) == width - 1 and len({row[0] for row in body}) == len(body) > 2:
        return ["", *header]  # R gives its column of row names no place in the header
    return header  # the first longer row will be reported


def _first_row(
    rows: list[list[str]], width: int, reading: Reading, clues: Clues, path: Path
) -> tuple[int, bool]:
    """Return the place of the table's first row, and whether that row is a header."""
    top = rows[: 1 if reading.skip_rows is not None else _MAX_NOTES]
    names = _words(clues.trained)
    if names and reading.header is not False:
        for at, row in enumerate(top):
            known = names.intersection(fold_name(cell) for cell in set(row))
            if 2 * len(known) > min(len(names), width):
                return at, True
    used = sum(map(any, zip(*(row for row in rows if len(row) == width), strict=True)))
    at = next((at for at, row in enumerate(top) if not _is_note(row, used)), 0)
    is_header = reading.header
    if is_header is None and _words(clues.mentioned) & _words(rows[at]):
        is_header = True
    if is_header is None:
        unnamed = any(positional_name(place) in clues.trained for place in (0, 1))
        is_header = _is_header(rows[at], rows[at + 1 :], unnamed, path)
    first = at
    while at + 1 < len(top) and _is_better_header(rows[at + 1], rows[at], rows[at + 2 :], width):
        at += 1
    if is_header is None and at == first:
        raise ValueError(
            f"The first row of '{path}' ({listed(rows[at], most=5)}) may be a header or data. "
            "Say which with --header or --no-header."
        )
    if is_header is not False:
        return at, True
    if reading.header is None and _is_split_column(rows):
        raise ValueError(
            f"'{path}' may be one column with decimal commas, or two under a title. "
            "Give --separator ';' for the first, or --no-header for the second."
        )
    # A row with few values may be data, unless it cannot be a row of this table.
    titles = itertools.takewhile(lambda row: len(row) != width and _is_words(row), top[:first])
    return len(list(titles)), False


def _words(names: Collection[str]) -> set[str]:
    return {fold_name(name) for name in names if name and not _FIGURE.fullmatch(name)}


def _is_split_column(rows: list[list[str]]) -> bool:
    """Whether one name stands over rows such as 12,5."""
    name, *body = rows
    whole = len(name) == 1 and any(len(row) == 2 for row in body)
    return whole and all("," in readings(",".join(row)) for row in body)


def _is_note(row: list[str], used: int) -> bool:
    """Whether a row is too bare to be the header of a table with `used` columns."""
    count = sum(map(bool, row))
    lone = count == 1 and bool(row[0]) and (used > 1 or row[0].startswith(("# ", "sep=")))
    return lone or 2 * count < used


def _is_words(row: list[str]) -> bool:
    return any(character.isalpha() for character in row[0]) or row[0].startswith(("#", "```"))


def _votes(row: list[str], body: list[list[str]]) -> Counter[str]:
    """Compare each cell with the column under it.

    Over a column of figures, a cell is a "word" or a "figure". Over a column of repeated values,
    it is "seen" there or "unseen". Other columns cannot tell a name from a value.
    """
    votes: Counter[str] = Counter()
    columns = zip(*(other for other in body if len(other) == len(row)), strict=True)
    for cell, column in itertools.zip_longest(row, columns, fillvalue=()):
        if not isinstance(cell, str) or cell in GAPS or not cell.strip("-."):
            continue
        values = [value for value in column if value not in GAPS]
        probe = values[:: len(values) // 20 + 1]
        figures = sum(bool(_FIGURE.fullmatch(value)) for value in probe)
        if _FIGURE.fullmatch(cell) and (figures or not values):
            votes["figure"] += 1
        elif 2 * figures > len(probe) and cell not in values:
            votes["word"] += 1
        elif fold(cell) in map(fold, distinct := set(values)):
            votes["seen"] += 1
        elif 0 < 2 * len(distinct) <= len(values):
            votes["unseen"] += 1
    return votes


def _is_header(row: list[str], body: list[list[str]], unnamed: bool, path: Path) -> bool | None:
    """Tell names from values; None if the row could be either.

    With `unnamed`, the model that reads the table was trained on one without a header.
    """
    if all(cell in GAPS for cell in row):
        return False
    if len(row) != len(body[-1] if body else row) and not any(map(_FIGURE.fullmatch, row)):
        return True
    votes = _votes(row, [other for other in body if other != row])  # joined files repeat a header
    if not votes["word"] and row in body:
        votes = _votes(row, body)
    for_header, for_data = votes["word"] + votes["unseen"], votes["figure"] + votes["seen"]
    if not (for_data or votes["word"]):  # words over words
        names = [cell for cell in row if cell]
        if unnamed or len(set(names) - GAPS) < len(names) or not all(row[1:-1]):
            return False
        indexed = not row[0] and len({line[0] for line in body if line[0].isdigit()}) == len(body)
        if len(row) > 1 and body and not (for_header or indexed):
            return None
        _log.info(f"The first row of '{path}' is read as its header: {listed(row, most=3)}.")
        return True
    if not for_data:
        return True
    if not votes["seen"] and _is_numbering(row, body):
        return True if for_header or row[:3] in (["0", "1", "2"], ["", "0", "1"]) else None
    if votes["word"]:
        return True if for_header > for_data else None
    return not votes["figure"] and for_header > for_data


def _is_numbering(row: list[str], body: list[list[str]]) -> bool:
    """Whether the numbers in a row rise evenly, as years or pandas' default names do."""
    places = {at: float(value) for at, cell in enumerate(row) if (value := readings(cell).get("."))}
    steps = {after - before for before, after in itertools.pairwise(places.values())}
    if len(steps) != 1 or min(steps) <= 0 or (len(places) == 2 and row[:2] != ["0", "1"]):
        return False
    strangers = sum(all(other[at : at + 1] != [row[at]] for other in body) for at in places)
    return len(places) >= 5 or (len(body) >= 5 and 2 * strangers >= len(places))


def _is_better_header(row: list[str], above: list[str], body: list[list[str]], width: int) -> bool:
    """Whether `row` holds the names, and the row `above` only groups them or describes the file."""
    if len(row) != width or (len(above) == width and len(set(row) - GAPS) < len(set(above) - {""})):
        return False
    votes = _votes(row, body)
    if votes["figure"] or votes["seen"]:
        return False
    return votes["word"] > 0 or (len(above) != width and votes["unseen"] == width)
