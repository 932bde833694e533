"""Class labels: where a table holds them, and which spellings are one class."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from convac.data.cells import fold, readings
from convac.data.files.arrays import Array
from convac.data.files.opening import listed
from convac.data.files.tables.table import Table

Labels = Array
"""One object a row; None where a row has no label."""

UNLABELLED, UNKNOWN = -1, -2

_log = logging.getLogger(__name__)


def label_key(label: object) -> str | float:
    """Return what is left of a label when its spelling does not count.

    >>> label_key(">50K.") == label_key(" >50k"), label_key("1.0") == label_key(1)
    (True, True)
    """
    text = fold(str(label))
    plain = re.fullmatch(r"(?![+-]?[0-9]{16})[0-9.,e+-]+", text)  # a float would merge long codes
    numbers = set(readings(text).values()) if plain else set()
    return float(numbers.pop()) if len(numbers) == 1 else text.removesuffix(".")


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
    meanings = {0: 0, 1: 1, "false": 0, "true": 1}
    return np.array([*(meanings.get(label_key(value), -1) for value in values), 0])[codes]


def targets(table: Table, target: str) -> list[str]:
    """Return the column that `target` means, or the one-hot columns in a range such as 257-266."""
    ends = re.fullmatch(r"([0-9]+)-([0-9]+)", target)
    if not ends or table.match(target):
        return [table.find(target)]
    first, last = map(int, ends.groups())
    if not 1 <= first < last <= len(table.names):
        raise ValueError(f"'{table.path}' has the columns 1-{len(table.names)}, not {target}.")
    return table.names[first - 1 : last]


def classes_of(labels: Labels, where: str, merge: bool) -> Array:
    """Return labels without gaps as integers or text, to train on.

    With `merge`, as for typed labels, spellings of one label become its commonest.
    """
    codes, values = pd.factorize(labels)
    counts = np.bincount(codes)
    keys = [label_key(value) for value in values]
    fractions = any(isinstance(key, float) and not key.is_integer() for key in keys)
    if len(values) > (20 if fractions else max(50, len(labels) // 2)):
        raise ValueError(
            f"{where} has {len(values):,} different labels, such as {listed(values[:3].tolist())}: "
            "measurements or IDs, not classes. Choose other labels, or group these."
        )
    padded = any(re.fullmatch("0[0-9]+", str(value)) for value in values)
    if all(isinstance(key, float) and abs(key) < 2**53 for key in keys) and not (
        fractions or padded
    ):
        return np.array(keys, np.int64)[codes]
    if all(isinstance(value, bool) for value in values):
        return labels.astype(bool)
    names = [str(value) for value in values]
    commonest: dict[str | float, int] = {}
    for code in np.argsort(-counts, kind="stable") if merge else ():
        usual = commonest.setdefault(keys[code], code)
        # "a" and "A", or "Aa" and "aa", can be classes of their own unless one is a rare slip.
        if usual != code and (len(names[code]) > 2 or 10 * counts[code] <= counts[usual]):
            _log.info(f"Labels {names[code]!r} read as {names[usual]!r}: {counts[code]:,}.")
            names[code] = names[usual]
    return np.array(names, dtype=object)[codes]


def class_numbers(labels: Labels, classes: Sequence[object]) -> Array:
    """Return each label's place among a model's `classes`, or UNLABELLED or UNKNOWN."""
    exact = {str(name): number for number, name in enumerate(classes)}
    keyed: dict[str | float, int] = {}
    for number, key in enumerate(map(label_key, classes)):
        keyed[key] = UNKNOWN if key in keyed else number
    codes, values = pd.factorize(labels)
    found = [exact.get(str(value), keyed.get(label_key(value), UNKNOWN)) for value in values]
    return np.array([*found, UNLABELLED])[codes]
