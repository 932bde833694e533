"""What the density model and the imputer share: the fit, and filling gaps."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from torch import Tensor

from convac.data.atomic import StrPath
from convac.data.schema import Samples
from convac.data.schema_images import ImageSchema
from convac.data.schema_json import from_json
from convac.data.schema_kinds import Column
from convac.data.schema_numbers import Floats, Numbers
from convac.estimators import levels
from convac.estimators.base import Estimator, State
from convac.estimators.density_fitting import bins_for, fit_members, sizes_for
from convac.estimators.grids import Codes, Grid, ImageGrid, TableGrid
from convac.model.completion import most_probable
from convac.model.mixture import Mixture
from convac.model.queries import sample
from convac.structure.checks import integer, one_of
from convac.structure.geometry import Geometry

METHODS = ("mean", "median", "most-probable", "sample")
_CHUNK_VALUES = 2**22


class DensityEstimator(Estimator):
    """A density over the rows of a table or over images, fitted by minibatch EM.

    `ConvACDensity` describes the options.
    """

    def __init__(
        self,
        geometry: str | Geometry = "auto",
        *,
        features: int | None = None,
        widths: int | Sequence[int] | None = None,
        growth: int = 0,
        skips: Sequence[tuple[int, int]] = (),
        block_size: int = 1,
        skip_merge: str = "concat",
        members: int | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        pseudocount: float | None = None,
        missing: float | None = None,
        types: Mapping[Any, str] | None = None,
        bins: int | None = None,
        method: str = "mean",
        time_budget: float | None = None,
        checkpoint: StrPath | None = None,
        device: str = "cpu",
        verbose: bool = True,
        random_state: Any = None,
    ) -> None:
        self.geometry = geometry
        self.features = features
        self.widths = widths
        self.growth = growth
        self.skips = skips
        self.block_size = block_size
        self.skip_merge = skip_merge
        self.members = members
        self.steps = steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.pseudocount = pseudocount
        self.missing = missing
        self.types = types
        self.bins = bins
        self.method = method
        self.time_budget = time_budget
        self.checkpoint = checkpoint
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the distribution of the samples, which may have gaps. `y` is ignored."""
        one_of("method", self.method, METHODS)
        samples = self._samples(X)
        weights = self._sample_weight(sample_weight, len(samples))
        if not weights.all():
            samples, weights = samples[weights > 0], weights[weights > 0]
        bins = bins_for(len(samples)) if self.bins is None else integer("bins", self.bins, 2, 4096)
        in_order = self.geometry not in ("auto", "learned", "chow-liu", "random", "shallow")
        codes = self._fit_schema(samples, bins, self.types, in_order)
        grid: Grid
        if isinstance(self.schema_, ImageSchema):
            del codes
            grid = ImageGrid.of(self.schema_, np.asarray(samples), bins)
            codes = grid.codes(samples)
        else:
            grid = TableGrid(self.schema_)
        self.grid_ = grid
        self.models_, self.history_ = fit_members(
            grid,
            codes,
            weights,
            sizes_for(grid, len(codes), self.get_params(deep=False)),
            self._seed(),
            self._device(),
            self.time_budget,
            checkpoint=self.checkpoint,
            show_progress=self.verbose,
        )
        return self

    @property
    def geometry_(self) -> Geometry:
        """The geometry of `model_`."""
        return self.model_.architecture.geometry

    def impute(self, X: Any, method: str | None = None, random_state: Any = None) -> Samples:
        """Return a copy of `X` with its gaps filled. Observed cells and column types are kept.

        `method` and `random_state` are the estimator's own by default.
        """
        method = self.method if method is None else method
        one_of("method", method, METHODS)
        if method == "sample":
            return self.draws(X, 1, random_state)[0]
        samples = self._input(X)
        codes = self.grid_.codes(samples)
        if method == "most-probable":
            values = self._values(most_probable(self.models_, codes).cpu().numpy(), None)
        else:
            values = self._summaries(codes, partial(levels.estimate, method=method))
        return self.grid_.filled(samples, values)

    def draws(self, X: Any, count: int = 5, random_state: Any = None) -> list[Samples]:
        """Return `count` copies of `X`, each row's gaps drawn together: multiple imputation."""
        samples = self._input(X)
        codes, random = self.grid_.codes(samples), self._random(random_state)
        drawn = (self._draw(codes, random) for _ in range(integer("count", count)))
        return [self.grid_.filled(samples, values) for values in drawn]

    def uncertainty(self, X: Any) -> Samples:
        """Return how unsure each gap is, in the shape of `X`, with 0 for an observed cell.

        For a number that is its standard deviation (for a date, in seconds), and for a category
        the probability that the likeliest one is wrong.
        """
        samples = self._input(X)
        codes = self.grid_.codes(samples)
        return self.grid_.spread(samples, self._summaries(codes, levels.uncertainty))

    def _summaries(self, codes: Codes, summarise: Callable[[Column, Floats], Floats]) -> Floats:
        """Reduce each gap's posterior over its levels to one number; other cells get NaN."""
        result = np.full(codes.shape, np.nan)
        incomplete = np.flatnonzero(np.isnan(codes).any(1))
        # Weighing members by how well they explain a row would leave just one, in a wide table.
        members = [Mixture(model) for model in self.models_]
        for rows in (incomplete[chunk] for chunk in members[0].chunks(len(incomplete))):
            patches = members[0].patches.cut(members[0].read(codes[rows]))
            total = sum(member.marginals(patches).flatten(1, 2).cpu().numpy() for member in members)
            probabilities = np.asarray(total) / len(members)
            gaps, part = np.isnan(codes[rows]), result[rows]
            for column, cells in self.grid_.columns:
                if (own := gaps[:, cells]).any():
                    part[:, cells][own] = summarise(
                        column, probabilities[:, cells][own].astype(float)
                    )
            result[rows] = part
        return result

    def _draw(self, codes: Codes, random: np.random.Generator, blank: bool = False) -> Floats:
        """Draw each row's gaps from a member chosen at random. `blank` rows are all gaps."""
        generator = torch.Generator(self.model_.weight.device)
        generator.manual_seed(int(random.integers(2**63)))
        drawn, incomplete = codes.copy(), np.isnan(codes).any(1)
        member = random.integers(len(self.models_), size=len(codes))
        for number, model in enumerate(self.models_):
            if (rows := incomplete & (member == number)).any():
                found = sample(model, rows.sum() if blank else codes[rows], generator=generator)
                drawn[rows] = found.flatten(1).cpu().numpy()
        return self._values(drawn, random)

    def _values(self, codes: Codes, random: np.random.Generator | None) -> Floats:
        values = np.empty(codes.shape)
        step = 1 + _CHUNK_VALUES // codes.shape[1]
        for rows in (slice(at, at + step) for at in range(0, len(codes), step)):
            for column, cells in self.grid_.columns:
                values[rows, cells] = levels.value_of(
                    column, codes[rows, cells].astype(int), random
                )
        return values

    def _random(self, random_state: Any) -> np.random.Generator:
        state = check_random_state(self.random_state if random_state is None else random_state)
        return np.random.default_rng(state.randint(2**31 - 1))

    def _state(self) -> State:
        if isinstance(self.grid_, TableGrid):
            return {}, {}
        return {"pixel": dataclasses.asdict(self.grid_.pixel)}, {}

    def _restore(self, facts: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        if isinstance(self.schema_, ImageSchema):
            self.grid_ = ImageGrid(self.schema_, from_json(Numbers, facts["pixel"]))
        else:
            self.grid_ = TableGrid(self.schema_)
        mixture, layout = Mixture(self.models_), self.model_.representation.layout
        found = mixture.outputs, layout.size, layout.levels_by_leaf().tolist()
        if found != (1, self.grid_.channels, self.grid_.levels):
            raise ValueError("its networks do not fit its columns")
