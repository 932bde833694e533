"""Drawing in a notebook."""

from collections.abc import Callable
from typing import ClassVar


class Drawn:
    """Something that a notebook shows as its text and a figure. `convac` sets the renderer."""

    _repr_html_: ClassVar[Callable[["Drawn"], str | None]]
