"""The whole ONNX model of a module, a classifier or a density model, and its description."""

import json
import math
from typing import Any

import numpy as np
import onnx
import torch

from convac.data.columns.column import NOT_KNOWN
from convac.estimators.base import Estimator
from convac.estimators.classifier import ConvACClassifier
from convac.estimators.density import ConvACDensity
from convac.estimators.joint import Joint
from convac.model.convac import ConvAC
from convac.storage.onnx.algebras import Logs
from convac.storage.onnx.graph import Symbol, concatenate
from convac.storage.onnx.inputs import GraphInput, encoded_input, module_input
from convac.storage.onnx.networks import class_probabilities, network_scores
from convac.version import __version__

Outputs = dict[str, tuple[Symbol, tuple[int, ...]]]


@torch.no_grad()
def onnx_model(model: ConvAC | Estimator) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """Return the model and the description that its metadata holds under "convac"."""
    facts = {}
    if isinstance(model, ConvAC):
        given, outputs = _module(model)
    elif isinstance(model, ConvACClassifier | ConvACDensity):
        given, outputs = _estimator(joint := model._joint)
        facts = {} if joint.classes is None else {"classes": joint.classes.tolist()}
    else:
        raise ValueError(
            "ONNX export takes a ConvAC, a ConvACClassifier or a ConvACDensity, "
            f"not a {type(model).__name__}"
        )
    for name, (symbol, shape) in outputs.items():
        invalid = given.invalid.unsqueeze(1) if shape else given.invalid
        outputs[name] = invalid.choose(math.nan, symbol), shape
    proto = given.values.graph.finish(outputs)
    proto.producer_name, proto.producer_version = "convac", __version__
    shapes = {name: ["batch", *shape] for name, (_, shape) in outputs.items()}
    described = json.dumps({"input": given.description, "outputs": shapes, **facts}, default=str)
    onnx.helper.set_model_props(proto, {"convac": described})
    return proto, json.loads(described)


def _module(model: ConvAC) -> tuple[GraphInput, Outputs]:
    given, count = module_input(model), model.architecture.outputs
    parts = zip(("scores", "signs"), network_scores(model, given.values), strict=True)
    return given, {name: (part.reshape(-1, count), (count,)) for name, part in parts if part}


def _estimator(joint: Joint) -> tuple[GraphInput, Outputs]:
    count, network = joint.models[0].architecture.outputs, joint.network
    given = encoded_input(joint.encoding, NOT_KNOWN if network and network.gaps else math.nan)
    if network:
        probabilities = class_probabilities(
            network, joint.models, given.values, joint.encoding.shape
        )
        return given, {"probabilities": (probabilities, (count,))}
    parts = [network_scores(each, given.values).size.reshape(-1, 1) for each in joint.models]
    mean = Logs(concatenate(parts, 1)).sum(1).size - np.log(len(parts))
    return given, {"log_probability_of_levels": (mean, ())}
