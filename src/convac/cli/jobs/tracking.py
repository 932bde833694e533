"""A progress bar over the batches of a file."""

import dataclasses
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from convac.data.files.model_inputs import Batch, Input
from convac.data.files.tables.table import approximate_rows
from convac.progress import progress


def has_room_for_a_bar(printing: bool) -> bool:
    """Whether someone watches, and results that are being printed would not run through a bar."""
    return sys.stderr.isatty() and not (printing and sys.stdout.isatty())


@contextmanager
def tracked(opened: Input, description: str, printing: bool = False) -> Iterator[Input]:
    """Yield the input, with batches that move a bar as each is finished."""
    if not has_room_for_a_bar(printing):
        yield opened
        return

    def batches() -> Iterator[Batch]:
        done = 0
        for batch in opened.batches:
            yield batch
            done += len(batch.X)
            advance(done)

    total = approximate_rows(opened.table.path) if opened.table else opened.count or 0
    with progress(description, total) as advance:
        yield dataclasses.replace(opened, batches=batches())
