"""`convac demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the model and its report.")
    ] = Path("convac-demo"),
) -> None:
    """Classify digits as their pixels go missing, compare two geometries, and write a report.

    It needs no download, and takes under a minute once the kernels are compiled.

    \b
    convac demo --out demo
    """
    from convac.experiments.demo import run

    run(out)
