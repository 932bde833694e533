"""Checks of what users pass in, and the limits past which it is refused.

The limits lie far beyond any network that can be trained. They are there so that a mistyped size,
or a damaged model file, is refused at once and does not fill the memory first.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard

import numpy as np

MAX_PATCHES = 2**21
MAX_CONVOLUTIONS = 2**23
MAX_DEPTH = 2**16
MAX_WIDTH = 2**20
MAX_BLOCK_SIZE = 64
MAX_KERNEL = 64
MAX_TAPS = 2**26
"""Of the kernels over all the patches."""
MAX_SKIPS = 2**14
MAX_WEIGHTS = 2**30


def integer(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """Return `value` as an int, or say why it is not an integer in range."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None:
        raise ValueError(f"{name} must be an integer, not {value!r}")
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if most is not None and number > most:
        raise ValueError(f"{name} is {number:,}, past the limit of {most:,}")
    return number


def one_of(name: str, value: object, choices: Sequence[str]) -> None:
    """Refuse a `value` that is not among the `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def is_several(value: object) -> TypeGuard[Iterable[Any]]:
    """Whether a value lists items. An array or a tensor with no axes does not."""
    return np.iterable(value)


def grid_shape(shape: int | Iterable[int]) -> tuple[int, ...]:
    """Return the shape of a grid of patches as a tuple of one to three sides."""
    sides = tuple(shape) if is_several(shape) else (shape,)
    if not 1 <= len(sides) <= 3:
        raise ValueError(f"a shape has 1 to 3 sides, such as (28, 28), not {shape!r}")
    sides = tuple(integer("each side of the shape", side) for side in sides)
    integer("the number of patches", math.prod(sides), most=MAX_PATCHES)
    return sides
