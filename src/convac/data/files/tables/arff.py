"""Rows of a Weka ARFF file, dense or sparse."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import final

from convac.data.files.tables.delimited import open_text

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]++)\s*(\S.*)", re.IGNORECASE)
_CELL = re.compile(rf"\s*+({_QUOTED}|(?!['\"])[^,]*+)\s*+,")
_SPARSE_CELL = re.compile(rf"\s*+([0-9]{{1,9}})\s++({_QUOTED}|(?!['\"])[^,]*+)\s*+,")
_BEFORE_COMMENT = re.compile(rf"((?:{_QUOTED}|[^'\"%]|(?<=\S)%)*+)%")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


@final
@dataclass(frozen=True)
class Arff:
    """An ARFF file and what its header declares."""

    path: Path
    encoding: str
    names: list[str]
    nominal: frozenset[str]
    defaults: list[str]
    """What a sparse row means by leaving a cell out: zero, or the first declared category."""
    start: int

    @classmethod
    def open(cls, path: Path, encoding: str) -> "Arff":
        """Read the header."""
        names: list[str] = []
        defaults: list[str] = []
        nominal: set[str] = set()
        with open_text(path, encoding) as text:
            for number, line in enumerate(map(_uncommented, text), 1):
                if line.lower().startswith("@data") and names:
                    return cls(path, encoding, names, frozenset(nominal), defaults, number)
                if not line or line.lower().startswith("@relation"):
                    continue
                attribute = _ATTRIBUTE.fullmatch(line)
                if not attribute or attribute[2].lower().startswith("relational"):
                    raise _unreadable(path, number, line)
                names.append(_unquoted(attribute[1]))
                defaults.append("0")
                if attribute[2].startswith("{"):
                    nominal.add(names[-1].strip())
                    first = _CELL.match(attribute[2][1:].rpartition("}")[0] + ",")
                    defaults[-1] = _unquoted(first[1]) if first else "?"
        raise ValueError(f"'{path}' has no @data line, so it is not a whole ARFF file.")

    def rows(self) -> Iterator[list[str]]:
        """Yield the cells of each line; header lines and comments have none."""
        with open_text(self.path, self.encoding) as text:
            for number, line in enumerate(map(_uncommented, text), 1):
                if number <= self.start or not line:
                    yield []
                elif line.startswith("{") and line.endswith("}"):
                    yield self._sparse_row(line[1:-1].strip(), number)
                elif "'" in line or '"' in line:
                    yield [_unquoted(cell[1]) for cell in self._split(_CELL, line, number)]
                else:
                    yield [cell.strip() for cell in line.split(",")]

    def _sparse_row(self, line: str, number: int) -> list[str]:
        row = self.defaults.copy()
        for cell in self._split(_SPARSE_CELL, line, number) if line else ():
            if int(cell[1]) >= len(row):
                raise _unreadable(self.path, number, line)
            row[int(cell[1])] = _unquoted(cell[2])
        return row

    def _split(self, pattern: re.Pattern[str], line: str, number: int) -> Iterator[re.Match[str]]:
        closed, position = line + ",", 0
        while position < len(closed):
            if not (cell := pattern.match(closed, position)):
                raise _unreadable(self.path, number, line)
            position = cell.end()
            yield cell


def _uncommented(line: str) -> str:
    before = _BEFORE_COMMENT.match(line) if "%" in line else None
    return (before[1] if before else line).strip()


def _unquoted(cell: str) -> str:
    if not cell.startswith(("'", '"')):
        return cell.strip()
    if "\\" not in cell:
        return cell[1:-1]
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), cell[1:-1])


def _unreadable(path: Path, number: int, line: str) -> ValueError:
    return ValueError(f"Line {number:,} of '{path}' is not ARFF that convac reads: {line[:60]!r}.")
