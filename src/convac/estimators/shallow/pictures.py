"""Choose the shallow members of pictures, and a density's weights, on held-out pictures."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import final

import numpy as np
import torch
from torch import Tensor

from convac.aliases import Floats, Inputs
from convac.data.columns.numbers import Numbers
from convac.data.encodings.encoding import Readings
from convac.data.encodings.image import ImageEncoding, some_of
from convac.data.masking import hidden_cells
from convac.estimators.joint import Joint
from convac.estimators.shallow.members import Shallow, forest_scores
from convac.estimators.shallow.picture_member import (
    SURROUNDINGS,
    PictureMember,
    surroundings,
    values_of,
)
from convac.estimators.shallow.scale import Scale
from convac.estimators.shallow.search import best_ridge
from convac.estimators.shallow.weighing import LEAST_WEIGHT, stacking_weights
from convac.estimators.task import Task
from convac.learning.cluster_tables import fit_cluster_tables
from convac.learning.factor_analysis import (
    LEAST_PICTURES,
    PICTURES_PER_FACTOR,
    clusters,
    fit_factor_mixture,
    principal_scores,
)
from convac.model.convac import ConvAC
from convac.model.factor_mixture import FactorMixture, affordable_rank
from convac.model.forest import Forest
from convac.structure.regions import Indices

_MOST_VALUES, _CHECKED_VALUES, _FULL_SECONDS = 2**26, 2**19, 5.0
"""About the most values to learn from, and to compare fills on; and how long all that takes."""
_LEAST_CHECKED, _MOST_CHECKED = 24, 600
_GAPS = (
    *(("random", share) for share in (0.2, 0.5, 0.8)),
    *(("rectangle", share) for share in (0.25, 0.5, 0.6)),
)
"""The checked pictures take turns at these patterns and shares of gaps."""
_RANK, _MOST_LOADINGS = 16, 2**21
"""The rank of the usual mixture, and about the most numbers in its loadings."""
_LEAST_LEARNED = _RANK * PICTURES_PER_FACTOR
"""Fewer pictures get no mixture of factor analysers."""
_LEAD = 0.97
"""Fewer components draw worse pictures, so they win only below this share of the error."""
_FIRST_RIDGE, _LEAST_RIDGE = 0.3, 1e-3
_EVIDENCE = (16.0, 64.0, 256.0, 1024.0)
"""The choices of `most_evidence`."""
_GRAINS = (0.0, 0.25, 0.5, 0.75, 1.0)
_CHUNK_VALUES = 2**20


def picture_densities(
    task: Task, folds: Sequence[Indices], models: Sequence[ConvAC], time_budget: float | None
) -> Shallow:
    """Return a mixture if it helps the deep `models`, each of which left out one fold."""
    if len(task.x) - sum(map(len, folds)) < _LEAST_LEARNED or max(task.levels) < 2:
        return Shallow()
    search = _DensitySearch(task, folds, time_budget)
    if not search.hidden.any():
        return Shallow()
    count, rank, mixture = search.best_size()
    mixture = search.softened(mixture)
    shares = search.fill_shares(mixture, models)
    if shares.max() <= LEAST_WEIGHT:
        return Shallow()
    final = search.fitted(torch.arange(len(search.x)), count, rank)
    mixture = replace(final, ridge=mixture.ridge, most_evidence=mixture.most_evidence)
    return Shallow(pictures=(search.finished(mixture, shares),))


def picture_classifiers(
    task: Task,
    folds: Sequence[Indices],
    held_out: Sequence[Inputs],
    flip: bool,
    time_budget: float | None,
) -> tuple[Shallow, Tensor]:
    """Return a classifier's clusters, and the (rows, 1, classes) scores of the held-out inputs."""
    generator = torch.Generator().manual_seed(task.seed)

    def fitted(outside: Indices) -> Forest | None:
        rows = _rows_outside(task, outside, time_budget)
        x = torch.from_numpy(task.x[rows])
        if flip:
            x[::2] = x[::2].flip(2)
        labels, weights = torch.from_numpy(task.labels[rows]), torch.from_numpy(task.weights[rows])
        relative, log_prior = (weights / weights.mean()).float(), torch.from_numpy(task.log_prior)
        return fit_cluster_tables(x, labels, relative, log_prior, generator)

    held = np.concatenate(folds)
    if not (tried := fitted(held)) or not (final := fitted(held[:0])):
        return Shallow(), torch.zeros(0)
    scores = forest_scores(tried, _readings(np.concatenate(held_out)), task.log_prior)
    return Shallow(forests=(final,)), scores[:, None]


