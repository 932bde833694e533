"""An exported model's input: what a caller passes, and the nodes that check and encode it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convac.data.schema_categories import Categories
from convac.data.schema_images import OTHER_SCALE, ImageSchema
from convac.data.schema_kinds import Column
from convac.data.schema_numbers import Numbers
from convac.data.schema_table import TableSchema
from convac.model.convac import ConvAC
from convac.storage.onnx.graph import Graph, Symbol

NAME = "input"


class Input(NamedTuple):
    """Flat samples as the networks read them, and which samples hold a value that is not valid."""

    values: Symbol
    invalid: Symbol
    description: dict[str, Any]


def table_input(schema: TableSchema) -> Input:
    """Numbers come as they are, and categories as their codes."""
    x = Graph(NAME, np.float64, schema.shape).input
    is_number = np.array([isinstance(column, Numbers) for column in schema.used])
    cuts = [column.cuts if isinstance(column, Numbers) else () for column in schema.used]
    codes = x.graph.symbol(is_number).choose(_levels(x, cuts), x)
    is_unread = np.array([column.kind in ("empty", "ignore") for column in schema.used])
    codes = x.graph.symbol(is_unread).choose(math.nan, codes)
    described = _described(np.float64, schema.shape) | {"columns": [*map(_column, schema.used)]}
    return _checked(codes, _is_infinite(x) | _is_no_code(codes, schema.levels), described)


def image_input(schema: ImageSchema, pixel: Numbers | None = None) -> Input:
    """Pixels come on the training images' scale. With `pixel`, the networks read their levels."""
    shape = schema.shape if schema.channel_axis else schema.image
    x = _flat(Graph(NAME, np.float32, shape), shape)
    reach = OTHER_SCALE * (schema.high - schema.low) or math.inf
    wrong = _is_infinite(x) | (x > schema.high + reach) | (x < schema.low - reach)
    if schema.whole and schema.dimmest > 1 and schema.high > OTHER_SCALE:  # 0 to 1 for 0 to 255
        wrong |= (x > x.op("Floor")) & ~(x > 1.0).any(1).unsqueeze(1)
    values = (x - schema.offset) * (1 / schema.scale) if pixel is None else _levels(x, [pixel.cuts])
    described = _described(np.float32, shape) | {"range": [schema.low, schema.high]}
    return _checked(values, wrong, described)


def module_input(model: ConvAC) -> Input:
    shape, dtype = model.patches.shape, np.dtype(f"f{max(model.weight.element_size(), 4)}")
    x, described = _flat(Graph(NAME, dtype, shape), shape), _described(dtype, shape)
    wrong = _is_infinite(x)
    by_patch = model.representation.levels_by_patch
    if by_patch.any():
        by_value = model.weight.new_tensor(by_patch)[None, :, None]
        levels = model.patches.paste(by_value.expand(1, -1, model.patches.size))
        described["levels"], counts = levels[0].long().tolist(), levels.flatten().tolist()
        wrong |= _is_no_code(x, counts) & (np.array(counts) > 0)
    if not model.architecture.is_multilinear:
        wrong |= x.op("IsNaN")
        del described["missing"]
    return _checked(x, wrong, described)


def _checked(values: Symbol, wrong: Symbol, description: dict[str, Any]) -> Input:
    """A wrong value becomes a gap, so that no look-up leaves its table."""
    return Input(wrong.choose(math.nan, values), wrong.any(1), description)


def _flat(graph: Graph, shape: tuple[int, ...]) -> Symbol:
    return graph.input.cast().reshape(-1, math.prod(shape))


def _is_infinite(x: Symbol) -> Symbol:
    return x.op("Abs") >= math.inf


def _is_no_code(x: Symbol, levels: Sequence[float]) -> Symbol:
    return (x < 0.0) | (x >= np.array(levels, np.float64)) | (x > x.op("Floor"))


def _levels(x: Symbol, cuts: Sequence[tuple[float, ...]]) -> Symbol:
    """Count the cuts of its column, or of all columns, that each value has reached."""
    longest = max(1, *map(len, cuts))
    padded = np.array([each + (math.inf,) * (longest - len(each)) for each in cuts])
    return x.op("IsNaN").choose(x, (x.unsqueeze(2) >= padded).cast().reduce("Sum", 2))


def _described(dtype: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    return {
        "name": NAME,
        "type": np.dtype(dtype).name,
        "shape": ["batch", *shape],
        "missing": "NaN",
    }


def _column(column: Column) -> dict[str, Any]:
    described: dict[str, Any] = {"name": column.name, "kind": column.kind}
    if isinstance(column, Categories):
        codes = [int(column.code(category)) for category in column.categories]
        return described | {"categories": list(column.categories), "codes": codes}
    if column.kind == "date" or column.dtype.startswith("timedelta"):
        described["unit"] = "seconds since 1970-01-01 UTC" if column.kind == "date" else "seconds"
    return described
