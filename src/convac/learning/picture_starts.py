"""Start a density of pictures from the data, so that a few hundred steps of EM are enough.

All pixels share their features, which start as bumps along the tones. Each window's channels start
as the clusters of the pixels around it, and each matrix as the counts of those clusters in pairs.
"""

import torch
from torch import Tensor
from torch.nn import functional

from convac.model.convac import ConvAC
from convac.model.features.categorical import Categorical
from convac.structure.regions import Regions

_CONTEXT, _NEIGHBOUR = 4, 0.25
"""A window is clustered by so many pixels: its own, and neighbours that count for so much."""
_ROUNDS, _SEEDS = 2, 512
"""The rounds of k-means, and the points among which it finds its first centres."""
_MIXED, _FLOOR = 0.1, 1e-3
"""The share of each row that starts as the mean of all, and the least height of a bump. EM cannot
raise a weight from zero."""
_CHUNK_DISTANCES = 2**20


@torch.no_grad()
def start_on_pictures(model: ConvAC, x: Tensor, generator: torch.Generator) -> None:
    """Set the parameters from (n, h, w, channels) pictures of levels, with NaN for a gap."""
    features = model.representation
    assert isinstance(features, Categorical)
    _, _, levels, count = features.logits.shape
    codes = model.patches.cut(x).transpose(0, 1).nan_to_num(levels).int()  # (N, n, D)
    room = _room(torch.bincount(codes.ravel(), minlength=levels + 1)[:levels], count)
    places = room.cumsum(0) - room / 2
    tones = functional.pad(places, (0, 1), value=torch.nan)[codes]
    centres, spread = _feature_centres(tones, count, generator)
    bumps = _bump((places[:, None] - centres.T[:, None]) / spread)
    features.logits.copy_((bumps * room[:, None]).log())
    if _is_plain_tree(model):
        closeness = _bump(torch.cdist(centres, centres) / spread)
        _count_pairs(model, _states(model, tones, centres, generator), closeness)
    else:
        _pass_features_on(model)


def _is_plain_tree(model: ConvAC) -> bool:
    built = model.architecture
    has_extras = built.connections or built.block_size > 1 or built.cores == "full"
    return built.geometry.is_tree and not has_extras


def _bump(distances: Tensor) -> Tensor:
    return (distances.square() / -2).exp() + _FLOOR


def _room(counts: Tensor, features: int) -> Tensor:
    """Return each level's share of the scale of tones: its frequency, up to one feature's worth."""
    room = counts.float() + 1
    for _ in range(20):
        room = room.clamp(max=room.sum() / min(features, len(room)))
    return room / room.sum()


