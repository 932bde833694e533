"""Train a blend so that the task, rather than the likelihood, chooses among its trees.

A blend's branches score an input hundreds of nats apart, so each sum is all but a maximum. From a
random start, the branch that is the best density takes the whole gradient, however badly it
classifies. So model selection among the trees comes first, and the blend starts from the best one.
"""

import copy
import dataclasses
import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from convac.engine.engine import Engine
from convac.engine.parameters import Parameters
from convac.learning.distributed import agreed
from convac.learning.history import History
from convac.learning.losses import HybridLoss, Loss
from convac.learning.recipe import Recipe
from convac.learning.training import Augment, train
from convac.model.convac import ConvAC
from convac.progress import progress
from convac.structure.geometry import Geometry
from convac.structure.hybrids import Hybrid, hybrids
from convac.structure.plan import Block, Plan, Weights
from convac.structure.regions import Indices

_MOST_JUDGED = 2000
"""The held-out samples on which the trees are compared."""
_MOST_WEIGHED = 512
"""The samples on which each split's share is measured."""
_OTHER_SPLITS_SHARE = 1e-3
"""What a losing split keeps: too little to harm the winner, and enough to get a gradient."""
_LOWERINGS = 64
"""The most tries at that. Each lowers a weight further than the last, so few are needed."""
_logger = logging.getLogger(__name__)


def train_blend(
    model: ConvAC,
    x: ArrayLike,
    y: ArrayLike,
    recipe: Recipe | None = None,
    *,
    loss: Loss | None = None,
    augment: Augment | None = None,
    seed: int = 0,
    show_progress: bool = True,
) -> History:
    """Train a blend of geometries so that the task, and not chance, chooses among them.

    Its trees first compete separately, and the blend starts from the best (`start_blend`). The
    whole blend then trains for a tenth of the steps, at a tenth of the rate. The arguments are
    those of `train`, and the history is that of the second part.
    """
    recipe = recipe or Recipe()
    options: dict[str, Any] = {"loss": loss, "augment": augment, "seed": seed}
    start_blend(model, x, y, _share(recipe, 0.9), show_progress=show_progress, **options)
    finish = dataclasses.replace(_share(recipe, 0.1), rate=recipe.highest_rate / 10)
    return train(model, x, y, finish, show_progress=show_progress, **options)


def start_blend(
    model: ConvAC,
    x: ArrayLike,
    y: ArrayLike,
    recipe: Recipe | None = None,
    *,
    loss: Loss | None = None,
    augment: Augment | None = None,
    seed: int = 0,
    show_progress: bool = True,
) -> Geometry:
    """Select the best of a blend's trees, give the blend its weights, and return its geometry.

    The candidates are the blend's parts and the hybrids that change preset once. Each round keeps
    the better half by held-out loss and is twice as long as the last, so the best takes about
    `recipe.steps` steps. Every other split is left a thousandth of the samples, from which further
    training can grow it. The arguments are those of `train`.
    """
    if model.weight_kind == "signed" or not model.architecture.is_multilinear:
        raise ValueError(
            "selecting a tree needs product pooling, kernel=1, and weights that are not signed: "
            "train this network with train()"
        )
    x, y, recipe, loss = np.asarray(x), np.asarray(y), recipe or Recipe(), loss or HybridLoss()
    if y.shape != x.shape[:1] or len(y) < 2:
        raise ValueError(
            f"selection needs two or more labelled samples, not {x.shape} and {y.shape}"
        )
    trees = hybrids(model.architecture.geometry, 1)
    candidates = [(each, _tree_model(model, each)) for each in trees]
    order = np.random.default_rng(seed).permutation(len(x))
    held_out, kept = np.split(order, [min(math.ceil(len(x) / 10), _MOST_JUDGED)])
    samples, judged = (x[kept], y[kept]), (x[held_out], y[held_out])
    options: dict[str, Any] = {"loss": loss, "augment": augment, "show_progress": False}

    rounds = math.ceil(math.log2(len(candidates)))
    with progress("Selecting the blend's tree", rounds + 1, show_progress) as show:
        for number in range(rounds + 1):
            stage = _share(recipe, 2 ** (number - rounds - 1), runs=(rounds + 1) * len(candidates))
            for done, (_, tree) in enumerate(candidates, 1):
                data = (x, y) if number == rounds else samples
                train(tree, *data, stage, seed=seed + number, **options)
                show(number + done / len(candidates))
            candidates.sort(key=lambda candidate: _loss_of(candidate[1], *judged, loss))
            del candidates[math.ceil(len(candidates) / 2) :]

    ((winner, tree),) = candidates
    _logger.info("The blend starts from its best tree: %s.", winner.geometry.name)
    with torch.no_grad():
        model.weight[torch.from_numpy(_positions(model.plan, tree.plan, winner))] = tree.weight
        model.representation.load_state_dict(tree.representation.state_dict())
    _lower_other_splits(model, winner, x[order[:_MOST_WEIGHED]])
    return winner.geometry


