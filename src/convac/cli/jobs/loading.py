"""Load a saved estimator, and check that it is of the kind that a command needs."""

from pathlib import Path
from typing import TypeVar

from convac.engine.postponing import postpone_kernels
from convac.estimators.answers.classifying import Classifying
from convac.estimators.answers.describing import Describing
from convac.estimators.answers.explaining import Explaining
from convac.estimators.answers.filling import Filling
from convac.estimators.answers.fitted import Fitted
from convac.estimators.answers.forecasting import Forecasting
from convac.storage.model_file import load, load_answers

_Kind = TypeVar("_Kind", bound=Fitted)


def kind_name(model: Fitted) -> str:
    if isinstance(model, Forecasting):
        return "regressor"
    return "classifier" if isinstance(model, Classifying) else "density model"


def load_fitted(path: Path, device: str | None = None, as_estimator: bool = False) -> Fitted:
    """Load a model. A bare network knows no columns, scales or classes, and is refused."""
    postpone_kernels(not as_estimator)
    if not isinstance(model := load(path) if as_estimator else load_answers(path), Fitted):
        raise ValueError(
            f"'{path}' holds a bare ConvAC network, which says nothing of how to read data.\n"
            "Call it from Python, or make a model with `convac fit`."
        )
    return model if device is None else model.to(device)


def load_density(path: Path, device: str | None, command: str) -> Describing:
    """Load a density model, and refuse any other kind in the name of a command."""
    needed = "a density model: fit one without --target"
    return _checked(load_fitted(path, device), Describing, path, command, needed)


def load_generative(path: Path, device: str | None, command: str) -> Filling:
    """Load a model that can fill and sample. A regressor cannot: it is trained on its target."""
    needed = "a model of all the columns: fit a density model, without --target"
    return _checked(load_fitted(path, device), Filling, path, command, needed)


def load_predictor(path: Path, device: str | None, command: str) -> Explaining:
    """Load a classifier or a regressor."""
    needed = "a classifier or a regressor: fit one with --target"
    return _checked(load_fitted(path, device), Explaining, path, command, needed)


def _checked(model: Fitted, kind: type[_Kind], path: Path, command: str, needed: str) -> _Kind:
    if not isinstance(model, kind):
        raise ValueError(
            f"'{path}' holds a {kind_name(model)}, and `convac {command}` needs {needed}."
        )
    return model
