"""A file opened for a fitted model, and read a batch at a time."""

import dataclasses
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import final

import numpy as np

from convac.data.columns.categories import Categories
from convac.data.columns.dtypes import is_textual
from convac.data.columns.number_text import GAPS
from convac.data.encodings.encoding import Encoding, Samples
from convac.data.encodings.image import ImageEncoding
from convac.data.encodings.table import TableEncoding
from convac.data.files.arrays import Archive, StoredArray, open_array
from convac.data.files.label_files import read_labels
from convac.data.files.labels import Labels, labels_in, targets
from convac.data.files.opening import TABLE_KINDS, Clues, ReadingOptions, kind_of
from convac.data.files.tables.table import Chunk, TableFile, frame_of, open_table, positional_name
from convac.data.files.training_files import Source, check_label_count, is_another
from convac.data.names import find_columns, listed


@final
@dataclass(frozen=True)
class Request:
    """A file, and what the user says of it."""

    path: Path
    reading: ReadingOptions = dataclasses.field(default_factory=ReadingOptions)
    allow_missing_columns: bool = False
    carried: Sequence[str] = ()
    """Columns to copy to the output."""
    labels: Path | None = None
    target: str | None = None
    optional: Collection[str] = ()
    """Columns of the model that the file need not have."""


@final
@dataclass(frozen=True)
class Batch:
    """Some samples, as an estimator takes them."""

    X: Samples
    labels: Labels | None = None
    chunk: Chunk | None = None
    """The same rows of a table, as they were typed."""


@final
@dataclass(frozen=True)
class OpenedSamples:
    """A file's samples. `batches` can be gone through once."""

    batches: Iterator[Batch]
    labelled: bool
    count: int | None = None
    names: list[str] | None = None
    """The file of each picture."""
    unscaled: Collection[str] = ()
    """Those read so far whose values have no fixed range."""
    array: StoredArray | None = None
    table: TableFile | None = None
    columns: dict[str, str | None] = dataclasses.field(default_factory=dict)
    """The table's name for each column of `X`; None for one that it lacks."""


def open_samples(
    request: Request,
    encoding: Encoding,
    source: Source,
    labelled: bool = False,
    every_column: bool = False,
) -> OpenedSamples:
    """Open a file for the model with this encoding.

    With `labelled`, batches carry labels if any can be found. With `every_column`, they also
    hold the columns that the model knows but does not need.
    """
    kind = kind_of(request.path)
    if kind in TABLE_KINDS:
        return _table_input(request, encoding, source, labelled, every_column)
    if request.carried:
        raise ValueError(f"--id names a column, and '{request.path}' is no table.")
    if kind == "pictures":
        return _picture_input(request, encoding, source, labelled)
    return _array_input(request, encoding, source, labelled)


def _array_input(
    request: Request, encoding: Encoding, source: Source, labelled: bool
) -> OpenedSamples:
    array = open_array(request.path, request.reading.split, "test")
    shape = encoding.sample_shape
    lone = array.shape == shape  # saved without a batch axis
    if not lone and math.prod(array.shape[1:]) != math.prod(shape):
        raise ValueError(
            f"{array} has samples of shape {array.shape[1:]}; the model takes {shape}."
        )
    chunks = iter([array.read()[None]]) if lone else array.chunks()
    archive = Archive.open(request.path, request.reading.split, "test") if array.member else None
    split, labels = (archive and archive.split) or "test", None
    target = request.target or next(iter(source.target), None)
    if labelled and request.labels is not None:
        named = request.target if is_another(request.labels, request.path) else target
        labels = read_labels(request.labels, named, request.reading, split=split)
    elif labelled and archive and (target or archive.has_labels):
        labels = read_labels(request.path, target, request.reading, split=split)
    batches = _with_labels(map(Batch, chunks), labels, request)
    return OpenedSamples(batches, labels is not None, 1 if lone else array.shape[0], array=array)


def _picture_input(
    request: Request, encoding: Encoding, source: Source, labelled: bool
) -> OpenedSamples:
    from convac.data.files.pictures import Pictures

    if not isinstance(encoding, ImageEncoding):
        raise ValueError(f"'{request.path}' holds pictures, and the model takes a table's rows.")
    reading = dataclasses.replace(
        request.reading,
        transparent=request.reading.transparent or source.transparent,
        resize=request.reading.resize or (encoding.cell_shape if source.resized else None),
    )
    pictures = Pictures.open(request.path, reading, "test")
    names, labels = pictures.names, None
    if labelled and request.labels and is_another(request.labels, request.path):
        labels = read_labels(request.labels, request.target, request.reading, pictures=names)
    elif labelled and any(pictures.folders):
        labels = np.array(pictures.folders, dtype=object)
    batches = _with_labels(
        map(Batch, pictures.chunks(encoding.cell_shape, encoding.shape[2])), labels, request
    )
    return OpenedSamples(batches, labels is not None, len(names), names, pictures.unscaled)


def _with_labels(
    batches: Iterator[Batch], labels: Labels | None, request: Request
) -> Iterator[Batch]:
    if labels is None:
        yield from batches
        return
    count = 0
    for batch in batches:
        count += len(batch.X)
        if count <= len(labels):
            yield dataclasses.replace(batch, labels=labels[count - len(batch.X) : count])
    check_label_count(len(labels), count, request.labels or request.path, request.path)


