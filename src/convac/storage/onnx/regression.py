"""A regressor's mean and standard deviation, as ONNX nodes."""

import numpy as np

from convac.estimators.conditional import NODE_WEIGHTS, NODES
from convac.estimators.shallow.members import Shallow
from convac.estimators.target import LEAST_FOREST_VARIANCE, LEAST_VARIANCE, Target
from convac.storage.onnx.algebras import Logs
from convac.storage.onnx.graph import Symbol, concatenate
from convac.storage.onnx.inputs import GraphInput
from convac.storage.onnx.shallow import components, expectations, interpolated


def target_moments(target: Target, shallow: Shallow, given: GraphInput) -> tuple[Symbol, Symbol]:
    """Return what `target.given(shallow, readings).moments()` does, each as (batch,)."""
    weights, means, deviations = _bells(target, shallow, given)
    z = (means.unsqueeze(2) + deviations.unsqueeze(2) * NODES).op("Flatten")
    points = interpolated(z, target.scale.images, target.scale.knots)[0]
    shares = (weights.unsqueeze(2) * NODE_WEIGHTS).op("Flatten")
    mean, unit = (shares * points).reduce("Sum", 1), np.abs(target.column.bounds).max() or 1.0
    offsets = (points - mean.unsqueeze(1)) / unit  # keeps squares finite
    deviation = (shares * offsets * offsets).reduce("Sum", 1).op("Sqrt") * unit
    return mean.clip(*target.column.reach), deviation


def _bells(target: Target, shallow: Shallow, given: GraphInput) -> list[Symbol]:
    """Return the calibrated weights, means and deviations on the target's scale: (batch, bells)."""
    seen = (~given.values.op("IsNaN")).cast().reduce("Sum", 1, keep=True)
    log_seen = ((seen + 1.0) / (given.description["shape"][1] + 1.0)).op("Log")
    spread, forest_spread, odds = (
        (log_seen * b + a).op("Exp") for a, b in target.calibration.tolist()
    )

    members = [components(each, given) for each in shallow.gaussians]
    weights = concatenate([Logs(each.logs).shares(1) for each in members], 1) / float(len(members))
    means = concatenate([each.means for each in members], 1)
    variances = concatenate([each.variances for each in members], 1) + LEAST_VARIANCE
    centre = (weights * means).reduce("Sum", 1, keep=True)
    means, deviations = (means - centre) * spread + centre, variances.op("Sqrt") * spread
    if not shallow.forests:
        return [weights, means, deviations]

    moments = expectations(shallow.forests[0], given.values)
    mean, square = moments.slice(1, 0, 1), moments.slice(1, 1, 2)
    deviation = (square - mean * mean).op("Max", LEAST_FOREST_VARIANCE).op("Sqrt")
    return [
        concatenate([weights, odds], 1) / (odds + 1.0),
        concatenate([means, mean], 1),
        concatenate([deviations, deviation * forest_spread], 1),
    ]
