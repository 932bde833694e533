"""Keep the state of a long fit in a file, so that it can resume after a kill."""

import hashlib
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, final

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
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


def _digest(tensors: Mapping[str, Tensor], saved: object) -> str:
    return fingerprint(json.dumps(saved), *(tensors[name] for name in sorted(tensors)))


@final
class Checkpoint:
    """A file of tensors and JSON facts that belongs to one fit, known by its fingerprint."""

    def __init__(self, path: StrPath, fingerprint: str) -> None:
        check_output(path)
        self.path = Path(path)
        self.fingerprint = fingerprint

    def save(self, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
        """Write the file. If that fails, as on a full disk, warn: the fit can go on without it."""
        saved = {"fingerprint": self.fingerprint, "facts": facts}
        on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        described = json.dumps([_digest(on_cpu, saved), saved, _KEY]).encode()
        on_cpu[_KEY] = torch.frombuffer(bytearray(described), dtype=torch.uint8)
        try:
            with replacing(self.path) as scratch:
                save_file(on_cpu, scratch)
        except (OSError, SafetensorError) as error:
            warnings.warn(f"going on without saving '{self.path}': {error}", stacklevel=1)

    def load(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        """Return what was saved, or None if there is no file yet or it is damaged."""
        if not self.path.exists():
            return None
        data, fault = self.path.read_bytes(), "is not a checkpoint"
        try:
            tensors = load(data)
            digest, saved, _ = json.loads(tensors.pop(_KEY).numpy().tobytes())
            if digest != _digest(tensors, saved):
                raise ValueError("the contents do not match their digest")
            if saved["fingerprint"] == self.fingerprint:
                return tensors, saved["facts"]
            fault = "is the checkpoint of a fit with other data, settings or random_state"
        except (SafetensorError, TypeError, KeyError, ValueError):
            # The key is in the header and again at the end, so one lost block leaves it.
            is_ours = (b"\0" in data and _KEY.encode() in data) or not data.strip(b"\0")
            if is_ours and self.path.is_file():
                warnings.warn(f"'{self.path}' is damaged, so the fit starts afresh", stacklevel=1)
                return None
        raise ValueError(f"'{self.path}' {fault}. Delete it, or name another checkpoint")

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
