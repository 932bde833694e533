"""`convac reproduce`: run the experiments of one of the two papers."""

import importlib
from pathlib import Path
from typing import Annotated, Literal

import typer


def reproduce(
    paper: Annotated[Literal["pooling", "dense"], typer.Argument(help="Whose experiments to run.")],
    out: Annotated[
        Path,
        typer.Option("--out", "-o", metavar="DIR", help="The folder for the tables and plots."),
    ] = Path("convac-results"),
    quick: Annotated[
        bool, typer.Option("--quick", help="Train briefly: under a minute, rather than several.")
    ] = False,
) -> None:
    """Run a paper's experiments: print the tables, and write them and the plots into a folder.

    pooling trains square and mirror pooling on the blob benchmark, as ConvACs and as rectifier
    networks, and square pooling with 3 x 3 kernels too. It gives the separation ranks that explain
    the outcome. If it is interrupted, the same command resumes it.

    dense checks each statement of the dense-connectivity paper, and trains dense networks against
    standard ones of the same size.

    \b
    Example:
      convac reproduce pooling --quick --out results
    """
    if out.exists() and not out.is_dir():
        raise NotADirectoryError(f"Cannot write into '{out}': it is a file. Name a folder.")
    importlib.import_module(f"convac.experiments.{paper}").run(out, quick)
