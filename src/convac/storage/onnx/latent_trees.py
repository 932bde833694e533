"""A mixture of latent trees, as ONNX nodes."""

import numpy as np
import torch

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
    elements, tilts = len(trees.points) * int(trees.tree.levels.max()) ** 2, _tilts(trees, x)
    (summed,) = in_blocks(some, columns, 16 * elements, lambda x: [_summed(trees, tilts, x)])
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
    """Return the (slots, K) logs of the tilts."""
    loadings = x.graph.weights(trees.loadings).op("Pad", [0, 0, 1, 0])
    return loadings.op("Gather", trees.tree.sources) @ x.graph.weights(trees.points.T)


def _summed(trees: LatentTrees, tilts: Symbol, x: Symbol) -> Symbol:
    """Pass (rows, levels, K) messages up the tree, in logarithms."""
    tree, graph, evidence = trees.tree, x.graph, _evidence(trees.groups, x).unsqueeze(2)
    starts, entries, parents = (e.tolist() for e in (tree.starts, tree.entries, tree.parents))
    received: dict[int, Symbol] = {}
    for node in tree.order[::-1].tolist():
        start, end, parent = starts[node], starts[node + 1], parents[node]
        logs = evidence.slice(1, start, end) + tilts.slice(0, start, end)
        if node in received:
            logs += received.pop(node)
        beliefs, top = Logs(logs).aligned(1)
        table = trees.tables[entries[node] : entries[node + 1]].view(-1, end - start)
        message = (graph.symbol(table.double().exp()) @ beliefs).op("Log") + top
        received[parent] = received[parent] + message if parent in received else message
    return Logs(received[len(parents)] + trees.log_offsets).sum(2).size
