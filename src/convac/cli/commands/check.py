"""`convac check`."""

import math
from typing import Annotated, Any

import typer

from convac.cli import file_options
from convac.cli.options import option


@file_options.in_first_process
@file_options.reads_files
def check(
    model: file_options.ModelArgument,
    data: file_options.DataArgument,
    output: file_options.OutputOption = None,
    carried: file_options.IdOption = None,
    surprise: Annotated[
        float | None, option("--surprise", "NATS", "List cells from this surprise; by default 8.")
    ] = None,
    score: Annotated[
        float | None,
        option("--score", "NUMBER", "List rows from this anomaly score; by default 4."),
    ] = None,
    every_row: Annotated[
        bool, typer.Option("--every-row", help="List each row, with its anomaly score.")
    ] = False,
    allow_missing_columns: file_options.MissingColumnsOption = False,
    device: file_options.DeviceOption = None,
    *,
    reading: Any,
) -> None:
    """List odd rows, and odd cells with the value expected. Needs a density model.

    A row's anomaly score is in standard deviations. A number that is z standard deviations from
    what the rest of its row suggests has a surprise of about z * z / 2.

    \b
    convac fit last-year.csv -o density.safetensors
    convac check density.safetensors this-year.csv --id invoice -o odd.csv
    """
    from convac.data.atomic import check_outputs
    from convac.data.files.table_output import check_table_output

    check_outputs([output], inputs=[model, data])
    check_table_output(output)
    if every_row and score is not None:
        raise ValueError("--every-row lists rows whatever their score. Leave out --score.")

    from convac.cli.jobs.checking import check_file
    from convac.cli.jobs.loading import load_density
    from convac.data.files.model_inputs import Request

    request = Request(data, reading, allow_missing_columns, carried or ())
    least_score = -math.inf if every_row else score
    check_file(load_density(model, device, "check"), request, output, surprise, least_score)
