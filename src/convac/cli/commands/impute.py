"""`convac impute`."""

from typing import Annotated, Any

import typer

from convac.cli.file_options import (
    DataArgument,
    DeviceOption,
    MissingColumnsOption,
    ModelArgument,
    OutputOption,
    SeedOption,
    in_first_process,
    reads_files,
)


@in_first_process
@reads_files
def impute(
    model: ModelArgument,
    data: DataArgument,
    output: OutputOption = None,
    method: Annotated[
        str, typer.Option(metavar="KIND", help="mean, median, most-probable or sample.")
    ] = "mean",
    uncertainty: Annotated[
        bool, typer.Option("--uncertainty", help="Add columns that say how sure each value is.")
    ] = False,
    allow_missing_columns: MissingColumnsOption = False,
    seed: SeedOption = 0,
    device: DeviceOption = None,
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

    from convac.cli.jobs.fitted import load_generative
    from convac.cli.jobs.imputation import impute_file
    from convac.data.files.model_inputs import Request

    request = Request(data, reading, allow_missing_columns)
    impute_file(
        load_generative(model, device, "impute"), request, output, method, seed, uncertainty
    )
