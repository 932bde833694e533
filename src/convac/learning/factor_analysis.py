"""Fit a mixture of factor analysers to pictures with gaps: cluster them, and analyse each cluster.

Pictures are (n, D) float32 rows here, whose values are about 1 in size. NaN is a gap.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from convac.data.columns.column import FEW_ROWS
from convac.learning.mixtures import MixtureRows, k_means
from convac.model.factor_mixture import FactorMixture, affordable_rank

LEAST_PICTURES = 32
"""In one cluster. The mean of a smaller one would resemble its pictures."""
PICTURES_PER_FACTOR = 8
"""The fewest. With one factor for each picture, the loadings would span the pictures themselves."""
_REFITS = 3
"""How often a cluster is analysed without the pictures that it exposed, before its rank halves."""
_CLUSTERED_RANK, _PROJECTED_VALUES = 32, 2**22
"""Pictures are clustered by so many principal components, found from about so many values."""
_SPARE_DIRECTIONS, _POWER_ROUNDS = 6, 2
"""Of the randomised search for principal components."""
_ROUNDING = 1e-9
"""A principal component with less variance than this is none."""
_CLUSTERING_ROUNDS, _GAP_RIDGE = 3, 0.15
"""With gaps: the rounds of EM for those components, and the ridge in them. A cluster's own gain
nothing after the first round."""
_CHUNK_VALUES = 2**21


def principal_scores(x: Tensor, generator: torch.Generator) -> Tensor:
    """Return a few coordinates for each picture, which keep most of their distances."""
    count = max(_PROJECTED_VALUES // x.shape[1], 4 * _CLUSTERED_RANK)
    some = x[torch.randperm(len(x), generator=generator)[:count]]
    weights, rank = some.new_ones(len(some)), min(_CLUSTERED_RANK, affordable_rank(x.shape[1]))
    whole = _principal_components(some, weights, rank, generator)[0]
    for _ in range(_CLUSTERING_ROUNDS):
        whole = _corrected_for_gaps(whole, some, weights)
    axes, stretch = torch.linalg.qr(whole.loadings[0].T)
    parts = []
    for part in x.split(1 + _CHUNK_VALUES // x.shape[1]):
        scores = (part - whole.mean) @ axes
        if (rows := scores[:, 0].isnan()).any():
            scores[rows] = whole.factors(part[rows]).means[:, 0] @ stretch.T
        parts.append(scores)
    return torch.cat(parts)


def clusters(scores: Tensor, count: int, least: int, generator: torch.Generator) -> list[Tensor]:
    """Return the rows of up to `count` clusters. Any of fewer than `least` joins the others."""
    zeros = torch.zeros(len(scores), dtype=torch.int64)
    rows = MixtureRows(scores, scores[:, :0], zeros, scores.new_ones(len(scores)))
    centres, nearest = k_means(rows, count, generator)
    sizes = nearest.bincount(minlength=len(centres))
    kept = (sizes >= min(least, int(sizes.max()))).nonzero()[:, 0]
    moved = sizes[nearest] < sizes[kept].min()
    nearest[moved] = kept[torch.cdist(scores[moved], centres[kept].to(scores)).argmin(1)]
    return [*nearest.argsort(stable=True).split(nearest.unique(return_counts=True)[1].tolist())]


def fit_factor_mixture(
    x: Tensor, weights: Tensor, groups: Sequence[Tensor], rank: int, generator: torch.Generator
) -> FactorMixture:
    """Fit a component to each group of rows. One of a lower rank has loadings of zero."""
    parts = [_component(x[rows], weights[rows], rank, generator) for rows in groups]
    loadings = [
        functional.pad(each.loadings, (0, 0, 0, rank - each.loadings.shape[1])) for each in parts
    ]
    mass = torch.stack([weights[rows].sum() for rows in groups])
    return replace(
        parts[0],
        mean=torch.cat([each.mean for each in parts]),
        loadings=torch.cat(loadings),
        noise=torch.cat([each.noise for each in parts]),
        log_weights=(mass / mass.sum()).log(),
    )


def _component(x: Tensor, weights: Tensor, rank: int, generator: torch.Generator) -> FactorMixture:
    """Return a mixture of one, of up to this rank, from which no picture can be read back."""
    rank = min(rank, len(x) // PICTURES_PER_FACTOR)
    kept, own = x, weights
    for _ in range(_REFITS):
        found, directions = _principal_components(kept, own, rank, generator)
        if not rank or not (exposed := _exposed(directions, own)).any():
            return _corrected_for_gaps(found, kept, own)
        kept, own = kept[~exposed], own[~exposed]
        if 2 * len(kept) < len(x):
            break
    return _component(x, weights, rank // 2, generator)


def _exposed(directions: Tensor, weights: Tensor) -> Tensor:
    """Return which pictures have a direction almost to themselves, as an odd one would.

    The mean and the loadings rebuild a picture as a weighted sum of all, by its row of the hat
    matrix. That must be spread over more than `FEW_ROWS` pictures, so that copies count too.
    """
    directions = torch.column_stack([(weights / weights.sum()).sqrt(), directions])
    leverages = directions.square().sum(1)
    exposed = leverages * (FEW_ROWS + 1) > 1
    hat = directions[exposed] @ directions.T
    exposed[exposed.clone()] = leverages[exposed].square() < (FEW_ROWS + 1) * hat.pow(4).sum(1)
    return exposed


def _principal_components(
    x: Tensor, weights: Tensor, rank: int, generator: torch.Generator
) -> tuple[FactorMixture, Tensor]:
    """Return a mixture of one, with gaps read as the mean; and its left singular vectors."""
    weights, has_gaps = weights / weights.mean(), bool(x.sum().isnan())
    mass = weights @ (x == x).float() if has_gaps else weights.sum()
    mean = weights @ (x.nan_to_num() if has_gaps else x) / mass.clamp(min=1e-9)
    offsets = (x - mean).nan_to_num_().mul_((weights / len(x)).sqrt()[:, None])
    span = x.new_empty(len(x), rank + _SPARE_DIRECTIONS).normal_(generator=generator)
    for _ in range(_POWER_ROUNDS):
        span = torch.linalg.qr(offsets @ torch.linalg.qr(offsets.T @ span)[0])[0]
    spanned = span.T @ offsets
    variances, vectors = torch.linalg.eigh((spanned @ spanned.T).double())
    leading = (vectors * (variances > _ROUNDING)).flip(1)[:, :rank].float()
    loadings = functional.pad(leading.T @ spanned, (0, 0, 0, max(rank, 1) - leading.shape[1]))
    noise = (offsets.square_().sum(0) - loadings.square().sum(0)).clamp_(min=0)
    softening = x.new_tensor(_GAP_RIDGE), x.new_tensor(math.inf)
    found = FactorMixture(mean[None], loadings[None], noise[None], x.new_zeros(1), *softening)
    return found, span @ leading


def _corrected_for_gaps(single: FactorMixture, x: Tensor, weights: Tensor) -> FactorMixture:
    """Make a round of EM: regress each value on the factors, in the rows that hold it."""
    if not x.sum().isnan():
        return single
    weights, factors, size = (
        weights / weights.mean(),
        single.factors(x),
        single.loadings.shape[1] + 1,
    )
    means = functional.pad(factors.means[:, 0], (1, 0), value=1)
    spreads = functional.pad(torch.cholesky_inverse(factors.roots[:, 0]), (1, 0, 1, 0))
    seconds = means[:, :, None] * means[:, None] + spreads
    present, offsets = (x == x) * weights[:, None], (x - single.mean).nan_to_num_()
    grams = (present.T @ seconds.flatten(1)).view(-1, size, size)
    grams.diagonal(0, 1, 2).add_(1)  # one imagined row at the mean settles a value that few hold
    sides = (present * offsets).T @ means
    slopes = torch.linalg.solve(grams, sides)
    residual = weights @ offsets.square_() - (slopes * sides).sum(1)
    # EM is slow to move the factors' own mean and spread to 0 and 1, so this does it at once.
    root = torch.linalg.cholesky(torch.tensordot(weights / weights.sum(), seconds, 1).double())
    moved = (slopes @ root.float()).T.contiguous()
    noise = (residual / grams[:, 0, 0]).clamp_(min=0)
    return replace(single, mean=single.mean + moved[0], loadings=moved[None, 1:], noise=noise[None])
