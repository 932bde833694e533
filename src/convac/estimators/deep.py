"""What the classifier and the densities share: deep networks, their fit, and filling gaps."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from convac.aliases import Floats
from convac.data.encodings.encoding import Samples
from convac.engine.cpu.threads import torch_on_one_thread
from convac.estimators.answers.filling import Filling
from convac.estimators.base import Estimator
from convac.estimators.fit import Objective, fit
from convac.estimators.joint import Joint
from convac.estimators.settings import LEARNED, Settings
from convac.estimators.task import Task
from convac.structure.geometry import Geometry
from convac.structure.regions import Indices


@dataclass(eq=False, repr=False)
class DeepEstimator(Filling, Estimator):
    """An estimator with deep networks, whose architecture the user may describe."""

    geometry: str | Geometry = "auto"
    _: KW_ONLY
    features: int | None = None
    widths: int | Sequence[int] | None = None
    growth: int = 0
    skips: Sequence[tuple[int, int]] = ()
    block_size: int = 1
    skip_merge: str = "concat"
    cores: str = "diagonal"
    shallow_members: bool | None = None

    @abstractmethod
    def _objective(self, task: Task) -> type[Objective]:
        """Return how the members are to be started, trained and validated."""

    @abstractmethod
    def _candidates(self, task: Task, given: dict[str, Any]) -> list[Settings]:
        """Return the settings worth comparing, with the options that the user has `given`."""

    def _completed(self, joint: Joint, task: Task) -> Joint:
        """Add whatever else this kind of estimator needs of its training rows."""
        return joint

    def _given_settings(self) -> dict[str, Any]:
        if self.widths is not None and not np.size(self.widths):
            raise ValueError(f"widths is one number, or one per level, not {self.widths!r}")
        names = {each.name for each in fields(Settings)}
        return {name: each for name, each in self._given().items() if name in names}

    @torch_on_one_thread()
    def _fit(
        self, X: Samples, weights: Floats, labels: Indices, classes: NDArray[Any] | None
    ) -> Self:
        """Fit a classifier, or without `classes` a density."""
        given = self._given_settings()
        task = self._task(
            X,
            labels.astype(np.float64),
            weights,
            1 if classes is None else len(classes),
            in_order=self.geometry not in ("auto", "random", "shallow", *LEARNED),
            as_images=given.get("patch", 1) != 1 or any(map(given.get, ("shift", "flip"))) or None,
            is_density=classes is None,
        )
        candidates = self._candidates(task, given)
        found = fit(task, self._objective(task), candidates, self.time_budget, self.checkpoint)
        joint = Joint(
            task.encoding,
            found.models,
            found.network,
            classes,
            found.shallow,
            specialists=found.specialists,
        )
        self.joint_ = self._completed(joint, task)
        self.history_, self.race_, self.source_ = found.history, found.losses, {}
        return self
