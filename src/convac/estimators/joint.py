"""The fitted distribution over samples, and their classes: what estimators and commands ask."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from convac.aliases import Floats, Inputs, Mask
from convac.data.columns.column import NOT_KNOWN, Column
from convac.data.encodings.encoding import Encoding, Readings
from convac.data.encodings.table import TableEncoding
from convac.engine.cpu.threads import torch_on_one_thread
from convac.estimators.bayes import BayesRule
from convac.estimators.conditional import Conditional, mixed
from convac.estimators.fill_ranges import FillRanges
from convac.estimators.over_levels import gap_chances, leave_one_out
from convac.estimators.shallow.members import Shallow
from convac.estimators.special import logsumexp, softmax
from convac.estimators.target import Target
from convac.estimators.trends import Ranges
from convac.estimators.usual_losses import UsualLosses
from convac.model.convac import ConvAC
from convac.model.mixture import Mixture
from convac.model.queries import log_probability
from convac.structure.regions import Indices

_CHUNK_VALUES, _CHUNK_CHANCES = 2**20, 2**23


@final
@dataclass(frozen=True, eq=False)
class Joint:
    """p(x), or p(y) p(x | y), as an ensemble: deep networks over levels, and shallow members.

    Each question combines the members in the way that serves it best:

    - probabilities come from a mixture of their densities, and draws of gaps from the best;
    - new samples come from that mixture too, or from a table's `Clusters`;
    - a gap's mean and spread come from a weighted mean of their conditionals, since weighing
      members by how well they explain a row would leave just one in a wide table (but see
      `specialists`);
    - a class's score is a weighted sum of their logarithms, which `network` holds the weights of.

    The shallow member of a density of pictures only fills and draws.
    """

    encoding: Encoding
    models: list[ConvAC]
    network: BayesRule | None = None
    classes: NDArray[Any] | None = None
    shallow: Shallow = field(default_factory=Shallow)
    target: Target | None = None
    """What a regressor predicts. Such a model has only shallow members."""
    usual_losses: UsualLosses | None = None
    """What a density of a table measures anomalies against."""
    fill_ranges: FillRanges | None = None
    """What a density of a table extrapolates by. Without it, fills keep to the training range."""
    specialists: bool = False
    """Whether each deep network learned only its own group of the samples. One alone then says
    little of a row, and every question weighs them by how well they explain it."""

    @property
    def alternatives(self) -> list[list[ConvAC]]:
        """The deep networks, in sets that are each a density of all the samples."""
        return [self.models] if self.specialists else [[each] for each in self.models]

    @property
    def not_known(self) -> float:
        """What marks an unusable input. Only a model with informative gaps tells it from a gap."""
        return NOT_KNOWN if self.network and self.network.gaps else math.nan

    @cached_property
    def log_prior(self) -> Floats:
        return self.network.log_prior.log_softmax(0).cpu().numpy() if self.network else np.zeros(1)

    @cached_property
    def columns(self) -> list[Column]:
        """The column of each of the encoding's parts."""
        if not self.encoding.parts:
            raise ValueError(
                "A classifier of images cannot impute, and cannot sample: it is trained only to "
                "tell them apart. Fit a density model: ConvACDensity, or `fit` without labels."
            )
        return [column for column, _ in self.encoding.parts]

    def classify(self, X: Any, hidden: Mask | None = None) -> Floats:
        """Return the log-probability of each class, as (samples, classes)."""
        return self.log_classes(self.encoding.read(X, hidden, self.not_known))

    @torch.no_grad()
    @torch_on_one_thread()
    def log_classes(self, readings: Readings) -> Floats:
        assert self.network
        device, parts = self.network.log_prior.device, []
        for chunk in self.chunks(readings, _CHUNK_VALUES // math.prod(self.encoding.shape)):
            others = [each.to(device) for each in self.shallow.class_scores(chunk, self.log_prior)]
            parts.append(
                self.network(torch.from_numpy(chunk.inputs).to(device), others).cpu().numpy()
            )
        return np.concatenate(parts)

    @torch_on_one_thread()
    def predict(
        self, readings: Readings, summarise: Callable[[Conditional, slice], Floats]
    ) -> Floats:
        """Reduce a regressor's distribution of the target in each row, some rows at a time."""
        step = 1 + min(each.mixture.chunk for each in self.shallow.gaussians) // 4
        chunks = (slice(at, at + step) for at in range(0, len(readings.inputs) or 1, step))
        return np.concatenate(
            [summarise(self.target_given(readings.take(at)), at) for at in chunks]
        )

    def target_given(self, readings: Readings) -> Conditional:
        assert self.target
        return self.target.given(self.shallow, readings, self.ranges)

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges.of(self.columns)

    @cached_property
    def fill_encoding(self) -> Encoding:
        """The encoding that reads rows to be filled."""
        if self.fill_ranges and isinstance(self.encoding, TableEncoding):
            return replace(self.encoding, extrapolates=True)
        return self.encoding

    def limits(self, leaf: int) -> tuple[float, float] | None:
        """Return what a fill cannot pass, if that is not the training range."""
        return tuple(self.fill_ranges.limits[leaf].tolist()) if self.fill_ranges else None

    def log_likelihood(self, X: Any, hidden: Mask | None = None) -> Floats:
        """Return log p of each sample's cells that are present and not hidden."""
        readings, within = self.encoding.score(X, hidden)
        return np.asarray(logsumexp(self.log_members(readings), 1) + within)

    @torch_on_one_thread()
    def log_members(self, readings: Readings) -> Floats:
        """Return log p(row, kind of member) as (rows, kinds), less the densities within levels."""
        logs = np.full((len(readings.inputs), len(self.shallow.weights)), -np.inf)
        logs[:, 0] = self.log_over_levels(readings.inputs).logsumexp(1)
        for kind, member in enumerate(self.shallow.gaussians, 1):
            if self.shallow.weights[kind]:
                parts = self.chunks(readings, member.mixture.chunk)
                own = torch.cat(
                    [member.log_components(part, self.log_prior).logsumexp(1) for part in parts]
                )
                logs[:, kind] = own.numpy() + member.view.log_factors(
                    self.columns, readings.values
                ).sum(1)
        return np.asarray(logs + self.shallow.weights.log().numpy())

    def log_over_levels(self, x: Inputs) -> Tensor:
        """Return log p(row, member) of the deep networks as one, and of the latent trees."""
        deep = log_probability(self.models, x, prior=np.exp(self.log_prior)).cpu()
        trees = [each.log_probability(torch.from_numpy(x)) for each in self.shallow.trees]
        return torch.stack([deep, *trees], 1) + self.shallow.tree_weights.log()

    @torch_on_one_thread()
    def summaries(
        self,
        readings: Readings,
        summarise: Callable[[Conditional], Floats],
        gaps: Mask | None = None,
        only_means: bool = False,
    ) -> Floats:
        """Reduce what would fill each of the gaps to a number, as (rows, values); elsewhere NaN.

        With `only_means`, members may save the time that their spreads take.
        """
        if gaps is None:
            gaps = np.isnan(readings.inputs).reshape(-1, math.prod(self.encoding.shape))
        result, weights = np.full(gaps.shape, np.nan), self.shallow.fill_weights.numpy()
        for cells, rows, parts in self.member_conditionals(readings, gaps, only_means):
            if parts[0].column.fillable.any():
                leaf, block = cells.start or 0, result[rows, cells]
                shares = weights[leaf % len(weights)][None]
                for member in self.shallow.pictures:
                    own = member.shares(readings.inputs[rows], self.encoding.shape)[gaps[rows]]
                    shares = np.stack([1 - own, own], 1)
                found = mixed(parts, shares)
                found = replace(found, limits=self.limits(leaf), is_censored=False)
                block[gaps[rows, cells]] = summarise(found)
                result[rows, cells] = block
        return result

    def member_conditionals(
        self, readings: Readings, wanted: Mask, only_means: bool = False
    ) -> Iterator[tuple[slice, Indices, list[Conditional]]]:
        """Yield a column's place, some rows, and what each kind of member says of their gaps."""
        shallow, most_levels = self.shallow, max(self.encoding.levels)
        deep = [Mixture(model, np.exp(self.log_prior)) for model in self.models]
        asked = np.flatnonzero(wanted.any(1))
        # Each chunk costs several calls for every column, so the deep networks cut it further.
        step = 1 + _CHUNK_CHANCES // (wanted.shape[1] * most_levels)
        step = min([step, *(each.mixture.chunk for each in shallow.gaussians)])
        step = min([step, *(each.mixture.chunk for each in shallow.pictures)])
        for rows in (asked[at : at + step] for at in range(0, len(asked), step)):
            chunk = readings.take(rows)
            if deep:
                chances = gap_chances(deep, self.specialists, shallow, chunk.inputs)
            else:
                chances = np.zeros((len(rows), wanted.shape[1], most_levels))
            posteriors = [each.posterior(chunk, self.log_prior) for each in shallow.gaussians]
            for leaf, (column, cells) in enumerate(self.encoding.parts):
                if (own := wanted[rows, cells]).any():
                    parts = [Conditional(column, chances[:, cells, : column.levels][own])]
                    parts += [each.conditional(column, leaf, own[:, 0]) for each in posteriors]
                    for member in shallow.pictures:
                        parts.append(member.conditional(column, chunk.inputs, own, only_means))
                    yield cells, rows, parts

    def exact_conditionals(
        self, readings: Readings, wanted: Mask
    ) -> Iterator[tuple[slice, Indices, Conditional]]:
        """Yield a column's place, some rows, and their wanted cells' distributions given the rest.

        These are the conditionals of `log_likelihood`, whether or not the cell itself is present.
        """
        deep, weights = Mixture(self.models, np.exp(self.log_prior)), self.shallow.weights
        gaussians = [
            each for each, weight in zip(self.shallow.gaussians, weights[1:], strict=True) if weight
        ]
        asked = np.flatnonzero(wanted.any(1))
        step = min([4 * deep.chunk, *(g.mixture.chunk for g in gaussians)])
        for rows in (asked[at : at + step] for at in range(0, len(asked), step)):
            chunk = readings.take(rows)
            chances, rest = leave_one_out(deep, self.shallow, chunk.inputs)
            factors = [each.view.log_factors(self.columns, chunk.values) for each in gaussians]
            for leaf, (column, cells) in enumerate(self.encoding.parts):
                if not (own := wanted[rows, cells]).any():
                    continue
                found = Conditional(column, chances[:, cells, : column.levels][own])
                parts, logs = [found], [rest[:, leaf]]
                for member, factor in zip(gaussians, factors, strict=True):
                    others = chunk.without(np.arange(factor.shape[1]) == leaf)
                    posterior = member.posterior(others, self.log_prior)
                    parts.append(posterior.conditional(column, leaf, own[:, 0]))
                    logs.append(posterior.log_evidence + np.delete(factor, leaf, 1).sum(1))
                shares = softmax(
                    np.stack(logs, 1)[own[:, 0]] + weights[weights > 0].log().numpy(), 1
                )
                yield cells, rows, mixed(parts, shares) if gaussians else found

    @staticmethod
    def chunks(readings: Readings, step: int) -> Iterator[Readings]:
        return (
            readings.take(slice(at, at + step + 1))
            for at in range(0, len(readings.inputs) or 1, step + 1)
        )
