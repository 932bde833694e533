"""`convac report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from convac.cli import file_options, options


@file_options.in_first_process
@file_options.reads_files
@options.describes_architecture
def report(
    output: Annotated[Path, options.option("--output -o", "FILE.html", "The page to write.")],
    model: Annotated[
        Path | None,
        typer.Argument(metavar="[MODEL]", help="A saved model, in place of --shape and the like."),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Argument(metavar="[DATA]", help="Samples that the model was not trained on."),
    ] = None,
    target: file_options.TargetOption = None,
    labels: file_options.LabelsOption = None,
    partition: options.PartitionOption = None,
    title: Annotated[str | None, options.option("--title", "TEXT", "The heading.")] = None,
    allow_missing_columns: file_options.MissingColumnsOption = False,
    seed: file_options.SeedOption = 0,
    *,
    described: dict[str, Any],
    reading: Any,
) -> None:
    """Write a web page on what a network can correlate and, given data, on how well it does.

    \b
    convac report --shape 32x32 --geometry mirror --growth 1 -o mirror.html
    convac report model.safetensors test.csv -o report.html
    """
    from convac.data.atomic import check_output
    from convac.report.page import check_report_path, write_report

    check_report_path(output)
    check_output(output, [model, data, labels])
    file_options.refuse_labels_without_data(data, labels, target)
    parts = options.parse_partitions(partition)
    subject: Any
    X = y = None
    if model is None:
        subject, *others = options.build_architectures(**described)
        if others:
            raise ValueError("A report is on one --geometry. `convac analyze` compares several.")
    else:
        options.refuse_beside_model(**described)
        title = f"Report on {model.name}" if title is None else title
        if data is None:
            from convac.storage.model_file import load

            subject = load(model)
        else:
            from convac.cli.jobs.inputs import read_for
            from convac.cli.jobs.loading import load_fitted
            from convac.data.files.model_inputs import Request

            subject = load_fitted(model, as_estimator=True)
            request = Request(data, reading, allow_missing_columns, labels=labels, target=target)
            X, y = read_for(subject, request)
    print(write_report(subject, output, X, y, partitions=parts, title=title, seed=seed))
