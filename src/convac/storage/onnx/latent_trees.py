"""A mixture of latent trees, as ONNX nodes."""

import numpy as np
import torch
from torch import Tensor

from convac.model.column_groups import IMPOSSIBLE, ColumnGroups
from convac.model.latent_trees import LatentTrees
from convac.storage.onnx.algebras import Logs
from convac.storage.onnx.graph import Symbol
from convac.storage.onnx.tables import in_blocks


def trees_log_probability(trees: LatentTrees, x: Symbol) -> Symbol:
    """Return what `trees.log_probability` does of (batch, N) levels, as (batch, 1).

    Only the rows with gaps pay for a pass over the tree.
    """
    columns, is_gap = [len(trees.groups.levels)], x.op("IsNaN")
    filled, has_gaps = is_gap.choose(0.0, x), is_gap.any(1)
    elements = len(trees.points) + len(trees.tables) + len(trees.groups.pairs.slots)
    (complete,) = in_blocks(filled, columns, elements, lambda x: [_complete(trees, x)])
    some = is_gap.choose(-1.0, x).op("Compress", has_gaps, axis=0)
    elements, tilts = len(trees.points) * int(trees.tree.starts[-1]), _tilts(trees, x)
    (summed,) = in_blocks(some, columns, elements, lambda x: [_summed(trees, tilts, x)])
    places = has_gaps.cast(np.int64).op("CumSum", 0)
    summed = summed.op("Pad", [1, 0, 0, 0]).op("Gather", places)
    return has_gaps.unsqueeze(1).choose(summed, complete)


def _evidence(groups: ColumnGroups, x: Symbol) -> Symbol:
    """Return (rows, slots) log p(a node's cells | its level), with the top's. A gap is -1."""
    columns, slots, levels, strays = groups.pairs
    cells, strayed = x.op("Gather", columns, axis=1), strays.log().clamp(min=IMPOSSIBLE)
    logs = cells.op("Equal", levels.double()).choose((-strays).log1p(), strayed)
    logs = (cells < 0.0).choose(0.0, logs).op("Pad", [0, 0, 0, 1])
    pairs = torch.full((int(slots.max()) + 2, int(groups.ranks.max()) + 1), len(slots))
    pairs[slots, groups.ranks[columns]] = torch.arange(len(slots))
    return logs.op("Gather", pairs, axis=1).reduce("Sum", 2)


def _complete(trees: LatentTrees, x: Symbol) -> Symbol:
    tree, graph, evidence = trees.tree, x.graph, _evidence(trees.groups, x)
    marks = (evidence > IMPOSSIBLE / 2).cast()
    above, own = (marks.op("Gather", each, axis=1) for each in tree.pairs)
    shared = (above * own) @ graph.weights(trees.tables) + (marks * evidence).reduce("Sum", 1)
    summed = marks.op("Gather", tree.loaded, axis=1) @ graph.weights(trees.loadings)
    logs = summed @ graph.weights(trees.points.T) + trees.log_offsets
    return (Logs(logs).sum(1).size + shared).unsqueeze(1)


def _tilts(trees: LatentTrees, x: Symbol) -> Symbol:
    """Return the (slots, K) logs of the tilts, with the top's."""
    loadings = x.graph.weights(trees.loadings).op("Pad", [0, 0, 1, 0])
    by_slot = loadings.op("Gather", trees.tree.sources).op("Pad", [0, 0, 1, 0])
    return by_slot @ x.graph.weights(trees.points.T)


def _summed(trees: LatentTrees, tilts: Symbol, x: Symbol) -> Symbol:
    """Pass messages up the tree in logarithms, from the deepest nodes on.

    Nodes of one depth and one shape of table go together: a runtime would take minutes to load a
    graph with operators for each.
    """
    tree, graph, evidence = trees.tree, x.graph, _evidence(trees.groups, x).transpose(1, 0)
    sizes, depths = tree.starts.diff(), torch.zeros(len(tree.starts) - 1, dtype=torch.int64)
    for node in tree.order.tolist():
        depths[node] = depths[tree.parents[node]] + 1
    slot_depths = depths.repeat_interleave(sizes)

    def layer(depth: int) -> tuple[Tensor, Symbol]:
        """Return the slots at a depth, and their own (slots, rows * K) logs."""
        slots = (slot_depths == depth).nonzero()[:, 0]
        logs = evidence.op("Gather", slots).unsqueeze(2) + tilts.op("Gather", slots).unsqueeze(1)
        return slots, logs.reshape(len(slots), -1)

    def places(slots: Tensor, nodes: Tensor, levels: int) -> Tensor:
        return torch.searchsorted(slots, tree.starts[nodes, None] + torch.arange(levels))

    slots, logs = layer(deepest := int(depths.max()))
    shapes = torch.stack([depths[:-1], sizes[tree.parents], tree.levels], 1)
    for depth in range(deepest, 0, -1):
        above, received = layer(depth - 1)
        for shape in shapes[depths[:-1] == depth].unique(dim=0):
            nodes, (_, outer, inner) = (shapes == shape).all(1).nonzero()[:, 0], shape.tolist()
            beliefs, top = Logs(logs.op("Gather", places(slots, nodes, inner))).aligned(1)
            tables = trees.tables[tree.entries[nodes, None] + torch.arange(outer * inner)]
            sums = graph.symbol(tables.double().exp().view(-1, outer, inner)) @ beliefs
            targets = places(above, tree.parents[nodes], outer)[..., None]
            received = received.op("ScatterND", targets, sums.op("Log") + top, reduction="add")
        slots, logs = above, received
    return Logs(logs.reshape(-1, len(trees.points)) + trees.log_offsets).sum(1).size.unsqueeze(1)
