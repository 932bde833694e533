"""The fitted distribution over samples, and their classes: what estimators and commands ask."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

import numpy as np
import torch
from numpy.typing import NDArray

from convac.aliases import Floats, Inputs, Mask
from convac.data.columns.column import NOT_KNOWN, Column
from convac.data.encodings.encoding import Encoding, Samples
from convac.estimators.bayes import BayesRule
from convac.model.completion import most_probable
from convac.model.convac import ConvAC
from convac.model.mixture import Mixture
from convac.model.queries import MAX_SAMPLED_VALUES, log_probability, sample
from convac.structure.checks import integer, one_of
from convac.structure.regions import Indices

METHODS = ("mean", "median", "most-probable", "sample")
_CHUNK_VALUES = 2**20


@final
@dataclass(frozen=True, eq=False)
class Joint:
    """p(x), or p(y) p(x | y), as an ensemble of networks over an encoding's inputs.

    Each question combines the members in the way that serves it best:

    - a likelihood averages their densities, and so is a density itself;
    - a gap's distribution averages theirs, since weighing members by how well they explain a row
      would leave just one in a wide table;
    - a class's score averages their logarithms, which `network` then calibrates.
    """

    encoding: Encoding
    models: list[ConvAC]
    network: BayesRule | None = None
    classes: NDArray[Any] | None = None

    @torch.no_grad()
    def classify(self, X: Any, hidden: Mask | None = None) -> Floats:
        """Return the log-probability of each class, as (samples, classes)."""
        assert self.network
        x = self.encoding.encode(X, hidden, NOT_KNOWN if self.network.gaps else np.nan)
        chunks = torch.from_numpy(x).split(1 + _CHUNK_VALUES // math.prod(x.shape[1:]))
        device = self.network.log_prior.device
        return np.concatenate([self.network(chunk.to(device)).cpu().numpy() for chunk in chunks])

    def log_likelihood(self, X: Any, hidden: Mask | None = None) -> Floats:
        """Return log p of each sample's cells that are present and not hidden."""
        levels, within = self.encoding.score(X, hidden)
        return np.asarray(
            log_probability(self.models, levels, prior=self._prior).cpu().numpy() + within
        )

    def impute(self, X: Any, method: str, random: np.random.Generator) -> Samples:
        """Return a copy of `X` with its gaps filled by one of the `METHODS`."""
        one_of("method", method, METHODS)
        x = self._levels(X)
        if method in ("mean", "median"):
            values = self._summaries(x, lambda column, chances: column.estimate(chances, method))
        elif method == "sample":
            values = self._values(self._fillable(x, self._draw(x, random), random), random)
        else:
            best = most_probable(self.models, x, prior=self._prior).cpu().numpy()
            values = self._values(self._fillable(x, best, None), None)
        return self.encoding.fill(X, values)

    def uncertainty(self, X: Any) -> Samples:
        """Return each gap's standard deviation, or the chance that its category is wrong."""
        figures = self._summaries(
            self._levels(X), lambda column, chances: column.uncertainty(chances)
        )
        return self.encoding.over_gaps(X, figures)

    def sample(self, count: int, random: np.random.Generator) -> tuple[Samples, Indices]:
        """Draw new samples and their class numbers. A value that is not stored comes as a gap."""
        self._require_levels()
        size = math.prod(self.encoding.shape)
        count = integer("n_samples", count, least=0, most=MAX_SAMPLED_VALUES // size)
        prior = np.ones(1) if self._prior is None else self._prior
        labels = random.choice(len(prior), count, p=prior)
        levels = self._draw(np.full((count, size), np.nan, np.float32), random, labels)
        return self.encoding.decode(self._values(levels, random)), labels

    @property
    def _prior(self) -> Floats | None:
        return self.network.log_prior.softmax(0).cpu().numpy() if self.network else None

    def _require_levels(self) -> None:
        if not self.encoding.parts:
            raise ValueError(
                "A classifier of images cannot impute, and cannot sample: it is trained only to "
                "tell them apart. Fit a density model: ConvACDensity, or `fit` without labels."
            )

    def _levels(self, X: Any) -> Inputs:
        self._require_levels()
        return self.encoding.encode(X).reshape(-1, math.prod(self.encoding.shape))

    def _summaries(self, x: Inputs, summarise: Callable[[Column, Floats], Floats]) -> Floats:
        """Reduce each gap's distribution over its column's levels to one number; elsewhere NaN."""
        result, incomplete = np.full(x.shape, np.nan), np.flatnonzero(np.isnan(x).any(1))
        members = [Mixture(model, self._prior) for model in self.models]
        for rows in (incomplete[chunk] for chunk in members[0].chunks(len(incomplete))):
            patches = members[0].patches.cut(members[0].read(x[rows]))
            total = sum(member.marginals(patches).flatten(1, 2).cpu().numpy() for member in members)
            chances, gaps, part = np.asarray(total) / len(members), np.isnan(x[rows]), result[rows]
            for column, cells in self.encoding.parts:
                if (own := gaps[:, cells]).any() and column.fillable.any():
                    over_levels = chances[:, cells, : column.levels][own].astype(float)
                    part[:, cells][own] = summarise(column, over_levels)
            result[rows] = part
        return result

    def _draw(
        self, x: Inputs, random: np.random.Generator, labels: Indices | None = None
    ) -> Inputs:
        """Draw each row's gaps from a member chosen at random; with `labels`, whole new rows."""
        generator = torch.Generator(self.models[0].weight.device)
        generator.manual_seed(int(random.integers(2**63)))
        drawn, incomplete = x.copy(), np.flatnonzero(np.isnan(x).any(1))
        members = random.integers(len(self.models), size=len(x))
        sources = members if labels is None else members + len(self.models) * labels
        for source in np.unique(sources[incomplete]).tolist():
            rows, (label, member) = (
                incomplete[sources[incomplete] == source],
                divmod(source, len(self.models)),
            )
            given, prior = (x[rows], self._prior) if labels is None else (len(rows), label)
            found = sample(self.models[member], given, prior=prior, generator=generator)
            drawn[rows] = found.flatten(1).cpu().numpy()
        return drawn

    def _fillable(self, x: Inputs, levels: Inputs, random: np.random.Generator | None) -> Inputs:
        """Choose again, given the rest of its row, each gap that came out as no real value."""
        again = levels.copy()
        for column, cells in self.encoding.parts:
            usable = np.append(column.fillable, False)[levels[:, cells].astype(int)]
            again[:, cells][np.isnan(x[:, cells]) & ~usable] = np.nan

        def choose(column: Column, chances: Floats) -> Floats:
            clocks = 1 if random is None else random.exponential(size=chances.shape)
            return np.asarray((chances * column.fillable / clocks).argmax(1))

        return np.where(np.isnan(again), np.nan_to_num(self._summaries(again, choose)), again)

    def _values(self, levels: Inputs, random: np.random.Generator | None) -> Floats:
        """Return a value in each level, and NaN for "absent"."""
        values, step = np.empty(levels.shape), 1 + _CHUNK_VALUES // levels.shape[1]
        for rows in (slice(at, at + step) for at in range(0, len(levels), step)):
            for column, cells in self.encoding.parts:
                own = levels[rows, cells].astype(int)
                found = column.values_in(own.clip(max=column.levels - 1), random)
                values[rows, cells] = np.where(own < column.levels, found, np.nan)
        return values
