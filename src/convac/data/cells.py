"""What typed text means: gaps, numbers in their local spellings, and when two words are one."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import final

GAPS = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "Null", "NULL"}
)

_NUMBER = re.compile(
    r"[$€£¥]? ?(?P<sign>[+-]?)[$€£¥]?(?P<digits>[.,]?[0-9][0-9.,' ]*?)"
    r"(?:[eE](?P<power>[+-]?[0-9]{1,3}))? ?(?P<unit>[$€£¥%]?)"
)
_DIGITS = {
    mark: re.compile(rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[{group}' ][0-9]{{3}})+)(?:[{mark}]([0-9]*))?")
    for mark, group in (".,", ",.")
}
_ACCOUNTANTS_MINUS = re.compile(r"\((.+)\)|(.*[0-9])-")
_TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}", "-'")
_LEADING_ZERO = re.compile(r"0(?<![0-9.,]0)(?=[.,])")
_ONES = str.maketrans("023456789", "1" * 9)
_LONGEST_NUMBER = 100


def fold(text: str) -> str:
    """Return what is left of a value when letter case, spacing and Unicode form do not count.

    >>> fold("  Never   MARRIED ")
    'never married'
    """
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def fold_name(name: str) -> str:
    """Like `fold`, for a column's name: `_`, `-` and `.` count as spaces.

    >>> fold_name("Body Mass") == fold_name("body_mass")
    True
    """
    return fold(re.sub(r"(?<=\w)[_.-]+(?=\w)", " ", name))


def readings(cell: str) -> dict[str, str]:
    """Return the number that a cell spells under each decimal mark that fits it.

    >>> readings("1.234,5"), readings("1,234"), readings("12%"), readings("abc")
    ({',': '1234.5'}, {'.': '1234', ',': '1.234'}, {'.': '12e-2', ',': '12e-2'}, {})
    """
    text = unicodedata.normalize("NFKC", cell).translate(_TYPOGRAPHY)
    if accounted := _ACCOUNTANTS_MINUS.fullmatch(text):
        text = f"-{accounted[1] or accounted[2]}"
    if len(text) > _LONGEST_NUMBER or not (number := _NUMBER.fullmatch(text)):
        return {}
    power = int(number["power"] or 0) - 2 * (number["unit"] == "%")
    found = {}
    for mark, pattern in _DIGITS.items():
        if digits := pattern.fullmatch(number["digits"]):
            whole = re.sub(r"\D", "", digits[1]) or "0"
            fraction = f".{digits[2]}" if digits[2] else ""
            found[mark] = number["sign"].strip("+") + whole + fraction + f"e{power}" * bool(power)
    return found


@final
@dataclass(frozen=True)
class Spelling:
    """How one file writes numbers. It matters only for cells such as 1,234 that read two ways."""

    decimal: str | None
    """The decimal mark, if the user or the file has settled it."""
    point_assumed: bool = True
    """Failing that, whether nothing speaks against reading 1.234 as a fraction."""

    @classmethod
    def of(cls, columns: Iterable[set[str]], separator: str) -> "Spelling":
        """Infer the spelling from the distinct values of each column in a file's first rows."""
        marks: set[str] = set()
        for values in columns:
            # Which digits a number has does not matter, and a column has few other differences.
            shapes = _LEADING_ZERO.sub("", "\n".join(values)).translate(_ONES).split("\n")
            marked = (shape for shape in set(shapes) if "." in shape or "," in shape)
            if all(options := [readings(shape) for shape in marked]):
                marks.update(*(option for option in options if len(option) == 1))
        # In a comma-separated file, "1,2" in quotes may as well be a list: it settles nothing.
        if marks == {"."} or (marks == {","} and separator != ","):
            return cls(marks.pop())
        return cls(None, point_assumed="." in marks or not (marks or separator == ";"))

    @property
    def reads_points(self) -> bool:
        """Whether a point is always a decimal point."""
        return self.decimal == "." or (self.decimal is None and self.point_assumed)

    def choose(self, options: dict[str, str], cell: str) -> str | None:
        """Return the right one of a cell's `readings`, or None if that cannot be told."""
        if len(set(options.values())) == 1:
            return next(iter(options.values()))
        if self.decimal:
            return options[self.decimal]
        return options["."] if self.point_assumed and "," not in cell else None
