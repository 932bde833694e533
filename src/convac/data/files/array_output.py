"""Writing arrays and images chunk by chunk, atomically."""

import itertools
import math
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from convac.data.atomic import replacing
from convac.data.encodings.encoding import Encoding
from convac.data.encodings.image import ImageEncoding
from convac.data.files.arrays import Array, StoredArray
from convac.data.files.opening import PICTURE_ENDINGS, open_bytes
from convac.data.files.table_output import check_table_output, write_table
from convac.data.files.tables.table import positional_name

MAX_GRID_PIXELS = 2**26


def check_array_output(path: Path | None, shape: tuple[int, ...], count: int) -> None:
    """Refuse a name that `count` samples of this `shape` cannot be written to."""
    if path is None or path.suffix.lower() in (".npy", ".npz"):
        return
    if path.suffix.lower() in PICTURE_ENDINGS or _is_folder(path):
        if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
            raise ValueError(f"Samples of shape {shape} are not pictures. Write .npy or .csv.")
        if _is_folder(path) and path.exists() and (path.is_file() or any(path.iterdir())):
            raise FileExistsError(f"'{path}' exists already. Name a new folder for the pictures.")
        if not _is_folder(path) and count * shape[0] * shape[1] > MAX_GRID_PIXELS:
            raise ValueError(f"{count:,} images are too many for one picture. Write .npy instead.")
        return
    try:
        check_table_output(path)
    except ValueError:
        raise ValueError(
            f"Cannot write arrays as '{path}'. End the name in .npy, .npz, .png or .csv, or "
            "name a new folder."
        ) from None


def black_and_white(encoding: Encoding) -> tuple[float, float]:
    """Return the values that a picture of a model's samples shows as black and as white."""
    if not isinstance(encoding, ImageEncoding) or (encoding.low >= 0 and 32 < encoding.high <= 255):
        return 0, 255
    return encoding.low, encoding.high


def write_arrays(
    path: Path | None,
    chunks: Iterable[Array],
    count: int,
    scale: tuple[float, float] = (0, 255),
    names: Sequence[str] | None = None,
    replaced: StoredArray | None = None,
    unscaled: Collection[str] = (),
) -> None:
    """Write `count` samples in the format that `path` ends in.

    A picture shows them in a grid, with `scale` from black to white. A name without an ending is a
    folder of pictures, called by their `names` if they have any. A table has a row per sample.
    An NPZ file is a copy of the one, if any, that holds the array `replaced`. Pictures that
    were `unscaled` are written as floats.
    """
    if path is not None and _is_folder(path):
        _write_folder(path, _pictures(chunks, scale), count, names, unscaled)
    elif path is not None and path.suffix.lower() in PICTURE_ENDINGS:
        with replacing(path) as scratch:
            grid = _grid(np.stack(list(_pictures(chunks, scale))))
            _save(scratch, grid, bool(names), bool(unscaled))
    elif path is not None and path.suffix.lower() == ".npy":
        with replacing(path) as scratch, scratch.open("wb") as file:
            _write_npy(file, chunks, count)
    elif path is not None and path.suffix.lower() == ".npz":
        with replacing(path) as scratch:
            _write_npz(scratch, chunks, count, replaced)
    else:
        write_table(path, map(_as_table, chunks))


def _is_folder(path: Path) -> bool:
    return path.is_dir() or not (path.suffix or path.is_char_device() or path.is_fifo())


def _write_npy(file: IO[bytes], chunks: Iterable[Array], count: int) -> None:
    first = next(rest := iter(chunks))
    shape = (count, *first.shape[1:])
    npy.write_array_header_1_0(
        file, {"descr": npy.dtype_to_descr(first.dtype), "fortran_order": False, "shape": shape}
    )
    for chunk in itertools.chain([first], rest):
        file.write(chunk.astype(first.dtype, casting="safe", copy=False).tobytes())


def _write_npz(
    path: Path, chunks: Iterable[Array], count: int, replaced: StoredArray | None
) -> None:
    name = f"{(replaced and replaced.member) or 'X'}.npy"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open(name, "w", force_zip64=True) as member:
            _write_npy(member, chunks, count)
        if not (replaced and replaced.member):
            return
        with open_bytes(replaced.path) as stream, zipfile.ZipFile(stream) as source:
            for other in (other for other in source.namelist() if other != name):
                with source.open(other) as old, archive.open(other, "w", force_zip64=True) as new:
                    shutil.copyfileobj(old, new)


def _as_table(chunk: Array) -> pa.Table:
    columns = np.ascontiguousarray(chunk.reshape(len(chunk), -1).T)
    return pa.table({positional_name(place): column for place, column in enumerate(columns)})


def _pictures(chunks: Iterable[Array], scale: tuple[float, float]) -> Iterator[Array]:
    black, white = scale
    for chunk in chunks:
        levels = (chunk.astype(np.float32) - black) * (255 / (white - black or 1))
        yield from levels[..., 0] if levels.shape[3:] == (1,) else levels


def _grid(images: Array) -> Array:
    """Lay images out in a near square, parted by grey lines."""
    count, height, width, *colour = images.shape
    across = math.ceil(math.sqrt(count))
    down = math.ceil(count / across)
    tiles = np.full((down * across, height + 1, width + 1, *colour), 128, np.float32)
    tiles[:count, :height, :width] = images
    rows = tiles.reshape(down, across, *tiles.shape[1:]).swapaxes(1, 2)
    return rows.reshape(down * (height + 1), across * (width + 1), *colour)[:-1, :-1]


def _save(path: Path, image: Array, exact: bool, unscaled: bool) -> None:
    """Save values of 0 to 255. With `exact`, grey ones keep their fractions, in 16 bits."""
    from PIL import Image

    if unscaled and (path.suffix.lower() not in (".tif", ".tiff") or image.ndim > 2):
        raise ValueError("Only a grey TIFF can hold these pixels' values. Write .tif or .npy.")
    image = image if unscaled else image.clip(0, 255)
    if unscaled:
        Image.fromarray(image).save(path)
    elif exact and image.ndim == 2 and (image % 1).any():
        Image.fromarray((image * (65535 / 255)).round().astype(np.uint16)).save(path)
    else:
        Image.fromarray(image.round().astype(np.uint8)).save(path)


def _write_folder(
    path: Path,
    images: Iterable[Array],
    count: int,
    names: Sequence[str] | None,
    unscaled: Collection[str],
) -> None:
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.resolve().parent))
    try:
        for number, image in enumerate(images):
            name = names[number] if names else f"{number:0{len(str(count - 1))}d}"
            # The old ending stays in the name, so that a.jpg and a.png do not collide.
            file = (
                scratch
                / "pictures"
                / (name if name in unscaled or name.lower().endswith(".png") else f"{name}.png")
            )
            file.parent.mkdir(parents=True, exist_ok=True)
            _save(file, image, bool(names), name in unscaled)
        if path.is_dir():
            path.resolve().rmdir()  # it is empty, but Windows renames onto no folder
        (scratch / "pictures").replace(path.resolve())
    finally:
        shutil.rmtree(scratch)
