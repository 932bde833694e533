"""Factor a tensor over a tree by the hierarchical SVD, from the leaves up.

Each region keeps the leading left singular vectors of what is left of the tensor. The projections
are orthogonal, so the squared error is at most the sum of all squared singular values dropped.
"""

import math
from collections.abc import Iterable, Sequence
from numbers import Real

import numpy as np

from convac.aliases import Array
from convac.structure.architecture import Architecture
from convac.structure.geometry import Geometry
from convac.theory.cores import matrices_by_region


def hierarchical_svd(
    tensor: Array, geometry: Geometry, widths: int | Iterable[int] | None, tolerance: float | None
) -> tuple[Architecture, Array]:
    """Return an architecture of full cores and its weights. Zeros pad the smaller modes and bonds.

    The arguments are those of `from_tensor`.
    """
    if not geometry.is_tree:
        raise ValueError(f"a tensor is factored over a tree, and {geometry!r} is a blend")
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < 1):
        raise ValueError(f"tolerance is a relative error from 0 to below 1, not {tolerance!r}")
    graph, features = geometry.regions, max(tensor.shape)
    limits = None if widths is None else Architecture(geometry, features, widths).widths
    scale = float(np.abs(tensor).max()) or 1.0  # squares of the entries may not fit in float64
    tensor, modes = tensor / scale, list(range(graph.leaves))
    allowance = ((tolerance or 0) * float(np.linalg.norm(tensor))) ** 2
    cores, bonds = {}, []

    for level in range(graph.depth):
        regions = range(*graph.level_start[level : level + 2])
        windows = [graph.children(region) if level else [region] for region in regions]
        found = [_left_singular(tensor, list(map(modes.index, window))) for window in windows]
        # A level has one width. What it leaves of its share of the error goes to those above.
        dropped = _dropped([squares for _, squares in found])
        share = allowance * len(regions) / (len(graph) - 1 - regions[0])
        bond = max(1, int(np.argmax(dropped <= share)))
        bonds.append(bond := min(bond, limits[level]) if limits else bond)
        allowance = max(0, allowance - dropped[bond])
        if not level and bond == features:
            continue  # the cores above read the features as they are
        for region, window, (vectors, _) in zip(regions, windows, found, strict=True):
            cores[region] = vectors[:bond]
            axes = range(1, 1 + len(window)), list(map(modes.index, window))
            tensor = np.tensordot(cores[region], tensor, axes)
            modes = [region, *(mode for mode in modes if mode not in window)]

    root = len(graph) - 1
    cores[root] = scale * tensor.transpose(list(map(modes.index, graph.children(root))))[None]
    architecture = Architecture(geometry, features, bonds, cores="full")
    weights = np.zeros(architecture.plan.weight_count)
    matrices = matrices_by_region(architecture.plan, graph)
    for region, core in cores.items():
        matrices[region][0].of(weights)[tuple(map(slice, core.shape))] = core
    return architecture, weights


def _left_singular(tensor: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    """Return the singular vectors over some axes, as (rank, *sides), and the squared values."""
    sides = [tensor.shape[axis] for axis in axes]
    matrix = np.moveaxis(tensor, axes, range(len(axes))).reshape(math.prod(sides), -1)
    if matrix.shape[1] > len(matrix):  # the right singular vectors are long, and not needed
        matrix = np.transpose(np.linalg.qr(matrix.T, mode="r"))
    vectors, values, _ = np.linalg.svd(matrix, full_matrices=False)
    rounding = values[0] * np.finfo(float).eps * math.sqrt(tensor.size)
    rank = max(1, int(np.count_nonzero(values > rounding)))
    return vectors.T[:rank].reshape(rank, *sides), values[:rank] ** 2


def _dropped(spectra: Sequence[Array]) -> Array:
    """Return the sum of the squared singular values that each width from 0 up would drop."""
    total = np.zeros(1 + max(map(len, spectra)))
    for squares in spectra:
        total[: len(squares)] += squares
    return np.cumsum(total[::-1])[::-1]
