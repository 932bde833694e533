"""`convac evaluate`."""

import json
import math
from typing import Annotated, Any

import typer

from convac.cli import file_options
from convac.cli.options import JsonOption, parse_share


@file_options.in_first_process
@file_options.reads_files
def evaluate(
    model: file_options.ModelArgument,
    data: file_options.DataArgument,
    target: file_options.TargetOption = None,
    labels: file_options.LabelsOption = None,
    missing: Annotated[
        str, typer.Option(metavar="SHARES", help="The shares of values to hide, such as 0,0.5.")
    ] = "0",
    pattern: Annotated[
        str, typer.Option(metavar="KIND", help="Hide values at random, or one rectangle an image.")
    ] = "random",
    as_json: JsonOption = False,
    allow_missing_columns: file_options.MissingColumnsOption = False,
    seed: file_options.SeedOption = 0,
    device: file_options.DeviceOption = None,
    *,
    reading: Any,
) -> None:
    """Measure a model's accuracy, error or log-likelihood as values go missing.

    \b
    convac evaluate model.safetensors test.csv --missing 0,0.25,0.5
    convac evaluate model.safetensors x.npy --labels y.npy --missing 0.25 --pattern rectangle
    """
    shares = [parse_share("--missing", text, "0,0.5") for text in missing.split(",")]

    from convac.cli.jobs.evaluation import evaluate_file
    from convac.cli.jobs.loading import load_fitted
    from convac.data.files.model_inputs import Request

    request = Request(data, reading, allow_missing_columns, labels=labels, target=target)
    result = evaluate_file(load_fitted(model, device), request, shares, pattern, seed)
    measures = {name: means for name, means in result.items() if isinstance(means, dict)}
    if as_json:  # JSON has no infinity
        for means in measures.values():
            means.update({share: None for share, mean in means.items() if math.isinf(mean)})
        print(json.dumps(result))
        return
    print("missing", *(f"{name.replace('_', '-'):>14}" for name in measures))
    for share in dict.fromkeys(shares):
        print(f"{share:7g}", *(f"{means[str(share)]:14.4f}" for means in measures.values()))
