"""`convac fit`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from convac.cli import file_options, options
from convac.cli.options import option

_Columns = list[str] | None
_TASKS = ("classification", "regression")


@file_options.reads_files
def fit(
    data: file_options.DataArgument,
    output: Annotated[Path, option("--output -o", "MODEL", "The model file to write.")],
    target: file_options.TargetOption = None,
    labels: file_options.LabelsOption = None,
    task: Annotated[
        str | None,
        option("--task", "KIND", "classification or regression. By default the labels decide."),
    ] = None,
    density: Annotated[
        bool, typer.Option("--density", help="Disregard the class folders of pictures.")
    ] = False,
    ignore: Annotated[
        _Columns, option("--ignore", "COLUMN", "A column to leave out. Repeatable.")
    ] = None,
    categorical: Annotated[
        _Columns, option("--categorical", "COLUMN", "A column of categories. Repeatable.")
    ] = None,
    shape: Annotated[
        str | None, option("--shape", "HxW", "Each row spells an image, such as 28x28 or 32x32x3.")
    ] = None,
    preset: Annotated[
        str | None,
        option("--preset", "NAME", "quick, default or accurate."),
    ] = None,
    geometry: Annotated[
        str | None,
        option(
            "--geometry",
            "NAME",
            "auto, learned or chow-liu; square, mirror, sequence or a blend such as square+mirror; "
            "or a tree of columns or pixels such as [[0,3],[1,2]], or a JSON file of one.",
        ),
    ] = None,
    features: options.FeaturesOption = None,
    width: options.WidthOption = None,
    growth: options.GrowthOption = None,
    skip: options.SkipOption = None,
    steps: Annotated[
        int | None, option("--steps", "COUNT", "How many batches to train on.")
    ] = None,
    further: Annotated[
        list[str] | None,
        option("--set", "NAME=VALUE", "Another of the estimator's options: shift=1. Repeatable."),
    ] = None,
    time_budget: Annotated[
        float | None, option("--time-budget", "SECONDS", "Finish training within this time.")
    ] = None,
    checkpoint: Annotated[
        Path | None, option("--checkpoint", "FILE", "Keep progress here, not beside MODEL.")
    ] = None,
    seed: file_options.SeedOption = 0,
    device: file_options.DeviceOption = None,
    *,
    reading: Any,
) -> None:
    """Train a classifier, a regressor or, without labels, a density model.

    A target with many different numbers gets a regressor. If a long fit is stopped, the same
    command resumes it.

    \b
    convac fit penguins.csv --target species -o model.safetensors
    convac fit houses.csv --target price -o model.safetensors
    convac fit images-idx3-ubyte.gz --labels labels-idx1-ubyte.gz -o model.safetensors
    convac fit folder-per-class -o model.safetensors
    """
    from convac.data.atomic import check_outputs

    if task not in (None, *_TASKS):
        raise ValueError(f"--task is {' or '.join(_TASKS)}, not {task!r}")
    if density and (target is not None or labels is not None):
        raise ValueError("--density uses no labels. Leave out --target and --labels.")
    check_outputs([output, checkpoint], inputs=[data, labels, options.tree_file(geometry)])
    named = {
        "preset": preset,
        "geometry": geometry,
        "features": features,
        "widths": width and options.parse_widths(width),
        "growth": growth,
        "skips": skip and options.parse_skips(skip),
        "steps": steps,
        "time_budget": time_budget,
        "checkpoint": checkpoint and str(checkpoint),
        "device": device,
    }
    parameters = {"random_state": seed, **dict(map(_setting, further or ()))}
    parameters |= {name: value for name, value in named.items() if value is not None}
    sides = None if shape is None else options.parse_shape(shape)

    from convac.data.files.training_files import Roles, read_training

    roles = Roles(target, labels, ignore or (), categorical or (), sides, density, task)
    samples = read_training(data, roles, reading)
    if geometry and options.is_tree(geometry):
        parameters["geometry"] = options.parse_geometry(geometry, samples.X.shape[1:3])

    from convac.cli.jobs.training import fit_and_save

    fit_and_save(samples, parameters, output)


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or name == "checkpoint":
        raise ValueError(f"--set takes an option and its value, such as shift=1, not {text!r}")
    try:
        parsed = json.loads({"True": "true", "False": "false"}.get(value, value))
    except ValueError:
        parsed = value  # a word needs no quotes
    return name.replace("-", "_"), parsed
