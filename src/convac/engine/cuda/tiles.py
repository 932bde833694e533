"""A program's tables on a device, and how each launch is cut into tiles."""

import math
from typing import Any, NamedTuple, final

import numpy as np
import torch
import triton.language as tl

from convac.engine.cuda.program import CudaProgram, Kind, Launch
from convac.engine.cuda.records import Windows

BATCH_MULTIPLE = 64
"""The most samples in any tile."""
_WEIGHT_TILE = 2048
_WIDEST_LOAD = 8
"""Sixteen bytes of bfloat16."""


class Tiling(NamedTuple):
    """The largest tile of a kernel, and the warps that suit it."""

    samples: int
    rows: int
    columns: int
    warps: int


_ALIGNING = Tiling(64, 16, 32, 1)
_NARROW = Tiling(64, 32, 32, 2), Tiling(64, 32, 32, 2)
_MEDIUM = Tiling(64, 64, 64, 4), Tiling(32, 64, 64, 4)
_WIDE = Tiling(64, 128, 128, 8), Tiling(64, 128, 128, 8)
"""Forward and backward: the quickest of about ten each on an H100. A warp takes 16 of a product's
first side, which is the rows going forward and the columns going back."""
_ROOMY = 227 * 1024
"""The shared memory of a block that wide tiles and prefetching need. A desktop card has 99 KB."""
EXACT_PARTS, _GRADIENT_PARTS = 3, 2
"""Scores are as exact as float32. Gradients are good to 1e-5, unless signed terms can cancel."""


class Tiled(NamedTuple):
    windows: Windows
    warps: int
    stages: int
    """With 2, each tile is fetched while the last is multiplied. Only stored values repay that."""


class TiledLaunch(NamedTuple):
    """One launch, as each of its kernels sees it."""

    kind: Kind
    aligning: Tiled
    forward: Tiled
    backward: Tiled


@final
class DeviceTables:
    """What `CudaProgram` holds, on one device and for one kind of weights."""

    def __init__(self, program: CudaProgram, kind: str, device: torch.device) -> None:
        self.kind, self.stored_rows = kind, program.stored_rows
        self.weight_rows = torch.tensor(program.weight_rows, dtype=torch.int32, device=device)
        self.merge_rows = torch.tensor(program.merge_rows, dtype=torch.int8, device=device)
        columns = _side(int(np.median(np.diff(program.weight_rows))), 256)
        self.weight_tile = tl.constexpr(_WEIGHT_TILE // columns), tl.constexpr(columns)
        self.steps = [_step(launch, program.features, kind, device) for launch in program.launches]
        self.outputs = slice(program.launches[-1].first_row, None)


def shared_memory(device: torch.device) -> int:
    if device.type != "cuda":  # Triton's interpreter
        return 0
    properties: Any = torch.cuda.get_device_properties(device)
    return int(properties.shared_memory_per_block_optin)


def _step(launch: Launch, features: int, kind: str, device: torch.device) -> TiledLaunch:
    offsets, _, counts, *_ = launch.members.T
    widest, whole_leaves = int(counts.max()), _reads_whole_leaves(launch, features)
    reads_features = bool(launch.operands.min() < 0)
    tables = {
        "starts": torch.tensor(launch.starts, device=device),
        "members": torch.tensor(launch.members, device=device),
        "operands": torch.tensor(launch.operands, dtype=torch.int32, device=device),
    }

    def tiled(tiling: Tiling, parts: int, prefetches: bool) -> Tiled:
        column_tile = _side(widest, tiling.columns)
        constants = {
            "reads_features": reads_features,
            "reads_store": bool(launch.operands.max() >= 0),
            "reads_whole_leaves": whole_leaves,
            "alignment": int(np.gcd.reduce([_WIDEST_LOAD, *offsets, *counts])),
            "sample_tile": tiling.samples,
            "row_tile": _side(launch.channels, tiling.rows),
            "column_tile": column_tile,
            "column_tiles": math.ceil(widest / column_tile),
            "parts": parts,
        }
        compiled = {name: tl.constexpr(value) for name, value in constants.items()}
        windows = Windows(launch.channels, launch.first_row, **tables, **compiled)
        return Tiled(windows, tiling.warps, 1 + prefetches)

    is_roomy = shared_memory(device) >= _ROOMY
    is_wide = is_roomy and kind != "signed" and min(launch.channels, widest) > _MEDIUM[0].rows
    is_wide &= launch.kind == "convolution" and (whole_leaves or not reads_features)
    is_narrow = max(launch.channels, widest) <= _NARROW[0].rows
    forward, backward = _WIDE if is_wide else _NARROW if is_narrow else _MEDIUM
    prefetches = is_roomy and not reads_features
    return TiledLaunch(
        launch.kind,
        tiled(_ALIGNING, 0, False),
        tiled(forward, EXACT_PARTS, prefetches and not is_wide),
        tiled(backward, EXACT_PARTS if kind == "signed" else _GRADIENT_PARTS, prefetches),
    )


def _reads_whole_leaves(launch: Launch, features: int) -> bool:
    members = len(launch.members)
    if len(launch.operands) != members * features or launch.operands.max() >= 0:
        return False
    numbers = (-1 - launch.operands).reshape(members, features)
    in_order = numbers == numbers[:, :1] // features * features + np.arange(features)
    return bool(in_order.all() and (launch.members[:, 3] == features * np.arange(members)).all())


def _side(count: int, most: int) -> int:
    """The tensor cores take no side below 16, and the registers none above `most`."""
    return min(max(16, 1 << (count - 1).bit_length()), most)
