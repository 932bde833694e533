"""`convac distribution`."""

from typing import Annotated, Any

from convac.cli import file_options
from convac.cli.options import option


@file_options.in_first_process
@file_options.reads_files
def distribution(
    model: file_options.ModelArgument,
    data: file_options.DataArgument,
    column: Annotated[str, option("--column", "COLUMN", "The column. DATA need not have it.")],
    edges: Annotated[
        str | None, option("--edges", "VALUES", "Where to cut numbers or dates, such as 18,65.")
    ] = None,
    output: file_options.OutputOption = None,
    carried: file_options.IdOption = None,
    allow_missing_columns: file_options.MissingColumnsOption = False,
    device: file_options.DeviceOption = None,
    *,
    reading: Any,
) -> None:
    """Give a column's distribution in each row, given the rest. Needs a density model.

    \b
    convac distribution density.safetensors people.csv --column age --edges 18,65 --id name
    """
    from convac.data.atomic import check_outputs
    from convac.data.files.table_output import check_table_output

    check_outputs([output], inputs=[model, data])
    check_table_output(output)

    from convac.cli.jobs.loading import load_density
    from convac.cli.jobs.probabilities import distribution_file
    from convac.data.files.model_inputs import Request

    request = Request(data, reading, allow_missing_columns, carried or ())
    distribution_file(load_density(model, device, "distribution"), request, output, column, edges)