def _table_input(
    request: Request, encoding: Encoding, source: Source, labelled: bool, every_column: bool
) -> OpenedSamples:
    fitted = encoding.columns if isinstance(encoding, TableEncoding) else ()
    named = isinstance(encoding, TableEncoding) and bool(encoding.labels)
    known = needed = [n for n in source.columns if n not in (*source.target, *source.ignored)]
    if isinstance(encoding, TableEncoding) and named:
        known, needed = encoding.names, encoding.needed
    categories = {each for c in fitted if isinstance(c, Categories) for each in c.categories}
    table = _opened(request, source, known, GAPS & categories)
    elsewhere = is_another(request.labels, request.path)
    target = _target(table, request, source) if labelled and not elsewhere else []
    if known:
        columns = _matched(table, known if every_column else needed, needed, known, request)
    else:
        columns = _by_position(table, encoding, {*target, *map(table.find, request.carried)})
    # A model reads the strings of a typed file itself, if it was trained on such text.
    pairs = zip(known or columns, fitted, strict=False)
    typed = [(name, c.dtype) for name, c in pairs if c.kind == "number"]
    numbers = {name for name, dtype in typed if table.separator or not is_textual(dtype)}
    numbers |= {*source.numbers, *(() if fitted else columns)}

    def batch(chunk: Chunk) -> Batch:
        supplied = ((name, found) for name, found in columns.items() if found)
        X = frame_of({name: table.values(chunk, at, name in numbers) for name, at in supplied})
        labels = None
        if target:
            cells = frame_of({name: table.values(chunk, name, False) for name in target})
            labels = labels_in(cells, f"'{table.path}'")
        if named:
            return Batch(X, labels, chunk)
        kind = float if len(numbers & columns.keys()) == len(columns) else None
        values = X.reindex(columns=[*columns]).to_numpy(kind, na_value=np.nan)
        return Batch(values.reshape(len(X), *encoding.sample_shape), labels, chunk)

    labels = None
    if labelled and request.labels and elsewhere:
        labels = read_labels(request.labels, request.target, request.reading, table=table)
    batches = _with_labels(map(batch, table.chunks), labels, request)
    labelled = bool(target) or labels is not None
    return OpenedSamples(batches, labelled, table.count, table=table, columns=columns)


def _opened(
    request: Request, source: Source, known: list[str], values: Collection[str]
) -> TableFile:
    """Open the table as the training file was. The model's `values` are no marks of a gap."""
    given, trained = request.reading, source.columns or known
    not_gap = [*{*source.not_gap, *values}.difference(given.gap), *given.not_gap]
    reading = dataclasses.replace(given, gap=[*source.gap, *given.gap], not_gap=not_gap)
    clues = Clues(trained, source.separator, source.decimal, source.sheet)
    table = open_table(request.path, reading, clues)
    if table.header is not None or not known:
        return table
    if reading.header is None and trained != list(map(positional_name, range(len(trained)))):
        raise ValueError(
            f"'{table.path}' has no header with the model's columns, {listed(known, most=4)}.\n"
            "Add one, or give --no-header if its columns are in the order of the training file."
        )
    for names in (trained, [name for name in trained if name not in source.target], known):
        if len(names) == len(table.names):
            return dataclasses.replace(table, names=names)
    raise ValueError(
        f"'{table.path}' has no header and {len(table.names):,} columns, where the training file "
        f"had {len(trained):,}. Give it the same columns, or a header."
    )


def _target(table: TableFile, request: Request, source: Source) -> list[str]:
    if request.target is not None:
        return targets(table, request.target)
    places = find_columns(source.target, table.names, source.columns)
    return [] if -1 in places else [table.names[place] for place in places]


def _matched(
    table: TableFile, wanted: list[str], needed: list[str], known: list[str], request: Request
) -> dict[str, str | None]:
    places = dict(zip(wanted, find_columns(wanted, table.names, known), strict=True))
    if absent := [name for name in needed if places[name] < 0]:
        if len(absent) == len(needed):
            raise ValueError(
                f"'{table.path}' has none of the model's columns, {listed(needed, most=5)}.\n"
                f"It has {listed(table.names, most=5)}."
            )
        lacking = [name for name in absent if name not in request.optional]
        if lacking and not request.allow_missing_columns:
            raise ValueError(
                f"'{table.path}' lacks {listed(lacking)}, which the model needs.\n"
                "Add what it lacks, or give --allow-missing-columns to treat that as missing."
            )
    columns = {name: table.names[place] for name, place in places.items() if place >= 0}
    return {name: columns.get(name) for name in wanted if name in columns or name in absent}


def _by_position(table: TableFile, encoding: Encoding, left_out: set[str]) -> dict[str, str | None]:
    """Match a table to a model that was fitted on an array, and so knows no names."""
    names = [name for name in table.names if name not in left_out]
    if len(set(names)) != (size := math.prod(encoding.sample_shape)) or len(names) != size:
        raise ValueError(
            f"The model takes {size:,} values a row, by position, and '{table.path}' has "
            f"{len(set(names)):,} columns. Name any others with --id or --target."
        )
    return {name: name for name in names}
