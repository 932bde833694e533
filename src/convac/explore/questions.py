"""What the page and the library say to each other.

A *question* takes a request and yields its answer in parts, the quickest first. The page shows each
part as it comes. Once the page has moved on, no further part is asked for.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

Json: TypeAlias = dict[str, Any]
_Kind = TypeVar("_Kind")


class Slow(NamedTuple):
    """A part that may take long, and so is kept out of the way of other answers' quick parts."""

    work: Callable[[], Json]
    delay: float = 0.0
    """The seconds to wait first, so that nothing is started between the steps of a stroke."""
    in_process: bool = False
    """Whether `work` is pickled for another process, which is killed if the page moves on.

    That suits long work in Python, which would hold the GIL. A thread, which a model needs, cannot
    be stopped, so only a few run at once.
    """


Parts: TypeAlias = Iterator[Json | Slow]
Question: TypeAlias = Callable[[Json], Parts]


class View(Protocol):
    """One tab of the page."""

    @property
    def name(self) -> str: ...

    @property
    def description(self) -> Json:
        """What the page needs to lay the view out."""

    @property
    def questions(self) -> dict[str, Question]: ...


def field(request: Json, name: str, kind: type[_Kind]) -> _Kind:
    """Return a field of a request, or refuse one that is absent or of another type."""
    if not isinstance(value := request.get(name), kind):
        raise ValueError(f"the request needs {name!r} as a {kind.__name__}, not {value!r:.40}")
    return value
