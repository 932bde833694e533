"""`convac sample`."""

from typing import Annotated

import typer

from convac.cli.file_options import (
    DeviceOption,
    ModelArgument,
    OutputOption,
    SeedOption,
    in_first_process,
)


@in_first_process
def sample(
    model: ModelArgument,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many samples.")],
    output: OutputOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = None,
) -> None:
    """Draw new rows or images from a model.

    \b
    convac sample density.safetensors -n 1000 -o rows.csv
    convac sample density.safetensors -n 64 -o images.png
    """
    from convac.data.atomic import check_outputs

    check_outputs([output], inputs=[model], folder=True)

    from convac.cli.jobs.fitted import load_generative
    from convac.cli.jobs.sampling import sample_file

    sample_file(load_generative(model, device, "sample"), count, output, seed)
