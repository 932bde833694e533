"""Rebuild a dataclass from JSON, checking each field against its annotation."""

import math
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

Record = TypeVar("Record")


def from_json(cls: type[Record], described: Any) -> Record:
    """Return `cls(**described)`. Fields may be scalars, unions of them, and tuples or lists."""
    annotations = cls.__annotations__
    if not isinstance(described, dict) or described.keys() != annotations.keys():
        raise ValueError(f"this does not describe a {cls.__name__}: {described!r:.80}")
    fields = {}
    for name, annotation in annotations.items():
        value = described[name]
        container: Any = get_origin(annotation)
        if container in (tuple, list) and isinstance(value, list | tuple):
            fits = all(_is(item, get_args(annotation)[0]) for item in value)
            fields[name] = container(value)
        else:
            fits, fields[name] = _is(value, annotation), value
        if not fits:
            raise ValueError(f"{cls.__name__}.{name} cannot be {value!r:.80}")
    return cls(**fields)


def _is(value: object, annotation: Any) -> bool:
    kinds = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    return type(value) in kinds and not (isinstance(value, float) and not math.isfinite(value))
