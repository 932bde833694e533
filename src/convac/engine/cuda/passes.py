"""Launch a program's kernels, forward and backward. Nothing here waits for the device."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, final

import torch
import triton.language as tl
from torch import Tensor

from convac.engine.cuda import channelwise, convolution, sources
from convac.engine.cuda.program import CudaProgram, Launch
from convac.engine.cuda.records import LeafSource, Memory, PreparedWeights, Windows
from convac.engine.cuda.weights import ROW_TILE, finish_gradients, prepare_weights
from convac.engine.leaves import Features, Leaves

_SAMPLE_TILE = 64
_FORWARD = {
    "convolution": convolution.convolve_and_pool,
    "product": channelwise.multiply,
    "merge": channelwise.merge,
}
_BACKWARD = {"product": channelwise.flows_of_factors, "merge": channelwise.gradients_of_merge}


class Tape(NamedTuple):
    """What a forward pass leaves for the backward pass."""

    memory: Memory
    source: LeafSource
    kept: list[tuple[Tensor | None, ...]]
    """For each launch of convolutions, its sums and their inputs' top exponents."""


@final
class Passes:
    """A program's tables on one device.

    `wanted` says which of the weight vector and the leaves' tensors will need a gradient.
    """

    def __init__(self, program: CudaProgram, device: torch.device) -> None:
        self.stored_rows = program.stored_rows
        self.weight_rows = torch.tensor(program.weight_rows, dtype=torch.int32, device=device)
        self.merge_rows = torch.tensor(program.merge_rows, dtype=torch.int8, device=device)
        self.launches = [(launch.kind, _windows(launch, device)) for launch in program.launches]
        self.outputs = slice(program.launches[-1].first_row, None)

    def forward(
        self, vector: Tensor, kind: str, leaves: Leaves, wanted: Sequence[bool]
    ) -> tuple[Tensor, Tensor, Tape]:
        """Return the signs and the scores, in float64 and NaN for a sample that falls back."""
        batch, empty = len(leaves.patches), vector.new_empty
        rows = len(self.merge_rows)
        weights = PreparedWeights(
            tl.constexpr(kind),
            rows,
            self.weight_rows,
            self.merge_rows,
            empty(len(vector)),
            empty(rows),
        )
        _launch(prepare_weights, _tiles(rows, ROW_TILE), weights, vector.contiguous())
        memory = Memory(
            batch,
            mantissas=empty(self.stored_rows, batch),
            exponents=empty(self.stored_rows, batch),
            fallbacks=vector.new_zeros(batch, dtype=torch.int32),
            weights=weights,
        )
        tape = Tape(memory, sources.leaf_source(leaves), [])
        for name, windows in self.launches:
            members = len(windows.members)
            kept: tuple[Tensor | None, ...] = ()
            if name == "convolution":
                shapes = (members, windows.channels, batch), (members, batch)
                kept = tuple(empty(shape) if any(wanted) else None for shape in shapes)
            blocks = _blocks(len(windows.starts) - 1, batch, windows.channels, windows.row_tile)
            _launch(_FORWARD[name], blocks, memory, tape.source, windows, *kept)
            tape.kept.append(kept)

        mantissas = memory.mantissas[self.outputs].T.double()
        scores = mantissas.abs().log() + math.log(2) * memory.exponents[self.outputs].T.double()
        falls_back = memory.fallbacks > 0
        if isinstance(leaves, Features) and wanted[1]:
            falls_back |= sources.without_gradient(leaves)
        scores = scores.masked_fill(falls_back[:, None], math.nan)
        return mantissas.sign().contiguous(), scores.contiguous(), tape

    def backward(
        self, tape: Tape, leaves: Leaves, wanted: Sequence[bool], incoming: Tensor
    ) -> list[Tensor | None]:
        """Return the gradients in the weight vector and in the leaves' tensors."""
        weights = tape.memory.weights
        if wanted[0]:
            weights = weights._replace(gradients=torch.zeros_like(weights.scaled))
        flows = torch.zeros_like(tape.memory.mantissas)
        memory = tape.memory._replace(weights=weights, flows=flows)
        flows[self.outputs] = incoming.T  # the gradient in log |h| is the flow of h
        source = sources.with_gradients(tape.source, leaves, wanted[1:])
        for (name, windows), kept in zip(self.launches[::-1], tape.kept[::-1], strict=True):
            members, arguments = len(windows.members), (memory, source, windows, *kept)
            if name != "convolution":
                blocks = _blocks(members, memory.batch, windows.channels, windows.row_tile)
                _launch(_BACKWARD[name], blocks, *arguments)
                continue
            if windows.reads_store or source.first_gradients is not None:
                blocks = _blocks(members, memory.batch, windows.widest, windows.column_tile)
                _launch(convolution.flows_of_inputs, blocks, *arguments)
            if wanted[0]:
                blocks = members * _tiles(memory.batch, convolution.SAMPLES_PER_SUM)
                blocks *= _tiles(windows.channels, windows.row_tile)
                blocks *= _tiles(windows.widest, windows.column_tile)
                _launch(convolution.gradient_of_weights, blocks, *arguments)
        if wanted[0]:
            _launch(finish_gradients, _tiles(weights.row_count, ROW_TILE), weights)
        return [weights.gradients, *sources.gradients_of(source, leaves)]


def _launch(kernel: Any, blocks: int, *arguments: object) -> None:
    """A third stage of prefetching would need more shared memory than a desktop card has."""
    kernel[(blocks,)](*arguments, num_warps=8, num_stages=2, enable_fp_fusion=True)


def _windows(launch: Launch, device: torch.device) -> Windows:
    widest = int(launch.members[:, 2].max())
    return Windows(
        channels=launch.channels,
        first_row=launch.first_row,
        starts=torch.tensor(launch.starts, device=device),
        members=torch.tensor(launch.members, device=device),
        operands=torch.tensor(launch.operands, dtype=torch.int32, device=device),
        widest=widest,
        reads_features=tl.constexpr(bool(launch.operands.min() < 0)),
        reads_store=tl.constexpr(bool(launch.operands.max() >= 0)),
        row_tile=_tile(launch.channels, 64),
        column_tile=_tile(widest, 32),
        sample_tile=tl.constexpr(_SAMPLE_TILE),
    )


def _tile(count: int, most: int) -> tl.constexpr:
    """The tensor cores take no side below 16, and the registers none above `most`."""
    return tl.constexpr(min(max(16, 1 << (count - 1).bit_length()), most))


def _tiles(count: int, tile: tl.constexpr) -> int:
    return -(-count // int(tile.value))


def _blocks(items: int, batch: int, channels: int, tile: tl.constexpr) -> int:
    return items * -(-batch // _SAMPLE_TILE) * _tiles(channels, tile)
