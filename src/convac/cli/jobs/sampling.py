"""New samples from a model, written to a file."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from convac.cli.jobs.class_mixture import generator_of
from convac.cli.jobs.fitted import Fitted
from convac.cli.jobs.made_up import black_and_white, decimals_of, rounded, seeds
from convac.cli.jobs.tracking import has_room_for_a_bar
from convac.data.files.array_output import check_array_output, write_arrays
from convac.data.files.arrays import CHUNK_VALUES
from convac.data.files.model_inputs import sample_shape
from convac.data.files.opening import listed
from convac.data.files.table_output import write_table
from convac.data.schema import Schema
from convac.data.schema_categories import Unread
from convac.data.schema_images import ImageSchema
from convac.progress import progress

_log = logging.getLogger(__name__)


def sample_file(model: Fitted, count: int, output: Path | None, seed: int) -> None:
    """Write `count` new samples."""
    model = generator_of(model, "sample")
    step = max(1, CHUNK_VALUES // max(math.prod(sample_shape(model.schema_)), 64))

    def drawn() -> Iterator[Any]:
        for start, state in zip(range(0, count, step), seeds(seed), strict=False):
            advance(start)
            yield model.sample(min(step, count - start), random_state=state)

    with progress("Sampling", count, has_room_for_a_bar(printing=output is None)) as advance:
        _write_samples(model.schema_, drawn(), count, output)


def _write_samples(schema: Schema, drawn: Iterator[Any], count: int, output: Path | None) -> None:
    if isinstance(schema, ImageSchema) or not schema.named:
        check_array_output(output, sample_shape(schema), count)
        write_arrays(output, drawn, count, black_and_white(schema))
        return
    decimals = decimals_of(schema)
    tables = (
        pa.table({name: rounded(cells, decimals.get(name)) for name, cells in frame.items()})
        for frame in drawn
    )
    if empty := [each.name for each in schema.columns if isinstance(each, Unread)]:
        _log.info(f"Left empty, since their values are not modelled: {listed(empty)}.")
    write_table(output, tables)
