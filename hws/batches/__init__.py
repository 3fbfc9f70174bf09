"""Batches, which are NumPy arrays or Arrow record batches, seen as rows and as columns."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hws.errors import InputError, suggest

if TYPE_CHECKING:
    import numpy as np

_ROW_FORM = b"hws:rows"
_OF_DICTS = b"hws:dicts"
_NUMPY = b"hws:numpy"
_INTEGERS = b"hws:integers"
#: The one column, of nulls, of a table whose rows are all `{}`, since Arrow loses the rows of a table that has none.
#: It gives way as soon as there is any other column.
NO_FIELDS = "(no fields)"


@dataclass(slots=True)
class Batch:
    """Yielded by `generate()` to hand over a batch, as opposed to one record that is an array."""

    data: Any
    #: From a reader that has computed it from other rows: how many those were.
    stands_for: int | None = None


@dataclass(slots=True)
class Records:
    """Yielded by `generate()` to hand over many records in one step. The list is given away."""

    items: list[Any]


@dataclass(slots=True)
class Wait:
    """Yielded by `generate()` when it has nothing for now. The rank does other work, or sleeps, meanwhile."""

    seconds: float = 0.002


def is_array(value: object) -> bool:
    """Like `is_table`, this imports nothing: no value can be of a library that is not loaded."""
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def is_masked(value: object) -> bool:
    """Whether it is a masked array, even one that hides nothing."""
    masks = sys.modules.get("numpy.ma")
    return masks is not None and isinstance(value, masks.MaskedArray)


def unmasked(value: Any) -> Any:
    """A single value with a mask, such as `numpy.ma.masked`, as None or a scalar. Any other value stays as it is."""
    if not is_masked(value) or value.ndim or value.dtype.names:
        return value
    return None if value.mask else value[()]


def each_unmasked(values: list[Any]) -> list[Any]:
    """`unmasked` for many values, and faster."""
    if "numpy.ma" not in sys.modules:
        return values
    masked = sys.modules["numpy.ma"].MaskedArray
    return list(map(unmasked, values)) if any(issubclass(it, masked) for it in set(map(type, values))) else values


def is_table(value: object) -> bool:
    pyarrow = sys.modules.get("pyarrow")
    return pyarrow is not None and isinstance(value, pyarrow.RecordBatch | pyarrow.Table)


def as_batch(value: Any) -> Any:
    """A table or an array as it is, a data frame or a Series with labels as an Arrow table, and all else as None."""
    if is_table(value) or (is_array(value) and value.ndim):
        return value
    if _is_astropy_table(value):
        return value.as_array()
    if is_frame(value) or has_labels(value):
        return pkgutil.resolve_name("hws.io.columns.frames:from_frame")(value)
    return None


def has_labels(value: Any) -> bool:
    """Whether it is a Series of pandas whose index is more than the numbers of its rows."""
    return is_pandas(value, "Series") and (value.index.name is not None or value.index.dtype.kind not in "iu")


def is_pandas(value: object, class_name: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, getattr(pandas, class_name))


def is_frame(value: object) -> bool:
    """Whether it is an Arrow table, or a data frame of any library."""
    return (hasattr(type(value), "__arrow_c_stream__") and hasattr(value, "columns")) or _is_astropy_table(value)


def _is_astropy_table(value: object) -> bool:
    return hasattr(type(value), "colnames") and hasattr(value, "as_array")


def pieces(batch: Any) -> list[Any]:
    """What `send_batch` sends: the batch itself, or the record batches of an Arrow table."""
    if is_table(batch):
        return batch.to_batches() if hasattr(batch, "to_batches") else [batch]
    if is_array(batch) and batch.ndim:
        return [batch]
    raise InputError(f"a batch is a NumPy array of rows or an Arrow record batch, not {batch!r:.80}")


def rows(batch: Any) -> list[Any]:
    """A table's rows are dicts, a flat array's are Python values, and any other array's are its items."""
    if not is_array(batch):
        from hws.batches import arrow_values

        if has_no_fields(batch):
            return [{} for _ in range(len(batch))]
        if form := row_form(batch):
            columns = map(_marked_values, batch.schema, batch.columns)
            return next(columns) if form == "values" else list(zip(*columns, strict=True))
        if any(holds_integers(field) or (holds_numpy(field) and is_of_dicts(batch)) for field in batch.schema):
            names, columns = batch.schema.names, map(_marked_values, batch.schema, batch.columns)
            return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        return arrow_values.rows(batch)
    # tolist() would turn times into bare integers, and drop the names of fields.
    if batch.ndim == 1 and batch.dtype.kind not in "mMV":
        return batch.tolist()
    return each_unmasked(list(batch)) if is_masked(batch) else list(batch)


