"""The probability of an event, and a column's distribution in each row of a file."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from convac.cli.jobs.conditions import parse_conditions, parse_value
from convac.cli.jobs.inputs import input_for, place_of
from convac.cli.jobs.results import Results, result_columns, write_results
from convac.data.columns.numbers import Numbers
from convac.data.files.model_inputs import Batch, Request
from convac.estimators.answers.describing import Describing
from convac.estimators.events.conditions import table_of
from convac.report.outcomes import outcome_names


def probability_of(model: Describing, event: Sequence[str], given: Sequence[str]) -> float:
    """Return the probability of some typed conditions, given others."""
    table = table_of(model.joint_)
    asked, known = parse_conditions(table, event), parse_conditions(table, given)
    try:
        return model.probability(asked, known)
    except ValueError as error:
        in_our_terms = str(error).replace("a pandas.Interval", "an interval, such as 20..30")
        raise ValueError(in_our_terms) from None


def distribution_file(
    model: Describing, request: Request, output: Path | None, name: str, edges: str | None
) -> None:
    """Write the chance of each of a column's outcomes in each row. The file may lack the column."""
    table = table_of(model.joint_)
    if table.labels:
        request = dataclasses.replace(request, optional=[table.names[table.position(name)]])
    opened = input_for(model, request)
    column = table.columns[place_of(model, opened, name)]
    cuts: list[Any] | None = None if edges is None else edges.split(",")
    if cuts and isinstance(column, Numbers):
        cuts = [parse_value(column, each) for each in cuts]

    def results(batch: Batch) -> Results:
        X = batch.X.assign(**{column.name: None}) if isinstance(batch.X, pd.DataFrame) else batch.X
        chances = model.distribution(X, column.name, cuts)
        return result_columns("p", outcome_names(chances.columns), chances.to_numpy())

    write_results(opened, request, output, "Computing", results)
