"""`convac probability`."""

from typing import Annotated

import typer

from convac.cli.file_options import DeviceOption, ModelArgument, in_first_process
from convac.cli.options import option


@in_first_process
def probability(
    model: ModelArgument,
    event: Annotated[
        list[str], typer.Argument(metavar="CONDITION...", help="What is to hold, all at once.")
    ],
    given: Annotated[
        list[str] | None, option("--given", "CONDITION", "What is known to hold. Repeatable.")
    ] = None,
    device: DeviceOption = None,
) -> None:
    """Print the exact probability of values, sets and intervals. Needs a density model.

    A condition is a value (sex=male), a set ('port=C|Q'), an interval with its ends (age=20..30,
    age=70..), or a comparison ('age>70', 'fare<=10'). The shell needs quotes around <, > and |.

    \b
    convac probability density.safetensors survived=1 --given 'age>70' --given sex=male
    convac probability density.safetensors 'port=C|Q' fare=10..20
    """
    from convac.cli.jobs.loading import load_density
    from convac.cli.jobs.probabilities import probability_of

    print(f"{probability_of(load_density(model, device, 'probability'), event, given or ()):.6g}")
