"""Sort pictures into groups of equal weight, each of which gets a density of its own.

Much of what a picture's pixels share is global: its tones, its grain and its outline. A tree would
have to carry that along every edge. So the groups are the components of a mixture of multinomials
over just those tallies, fitted by hard EM.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from convac.aliases import Floats, Inputs
from convac.structure.regions import Indices

_MOST_TONES, _OUTLINE_SIDE = 256, 14
_FITTED_PICTURES, _FITTED_VALUES, _CHUNK_VALUES = 10_000, 2**24, 2**20
"""The mixture is fitted to at most so many pictures, and so many values."""
_ROUNDS, _SWEEPS = 12, 4
_PSEUDOCOUNT = 0.5


def picture_groups(
    x: Inputs, levels: int, weights: Floats, count: int, random: np.random.Generator
) -> Indices:
    """Return the group of each of the (n, h, w, channels) pictures, which hold levels or NaN."""
    size = math.prod(x.shape[1:])
    some = random.permutation(len(x))[: max(count, min(_FITTED_PICTURES, _FITTED_VALUES // size))]
    step = 1 + _CHUNK_VALUES // size
    tallies = torch.cat(
        [_tallies(chunk, levels) for chunk in torch.from_numpy(x[some]).split(step)]
    )
    groups = np.arange(len(some)) % count
    for _ in range(_ROUNDS):
        totals = tallies.new_full((count, tallies.shape[1]), _PSEUDOCOUNT)
        totals.index_add_(0, torch.from_numpy(groups), tallies)
        logs = (totals / totals.sum(1, keepdim=True)).log()
        groups = equal_groups((logs @ tallies.T).numpy(), weights[some])
    scores = [logs @ _tallies(chunk, levels).T for chunk in torch.from_numpy(x).split(step)]
    return equal_groups(torch.cat(scores, 1).numpy(), weights)


def equal_groups(scores: Inputs | Floats, weights: Floats) -> Indices:
    """Return each row's group by (groups, rows) scores, so that all groups weigh about the same.

    Each group's scores are lowered by a price at which it wins just its share, as in an auction.
    Then the groups take their shares in turn, each the rows in which it is furthest ahead.

    >>> equal_groups(np.array([[9.0, 9, 9, 9], [1, 8, 7, 2]]), np.ones(4)).tolist()
    [0, 1, 1, 0]
    """
    scores, count = scores.copy(), len(scores)
    for group in [*range(count)] * _SWEEPS if count > 1 else ():
        leads = scores[group] - np.delete(scores, group, 0).max(0)
        scores[group] -= leads[_leading(leads, weights, count)[-1]]
    groups, left = np.full(len(weights), count - 1), np.arange(len(weights))
    for group in range(min(count, len(weights)) - 1):
        leads = scores[group, left] - scores[group + 1 :].max(0)[left]
        taken = _leading(leads, weights[left], count - group)
        groups[left[taken]], left = group, np.delete(left, taken)
    return groups


def _leading(leads: Floats, weights: Floats, parts: int) -> Indices:
    """Return the rows of the largest leads, in order, that hold one of so many parts of the weight.

    That is at least one row, and if possible leaves one for each other part.
    """
    order = np.argsort(-leads)
    middles = weights[order].cumsum() - weights[order] / 2
    taken = int(np.searchsorted(middles, weights.sum() / parts))
    return order[: max(1, min(taken, len(order) - parts + 1))]


def _tallies(x: Tensor, levels: int) -> Tensor:
    """Count each picture's tones, its steps in tone down and across, and its light and shade."""
    most = min(levels, _MOST_TONES)
    tones = x if most == levels else (x * (most / levels)).floor_()
    steps = [tones.diff(dim=axis).abs_() for axis in (1, 2)]
    light = x.mean(3)[:, None] / max(levels - 1, 1)
    cells = min(x.shape[1], _OUTLINE_SIDE), min(x.shape[2], _OUTLINE_SIDE)
    outline = functional.adaptive_avg_pool2d(torch.cat([light, 1 - light], 1).nan_to_num_(), cells)
    return torch.cat(
        [*(_histograms(each, most) for each in (tones, *steps)), outline.flatten(1)], 1
    )


def _histograms(values: Tensor, most: int) -> Tensor:
    """Return how often each of (n, ...) pictures holds each whole number below `most`."""
    index = values.flatten(1).nan_to_num(most).int()
    index += (most + 1) * torch.arange(len(index), dtype=torch.int32)[:, None]
    counts = torch.bincount(index.ravel(), minlength=len(index) * (most + 1))
    return counts.view(len(index), -1)[:, :most].float()