def _readings(inputs: Inputs) -> Readings:
    return Readings(inputs, np.empty((len(inputs), 0)))


def _affordable(task: Task, values: int, time_budget: float | None) -> int:
    """Return how many pictures have so many values, or fewer if time is short."""
    effort = 1 if time_budget is None else min(1, time_budget / _FULL_SECONDS)
    return math.ceil(effort * values / math.prod(task.x.shape[1:]))


def _rows_outside(task: Task, fold: Indices, time_budget: float | None) -> Indices:
    """Return the pictures to learn from, in a random order, with some of every class."""
    rows = np.random.default_rng(task.seed).permutation(len(task.x))
    rows = rows[~np.isin(rows, fold)]
    count = max(_affordable(task, _MOST_VALUES, time_budget), _LEAST_LEARNED)
    kept = np.arange(len(rows)) < count
    kept[np.unique(task.labels[rows], return_index=True)[1]] = True
    return rows[kept]


@final
class _DensitySearch:
    """A density's pictures as a mixture's values, and held-out ones with gaps made in them."""

    def __init__(self, task: Task, folds: Sequence[Indices], time_budget: float | None) -> None:
        images = task.encoding
        assert isinstance(images, ImageEncoding) and images.pixel
        self.task, self.pixel = task, images.pixel
        self.generator = torch.Generator().manual_seed(task.seed)
        knots = np.array([images.offset, images.offset + images.scale])
        self.scale = Scale.of([(knots, np.array([0.0, 1.0]))]).column(0)
        self.values = self.scale(torch.tensor(images.pixel.means, dtype=torch.float64)).float()
        held = np.concatenate(folds)
        learned = _rows_outside(task, held, time_budget)
        self.rows = np.concatenate([learned, held[: len(learned) // 4]])
        """The final mixture learns from these, and those that are compared from the first."""
        self.learned = torch.arange(len(learned))

        random = np.random.default_rng(task.seed)
        count = np.clip(
            _affordable(task, _CHECKED_VALUES, time_budget), _LEAST_CHECKED, _MOST_CHECKED
        )
        each = math.ceil(count / len(folds) / len(_GAPS))
        checked = [np.resize(random.permutation(fold), each * len(_GAPS)) for fold in folds]
        shape, truth = (each, *images.cell_shape), task.x[np.concatenate(checked)]
        gaps = [hidden_cells(shape, share, random, kind) for _ in folds for kind, share in _GAPS]
        self.given = np.where(np.concatenate(gaps)[..., None], np.float32("nan"), truth)
        self.hidden = torch.from_numpy(np.isnan(self.given) & ~np.isnan(truth)).flatten(1)
        self.truth, self.fold_count = values_of(truth, self.values), len(folds)

    @cached_property
    def x(self) -> Tensor:
        x = torch.from_numpy(self.task.x[self.rows]).flatten(1)
        for part in x.split(1 + _CHUNK_VALUES // x.shape[1]):
            part.copy_(values_of(part.numpy(), self.values))
        return x

    @cached_property
    def scores(self) -> Tensor:
        return principal_scores(self.x, self.generator)

    def fitted(self, rows: Tensor, count: int, rank: int) -> FactorMixture:
        found = clusters(self.scores[rows], count, LEAST_PICTURES, self.generator)
        weights = torch.from_numpy(self.task.weights[self.rows] / self.task.weights.mean()).float()
        groups = [rows[each] for each in found]
        return fit_factor_mixture(self.x, weights, groups, rank, self.generator)

    def best_size(self) -> tuple[int, int, FactorMixture]:
        """Trade components for rank while that pays. Return both, and the mixture."""
        size, rows = self.x.shape[1], len(self.learned)
        most = min(math.sqrt(rows) / 2, rows / _LEAST_LEARNED)
        count = max(1, min(int(most), _MOST_LOADINGS // (_RANK * size)))
        best, least = None, math.inf
        for step in range(3):  # each has about the same cost for a row with gaps
            fewer = math.ceil(count / 4**step)
            limits = size // 4, rows // PICTURES_PER_FACTOR, affordable_rank(fewer * size)
            own = fewer, max(1, min(_RANK << step, *limits))
            if best and own == best[:2]:
                break
            mixture = self.fitted(self.learned, *own)
            if (error := self.error(mixture, _FIRST_RIDGE)[0]) >= _LEAD * least:
                break
            best, least = (*own, mixture), error
        assert best
        return best

    def softened(self, mixture: FactorMixture) -> FactorMixture:
        """Return the mixture with the ridge and the evidence that fill best."""
        tried: dict[float, FactorMixture] = {}

        def loss(ridge: float) -> float:
            if ridge < _LEAST_RIDGE:
                return math.inf
            error, tried[ridge] = self.error(mixture, ridge)
            return error

        return tried[best_ridge(loss, _FIRST_RIDGE)[1]]

    def error(self, mixture: FactorMixture, ridge: float) -> tuple[float, FactorMixture]:
        """Return the least squared error with this ridge, and the mixture that has it."""
        mixture = replace(mixture, ridge=torch.tensor(ridge, dtype=torch.float32))
        options = [replace(mixture, most_evidence=mixture.ridge.new_tensor(n)) for n in _EVIDENCE]
        errors = self._errors(options).square().sum(1)
        return float(errors.min()), options[errors.argmin()]

    def _errors(self, options: Sequence[FactorMixture]) -> Tensor:
        """Return the (options, hidden values) errors of mixtures that differ in their evidence."""
        chunks = values_of(self.given, self.values).split(options[0].chunk)
        means = [
            torch.stack([each.means(factors) for each in options])
            for factors in map(options[0].factors, chunks)
        ]
        found = torch.cat(means, 1).clamp_(self.values[0], self.values[-1])
        return (found - self.truth)[:, self.hidden]

    def fill_shares(self, mixture: FactorMixture, models: Sequence[ConvAC]) -> Tensor:
        """Return the mixture's share beside the deep networks, for each kind of surroundings."""
        encoding, flat = self.task.encoding, self.given.reshape(len(self.given), -1)
        means = [
            Joint(encoding, [model]).summaries(_readings(given), lambda each: each.estimate("mean"))
            for model, given in zip(models, np.split(flat, self.fold_count), strict=False)
        ]
        deep = (self.scale(torch.from_numpy(np.concatenate(means))) - self.truth)[self.hidden]
        errors = torch.stack([deep, self._errors([mixture])[0].double()])
        kinds = surroundings(self.given, encoding.shape)[self.hidden]
        by_kind = [[errors[:, kinds == kind].numpy()] for kind in range(SURROUNDINGS)]
        return torch.from_numpy(stacking_weights(by_kind, 2)[:, 1].copy())

    def finished(self, mixture: FactorMixture, fill_shares: Tensor) -> PictureMember:
        """Return the member whose samples are as rough and as bright as the pictures."""
        shape, levels = self.task.encoding.shape, some_of(self.task.x)
        shares, tones = _tones(self.pixel, levels)
        wanted = _roughness(values_of(levels, self.values), shape)
        blank = torch.full_like(self.truth, math.nan).split(mixture.chunk)
        factors, options = [*map(mixture.factors, blank)], {}
        for grain in _GRAINS:
            drawn = torch.cat([mixture.draw(each, grain, self.generator) for each in factors])
            quantiles = np.sort(drawn.numpy(), None)[(shares * (drawn.numel() - 1)).astype(int)]
            pixels = torch.from_numpy(np.interp(drawn, quantiles, tones))
            excess = _roughness(self.scale(pixels), shape) - wanted
            options[abs(excess)] = np.array(grain, np.float32), quantiles, tones
            if excess >= 0:
                break
        look = map(torch.from_numpy, options[min(options)])
        return PictureMember(mixture, self.scale, self.values, fill_shares, *look)


def _tones(pixel: Numbers, levels: Inputs) -> tuple[Floats, Floats]:
    """Return rising shares, and the pixels' quantiles at them, from their levels.

    A level gives its mean at its middle. One of a single value holds that from end to end.
    """
    counts = np.bincount(levels[levels == levels].astype(int), None, pixel.levels) + 1e-9
    margins = counts / 2 * np.not_equal(pixel.lows, pixel.highs)
    ends = np.stack([counts.cumsum() - counts + margins, counts.cumsum() - margins], 1)
    shares = np.maximum.accumulate(np.r_[0, ends.ravel() / counts.sum(), 1].clip(0, 1))
    means = np.clip(pixel.means, pixel.lows, pixel.highs)  # rounding may have moved them out
    return shares, np.r_[pixel.lows[0], means.repeat(2), pixel.highs[-1]]


def _roughness(x: Tensor, shape: tuple[int, ...]) -> float:
    """Return the mean distance between neighbouring pixels. Squares would count only edges."""
    steps = [x.view(-1, *shape).diff(dim=axis).flatten() for axis in (1, 2)]
    return float(torch.cat(steps).abs_().nanmean().nan_to_num())
