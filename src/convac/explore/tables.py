"""The view of a table model: edit or blank a row's cells, and see what the model makes of them."""

import math
from functools import cached_property
from typing import Any, final

import numpy as np
import pandas as pd

from convac.data.columns.categories import Categories
from convac.data.columns.column import NOT_KNOWN, Column
from convac.data.columns.notation import NumberNotation
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Samples
from convac.data.encodings.table import TableEncoding
from convac.estimators.anomalies import ODD
from convac.estimators.answers.classifying import Classifying
from convac.estimators.answers.describing import Describing
from convac.estimators.answers.explaining import Explaining
from convac.estimators.answers.filling import Filling
from convac.estimators.answers.forecasting import Forecasting
from convac.explore.questions import Json, Parts, Question, Slow, field
from convac.explore.subject import Subject, as_text
from convac.structure.checks import integer

_QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95
_PREVIEWED_COLUMNS = 12
_MAX_CELL_LENGTH = 10_000


@final
class Tables:
    """Answers for a row of the data, or a blank one, with some of its cells typed anew.

    Lists of cells and figures run over the columns that the model reads, in the file's order.
    """

    name = "table"

    def __init__(self, subject: Subject) -> None:
        encoding = subject.model.schema_
        assert isinstance(encoding, TableEncoding)
        self._subject, self._encoding, self._shown = subject, encoding, sorted(encoding.leaves)
        self._columns = [encoding.columns[at] for at in self._shown]
        self._labels = pd.Index(encoding.labels or range(len(encoding.columns)))
        supplied = () if subject.X is None else encoding.select(subject.X)
        self._data = {at: cells.array for at, cells in supplied}
        if subject.companion:
            if not isinstance(subject.companion.schema_, TableEncoding):
                raise ValueError("The density must be of a table, as the model is.")
            subject.companion.schema_.accept(self._frame(self._cells(None)))

    @property
    def description(self) -> Json:
        columns = [self._describe(column) for column in self._columns]
        return self._subject.description | {"columns": columns, "odd": ODD}

    @property
    def questions(self) -> dict[str, Question]:
        return {"samples": self._samples, "cells": self._original, "row": self._answer}

    def _describe(self, column: Column) -> Json:
        name = column.name if self._encoding.labels else f"column {column.name}"
        described: Json = {"name": name, "kind": column.kind}
        if isinstance(column, Categories):
            described["categories"] = [*map(as_text, column.categories)]
        elif isinstance(column, Numbers):
            described["range"] = [*map(as_text, column.decode(np.array(column.bounds)))]
        return described

    def _samples(self, request: Json) -> Parts:
        subject = self._subject
        samples = [
            {"cells": self._texts(at, _PREVIEWED_COLUMNS), "label": subject.label(at)}
            for at in subject.listed(request)
        ]
        yield {"samples": samples}

    def _original(self, request: Json) -> Parts:
        yield {"cells": self._texts(self._subject.position(request))}

    def _answer(self, request: Json) -> Parts:
        subject, model = self._subject, self._subject.model
        position = None if request.get("sample") is None else subject.position(request)
        cells = self._edited(self._cells(position), field(request, "edits", dict))
        unseen = []
        for number, (at, column) in enumerate(zip(self._shown, self._columns, strict=True)):
            try:
                is_gap = as_text(cells[at]) is None
                unseen.append(not is_gap and column.level(column.value(cells[at])) == NOT_KNOWN)
            except ValueError as error:
                yield {"error": str(error), "column": number}
                return
        row, label = self._frame(cells), subject.label(position)

        first: Json = {"unseen": [*map(bool, unseen)]}
        if isinstance(model, Classifying):
            first["classes"] = subject.classes(row, label)
        elif isinstance(model, Forecasting):
            truth = None if label is None else float(label)
            first["forecast"] = _forecast(model, row) | {"truth": truth, "blank": self._blank}
        if subject.density:
            first["anomaly_score"] = _finite(subject.density.anomaly_score(row)[0])
        yield first

        # Only a distribution says what a gap might hold.
        is_distribution = all(each.is_density for each in model.joint_.models)
        if isinstance(model, Explaining):
            yield Slow(lambda: {"shares": self._figures(model.explain(row))})
        if density := subject.density:
            yield Slow(lambda: self._surprises(density, row))
            yield Slow(lambda: self._fills(density, row))
        elif is_distribution and isinstance(model, Filling):
            yield Slow(lambda: self._fills(model, row))
        if is_distribution and isinstance(model, Explaining):  # the slowest, if gaps are many
            yield Slow(lambda: {"information": self._figures(model.next_measurement(row))})

    @cached_property
    def _blank(self) -> Json:
        model = self._subject.model
        assert isinstance(model, Forecasting)
        return _forecast(model, self._frame(self._cells(None)))

    def _fills(self, model: Filling, row: pd.DataFrame) -> Json:
        fills = map(_rounded, self._columns, self._in_order(model.impute(row, "mean")))
        return {"fills": [*fills], "uncertainty": self._figures(model.uncertainty(row))}

    def _surprises(self, density: Describing, row: pd.DataFrame) -> Json:
        listing = density.odd_cells(row, least=0).set_index("column")
        found = listing.reindex(self._labels[self._shown])
        return {
            "surprise": [*map(_finite, found["surprise"])],
            "expected": [*map(_rounded, self._columns, found["expected"])],
        }

    def _cells(self, position: int | None) -> list[Any]:
        """Return a cell for each column of training, with None for a gap."""
        cells: list[Any] = [None] * len(self._labels)
        if position is not None:
            for at, column in self._data.items():
                cells[at] = column[position]
        return cells

    def _texts(self, position: int, most: int | None = None) -> list[str | None]:
        data, columns = self._data, self._encoding.columns
        shown = self._shown[:most]
        return [_spelled(columns[at], data[at][position]) if at in data else None for at in shown]

    def _edited(self, cells: list[Any], edits: Json) -> list[Any]:
        """Put in what was typed. The other cells stay exact, since they never became text."""
        for key in edits:
            number = int(key) if key.isdecimal() else key
            at = self._shown[integer("the column", number, least=0, most=len(self._shown) - 1)]
            text = field(edits, key, str)
            integer("the length of a cell", len(text), least=0, most=_MAX_CELL_LENGTH)
            cells[at] = text.strip() or None
        return cells

    def _frame(self, cells: list[Any]) -> pd.DataFrame:
        return pd.DataFrame([cells], columns=self._labels, dtype=object)

    def _in_order(self, result: Samples) -> list[Any]:
        """Return the entries of a result that is laid out like the row."""
        return list(np.asarray(result, dtype=object)[0, self._shown])

    def _figures(self, result: Samples) -> list[float | None]:
        return [*map(_finite, self._in_order(result))]


def _forecast(model: Forecasting, row: pd.DataFrame) -> Json:
    quantiles = model.predict_quantiles(row, _QUANTILES)[0].tolist()
    return {"mean": float(model.predict(row)[0]), "quantiles": quantiles}


def _finite(number: Any) -> float | None:
    """JSON has neither NaN nor infinity."""
    return None if math.isnan(number) else float(np.nan_to_num(number))


def _spelled(column: Column, cell: Any) -> str | None:
    """Spell a cell with the decimal mark by which the column would read it once it is edited."""
    notation, text = column.notation if isinstance(column, Numbers) else None, as_text(cell)
    if text and isinstance(notation, NumberNotation) and not isinstance(cell, str):
        return text.replace(".", notation.decimal)
    return text


def _rounded(column: Column, cell: Any) -> str | None:
    """Spell an estimate. One of a column with no fixed decimals would otherwise have 17 digits."""
    is_long = isinstance(column, Numbers) and isinstance(cell, float) and cell % 1 > 0
    return as_text(float(f"{cell:.6g}") if is_long and abs(cell) < 1e5 else cell)
