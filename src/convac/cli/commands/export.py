"""`convac export`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from convac.cli.file_options import ModelArgument, in_first_process


@in_first_process
def export(
    model: ModelArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.onnx", help="The file to write.")
    ],
) -> None:
    """Write a model as ONNX, and print the columns, codes and classes that its caller needs.

    \b
    convac export model.safetensors -o model.onnx > model.json
    """
    from convac.data.atomic import check_output

    check_output(output, inputs=[model])

    from convac.storage.model_file import load
    from convac.storage.onnx.files import export_onnx

    print(json.dumps(export_onnx(load(model), output), indent=2))
