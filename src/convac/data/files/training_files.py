"""From the files that `fit` is given to samples, labels, and what the model must remember."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from convac.data.columns.infer import DECIMAL_MARKS
from convac.data.columns.number_text import Spelling
from convac.data.described import rebuild
from convac.data.encodings.encoding import Samples
from convac.data.files.arrays import Archive, Array, open_array
from convac.data.files.label_files import read_labels
from convac.data.files.labels import Labels, classes_of, labels_in, targets
from convac.data.files.measurements import are_measurements, measurements_in
from convac.data.files.opening import TABLE_KINDS, Clues, ReadingOptions, kind_of
from convac.data.files.tables.table import open_table, positional_name
from convac.data.names import listed

_FEWEST_FOR_AN_INDEX = 20
"""Fewer rows than this may all differ by chance."""

_logger = logging.getLogger(__name__)


@final
@dataclass(frozen=True)
class Source:
    """What a model remembers of its training file, so that later files read the same way."""

    columns: list[str] = field(default_factory=list)
    """All of the table's columns, in order."""
    target: list[str] = field(default_factory=list)
    """The columns, or the array, that held the labels."""
    numbers: list[str] = field(default_factory=list)
    """The columns that held only numbers."""
    ignored: list[str] = field(default_factory=list)
    gap: list[str] = field(default_factory=list)
    not_gap: list[str] = field(default_factory=list)
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    transparent: str | None = None
    resized: bool = False

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Source":
        """Rebuild what a model file holds. A model fitted in Python has little or none of it."""
        source: Source = rebuild(cls, stored)
        return source


@final
@dataclass(frozen=True)
class Roles:
    """What the user says of the training files: which parts are labels, and which are samples."""

    target: str | None = None
    labels: Path | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    shape: tuple[int, ...] | None = None
    """The shape of the image that each row spells out."""
    unlabelled: bool = False
    """Whether to disregard the names of picture folders."""
    task: str | None = None
    """ "classification" or "regression"; None to go by the labels."""

    @property
    def names_classes(self) -> bool:
        """Whether the user says that the labels are classes, whatever they look like."""
        return self.task == "classification" or self.target in self.categorical


@final
@dataclass(frozen=True)
class TrainingData:
    """Samples with their labels, if they have any."""

    X: Samples
    y: Labels | None
    """Floats for a regressor; classes are integers, truth values or text."""
    source: Source
    types: dict[str, str] = field(default_factory=dict)
    """What the user or the file has settled about some columns, as an estimator takes it."""
    weights: Array | None = None


def read_training(path: Path, roles: Roles, reading: ReadingOptions) -> TrainingData:
    """Read all samples. Rows without a label are counted, reported and left out."""
    kind = kind_of(path)
    if kind in TABLE_KINDS:
        samples = _table(path, roles, reading)
    elif roles.ignore or roles.categorical:
        raise ValueError(f"--ignore and --categorical name columns, and '{path}' is no table.")
    else:
        samples = (_pictures if kind == "pictures" else _arrays)(path, roles, reading)
    X, y = samples.X, samples.y
    if roles.shape is not None:
        X = _as_images(X, roles.shape, path)
    if y is None:
        if roles.task:
            raise ValueError(f"--task {roles.task} needs labels. Give --target or --labels.")
        return dataclasses.replace(samples, X=X)
    where = roles.labels or path
    check_label_count(len(y), len(X), where, path)
    if regresses := _is_regression(X, y, roles, f"'{where}'"):
        source = Source() if is_another(roles.labels, path) else samples.source
        spelling = Spelling(reading.decimal or source.decimal, source.separator != ";")
        y = measurements_in(y, spelling, f"'{where}'")
    labelled = ~pd.isna(y)
    if not labelled.any():
        raise ValueError(f"No row of '{where}' has a label. Choose another column with --target.")
    if not labelled.all():
        _logger.info(f"Rows without a label, left out: {len(y) - labelled.sum():,} of {len(y):,}.")
        X, y = X[labelled], y[labelled]
        if samples.weights is not None:
            samples = dataclasses.replace(samples, weights=samples.weights[labelled])
    if not regresses:
        y = classes_of(y, f"'{where}'", kind_of(where) in TABLE_KINDS, roles.names_classes)
    return dataclasses.replace(samples, X=X, y=y)


def _is_regression(X: Samples, y: Labels, roles: Roles, where: str) -> bool:
    if roles.task != "regression":
        return X.ndim == 2 and not roles.names_classes and are_measurements(y, where)
    if roles.names_classes:
        raise ValueError("--task regression needs numbers. Do not give --categorical the target.")
    if X.ndim > 2:
        raise ValueError("--task regression takes the rows of a table, and these are images.")
    return True


def check_label_count(labels: int, samples: int, labels_path: Path, path: Path) -> None:
    """Refuse labels that belong to other samples."""
    if labels != samples:
        raise ValueError(
            f"'{labels_path}' has {labels:,} labels, and '{path}' has {samples:,} samples. "
            "Give the labels that belong to it."
        )


def is_another(labels: Path | None, path: Path) -> bool:
    """Whether labels come from another file than the samples."""
    return labels is not None and labels.resolve() != path.resolve()


