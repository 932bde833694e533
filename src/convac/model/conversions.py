"""Turn a model into one of a simpler architecture. The result shares nothing with the original."""

import copy

import torch

from convac.model.convac import ConvAC
from convac.theory.dense.equivalence import (
    collapsed_snapshot,
    standard_snapshot,
    top_degree_snapshot,
)
from convac.theory.snapshot import Snapshot


def to_standard(model: ConvAC) -> ConvAC:
    """Return a model with the same scores and no skips or blocks: its widths are the virtual ones.

    >>> from convac import Architecture
    >>> dense = ConvAC(Architecture.from_decay(3, 4, growth=1))
    >>> to_standard(dense).architecture.widths
    (6, 8, 8)
    """
    return _rebuilt(model, standard_snapshot(model.snapshot()), model.weight_kind)


def collapse_blocks(model: ConvAC) -> ConvAC:
    """Return a model with the same scores and one convolution to a block.

    Concatenated skips between blocks remain skips. All others widen the convolution.
    """
    return _rebuilt(model, collapsed_snapshot(model.snapshot()), model.weight_kind)


def top_degree(model: ConvAC) -> ConvAC:
    """Return the standard model that computes the terms of degree N, and no others.

    Average-pooled skips add only terms of lower degree, so those are the difference between the
    two models' values. Compare them through `slog`.
    """
    # Rows lose the columns that read averages, so they no longer sum to one.
    kind = "signed" if model.weight_kind == "signed" else "positive"
    return _rebuilt(model, top_degree_snapshot(model.snapshot()), kind)


def _rebuilt(model: ConvAC, snapshot: Snapshot, kind: str) -> ConvAC:
    rebuilt = ConvAC(snapshot.architecture, torch.nn.Identity(), kind, generator=torch.Generator())
    rebuilt.to(model.weight)
    rebuilt.patches = copy.deepcopy(model.patches)
    rebuilt.representation = copy.deepcopy(model.representation)
    rebuilt.representation_name = model.representation_name
    rebuilt.set_weights(snapshot.weights)
    return rebuilt.train(model.training)
