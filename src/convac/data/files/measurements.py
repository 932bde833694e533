"""Labels that are measurements: how to tell them from classes, and the numbers that they spell."""

import math
import re
from numbers import Number

import numpy as np
import pandas as pd
import pyarrow as pa

from convac.aliases import Floats
from convac.data.columns.number_text import Spelling, holds_numbers, interpretations, is_gap_word
from convac.data.files.labels import MOST_NUMERIC_CLASSES, Labels, number_the_classes

_THOUSANDS_OF_MONEY = re.compile(r"[-(]?[$£¥] ?-?[0-9]+,[0-9]{3}\)?")
"""Such a price has no three decimals, so its comma parts thousands unless the file says not."""


def are_measurements(labels: Labels, where: str) -> bool:
    """Whether labels are many different numbers, which do not merely count from 0 or 1.

    >>> prices = np.array([f"${10 * n}" for n in range(30)], dtype=object)
    >>> [are_measurements(each, "") for each in (prices, prices[:5], np.arange(90) % 30)]
    [True, False, False]
    """

    def refusal(cell: str, fault: str) -> ValueError:
        return ValueError(
            f"The label {cell[:60]!r} in {where} {fault}.\nCorrect it, or name it with --gap; if "
            "the labels are classes, give --task classification."
        )

    distinct = pd.factorize(labels)[1].tolist()
    if len(distinct) <= MOST_NUMERIC_CLASSES:
        return False
    if number_the_classes(distinct) and 2 * len(distinct) <= len(labels):
        return False
    texts = [each for each in distinct if isinstance(each, str)]
    if not all(isinstance(each, str | Number) for each in distinct):
        return False
    return not texts or holds_numbers(pa.array(map(str, distinct), pa.large_string()), refusal)


def measurements_in(labels: Labels, spelling: Spelling, where: str) -> Floats:
    """Return labels as numbers, with NaN for a gap. `spelling` is that of their file."""
    codes, distinct = pd.factorize(labels)
    own = Spelling.of([{each for each in distinct if isinstance(each, str)}], "")
    spelling = spelling if spelling.decimal or not own.decimal else own
    return np.array([*(_number(each, spelling, where) for each in distinct), math.nan])[codes]


def _number(label: object, spelling: Spelling, where: str) -> float:
    if is_gap_word(label):
        return math.nan
    if isinstance(label, Number | np.bool_):
        number = float(label)  # type: ignore[arg-type]
    elif options := interpretations(text := str(label).strip()):
        chosen = spelling.choose(options, text)
        if chosen is None and _THOUSANDS_OF_MONEY.fullmatch(text):
            chosen = options["."]
        if chosen is None:
            raise ValueError(
                f"The target {text!r} in {where} may mean {options['.']} or {options[',']}. "
                "Name the decimal mark with --decimal . or --decimal ,"
            )
        number = float(chosen)
    else:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(
            f"A regressor's targets are finite numbers, and {where} has {str(label)[:60]!r}. "
            "Correct it, or name it with --gap."
        )
    return number
