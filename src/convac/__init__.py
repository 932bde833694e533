"""Convolutional arithmetic circuits: describe one, learn what it can model, and train it fast."""

import importlib
from typing import TYPE_CHECKING, Any

from convac.structure.drawn import Drawn as _Drawn
from convac.version import __version__ as __version__

if TYPE_CHECKING:
    from convac import plot as plot
    from convac.data.blobs import make_blobs as make_blobs
    from convac.data.files.tables.table import read_table as read_table
    from convac.estimators.classifier import ConvACClassifier as ConvACClassifier
    from convac.estimators.density import ConvACDensity as ConvACDensity
    from convac.estimators.imputer import ConvACImputer as ConvACImputer
    from convac.learning.blends import train_blend as train_blend
    from convac.learning.em import train_em as train_em
    from convac.learning.geometry import learn_geometry as learn_geometry
    from convac.model.completion import most_probable as most_probable
    from convac.model.convac import ConvAC as ConvAC
    from convac.model.grid_tensor import grid_tensor as grid_tensor
    from convac.model.queries import log_probability as log_probability
    from convac.model.queries import posterior as posterior
    from convac.model.queries import sample as sample
    from convac.report.page import write_report as write_report
    from convac.storage.model_file import load as load
    from convac.storage.model_file import save as save
    from convac.storage.onnx.files import export_onnx as export_onnx
    from convac.structure.architecture import Architecture as Architecture
    from convac.structure.geometry import Geometry as Geometry
    from convac.structure.partition import partition as partition
    from convac.theory.analysis import analyze as analyze
    from convac.theory.correlation.entanglement import entanglement as entanglement
    from convac.theory.correlation.entanglement import region_entanglement as region_entanglement
    from convac.theory.dense.advice import advise as advise
    from convac.theory.dense.gain import dense_gain as dense_gain
    from convac.theory.ranks.cp import cp_rank as cp_rank
    from convac.theory.ranks.separation import separation_rank as separation_rank
    from convac.theory.tensors import coefficient_tensor as coefficient_tensor


# Names load on first use, so that `--help` and rank queries never import torch.
_HOMES = {
    "Architecture": "structure.architecture",
    "ConvAC": "model.convac",
    "ConvACClassifier": "estimators.classifier",
    "ConvACDensity": "estimators.density",
    "ConvACImputer": "estimators.imputer",
    "Geometry": "structure.geometry",
    "advise": "theory.dense.advice",
    "analyze": "theory.analysis",
    "coefficient_tensor": "theory.tensors",
    "cp_rank": "theory.ranks.cp",
    "dense_gain": "theory.dense.gain",
    "entanglement": "theory.correlation.entanglement",
    "export_onnx": "storage.onnx.files",
    "grid_tensor": "model.grid_tensor",
    "learn_geometry": "learning.geometry",
    "load": "storage.model_file",
    "log_probability": "model.queries",
    "make_blobs": "data.blobs",
    "most_probable": "model.completion",
    "partition": "structure.partition",
    "posterior": "model.queries",
    "read_table": "data.files.tables.table",
    "region_entanglement": "theory.correlation.entanglement",
    "sample": "model.queries",
    "save": "storage.model_file",
    "separation_rank": "theory.ranks.separation",
    "train_em": "learning.em",
    "write_report": "report.page",
    "train_blend": "learning.blends",
}
__all__ = list(_HOMES)
_Drawn._repr_html_ = lambda shown: importlib.import_module("convac.report.notebook").as_html(shown)


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("convac.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'convac' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"convac.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*_HOMES, "plot", "__version__"]
