"""`convac.truncate`: a smaller network, or an estimator with smaller and retrained ones."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from convac.engine.cpu.threads import torch_on_one_thread
from convac.estimators.answers.forecasting import Forecasting
from convac.estimators.base import Estimator
from convac.estimators.deep import DeepEstimator
from convac.estimators.joint import Joint
from convac.estimators.retraining import RetrainingSamples
from convac.model.convac import ConvAC
from convac.model.truncation.goal import Goal, furthest_within
from convac.model.truncation.networks import Truncation
from convac.structure.checks import integer

_Model = TypeVar("_Model", bound=ConvAC | Estimator)
_STAGES = 64
"""To meet a tolerance, an ensemble's networks shrink together, in so many stages."""


@torch_on_one_thread()
def truncate(
    model: _Model,
    X: Any = None,
    y: ArrayLike | None = None,
    *,
    widths: int | Iterable[int] | None = None,
    features: int | None = None,
    budget: float | None = None,
    tolerance: float | None = None,
    signed: bool | None = None,
    steps: int | None = None,
) -> tuple[_Model, float]:
    """Return a smaller copy of a network or of a fitted estimator, and a bound on its error.

    Below, h is the old output and h' the new. Without samples, the bound is on the relative error
    |h' - h| / |h| over all inputs, for every output of every network. With samples it is measured
    on them, and says nothing of other inputs. It is then:

    - for a `ConvAC`, the root mean square of |h'(x) - h(x)| / |h(x)|, over all outputs at once;
    - for a classifier, the mean share of the probability that moved between classes;
    - for a density, the mean absolute change of the log-likelihood, in nats.

    Args:
        model: A `ConvAC` that pools by product, or a fitted classifier, density or imputer.
        X: Samples, which decide what matters. An estimator is also retrained on them.
        y: Their labels, for a classifier. Without them it learns to imitate the larger model.
        widths: The most channels: one number, or one per level.
        features: The most features of a patch. Without it, only a budget or a tolerance drops any.
        budget: The most weights, as their number or as a share such as 0.25. They go to the levels
            that need them most. An estimator's shallow members are not counted, and stay.
        tolerance: Shrink as far as the bound stays within this. `widths` and `features` come first.
        signed: Whether a `ConvAC` may get signed weights, which fit better but are no density. By
            default only full cores do, which the hierarchical SVD then truncates.
        steps: The length of an estimator's retraining. By default a quarter of a fit's; 0 for none.

    >>> from convac import Architecture, Geometry
    >>> model = ConvAC(Architecture(Geometry.sequence(4), features=2, widths=8, cores="full"))
    >>> small, bound = truncate(model, widths=4)  # two patches of two features span no more
    >>> small.architecture.widths[1], bound < 1e-4
    (4, True)
    """
    goal = Goal(widths, features, budget, tolerance)
    small: Any
    if isinstance(model, ConvAC):
        if y is not None or steps:
            raise ValueError("y= and steps= retrain an estimator. For a ConvAC, use convac.train")
        small, bound = Truncation(model, X, signed, goal).result()
    elif isinstance(model, DeepEstimator):
        if signed:
            raise ValueError("signed= is for a ConvAC: an estimator keeps its kind of weights")
        if X is None and (y is not None or steps):
            raise ValueError("y= and steps= are for retraining, which needs samples, X")
        steps = None if steps is None else integer("steps", steps, least=0)
        small, bound = _truncated(
            model, None if X is None else RetrainingSamples(model, X, y), goal, steps
        )
    else:
        refuse_regressor(model)
        raise TypeError(f"expected a ConvAC or a fitted estimator, not {model!r:.60}")
    return small, bound


def refuse_regressor(model: object) -> None:
    if isinstance(model, Forecasting):
        raise ValueError(
            "a regressor has no deep networks to truncate. For a smaller one, fit it with fewer "
            "components or members"
        )


def _truncated(
    estimator: DeepEstimator, rows: RetrainingSamples | None, goal: Goal, steps: int | None
) -> tuple[DeepEstimator, float]:
    joint, small = estimator._joint, copy.copy(estimator)
    if isinstance(goal.budget, Integral):
        goal = replace(goal, budget=max(int(goal.budget) // len(joint.models), 1))
    x, classifies = rows and rows.inputs_of(joint.models[0]), len(joint.log_prior) > 1
    members = [
        Truncation(each, x, each.weight_kind == "signed", goal, classifies) for each in joint.models
    ]
    if rows is None:
        models, bounds = zip(*(each.result() for each in members), strict=True)
        small.joint_, bound = _with(joint, models), max(bounds)
    else:

        def at_stage(stage: int) -> Joint:
            return _with(joint, [each.at_stage(stage / _STAGES) for each in members])

        if goal.tolerance is None:
            small.joint_ = _with(joint, [each.within_budget() for each in members])
        else:
            stage = furthest_within(goal.tolerance, _STAGES, lambda n: rows.change(at_stage(n)))
            small.joint_ = at_stage(stage)
        bound = math.inf if steps != 0 and goal.tolerance is None else rows.change(small.joint_)
        if steps != 0 and bound:
            retrained = _with(joint, copy.deepcopy(small.joint_.models))
            history = rows.retrain(retrained.models, steps)
            change = rows.change(retrained)
            if goal.tolerance is None or change <= max(bound, goal.tolerance):
                small.joint_, small.history_, bound = retrained, history, change
        small.joint_ = estimator._completed(small.joint_, rows.task)
    for name in ("history_", "race_", "source_"):
        setattr(small, name, copy.deepcopy(getattr(small, name)))
    return small, bound


def _with(joint: Joint, models: Sequence[ConvAC]) -> Joint:
    """Return the distribution with other deep networks. Its calibration and the rest stay."""
    swaps = {id(old): new for old, new in zip(joint.models, models, strict=True)}
    network = copy.deepcopy(joint.network, swaps)
    return replace(joint, models=list(models), network=network, usual_losses=None)
