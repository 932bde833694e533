"""Opening a user's file: the options that say how to read it, and what kind of file it is."""

import gzip
import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast, final

from convac.structure.checks import integer, one_of

PICTURE_ENDINGS = frozenset(
    {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm"}
)
STEPS_OF_16_BITS = 257
"""How many levels of a 16-bit picture make one of 0 to 255."""
MAX_SAMPLE_VALUES = 2**26
TABLE_KINDS = ("text", "arff", "xlsx", "parquet")

_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, NotImplementedError)
_KIND_BY_START = {b"\x93NUMPY": "npy", b"PAR1": "parquet", b"\0\0": "idx"}
_FOREIGN_ENDINGS = {".xls", ".ods", ".json", ".jsonl", ".html", ".xml", ".pkl", ".pt", ".h5"}
_FOREIGN_ENDINGS |= {".mat", ".feather", ".safetensors", ".bz2", ".xz", ".zst", ".tar", ".tgz"}


@final
@dataclass(frozen=True)
class Reading:
    """What a file cannot say for itself. Each field is also an option of the commands."""

    separator: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    gap: Sequence[str] = ()
    not_gap: Sequence[str] = ()
    sheet: str | None = None
    split: str | None = None
    transparent: str | None = None
    resize: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"the separator must be one character, not {self.separator!r}")
        if self.skip_rows is not None:
            integer("skip_rows", self.skip_rows, least=0)
        if self.decimal is not None:
            one_of("decimal", self.decimal, (".", ","))
        if self.resize is not None and (len(self.resize) != 2 or min(self.resize) < 1):
            raise ValueError(f"resize takes a height and a width, such as 28x28, not {self.resize}")
        integer("the number of pixels", math.prod(self.resize or ()), most=MAX_SAMPLE_VALUES)
        if self.transparent is not None:
            one_of("transparent", self.transparent, ("missing", "white", "black"))


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, gzipped or not. Damage found while reading it becomes a ValueError."""
    with path.open("rb") as raw:
        try:
            yield (
                cast(IO[bytes], gzip.GzipFile(fileobj=raw))
                if raw.peek(2)[:2] == b"\x1f\x8b"
                else raw
            )
        except _DAMAGE as error:
            raise damaged(path, error) from None


def damaged(path: Path, cause: object) -> ValueError:
    """Return the error for a file that is not what its start promises."""
    return ValueError(f"'{path}' is damaged or truncated: {cause}. Copy or download it again.")


def ending(path: Path) -> str:
    """Return a name's ending in lower case, without any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def kind_of(path: Path) -> str:
    """Return "pictures", "idx", "npy", "npz", or one of `TABLE_KINDS`."""
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder '{path}'.")
    if path.is_dir() or path.suffix.lower() in PICTURE_ENDINGS:
        return "pictures"
    if not path.is_file():
        raise ValueError(f"'{path}' is a pipe or a device. Save the data to a file first.")
    with open_bytes(path) as stream:
        start = stream.read(8)
        if not start:
            raise ValueError(f"'{path}' is empty. Export or download it again.")
        members = zipfile.ZipFile(stream).namelist() if start.startswith(b"PK\3\4") else None
    if members and "xl/workbook.xml" in members:
        return "xlsx"
    if members and any(name.endswith(".npy") for name in members):
        return "npz"
    if members is not None or ending(path) in _FOREIGN_ENDINGS:
        raise ValueError(
            f"'{path}' is not in a format that convac reads. Unpack or convert it to CSV, TSV, "
            "Parquet, ARFF, xlsx, IDX, NPY, NPZ or a folder of pictures."
        )
    for magic, kind in _KIND_BY_START.items():
        if start.startswith(magic) and ending(path) not in (".csv", ".tsv"):
            return kind
    if ending(path) in (".npy", ".npz", ".xlsx", ".parquet"):
        raise damaged(path, f"it does not start as a {ending(path)} file does")
    return "arff" if ending(path) == ".arff" else "text"
