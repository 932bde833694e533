"""Turn a model into one of a simpler architecture. The result shares nothing with the original."""

import copy

import torch
from numpy.typing import ArrayLike

from convac.model.convac import ConvAC
from convac.structure.architecture import Architecture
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
    return _of_snapshot(model, standard_snapshot(model.snapshot()), model.weight_kind)


def collapse_blocks(model: ConvAC) -> ConvAC:
    """Return a model with the same scores and one convolution to a block.

    Concatenated skips between blocks remain skips. All others widen the convolution.
    """
    return _of_snapshot(model, collapsed_snapshot(model.snapshot()), model.weight_kind)


def top_degree(model: ConvAC) -> ConvAC:
    """Return the standard model that computes the terms of degree N, and no others.

    Average-pooled skips add only terms of lower degree, so those are the difference between the
    two models' values. Compare them through `slog`.
    """
    # Rows lose the columns that read averages, so they no longer sum to one.
    kind = "signed" if model.weight_kind == "signed" else "positive"
    return _of_snapshot(model, top_degree_snapshot(model.snapshot()), kind)


def rebuilt(model: ConvAC, architecture: Architecture, weights: ArrayLike, kind: str) -> ConvAC:
    """Return a network with other weights, and with copies of the model's features and biases."""
    other = ConvAC(architecture, torch.nn.Identity(), kind, generator=torch.Generator())
    other.to(model.weight)
    other.patches = copy.deepcopy(model.patches)
    other.representation = copy.deepcopy(model.representation)
    other.representation_name = model.representation_name
    other.set_weights(weights, model.bias)
    return other.train(model.training)


def _of_snapshot(model: ConvAC, snapshot: Snapshot, kind: str) -> ConvAC:
    return rebuilt(model, snapshot.architecture, snapshot.weights, kind)
