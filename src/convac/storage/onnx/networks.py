"""A ConvAC, and the classifier around several, as ONNX nodes."""

import math

import numpy as np
import torch
from torch import Tensor

from convac.estimators.gaps import Gaps
from convac.estimators.posterior import Posterior
from convac.model.convac import ConvAC
from convac.storage.onnx.algebras import FloatAlgebra, LogAlgebra, Logs
from convac.storage.onnx.features import log_features
from convac.storage.onnx.graph import Symbol, concatenate
from convac.structure.walk import walk


def network_scores(model: ConvAC, x: Symbol, views: Tensor | None = None) -> Logs:
    """Return the (batch, views, outputs) of flat, valid inputs. A rectifier's `size` is h itself.

    `views` holds inputs for the model whose values are column numbers of `x`, or NaN for missing.
    """
    patches = model.patches
    if views is None:
        views = torch.arange(patches.count * patches.size, dtype=torch.float64)[None]
    columns = patches.cut(views).nan_to_num(-1).long()
    padded = x.op("Pad", [0, 0, 0, 1], math.nan)  # so that column -1 is missing
    values = padded.op("Gather", columns, axis=1).reshape(-1, patches.count, patches.size)
    features = log_features(model, values.transpose(1, 0, 2))
    graph, plan, parameters = x.graph, model.plan, model.engine_parameters()
    if plan.multiplies:
        root = walk(plan, LogAlgebra(graph, plan, parameters), Logs(features))
    else:
        root = Logs(walk(plan, FloatAlgebra(graph, plan, parameters), features.op("Exp")))
    return root.map(lambda part: part.reshape(-1, len(views), model.architecture.outputs))


def class_probabilities(
    network: Posterior, models: list[ConvAC], x: Symbol, shape: tuple[int, ...]
) -> Symbol:
    """Return what `network(x).exp()` does, for flattened samples of the given shape."""
    x = _with_gaps_read(network.gaps, x) if network.gaps else x
    size, views = math.prod(shape), None
    if len(shape) > 1:
        numbered = torch.arange(size, dtype=torch.float64).view(1, *shape)
        views = torch.cat([network.place(numbered, *view) for view in network.views()])
    members = [network_scores(model, x, views).size for model in models]
    seen = (~x.op("IsNaN")).cast().reduce("Sum", 1, keep=True)
    scores = (seen > 0.0).choose(concatenate(members, 1).reduce("Mean", 1), 0.0)
    a, b = network.calibration.tolist()
    sharpness = (((seen + 1.0) * (1 / (size + 1))).op("Log") * b + a).op("Exp")
    logits: Symbol = scores * sharpness + network.log_prior
    return logits.op("Softmax", axis=1)


def _with_gaps_read(gaps: Gaps, codes: Symbol) -> Symbol:
    missing = codes.op("IsNaN")
    patterns = missing.cast() @ gaps.slopes.double() + gaps.offsets.double()
    count = missing.cast(np.int64).reduce("Sum", 1)
    by_chance = codes.graph.symbol(gaps.by_chance.double()).op("Gather", count)
    is_read = (Logs(patterns).sum(1).size > by_chance).unsqueeze(1) & (gaps.absent >= 0)
    return (missing & is_read).choose(gaps.absent.double(), codes)
