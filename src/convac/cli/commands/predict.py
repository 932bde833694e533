"""`convac predict`."""

from typing import Annotated, Any

from convac.cli import file_options
from convac.cli.options import option, parse_share


@file_options.in_first_process
@file_options.reads_files
def predict(
    model: file_options.ModelArgument,
    data: file_options.DataArgument,
    output: file_options.OutputOption = None,
    carried: file_options.IdOption = None,
    interval: Annotated[
        str | None,
        option("--interval", "SHARE", "How much a regressor's interval covers; by default 0.9."),
    ] = None,
    allow_missing_columns: file_options.MissingColumnsOption = False,
    device: file_options.DeviceOption = None,
    *,
    reading: Any,
) -> None:
    """Give each row's class, number or log-likelihood, by the kind of model.

    A classifier adds each class's probability; a regressor, a standard deviation and an interval.

    \b
    convac predict model.safetensors new.csv --id ring_number -o predictions.csv
    convac predict prices.safetensors houses.csv --interval 0.8
    """
    from convac.data.atomic import check_outputs
    from convac.data.files.model_inputs import Request
    from convac.data.files.table_output import check_table_output

    check_outputs([output], inputs=[model, data])
    check_table_output(output)
    coverage = None if interval is None else parse_share("--interval", interval, "0.9")

    from convac.cli.jobs.loading import load_fitted
    from convac.cli.jobs.prediction import predict_file

    request = Request(data, reading, allow_missing_columns, carried or ())
    predict_file(load_fitted(model, device), request, output, coverage)
