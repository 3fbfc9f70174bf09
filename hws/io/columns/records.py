"""Records and batches of any kind as named columns."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hws import batches
from hws.errors import InputError

_PLAIN_TYPES = {str, int, float, bool, type(None)}
_COLUMNS_OF_A_USUAL_TABLE, _MOST_WIDENING = 48, 16


class Unfit(Exception):
    """A value does not go with the others, or into the format. Whoever catches it adds the file's name."""


@contextmanager
def unfit_in(place: object) -> Iterator[None]:
    try:
        yield
    except Unfit as error:
        raise InputError(f"{place}: {error}") from None


def widening(columns: int) -> int:
    """How many times larger than usual the batches of so wide a table should be, to keep enough rows in each."""
    return min(_MOST_WIDENING, 1 + columns // _COLUMNS_OF_A_USUAL_TABLE)


def is_structured_row(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    # The row of a masked array is an array of no dimensions.
    is_row = numpy is not None and isinstance(value, numpy.void | numpy.ndarray) and not value.ndim
    return is_row and value.dtype.names is not None


def refuse_dataset(record: Any) -> None:
    """Raises for a record that is a whole table or has labels. As one row, it would lose its values or its labels."""
    if batches.is_frame(record) or batches.has_labels(record):
        one_row = ", or make one row of it with to_dict()" if batches.has_labels(record) else ""
        raise Unfit(
            f"a record is a whole {type(record).__name__}, and not a row; send its rows with flat_map() in place of "
            f"map(), or add flat_map(lambda frame: frame){one_row}"
        )
    if type(record).__module__.startswith("xarray.") and hasattr(record, "data_vars"):
        raise Unfit(
            "an xarray Dataset, as NetCDF and Zarr are read, does not fit this format; write it as .nc or .zarr, "
            "or make rows of it with flat_map(lambda piece: piece.to_dataframe().reset_index())"
        )


def refuse_loss(array: Any) -> None:
    """Raises for an array of Astropy's that has more than its numbers."""
    if hasattr(type(array), "unmasked"):
        raise Unfit("Astropy's Masked would lose its mask; send numpy.ma.array(value.unmasked, mask=value.mask)")
    if hasattr(type(array), "to_value"):
        raise Unfit("a Quantity would lose its unit; send its numbers in a unit of your choice, by to_value(unit)")


def whole_text(value: object) -> str:
    """`str`, unless that would be a summary."""
    if type(value) not in _PLAIN_TYPES:
        refuse_dataset(value)
        if getattr(value, "shape", None) or hasattr(value, "coords") or hasattr(value, "to_pylist"):
            raise Unfit(f"the text of a {type(value).__name__} leaves values out; send its rows, or a list")
    return str(batches.unmasked(value))


def named(record: Any) -> Any:
    """A dict for a record whose items have names, or else the record."""
    if is_structured_row(record):
        return {name: record[name] for name in record.dtype.names}
    return record._asdict() if isinstance(record, tuple) and hasattr(record, "_asdict") else record


def has_names(rows: Any) -> bool:
    return isinstance(named(rows[0]), dict) if isinstance(rows, list) else bool(batches.column_names(rows))


def names_of(rows: Any) -> list[str]:
    """Of the columns, if they have any."""
    return list(columns_of(rows, None)) if has_names(rows) else []


def columns_of(rows: Any, names: Sequence[str] | None) -> dict[str, Any]:
    """Each column as a list, a NumPy array or an Arrow array.

    `names` orders named columns, and names the others, which are otherwise "column0", "column1" and so on.
    """
    if not has_names(rows):
        items = _items(rows)
        if names and len(names) != len(items):
            raise Unfit(f"a row has {len(items)} items, but the columns are {list(names)}")
        return dict(zip(names or [f"column{number}" for number in range(len(items))], items, strict=True))
    columns = _values(rows) if isinstance(rows, list) else _batch_columns(rows)
    if not names:
        return columns or {batches.NO_FIELDS: [None] * len(rows)}
    if others := columns.keys() - {*names, batches.NO_FIELDS}:
        raise Unfit(f'a row has "{min(others)}", but the columns are {list(names)}; list them all in `columns`')
    return {name: columns[name] if name in columns else [None] * len(rows) for name in names}


def _batch_columns(batch: Any) -> dict[str, Any]:
    names = batches.column_names(batch)
    if len(set(names)) < len(names):
        raise Unfit(f"two columns have the same name: {names}")
    return {name: batch[name] for name in names}


def _values(records: list[Any]) -> dict[str, Any]:
    if set(map(type, records)) != {dict}:
        records = list(map(named, records))
        if not all(isinstance(record, dict) for record in records):
            raise Unfit("dicts and other records do not fit in one table")
    keys = dict.fromkeys(itertools.chain.from_iterable(records))
    return {str(key): [record.get(key) for record in records] for key in keys}


def _items(rows: Any) -> list[Any]:
    if batches.is_array(rows):
        return [rows] if rows.ndim == 1 else list(rows.swapaxes(0, 1))
    if not isinstance(rows, list):
        raise Unfit("the rows have no columns")
    if set(map(type, rows)) != {tuple}:
        if any(isinstance(row, dict) for row in rows):
            raise Unfit("dicts and other records do not fit in one table")
        for row in dict(zip(map(type, rows), rows, strict=True)).values():
            refuse_dataset(row)
        rows = [row if isinstance(row, tuple | list) or getattr(row, "ndim", 0) > 0 else (row,) for row in rows]
    if len(widths := set(map(len, rows))) > 1:
        raise Unfit(f"rows of {min(widths)} and of {max(widths)} items do not fit in one table")
    return list(map(list, zip(*rows, strict=True)))


def as_list(column: Any) -> list[Any]:
    """A column's values for a text format: those that Python's own types would change stay as they are."""
    if isinstance(column, list):
        return batches.each_unmasked(column)
    if batches.is_array(column):
        is_exact = column.dtype.kind in "biuUSO" or column.dtype == float
        return batches.each_unmasked(column.tolist() if is_exact else list(column))
    from hws.batches import array_columns, arrow_layouts

    column = array_columns.as_lists(arrow_layouts.decoded(column))
    return batches.values(column.cast("string") if str(column.type).startswith("timestamp[ns") else column)
