"""The options that describe an architecture, shared by the commands.

Each is None when the user does not give it, so that a command can tell, and keep its own default.
"""

import json
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from convac.cli.groups import option_group

if TYPE_CHECKING:
    from convac.structure.architecture import Architecture
    from convac.structure.geometry import Geometry, Shape


USUAL_SHAPE = 32, 32
"""That of the papers' images."""


def option(name: str, metavar: str, description: str) -> Any:
    """Describe an option that takes a value."""
    return typer.Option(*name.split(), metavar=metavar, help=description, show_default=False)


ShapeOption = Annotated[
    str | None, option("--shape", "HxW", "The grid of patches, such as 32x32 or 1024.")
]
FeaturesOption = Annotated[
    int | None, option("--features", "M", "Representation functions per patch.")
]
WidthOption = Annotated[
    str | None, option("--width", "R", "Channels: one number, or one per level, such as 8,16,32.")
]
OutputsOption = Annotated[int | None, option("--outputs", "COUNT", "The number of scores.")]
SharingOption = Annotated[
    str | None, option("--sharing", "KIND", "Weight sharing: none, full or window.")
]
CoresOption = Annotated[
    str | None,
    option("--cores", "KIND", "diagonal; or full, for a tensor network whose bonds are --width."),
]
GrowthOption = Annotated[
    int | None, option("--growth", "K", "Each convolution also reads this many earlier outputs.")
]
SkipOption = Annotated[
    list[str] | None,
    option("--skip", "FROM,TO", "A skip between convolutions; -1 is the features. Repeatable."),
]
PartitionOption = Annotated[
    list[str] | None,
    option(
        "--partition",
        "PART",
        "interleaved, checkerboard, left-right, top-bottom, centre, stripes or random; patch "
        "numbers such as 0,5,8-11; or a black and white picture. Repeatable.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]

_GEOMETRIES = (
    "square, mirror, dilated, shallow, sequence, binary, chain or random; a blend such as "
    "square+mirror; or a tree of patch numbers such as [[0,3],[1,2]], or a JSON file of one."
)
_ARCHITECTURE = {
    "shape": ShapeOption,
    "geometry": Annotated[list[str] | None, option("--geometry", "NAME", _GEOMETRIES)],
    "window": Annotated[
        int | None, option("--window", "SIZE", "The window of the sequence or random geometry.")
    ],
    "features": FeaturesOption,
    "width": WidthOption,
    "outputs": OutputsOption,
    "sharing": SharingOption,
    "cores": CoresOption,
    "kernel": Annotated[
        int | None, option("--kernel", "SIDE", "3 makes each convolution read 3 x 3 regions.")
    ],
    "growth": GrowthOption,
    "skip": SkipOption,
    "block_size": Annotated[
        int | None, option("--block-size", "COUNT", "Convolutions before each pooling.")
    ],
    "skip_pool": Annotated[
        str | None, option("--skip-pool", "KIND", "How skips are pooled: product, average or max.")
    ],
    "skip_merge": Annotated[
        str | None, option("--skip-merge", "KIND", "How skips arrive: concat or add.")
    ],
    "activation": Annotated[
        str | None, option("--activation", "KIND", "linear; or relu, for a rectifier network.")
    ],
    "pool": Annotated[
        str | None, option("--pool", "KIND", "product; or, with relu, max or average.")
    ],
}
describes_architecture = option_group("described", _ARCHITECTURE, dict)
"""Passes `described`, the arguments of `build_architectures`."""


def parse_numbers(option: str, text: str, example: str) -> tuple[int, ...]:
    """Read whole numbers separated by commas, colons or x."""
    try:
        return tuple(int(number) for number in re.split("[,:xX\u00d7]", text))
    except ValueError:
        raise ValueError(f"{option} takes whole numbers such as {example}, not {text!r}") from None


def parse_share(option: str, text: str, example: str) -> float:
    """Read a share, as a fraction or a percentage."""
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise ValueError(f"{option} takes shares from 0 to 1, such as {example}, not {text!r}")
    return share


def parse_shape(text: str) -> tuple[int, ...]:
    """Read `--shape`."""
    return parse_numbers("--shape", text, "32x32")


def parse_widths(text: str) -> int | tuple[int, ...]:
    """Read `--width`."""
    widths = parse_numbers("--width", text, "16 or 8,16,32")
    return widths[0] if len(widths) == 1 else widths


def parse_skips(texts: list[str]) -> list[tuple[int, ...]]:
    """Read each `--skip`."""
    return [parse_numbers("--skip", text, "0,2") for text in texts]


def tree_file(geometry: str | None) -> Path | None:
    """Return the file that `--geometry` names, if it does."""
    return Path(geometry) if geometry and geometry.endswith(".json") else None


def is_tree(geometry: str) -> bool:
    """Whether `--geometry` is a tree in JSON, or a file of one, and not a name."""
    return geometry.lstrip().startswith("[") or bool(tree_file(geometry))


def parse_geometry(text: str, shape: "Shape | None", window: int | None = None) -> "Geometry":
    """Read `--geometry` and `--window`. Without a shape, a preset has the `USUAL_SHAPE`."""
    from convac.structure.geometry import Geometry

    if window is not None and text not in ("sequence", "random"):
        raise ValueError(f"--window needs --geometry sequence or random, not {text!r:.40}")
    if is_tree(text):
        try:
            tree = json.loads(file.read_bytes() if (file := tree_file(text)) else text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"--geometry {text!r:.40} is not a tree in JSON: {error}") from None
        return Geometry.from_tree(tree, shape)
    shape = USUAL_SHAPE if shape is None else shape
    if window is None:
        return Geometry.named(text, shape)
    return (Geometry.sequence if text == "sequence" else Geometry.random)(shape, window)


def parse_partitions(texts: list[str] | None) -> dict[str, str | list[int]] | None:
    """Read each `--partition`, and name it as it was typed."""
    return {text: _partition(text) for text in texts} if texts else None


def _partition(text: str) -> str | list[int]:
    """Read patch numbers and inclusive ranges, or else a name or a file."""
    from convac.structure.checks import MAX_PATCHES, integer

    if not re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*", text.replace(" ", "")):
        return text
    patches: list[int] = []
    for run in text.split(","):
        ends = [integer("a patch number", int(end), 0, MAX_PATCHES) for end in run.split("-")]
        if ends[0] > ends[-1]:
            raise ValueError(f"--partition has the range {run}: put the smaller number first")
        patches += range(ends[0], ends[-1] + 1)
        integer("the number of patches in --partition", len(patches), most=MAX_PATCHES)
    return patches


def build_architectures(
    shape: str | None = None,
    geometry: list[str] | None = None,
    window: int | None = None,
    width: str | None = None,
    skip: list[str] | None = None,
    **plain: Any,
) -> list["Architecture"]:
    """Build one for each geometry; `plain` are `Architecture`'s arguments of the same name."""
    from convac.structure.architecture import Architecture

    sides = None if shape is None else parse_shape(shape)
    plain |= {"widths": None if width is None else parse_widths(width)}
    given = {name: value for name, value in plain.items() if value is not None}
    default = "binary" if given.get("cores") == "full" else "square"
    return [
        Architecture(parse_geometry(text, sides, window), skips=parse_skips(skip or []), **given)
        for text in geometry or [default]
    ]


def refuse_beside_model(**options: Any) -> None:
    """Refuse architecture options that a saved model would make void."""
    for name, value in options.items():
        if value not in (None, []):
            raise ValueError(
                f"--{name.replace('_', '-')} describes an architecture, and the model has its own: "
                "give a model or options, not both"
            )
