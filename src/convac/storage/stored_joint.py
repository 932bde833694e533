"""Describe a `Joint` in JSON and tensors, and rebuild it from an untrusted description."""

import math
from typing import Any

import numpy as np

from convac.data.columns.numbers import Numbers
from convac.data.described import describe, rebuild, tagged, untagged
from convac.data.encodings.encoding import Encoding
from convac.estimators.answers.classifying import Classifying
from convac.estimators.answers.describing import Describing
from convac.estimators.answers.fitted import Fitted
from convac.estimators.answers.forecasting import Forecasting
from convac.estimators.bayes import BayesRule
from convac.estimators.fill_ranges import FillRanges
from convac.estimators.informative_gaps import Gaps
from convac.estimators.joint import Joint
from convac.estimators.settings import MOST_SHIFT
from convac.estimators.shallow.members import Shallow
from convac.estimators.shallow.scale import Scale
from convac.estimators.target import Target
from convac.estimators.usual_losses import UsualLosses
from convac.model.convac import ConvAC
from convac.storage.format_1 import upgrade
from convac.storage.shallow_checks import check_shallow
from convac.storage.stored_module import Tensors, under
from convac.storage.stored_records import assembled, tensors_of
from convac.structure.checks import integer

_KINDS: dict[str, type[Fitted]] = {
    "ConvACClassifier": Classifying,
    "ConvACDensity": Describing,
    "ConvACImputer": Describing,
    "ConvACRegressor": Forecasting,
}


def describe_joint(joint: Joint) -> tuple[dict[str, Any], Tensors]:
    """Return the description and the tensors of all but its encoding and its deep networks."""
    state: dict[str, Any] = {"specialists": True} if joint.specialists else {}
    tensors = tensors_of(joint.shallow, "shallow.")
    if joint.usual_losses:
        tensors |= tensors_of(joint.usual_losses, "usual_losses.")
    if joint.fill_ranges:
        tensors |= tensors_of(joint.fill_ranges, "fill_ranges.")
    if target := joint.target:
        state["target"] = describe(target.column)
        state["limits"] = [each if math.isfinite(each) else None for each in target.limits]
        tensors |= tensors_of(target.scale, "target.scale.") | {
            "target.calibration": target.calibration
        }
    if (network := joint.network) and (classes := joint.classes) is not None:
        state |= {
            "classes": tagged(classes),
            "shift": int(network.shift),
            "flip": bool(network.flip),
        }
        state["class_type"] = "U" if classes.dtype.kind == "U" else classes.dtype.name
        if untagged(state["classes"]) != classes.tolist():
            raise ValueError(
                f"classes such as {classes[0]!r:.80} cannot be saved. Use text or numbers"
            )
        tensors |= {k: v for k, v in network.state_dict().items() if not k.startswith("models.")}
    return state, tensors


def rebuild_fitted(
    described: dict[str, Any], models: list[ConvAC], tensors: Tensors, version: int
) -> Fitted:
    """Return what answers as the described estimator does, having checked that its parts fit."""
    if described["kind"] not in _KINDS or bool(models) == (described["kind"] == "ConvACRegressor"):
        raise ValueError(f"it holds {len(models)} networks of a {described['kind']!r:.40}")
    if version == 1:
        upgrade(described, tensors)
    fitted, options = _KINDS[described["kind"]](), described["options"]
    if isinstance(fitted, Describing):
        fitted.method = untagged(options.get("method", fitted.method))
    state, network, classes = described["state"], None, None
    if isinstance(fitted, Classifying):
        if np.dtype(state["class_type"]).itemsize > 8:
            raise ValueError(f"classes cannot be of type {state['class_type']!r:.40}")
        classes = np.array(untagged(state["classes"]), dtype=state["class_type"])
        gaps = Gaps(**stored) if (stored := under("gaps.", tensors)) else None
        shift = integer("shift", state["shift"], least=0, most=MOST_SHIFT)
        network = BayesRule(models, tensors["log_prior"], gaps, shift, bool(state["flip"]))
        network.calibration.copy_(tensors["calibration"])
        network.blend = tensors.get("blend")
    shallow, target = assembled(Shallow, under("shallow.", tensors)), None
    if isinstance(fitted, Forecasting):
        scale = assembled(Scale, under("target.scale.", tensors))
        low, high = state["limits"]
        limits = -math.inf if low is None else float(low), math.inf if high is None else float(high)
        column = rebuild(Numbers, state["target"])
        target = Target(column, scale, tensors["target.calibration"], limits)
    usual = assembled(UsualLosses, own) if (own := under("usual_losses.", tensors)) else None
    ranges = assembled(FillRanges, own) if (own := under("fill_ranges.", tensors)) else None
    encoding = rebuild(Encoding, described["schema"])
    specialists = bool(models) and state.get("specialists") is True
    fitted.joint_ = Joint(
        encoding, models, network, classes, shallow, target, usual, ranges, specialists
    )
    fitted.source_ = dict(described.get("source", {}))
    if not _is_consistent(fitted.joint_):
        raise ValueError("it is inconsistent: its networks do not fit its inputs or its classes")
    check_shallow(fitted.joint_)
    return fitted


def _is_consistent(joint: Joint) -> bool:
    shape, levels, outputs = joint.encoding.shape, np.array(joint.encoding.levels, int), (1,)
    fits = bool(joint.network or len(levels))
    if network := joint.network:
        outputs = np.shape(joint.classes)  # type: ignore[arg-type]
        fits &= network.log_prior.shape == outputs and bool(network.log_prior.isfinite().all())
        fits &= bool((network.calibration.abs() < 100).all())
        if network.gaps:
            absent = network.gaps.absent.numpy()
            if absent.shape != levels.shape or not ((absent == levels) | (absent == -1)).all():
                return False
            levels += absent >= 0
    for model in joint.models:
        patches, layout = model.patches, model.representation.layout
        fits &= (model.architecture.outputs,) == outputs and patches.channels == (*shape[2:], 1)[0]
        if len(levels):
            fits &= layout.levels == levels.tolist() and layout.size == patches.channels
        else:
            sides = zip(shape[:2], patches.image, patches.patch, strict=True)
            fits &= all(0 <= canvas - side < patch for side, canvas, patch in sides)
            fits &= patches.image == joint.models[0].patches.image
    return fits
