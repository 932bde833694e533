"""`convac impute`."""

from typing import Annotated, Any

import typer

from convac.cli import file_options


@file_options.in_first_process
@file_options.reads_files
def impute(
    model: file_options.ModelArgument,
    data: file_options.DataArgument,
    output: file_options.OutputOption = None,
    method: Annotated[
        str, typer.Option(metavar="KIND", help="mean, median, most-probable or sample.")
    ] = "mean",
    uncertainty: Annotated[
        bool, typer.Option("--uncertainty", help="Add columns that say how sure each value is.")
    ] = False,
    allow_missing_columns: file_options.MissingColumnsOption = False,
    seed: file_options.SeedOption = 0,
    device: file_options.DeviceOption = None,
    *,
    reading: Any,
) -> None:
    """Fill a file's gaps. Other cells stay as they were typed.

    \b
    convac fit survey.csv -o density.safetensors
    convac impute density.safetensors survey.csv -o filled.csv
    """
    from convac.data.atomic import check_outputs

    check_outputs([output], inputs=[model, data], folder=True)

    from convac.cli.jobs.imputation import impute_file
    from convac.cli.jobs.loading import load_generative
    from convac.data.files.model_inputs import Request

    request = Request(data, reading, allow_missing_columns)
    impute_file(
        load_generative(model, device, "impute"), request, output, method, seed, uncertainty
    )
