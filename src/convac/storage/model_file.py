"""The model file: one safetensors file, with a JSON description in its metadata."""

import json
import math
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as to_bytes
from torch import nn

from convac.data.atomic import StrPath, replacing
from convac.model.convac import ConvAC
from convac.storage.stored_module import Tensors, describe_module, rebuild_module, under
from convac.version import __version__

if TYPE_CHECKING:
    from convac.estimators.base import Estimator

VERSION = 2
_FAULTS = ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RuntimeError


def save(model: "ConvAC | Estimator", path: StrPath) -> None:
    """Write a `ConvAC` or a fitted estimator to a safetensors file, which `load` reads.

    If saving is interrupted, an earlier file of that name stays as it was.
    """
    if isinstance(model, ConvAC):
        modules, described, tensors = [model], dict[str, Any](kind="ConvAC"), Tensors()
    else:
        from convac.storage.stored_estimator import describe_estimator

        modules, described, tensors = describe_estimator(model)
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
    return _rebuilt(path, representation, as_estimator=True).to(device)


def load_answers(path: StrPath) -> Any:
    """Read a file as `load` does, but an estimator as a `Fitted`, which is quick to import."""
    return _rebuilt(path, None, as_estimator=False)


def _rebuilt(path: StrPath, representation: nn.Module | None, as_estimator: bool) -> Any:
    version, text, tensors = _read(path)
    try:
        _refuse_nan(tensors)
        described = json.loads(text)
        modules = [
            rebuild_module(each, under(f"models.{number}.", tensors), representation)
            for number, each in enumerate(described["models"])
        ]
        if described["kind"] == "ConvAC":
            (model,) = modules  # which loads without pandas
            return model
        if as_estimator:
            from convac.storage.stored_estimator import rebuild_estimator

            return rebuild_estimator(described, modules, under("state.", tensors), version)
        from convac.storage.stored_joint import rebuild_fitted

        return rebuild_fitted(described, modules, under("state.", tensors), version)
    except _FAULTS as error:
        reason = str(error) if isinstance(error, ValueError) else f"it is inconsistent: {error!r}"
        raise ValueError(f"Cannot load '{path}': {reason:.300}") from error


def checksum(description: str, tensors: Tensors, version: int = VERSION) -> str:
    """Return the CRC-32 of the description, then of each tensor in the order of their names.

    Since version 2 a tensor's bytes follow its name and shape, as in "state.blend[3, 2]". A tensor
    that a model can do without would otherwise vanish unnoticed if its name were damaged.
    """
    total = zlib.crc32(description.encode())
    for name in sorted(tensors):
        if version > 1:
            total = zlib.crc32(f"{name}{list(tensors[name].shape)}".encode(), total)
        total = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"


def _read(path: StrPath) -> tuple[int, str, Tensors]:
    Path(path).open("rb").close()  # its errors name the file and the cause
    try:
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            if metadata.get("format") != "convac":
                raise ValueError(f"'{path}' is a safetensors file, but not a convac model")
            if (version := metadata.get("version", "")) not in map(str, range(1, VERSION + 1)):
                raise ValueError(
                    f"'{path}' has format version {version!r:.20}, and convac {__version__} "
                    f"reads up to version {VERSION}. For a newer file, upgrade convac"
                )
            # A copy, so that the model does not change if the mapped file does.
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (SafetensorError, RuntimeError) as error:
        raise ValueError(
            f"'{path}' is not a convac model file, or is truncated ({error!s:.100})"
        ) from None
    text = metadata.get("description", "")
    if metadata.get("checksum") != checksum(text, tensors, int(version)):
        raise ValueError(f"'{path}' is damaged: it does not match its checksum. Get a fresh copy")
    return int(version), text, tensors


def _refuse_nan(tensors: Tensors) -> None:
    for name, tensor in tensors.items():
        if tensor.is_floating_point() and not (tensor < math.inf).all():
            raise ValueError(f"the model's {name} holds NaN or infinity, as after a diverged fit")
