"""Weights that attain D = sqrt(1 - 1/sep): all singular values of the matricisation are equal."""

import numpy as np

from convac.structure.architecture import Architecture
from convac.structure.checks import integer
from convac.structure.partition import Part, partition
from convac.theory.network import SIDES
from convac.theory.ranks.separation import is_standard
from convac.theory.scope import require_products
from convac.theory.snapshot import Snapshot
from convac.theory.tensors import MAX_ENTRIES


def most_entangled(architecture: Architecture, part: Part) -> Snapshot:
    """Return a model of weights 0 and 1, over orthonormal features, with a flat spectrum.

    Its rank is the flow's lower bound, `separation_rank(architecture, part, effort=0).lower`. So
    wherever that bound is exact, no weights are further from separable.

    >>> from convac import Geometry, entanglement
    >>> model = most_entangled(Architecture(Geometry.sequence(4), widths=2), "interleaved")
    >>> entanglement(model, "interleaved").spectrum.tolist()
    [0.25, 0.25, 0.25, 0.25]
    """
    require_products(architecture, "most_entangled")
    if (
        not is_standard(architecture)
        or architecture.sharing != "none"
        or architecture.block_size > 1
        or architecture.cores == "full"
    ):
        raise ValueError(
            "most_entangled needs a tree of diagonal cores with no skips, no sharing and "
            f"block_size=1, not {architecture!r}"
        )
    plan, mask = architecture.plan, partition(architecture, part)
    weights = np.zeros(integer("the number of weights", plan.weight_count, most=MAX_ENTRIES))
    # A region's channels come in runs of `used`. The sum of run j is its j-th offer to a side.
    offers = [[(plan.features, 1) if in_i else (1, plan.features) for in_i in mask.flat]]
    used = [[1] * plan.leaves]
    for level in plan.levels:
        (width,) = level.channels
        edges = [(link, row) for link in level.links for row in range(len(link.rows))]
        offers.append([])
        used.append([])
        for (window,) in level.windows_by_region():
            members = [edges[edge] for edge in window]
            totals = [1, 1]
            for link, row in members:
                below = offers[link.source][link.rows[row]]
                totals = [min(width, totals[side] * below[side]) for side in SIDES]
            run = min(totals)
            channels = np.arange(max(totals) // run * run)
            # Each side numbers the channels; its children take that number's digits.
            numbers = [channels if total > run else channels % run for total in totals]
            for link, row in members:
                below, length = (each[link.source][link.rows[row]] for each in (offers, used))
                side = int(below[1] > 1)
                numbers[side], digits = np.divmod(numbers[side], below[side])
                block, index = link.first_weights
                columns = digits[:, None] * length + np.arange(length)
                block.of(weights)[index[row], channels[:, None], columns] = 1
            offers[-1].append((totals[0] // run, totals[1] // run))
            used[-1].append(run)
    plan.output.block.of(weights)[0, :, : used[-1][0]] = 1
    shape = (plan.leaves, plan.features, plan.features)
    return Snapshot(
        architecture, plan, weights, True, lambda: np.broadcast_to(np.eye(plan.features), shape)
    )
