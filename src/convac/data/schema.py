"""What a model knows about its inputs: how users' tables and images become its leaves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convac.data.schema_images import ImageSchema
from convac.data.schema_table import TableSchema

Schema = TableSchema | ImageSchema
Samples = pd.DataFrame | NDArray[Any]


def infer_schema(
    X: Samples, bins: int = 32, types: Mapping[Any, str] | None = None, in_order: bool = False
) -> Schema:
    """Return the schema of a table, or of (n, h, w) or (n, h, w, channels) images.

    Args:
        X: The training samples.
        bins: About how many levels a column of numbers or dates is cut into.
        types: "number", "category", "date" or "ignore" for some columns, by name or position.
        in_order: Make every column a leaf, in the order given. By default the leaves are the
            columns that vary, sorted by name, so that a fit does not depend on their order.

    >>> table = pd.DataFrame({"size": [1.5, 9.0, None], "colour": ["Red", "blue", " Red"]})
    >>> infer_schema(table).encode(table).tolist()
    [[0.0, 0.0], [1.0, 1.0], [0.0, nan]]
    """
    if np.ndim(X) == 2:
        return TableSchema.of(X, bins, types or {}, in_order)
    if types:
        raise ValueError(f"types= is for the columns of a table, not for images: {types!r:.80}")
    return ImageSchema.of(np.asarray(X))


def schema_from_dict(described: Any) -> Schema:
    """Rebuild what a schema's `to_dict` described."""
    is_table = isinstance(described, dict) and "columns" in described
    return (TableSchema if is_table else ImageSchema).from_dict(described)
