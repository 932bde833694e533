"""The figures. Each is one call that takes an `ax`, or makes a figure, and returns its axes."""

from convac.report.correlation import entanglement, mutual_information, spectrum
from convac.report.diagram import tensor_network
from convac.report.expressiveness import dense_gain, partition, ranks
from convac.report.images import completions, samples
from convac.report.networks import architecture, geometry
from convac.report.questions import distribution, explanation, next_measurement, surprise
from convac.report.regression import predictions
from convac.report.results import calibration, missing, training

__all__ = [
    "architecture",
    "calibration",
    "completions",
    "dense_gain",
    "distribution",
    "entanglement",
    "explanation",
    "geometry",
    "missing",
    "mutual_information",
    "next_measurement",
    "partition",
    "predictions",
    "ranks",
    "samples",
    "spectrum",
    "surprise",
    "tensor_network",
    "training",
]
