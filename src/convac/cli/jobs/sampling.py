"""New samples from a model, written to a file."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from convac.cli.jobs.cells import new_cells
from convac.cli.jobs.seeds import seeds
from convac.cli.jobs.tracking import has_room_for_a_bar
from convac.data.columns.column import Unread
from convac.data.encodings.table import TableEncoding
from convac.data.files.array_output import black_and_white, check_array_output, write_arrays
from convac.data.files.arrays import CHUNK_VALUES
from convac.data.files.opening import ending
from convac.data.files.table_output import write_table
from convac.data.names import listed
from convac.estimators.answers.filling import Filling
from convac.progress import progress

_logger = logging.getLogger(__name__)


def sample_file(model: Filling, count: int, output: Path | None, seed: int) -> None:
    """Write `count` new samples."""
    encoding = model.schema_
    step = max(1, CHUNK_VALUES // max(math.prod(encoding.sample_shape), 64))

    def drawn() -> Iterator[Any]:
        for start, state in zip(range(0, count, step), seeds(seed), strict=False):
            advance(start)
            yield model.sample(min(step, count - start), random_state=state)

    with progress("Sampling", count, has_room_for_a_bar(printing=output is None)) as advance:
        if not (isinstance(encoding, TableEncoding) and encoding.labels):
            check_array_output(output, encoding.sample_shape, count)
            write_arrays(output, drawn(), count, black_and_white(encoding))
            return
        if empty := [each.name for each in encoding.columns if isinstance(each, Unread)]:
            _logger.info(f"Left empty, since their values are not modelled: {listed(empty)}.")
        is_text = output is None or ending(output) != ".parquet"
        columns = dict(zip(encoding.names, encoding.columns, strict=True)) if is_text else {}
        tables = (
            pa.table(
                {str(at): new_cells(cells, columns.get(str(at))) for at, cells in frame.items()}
            )
            for frame in drawn()
        )
        write_table(output, tables)