def has_no_fields(table: Any) -> bool:
    return table.num_columns == 1 and table.field(0).name == NO_FIELDS


def with_fields(columns: dict[str, Any]) -> dict[str, Any]:
    """Columns or their types, without `NO_FIELDS` unless that is all."""
    return {name: column for name, column in columns.items() if name != NO_FIELDS} or columns


def without_stand_in(rows: Any) -> Any:
    """For a table that may have got other columns beside `NO_FIELDS`. Any other rows stay as they are."""
    has_both = is_table(rows) and rows.num_columns > 1 and rows.schema.get_field_index(NO_FIELDS) >= 0
    return rows.drop_columns([NO_FIELDS]) if has_both else rows


def as_tuples(table: Any) -> Any:
    """Marks an Arrow batch as standing for records that are tuples of its columns."""
    return table.replace_schema_metadata({_ROW_FORM: b"tuples"})


def as_values(table: Any) -> Any:
    """Marks an Arrow batch of one column as standing for records that are its bare values."""
    return table.replace_schema_metadata({_ROW_FORM: b"values"})


def as_dicts(table: Any) -> Any:
    """Marks an Arrow batch as made of plain dicts. It stays an ordinary batch, but its types are no hint to writers."""
    return table.replace_schema_metadata({_OF_DICTS: b""})


def is_of_dicts(batch: Any) -> bool:
    return is_table(batch) and _OF_DICTS in (batch.schema.metadata or ())


def as_numpy(field: Any) -> Any:
    """Marks a field of a batch that has one of the marks above: its values are NumPy's numbers, and not Python's."""
    return field.with_metadata({_NUMPY: b""})


def holds_numpy(field: Any) -> bool:
    return _NUMPY in (field.metadata or ())


def as_integers(field: Any) -> Any:
    """Marks a field of the type decimal128(38, 0): its values are integers that may not fit in 64 bits."""
    return field.with_metadata({_INTEGERS: b""})


def holds_integers(field: Any) -> bool:
    return _INTEGERS in (field.metadata or ()) and field.type == sys.modules["pyarrow"].decimal128(38, 0)


def has_numpy_float32(batch: Any) -> bool:
    """Writers of text spell such a value otherwise than one of a column, so they are given the records."""
    return is_of_dicts(batch) and any(holds_numpy(field) and field.type == "float32" for field in batch.schema)


def _marked_values(field: Any, column: Any) -> list[Any]:
    found = values(column)
    if not (holds_numpy(field) or holds_integers(field)):
        return found
    import numpy as np

    # Older Arrow needs pandas for `to_pandas_dtype`. To NumPy, Arrow's name "float" would mean 64 bits.
    name = {"float": "float32", "halffloat": "float16"}.get(str(field.type), str(field.type))
    make = np.dtype(name).type if holds_numpy(field) else int
    return [None if value is None else make(value) for value in found]


def row_form(batch: Any) -> str | None:
    """For a marked batch "tuples" or "values", and otherwise None.

    Such a batch becomes its records for a writer, and for any filter or part that does not say `takes_marked_batches`.
    """
    metadata = batch.schema.metadata if is_table(batch) else None
    return metadata[_ROW_FORM].decode() if metadata and _ROW_FORM in metadata else None


