"""Take a model file apart, and write one with a valid checksum whatever it holds."""

import json

from safetensors import safe_open
from safetensors.torch import load_file, save_file

from convac.storage.model_file import checksum


def parts(path):
    with safe_open(path, "pt") as file:
        described = json.loads(file.metadata()["description"])
    return described, {name: tensor.clone() for name, tensor in load_file(path).items()}


def write(path, described, tensors, version="2"):
    text = json.dumps(described)
    metadata = {"format": "convac", "version": version, "description": text}
    save_file(tensors, path, metadata | {"checksum": checksum(text, tensors)})
