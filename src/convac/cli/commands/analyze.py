"""`convac analyze`: what an architecture costs, and what it can model."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from convac.cli import options


@options.describes_architecture
def analyze(
    model: Annotated[
        Path | None,
        typer.Argument(metavar="[MODEL]", help="A saved model, in place of the options."),
    ] = None,
    partition: options.PartitionOption = None,
    effort: Annotated[
        float,
        typer.Option(metavar="TIMES", help="How hard to try to make bounds meet; 0 is instant."),
    ] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="For random tests and partitions.")] = 0,
    as_json: options.JsonOption = False,
    *,
    described: dict[str, Any],
) -> None:
    """Print the parameters, operations, separation ranks and invariances of a network.

    The defaults are 32x32 patches, square pooling, 2 features, width 16, and every named partition.
    Full cores pool by the binary geometry. Repeat --geometry to compare several; --json then gives
    a line to each.

    \b
    Examples:
      convac analyze --shape 32x32 --geometry mirror --width 16 --sharing full
      convac analyze --shape 16 --growth 1 --partition 0,3,8-11 --json
      convac analyze --geometry square --geometry mirror --partition mask.png
      convac analyze --shape 28x28 --geometry chain --cores full --width 20
      convac analyze --activation relu --pool max --width 8
      convac analyze model.safetensors
    """
    from convac.theory import analysis

    parts = options.parse_partitions(partition)
    subjects: list[Any]
    if model is None:
        subjects = options.build_architectures(**described)
    else:
        from convac.storage.model_file import load

        options.refuse_beside_model(**described)
        subjects = [load(model)]
        if (joint := getattr(subjects[0], "joint_", None)) and joint.target:
            logging.getLogger(__name__).info(
                "A regressor's members are shallow mixtures, with no pooling. This is the first."
            )
    found = [analysis.analyze(each, parts, effort=effort, seed=seed) for each in subjects]
    texts = (json.dumps(each.to_dict()) if as_json else str(each) for each in found)
    print(*texts, sep="\n" if as_json else "\n\n\n")
