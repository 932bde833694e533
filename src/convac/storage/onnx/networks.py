"""A ConvAC, and the classifier around several, as ONNX nodes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from convac.data.columns.column import NOT_KNOWN
from convac.estimators.bayes import BayesRule
from convac.estimators.informative_gaps import FULL_LOSS, NO_LOSS, Gaps
from convac.model.convac import LOGIT_LENGTH, ConvAC
from convac.storage.onnx.algebras import LogAlgebra, Logs, PlainValueAlgebra
from convac.storage.onnx.features import log_features
from convac.storage.onnx.graph import Symbol, concatenate
from convac.structure.walk import walk


def network_scores(
    model: ConvAC, x: Symbol, views: Tensor | None = None, lost: Symbol | None = None
) -> Logs:
    """Return the (batch, views, outputs) of flat, valid inputs. A rectifier's `size` is h itself.

    `views` holds inputs for the model whose values are column numbers of `x`, or NaN for missing.
    `lost` is the (batch, N) chance that a leaf says nothing, whatever its value.
    """
    patches = model.patches
    if views is None:
        views = torch.arange(patches.count * patches.size, dtype=torch.float64)[None]
    columns = patches.cut(views).nan_to_num(-1).long()
    padded = x.op("Pad", [0, 0, 0, 1], math.nan)  # so that column -1 is missing
    values = padded.op("Gather", columns, axis=1).reshape(-1, patches.count, patches.size)
    features = log_features(model, values.transpose(1, 0, 2))
    if lost:
        share = lost.transpose(1, 0).unsqueeze(2)
        features = (share > 0.0).choose(
            (features.op("Exp") * (share * -1.0 + 1.0) + share).op("Log"), features
        )
    graph, plan, parameters = x.graph, model.plan, model.engine_parameters()
    if plan.multiplies:
        root = walk(plan, LogAlgebra(graph, plan, parameters), Logs(features))
    else:
        root = Logs(walk(plan, PlainValueAlgebra(graph, plan, parameters), features.op("Exp")))
    return root.map(lambda part: part.reshape(-1, len(views), model.architecture.outputs))


def class_probabilities(
    network: BayesRule,
    models: list[ConvAC],
    x: Symbol,
    shape: tuple[int, ...],
    others: Sequence[Symbol],
) -> Symbol:
    """Return what `network(x, others).exp()` does, for flattened samples of the given shape."""
    x, lost = _with_gaps(network.gaps, x) if network.gaps else (x, None)
    size, views = math.prod(shape), None
    if len(shape) > 1:
        numbered = torch.arange(size, dtype=torch.float64).view(1, *shape)
        views = torch.cat([network.place(numbered, *view) for view in network.views()])
    members = [_logits(model, network_scores(model, x, views, lost)) for model in models]
    seen = ((~x.op("IsNaN")).cast() - (lost or 0.0)).reduce("Sum", 1, keep=True)
    kinds = [concatenate(members, 1).reduce("Mean", 1), *others]
    log_seen = ((seen + 1.0) * (1 / (size + 1))).op("Log")
    blend = network.blend if others and network.blend is not None else network.calibration[None]
    logits = x.graph.symbol(network.log_prior)
    for scores, (a, b) in zip(kinds, blend.tolist(), strict=True):
        logits += (seen > 0.0).choose(scores, 0.0) * (log_seen * b + a).op("Exp")
    return logits.op("Softmax", axis=1)


def _logits(model: ConvAC, scores: Logs) -> Symbol:
    if not model.is_signed_product:
        return scores.size
    values = scores.aligned(2)[0]
    length = (values * values).reduce("Sum", 2, keep=True).op("Max", 1.0).op("Sqrt")
    return values / length * LOGIT_LENGTH


def _with_gaps(gaps: Gaps, x: Symbol) -> tuple[Symbol, Symbol]:
    """Return the levels with "absent" marked, and in those cells the row's rate of loss."""
    missing, present = x.op("IsNaN"), x > NOT_KNOWN
    logits = missing.cast() @ gaps.log_gap + present.cast() @ gaps.log_value + gaps.log_prior
    rate = logits.op("Softmax", axis=1) @ gaps.rates[:, None]
    rate = ((rate - NO_LOSS) * (1 / (FULL_LOSS - NO_LOSS))).op("Clip", 0.0, 1.0)
    rate = (present.any(1).unsqueeze(1) | (len(gaps.absent) == 1)).choose(rate, 1.0)
    is_absent = missing & (gaps.absent >= 0)
    levels = is_absent.choose(gaps.absent.double(), present.choose(x, math.nan))
    return levels, is_absent.choose(rate, 0.0)
