"""A progress bar over the batches of a file."""

import dataclasses
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from convac.data.files.model_inputs import Batch, OpenedSamples
from convac.data.files.opening import kind_of, open_bytes


def has_room_for_a_bar(printing: bool) -> bool:
    """Whether someone watches, and results that are being printed would not run through a bar."""
    return sys.stderr.isatty() and not (printing and sys.stdout.isatty())


@contextmanager
def tracked(
    opened: OpenedSamples, description: str, printing: bool = False
) -> Iterator[OpenedSamples]:
    """Yield the input, with batches that move a bar as each is finished."""
    if not has_room_for_a_bar(printing):
        yield opened
        return
    from convac.progress import progress  # rich is slow to import

    def batches() -> Iterator[Batch]:
        done = 0
        for batch in opened.batches:
            yield batch
            done += len(batch.X)
            advance(done)

    total = opened.count or (_approximate_rows(opened.table.path) if opened.table else 0)
    with progress(description, total) as advance:
        yield dataclasses.replace(opened, batches=batches())


def _approximate_rows(path: Path) -> int:
    """Count a table's rows without parsing it, well enough for a bar."""
    with open_bytes(path) as stream:
        mark = b"\n"
        if kind_of(path) == "xlsx":
            book, mark = zipfile.ZipFile(stream), b"</row>"
            sheets = (part for part in book.infolist() if "worksheets/" in part.filename)
            stream = book.open(max(sheets, key=lambda part: part.file_size))
        return sum(block.count(mark) for block in iter(lambda: stream.read(2**20), b""))
