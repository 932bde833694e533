"""Launch a program's kernels, forward and backward. Nothing here waits for the device."""

import math
from collections.abc import Sequence
from typing import Any, final

import torch
import triton.language as tl
from torch import Tensor

from convac.engine.cuda import channelwise, convolution, sources
from convac.engine.cuda.records import Memory, PreparedWeights, Windows
from convac.engine.cuda.tiles import BATCH_MULTIPLE, EXACT_PARTS, DeviceTables, Tiled
from convac.engine.cuda.weights import finish_gradients, prepare_weights
from convac.engine.leaves import Features, Leaves

Gradients = list[Tensor | None]
_FORWARD = {
    "convolution": convolution.convolve_and_pool,
    "product": channelwise.multiply,
    "merge": channelwise.merge,
}
_BACKWARD = {"product": channelwise.flows_of_factors, "merge": channelwise.gradients_of_merge}
_BLOCKS_TO_FILL = 1024
"""A few blocks for each multiprocessor of the largest cards."""
_LONGEST_RUN = 1024
"""The tensor cores round toward zero, which a longer sum over samples would begin to show."""


@final
class DevicePass:
    """One batch's arrays, from `prepare` and `score` to `send_back` and `finish`.

    Only the first and the last of those touch the weight vector or its gradient. `wanted` says
    which of that vector and the leaves' tensors will need a gradient.
    """

    def __init__(self, tables: DeviceTables, vector: Tensor, wanted: Sequence[bool]) -> None:
        self.tables, self.wanted = tables, wanted
        rows, count = len(tables.merge_rows), len(vector)
        self.weights = PreparedWeights(
            tl.constexpr(tables.kind),
            rows,
            tables.weight_rows,
            tables.merge_rows,
            vector.new_empty(count),
            tuple(vector.new_empty(count, dtype=torch.bfloat16) for _ in range(EXACT_PARTS)),
            vector.new_empty(rows),
            *tables.weight_tile,
        )

    def prepare(self, vector: Tensor) -> None:
        self._over_rows(prepare_weights, vector.contiguous())

    def score(self, leaves: Leaves) -> tuple[Tensor, Tensor, Tensor]:
        """Return the signs; the scores, NaN for a sample that falls back; and whether any does."""
        count, empty = len(leaves.patches), self.weights.scaled.new_empty
        batch = _tiles(count, BATCH_MULTIPLE) * BATCH_MULTIPLE
        self.leaves, self.source = leaves, sources.leaf_source(leaves, batch)
        self.memory = memory = Memory(
            batch,
            mantissas=empty(self.tables.stored_rows, batch),
            exponents=empty(self.tables.stored_rows, batch),
            fallbacks=empty(batch, dtype=torch.int32).zero_(),
            weights=self.weights,
        )
        self.kept: list[tuple[Tensor | None, ...]] = []
        for kind, aligning, tiled, _ in self.tables.steps:
            windows = tiled.windows
            kept: tuple[Tensor | None, ...] = ()
            if kind == "convolution":
                members = len(windows.members)
                tops = empty(members, batch)
                blocks = members * _tiles(batch, aligning.windows.sample_tile.value)
                _launch(convolution.find_tops, blocks, memory, self.source, aligning, tops)
                kept = tops, empty(members, windows.channels, batch) if any(self.wanted) else None
            blocks = (len(windows.starts) - 1) * _tiles_of_value(windows, batch)
            _launch(_FORWARD[kind], blocks, memory, self.source, tiled, *kept)
            self.kept.append(kept)

        mantissas, exponents = (
            each[self.tables.outputs, :count].T.contiguous().double()
            for each in (memory.mantissas, memory.exponents)
        )
        scores = mantissas.abs().log().add(exponents, alpha=math.log(2))
        falls_back = memory.fallbacks[:count] > 0
        if isinstance(leaves, Features) and self.wanted[1]:
            falls_back |= sources.without_gradient(leaves)
        return (
            mantissas.sign(),
            scores.masked_fill_(falls_back[:, None], math.nan),
            falls_back.any(),
        )

    def send_back(self, incoming: Tensor) -> Gradients:
        """Return the gradients in the leaves' tensors, and keep the one in the prepared weights."""
        if self.wanted[0]:
            self.weights = self.weights._replace(gradients=torch.zeros_like(self.weights.scaled))
        flows = torch.zeros_like(self.memory.mantissas)
        flows[self.tables.outputs, : len(incoming)] = incoming.T  # the gradient in log |h|
        memory = self.memory._replace(weights=self.weights, flows=flows)
        source = sources.with_gradients(self.source, self.leaves, self.wanted[1:])
        for (kind, *_, tiled), kept in zip(self.tables.steps[::-1], self.kept[::-1], strict=True):
            windows = tiled.windows
            if kind == "convolution":
                tiles = len(windows.members) * _tiles(windows.channels, windows.row_tile.value)
                tiles *= windows.column_tiles.value
                run = _run(tiles, memory.batch, windows.sample_tile.value)
                kernel, blocks = convolution.gradients_of_convolution, _tiles(memory.batch, run)
                _launch(kernel, tiles * blocks, memory, source, tiled, *kept, run)
            else:
                blocks = len(windows.members) * _tiles_of_value(windows, memory.batch)
                _launch(_BACKWARD[kind], blocks, memory, source, tiled)
        return sources.gradients_of(source, self.leaves)

    def finish(self) -> Tensor | None:
        """Return the gradient in the weight vector, if it is wanted."""
        if not self.wanted[0]:
            return None
        gradient = torch.empty_like(self.weights.scaled)
        self._over_rows(finish_gradients, gradient)
        return gradient

    def _over_rows(self, kernel: Any, vector: Tensor) -> None:
        blocks = _tiles(self.weights.row_count, self.weights.row_tile.value)
        kernel[(blocks,)](self.weights, vector)


def _launch(
    kernel: Any, blocks: int, memory: Memory, source: object, tiled: Tiled, *rest: object
) -> None:
    windows, warps, stages = tiled
    kernel[(blocks,)](memory, source, windows, *rest, num_warps=warps, num_stages=stages)


def _run(tiles: int, batch: int, sample_tile: int) -> int:
    """Return how many samples a block visits: the most that leaves the device enough blocks."""
    runs = max(_tiles(_BLOCKS_TO_FILL, tiles), _tiles(batch, _LONGEST_RUN))
    return _tiles(batch, runs * sample_tile) * sample_tile


def _tiles(count: int, tile: int) -> int:
    return -(-count // tile)


def _tiles_of_value(windows: Windows, batch: int) -> int:
    rows = _tiles(windows.channels, windows.row_tile.value)
    return rows * _tiles(batch, windows.sample_tile.value)
