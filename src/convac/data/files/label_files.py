"""Labels from a file of their own, lined up with their samples."""

import dataclasses
import logging
from pathlib import Path, PurePosixPath

import pandas as pd

from convac.data.files.arrays import Archive, StoredArray
from convac.data.files.labels import Labels, labels_in, targets
from convac.data.files.opening import TABLE_KINDS, Clues, ReadingOptions, kind_of
from convac.data.files.tables.table import Chunk, TableFile, open_table, positional_name
from convac.data.names import category_key, listed

_logger = logging.getLogger(__name__)


def read_labels(
    path: Path,
    target: str | None,
    reading: ReadingOptions,
    *,
    split: str = "train",
    pictures: list[str] | None = None,
    table: TableFile | None = None,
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
    options = ReadingOptions(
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
    elif table and len(columns.columns) > 1:
        keys = [key for key in columns.columns if key not in (wanted or ())]
        columns = _by_id(
            columns, [k for k in keys if not own.header or k != positional_name(0)], table, own
        )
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
    columns: pd.DataFrame, keys: list[str], table: TableFile, own: TableFile
) -> pd.DataFrame:
    """Put rows in the order of the table, by a column of IDs that has one name in both files.

    Any other column that they share, by its name or by its values, must agree row by row.
    """

    def spelled(chunk: Chunk, name: str) -> list[str]:
        return [*map(category_key, table.values(chunk, name, False).to_pylist())]

    start, files = next(table.chunks), f"'{own.path}' and '{table.path}'"
    for key in sorted(keys, key=lambda key: not columns[key].is_unique):
        ids = [*map(category_key, columns[key])]
        if table.header and own.header and (name := table.match(key)):
            theirs = [each for chunk in table.chunks for each in spelled(chunk, name)]
            keyed = columns.assign(**{key: ids})
            ordered = keyed.drop(columns=key) if theirs == ids else _ordered(keyed, key, theirs)
            if ordered is not None:
                _logger.info(f"Labels are matched to rows by {name!r}.")
                return ordered
            raise ValueError(
                f"{files} have other values in {name!r}, or it repeats. Give each ID one label."
            )
        for name in table.names if 2 * len(known := set(ids)) > len(ids) else ():
            theirs = spelled(start, name)
            if 2 * len(known.intersection(theirs)) > len(theirs) and theirs != ids[: len(theirs)]:
                raise ValueError(
                    f"{files} have the same IDs in another order, as {key!r} and {name!r}. "
                    "To match the labels by them, give both columns one name."
                )
    return columns


def _ordered(columns: pd.DataFrame, key: str, names: list[str]) -> pd.DataFrame | None:
    """Return the row whose `key` is each name; None unless it names most of them, once each."""
    keys = columns[key].astype(str)
    if not keys.is_unique or 2 * keys.isin(names).sum() <= min(len(keys), len(names)):
        return None
    return columns.drop(columns=key).set_axis(pd.Index(keys)).reindex(names)
