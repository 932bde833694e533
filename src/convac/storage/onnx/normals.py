"""Gaussians with covariance over patches with gaps, as ONNX nodes.

ONNX has no Cholesky factorisation, so the graph holds each precision matrix P. With a gap put at
its mean, the density of a patch is one product. Gaussian elimination then integrates the gaps out
one by one, on their own rows and columns of P: a patch of D values with K gaps costs D^2 + K^3.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from convac.engine.covariance import Normals
from convac.storage.onnx.graph import Graph, Symbol
from convac.storage.onnx.tables import in_blocks

_LOG_TAU = math.log(math.tau)


class Densities(NamedTuple):
    """What M Gaussians say of each of N patches. All three are (batch, N * M)."""

    logs: Symbol
    """The log-density of the values that are present."""
    shifts: Symbol
    """How far those values move the mean of the patch's last gap, if it has one."""
    variances: Symbol
    """That gap's variance given them."""


def log_densities(normals: Normals, values: Symbol) -> Densities:
    """Evaluate (batch, N, D) values, with NaN for a gap."""
    (leaves, size, count), matrices = normals.mean.shape, normals.covariance.shape[3]
    factor, faults = torch.linalg.cholesky_ex(normals.covariance.permute(0, 3, 1, 2))
    if faults.any():
        raise ValueError("a covariance of this model is singular, so it has no density to export")
    log_peak = -factor.diagonal(0, 2, 3).log().sum(2) - size * _LOG_TAU / 2
    precision = _symmetric(values.graph, torch.cholesky_inverse(factor))
    entries = precision.transpose(0, 2, 3, 1).reshape(-1, matrices)
    first_entries = size**2 * np.arange(leaves)[:, None]

    def of_block(block: Symbol) -> list[Symbol]:
        x = block.transpose(1, 0, 2)
        missing = x.op("IsNaN")
        offsets = missing.unsqueeze(1).choose(0.0, x.unsqueeze(1) - normals.mean.mT[:, :, None])
        pulls = offsets @ precision  # (N, M, rows, D)
        squares = (offsets * pulls).reduce("Sum", 3).transpose(0, 2, 1)

        # The last gap comes first. Values that are present pad a patch with fewer than K gaps.
        gaps = missing.cast().reduce("Sum", 2, keep=True)
        most = gaps.reshape(-1).reduce("Max", 0, keep=True).op("Max", 1.0).cast(np.int64)
        ranks = missing.cast() * np.arange(1.0, size + 1)
        ranks, places = x.graph.node("TopK", [ranks.name, most.name], 2)  # (N, rows, K)
        own = pulls.transpose(0, 2, 3, 1).op("GatherND", places.unsqueeze(3), batch_dims=2)
        places = places.transpose(2, 0, 1)
        pivots, residuals = x.graph.loop(
            most,
            _eliminate_last,
            entries.op("Gather", (places * size + first_entries).unsqueeze(1) + places),
            own.transpose(2, 0, 1, 3),
            ranks.transpose(2, 0, 1).unsqueeze(3),
        )
        gained = (residuals * residuals / pivots - pivots.op("Log")).reduce("Sum", 0)
        logs = (gained - squares + gaps * _LOG_TAU) * 0.5 + log_peak[:, None]
        variances = pivots.op("Gather", -1).op("Reciprocal") + np.zeros(count)
        shifts = residuals.op("Gather", -1) * variances * -1.0
        return [each.transpose(1, 0, 2).op("Flatten") for each in (logs, shifts, variances)]

    elements = leaves * size * max(size * matrices, count)
    return Densities(*in_blocks(values, (leaves, size), elements, of_block))


def _eliminate_last(_: Symbol, matrix: Symbol, pulls: Symbol, ranks: Symbol) -> list[Symbol]:
    """Integrate out the last of K values, unless its rank is 0: then it is no gap.

    `matrix` is (K, K, N, rows, 1 or M), `pulls` (K, N, rows, M) and `ranks` (K, N, rows, 1). Return
    them for the K - 1 other values, and then the last one's pivot and pull.
    """
    is_gap, row = ranks.op("Gather", -1) > 0.0, matrix.op("Gather", -1)
    pivot = is_gap.choose(row.op("Gather", -1), 1.0)
    pull, row = is_gap.choose(pulls.op("Gather", -1), 0.0), row.slice(0, 0, -1)
    slopes = row * (is_gap.cast() / pivot)
    rest = matrix.op("Slice", [0, 0], [-1, -1], [0, 1]) - slopes.unsqueeze(1) * row
    return [rest, pulls.slice(0, 0, -1) - slopes * pull, ranks.slice(0, 0, -1), pivot, pull]


def _symmetric(graph: Graph, matrices: Tensor) -> Symbol:
    """Return (N, C, D, D) symmetric matrices, of which the file holds only the lower halves."""
    rows, columns = np.tril_indices(size := matrices.shape[-1])
    places = np.empty((size, size), np.int32)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return graph.symbol(matrices[..., rows, columns]).op("Gather", places, axis=2)
