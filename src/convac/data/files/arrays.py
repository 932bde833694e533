"""Arrays from IDX, NPY and NPZ files, whole or some samples at a time. Nothing is unpickled."""

import logging
import math
import re
import struct
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, final

import numpy as np
import numpy.typing as npt
from numpy.lib import format as npy

from convac.data.files.opening import MAX_SAMPLE_VALUES, damaged, kind_of, open_bytes
from convac.data.names import listed

Array = npt.NDArray[Any]

CHUNK_VALUES = 2**21
_PIECE = 2**24
_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= {"val": "val", "valid": "val", "validation": "val"}
_SAMPLES = ("x", "images", "image", "data", "features", "inputs", "arr 0")
_LABELS = ("y", "labels", "label", "target", "targets", "arr 1")

_logger = logging.getLogger(__name__)


@final
@dataclass(frozen=True)
class StoredArray:
    """An array in a file. Its first axis counts the samples."""

    path: Path
    member: str | None
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    by_columns: bool

    @classmethod
    def open(cls, path: Path, member: str | None = None) -> "StoredArray":
        """Read the header of an IDX or NPY file, or of one `member` of an NPZ file."""
        with _open(path, member) as stream:
            shape, by_columns, dtype = _read_header(stream, path)
        array = cls(path, member, shape, dtype, by_columns)
        if dtype.kind not in "biufUS" or not dtype.itemsize:
            raise ValueError(
                f"{array} holds {dtype}, not plain numbers or text. "
                "Save it again after .astype(float) or .astype(str)."
            )
        if not shape or min(shape) < 1:
            raise ValueError(f"{array} has the shape {shape}, and so no samples.")
        if math.prod(shape[1:]) > MAX_SAMPLE_VALUES:
            raise ValueError(
                f"{array} has samples of shape {shape[1:]}, past the limit of "
                f"{MAX_SAMPLE_VALUES:,} values."
            )
        return array

    def __str__(self) -> str:
        return f"'{self.member}' in '{self.path}'" if self.member else f"'{self.path}'"

    def read(self) -> Array:
        """Return the whole array."""
        (whole,) = self._blocks(self.shape[0])
        return whole

    def chunks(self) -> Iterator[Array]:
        """Yield the samples in order, a few million values at a time."""
        step = max(1, CHUNK_VALUES // max(math.prod(self.shape[1:]), 32))
        if not self.by_columns:
            return self._blocks(step)
        whole = self.read()  # a sample's values lie all over the file
        return (whole[start : start + step] for start in range(0, len(whole), step))

    def _blocks(self, step: int) -> Iterator[Array]:
        with _open(self.path, self.member) as stream:
            _read_header(stream, self.path)
            for start in range(0, self.shape[0], step):
                shape = (min(step, self.shape[0] - start), *self.shape[1:])
                flat = np.frombuffer(self._bytes(stream, math.prod(shape)), self.dtype)
                block = flat.reshape(shape, order="F" if self.by_columns else "C")
                yield block.astype(self.dtype.newbyteorder("="), order="C", copy=False)
            if stream.read(1):  # reaching the end also has gzip and zip verify their checksums
                raise damaged(self.path, f"it goes on past the shape {self.shape} in its header")

    def _bytes(self, stream: IO[bytes], values: int) -> bytearray:
        # Piece by piece: memory follows what the file holds, not what its header claims.
        size, found = values * self.dtype.itemsize, bytearray()
        while len(found) < size:
            if not (piece := stream.read(min(_PIECE, size - len(found)))):
                raise damaged(self.path, f"it ends before the shape {self.shape} is filled")
            found += piece
        return found


@contextmanager
def _open(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    with open_bytes(path) as stream:
        if member is None:
            yield stream
            return
        try:
            archive = zipfile.ZipFile(stream)
            inner = archive.open(f"{member}.npy")
        except (RuntimeError, OSError) as error:  # encrypted, or packed in an unknown way
            raise damaged(path, error) from None
        with inner:
            yield inner


def _read_header(stream: IO[bytes], path: Path) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return the shape, whether the first axis runs fastest, and the type."""
    start = stream.read(4)
    try:
        if start + stream.read(2 * (start == b"\x93NUM")) == b"\x93NUMPY":
            old = stream.read(2) == b"\1\0"
            return (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
        zero, code, axes = struct.unpack(">HBB", start)
        if zero or code not in _IDX_TYPES or axes > 8:
            raise ValueError("its header is neither IDX nor NPY")
        return struct.unpack(f">{axes}I", stream.read(4 * axes)), False, np.dtype(_IDX_TYPES[code])
    except (struct.error, tokenize.TokenError, SyntaxError, TypeError, ValueError) as error:
        cause = "its header is cut short" if isinstance(error, struct.error) else error
        raise damaged(path, str(cause)[:100]) from None


@final
@dataclass(frozen=True)
class Archive:
    """One split of an NPZ file, laid out as by MedMNIST (`train_images`) or Keras (`x_train`)."""

    path: Path
    split: str | None
    members: dict[str, str]
    """The split's arrays, by what their names say without the split."""

    @classmethod
    def open(cls, path: Path, split: str | None, usual: str) -> "Archive":
        """Choose the `split` that the user named, or else the `usual` one if there are splits."""
        with open_bytes(path) as stream:
            stored = zipfile.ZipFile(stream).namelist()
        names = [name.removesuffix(".npy") for name in stored if name.endswith(".npy")]
        splits: dict[str | None, dict[str, str]] = {}
        for name in names:
            part, role = _split_and_role(name)
            splits.setdefault(part, {})[role] = name
        # Beside arrays called as samples are, one such as `test_index` makes no split.
        splits = {p: each for p, each in splits.items() if each.keys() & _SAMPLES} or splits
        if None in splits and len(splits) > 1 and splits[None].keys() & _SAMPLES:
            splits.setdefault("train", splits[None])  # X beside X_test
        chosen = choose_split([part for part in splits if part], split, usual, path)
        return cls(path, chosen, splits[chosen])

    def samples(self) -> StoredArray:
        """Return the array of samples."""
        others = [name for role, name in self.members.items() if role not in _LABELS]
        name = self._first(_SAMPLES) or (others[0] if len(others) == 1 else None)
        if name is None:
            raise ValueError(
                f"Cannot tell the samples among {listed(list(self.members.values()))} in "
                f"'{self.path}'. Call them 'X' or 'images'."
            )
        return StoredArray.open(self.path, name)

    @property
    def has_labels(self) -> bool:
        """Whether an array has one of the usual names for labels."""
        return self._first(_LABELS) is not None

    def labels(self, target: str | None) -> StoredArray:
        """Return the array named `target`, in whichever split, or else the usual one."""
        if target is None:
            only = next(iter(self.members.values())) if len(self.members) == 1 else None
            name = self._first(_LABELS) or only
        else:
            name = self.members.get(_split_and_role(target)[1])
        if name is None:
            raise ValueError(
                f"'{self.path}' has no array {target or 'labels'!r}. Give --target one of "
                f"{listed(list(self.members.values()))}."
            )
        return StoredArray.open(self.path, name)

    def _first(self, roles: tuple[str, ...]) -> str | None:
        return next((self.members[role] for role in roles if role in self.members), None)


def _split_and_role(name: str) -> tuple[str | None, str]:
    """Take an array's name apart.

    >>> _split_and_role("trainX"), _split_and_role("labels")
    (('train', 'x'), (None, 'labels'))
    """
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=^[Xy])(?=t|v)", " ", name).lower().split()
    split = next((SPLITS[word] for word in words if word in SPLITS), None)
    return split, " ".join(word for word in words if word not in SPLITS)


def choose_split(present: list[str], wanted: str | None, usual: str, path: Path) -> str | None:
    """Return the split to read: the `wanted` one, the only one, or the `usual` one."""
    if wanted is None and len(present) <= 1:
        return present[0] if present else None
    if (chosen := SPLITS.get((wanted or usual).lower())) not in present:
        remedy = f"Give --split one of {listed(present)}." if present else "Leave --split out."
        raise ValueError(f"'{path}' has no split {wanted or usual!r}. {remedy}")
    return chosen


def open_array(path: Path, split: str | None = None, usual: str = "train") -> StoredArray:
    """Open the samples in an IDX, NPY or NPZ file."""
    if kind_of(path) == "npz":
        archive = Archive.open(path, split, usual)
        if archive.split:
            _logger.info(f"Reading {archive.samples()}; --split chooses another.")
        return archive.samples()
    choose_split([], split, usual, path)
    return StoredArray.open(path)
