"""`convac explain`."""

import math
from typing import Annotated, Any

import typer

from convac.cli import file_options
from convac.cli.options import option


@file_options.in_first_process
@file_options.reads_files
def explain(
    model: file_options.ModelArgument,
    data: file_options.DataArgument,
    output: file_options.OutputOption = None,
    carried: file_options.IdOption = None,
    cost: Annotated[
        list[str] | None,
        option("--cost", "COLUMN=PRICE", "What measuring it costs; others cost 1. Repeatable."),
    ] = None,
    every_gap: Annotated[
        bool, typer.Option("--every-gap", help="Give each gap's information, not only the best's.")
    ] = False,
    allow_missing_columns: file_options.MissingColumnsOption = False,
    device: file_options.DeviceOption = None,
    *,
    reading: Any,
) -> None:
    """Give each cell's share of its row's prediction, and the gap to measure next.

    Shares add up to the predicted class's log-odds, or the predicted number, less that of an empty
    row. A gap's information is what measuring it would tell of the target, in nats per cost.

    \b
    convac explain model.safetensors patients.csv --id name --cost biopsy=20 -o why.csv
    convac explain model.safetensors images.npy -o shares.npy
    """
    from convac.data.atomic import check_outputs

    check_outputs([output], inputs=[model, data])
    costs = dict(map(_cost, cost or ()))

    from convac.cli.jobs.explanation import explain_file
    from convac.cli.jobs.loading import load_predictor
    from convac.data.files.model_inputs import Request

    request = Request(data, reading, allow_missing_columns, carried or ())
    explain_file(load_predictor(model, device, "explain"), request, output, costs, every_gap)


def _cost(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        price = float(number)
    except ValueError:
        price = math.nan
    if not (name and price > 0):
        raise ValueError(f"--cost takes a column and a price above 0, as in age=5, not {text!r}")
    return name, price
