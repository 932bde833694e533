"""Go on training a fitted estimator's networks, once they have been made smaller."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, final

import numpy as np
import torch
from numpy.typing import ArrayLike

from convac.aliases import Floats, Inputs
from convac.data.columns.column import NOT_KNOWN
from convac.data.encodings.encoding import as_samples
from convac.data.files.labels import UNKNOWN
from convac.data.names import listed
from convac.estimators.answers.fitted import checked_device
from convac.estimators.classification import Classification
from convac.estimators.deep import DeepEstimator
from convac.estimators.evaluation.classifiers import checked_samples
from convac.estimators.fit import train_members
from convac.estimators.joint import Joint
from convac.estimators.task import Task
from convac.learning.history import History
from convac.model.convac import ConvAC
from convac.model.truncation.networks import RANKING_SAMPLES

_STEPS_SHARE, _LEAST_STEPS = 0.25, 100
"""Of the steps that a fit to the same rows would take."""
_RATE_SHARE, _DECAY_SHARE = 0.5, 0.2
"""Of a fit's learning rate and weight decay. The networks start near their goal, and a teacher
regularises."""


@final
class RetrainingSamples:
    """Samples, as a fitted estimator reads them. A classifier labels them if the user does not."""

    def __init__(self, estimator: DeepEstimator, X: Any, y: ArrayLike | None) -> None:
        self.estimator, self.joint = estimator, estimator._joint
        joint, samples = self.joint, as_samples(X, least=1)
        labels = np.zeros(len(samples), np.int64)
        if joint.network and y is not None:
            samples, labels = checked_samples(joint, X, y)
            if unknown := int((labels == UNKNOWN).sum()):
                raise ValueError(
                    f"{unknown:,} of the labels are none of the model's classes: "
                    f"{listed(np.asarray(joint.classes).tolist())}"
                )
        self.readings = joint.encoding.read(samples, None, joint.not_known)
        if joint.network and y is None:
            labels = self._before.argmax(1)
        x, gaps = self.readings.inputs, joint.network.gaps if joint.network else None
        if gaps:
            x = gaps.marked(torch.from_numpy(x).to(gaps.absent.device)).cpu().numpy()
            x = np.where(x == NOT_KNOWN, np.float32("nan"), x)
        self.task = Task(
            joint.encoding,
            x,
            self.readings.values,
            labels.astype(np.float64),
            np.ones(len(x)),
            len(joint.log_prior),
            gaps,
            int(estimator._random(None).integers(2**31 - 1)),
            checked_device(estimator.device),
            estimator.verbose,
        )

    def inputs_of(self, model: ConvAC) -> Inputs:
        """Return enough of the samples to rank a network's channels."""
        rows = np.random.default_rng(self.task.seed).permutation(len(self.task.x))
        return self.task.inputs(rows[:RANKING_SAMPLES], max(model.patches.patch))

    def change(self, other: Joint) -> float:
        """Return the mean total variation of the classes, or the mean change of log-likelihood."""
        after = self._answers(other)
        change = np.abs(after - self._before)
        return float(change.sum(1).mean() / 2 if other.network else change.mean())

    def retrain(self, models: list[ConvAC], steps: int | None) -> History:
        """Train networks in place, as the estimator's fit would. A classifier's own teach them."""
        sharing = models[0].architecture.sharing
        candidates = self.estimator._candidates(self.task, self.estimator._given_settings())
        usual = next((each for each in candidates if each.sharing == sharing), candidates[0])
        settings = replace(
            usual,
            representation=str(models[0].representation_name),
            members=len(models),
            specialists=self.joint.specialists,
            steps=steps
            or max(math.ceil(_STEPS_SHARE * usual.steps), min(usual.steps, _LEAST_STEPS)),
            learning_rate=usual.learning_rate and _RATE_SHARE * usual.learning_rate,
            weight_decay=_DECAY_SHARE * usual.weight_decay,
        )
        no_folds = [np.zeros(0, np.int64)] * len(models)
        objective = self.estimator._objective(self.task)(self.task, settings, no_folds, models)
        if isinstance(objective, Classification):
            objective.teacher = self.joint.network
        return train_members(objective, objective.checks, None)[0]

    @cached_property
    def _before(self) -> Floats:
        return self._answers(self.joint)

    def _answers(self, joint: Joint) -> Floats:
        if joint.network:
            return np.exp(joint.log_classes(self.readings))
        return np.asarray(np.logaddexp.reduce(joint.log_members(self.readings), axis=1))
