"""Find a region's weights by its patches."""

import functools
from collections import defaultdict
from numbers import Integral

import numpy as np

from convac.structure.architecture import Architecture
from convac.structure.checks import integer
from convac.structure.partition import Part, partition
from convac.theory.cores import Matrix, matrices_by_region


def find_matrix(architecture: Architecture, patches: Part | int, which: int | None) -> Matrix:
    """Return where the weights lie that `ConvAC.region_weights` describes."""
    graph = architecture.geometry.regions
    part = [int(patches)] if isinstance(patches, Integral) else patches
    wanted = np.flatnonzero(partition(architecture, part))
    by_outline, by_region = _tables(architecture)
    alike = by_outline.get((wanted.min(initial=graph.leaves), len(wanted)), [])
    regions = [region for region in alike if np.array_equal(graph.patches(region), wanted)]
    shown = f"patches {np.array2string(wanted, separator=', ', threshold=8)}"
    if not regions:
        raise ValueError(
            f"{shown} are no region of {architecture.geometry!r}. "
            "geometry.regions.patches(number) lists those of each region"
        )
    matrices = [matrix for region in regions for matrix in by_region[region]]
    if not matrices:
        raise ValueError(
            f"{shown} have no weights: with features <= widths[0], a full core reads a patch's "
            "features as they are"
        )
    if which is None and len(matrices) > 1:
        raise ValueError(
            f"{shown} have {len(matrices)} arrays of weights, of shapes "
            f"{', '.join(str(matrix.shape) for matrix in matrices)}: choose one with which="
        )
    return matrices[0 if which is None else integer("which", which, 0, len(matrices) - 1)]


@functools.lru_cache(maxsize=4)
def _tables(
    architecture: Architecture,
) -> tuple[dict[tuple[int, int], list[int]], dict[int, list[Matrix]]]:
    """Return the regions by their first patch and their size, and the matrices of each."""
    graph = architecture.geometry.regions
    outlines = [(patch, 1) for patch in range(graph.leaves)]
    for region in range(graph.leaves, len(graph)):
        firsts, sizes = zip(*(outlines[child] for child in graph.children(region)), strict=True)
        outlines.append((min(firsts), sum(sizes)))
    by_outline = defaultdict(list)
    for region, outline in enumerate(outlines):
        by_outline[outline].append(region)
    return by_outline, matrices_by_region(architecture.plan, graph)
