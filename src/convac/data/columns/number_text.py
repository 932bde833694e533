"""Text that spells numbers: its local forms, its gaps, and whether a column of it holds numbers."""

import functools
import itertools
import re
import string
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, final

import pyarrow as pa
import pyarrow.compute as pc

from convac.data.names import VERSION_NUMBER, fold

ArrowColumn = Any
"""An Arrow array or chunked array."""
Refusal = Callable[[str, str], ValueError]
"""Makes the error for a cell, given what is wrong with it."""
GAPS = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "Null", "NULL"}
)
_GAP_WORDS = {*map(fold, GAPS), "unknown", "missing", ".", ".."}
_GAP_WORDS |= {f".{letter}" for letter in string.ascii_lowercase}  # as Stata and SAS write gaps
_MEASURED = 10
"""With more distinct numbers than this, a column holds measurements; with more words, names."""
_CODE = r"^0[0-9]+$|^[+-]?[0-9]{16,}$"  # as a number it would lose its zeros or its last digits
_LIMIT = r"^[<>≤≥]=? ?[+-]?[.,]?[0-9]"
_WITH_UNIT = r"^[+-]?[0-9][0-9.,]* ?(\pL[\pL/]*|°\pL?)$"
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
"""In characters. Longer text is not matched, which bounds the time that a cell takes."""
_FIRST = 1000
"""So many cells of a column are looked at before all of it is."""


def is_gap_word(cell: object) -> bool:
    """Whether a cell among numbers or dates can only mean that the value is missing."""
    return isinstance(cell, str) and fold(cell) in _GAP_WORDS


def is_limit(cell: object) -> bool:
    """Whether a cell gives a bound on a number, as "<0.5" does."""
    return isinstance(cell, str) and bool(re.match(_LIMIT, cell.strip()))


def interpretations(cell: str) -> dict[str, str]:
    """Return the number that a cell spells under each decimal mark that fits it.

    >>> [*map(interpretations, ["1.234,5", "1,234", "12%", "abc"])]
    [{',': '1234.5'}, {'.': '1234', ',': '1.234'}, {'.': '12e-2', ',': '12e-2'}, {}]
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
            integral = re.sub(r"\D", "", digits[1]) or "0"
            fraction = f".{digits[2]}" if digits[2] else ""
            found[mark] = (
                number["sign"].strip("+") + integral + fraction + f"e{power}" * bool(power)
            )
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
        marks, known = set[str](), functools.cache(interpretations)
        for values in columns:
            # Which digits a number has does not matter, and a column has few other differences.
            shapes = _LEADING_ZERO.sub("", "\n".join(values)).translate(_ONES).split("\n")
            marked = (shape for shape in set(shapes) if "." in shape or "," in shape)
            if all(options := [known(shape) for shape in marked]):
                marks.update(*(option for option in options if len(option) == 1))
        # In a comma-separated file, "1,2" in quotes may as well be a list: it settles nothing.
        if marks == {"."} or (marks == {","} and separator != ","):
            return cls(marks.pop())
        return cls(None, point_assumed="." in marks or not (marks or separator == ";"))

    @property
    def reads_points(self) -> bool:
        """Whether a point is always a decimal point."""
        return self.decimal == "." or (self.decimal is None and self.point_assumed)

    def after(self, trained: str | None, is_alike: bool) -> "Spelling":
        """Return the spelling for a model whose training file had the decimal mark `trained`.

        That mark holds for a file that `is_alike`; if its numbers contradict it, none does.
        """
        if trained and is_alike:
            return Spelling(trained if self.decimal in (None, trained) else None, False)
        return Spelling(self.decimal, self.point_assumed and trained != ",")

    def read(self, text: ArrowColumn, refusal: Refusal) -> ArrowColumn:
        """Return trimmed text as floats. If a cell is a word, all stay text, as in "1234.5"."""
        if self.reads_points or not pc.any(pc.match_substring(text, ".")).as_py():
            plain = pc.replace_substring(text, ",", ".") if self.decimal == "," else text
            if (numbers := cast_text(plain, pa.float64())) is not None:
                return numbers
        distinct, spelled = pc.unique(text).drop_null(), []
        for cell in distinct.to_pylist():
            options, word = interpretations(cell), None if is_gap_word(cell) else cell
            spelled.append(self.choose(options, cell) if options else word)
            if options and spelled[-1] is None:
                raise refusal(cell, f"may mean {options['.']} or {options[',']}")
        plain = pa.array(spelled, text.type)
        return (cast_text(plain, pa.float64()) or plain).take(pc.index_in(text, distinct))

    def choose(self, options: dict[str, str], cell: str) -> str | None:
        """Return the right one of a cell's `interpretations`, or None if that cannot be told."""
        if len(set(options.values())) == 1:
            return next(iter(options.values()))
        if self.decimal:
            return options[self.decimal]
        return options["."] if self.point_assumed and "," not in cell else None


