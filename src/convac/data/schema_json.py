"""Rebuild a dataclass from JSON, checking each field against its annotation."""

import functools
import math
from typing import Any, TypeVar, get_args, get_origin

Record = TypeVar("Record")


def from_json(cls: type[Record], described: Any) -> Record:
    """Return `cls(**described)`. Fields may be scalars, unions of them, and tuples or lists."""
    layout = _layout(cls)  # type: ignore[arg-type]
    if not isinstance(described, dict) or described.keys() != layout.keys():
        raise ValueError(f"this does not describe a {cls.__name__}: {described!r:.80}")
    fields = {}
    for name, (container, kinds) in layout.items():
        value = described[name]
        items = value if container and isinstance(value, list | tuple) else [value]
        fits = bool(container) == (items is value) and kinds.issuperset(map(type, items))
        if not (fits and all(math.isfinite(item) for item in items if type(item) is float)):
            raise ValueError(f"{cls.__name__}.{name} cannot be {value!r:.80}")
        fields[name] = container(value) if container else value
    return cls(**fields)


@functools.cache
def _layout(cls: type) -> dict[str, tuple[Any, set[type]]]:
    """Return each field's container, or None for a scalar, and the types that it may hold."""
    layout = {}
    for name, annotation in cls.__annotations__.items():
        container: Any = get_origin(annotation)
        container = container if container in (tuple, list) else None
        item = get_args(annotation)[0] if container else annotation
        layout[name] = container, set(get_args(item) or [item])
    return layout
