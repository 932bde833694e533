# The public names. `lazy_loader` reads this file at run time, and needs relative imports.
from . import plot as plot
from .data.blobs import make_blobs as make_blobs
from .data.files.tables.table import read_table as read_table
from .estimators.classifier import ConvACClassifier as ConvACClassifier
from .estimators.density import ConvACDensity as ConvACDensity
from .estimators.imputer import ConvACImputer as ConvACImputer
from .learning.blends import train_blend as train_blend
from .learning.em import train_em as train_em
from .learning.geometry import learn_geometry as learn_geometry
from .learning.recipe import Recipe as Recipe
from .learning.training import train as train
from .model.completion import most_probable as most_probable
from .model.convac import ConvAC as ConvAC
from .model.grid_tensor import grid_tensor as grid_tensor
from .model.queries import log_probability as log_probability
from .model.queries import posterior as posterior
from .model.queries import sample as sample
from .report.page import write_report as write_report
from .storage.model_file import load as load
from .storage.model_file import save as save
from .storage.onnx.files import export_onnx as export_onnx
from .structure.architecture import Architecture as Architecture
from .structure.geometry import Geometry as Geometry
from .structure.partition import partition as partition
from .theory.analysis import analyze as analyze
from .theory.correlation.entanglement import entanglement as entanglement
from .theory.correlation.entanglement import region_entanglement as region_entanglement
from .theory.dense.advice import advise as advise
from .theory.dense.gain import dense_gain as dense_gain
from .theory.ranks.cp import cp_rank as cp_rank
from .theory.ranks.separation import separation_rank as separation_rank
from .theory.tensors import coefficient_tensor as coefficient_tensor

__version__: str
