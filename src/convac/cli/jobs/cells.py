"""A model's values as cells of a file."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from convac.aliases import Mask
from convac.data.columns.column import Cells, Column
from convac.data.columns.notation import NumberNotation
from convac.data.columns.number_text import ArrowColumn
from convac.data.columns.numbers import Numbers
from convac.data.files.table_output import as_strings
from convac.data.files.tables.cell_parser import computable, is_text

_EXAMPLES = 1000
"""So many of a column's cells show how it is spelled."""


def new_cells(
    cells: Cells, column: Column | None = None, like: "Cells | None" = None, decimal: str = "."
) -> ArrowColumn:
    """Hand a model's cells over to Arrow. A `column`'s numbers become text, spelled as `like`."""
    notation = column.notation if isinstance(column, Numbers) else NumberNotation()
    is_spelled = (column or like is not None) and not (column and column.kind == "category")
    if isinstance(notation, NumberNotation) and cells.dtype.kind in "iuf" and is_spelled:
        notation = notation if like is None else notation.like(like)
        marked = dataclasses.replace(notation, decimal=decimal, group=notation.group.strip(decimal))
        return pa.array(marked.spell(notation.read(cells)), pa.large_string())
    are_objects = column and cells.dtype.kind in "Om"
    found = pa.array(cells.astype("str") if are_objects else cells, from_pandas=True)
    return found.dictionary_decode() if pa.types.is_dictionary(found.type) else found


def with_fills(
    stored: ArrowColumn, places: Mask, cells: Cells, column: Column | None, decimal: str
) -> ArrowColumn:
    """Put new cells into a file's column, in its type and spelled as its other cells are."""
    stored, kind = pa.chunked_array(stored), stored.type
    if pa.types.is_dictionary(kind):  # its categories keep their order, and new ones follow
        values = with_fills(stored.cast(kind.value_type), places, cells, column, decimal)
        known = [part.dictionary for part in stored.chunks]
        named = pc.unique(pa.chunked_array([*known, values.drop_null()]))
        index = pc.index_in(values, named).cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(index, named, ordered=kind.ordered)
    if pa.types.is_null(kind):
        stored = stored.cast(kind := new_cells(cells).type)
    if is_text(stored := computable(stored, "a column")):
        like = pc.unique(stored[:_EXAMPLES]).to_pandas()
        fills = as_strings(new_cells(cells, column, like, decimal))
    else:
        is_fraction = cells.dtype.kind == "f" and pa.types.is_integer(kind)
        fills = new_cells(cells.round() if is_fraction else cells)
    fills = fills.cast(stored.type, safe=not pa.types.is_temporal(kind))
    order = np.where(places, len(stored) + places.cumsum() - 1, np.arange(len(stored)))
    both = pa.chunked_array([*stored.chunks, *pa.chunked_array(fills).chunks])
    return both.take(order).combine_chunks().cast(kind)
