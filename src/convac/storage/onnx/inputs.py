"""An exported model's input: what a caller passes, and the nodes that check and encode it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convac.data.columns.categories import Categories
from convac.data.columns.column import Column
from convac.data.columns.dates import DurationNotation
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Encoding
from convac.data.encodings.image import OTHER_SCALE, ImageEncoding
from convac.data.encodings.table import CODES, TableEncoding
from convac.model.convac import ConvAC
from convac.model.features.powers import RANGE_SLACK, Powers
from convac.storage.onnx.graph import Graph, Symbol
from convac.storage.onnx.tables import count_below, look_up

NAME = "input"
NOT_SUPPLIED = 1e308
"""Stands in a table for a cell that is not known, which unlike a gap is never evidence."""


class GraphInput(NamedTuple):
    """Flat samples, as (batch, values), and which of them hold a value that is not valid."""

    inputs: Symbol
    """As the networks read them."""
    values: Symbol
    """As they were passed, with NaN for any that cannot be used."""
    invalid: Symbol
    description: dict[str, Any]


def encoded_input(
    encoding: Encoding, not_known: float = math.nan, reads_far_values: bool = False
) -> GraphInput:
    """Return the readings of `encoding.read`; with `reads_far_values`, of `encoding.score`."""
    if isinstance(encoding, ImageEncoding):
        return _image_input(encoding)
    assert isinstance(encoding, TableEncoding)
    x, columns = Graph(NAME, np.float64, encoding.shape).input, encoding.used
    numbers = [column if isinstance(column, Numbers) else None for column in columns]
    is_number = x.graph.symbol(np.array([bool(each) for each in numbers]))
    levels = count_below(x, [each.cuts if each else () for each in numbers])
    unusable = x >= NOT_SUPPLIED
    if not reads_far_values:
        fences = [each.fences if each else ([math.nan], [math.nan]) for each in numbers]
        lower, upper = (look_up(side, levels) for side in zip(*fences, strict=True))
        is_far = (x > upper) | (x < lower)
        if encoding.extrapolates:
            least, most = np.array([each.horizon if each else (0, 0) for each in numbers], float).T
            is_far &= ~((x > least) & (x < most))
            is_code = ((x.unsqueeze(2) >= CODES) & ~(x.unsqueeze(2) > CODES)).any(2)
            is_far |= is_code & encoding.never_negative
        unusable |= is_far
    is_unread = x.graph.symbol(np.array([each.kind in ("empty", "ignore") for each in columns]))
    values = is_unread.choose(math.nan, x)
    codes = (is_number & ~x.op("IsNaN")).choose(levels.cast(), values)
    wrong = _is_infinite(x) | (_is_no_code(codes, encoding.levels) & ~unusable)
    described = _described(np.float64, encoding.shape)
    described |= {} if reads_far_values else {"not_known": NOT_SUPPLIED}
    described["columns"] = [*map(_column, columns)]
    return _checked(
        unusable.choose(not_known, codes), unusable.choose(math.nan, values), wrong, described
    )


def _image_input(images: ImageEncoding) -> GraphInput:
    """Pixels come on the training images' scale."""
    x = _flat(Graph(NAME, np.float32, images.sample_shape), images.sample_shape)
    reach = OTHER_SCALE * (images.high - images.low) or math.inf
    wrong = _is_infinite(x) | (x > images.high + reach) | (x < images.low - reach)
    if images.dimmest > 1 and images.high > OTHER_SCALE:  # 0 to 1, or standardised, for 0 to 255
        wrong |= (x < images.low) & ~(x >= min(images.dimmest, images.high / 4)).any(1).unsqueeze(1)
        wrong |= (x > x.op("Floor")) & ~(x > 1.0).any(1).unsqueeze(1) & images.integer
    if pixel := images.pixel:
        inputs = x.op("IsNaN").choose(x, count_below(x, [pixel.cuts]).cast())
    else:
        inputs = (x - images.offset) * (1 / images.scale)
    described = _described(np.float32, images.sample_shape) | {"range": [images.low, images.high]}
    return _checked(inputs, x, wrong, described)


def module_input(model: ConvAC) -> GraphInput:
    shape, dtype = model.patches.shape, np.dtype(f"f{max(model.weight.element_size(), 4)}")
    x, described = _flat(Graph(NAME, dtype, shape), shape), _described(dtype, shape)
    wrong = _is_infinite(x)
    by_patch = model.representation.levels_by_patch
    if by_patch.any():
        by_value = model.weight.new_tensor(by_patch)[None, :, None]
        levels = model.patches.paste(by_value.expand(1, -1, model.patches.size))
        described["levels"], counts = levels[0].long().tolist(), levels.flatten().tolist()
        wrong |= _is_no_code(x, counts) & (np.array(counts) > 0)
    if isinstance(model.representation, Powers):
        wrong |= (x < -RANGE_SLACK) | (x > 1 + RANGE_SLACK)
    if not model.architecture.is_multilinear:
        wrong |= x.op("IsNaN")
        del described["missing"]
    return _checked(x, x, wrong, described)


def _checked(
    inputs: Symbol, values: Symbol, wrong: Symbol, description: dict[str, Any]
) -> GraphInput:
    """A wrong value becomes a gap, so that no look-up leaves its table."""
    inputs, values = wrong.choose(math.nan, inputs), wrong.choose(math.nan, values)
    return GraphInput(inputs, values, wrong.any(1), description)


def _flat(graph: Graph, shape: tuple[int, ...]) -> Symbol:
    return graph.input.cast().reshape(-1, math.prod(shape))


def _is_infinite(x: Symbol) -> Symbol:
    return x.op("Abs") >= math.inf


def _is_no_code(x: Symbol, levels: Sequence[float]) -> Symbol:
    return (x < 0.0) | (x >= np.array(levels, np.float64)) | (x > x.op("Floor"))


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
        count = len(column.categories)
        described |= {"categories": list(column.categories), "codes": list(range(count))}
        return described | {"other": count if column.others else NOT_SUPPLIED}
    if column.kind == "date" or isinstance(getattr(column, "notation", None), DurationNotation):
        described["unit"] = "seconds since 1970-01-01 UTC" if column.kind == "date" else "seconds"
    return described
