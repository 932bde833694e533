"""The whole ONNX model of a module, a classifier or a density model, and its description."""

import json
import math
from typing import Any

import numpy as np
import onnx
import torch

from convac.data.schema_table import TableSchema
from convac.estimators.base import Estimator
from convac.estimators.classifier import ConvACClassifier
from convac.estimators.density import ConvACDensity
from convac.estimators.grids import ImageGrid
from convac.model.convac import ConvAC
from convac.storage.onnx.algebras import Logs
from convac.storage.onnx.graph import Symbol, concatenate
from convac.storage.onnx.inputs import Input, image_input, module_input, table_input
from convac.storage.onnx.networks import class_probabilities, network_scores
from convac.version import __version__

Outputs = dict[str, tuple[Symbol, tuple[int, ...]]]


@torch.no_grad()
def onnx_model(model: ConvAC | Estimator) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """Return the model and the description that its metadata holds under "convac"."""
    facts = {}
    if isinstance(model, ConvAC):
        given, outputs = _module(model)
    elif isinstance(model, ConvACClassifier):
        given, outputs = _classifier(model)
        facts["classes"] = model.classes_.tolist()
    elif isinstance(model, ConvACDensity):
        given, outputs = _density(model)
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


def _module(model: ConvAC) -> tuple[Input, Outputs]:
    given, count = module_input(model), model.architecture.outputs
    parts = zip(("scores", "signs"), network_scores(model, given.values), strict=True)
    return given, {name: (part.reshape(-1, count), (count,)) for name, part in parts if part}


def _classifier(model: ConvACClassifier) -> tuple[Input, Outputs]:
    count, schema = model.model_.architecture.outputs, model.schema_
    given = table_input(schema) if isinstance(schema, TableSchema) else image_input(schema)
    probabilities = class_probabilities(model.network_, model.models_, given.values, schema.shape)
    return given, {"probabilities": (probabilities, (count,))}


def _density(model: ConvACDensity) -> tuple[Input, Outputs]:
    count, grid = model.model_.architecture.outputs, model.grid_
    if isinstance(grid, ImageGrid):
        given = image_input(grid.schema, grid.pixel)
    else:
        given = table_input(grid.schema)
    parts = [network_scores(each, given.values).size.reshape(-1, count) for each in model.models_]
    mean = Logs(concatenate(parts, 1)).sum(1).size - np.log(count * len(parts))
    return given, {"log_probability_of_levels": (mean, ())}
