"""What imputing and sampling share: seeds, and how new values are spelled and shown."""

import itertools
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from convac.data.files.tables.tidy import Column
from convac.data.schema import Schema
from convac.data.schema_images import ImageSchema
from convac.data.schema_numbers import Numbers


def seeds(seed: int) -> Iterator[int]:
    """Yield a seed for each batch. A small file's result is what Python gives for `seed`."""
    rng = np.random.default_rng(seed)
    return itertools.chain([seed], iter(lambda: int(rng.integers(2**32)), None))


def black_and_white(schema: Schema) -> tuple[float, float]:
    """Return the values that a picture shows as black and as white."""
    if not isinstance(schema, ImageSchema) or (schema.low >= 0 and 32 < schema.high <= 255):
        return 0, 255
    return schema.low, schema.high


def decimals_of(schema: Schema) -> dict[str, int]:
    """Return how many decimals each column of numbers had in training."""
    return {
        column.name: max(-int(Decimal(repr(edge)).as_tuple().exponent) for edge in column.highs)
        for column in (() if isinstance(schema, ImageSchema) else schema.columns)
        if isinstance(column, Numbers) and column.kind == "number"
    }


def rounded(cells: "pd.Series[Any]", decimals: int | None) -> Column:
    """Hand new values over to Arrow, with no more than so many `decimals`."""
    if cells.dtype.kind == "f" and decimals is not None and 0 < decimals < 15:
        cells = cells.round(decimals) + 0.0  # adding zero turns -0.0 into 0.0
    column = pa.array(cells, from_pandas=True)
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
