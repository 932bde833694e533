"""Labels from a file of their own, lined up with their samples."""

import dataclasses
import logging
from pathlib import Path, PurePosixPath

import pandas as pd
import pyarrow as pa

from convac.data.files.arrays import Archive, StoredArray
from convac.data.files.labels import Labels, labels_in, targets
from convac.data.files.opening import TABLE_KINDS, Reading, kind_of
from convac.data.files.tables.layout import Clues, positional_name
from convac.data.files.tables.table import Table, open_table
from convac.data.names import listed

_log = logging.getLogger(__name__)


def read_labels(
    path: Path,
    target: str | None,
    reading: Reading,
    *,
    split: str = "train",
    pictures: list[str] | None = None,
    table: Table | None = None,
) -> Labels:
    """Read a label for each sample: in the file's order, unless its rows say whose they are.

    Args:
        path: The file of labels.
        target: Their column or array, if there are several.
        reading: How the samples are read.
        split: The split of an NPZ file.
        pictures: The samples' files, if they are pictures. A column may name them.
        table: The samples, if they are a table. Both files may have a column of IDs.
    """
    if (kind := kind_of(path)) not in TABLE_KINDS:
        return _from_array(path, kind, target, split)
    header = None if table else reading.header  # only one of the files can be meant
    options = Reading(
        header=header, encoding=reading.encoding, gap=reading.gap, not_gap=reading.not_gap
    )
    spellings = _spellings(pictures or [])
    if pictures and header is None:
        first = open_table(path, dataclasses.replace(options, header=True)).names
        if len(first) > 1:
            is_data = any(set(first).intersection(spelled) for spelled in spellings)
            options = dataclasses.replace(options, header=not is_data)
    own = open_table(
        path, options, Clues(mentioned=[target or "", *(table.names if table else ())])
    )
    columns = own.read(own.names, categorical=own.names)
    wanted = None if target is None else targets(own, target)
    if own.header and not wanted and len(columns.columns) > 1:
        columns = columns.drop(columns=positional_name(0), errors="ignore")  # pandas' index
    if pictures and len(columns.columns) > 1:
        columns = _by_picture(columns, spellings, path)
    elif table and table.header and own.header and len(columns.columns) > 1:
        columns = _by_id(columns, wanted or [], table, reading, path)
    if not wanted and len(columns.columns) > 1:
        raise ValueError(
            f"'{path}' has the columns {listed(list(columns))}. Name the labels' with --target."
        )
    return labels_in(columns.reindex(columns=wanted or columns.columns), f"'{path}'")


def _from_array(path: Path, kind: str, target: str | None, split: str) -> Labels:
    if kind == "pictures":
        raise ValueError(f"'{path}' holds pictures, not labels.")
    array = Archive.open(path, None, split).labels(target) if kind == "npz" else None
    array = array or StoredArray.open(path)
    if len(array.shape) > 2:
        raise ValueError(f"{array} has the shape {array.shape}: it holds images, not labels.")
    values = array.read().reshape(array.shape[0], -1)
    columns = pd.DataFrame(values.astype(str) if values.dtype.kind == "S" else values)
    return labels_in(columns, str(array))


def _spellings(pictures: list[str]) -> list[list[str]]:
    """Return the ways of naming all pictures that tell them apart."""
    files = [PurePosixPath(name) for name in pictures]
    ways = pictures, [file.name for file in files], [file.stem for file in files]
    return [names for names in ways if len(set(names)) == len(names)]


def _by_picture(columns: pd.DataFrame, spellings: list[list[str]], path: Path) -> pd.DataFrame:
    """Put rows in the order of the pictures, by the column that names their files."""
    for names in spellings:
        for key in columns:
            if (ordered := _ordered(columns, str(key), names)) is not None:
                return ordered
    raise ValueError(f"No column of '{path}' names each picture once, such as {spellings[0][0]!r}.")


def _by_id(
    columns: pd.DataFrame, wanted: list[str], table: Table, reading: Reading, path: Path
) -> pd.DataFrame:
    """Put rows in the order of the table, if both have a named column that never repeats."""
    for key, column in columns.items():
        name = table.match(str(key))
        if not name or key in (*wanted, positional_name(0)) or not column.is_unique:
            continue
        again = open_table(
            table.path, dataclasses.replace(reading, header=True), Clues(table.names)
        )
        ids = pa.chunked_array(
            [again.values(chunk, name, False).cast(pa.large_string()) for chunk in again.chunks]
        )
        if (ordered := _ordered(columns, str(key), ids.to_pylist())) is None:
            raise ValueError(
                f"'{path}' and '{table.path}' have other values in {name!r}. "
                "Give the labels that belong to it."
            )
        _log.info(f"Labels are matched to rows by {name!r}.")
        return ordered
    return columns


def _ordered(columns: pd.DataFrame, key: str, names: list[str]) -> pd.DataFrame | None:
    """Return the row whose `key` is each name; None unless it names most of them, once each."""
    keys = columns[key].astype(str)
    if not keys.is_unique or 2 * keys.isin(names).sum() <= min(len(keys), len(names)):
        return None
    return columns.drop(columns=key).set_axis(pd.Index(keys)).reindex(names)
