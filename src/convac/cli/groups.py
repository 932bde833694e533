"""Groups of options that several commands take, each written once."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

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
