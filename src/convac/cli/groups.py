"""Groups of options that several commands take, each written once."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from convac.cli import options

Command = Callable[..., None]


def option_group(
    parameter: str, group: Mapping[str, Any], build: Callable[..., Any]
) -> Callable[[Command], Command]:
    """Give a command a `group` of annotated options, each None by default.

    Its `parameter` gets what `build` makes of those that the user gave.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_group(**given: Any) -> None:
            chosen = {name: value for name in group if (value := given.pop(name)) is not None}
            command(**given, **{parameter: build(**chosen)})

        own = inspect.signature(command).parameters
        parameters = [each for name, each in own.items() if name != parameter] + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in group.items()
        ]
        with_group.__annotations__ = {each.name: each.annotation for each in parameters}
        vars(with_group)["__signature__"] = inspect.Signature(parameters)
        return with_group

    return decorate


describes_architecture = option_group(
    "described",
    {
        "shape": options.ShapeOption,
        "geometry": options.GeometriesOption,
        "window": options.WindowOption,
        "features": options.FeaturesOption,
        "width": options.WidthOption,
        "outputs": options.OutputsOption,
        "sharing": options.SharingOption,
        "growth": options.GrowthOption,
        "skip": options.SkipOption,
        "block_size": options.BlockSizeOption,
        "skip_pool": options.SkipPoolOption,
        "skip_merge": options.SkipMergeOption,
    },
    dict,
)
"""Passes `described`, the arguments of `options.build_architectures`."""
