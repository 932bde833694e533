"""`convac explore`."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from convac.cli import file_options
from convac.cli.options import option


@file_options.in_first_process
@file_options.reads_files
def explore(
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL]", help="A file from `convac fit`.")
    ] = None,
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="Images or rows to try it on.")
    ] = None,
    density: Annotated[
        Path | None,
        option("--density", "MODEL", "A density of the same data, for completions and odd cells."),
    ] = None,
    target: file_options.TargetOption = None,
    labels: file_options.LabelsOption = None,
    allow_missing_columns: file_options.MissingColumnsOption = False,
    port: Annotated[
        int, typer.Option(min=0, max=2**16 - 1, help="The port to listen on; 0 takes a free one.")
    ] = 0,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the page's address.")
    ] = False,
    *,
    reading: Any,
) -> None:
    """Open a local page: paint partitions and compare networks, or try a model on data with gaps.

    The page is served to this machine alone, at the address that is printed, until Ctrl+C.

    \b
    convac explore
    convac explore digits.safetensors digits-test.npz
    convac explore classifier.safetensors rows.csv --density density.safetensors --no-browser
    """
    file_options.refuse_labels_without_data(data, labels, target)
    if model is None and density:
        raise ValueError("--density goes beside a classifier or a regressor. Give that as MODEL.")

    import threading
    import webbrowser

    from convac.explore.design import Design
    from convac.explore.questions import View
    from convac.explore.server import Server

    views: list[View] = [Design()]
    if model:
        from convac.cli.jobs.exploring import view_of
        from convac.data.files.model_inputs import Request

        request = (
            Request(data, reading, allow_missing_columns, (), labels, target) if data else None
        )
        views.insert(0, view_of(model, request, density))
    server = Server(views, port)
    print(server.address, flush=True)
    logging.getLogger(__name__).info("The page is at that address until you press Ctrl+C.")
    if not no_browser:  # some browsers do not return until they are closed
        threading.Thread(target=webbrowser.open, args=[server.address], daemon=True).start()
    server.run_as_program()
