"""The whole ONNX model of a module or an estimator, and its description."""

import json
import math
from typing import Any

import onnx
import torch

from convac.estimators.base import Estimator
from convac.estimators.classifier import ConvACClassifier
from convac.estimators.density import ConvACDensity
from convac.estimators.joint import Joint
from convac.estimators.regressor import ConvACRegressor
from convac.model.convac import ConvAC
from convac.storage.onnx.graph import Symbol
from convac.storage.onnx.inputs import GraphInput, encoded_input, module_input
from convac.storage.onnx.likelihood import log_likelihood
from convac.storage.onnx.networks import class_probabilities, network_scores
from convac.storage.onnx.regression import target_moments
from convac.storage.onnx.shallow import class_scores
from convac.version import __version__

Outputs = dict[str, tuple[Symbol, tuple[int, ...]]]


@torch.no_grad()
def onnx_model(model: ConvAC | Estimator) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """Return the model and the description that its metadata holds under "convac"."""
    facts = {}
    if isinstance(model, ConvAC):
        given, outputs = _module(model)
    elif isinstance(model, ConvACClassifier | ConvACRegressor | ConvACDensity):
        given, outputs = _estimator(joint := model._joint)
        facts = {} if joint.classes is None else {"classes": joint.classes.tolist()}
    else:
        raise ValueError(
            "ONNX export takes a ConvAC, a ConvACClassifier, a ConvACRegressor or a ConvACDensity, "
            f"not a {type(model).__name__}"
        )
    for name, (symbol, shape) in outputs.items():
        invalid = given.invalid.unsqueeze(1) if shape else given.invalid
        outputs[name] = invalid.choose(math.nan, symbol), shape
    proto = given.inputs.graph.finish(outputs)
    proto.producer_name, proto.producer_version = "convac", __version__
    shapes = {name: ["batch", *shape] for name, (_, shape) in outputs.items()}
    described = json.dumps({"input": given.description, "outputs": shapes, **facts}, default=str)
    onnx.helper.set_model_props(proto, {"convac": described})
    return proto, json.loads(described)


def _module(model: ConvAC) -> tuple[GraphInput, Outputs]:
    given, count = module_input(model), model.architecture.outputs
    parts = zip(("scores", "signs"), network_scores(model, given.inputs), strict=True)
    return given, {name: (part.reshape(-1, count), (count,)) for name, part in parts if part}


def _estimator(joint: Joint) -> tuple[GraphInput, Outputs]:
    if joint.target:
        given = encoded_input(joint.encoding)
        mean, deviation = target_moments(joint.target, joint.shallow, joint.ranges, given)
        return given, {"mean": (mean, ()), "standard_deviation": (deviation, ())}
    if joint.network:
        given = encoded_input(joint.encoding, joint.not_known)
        others = class_scores(joint.shallow, given, joint.log_prior, len(joint.encoding.shape) > 1)
        probabilities = class_probabilities(
            joint.network, joint.models, given.inputs, joint.encoding.shape, others
        )
        return given, {"probabilities": (probabilities, joint.log_prior.shape)}
    given = encoded_input(joint.encoding, reads_far_values=True)
    return given, {"log_likelihood": (log_likelihood(joint, given), ())}
