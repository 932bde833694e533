"""`convac predict`."""

from typing import Annotated, Any

from convac.cli.file_options import (
    DataArgument,
    DeviceOption,
    MissingColumnsOption,
    ModelArgument,
    OutputOption,
    in_first_process,
    reads_files,
)
from convac.cli.options import option


@in_first_process
@reads_files
def predict(
    model: ModelArgument,
    data: DataArgument,
    output: OutputOption = None,
    carried: Annotated[
        list[str] | None, option("--id", "COLUMN", "A column to copy to the output. Repeatable.")
    ] = None,
    allow_missing_columns: MissingColumnsOption = False,
    device: DeviceOption = None,
    *,
    reading: Any,
) -> None:
    """Give each row's class and probabilities, or for a density model its log-likelihood.

    \b
    convac predict model.safetensors new.csv --id ring_number -o predictions.csv
    """
    from convac.data.atomic import check_outputs
    from convac.data.files.model_inputs import Request
    from convac.data.files.table_output import check_table_output

    check_outputs([output], inputs=[model, data])
    check_table_output(output)

    from convac.cli.jobs.fitted import load_fitted
    from convac.cli.jobs.prediction import predict_file

    request = Request(data, reading, allow_missing_columns, carried or ())
    predict_file(load_fitted(model, device), request, output)
