"""What the formats share in writing a copy of a file with some cells changed."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from convac.data.files.tables.table import Chunk

Changes = dict[int, Any]
"""A row's new cells, by their position."""
_Row = TypeVar("_Row")


def with_changes(
    rows: Iterable[tuple[int, _Row]], chunks: Iterable[Chunk], *first: tuple[int, Changes]
) -> Iterator[tuple[_Row, Changes]]:
    """Give each of a file's numbered rows its changes: the `first` ones, then the chunks'."""
    changes = itertools.chain(first, itertools.chain.from_iterable(map(_changes, chunks)))
    due, cells = next(changes, (-1, {}))
    for number, row in rows:
        yield row, cells if number == due else {}
        if number == due:
            due, cells = next(changes, (-1, {}))


def _changes(chunk: Chunk) -> list[tuple[int, Changes]]:
    found: dict[int, Changes] = defaultdict(dict)
    for place, mask in sorted(chunk.changed.items()):
        cells = chunk.columns[place].filter(mask).to_pylist()
        for number, cell in zip(chunk.rows[mask].tolist(), cells, strict=True):
            found[number][place] = cell
    return sorted(found.items())