def _table(path: Path, roles: Roles, reading: ReadingOptions) -> TrainingData:
    mentioned = {roles.target or "", *roles.ignore, *roles.categorical} - {"last"}
    table = open_table(path, reading, Clues(mentioned=mentioned))
    inside = roles.target is not None and not is_another(roles.labels, path)
    # Labels that come from another file must not be learned from a copy in this one.
    copied = table.match(roles.target or "") if table.header else None
    target = targets(table, roles.target or "") if inside else [copied] if copied else []
    ignored = [table.find(name) for name in roles.ignore]
    categorical = {table.find(name) for name in roles.categorical}
    if inside and target != [roles.target]:
        _logger.info(f"The labels are in {listed(target, most=2)}.")
    names = [name for name in table.names if name in target or name not in ignored]
    frame = table.read(names, categorical.union(target), keep_spelling=roles.shape is None)
    weights = np.array(table.weights) if set(table.weights) - {1} else None
    X = frame.drop(columns=target, errors="ignore")
    if (first := positional_name(0)) in X and _names_rows(X[first], table.header is not None):
        _logger.info("The unnamed first column only numbers or names the rows, and is left out.")
        X, ignored = X.drop(columns=first), [*ignored, first]
    if X.columns.empty:
        raise ValueError(f"'{path}' has no columns to learn from. Is --separator needed?")
    y = labels_in(frame.reindex(columns=target), f"'{path}'") if inside else None
    if roles.labels is not None and not inside:
        y = read_labels(roles.labels, roles.target, reading, table=table)
    used, decimal = table.parser.reading, table.parser.decimal
    source = Source(
        columns=table.names,
        target=target,
        numbers=[*map(str, X.select_dtypes("number"))],
        ignored=ignored,
        gap=[*used.gap],
        not_gap=[*used.not_gap],
        separator=table.separator,
        decimal=decimal,
        sheet=used.sheet,
    )
    mark = next(name for name, each in DECIMAL_MARKS.items() if each == (decimal or "."))
    kinds = dict.fromkeys(table.spelled, mark) | dict.fromkeys(categorical, "category")
    types = {name: kinds[name] for name in X.columns if name in kinds}
    return TrainingData(X, y, source, types, weights)


def _names_rows(column: "pd.Series[Any]", under_header: bool) -> bool:
    """Whether a column is an index, as pandas and R write. In a sorted file it tells the class."""
    if column.dtype.kind == "f" or column.hasnans or len(column) < _FEWEST_FOR_AN_INDEX:
        return False
    if under_header:
        return column.is_unique
    return column.dtype.kind == "i" and column.iloc[0] in (0, 1) and (np.diff(column) == 1).all()


def _arrays(path: Path, roles: Roles, reading: ReadingOptions) -> TrainingData:
    array = open_array(path, reading.split)
    if len(array.shape) < 2:
        raise ValueError(
            f"{array} holds one number a sample, as labels do. Give samples of shape (n, d), "
            "(n, height, width) or (n, height, width, channels)."
        )
    archive = Archive.open(path, reading.split, "train") if array.member else None
    labels = roles.labels or (path if archive and roles.target is not None else None)
    if labels is None and roles.target is not None:
        raise ValueError(f"'{path}' has no columns for --target. Give a file with --labels.")
    if labels is None and archive and archive.has_labels:
        name = archive.labels(None).member
        _logger.info(f"Fitting a density model. For a classifier, add --target {name}.")
    split = (archive and archive.split) or "train"
    y = read_labels(labels, roles.target, reading, split=split) if labels else None
    target = [roles.target] if roles.target is not None else []
    return TrainingData(array.read(), y, Source(target=target))


def _pictures(path: Path, roles: Roles, reading: ReadingOptions) -> TrainingData:
    from convac.data.files.pictures import Pictures

    pictures = Pictures.open(path, reading, "train")
    y = None
    if roles.labels and is_another(roles.labels, path):
        y = read_labels(roles.labels, roles.target, reading, pictures=pictures.names)
    elif any(pictures.folders) and not roles.unlabelled:
        y = np.array(pictures.folders, dtype=object)
    elif roles.target is not None or roles.labels is not None:
        raise ValueError(f"'{path}' has no folder per class. Give a file with --labels.")
    source = Source(transparent=reading.transparent, resized=reading.resize is not None)
    return TrainingData(pictures.read(), y, source)


def _as_images(X: Samples, shape: tuple[int, ...], path: Path) -> Array:
    if isinstance(X, pd.DataFrame) and len(others := X.select_dtypes(exclude="number").columns):
        raise ValueError(f"Column {others[0]!r} of '{path}' holds no pixels. Give it to --ignore.")
    if (values := math.prod(X.shape[1:])) != math.prod(shape):
        raise ValueError(
            f"--shape {'x'.join(map(str, shape))} needs {math.prod(shape):,} values a row, and "
            f"'{path}' has {values:,}."
        )
    if isinstance(X, pd.DataFrame) and X.isna().any(axis=None):
        X = X.astype(float)
    return np.asarray(X).reshape(len(X), *shape)
