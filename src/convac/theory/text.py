"""Write numbers of thousands of digits, fractions and tables as text."""

import math
from collections.abc import Sequence
from fractions import Fraction

import flint


def readable(number: int) -> str:
    """Write an integer in full if it is short, and otherwise in scientific notation.

    >>> readable(65536), readable(2**20000)
    ('65,536', '3.98e6020')
    """
    if number < 10**12:
        return f"{number:,}"
    exponent, fraction = divmod(math.log10(number), 1)
    mantissa, _, carry = f"{10**fraction:.2e}".partition("e")
    return f"{mantissa}e{int(exponent) + int(carry)}"


def json_number(number: int) -> int | str:
    """Return the number itself if every JSON reader keeps it exact, and otherwise its digits."""
    return number if number < 2**53 else str(flint.fmpz(number))


def readable_ratio(ratio: Fraction) -> str:
    """Write a fraction exactly if that is short, and otherwise to three digits.

    >>> readable_ratio(Fraction(17, 3)), readable_ratio(Fraction(12345, 1001))
    ('17/3', '12.3')
    """
    if ratio.denominator == 1 or ratio >= 1000:
        return readable(round(ratio))
    return str(ratio) if ratio.denominator < 100 else f"{float(ratio):.3g}"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Lay out rows of cells in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
