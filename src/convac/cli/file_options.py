"""The arguments and options that the commands on data files share."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from convac.cli.groups import option_group
from convac.cli.options import option, parse_numbers

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `convac fit`.")]
DataArgument = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="A table (CSV, TSV, xlsx, Parquet, JSON Lines, ARFF, Stata, SPSS, SAS), arrays "
        "(IDX, NPY, NPZ), or pictures.",
    ),
]
OutputOption = Annotated[
    Path | None,
    option("--output -o", "FILE", "Its ending sets the format. Without it: CSV, on the screen."),
]
TargetOption = Annotated[
    str | None,
    option(
        "--target",
        "COLUMN",
        "What to predict: a column's name, its number from 1, 'last', a range of one-hot columns "
        "such as 257-266, or an array of an NPZ file.",
    ),
]
LabelsOption = Annotated[Path | None, option("--labels", "FILE", "A file of labels.")]
MissingColumnsOption = Annotated[
    bool,
    typer.Option("--allow-missing-columns", help="Treat columns that DATA lacks as missing."),
]
IdOption = Annotated[
    list[str] | None, option("--id", "COLUMN", "A column to copy to the output. Repeatable.")
]
SeedOption = Annotated[int, typer.Option("--seed", min=0, max=2**32 - 1, help="The random seed.")]
DeviceOption = Annotated[str | None, option("--device", "NAME", "cpu, cuda or cuda:1.")]

_Text, _Texts = str | None, list[str] | None
_READING = {
    "separator": (_Text, option("--separator", "MARK", "Between cells: , ; | tab or space.")),
    "header": (
        bool | None,
        typer.Option("--header/--no-header", help="Whether the table has one.", show_default=False),
    ),
    "skip_rows": (int | None, option("--skip-rows", "COUNT", "Rows above the table.")),
    "skip_footer": (int | None, option("--skip-footer", "COUNT", "Rows of notes below it.")),
    "encoding": (_Text, option("--encoding", "NAME", "If not UTF-8: cp1252, utf-16 ...")),
    "decimal": (_Text, option("--decimal", "MARK", "The decimal mark: . or ,")),
    "gap": (_Texts, option("--gap", "TEXT", "A further mark of a gap, such as -999. Repeatable.")),
    "not_gap": (_Texts, option("--not-gap", "TEXT", "A usual mark, such as NA, that is a value.")),
    "sheet": (_Text, option("--sheet", "NAME", "The sheet of a workbook.")),
    "split": (_Text, option("--split", "NAME", "train, val or test, in an NPZ file or a folder.")),
    "transparent": (
        _Text,
        option("--transparent", "KIND", "Transparent pixels are missing, white or black."),
    ),
    "resize": (_Text, option("--resize", "HxW", "Scale every picture to this size.")),
}


def _reading(**chosen: Any) -> Any:
    from convac.data.files.opening import ReadingOptions

    if mark := chosen.get("separator"):
        chosen["separator"] = {"tab": "\t", "\\t": "\t", "space": " "}.get(mark, mark)
    if "resize" in chosen:
        chosen["resize"] = parse_numbers("--resize", chosen["resize"], "28x28")
    return ReadingOptions(**chosen)


reads_files = option_group(
    "reading", {name: Annotated[kind, told] for name, (kind, told) in _READING.items()}, _reading
)
"""Passes `reading`, made of the options that say how to read a file."""


def refuse_labels_without_data(data: Path | None, labels: Path | None, target: str | None) -> None:
    if data is None and (labels or target):
        raise ValueError("--labels and --target describe DATA. Give it after the model.")


def in_first_process(command: Callable[..., None]) -> Callable[..., None]:
    """Under `torchrun`, leave a command to the first process, so that it is written once."""

    @functools.wraps(command)
    def once(**given: Any) -> None:
        if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0":
            command(**given)

    return once
