"""The model file: one safetensors file, with a JSON description in its metadata."""

import dataclasses
import json
import math
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as to_bytes
from torch import Tensor, nn

import convac
from convac.data.atomic import StrPath, replacing
from convac.model.convac import ConvAC
from convac.storage.stored_module import Tensors, describe_module, rebuild_module, under
from convac.structure.geometry import Geometry

if TYPE_CHECKING:
    from convac.estimators.base import Estimator

VERSION = 1
_ESTIMATORS = ("ConvACClassifier", "ConvACDensity", "ConvACImputer")
_OF_THIS_MACHINE = ("device", "checkpoint")
_FAULTS = ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RuntimeError


def save(model: "ConvAC | Estimator", path: StrPath) -> None:
    """Write a `ConvAC` or a fitted estimator. An existing file is replaced whole, or not at all."""
    if isinstance(model, ConvAC):
        modules, described, tensors = [model], dict[str, Any](kind="ConvAC"), Tensors()
    else:
        modules, described, tensors = _describe_estimator(model)
    described["models"] = [describe_module(module) for module in modules]
    for number, module in enumerate(modules):
        tensors |= {f"models.{number}.{name}": each for name, each in module.state_dict().items()}
    tensors = {name: each.detach().cpu().contiguous().clone() for name, each in tensors.items()}
    _refuse_nan(tensors)
    text = json.dumps(described, allow_nan=False)
    metadata = {
        "format": "convac",
        "version": str(VERSION),
        "description": text,
        "checksum": checksum(text, tensors),
    }
    with replacing(path) as scratch:
        scratch.write_bytes(to_bytes(tensors, metadata))


def load(path: StrPath, representation: nn.Module | None = None, device: str = "cpu") -> Any:
    """Read what `save` wrote. No code in the file is run.

    Args:
        path: The model file.
        representation: For a `ConvAC` with a representation module of your own: such a module.
            Its parameters are read from the file.
        device: Where the model should be.
    """
    text, tensors = _read(path)
    try:
        _refuse_nan(tensors)
        described = json.loads(text)
        modules = [
            rebuild_module(each, under(f"models.{number}.", tensors), representation)
            for number, each in enumerate(described["models"])
        ]
        if described["kind"] == "ConvAC":
            (model,) = modules
        else:
            model = _rebuild_estimator(described, modules, under("state.", tensors))
    except _FAULTS as error:
        reason = str(error) if isinstance(error, ValueError) else f"it is inconsistent: {error!r}"
        raise ValueError(f"Cannot load '{path}': {reason:.300}") from error
    return model.to(device)


def checksum(description: str, tensors: Tensors) -> str:
    """Return the CRC-32 of the description, then of each tensor's bytes in the order of names."""
    total = zlib.crc32(description.encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"


def _read(path: StrPath) -> tuple[str, Tensors]:
    Path(path).open("rb").close()  # its errors name the file and the cause
    try:
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            if metadata.get("format") != "convac":
                raise ValueError(f"'{path}' is a safetensors file, but not a convac model")
            if (version := metadata.get("version")) != str(VERSION):
                raise ValueError(
                    f"'{path}' has format version {version!r:.20}, and convac {convac.__version__} "
                    f"reads up to version {VERSION}. For a newer file, upgrade convac"
                )
            # A copy, so that the model does not change if the mapped file does.
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (SafetensorError, RuntimeError) as error:
        raise ValueError(
            f"'{path}' is not a convac model file, or is truncated ({error!s:.100})"
        ) from None
    text = metadata.get("description", "")
    if metadata.get("checksum") != checksum(text, tensors):
        raise ValueError(f"'{path}' is damaged: it does not match its checksum. Get a fresh copy")
    return text, tensors


def _refuse_nan(tensors: Tensors) -> None:
    for name, tensor in tensors.items():
        if tensor.is_floating_point() and not (tensor < math.inf).all():
            raise ValueError(f"the model's {name} holds NaN or infinity, as after a diverged fit")


def _describe_estimator(estimator: Any) -> tuple[list[ConvAC], dict[str, Any], Tensors]:
    kind = type(estimator).__name__
    if kind not in _ESTIMATORS:
        raise TypeError(f"save takes a ConvAC or a convac estimator first, not {estimator!r:.80}")
    if not hasattr(estimator, "models_"):
        raise ValueError(f"this {kind} is not fitted yet: call fit before save")
    facts, tensors = estimator._state()
    options = estimator.get_params(deep=False).items()
    described = {
        "kind": kind,
        "options": {name: _to_json(each) for name, each in options if name not in _OF_THIS_MACHINE},
        "schema": estimator.schema_.to_dict(),
        "history": dataclasses.asdict(estimator.history_),
        "state": facts,
    }
    if hasattr(estimator, "source_"):
        described["source"] = estimator.source_
    return estimator.models_, described, {f"state.{name}": each for name, each in tensors.items()}


def _rebuild_estimator(
    described: dict[str, Any], modules: list[ConvAC], tensors: dict[str, Tensor]
) -> Any:
    # A bare module loads without pandas and scikit-learn.
    from convac.data.schema import schema_from_dict
    from convac.data.schema_json import from_json
    from convac.learning.history import History

    if described["kind"] not in _ESTIMATORS or not modules:
        raise ValueError(f"it holds {len(modules)} networks of a {described['kind']!r:.40}")
    options = {name: _from_json(each) for name, each in described["options"].items()}
    estimator = getattr(convac, described["kind"])(**options)
    estimator._set_schema(schema_from_dict(described["schema"]))
    estimator.models_ = modules
    estimator.history_ = from_json(History, described["history"])
    estimator._restore(described["state"], tensors)
    if "source" in described:
        estimator.source_ = described["source"]
    return estimator


def _to_json(option: Any) -> Any:
    """Spell a constructor's argument in JSON, tagging the types that it lacks."""
    match option:
        case Geometry():
            return {"geometry": option.to_dict()}
        case dict():
            return {"dict": [[_to_json(key), _to_json(value)] for key, value in option.items()]}
        case tuple() | range():
            return {"tuple": [_to_json(each) for each in option]}
        case list():
            return [_to_json(each) for each in option]
        case np.ndarray() | np.generic():
            return option.tolist()
        case np.random.RandomState():
            return None
    return option


def _from_json(option: Any) -> Any:
    match option:
        case {"geometry": described}:
            return Geometry.from_dict(described)
        case {"dict": pairs}:
            return {_from_json(key): _from_json(value) for key, value in pairs}
        case {"tuple": items}:
            return tuple(map(_from_json, items))
        case list():
            return [_from_json(each) for each in option]
    return option
