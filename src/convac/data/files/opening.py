"""Opening a user's file: the options that say how to read it, and what kind of file it is."""

import codecs
import gzip
import io
import math
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast, final

from convac.structure.checks import integer, one_of

PICTURE_ENDINGS = frozenset(
    {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm"}
)
MAX_SAMPLE_VALUES = 2**26
KIND_BY_ENDING = {".arff": "arff", ".jsonl": "jsonl", ".ndjson": "jsonl"}
KIND_BY_ENDING |= dict.fromkeys((".dta", ".sav", ".zsav", ".sas7bdat", ".xpt"), "statistics")
TABLE_KINDS = {"text", "xlsx", "parquet", *KIND_BY_ENDING.values()}

_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, NotImplementedError)
_KIND_BY_START = {b"\x93NUMPY": "npy", b"PAR1": "parquet", b"\0\0": "idx"}
_FOREIGN_ENDINGS = {".xls", ".ods", ".json", ".html", ".xml", ".pkl", ".pt", ".h5"}
_FOREIGN_ENDINGS |= {".mat", ".feather", ".safetensors", ".bz2", ".xz", ".zst", ".tar", ".tgz"}


@final
@dataclass(frozen=True)
class ReadingOptions:
    """What a file cannot say for itself. Each field is also an option of the commands."""

    separator: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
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
        integer("skip_rows", self.skip_rows or 0, least=0)
        integer("skip_footer", self.skip_footer or 0, least=0)
        if self.decimal is not None:
            one_of("decimal", self.decimal, (".", ","))
        if self.resize is not None and (len(self.resize) != 2 or min(self.resize) < 1):
            raise ValueError(f"resize takes a height and a width, such as 28x28, not {self.resize}")
        integer("the number of pixels", math.prod(self.resize or ()), most=MAX_SAMPLE_VALUES)
        if self.transparent is not None:
            one_of("transparent", self.transparent, ("missing", "white", "black"))


@final
@dataclass(frozen=True)
class Clues:
    """What helps to find a table's header and marks: how the model's training file had them."""

    columns: Collection[str] = ()
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    mentioned: Collection[str] = ()
    """Names by which the user has referred to columns."""


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, gzipped or not. Damage found while reading it becomes a ValueError."""
    with path.open("rb") as raw:
        try:
            is_gzip = raw.peek(2)[:2] == b"\x1f\x8b"
            yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if is_gzip else raw
        except _DAMAGE as error:
            raise damaged(path, error) from None


@contextmanager
def open_text(path: Path, encoding: str, keep_mark: bool = False) -> Iterator[IO[str]]:
    """Open a text file, gzipped or not, past any byte-order mark."""
    try:
        has_mark = codecs.lookup(encoding).name == "utf-8" and not keep_mark
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from None
    with open_bytes(path) as stream:
        try:
            yield io.TextIOWrapper(stream, "utf-8-sig" if has_mark else encoding, newline="")
        except UnicodeError as error:
            raise (
                error if isinstance(error, UnicodeEncodeError) else not_text(path, encoding)
            ) from None


def not_text(path: Path, encoding: str) -> ValueError:
    """Return the error for a file in another encoding."""
    return ValueError(
        f"'{path}' is not {encoding} text. Name its encoding, such as --encoding cp1252 (Excel's "
        "CSV) or --encoding utf-16 (Excel's Unicode text)."
    )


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
    if path.is_dir() and not any(
        file.suffix.lower() in PICTURE_ENDINGS for file in path.rglob("*")
    ):
        return "parquet" if any(path.rglob("*.parquet")) else "pictures"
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
            f"'{path}' is not in a format that convac reads. Unpack or convert it to CSV, "
            "Parquet, xlsx, JSON Lines (.jsonl), NPY, NPZ or a folder of pictures."
        )
    for magic, kind in _KIND_BY_START.items():
        if start.startswith(magic) and ending(path) not in (".csv", ".tsv", *KIND_BY_ENDING):
            return kind
    if ending(path) in (".npy", ".npz", ".xlsx", ".parquet"):
        raise damaged(path, f"it does not start as a {ending(path)} file does")
    return KIND_BY_ENDING.get(ending(path), "text")
