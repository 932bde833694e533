"""`convac advise`: whether to connect densely or to widen."""

import json
from typing import Annotated, Any

import typer

from convac.cli import options


def advise(
    budget: Annotated[
        int, typer.Option("--budget", metavar="COUNT", help="The most weights allowed.")
    ],
    shape: options.ShapeOption = None,
    partition: options.PartitionOption = None,
    features: options.FeaturesOption = None,
    outputs: options.OutputsOption = None,
    sharing: options.SharingOption = None,
    cores: options.CoresOption = None,
    geometry: Annotated[
        list[str] | None,
        typer.Option("--geometry", metavar="NAME", help="Try only this geometry. Repeatable."),
    ] = None,
    top: Annotated[
        int, typer.Option("--top", metavar="COUNT", min=1, help="How many candidates to list.")
    ] = 8,
    as_json: options.JsonOption = False,
) -> None:
    """Rank geometries, widths and growth rates by the separation rank that a budget buys.

    Name every partition whose sides must interact: no other is provided for. The default is
    checkerboard, left-right and centre, on 32x32 patches.

    \b
    Example:
      convac advise --shape 32x32 --budget 100000 --partition checkerboard --partition left-right
    """
    from convac.theory.dense import advice

    sides = options.parse_shape(shape) if shape else options.USUAL_SHAPE
    given: dict[str, Any] = {
        "partitions": options.parse_partitions(partition),
        "geometries": geometry and [options.parse_geometry(text, sides) for text in geometry],
        "features": features,
        "outputs": outputs,
        "sharing": sharing,
        "cores": cores,
    }
    found = advice.advise(sides, budget, **{k: v for k, v in given.items() if v not in (None, [])})
    print(json.dumps(found.to_dict()) if as_json else f"{found.table(top)}\n\n{found.sentence}")
