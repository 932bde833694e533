"""A classifier of tables as a model of their rows: the sum over classes of p(y) p(x | y)."""

import logging
from collections.abc import Callable
from functools import partial
from typing import final

import numpy as np
import pandas as pd
import torch

from convac.cli.jobs.fitted import Fitted, is_classifier, require, source_of
from convac.data.schema import Samples
from convac.data.schema_kinds import Column
from convac.data.schema_numbers import Floats
from convac.data.schema_table import TableSchema
from convac.estimators import levels
from convac.estimators.grids import TableGrid
from convac.model.mixture import Mixture
from convac.model.queries import sample

_log = logging.getLogger(__name__)


def generator_of(model: Fitted, job: str) -> Fitted:
    """Return what can "impute" or "sample" for a model."""
    # A classifier of images is trained almost only to tell classes apart, not to draw them.
    if is_classifier(model) and isinstance(model.schema_, TableSchema):
        _log.info(f"Using a classifier to {job}. A density model (no --target) is made for that.")
        return ClassMixture(model)
    require(model, job, job)
    return model


@final
class ClassMixture:
    """The queries of a density estimator, on a classifier's networks.

    A column whose gaps tell the class has a last level, "absent", which is no value.
    """

    def __init__(self, classifier: Fitted) -> None:
        self.classifier, self.schema_ = classifier, classifier.schema_
        self.grid = TableGrid(self.schema_)
        self.prior = classifier.network_.log_prior.softmax(0).cpu().numpy()

    def impute(self, X: Samples, method: str, random_state: int) -> Samples:
        """Fill each gap from the rest of its row. Labels are neither read nor filled."""
        if method not in ("mean", "median"):
            raise ValueError(
                f"A classifier imputes by mean or median, not by {method!r}. For most-probable or "
                "sample, fit a density model: `convac fit DATA -o MODEL`."
            )
        return self.grid.filled(X, self._summaries(X, partial(levels.estimate, method=method)))

    def uncertainty(self, X: Samples) -> Samples:
        return self.grid.spread(X, self._summaries(X, levels.uncertainty))

    def sample(self, count: int, random_state: int) -> Samples:
        """Draw rows, with their labels if columns have names, and with the gaps that tell them."""
        random, models = np.random.default_rng(random_state), self.classifier.models_
        generator = torch.Generator(models[0].weight.device).manual_seed(random_state)
        labels = random.choice(len(self.prior), count, p=self.prior)
        codes = np.empty((count, len(self.grid.levels)), np.int64)
        members = random.integers(len(models), size=count)
        for member, label in np.unique([members, labels], axis=1).T.tolist():
            rows = (members == member) & (labels == label)
            drawn = sample(models[member], int(rows.sum()), prior=label, generator=generator)
            codes[rows] = drawn.flatten(1).cpu().numpy()
        values = np.full(codes.shape, np.nan)
        for column, cells in self.grid.columns:
            present = codes[:, cells] < column.levels
            values[:, cells][present] = levels.value_of(column, codes[:, cells][present], random)
        table = self.grid.samples(values)
        return self._labelled(table, labels) if isinstance(table, pd.DataFrame) else table

    def _labelled(self, table: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
        source = source_of(self.classifier)
        name = source.target[0] if len(source.target) == 1 else "label"
        while name in table:
            name += "_"
        before = source.columns[: source.columns.index(name)] if name in source.columns else table
        table.insert(sum(each in table for each in before), name, self.classifier.classes_[labels])
        return table

    def _summaries(self, X: Samples, summarise: Callable[[Column, Floats], Floats]) -> Floats:
        """Reduce each gap's posterior over its column's values to one number."""
        codes = self.grid.codes(X)
        result, incomplete = np.full(codes.shape, np.nan), np.flatnonzero(np.isnan(codes).any(1))
        members = [Mixture(model, self.prior) for model in self.classifier.models_]
        for rows in (incomplete[chunk] for chunk in members[0].chunks(len(incomplete))):
            patches = members[0].patches.cut(members[0].read(codes[rows]))
            chances = torch.stack([member.marginals(patches) for member in members]).mean(0)
            for at, own in enumerate(chances.flatten(1, 2).transpose(0, 1).double().cpu().numpy()):
                column = self.schema_.used[at]
                result[rows, at] = summarise(column, own[:, : column.levels])
        return result
