"""Describe values and dataclasses in JSON's types, and rebuild them from untrusted JSON."""

import dataclasses
import math
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, get_args, get_origin

import numpy as np
import pandas as pd

from convac.structure.geometry import Geometry

_READERS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (float, Decimal, pd.Timestamp, pd.Timedelta)},
    **{kind.__name__: kind.fromisoformat for kind in (date, datetime, time)},
    "timedelta": lambda text: timedelta(seconds=pd.Timedelta(text).total_seconds()),
    "Interval": lambda parts: pd.Interval(*parts),
    "Period": lambda parts: pd.Period(*parts),
    "geometry": Geometry.from_dict,
    "tuple": tuple,
    "dict": dict,
}


def tagged(value: Any) -> Any:
    """Spell a value in JSON, as {type: spelling} if JSON lacks its type; failing that, as text."""
    match value:
        case np.ndarray() | np.generic():
            return tagged(value.tolist())
        case None | str() | int() | float() if not isinstance(value, float) or math.isfinite(value):
            return value
        case list():
            return [tagged(each) for each in value]
        case tuple() | range():
            return {"tuple": tagged(list(value))}
        case dict():
            return {"dict": tagged([list(pair) for pair in value.items()])}
        case Geometry():
            return {"geometry": value.to_dict()}
        case pd.Interval():
            return {"Interval": tagged([value.left, value.right, value.closed])}
        case pd.Period():
            return {"Period": [str(value.start_time), value.freqstr]}
        case float() | Decimal() | date() | time() | timedelta():
            return {type(value).__name__: str(value)}
    return str(value)


def untagged(described: Any) -> Any:
    """Return the value that `tagged` spelled."""
    if not isinstance(described, dict):
        return [untagged(each) for each in described] if isinstance(described, list) else described
    ((name, spelled),) = described.items()
    return _READERS[name](untagged(spelled) if isinstance(spelled, list) else spelled)


def describe(record: Any) -> Any:
    """Spell a dataclass as a dict of its fields and its "type". Its tuples become lists."""
    if not dataclasses.is_dataclass(record):
        return tagged(record)
    described: dict[str, Any] = {"type": type(record).__name__}
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        is_tuple = isinstance(value, tuple)
        described[field.name] = [*map(describe, value)] if is_tuple else describe(value)
    return described


def rebuild(annotation: Any, described: Any) -> Any:
    """Return what `describe` spelled, having checked it against a type annotation."""
    if annotation is Any:
        return untagged(described)
    if (container := get_origin(annotation)) in (tuple, list) and isinstance(described, list):
        item = get_args(annotation)[0]
        return container(rebuild(item, each) for each in described)
    kinds = () if container in (tuple, list) else get_args(annotation) or (annotation,)
    if isinstance(described, dict):
        for kind in (each for base in kinds for each in (base, *base.__subclasses__())):
            if described.get("type", "") in ("", kind.__name__) and dataclasses.is_dataclass(kind):
                fields = (field for field in dataclasses.fields(kind) if field.name in described)
                return kind(**{f.name: rebuild(f.type, described[f.name]) for f in fields})  # type: ignore[operator]
    elif type(described) in kinds and (type(described) is not float or math.isfinite(described)):
        return described
    raise ValueError(f"{described!r:.80} is not of the type {annotation}")
