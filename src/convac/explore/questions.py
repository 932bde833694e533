"""What the page and the library say to each other.

A *question* takes a request and yields its answer in parts, the quickest first. The page shows each
part as it comes. Once the page has moved on, no further part is asked for.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

Json: TypeAlias = dict[str, Any]
_Kind = TypeVar("_Kind")


class InProcess(NamedTuple):
    """A part that is worked out in another process, which is killed if the page moves on.

    This is for long work in Python: a thread could not be stopped, and would hold the GIL.
    """

    work: Callable[[], Json]
    """Must be picklable."""
    delay: float = 0.0
    """The seconds to wait first, so that nothing is started between the steps of a stroke."""


Parts: TypeAlias = Iterator[Json | InProcess]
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
