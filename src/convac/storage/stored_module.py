"""Describe a `ConvAC` in JSON, and rebuild it from an untrusted description and tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from convac.model.convac import ConvAC
from convac.model.features.family import FeatureLayout
from convac.model.features.mixed import parts_of
from convac.model.patches import Patches
from convac.structure.architecture import Architecture
from convac.structure.checks import integer

Tensors = dict[str, Tensor]
_UNSTORED_VALUES = 2**25
"""How large a representation may be beyond the file's own numbers; one-hot stores none."""


def describe_module(model: ConvAC) -> dict[str, Any]:
    """Return what `rebuild_module` needs besides the module's `state_dict`."""
    _refuse_undefined(model)
    layout = model.representation.layout
    return {
        "architecture": model.architecture.to_dict(),
        "representation": model.representation_name,
        "weights": model.weight_kind,
        "patch": model.patches.groups or list(model.patches.patch),
        "channels": model.patches.channels,
        "levels": np.asarray(layout.levels).tolist(),
        "share_representation": bool(layout.shared),
    }


def rebuild_module(described: dict[str, Any], tensors: Tensors, custom: nn.Module | None) -> ConvAC:
    """Build the module, having checked that the file is as large as it claims."""
    options = dict(described)
    architecture = Architecture.from_dict(options.pop("architecture"))
    if options["representation"] == "custom" and custom is None:
        raise ValueError(
            "the model has its own representation: pass load(path, representation=...)"
        )
    if options["representation"] != "custom" and custom is not None:
        raise ValueError("the model has a built-in representation: leave out representation=")
    weight = tensors["weight"]
    if weight.shape != (architecture.plan.weight_count,) or not weight.is_floating_point():
        raise ValueError(
            f"its architecture has {architecture.plan.weight_count:,} weights, but it holds "
            f"{weight.dtype} of shape {tuple(weight.shape)}"
        )
    if custom is None:
        stored = sum(tensor.numel() for tensor in tensors.values())
        size = _representation_size(architecture, options)
        integer("the size of its representation", size, most=stored + _UNSTORED_VALUES)
    else:
        options["representation"] = custom
    model = ConvAC(architecture, **options, generator=torch.Generator()).to(weight.dtype)
    for name, own in model.state_dict().items():
        if name in tensors and tensors[name].is_floating_point() != own.is_floating_point():
            raise ValueError(f"its {name} cannot be of type {tensors[name].dtype}")
    model.load_state_dict(tensors)
    _refuse_undefined(model)
    return model


def under(prefix: str, tensors: Tensors) -> Tensors:
    """Return the tensors whose names have a prefix, without it."""
    return {name[len(prefix) :]: each for name, each in tensors.items() if name.startswith(prefix)}


def _representation_size(architecture: Architecture, options: dict[str, Any]) -> int:
    """Return how many numbers the features would take, without making them."""
    patches = Patches(architecture.geometry.shape, options["patch"], options["channels"])
    sizes = architecture.geometry.patch_count, patches.size, architecture.features
    layout = FeatureLayout(*sizes, options["share_representation"], options["levels"])
    total = 0
    for name, own, _ in parts_of(options["representation"], patches, layout):
        levels = own.levels_by_leaf().clip(min=1)
        is_shared, most = own.shared, int(levels.max())
        if name == "one-hot":
            is_shared, most = levels.min() == most, 1
        matrices = {"covariance": own.features, "shared-covariance": 1}.get(name, 0)
        per_value = most * own.features + matrices * own.size
        total += (1 if is_shared else own.leaves) * own.size * per_value
    return total


def _refuse_undefined(model: ConvAC) -> None:
    """A logit of -inf is a weight of zero, unless a whole row has it. Elsewhere it is a fault."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and tensor.isneginf().any():
            if name == "weight":
                is_defined = bool(model.weights().isfinite().all())
            else:
                is_defined = name.startswith("representation.module.") or (
                    name.endswith(".logits") and bool(tensor.amax(2).isfinite().all())
                )
            if not is_defined:
                raise ValueError(f"the model's {name} holds -inf, which leaves it undefined")
