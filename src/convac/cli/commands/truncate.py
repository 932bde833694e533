"""`convac truncate`."""

from pathlib import Path
from typing import Annotated, Any

from convac.cli import file_options, options
from convac.cli.options import option

_USUAL_BUDGET = 0.25
"""The share of the weights that stays, unless the user sets a goal."""


@file_options.in_first_process
@file_options.reads_files
def truncate(
    model: file_options.ModelArgument,
    data: file_options.DataArgument,
    output: Annotated[Path, option("--output -o", "SMALL", "The model file to write.")],
    target: file_options.TargetOption = None,
    labels: file_options.LabelsOption = None,
    budget: Annotated[
        float | None,
        option("--budget", "SIZE", "The most weights: a share such as 0.1, or their number."),
    ] = None,
    tolerance: Annotated[
        float | None, option("--tolerance", "CHANGE", "The most mean change of the answers.")
    ] = None,
    width: options.WidthOption = None,
    features: options.FeaturesOption = None,
    steps: Annotated[
        int | None, option("--steps", "COUNT", "How many batches to retrain on; 0 for none.")
    ] = None,
    allow_missing_columns: file_options.MissingColumnsOption = False,
    seed: file_options.SeedOption = 0,
    device: file_options.DeviceOption = None,
    *,
    reading: Any,
) -> None:
    """Make a classifier or a density model smaller, and retrain it briefly on DATA.

    By default its deep networks keep a quarter of their weights. Labels are optional.

    \b
    convac truncate model.safetensors penguins.csv -o small.safetensors
    convac truncate model.safetensors x.npy --labels y.npy --budget 0.1 -o small.safetensors
    """
    from convac.data.atomic import check_output

    check_output(output, inputs=[model, data, labels])
    if budget is not None and budget > 1 and budget.is_integer():
        budget = int(budget)
    widths = options.parse_widths(width) if width else None
    goal = {"widths": widths, "features": features, "budget": budget, "tolerance": tolerance}
    if all(each is None for each in goal.values()):
        goal["budget"] = _USUAL_BUDGET

    from convac.cli.jobs.truncation import truncate_file
    from convac.data.files.model_inputs import Request

    request = Request(data, reading, allow_missing_columns, labels=labels, target=target)
    truncate_file(model, request, output, goal | {"steps": steps}, seed, device)
