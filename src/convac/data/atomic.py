"""Writing a file so that it is either whole or as it was before."""

import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from convac.data.files.opening import PICTURE_ENDINGS

StrPath = str | os.PathLike[str]


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path to write; it becomes `path` only if the block ends without an error.

    The scratch name ends as `path` does, for writers that choose a format by the ending.
    """
    if _is_stream(Path(path)):
        yield Path(path)
        return
    target = Path(path).resolve()  # a link stays a link
    scratch = _scratch_beside(path)
    try:
        mode = stat.S_IMODE((target if target.exists() else scratch).stat().st_mode)
        scratch.chmod(mode | stat.S_IWUSR)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.chmod(mode)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def check_output(path: StrPath, inputs: Iterable[StrPath | None] = ()) -> None:
    """Raise now if `path` could not be written later, or if it is one of `inputs`."""
    if _is_stream(Path(path)):
        return
    if Path(path).exists():
        for source in inputs:
            if source is not None and _is_read_from(Path(path), Path(source)):
                raise ValueError(
                    f"'{path}' is also an input, and would be overwritten. Choose another name."
                )
    _scratch_beside(path).unlink()


def check_outputs(
    paths: Iterable[Path | None], inputs: Iterable[Path | None], folder: bool = False
) -> None:
    """`check_output` for all that a command writes. With `folder`, an empty folder passes too."""
    written = [path for path in paths if path is not None]
    read = [path for path in inputs if path is not None]
    if len({path.resolve() for path in written}) < len(written):
        raise ValueError(f"'{written[0]}' is named for two outputs. Give each a name of its own.")
    for path in written:
        if not (folder and path.is_dir() and not any(path.iterdir())):
            check_output(path, read)


def _is_read_from(path: Path, source: Path) -> bool:
    if source.is_dir():
        return path.suffix.lower() in PICTURE_ENDINGS and source.resolve() in path.resolve().parents
    return source.exists() and path.samefile(source)


def _is_stream(path: Path) -> bool:
    """Devices and pipes, such as /dev/null, are written in place."""
    return path.is_char_device() or path.is_fifo()


def _scratch_beside(path: StrPath) -> Path:
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write '{path}': it is a folder. Name a file in it.")
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write '{path}': there is no folder '{Path(path).parent}'. Create it first."
        )
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot write '{path}': it is read-only. Choose another name.")
    scratch = target.with_name(f".partial-{secrets.token_hex(4)}-{target.name[-50:]}")
    try:
        scratch.touch(exist_ok=False)
    except OSError as error:
        raise type(error)(f"Cannot write '{path}': {error.strerror}.") from None
    return scratch