def _feature_centres(tones: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, float]:
    """Return (M, D) evenly spaced greys, or clusters of colours; and the spread about them."""
    greys = (torch.arange(count).float()[:, None] + 0.5).expand(-1, tones.shape[2]) / count
    if tones.shape[2] == 1:
        return greys, 0.5 / count
    colours = _completed(tones.flatten(0, 1), 1)
    some = colours[torch.randint(len(colours), (_CHUNK_DISTANCES // count,), generator=generator)]
    (centres,), (nearest,) = _k_means(some[None], count, generator)
    return centres, max(0.5 / count, float((some - centres[nearest]).square().mean().sqrt()))


def _completed(tones: Tensor, axis: int) -> Tensor:
    """Give each gap the mean of the tones beside it along an axis, or else a middle one."""
    if not (gaps := tones.isnan()).any():
        return tones
    return tones.nanmean(axis, keepdim=True).nan_to_num(0.5).where(gaps, tones)


def _states(model: ConvAC, tones: Tensor, centres: Tensor, generator: torch.Generator) -> Tensor:
    """Return the (regions, n) channel of each picture: a leaf's nearest feature, or a cluster.

    A leaf that is missing has the number of features.
    """
    graph, (_, rows, size) = model.architecture.geometry.regions, tones.shape
    contexts, states = _contexts(graph), []
    for some in tones.split(1 + _CHUNK_DISTANCES // (rows * len(centres))):
        nearest = _nearest(some.nan_to_num(), centres.expand(len(some), -1, -1))
        states.append(nearest.masked_fill_(some.isnan().any(2), len(centres)))
    emphasis = tones.new_tensor([1.0] + [_NEIGHBOUR] * (_CONTEXT - 1)).repeat_interleave(size)
    for level, width in enumerate(model.architecture.widths, 1):
        own = contexts[graph.level_start[level] : graph.level_start[level + 1]]
        for some in own.split(1 + _CHUNK_DISTANCES // (rows * width)):
            points = _completed(tones[some], 1).transpose(1, 2).flatten(2) * emphasis
            states.append(_k_means(points, width, generator)[1])
    return torch.cat(states)


def _contexts(graph: Regions) -> Tensor:
    """Return (regions, _CONTEXT) pixels: the first of each region, its parent and its children."""
    children = [[each] for each in range(graph.leaves)]
    children += map(graph.children, range(graph.leaves, len(graph)))
    first = list(range(len(graph)))
    for region, own in enumerate(children):
        first[region] = first[own[0]]
    parents = dict(zip(graph.child.tolist(), graph.parent.tolist(), strict=True))
    around = (
        [region, parents.get(region, region), *own[1:], *[region] * _CONTEXT][:_CONTEXT]
        for region, own in enumerate(children)
    )
    return torch.tensor(first)[torch.tensor([*around])]


def _k_means(points: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Cluster several sets of points, (sets, n, d), at once. Return the centres and the nearest.

    The first centres are distinct points, so that a blank background takes only one.
    """
    direction = points.new_empty(points.shape[2]).uniform_(generator=generator)
    keys, order = (points[:, :_SEEDS] @ direction).sort(1)
    repeats = functional.pad(keys.diff(dim=1) == 0, (1, 0))
    drawn = (keys.uniform_(generator=generator) + repeats).argsort(1)
    chosen = order.gather(1, drawn[:, torch.arange(count) % keys.shape[1]])
    centres = points.take_along_dim(chosen[..., None], 1)
    weighted = functional.pad(points, (0, 1), value=1.0).flatten(0, 1)
    for _ in range(_ROUNDS):
        index = _nearest(points, centres) + count * torch.arange(len(points))[:, None]
        totals = _FLOOR * functional.pad(centres, (0, 1), value=1.0)
        for total, column in zip(totals.flatten(0, 1).T, weighted.T, strict=True):
            total += torch.bincount(index.ravel(), column, len(total))
        centres = totals[..., :-1] / totals[..., -1:]
    return centres, _nearest(points, centres)


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    """Return the nearest of (sets, count, d) centres to each of (sets, n, d) points."""
    scores = torch.baddbmm(centres.square().sum(2)[:, None] / -2, points, centres.mT)
    return torch.from_numpy(scores.numpy().argmax(2))  # several times faster than torch's


def _count_pairs(model: ConvAC, states: Tensor, closeness: Tensor) -> None:
    """Set each row to how often its channel met each of the child's, or features close to those."""
    graph, weights = model.architecture.geometry.regions, model.weight.data
    for link in (link for level in model.plan.levels for link in level.links):
        block, index = link.first_weights
        matrices = torch.tensor(index)
        above, below = (states[ends[link.edges]] for ends in (graph.parent, graph.child))
        cells = (matrices[:, None] * block.rows + above) * (block.columns + 1) + below
        shape = block.matrices, block.rows, block.columns + 1
        counts = torch.bincount(cells.ravel(), minlength=torch.Size(shape).numel())
        counts = counts.view(shape)[..., :-1].float()
        block.of(weights).copy_(_log_rows(counts @ closeness if link.source == 0 else counts))
    root = model.plan.output.block
    root.of(weights).copy_((torch.bincount(states[-1], minlength=root.columns) + 1.0).log())


def _log_rows(counts: Tensor) -> Tensor:
    usual = functional.normalize(counts.sum(1, keepdim=True) + _MIXED, 1, 2)
    return functional.normalize(counts + usual, 1, 2).lerp_(usual, _MIXED).log_()


def _pass_features_on(model: ConvAC) -> None:
    """Make each channel of a first convolution favour its own stretch of the features."""
    for link in model.plan.leaf_links:
        block = link.first_weights.block
        fewer = min(block.rows, block.columns)
        rows, columns = (torch.arange(size) * fewer // size for size in block.shape[1:])
        own = functional.normalize((rows[:, None] == columns).float(), 1, 1)
        block.of(model.weight.data).exp_().lerp_(own, 1 - _MIXED).log_()
