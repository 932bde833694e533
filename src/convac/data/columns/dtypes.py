"""Name the type of a column's cells, and give new cells that type."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_string_dtype, pandas_dtype


def dense(cells: "pd.Series[Any]") -> "pd.Series[Any]":
    """Return a sparse column as an ordinary one, and half precision, which cannot be indexed."""
    if isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.astype(cells.dtype.subtype)
    return cells.astype(np.float32) if cells.dtype == np.float16 else cells


def type_name(cells: "pd.Series[Any]") -> str:
    """Return the name of the cells' dtype or, if they are objects, one such as "object[date]"."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = pd.Series(cells.dtype.categories)
    dtype = cells.dtype.subtype if isinstance(cells.dtype, pd.SparseDtype) else cells.dtype
    if pd.api.types.is_object_dtype(dtype) or str(dtype).startswith(("decimal", "dictionary")):
        return f"object[{infer_dtype(cells.dropna().to_numpy(object))}]"
    return str(dtype)


def is_textual(name: str) -> bool:
    """Whether cells of this type are strings, or a mixture with strings."""
    if name.startswith("object"):
        return name in ("object[string]", "object[mixed]", "object[mixed-integer]")
    return is_string_dtype(pandas_dtype(name))


def cast(cells: "pd.Series[Any]", name: str) -> "pd.Series[Any]":
    """Return cells in a named type; in its nullable form, if it has no room for their gaps."""
    dtype = pandas_dtype(name.partition("[")[0] if name.startswith("object") else name)
    if isinstance(dtype, np.dtype) and dtype.kind in "biu" and cells.hasnans:
        dtype = pd.array(np.zeros(0, dtype)).dtype
    return cells.astype(dtype)
