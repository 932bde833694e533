"""Names for the outcomes of a column's distribution, in tables and figures."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

_DIGITS, _ALL_DIGITS = 6, 17
"""Enough to read. An edge gets more only if it would otherwise look like its neighbour."""


def outcome_names(outcomes: "pd.Index[Any]") -> list[str]:
    """Spell categories and numbers as they are, and intervals by their edges.

    >>> outcome_names(pd.IntervalIndex.from_breaks([-np.inf, 18, 65.5, np.inf], "left"))
    ['below 18', '18 to below 65.5', '65.5 and above']
    """
    if not isinstance(outcomes, pd.IntervalIndex):
        return [str(each).removesuffix(" 00:00:00") for each in outcomes]
    if not (edges := _spelled(outcomes.right[:-1].tolist())):
        return ["any"]
    between = [f"{low} to below {high}" for low, high in itertools.pairwise(edges)]
    return [f"below {edges[0]}", *between, f"{edges[-1]} and above"]


def _spelled(edges: list[Any]) -> list[str]:
    if not all(isinstance(each, int | float) for each in edges):
        return outcome_names(pd.Index(edges))
    for digits in range(_DIGITS, _ALL_DIGITS + 1):
        texts = [np.format_float_positional(each, digits, False, False, "-") for each in edges]
        if len(set(texts)) == len(texts):
            break
    return texts
