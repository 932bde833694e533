"""Measure how well a density model fills hidden values, and how well it knows its own error."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from convac.data.masking import mask
from convac.data.schema import Samples
from convac.data.schema_categories import UNSEEN, Categories
from convac.data.schema_images import ImageSchema
from convac.data.schema_numbers import Floats, Numbers
from convac.report.measures import Curve
from convac.report.subjects import Subject

_BEYOND_TWO_DEVIATIONS = math.erfc(2**0.5)


class _Cells(NamedTuple):
    """One column, or all pixels, as floats: category codes or the numbers themselves."""

    kind: str
    truth: Floats
    filled: Floats
    asked: NDArray[np.bool_]
    """Where a known value was hidden."""
    whole: bool
    binary: bool
    leaf: int

    def errors(self) -> tuple[float, float]:
        """Return the summed errors of the model and of a constant guess."""
        truth, known = self.truth, ~np.isnan(self.truth)
        if self.kind == "categories":
            usual = np.bincount(truth[known].astype(int)).argmax()
            return (self.filled != truth)[self.asked].sum(), (truth != usual)[self.asked].sum()
        mean = np.nansum(truth, axis=0) / np.maximum(known.sum(axis=0), 1)
        guesses = self.filled, mean.round() if self.whole else mean  # as fills are rounded
        own, constant = (((guess - truth)[self.asked] ** 2).sum() for guess in guesses)
        variance = truth[known].var() or 1
        return own / variance, constant / variance


def relative_errors(
    model: Subject, X: Samples, shares: Sequence[float], seed: int
) -> dict[str, Curve]:
    """Hide values and fill them. Return the error as a share of a constant's, by kind of cell.

    The constant is the mean in `X` of each column or pixel, or its commonest category. The error
    is the root mean square, each column in its standard deviations, or the share that is wrong.
    """
    curves: dict[str, Curve] = defaultdict(dict)
    for share in shares:
        sums: dict[str, Floats] = defaultdict(lambda: np.zeros(2))
        for cells in _filled(model, X, mask(X, share, np.random.default_rng(seed))):
            sums[cells.kind] += cells.errors()
        for kind, (own, constant) in sums.items():
            if constant:
                curves[kind][share] = float(own / constant) ** (1 if kind == "categories" else 0.5)
    return dict(curves)


def calibration(
    model: Subject, X: Samples, share: float, seed: int
) -> dict[str, tuple[float, float]]:
    """Return, by kind of cell, how often a fill should be wrong and how often it is.

    A number is wrong if it is off by over two of its stated standard deviations. That says
    nothing of numbers with two values, which are left out.
    """
    hidden = mask(X, share, np.random.default_rng(seed))
    doubts = model.uncertainty(hidden)
    doubts = doubts if X.ndim > 2 else model.schema_.select(doubts).to_numpy()
    sums: dict[str, Floats] = defaultdict(lambda: np.zeros(3))
    for kind, truth, filled, asked, _, binary, leaf in _filled(model, X, hidden):
        doubt = doubts if kind == "pixels" else doubts[:, leaf]
        if kind == "categories":
            sums[kind] += doubt[asked].sum(), (filled != truth)[asked].sum(), asked.sum()
        elif not binary:
            wrong = (abs(filled - truth) > 2 * doubt)[asked]
            sums[kind] += _BEYOND_TWO_DEVIATIONS * len(wrong), wrong.sum(), len(wrong)
    return {kind: (stated / count, found / count) for kind, (stated, found, count) in sums.items()}


def _filled(model: Subject, X: Samples, hidden: Samples) -> Iterator[_Cells]:
    """Fill the hidden values, and yield each modelled column that had some."""
    schema, versions = model.schema_, (X, hidden, model.impute(hidden, "mean"))
    columns = []
    if isinstance(schema, ImageSchema):
        values = [np.asarray(each, dtype=float) for each in versions]
        columns.append(("pixels", values, schema.whole, schema.binary, 0))
    else:
        tables = [schema.select(each) for each in versions]
        for leaf, column in enumerate(schema.used):
            cells = [table.iloc[:, leaf] for table in tables]
            if isinstance(column, Numbers):
                values = list(map(column.values, cells))
                columns.append(("numbers", values, column.whole, column.levels <= 2, leaf))
            elif isinstance(column, Categories):
                values = [np.where(c == UNSEEN, np.nan, c) for c in map(column.encode, cells)]
                columns.append(("categories", values, True, False, leaf))
    for kind, (truth, seen, filled), whole, binary, leaf in columns:
        if (asked := np.isnan(seen) & ~np.isnan(truth)).any():
            yield _Cells(kind, truth, filled, asked, whole, binary, leaf)
