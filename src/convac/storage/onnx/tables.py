"""Searches and look-ups in a table for each column, and work on a batch in bounded memory."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from convac.aliases import Floats
from convac.storage.onnx.graph import Symbol, concatenate

_BLOCK_ELEMENTS = 2**20
"""A block's largest tensor takes about 8 MB, unless one row needs more."""


def count_below(x: Symbol, cuts: Sequence[ArrayLike], inclusive: bool = True) -> Symbol:
    """Count the rising cuts below each of (..., columns) values, by bisection. NaN has none.

    One list of cuts serves values of any shape. `inclusive` also counts a cut at the value itself.
    """
    steps = max(1, *map(np.size, cuts)).bit_length()
    table = x.graph.symbol(_padded(cuts, 2**steps).ravel())
    first = 2**steps * np.arange(len(cuts))
    place = x.graph.symbol(first)
    for stride in (2**power for power in reversed(range(steps))):
        cut = table.op("Gather", place + (stride - 1))
        place += (x >= cut if inclusive else x > cut).cast(np.int64) * stride
    count: Symbol = place - first
    return count


def look_up(entries: Sequence[ArrayLike], index: Symbol) -> Symbol:
    """Return each column's entry at a (..., columns) index. One list serves any shape."""
    longest = max(map(np.size, entries))
    table = index.graph.symbol(_padded(entries, longest).ravel())
    return table.op("Gather", index + longest * np.arange(len(entries)))


def in_blocks(
    x: Symbol, shape: Sequence[int], elements: int, work: Callable[[Symbol], Sequence[Symbol]]
) -> list[Symbol]:
    """Apply `work` to a (batch, *shape) tensor, a block of rows at a time.

    One row needs tensors of so many `elements`. The last block is filled up with zeros, and no
    block is empty. Each result is (rows, any size), and returns as (batch, that size).
    """
    batch = x.op("Shape", end=1)
    count = (batch.op("Max", 1) - 1) / (1 + _BLOCK_ELEMENTS // elements) + 1
    rows = (batch.op("Max", 1) - 1) / count + 1
    margins = concatenate([x.graph.symbol([0]), count * rows - batch], 0)
    padded = x.op("Pad", margins, 0.0, [0])
    blocks = padded.op("Reshape", concatenate([count, rows, x.graph.symbol(shape)], 0))
    results = x.graph.loop(count, lambda step: work(blocks.op("Gather", step)))
    return [each.op("Flatten", axis=2).op("Slice", [0], batch, [0]) for each in results]


def _padded(rows: Sequence[ArrayLike], length: int) -> Floats:
    """Fill each row up with NaN, which no value reaches."""
    table = np.full((len(rows), length), math.nan)
    for padded, row in zip(table, rows, strict=True):
        padded[: np.size(row)] = row
    return table
