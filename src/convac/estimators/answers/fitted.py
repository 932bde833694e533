"""What every fitted model has: a `Joint`, and what is known of its training file."""

from typing import Any, Self

import numpy as np
import torch

from convac.data.encodings.encoding import Encoding
from convac.estimators.joint import Joint


class Fitted:
    """The state that all questions are answered from."""

    joint_: Joint
    source_: dict[str, Any]
    random_state: Any = None

    @property
    def schema_(self) -> Encoding:
        """How the data is read: the kind of each column, or the shape and scale of the images."""
        return self._joint.encoding

    @property
    def n_features_in_(self) -> int:
        return int(np.prod(self.schema_.sample_shape))

    def to(self, device: str) -> Self:
        """Move to another device, and return self."""
        (self.joint_.network or torch.nn.ModuleList(self.joint_.models)).to(checked_device(device))
        return self

    @property
    def _joint(self) -> Joint:
        return self.joint_

    def _random(self, random_state: Any) -> np.random.Generator:
        state = self._state(self.random_state if random_state is None else random_state)
        return np.random.default_rng(state.randint(2**31 - 1))

    def _state(self, seed: Any) -> np.random.RandomState:
        return np.random.RandomState(seed)


def checked_device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).splitlines()[0][:100]
        raise ValueError(f"cannot use device {name!r} ({reason}). Try 'cpu'") from None
