"""`convac fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from convac.cli import options
from convac.cli.file_options import (
    DataArgument,
    DeviceOption,
    LabelsOption,
    SeedOption,
    TargetOption,
    is_first_process,
    option,
    reads_files,
)

_Columns = list[str] | None


@reads_files
def fit(
    data: DataArgument,
    output: Annotated[Path, option("--output -o", "MODEL", "The model file to write.")],
    target: TargetOption = None,
    labels: LabelsOption = None,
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
    preset: Annotated[str | None, option("--preset", "NAME", "How hard to train.")] = None,
    geometry: options.GeometryOption = None,
    features: options.FeaturesOption = None,
    width: options.WidthOption = None,
    growth: options.GrowthOption = None,
    skip: options.SkipOption = None,
    time_budget: Annotated[
        float | None, option("--time-budget", "SECONDS", "Finish training within this time.")
    ] = None,
    checkpoint: Annotated[
        Path | None, option("--checkpoint", "FILE", "Keep progress here; the same command resumes.")
    ] = None,
    seed: SeedOption = 0,
    device: DeviceOption = None,
    *,
    reading: Any,
) -> None:
    """Train a classifier or, without labels, a density model.

    \b
    convac fit penguins.csv --target species -o model.safetensors
    convac fit images-idx3-ubyte.gz --labels labels-idx1-ubyte.gz -o model.safetensors
    convac fit folder-per-class -o model.safetensors
    """
    from convac.data.atomic import check_outputs

    if density and (target is not None or labels is not None):
        raise ValueError("--density uses no labels. Leave out --target and --labels.")
    check_outputs([output, checkpoint], inputs=[data, labels])
    parameters = {
        "preset": preset,
        "geometry": geometry,
        "features": features,
        "widths": width and options.parse_widths(width),
        "growth": growth,
        "skips": skip and options.parse_skips(skip),
        "time_budget": time_budget,
        "checkpoint": checkpoint and str(checkpoint),
        "random_state": seed,
        "device": device,
    }
    from convac.data.training_files import Selection, read_training

    sides = None if shape is None else options.parse_shape(shape)
    selection = Selection(target, labels, ignore or (), categorical or (), sides, density)
    samples = read_training(data, selection, reading)

    from convac.estimators.model_file import save
    from convac.estimators.on_files.training import fit_samples

    model = fit_samples(samples, {name: v for name, v in parameters.items() if v is not None})
    if is_first_process():
        save(model, output)
