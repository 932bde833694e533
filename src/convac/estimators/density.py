"""The density model for tables and images."""

from dataclasses import dataclass, replace
from typing import Any, Self, final

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin

from convac.aliases import Floats
from convac.data.encodings.encoding import as_samples
from convac.data.encodings.image import ImageEncoding
from convac.estimators import anomalies
from convac.estimators.answers.describing import Describing
from convac.estimators.base import checked_weights
from convac.estimators.deep import DeepEstimator
from convac.estimators.density_defaults import for_density
from convac.estimators.fill_trends import fill_ranges
from convac.estimators.filling import METHODS
from convac.estimators.joint import Joint
from convac.estimators.likelihood import Likelihood, TableLikelihood
from convac.estimators.picture_likelihood import PictureLikelihood
from convac.estimators.settings import Settings
from convac.estimators.shallow.density_candidates import linear_mixtures
from convac.estimators.shallow.search import Search
from convac.estimators.synthesis import with_clusters
from convac.estimators.task import Task
from convac.structure.checks import one_of


@dataclass(eq=False, repr=False, kw_only=True)
class DensityEstimator(Describing, DeepEstimator):
    """The options and the fit that `ConvACDensity` and `ConvACImputer` share."""

    preset: str = "default"
    pseudocount: float | None = None
    method: str = "mean"

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the distribution of the samples, which may have gaps. `y` is ignored."""
        one_of("method", self.method, METHODS)
        count = len(samples := as_samples(X, least=1))
        return self._fit(samples, checked_weights(sample_weight, count), np.zeros(count, int), None)

    def _objective(self, task: Task) -> type[Likelihood]:
        return PictureLikelihood if isinstance(task.encoding, ImageEncoding) else TableLikelihood

    def _candidates(self, task: Task, given: dict[str, Any]) -> list[Settings]:
        return for_density(task, given, self.preset, self.time_budget)

    def _completed(self, joint: Joint, task: Task) -> Joint:
        if not (task.values.size and task.has_measurements):
            return joint
        return replace(
            joint, fill_ranges=fill_ranges(joint, Search(task, None).readings, task.seed)
        )


@final
class ConvACDensity(DensityMixin, DensityEstimator):  # type: ignore[misc]
    """Learns how a table's columns, or an image's pixels, are distributed together.

    It can then score how likely a sample is, fill gaps, draw new samples, and give exact
    probabilities. `X` is as for `ConvACClassifier`. Each option that is None is chosen from the
    data, so start with the defaults.

    Args:
        geometry: "auto" is "chow-liu" up to 4,096 columns or pixels, and a binary tree with full
            cores. Or "learned", a preset's name such as "square", or a `Geometry` over the
            columns or pixels.
        preset: "quick", "default" or "accurate": how large a model, and how long a fit.
        features, widths, growth, skips, block_size, skip_merge, cores: As in `Architecture`.
        members: How many deep networks are averaged. Given enough pictures, each learns its own
            group of them.
        shallow_members: Whether to add mixtures of Gaussians with covariance, and latent trees for
            many columns of few levels. The mixture of images fills and samples, and has no part in
            the scores. By default yes, unless an architecture is given.
        steps, batch_size: How many batches to train on, and the samples in each.
        learning_rate: Training is by EM, which keeps running counts. This is the largest share of
            them that one batch replaces.
        pseudocount: Imagined samples added to each distribution, so that no probability is zero.
        missing: The largest share of a training sample's values that is hidden at random.
        types: "number", "category", "date" or "ignore" for some columns, by name or position.
        bins: About how many ranges a column of numbers, or a pixel, is cut into.
        method: What fills a gap: the "mean" or "median" of a number and the likeliest category,
            the "most-probable" values of a row together, or a "sample".
        time_budget: About the most seconds to train. The result then depends on the machine.
        checkpoint: A file that a long fit keeps its state in, and resumes from.
        device: Where to train and query, such as "cuda".
        verbose: Whether to show a progress bar in a terminal or notebook.
        random_state: The same seed gives the same model.

    >>> import pandas as pd
    >>> X = pd.DataFrame({"legs": [2, 4] * 50, "coat": ["feathers", "fur"] * 50})
    >>> density = ConvACDensity(random_state=0).fit(X)
    >>> rows = pd.DataFrame({"legs": [2, 2, 2], "coat": ["feathers", "fur", None]})
    >>> np.exp(density.score_samples(rows)).round(1).tolist()
    [0.5, 0.0, 0.5]
    """

    def score_samples(self, X: Any, given: Any = None) -> Floats:
        """Return each sample's log-likelihood in nats, with its gaps integrated out.

        Categories and integers have probabilities; other numbers have densities, in their own
        units. `given` conditions on some of the values: a list of a table's columns, or a boolean
        mask in the shape of one sample.
        """
        scores = self._joint.log_likelihood(X)
        if given is None:
            return scores
        return scores - self._joint.log_likelihood(X, ~self.schema_.given(X, given)[None])

    def score(self, X: Any, y: object = None) -> float:
        """Return the mean log-likelihood. `y` is ignored."""
        return float(np.mean(self.score_samples(X)))

    def _completed(self, joint: Joint, task: Task) -> Joint:
        if not task.values.size:
            return joint
        joint, search = super()._completed(joint, task), Search(task, None)
        usual = anomalies.usual_losses(joint, task.values, linear_mixtures(search))
        joint = replace(joint, usual_losses=usual)
        return with_clusters(joint, search) if joint.shallow.gaussians else joint
