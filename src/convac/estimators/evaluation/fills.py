"""Measure how well a density model fills hidden values, and how well it knows its own error."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from convac.aliases import Floats, Mask
from convac.data.columns.categories import Categories
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Samples
from convac.data.encodings.image import ImageEncoding
from convac.data.encodings.table import TableEncoding
from convac.data.masking import mask
from convac.estimators.answers.filling import Filling

_BEYOND_TWO_DEVIATIONS = math.erfc(2**0.5)


class _Cells(NamedTuple):
    """One column, or all pixels, as floats: category codes or the numbers themselves."""

    kind: str
    truth: Floats
    filled: Floats
    asked: Mask
    """Where a known value was hidden."""
    integer: bool
    binary: bool
    stated: Floats
    """The uncertainty that the model gave."""

    def errors(self) -> tuple[float, float]:
        """Return the summed errors of the model and of a constant guess."""
        truth, known = self.truth, ~np.isnan(self.truth)
        if self.kind == "categories":
            usual = np.bincount(truth[known].astype(int)).argmax()
            return (self.filled != truth)[self.asked].sum(), (truth != usual)[self.asked].sum()
        mean = np.nansum(truth, axis=0) / np.maximum(known.sum(axis=0), 1)
        guesses = self.filled, mean.round() if self.integer else mean  # as fills are rounded
        own, constant = (((guess - truth)[self.asked] ** 2).sum() for guess in guesses)
        variance = truth[known].var() or 1
        return own / variance, constant / variance


def relative_errors(
    model: Filling, X: Samples, shares: Sequence[float], seed: int
) -> dict[str, dict[float, float]]:
    """Hide values and fill them. Return the error as a share of a constant's, by kind of cell.

    The constant is the mean in `X` of each column or pixel, or its commonest category. The error
    is the root mean square, each column in its standard deviations, or the share that is wrong.
    """
    curves: dict[str, dict[float, float]] = defaultdict(dict)
    for share in shares:
        sums: dict[str, Floats] = defaultdict(lambda: np.zeros(2))
        for cells in _filled(model, X, share, seed):
            sums[cells.kind] += cells.errors()
        for kind, (own, constant) in sums.items():
            if constant:
                curves[kind][share] = float(own / constant) ** (1 if kind == "categories" else 0.5)
    return dict(curves)


def miss_rates(
    model: Filling, X: Samples, share: float, seed: int
) -> dict[str, tuple[float, float]]:
    """Return, by kind of cell, how often a fill should be wrong and how often it is.

    A number is wrong if it is off by over two of its stated standard deviations. That says
    nothing of numbers with two values, which are left out.
    """
    sums: dict[str, Floats] = defaultdict(lambda: np.zeros(3))
    for kind, truth, filled, asked, _, binary, stated in _filled(model, X, share, seed):
        if kind == "categories":
            sums[kind] += stated[asked].sum(), (filled != truth)[asked].sum(), asked.sum()
        elif not binary:
            wrong = (abs(filled - truth) > 2 * stated)[asked]
            sums[kind] += _BEYOND_TWO_DEVIATIONS * len(wrong), wrong.sum(), len(wrong)
    return {kind: (said / count, found / count) for kind, (said, found, count) in sums.items()}


def _filled(model: Filling, X: Samples, share: float, seed: int) -> Iterator[_Cells]:
    """Hide a share of the values and fill them. Yield each modelled column that lost some."""
    hidden, encoding = mask(X, share, np.random.default_rng(seed)), model.schema_
    versions, columns = (X, hidden, model.impute(hidden, "mean"), model.uncertainty(hidden)), []
    if isinstance(encoding, ImageEncoding):
        *values, stated = (np.asarray(each, dtype=float) for each in versions)
        columns.append(("pixels", values, encoding.integer, encoding.binary, stated))
    else:
        assert isinstance(encoding, TableEncoding)
        tables = [dict(encoding.select(each)) for each in versions]
        for at in (at for at in encoding.leaves if at in tables[0]):
            column, (*cells, spreads) = encoding.columns[at], (table[at] for table in tables)
            stated = np.asarray(spreads)
            if isinstance(column, Numbers):
                values = list(map(column.values, cells))
                columns.append(("numbers", values, bool(column.unit), column.levels <= 2, stated))
            elif isinstance(column, Categories):
                values = [column.score(column.values(each))[0] for each in cells]
                columns.append(("categories", values, True, False, stated))
    for kind, (truth, seen, filled), integer, binary, stated in columns:
        if (asked := np.isnan(seen) & ~np.isnan(truth)).any():
            yield _Cells(kind, truth, filled, asked, integer, binary, stated)
