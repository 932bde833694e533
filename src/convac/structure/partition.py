"""Partitions of the patches into two sides, I and J."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convac.aliases import Mask
from convac.structure.architecture import Architecture
from convac.structure.checks import MAX_PATCHES, grid_shape, is_several
from convac.structure.geometry import Geometry, Shape

Part: TypeAlias = str | os.PathLike[str] | Iterable[int] | ArrayLike
Parts: TypeAlias = Part | Iterable[Part] | Mapping[str, Part]

NAMES = ("interleaved", "checkerboard", "left-right", "top-bottom", "centre", "stripes", "random")


def partition(grid: Architecture | Geometry | Shape, part: Part, seed: int = 0) -> Mask:
    """Split the patches into two sides, I and J. Return a mask of the grid that is True on I.

    Args:
        grid: An architecture, a geometry or a shape.
        part: One of
            - the patch numbers of I, counted row by row from 0;
            - a boolean mask, flat or in the grid's shape;
            - a black and white picture (a file, a Pillow image or an array) whose white is I. It
              may be an integer multiple of the grid's size;
            - a name: "interleaved" (even patch numbers), "checkerboard", "left-right",
              "top-bottom", "centre" (the middle half of each side), "stripes" (bands an eighth
              of the height) or "random" (half of the patches).
        seed: Chooses the "random" partition.

    >>> partition((2, 4), "checkerboard").astype(int)
    array([[1, 0, 1, 0],
           [0, 1, 0, 1]])
    >>> partition(4, [0, 3])
    array([ True, False, False,  True])
    """
    shape = _shape_of(grid)
    if isinstance(part, str) and part in (*NAMES, "center"):
        return _named(part, shape, seed)
    if isinstance(part, str | os.PathLike):
        if not Path(part).is_file():
            raise ValueError(
                f"{os.fspath(part)!r} is neither a picture file nor the name of a partition: "
                f"the names are {', '.join(NAMES)}"
            )
        return _from_picture(_read_picture(Path(part)), shape)
    if hasattr(part, "getpixel"):
        return _from_picture(_pixels(part), shape)

    try:
        given = np.asarray(_listed(part))
    except ValueError:  # lists of unequal lengths
        given = np.asarray(None)
    if given.dtype == bool:
        if given.shape not in (shape, (math.prod(shape),)):
            raise ValueError(
                f"the mask has shape {given.shape}, but the patches have shape {shape}: "
                f"give that shape, or {math.prod(shape)} values in a row"
            )
        return given.reshape(shape).copy()
    if given.ndim > 1 and given.dtype.kind in "iuf":
        return _from_picture(given, shape)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise ValueError(
            f"a partition is a list of integer patch numbers, a boolean mask, a picture or a name, "
            f"not {part!r:.60}"
        )
    return _from_numbers(given, shape)


def labelled_partitions(
    grid: Architecture | Geometry | Shape, parts: Parts, seed: int = 0
) -> dict[str, Mask]:
    """Return masks by label, from one partition, several, or a mapping from labels.

    >>> list(labelled_partitions(4, ["interleaved", [0, 3]])), list(labelled_partitions(4, [0, 3]))
    (['interleaved', 'partition 2'], ['partition 1'])
    """
    if not isinstance(parts, Mapping):
        given = _listed(parts)
        parts = {
            os.fspath(part) if isinstance(part, str | os.PathLike) else f"partition {number}": part
            for number, part in enumerate([given] if _is_one(given, _shape_of(grid)) else given, 1)
        }
    return {label: partition(grid, part, seed) for label, part in parts.items()}


def _shape_of(grid: Architecture | Geometry | Shape) -> tuple[int, ...]:
    grid = grid.geometry if isinstance(grid, Architecture) else grid
    return grid.shape if isinstance(grid, Geometry) else grid_shape(grid)


def _listed(given: Any) -> Any:
    """Read a set, a range or the like into a list, but no further than a partition can go."""
    if isinstance(given, str) or hasattr(given, "__array__") or not is_several(given):
        return given
    return list(itertools.islice(given, MAX_PATCHES + 1))


def _is_one(given: Any, shape: tuple[int, ...]) -> bool:
    """Whether this is one partition, rather than a list or a stack of them."""
    if not isinstance(given, list):
        return isinstance(given, str) or getattr(given, "ndim", 0) <= len(shape)
    if not given or isinstance(given[0], str | os.PathLike):
        return False
    first = np.asarray(given[0], dtype=object)
    if not first.ndim:
        return hasattr(given[0], "__index__") or isinstance(given[0], np.bool_)
    return (len(given), *first.shape) == shape and isinstance(first.flat[0], bool | np.bool_)


def _named(name: str, shape: tuple[int, ...], seed: int) -> Mask:
    axes = np.indices(shape)
    numbers = np.arange(math.prod(shape)).reshape(shape)
    match name:
        case "interleaved":
            mask = numbers % 2 == 0
        case "checkerboard":
            mask = axes.sum(axis=0) % 2 == 0
        case "left-right":
            mask = axes[-1] < shape[-1] // 2
        case "top-bottom":
            mask = axes[0] < shape[0] // 2
        case "stripes":
            mask = axes[0] // max(1, shape[0] // 8) % 2 == 0
        case "random":
            mask = np.random.default_rng(seed).permutation(numbers.ravel()) < numbers.size // 2
        case _:
            margins = [(side + 1) // 4 for side in shape]
            mask = np.zeros(shape, dtype=bool)
            mask[tuple(slice(m, side - m) for m, side in zip(margins, shape, strict=True))] = True
    return np.reshape(mask, shape)


def _from_numbers(numbers: NDArray[Any], shape: tuple[int, ...]) -> Mask:
    count = math.prod(shape)
    outside = numbers[(numbers < 0) | (numbers >= count)]
    if outside.size:
        raise ValueError(f"patch {outside[0]} is out of range: the patches are 0 to {count - 1}")
    times = np.bincount(numbers.astype(np.int64), minlength=count)
    if times.max() > 1:
        hint = "; for a mask, give booleans" if numbers.max() <= 1 else ""
        raise ValueError(f"patch {times.argmax()} is repeated: list each patch of I once{hint}")
    return times.astype(bool).reshape(shape)


def _read_picture(path: Path) -> NDArray[Any]:
    from PIL import Image

    with Image.open(path) as image:
        return _pixels(image)


def _pixels(image: Any) -> NDArray[Any]:
    """Return a Pillow image's brightness, with white behind whatever is transparent."""
    if not image.has_transparency_data:
        return np.asarray(
            image.convert("RGB").convert("L") if image.mode == "P" else image.convert("F")
        )
    grey, opacity = np.moveaxis(np.asarray(image.convert("RGBA").convert("LA"), float), -1, 0)
    return np.asarray(255 - (255 - grey) * opacity / 255)


def _from_picture(pixels: NDArray[Any], shape: tuple[int, ...]) -> Mask:
    sides = (1,) * (pixels.ndim - len(shape)) + shape
    scale = pixels.shape[0] // sides[0]
    if not scale or pixels.shape != tuple(scale * side for side in sides):
        raise ValueError(
            f"the picture has shape {pixels.shape}, but the patches have shape {shape}: "
            "give that shape or an integer multiple of it"
        )
    shades = np.unique(pixels)
    if len(shades) > 2 or np.isnan(shades).any():
        raise ValueError(
            f"the picture has {len(shades)} shades, from {shades[0]:g} to {shades[-1]:g}: "
            "make it black and white"
        )
    white = pixels > (shades[0] if len(shades) == 2 else 0)
    patches = white.reshape([length for side in sides for length in (side, scale)])
    inside = tuple(range(1, patches.ndim, 2))
    mask = np.asarray(patches.any(axis=inside)).reshape(shape)
    split = np.flatnonzero(mask.ravel() != np.ravel(patches.all(axis=inside)))
    if split.size:
        raise ValueError(
            f"patch {split[0]} is part black and part white in the picture: "
            f"give each block of {scale} x {scale} pixels one colour"
        )
    return mask
