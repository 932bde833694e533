"""Class labels: where a table holds them, and which spellings are one class."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from convac.data.columns.number_text import interpretations
from convac.data.files.arrays import Array
from convac.data.files.tables.table import TableFile
from convac.data.names import category_key, is_meant_literally, listed

Labels = Array
"""One object a row; None where a row has no label."""

UNLABELLED, UNKNOWN = -1, -2
MOST_NUMERIC_CLASSES = 20
"""With more different labels than this, numbers are measurements, unless they count from 0 or 1."""
_MOST_INTEGERS = 50
"""Images cannot be regressed, so up to this many integers are taken for their classes."""

_logger = logging.getLogger(__name__)


def labels_in(columns: pd.DataFrame, where: str) -> Labels:
    """Return the labels in one column, or in one column per class that holds 0 or 1."""
    if columns.shape[1] == 1:
        codes, values = pd.factorize(columns.iloc[:, 0])
        return np.array([*values.tolist(), None], dtype=object)[codes]
    marks = np.column_stack([_marks(column) for _, column in columns.items()])
    wrong = ~np.isin(marks, (0, 1)).all(axis=1) | (marks.sum(axis=1) > 1)
    if wrong.any():
        raise ValueError(
            f"Labels in several columns must be one 1 and otherwise 0, and {where} has a row "
            f"{listed(columns.iloc[wrong.argmax()].tolist())}. Give one label a row."
        )
    unnamed = all(re.fullmatch(r"(column_)?\d+", str(name)) for name in columns)
    classes = np.array(range(marks.shape[1]) if unnamed else columns.columns, dtype=object)
    return np.where(marks.any(axis=1), classes[marks.argmax(axis=1)], np.array(None))


def _marks(column: "pd.Series[Any]") -> Array:
    codes, values = pd.factorize(column)
    return np.array([*({"0": 0, "1": 1}.get(category_key(each), -1) for each in values), 0])[codes]


def targets(table: TableFile, target: str) -> list[str]:
    """Return the column that `target` means, or the one-hot columns in a range such as 257-266."""
    ends = re.fullmatch(r"([0-9]+)-([0-9]+)", target)
    if not ends or table.match(target):
        return [table.find(target)]
    first, last = map(int, ends.groups())
    if not 1 <= first < last <= len(table.names):
        raise ValueError(f"'{table.path}' has the columns 1-{len(table.names)}, not {target}.")
    return table.names[first - 1 : last]


def _integers(keys: Sequence[str]) -> list[int]:
    return [int(key) for key in keys if re.fullmatch(r"0|[+-]?[1-9][0-9]{0,14}", key)]


def number_the_classes(distinct: Sequence[object]) -> bool:
    """Whether different labels count from 0 or 1, as the numbers of classes do."""
    found = _integers([category_key(each) for each in distinct])
    return len(found) == len(distinct) and min(found) >= 0 and max(found) <= len(found)


def classes_of(labels: Labels, where: str, merge: bool, declared: bool) -> Array:
    """Return labels without gaps as integers or text, to train on.

    With `merge`, as for typed labels, spellings of one label become its commonest. Measurements
    are refused, unless the user `declared` them to be categories.
    """
    codes, values = pd.factorize(labels)
    counts, names = np.bincount(codes), [str(value) for value in values]
    keys = [category_key(value) for value in values]
    integers = _integers(keys)
    are_integers, most = len(integers) == len(keys), max(_MOST_INTEGERS, len(labels) // 2)
    if not number_the_classes(keys):
        are_numbers = all(interpretations(key) and not re.match("0[0-9]", key) for key in keys)
        most = MOST_NUMERIC_CLASSES if are_numbers and not are_integers else most
        most = _MOST_INTEGERS if are_integers and merge else most
    if len(values) > most and not declared:
        raise ValueError(
            f"{where} has {len(values):,} different labels, such as {listed(names[:3])}: "
            "measurements or IDs, not classes. Choose other labels, or group these; if they are "
            "classes, give --task classification."
        )
    if all(isinstance(value, bool) for value in values):
        return labels.astype(bool)
    if are_integers and not any(name.isalpha() for name in names):
        return np.array(integers, np.int64)[codes]
    commonest: dict[str, int] = {}
    for code in np.argsort(-counts, kind="stable") if merge else ():
        usual = commonest.setdefault(keys[code], code)
        # "a" and "A" can be classes of their own, unless one is a rare slip.
        is_slip = names[code].isalpha() and 10 * counts[code] <= counts[usual]
        if usual != code and (is_slip or not is_meant_literally(names[code])):
            _logger.info(f"Labels {names[code]!r} read as {names[usual]!r}: {counts[code]:,}.")
            names[code] = names[usual]
    return np.array(names, dtype=object)[codes]


def class_numbers(labels: Labels, classes: Sequence[object]) -> Array:
    """Return each label's place among a model's `classes`, or UNLABELLED or UNKNOWN."""
    exact = {str(name): number for number, name in enumerate(classes)}
    keyed: dict[str, int] = {}
    for number, key in enumerate(map(category_key, classes)):
        keyed[key] = UNKNOWN if key in keyed else number
    codes, values = pd.factorize(labels)
    found = [exact.get(str(value), keyed.get(category_key(value), UNKNOWN)) for value in values]
    return np.array([*found, UNLABELLED])[codes]
