"""Convolutional arithmetic circuits: describe one, learn what it can model, and train it fast."""

import importlib

import lazy_loader

from convac.structure.drawn import Drawn as _Drawn
from convac.version import __version__ as __version__

# The names in __init__.pyi load on first use, so that `--help` and rank queries never import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
_Drawn._repr_html_ = lambda shown: importlib.import_module("convac.report.notebook").as_html(shown)
