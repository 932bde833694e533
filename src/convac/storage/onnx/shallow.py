"""An estimator's shallow members, as ONNX nodes: mixtures of Gaussians, forests, and scales."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional

from convac.aliases import Floats
from convac.estimators.shallow.members import (
    LEAST_CHANCE,
    LEAST_LOG_PRIOR,
    SOFT_LIMIT,
    GaussianMember,
    Shallow,
)
from convac.estimators.shallow.scale import FARTHEST
from convac.model.forest import Forest
from convac.storage.onnx.algebras import Logs
from convac.storage.onnx.graph import Symbol
from convac.storage.onnx.inputs import GraphInput
from convac.storage.onnx.normals import log_densities
from convac.storage.onnx.tables import count_below, in_blocks, look_up


class Components(NamedTuple):
    """What a mixture's M components say of each row."""

    logs: Symbol
    """(batch, M), as `GaussianMixture.log_joint`."""
    slopes: Symbol
    """(batch, D) of the scale at each number."""
    means: Symbol
    """(batch, M) of a regressor's target, on its scale. In other mixtures they mean nothing."""
    variances: Symbol


def components(member: GaussianMember, given: GraphInput) -> Components:
    view, mixture = member.view, member.mixture
    numbers = given.values.op("Gather", view.smooth, axis=1)
    z, slopes = interpolated(numbers, view.scale.knots, view.scale.images)
    z = z.clip(-FARTHEST, FARTHEST)
    if sum(mixture.sizes) > len(view.smooth):  # the target, which is always a gap
        z = z.op("Pad", [0, 0, 0, 1], math.nan)
    logs = z.graph.symbol(mixture.log_weights)
    edges = itertools.pairwise(itertools.accumulate([0, *mixture.sizes]))
    for patch, (start, stop) in zip(mixture.patches, edges, strict=True):
        found = log_densities(patch, z.slice(1, start, stop).unsqueeze(1))
        logs += found.logs
    if len(view.binned):
        codes, gap = given.inputs.op("Gather", view.binned, axis=1), mixture.tables.shape[1]
        tables = functional.pad(mixture.tables, (0, 0, 0, 1))
        rows = z.graph.symbol(tables.flatten(0, 1))
        logs += in_blocks(
            (codes >= 0.0).choose(codes, float(gap)),
            (len(tables),),
            tables[:, 0].numel(),
            lambda block: [_summed(rows, tables, block)],
        )[0]
    means = found.shifts + mixture.patches[-1].mean[0, -1]
    return Components(logs, slopes, means, found.variances)


def expectations(forest: Forest, values: Symbol) -> Symbol:
    """Return the (batch, K) mean over the trees of `forest(values)`."""
    gap, rows = forest.tables.shape[1] - 1, values.graph.symbol(forest.tables.flatten(0, 1))
    levels = values.op("IsNaN").choose(
        float(gap), count_below(values, [*forest.cuts.numpy()]).cast()
    )
    trees, boxes = forest.log_weights.shape
    log_weights = values.graph.weights(forest.log_weights)
    outputs = values.graph.weights(forest.outputs.flatten(0, 1))

    def of_block(block: Symbol) -> list[Symbol]:
        logs = _summed(rows, forest.tables, block).reshape(-1, trees, boxes) + log_weights
        return [Logs(logs).shares(2).op("Flatten") @ outputs / float(trees)]

    return in_blocks(levels, (len(forest.cuts),), forest.tables[:, 0].numel(), of_block)[0]


def class_scores(
    shallow: Shallow, given: GraphInput, log_prior: Floats, of_pictures: bool
) -> list[Symbol]:
    """Return what `shallow.class_scores` does: (batch, classes) for each member."""
    scores = []
    for member in shallow.gaussians:
        owns = np.arange(len(log_prior))[:, None] == member.mixture.owners.numpy()
        logs = components(member, given).logs.unsqueeze(1) + np.where(owns, 0, -math.inf)
        scores.append(Logs(logs).sum(2).size)
    for forest in shallow.forests:
        values = given.inputs if of_pictures else given.values
        logs = expectations(forest, values).op("Max", LEAST_CHANCE).op("Log")
        scores.append(logs - log_prior.clip(min=LEAST_LOG_PRIOR))
    distances = (each.reduce("Max", 1, keep=True) - each for each in scores)
    return [(each / SOFT_LIMIT + 1.0).op("Log") * -SOFT_LIMIT for each in distances]


def interpolated(points: Symbol, knots: Tensor, images: Tensor) -> tuple[Symbol, Symbol]:
    """Map (batch, D) points through (D, K) knots, or any through (K,); and return the slopes."""
    starts, ends = np.atleast_2d(knots.numpy(), images.numpy())
    segment = count_below(points, [*starts[:, 1:-1]], inclusive=False)
    slopes = look_up([*np.diff(ends) / np.diff(starts)], segment)
    return (points - look_up([*starts], segment)) * slopes + look_up([*ends], segment), slopes


def _summed(rows: Symbol, tables: Tensor, levels: Symbol) -> Symbol:
    """Sum the entries at (rows, N) levels of (N, V, M) tables, which `rows` holds as (N V, M)."""
    index = levels.cast(np.int64) + tables.shape[1] * np.arange(len(tables))
    return rows.op("Gather", index).cast().reduce("Sum", 1)
