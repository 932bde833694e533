"""The built-in families by name, and the representation that a `ConvAC`'s arguments describe."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from convac.model.features import exponentials, modules, powers, wavelet
from convac.model.features.categorical import Categorical
from convac.model.features.covariance import Covariance
from convac.model.features.family import FeatureLayout, Representation
from convac.model.features.gaussian import Gaussian
from convac.model.features.mixed import Mixed, parts_of
from convac.model.features.one_hot import OneHot
from convac.model.patches import Patches
from convac.structure.checks import one_of

REPRESENTATIONS: dict[str, Callable[[FeatureLayout, torch.Generator | None], Representation]] = {
    "gaussian": Gaussian,
    "covariance": Covariance,
    "shared-covariance": partial(Covariance, shared=True),
    "categorical": Categorical,
    "one-hot": OneHot,
    "exponential": exponentials.Exponential,
    "laplace": exponentials.Laplace,
    "radial": exponentials.Radial,
    "wavelet": wavelet.Wavelet,
    "sine-cosine": powers.SineCosine,
    "linear": powers.Linear,
    "learned": modules.Learned,
}


def make_representation(
    choice: str | list[str] | nn.Module,
    patches: Patches,
    layout: FeatureLayout,
    generator: torch.Generator | None,
) -> Representation:
    """Build the features from a family's name, a name for each leaf, or the user's module."""
    if not isinstance(choice, list) and not patches.groups:
        return _family(choice, layout, generator)
    parts = parts_of(choice, patches, layout)
    return Mixed(layout, patches, parts, [_family(name, own, generator) for name, own, _ in parts])


def _family(name: Any, layout: FeatureLayout, generator: torch.Generator | None) -> Representation:
    if isinstance(name, nn.Module):
        return modules.Custom(layout, name)
    one_of("representation", name, list(REPRESENTATIONS))
    return REPRESENTATIONS[name](layout, generator)
