"""Fit a classifier's shallow network of pictures: clusters, with a table for each pixel.

A few pixels tell more by their exact levels, such as "background", than by their covariance.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from convac.data.columns.bins import cut_into_levels
from convac.data.columns.column import FEW_ROWS
from convac.learning.factor_analysis import clusters, principal_scores
from convac.model.forest import Forest

_LEVELS, _CUT_VALUES = 6, 2**19
"""About how many levels a pixel's table has, and how many values are looked at to cut them."""
_CLUSTER_PICTURES, _MOST_ENTRIES = 24, 2**23
"""The pictures for each cluster; and the entries of all tables, which take 32 MB. Half as many
cost up to a point of accuracy."""
_NEXT_PIXEL, _NEXT_LEVEL = 0.085, 0.3
"""A count is shared with the neighbouring pixels and levels, in these ratios to its own. The first
stands for shifts of about half a pixel."""
_CLASS_PICTURES, _UNSEEN = 1.0, 0.01
"""The imagined pictures of the whole class in a cluster's tables, and every level's least share in
those."""


def fit_cluster_tables(
    pictures: Tensor, labels: Tensor, weights: Tensor, log_prior: Tensor, generator: torch.Generator
) -> Forest | None:
    """Return one network with a component for each cluster of a class of (n, h, w, c) pictures.

    Return None if the pictures are too few, or too large for a component to each class.
    """
    x, present = pictures.flatten(1), labels.unique().tolist()
    cuts, spread = _levels(x)
    most = _MOST_ENTRIES // (x.shape[1] * (len(spread) + 1))
    if most < len(present) or len(x) <= FEW_ROWS:
        return None
    scores, tables, log_weights, owners = principal_scores(x, generator), [], [], []
    for label in present:
        own = (labels == label).nonzero()[:, 0]
        if len(own) <= FEW_ROWS:  # its tables would show its pictures, so their neighbours join in
            distances = torch.cdist(scores[own], scores).amin(0)
            own = distances.topk(FEW_ROWS + 1, largest=False).indices
        count = max(1, min(len(own) // _CLUSTER_PICTURES, most // len(present)))
        groups = [own[rows] for rows in clusters(scores[own], count, FEW_ROWS + 1, generator)]
        relative = weights / weights[own].mean()
        counts = torch.stack([_counts(pictures[rows], relative[rows], cuts) for rows in groups])
        tables.append(_log_tables(counts, spread))
        mass = torch.stack([relative[rows].sum() for rows in groups])
        log_weights.append((mass / mass.sum()).log() + log_prior[label])
        owners += [label] * len(groups)
    return Forest(
        cuts.double().expand(x.shape[1], -1).contiguous(),
        functional.pad(torch.cat(tables).permute(1, 2, 0), (0, 0, 0, 1)).contiguous(),
        torch.cat(log_weights).float()[None],
        functional.one_hot(torch.tensor([owners]), len(log_prior)).float(),
    )


def _levels(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cuts between a pixel's levels, and the matrix that spreads counts over those."""
    some = x[:: 1 + x.numel() // _CUT_VALUES].double().numpy()
    distinct, counts = np.unique(some[some == some], return_counts=True)
    if len(distinct) < 2:
        return x.new_zeros(1), torch.eye(2).float()
    found = cut_into_levels(distinct, counts, _LEVELS, None)
    lows, highs = torch.from_numpy(found["lows"]), torch.from_numpy(found["highs"])
    # A level of one value, such as the background, is no accident of where the cuts fell.
    links = _NEXT_LEVEL * ((lows < highs)[1:] & (lows < highs)[:-1])
    spread = torch.eye(len(lows)) + links.diag(1) + links.diag(-1)
    return ((highs[:-1] + lows[1:]) / 2).float(), (spread / spread.sum(1, keepdim=True)).float()


def _counts(pictures: Tensor, weights: Tensor, cuts: Tensor) -> Tensor:
    """Return the (h, w, c, levels) weighted counts of some pictures' levels.

    What only one of them shows is left out. Else an odd picture could be read off the tables.
    """
    x, gap = pictures.flatten(1), len(cuts) + 1
    levels = torch.bucketize(x, cuts, right=True).masked_fill_(x.isnan(), gap)
    weighted, plain = (
        x.new_zeros(gap + 1, x.shape[1]).scatter_add_(0, levels, each[:, None].expand_as(x))
        for each in (weights, torch.ones_like(weights))
    )
    return weighted.mul_(plain > 1)[:gap].T.reshape(*pictures.shape[1:], gap)


def _log_tables(counts: Tensor, spread: Tensor) -> Tensor:
    """Smooth a class's (M, h, w, c, levels) counts, to (M, D, levels) log-probabilities."""
    for axis in 1, 2:
        length, own = counts.shape[axis] - 1, counts.clone()
        counts.narrow(axis, 1, length).add_(own.narrow(axis, 0, length), alpha=_NEXT_PIXEL)
        counts.narrow(axis, 0, length).add_(own.narrow(axis, 1, length), alpha=_NEXT_PIXEL)
    counts = counts.flatten(1, 3) @ spread
    pooled = counts.sum(0) + 1e-9
    counts += _CLASS_PICTURES * (pooled / pooled.sum(1, keepdim=True) + _UNSEEN)
    return (counts / counts.sum(2, keepdim=True)).log()