def join(batches: Sequence[Any]) -> list[Any]:
    """The same rows in the same order, with neighbours of one schema as one batch."""
    runs: list[list[Any]] = []
    for batch in batches:
        if not (runs and _can_join(runs[-1][0], batch)):
            runs.append([])
        runs[-1].append(batch)
    joined = []
    for alike in runs:
        if len(alike) == 1:
            joined += alike
        elif is_array(alike[0]):
            joined.append(sys.modules["numpy"].concatenate(alike, dtype=alike[0].dtype))
        else:
            pyarrow = sys.modules["pyarrow"]
            try:
                joined += pyarrow.Table.from_batches(alike).combine_chunks().to_batches() or alike[:1]
            except pyarrow.ArrowException:  # Such as dictionaries that together outgrow the type of their indices.
                joined += alike
    return joined


def _can_join(one: Any, other: Any) -> bool:
    if type(one) is not type(other):
        return False
    if is_array(one):  # A subclass of array, such as a masked one, has more than its rows.
        return type(one).__name__ == "ndarray" and (one.dtype, one.shape[1:]) == (other.dtype, other.shape[1:])
    return one.schema.equals(other.schema, check_metadata=True)


def values(column: Any) -> list[Any]:
    """The values of an Arrow or NumPy column, as `rows` gives them."""
    if is_array(column):
        return rows(column)
    from hws.batches import arrow_values

    return arrow_values.values(column)


def field_values(batch: Any, column: int | str) -> list[Any]:
    """The values of one column, by name or position, as the batch's rows have them."""
    found = raw_column(batch, column)
    if is_array(batch):
        return rows(found)
    return _marked_values(batch.field(column if isinstance(column, str) else column % batch.num_columns), found)


def column_names(batch: Any) -> list[str]:
    """Empty for an array without fields."""
    return list(batch.dtype.names or ()) if is_array(batch) else batch.schema.names


def raw_column(batch: Any, column: int | str) -> Any:
    """One column, by name or position, in the batch's own library. A flat array is its own column 0."""
    names = column_names(batch)
    width = len(names) or (batch.shape[1] if len(batch.shape) > 1 else 1)
    if isinstance(column, str):
        if column not in names:
            raise InputError(f'the batch has no column "{column}"; {suggest(column, names)}')
        return batch[column]
    if not -width <= column < width:
        raise InputError(f"the batch has no column {column}: it has {width}")
    if names:
        return batch[names[column]] if is_array(batch) else batch.column(column % width)
    return batch[:, column] if batch.ndim > 1 else batch


def column(batch: Any, name: int | str) -> np.ndarray:
    """One column, by name or position, as a NumPy array."""
    found = raw_column(batch, name)
    if is_array(found):
        return found
    from hws.batches import arrow_layouts

    return arrow_layouts.decoded(found).to_numpy(zero_copy_only=False)


def is_slice(batch: Any) -> bool:
    """Whether an Arrow batch's buffers are clearly larger than its rows. Keeping or pickling it holds them whole."""
    return bool(batch.get_total_buffer_size() >= 1.1 * batch.nbytes)


def take(batch: Any, positions: np.ndarray) -> Any:
    """A batch of the rows at these positions."""
    if is_array(batch):
        return batch[positions]
    try:
        return batch.take(positions)
    except NotImplementedError:
        from hws.batches import arrow_layouts

        columns = [arrow_layouts.take(column, positions) for column in batch.columns]
    fields = [field.with_type(column.type) for field, column in zip(batch.schema, columns, strict=True)]
    return batch.from_arrays(columns, schema=sys.modules["pyarrow"].schema(fields, batch.schema.metadata))


def concatenate(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """NumPy's own function of this name drops masks."""
    import numpy as np

    data = np.concatenate(list(map(np.asarray, arrays)))
    if not any(map(is_masked, arrays)):
        return data
    return np.ma.array(data, mask=np.concatenate(list(map(np.ma.getmaskarray, arrays))))
