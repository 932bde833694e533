"""Keep the state of a long fit in a file, so that it can resume after a kill."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, final

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from convac.data.atomic import StrPath, check_output, replacing

_KEY = "convac checkpoint"


def fingerprint(*parts: object) -> str:
    """Return a digest of arrays, tensors and settings (by their `repr`)."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            part = part.detach().cpu().numpy()
        if isinstance(part, np.ndarray):
            digest.update(np.ascontiguousarray(part).data)
            part = part.shape
        digest.update(repr(part).encode())
    return digest.hexdigest()


@final
class Checkpoint:
    """A file of tensors and JSON facts that belongs to one fit, known by its fingerprint."""

    def __init__(self, path: StrPath, fingerprint: str) -> None:
        check_output(path)
        self.path = Path(path)
        self.fingerprint = fingerprint

    def save(self, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
        described = json.dumps({"fingerprint": self.fingerprint, "facts": facts})
        on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        with replacing(self.path) as scratch:
            save_file(on_cpu, scratch, metadata={_KEY: described})

    def load(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        """Return what was saved, or None if there is no file yet."""
        if not self.path.exists():
            return None
        try:
            with safe_open(self.path, "pt") as file:
                described = json.loads(file.metadata()[_KEY])
                if described["fingerprint"] == self.fingerprint:
                    names = file.keys()
                    return {name: file.get_tensor(name).clone() for name in names}, described[
                        "facts"
                    ]
            fault = "is the checkpoint of a fit with other data, settings or random_state"
        except (SafetensorError, TypeError, KeyError, ValueError):
            fault = "is not a whole checkpoint"
        raise ValueError(f"'{self.path}' {fault}. Delete it, or name another checkpoint")

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