def cast_text(text: ArrowColumn, kind: pa.DataType) -> ArrowColumn | None:
    """Return plainly spelled numbers in an Arrow type, or None if some cell is not one."""
    try:
        text[:32].cast(kind)  # Arrow goes on past a failure, slowly
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def plain_measurements(text: ArrowColumn) -> ArrowColumn | None:
    """Convert text in one pass if it is many different numbers, with no marks but a point.

    This is a shortcut. Where it returns None, `holds_numbers` may still find numbers.
    """
    first = cast_text(text[:_FIRST], pa.float64())
    if first is None or pc.count_distinct(first).as_py() <= _MEASURED:
        return None
    if pc.any(pc.greater(first, pc.floor(first))).as_py():
        return cast_text(text, pa.float64())
    lengths = pc.binary_length(text)
    after_zero = pc.max(lengths.filter(pc.starts_with(text, "0"))).as_py() or 0
    if after_zero > 1 or pc.max(lengths).as_py() > 15:  # these may be codes
        return None
    integers = None if text.null_count else cast_text(text, pa.int64())
    return integers or cast_text(text, pa.float64())


def holds_numbers(text: ArrowColumn, refusal: Refusal | None = None) -> bool:
    """Whether trimmed text is a column of numbers, rather than of words or codes.

    Measurements must not become categories by a slip: `refusal(cell, fault)` is raised for those
    with a few words among them, or with a unit.
    """
    distinct = pc.unique(text).drop_null()
    if len(distinct) <= _MEASURED:  # versions 1.1 and 1.10 would become one number
        versions = [cell for cell in distinct.to_pylist() if VERSION_NUMBER.fullmatch(cell)]
        if len(set(map(float, versions))) < len(versions):
            return False
    if cast_text(pc.replace_substring(distinct, ",", "."), pa.float64()) is None:
        spelled = pc.match_substring_regex(distinct, r"(?i)^[^\pL<>≤≥]*\pN[^\pL]*(e[^\pL]+)?$")
        words, few = distinct.filter(pc.invert(spelled)), max(_MEASURED, len(distinct) // 20)
        if len(words) > _MEASURED:
            units = pc.unique(pc.replace_substring_regex(words[:_FIRST], _WITH_UNIT, r"\1"))
            if refusal and len(units) == 1:
                raise refusal(words[0].as_py(), "has a unit, so it is no number")
        limits = words.filter(pc.match_substring_regex(words, _LIMIT))
        if len(words) - len(limits) > few or len(words) == len(distinct):
            return False
        odd = [each for each in words.to_pylist() if not re.fullmatch("(?i)[+-]?inf(inity)?", each)]
        others = (cell.as_py() for cell in distinct.filter(spelled))
        odd += itertools.islice((cell for cell in others if not interpretations(cell)), few + 1)
        odd = sorted(cell for cell in odd if not is_gap_word(cell))
        strays = len(odd) - len(limits)
        # A mark such as "-" may be a gap even among the few numbers of a rating.
        least = _MEASURED if any(map(str.isalnum, "".join(odd))) else 2
        if refusal and odd and strays <= few and len(distinct) - len(odd) > max(least, strays):
            raise refusal(odd[0], "is not a number, as the others there are")
        if odd:
            return False
    has_codes = pc.any(pc.match_substring_regex(distinct, _CODE)).as_py()
    return not has_codes or bool(
        pc.any(pc.match_substring_regex(distinct, r"[.,]\d*[1-9]")).as_py()
    )
