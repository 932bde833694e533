"""Users' names for columns and values: when two are the same, and how messages quote them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from convac.structure.partition import NAMES

VERSION_NUMBER = re.compile(r"\d+\.\d*[1-9]0*")
"""A decimal that may be a version, in which case 1.1 and 1.10 are different values."""


def fold(text: str) -> str:
    """Return what is left of a value when letter case, spacing and Unicode form do not count.

    >>> fold("  Never   MARRIED ")
    'never married'
    """
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def fold_name(name: str) -> str:
    """Like `fold`, for a column's name: `_`, `-` and `.` count as spaces.

    >>> fold_name("Body Mass") == fold_name("body_mass")
    True
    """
    return fold(re.sub(r"(?<=\w)[_.-]+(?=\w)", " ", name))


def category_key(cell: object) -> str:
    """Return what all spellings of one category or class have in common; "" for a blank.

    >>> [category_key(cell) for cell in (2007, "2007.0", " Gentoo", ">50K.", True, "TRUE")]
    ['2007', '2007', 'gentoo', '>50k', '1', '1']
    """
    text = fold(str(cell))
    if re.fullmatch(r"-?\d+\.\d*", text):
        text = text.rstrip("0")
    return {"true": "1", "false": "0"}.get(text, text.removesuffix(".") or text)


def is_meant_literally(cell: object) -> bool:
    """Whether a cell's spelling is its meaning: genotypes Aa and AA, or versions 1.1 and 1.10."""
    text = cell.strip() if isinstance(cell, str) else ""
    return 0 < len(text) <= 2 or bool(VERSION_NUMBER.fullmatch(text))


def find_columns(wanted: list[str], given: list[Any], known: Iterable[str] = ()) -> list[int]:
    """Return the position of each wanted name among the given ones, or -1.

    Case and spacing count only where they tell names apart, those in `known` included.
    """
    exact: dict[str, list[int]] = defaultdict(list)
    for at, name in enumerate(given):
        exact[str(name)].append(at)
    loose: dict[str, list[int]] = defaultdict(list)
    if not all(name in exact for name in wanted):
        for name in exact.keys() - set(known):
            loose[fold_name(name)] += exact[name]
    found = [exact.get(name) or loose.pop(fold_name(name), [-1]) for name in wanted]
    for name, positions in zip(wanted, found, strict=True):
        if len(positions) > 1:
            raise ValueError(f"{len(positions)} columns could be {name!r}. Rename or drop one")
    return [positions[0] for positions in found]


def named_columns(part: Any, columns: Iterable[Any]) -> list[int] | None:
    """Return the positions of the columns that one side of a partition names, if it does so.

    >>> named_columns({"b"}, "abc"), named_columns("left-right", "abc"), named_columns([1], "abc")
    ([1], None, None)
    """
    given = list(columns)
    if (
        isinstance(part, str)
        and (part in (*NAMES, "center") or Path(part).is_file())
        and part not in given
    ):
        return None
    is_list = isinstance(part, Collection) and getattr(part, "ndim", 1) == 1
    wanted = [part] if isinstance(part, str) else list(part) if is_list else []
    if not any(isinstance(name, str) for name in wanted):
        return None
    wanted = list(dict.fromkeys(map(str, wanted)))
    if -1 in (found := find_columns(wanted, given)):
        raise ValueError(
            f"{wanted[found.index(-1)]!r:.60} is not a column. The table has {listed(given)}"
        )
    return found


def listed(names: Sequence[object], most: int = 12) -> str:
    """Quote some names for a message.

    >>> listed(["a", "b", "c"], most=2)
    "'a', 'b' and 1 more"
    """
    shown = ", ".join(repr(str(name)[:60]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