def _share(recipe: Recipe, steps: float, runs: int | None = None) -> Recipe:
    """Return a recipe with a share of the steps, and of the time unless `runs` divide that."""
    budget = recipe.time_budget and recipe.time_budget * (1 / runs if runs else steps)
    return dataclasses.replace(recipe, steps=math.ceil(recipe.steps * steps), time_budget=budget)


@torch.no_grad()
def _loss_of(model: ConvAC, x: NDArray[Any], y: NDArray[Any], loss: Loss) -> float:
    labels = torch.from_numpy(y.astype(np.int64)).to(model.weight.device)
    return agreed(float(loss(model(x), labels, torch.ones_like(labels))))


def _tree_model(model: ConvAC, hybrid: Hybrid) -> ConvAC:
    """Return a copy of a blend that keeps only one of its trees."""
    blend = model.architecture
    levels = np.unique(blend.geometry.regions.level[hybrid.regions])[1:]
    widths = [blend.widths[level - 1] for level in levels]
    tree = copy.deepcopy(model)
    tree.architecture = blend.replace(geometry=hybrid.geometry, widths=widths)
    tree.engine = Engine(tree.architecture.plan)
    positions = torch.from_numpy(_positions(model.plan, tree.plan, hybrid))
    tree.weight = nn.Parameter(model.weight.detach()[positions])
    return tree


def _positions(blend: Plan, tree: Plan, hybrid: Hybrid) -> Indices:
    """Return where each of a tree's weights lies in its blend's vector."""
    firsts: dict[tuple[str, int], dict[int, int]] = defaultdict(dict)
    for key, users, (block, index) in _uses(blend):
        offsets = block.offset + index * block.rows * block.columns
        firsts[key].update(zip(users.tolist(), offsets.tolist(), strict=True))
    numbers = {"edge": hybrid.edges, "region": hybrid.regions, "output": np.zeros(1, np.int64)}
    positions = np.empty(tree.weight_count, np.int64)
    for key, users, (block, index) in _uses(tree):
        offsets = np.array([firsts[key][user] for user in numbers[key[0]][users].tolist()])
        entries = np.arange(block.rows * block.columns).reshape(block.shape[1:])
        matrices, user = np.unique(index, return_index=True)
        block.of(positions)[matrices] = offsets[user, None, None] + entries
    return positions


def _uses(plan: Plan) -> Iterator[tuple[tuple[str, int], Indices, Weights]]:
    """Yield all weights but those that blend: what uses them and at which turn, and its numbers."""
    for level in plan.levels:
        for link in level.links:
            for turn, step in enumerate(link.steps):
                yield ("edge", 2 * turn), link.edges, step.weights
                if step.addition:
                    yield ("edge", 2 * turn + 1), link.edges, step.addition.weights
        if level.addition:
            yield ("region", 0), level.regions, level.addition.weights
    yield ("output", 0), np.zeros(1, np.int64), plan.output


def _lower_other_splits(model: ConvAC, winner: Hybrid, x: NDArray[Any]) -> None:
    """Lower the weights of the splits that compete with a tree's, until each is rarely used."""
    rivals = [
        (block, torch.from_numpy(mask).to(model.weight.device))
        for block, mask in _rivals(model.architecture.geometry, model.plan, winner)
    ]
    with torch.no_grad():
        leaves = model.leaves(x)
    for attempt in range(_LOWERINGS):
        blocks = model.engine_parameters().blocks(model.plan)
        logs = torch.cat([block.detach().flatten() for block in blocks]).requires_grad_()
        with torch.enable_grad():
            # The gradient of log h in a weight's logarithm is the share of h that it carries.
            scores = model.engine(Parameters(logs, "positive"), leaves)[1]
            (shares,) = torch.autograd.grad(scores.mean(), logs)
        excesses: list[Tensor] = [
            mask * (block.of(shares).sum(1, keepdim=True) > _OTHER_SPLITS_SHARE)
            for block, mask in rivals
        ]
        if not any(excess.any() for excess in excesses):
            return
        for (block, _), excess in zip(rivals, excesses, strict=True):
            block.of(model.weight.data).sub_(excess * 2 * 1.25**attempt)


def _rivals(blend: Geometry, plan: Plan, tree: Hybrid) -> Iterator[tuple[Block, NDArray[np.bool_]]]:
    """Yield each blending block, with a (regions, 1, splits) mask of the rivals to a tree's."""
    for level in plan.levels:
        bounds = np.cumsum([0, *(len(each.splits) for each in level.blends)])
        for (splits, weights), first in zip(level.blends, bounds, strict=False):
            regions = level.regions[first : first + len(splits)]
            numbers = blend.regions.split_start[regions, None] + np.arange(splits.shape[1])
            chosen = np.isin(numbers, tree.splits)
            for block, _ in weights:
                yield block, (~chosen & chosen.any(1, keepdims=True))[:, None]
