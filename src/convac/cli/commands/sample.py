"""`convac sample`."""

from typing import Annotated

import typer

from convac.cli import file_options


@file_options.in_first_process
def sample(
    model: file_options.ModelArgument,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="How many samples.")],
    output: file_options.OutputOption = None,
    seed: file_options.SeedOption = 0,
    device: file_options.DeviceOption = None,
) -> None:
    """Draw new rows or images from a model.

    \b
    convac sample density.safetensors -n 1000 -o rows.csv
    convac sample density.safetensors -n 64 -o images.png
    """
    from convac.data.atomic import check_outputs

    check_outputs([output], inputs=[model], folder=True)

    from convac.cli.jobs.loading import load_generative
    from convac.cli.jobs.sampling import sample_file

    sample_file(load_generative(model, device, "sample"), count, output, seed)
