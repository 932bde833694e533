"""Store nested dataclasses and tuples of tensors, naming each tensor by its path."""

from dataclasses import fields
from typing import Any, get_args, get_origin

from torch import Tensor

from convac.storage.stored_module import Tensors, under


def tensors_of(record: Any, prefix: str) -> Tensors:
    """Return a record's tensors. Their names start with the prefix, which ends in a dot."""
    if isinstance(record, Tensor):
        return {prefix[:-1]: record}
    if isinstance(record, tuple):
        parts = {str(at): part for at, part in enumerate(record)}
    else:
        parts = {each.name: getattr(record, each.name) for each in fields(record)}
    found = (tensors_of(part, f"{prefix}{name}.") for name, part in parts.items())
    return {name: tensor for own in found for name, tensor in own.items()}


def assembled(kind: Any, tensors: Tensors) -> Any:
    """Undo `tensors_of`, given names without the prefix. A field with none keeps its default."""
    names = {name.partition(".")[0] for name in tensors}
    if get_origin(kind) is tuple:
        item = get_args(kind)[0]
        return tuple(assembled(item, under(f"{at}.", tensors)) for at in range(len(names)))
    parts = {
        each.name: tensors[each.name]
        if each.type is Tensor
        else assembled(each.type, under(f"{each.name}.", tensors))
        for each in fields(kind)
        if each.name in names
    }
    return kind(**parts)
