"""Bring the description of an estimator in format 1 up to the current format."""

from typing import Any

import numpy as np

from convac.data.columns.bins import outlying
from convac.data.columns.notation import NumberNotation
from convac.data.described import describe
from convac.storage.stored_module import Tensors


def upgrade(described: dict[str, Any], tensors: Tensors) -> None:
    """Change a description and its state's tensors in place."""
    schema = described["schema"]
    if "columns" in schema:
        columns = schema["columns"] = [_column(each) for each in schema["columns"]]
        labels = [each["name"] for each in columns] if schema["named"] else []
        schema |= {"type": "TableEncoding", "labels": labels, "sample_shape": [len(columns)]}
    else:
        shape = schema["image"] + [schema["channels"]] * schema["channel_axis"]
        pixel = described["state"].get("pixel")
        pixel = pixel and _column(pixel) | {"outlying": [False] * len(pixel["lows"])}
        schema |= {
            "type": "ImageEncoding",
            "sample_shape": shape,
            "integer": schema["whole"],
            "pixel": pixel,
        }
    if (
        "gaps.slopes" in tensors
    ):  # each pattern's log-odds of a gap, and its log-probability of none
        chances = tensors["gaps.chances"] = tensors.pop("gaps.slopes").double().T.sigmoid()
        tensors["gaps.shares"] = (tensors.pop("gaps.offsets") - (-chances).log1p().sum(1)).exp()


def _column(column: dict[str, Any]) -> dict[str, Any]:
    kind, dtype = column["kind"], column["dtype"]
    if kind == "category":  # those past the last level but one shared it
        named, levels = column["categories"], column["levels"]
        others = len(named) - levels + 1 if len(named) > levels else 0
        named = named[: levels - bool(others)]
        column |= {"type": "Categories", "categories": named, "others": others}
        return column | ({"dtype": "object", "order": named} if dtype == "category" else {})
    if kind not in ("number", "date"):
        return column | {"type": "Unread", "reason": kind}
    edges, means = (
        np.array(column["lows"] + column["highs"], float),
        np.array(column["means"], float),
    )
    precision = (
        1e-6 if not column["whole"] else 1.0 if (edges % 86400).any() or kind != "date" else 86400.0
    )
    if kind == "date":
        notation = {"type": "DateNotation", "layout": column["date_format"], "precision": precision}
        dtype = dtype if dtype.startswith("datetime") else "str"
    elif dtype.startswith("timedelta"):
        notation = {"type": "DurationNotation", "precision": precision}
    else:
        notation = describe(NumberNotation().with_decimals_of(edges, dtype == "float32"))
        dtype = dtype if dtype.lower().startswith(("int", "uint", "float", "double")) else "float64"
    apart = outlying(means, np.ones(len(means), int)) & np.equal(column["lows"], column["highs"])
    column |= {"type": "Numbers", "dtype": dtype, "notation": notation, "outlying": apart.tolist()}
    return column | {"unit": float(column["whole"]), "skips_words": bool(column["gap_words"])}
