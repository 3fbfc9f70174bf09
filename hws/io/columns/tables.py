"""Records and batches as Arrow tables. A value keeps its meaning, in a wider type if need be, or is refused."""

from __future__ import annotations

import datetime
import itertools
import numbers
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa

from hws import batches, nanoseconds
from hws.batches import array_columns, arrow_layouts
from hws.io.columns import arrays, records
from hws.io.columns.narrowing import decoded, narrowed, storable
from hws.io.columns.records import Unfit

_WIDEST_INTEGER = pa.decimal128(38, 0)
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError, Unfit)


def as_table(rows: Any, names: Sequence[str] | None = None, hints: Mapping[str, pa.DataType] | None = None) -> pa.Table:
    fields, columns = [], []
    for name, values in records.columns_of(rows, names).items():
        try:
            columns.append(as_column(name, values, (hints or {}).get(name)))
            fields.append(pa.field(name, columns[-1].type))
        except Unfit:
            if not all(value is None or (type(value) is int and abs(value) < 10**38) for value in values):
                raise
            columns.append(pa.array(values, _WIDEST_INTEGER))
            fields.append(batches.as_integers(pa.field(name, _WIDEST_INTEGER)))
    return pa.table(columns, schema=pa.schema(fields))


def as_column(name: str, values: Any, hint: pa.DataType | None = None) -> Any:
    try:
        if batches.is_array(values):
            return from_numpy(values)
        if isinstance(values, list):
            return from_values(values, hint)
        return values if values.type == storable(decoded(values.type)) else arrow_layouts.decoded(values)
    except _CONVERSION_ERRORS as error:
        raise Unfit(f'the values of column "{name}" fit no one type: {error}') from None


def types_of(dtype: np.dtype) -> dict[str, pa.DataType]:
    """The columns that NumPy rows make, less any that Arrow has no type for. Objects are taken to be text."""
    found = {}
    for name, values in records.columns_of(np.empty(0, dtype), None).items():
        with suppress(Unfit):
            found[name] = pa.string() if values.dtype == object and values.ndim == 1 else as_column(name, values).type
    return found


def narrow(table: pa.Table, hints: Mapping[str, pa.DataType]) -> pa.Table:
    """Each column in the type of its hint, as far as its values fit that."""
    columns = zip(table.schema.names, table.columns, strict=True)
    return pa.table({name: narrowed(values, hints.get(name, values.type)) for name, values in columns})


def common_schema(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    """The columns of both, each in a type that is wide enough. `conform` checks that the values fit."""
    types = {field.name: field.type for field in first}
    for field in second:
        types[field.name] = common_type(field.name, types.get(field.name, field.type), field.type)
    return pa.schema(batches.with_fields(types))


def common_type(name: str, first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    first, second = (arrow_layouts.plain_type(decoded(kind)) for kind in (first, second))
    for one, other in ((first, second), (second, first)):
        if pa.types.is_map(one) and pa.types.is_list(other):  # As Python values, maps are lists.
            return one
    if pa.types.is_decimal(first) or pa.types.is_decimal(second):
        first, second = _as_decimal(first), _as_decimal(second)
    if {first, second} != {pa.string(), pa.binary()}:
        for zone in (None, *_zones(first)[:1]):  # Times of two zones are the same instants in either.
            with suppress(pa.ArrowException):
                schemas = [pa.schema({name: _in_zone(kind, zone) if zone else kind}) for kind in (first, second)]
                return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    raise Unfit(f'column "{name}" has values of type {first} and of type {second}')


def _as_decimal(kind: pa.DataType) -> pa.DataType:
    """Arrow's own promotion leaves an integer one digit too few."""
    if not pa.types.is_integer(kind):
        return kind
    return pa.decimal128(len(str(2 ** (kind.bit_width - pa.types.is_signed_integer(kind)))), 0)


def _zones(kind: pa.DataType) -> list[str]:
    inner = [zone for number in range(kind.num_fields) for zone in _zones(kind.field(number).type)]
    return [kind.tz] if getattr(kind, "tz", None) else inner


def _in_zone(kind: pa.DataType, zone: str) -> pa.DataType:
    if getattr(kind, "tz", None):
        return pa.timestamp(kind.unit, zone)
    return arrow_layouts.with_inner_types(kind, lambda inner: _in_zone(inner, zone))


def conform(table: Any, schema: pa.Schema) -> pa.Table:
    """Casts without loss. A column that the table lacks is all missing."""
    columns, present = [], set(table.schema.names)
    for field in schema:
        try:
            values = table[field.name] if field.name in present else pa.nulls(len(table), field.type)
            values = narrowed(values, field.type) if pa.types.is_map(field.type) else values
            columns.append(values if values.type == field.type else arrow_layouts.plain(values).cast(field.type))
        except pa.ArrowException as error:
            raise Unfit(f'a value of column "{field.name}" does not fit in {field.type}: {error}') from None
    return pa.table(columns, names=schema.names)


def fits(values: Any, wider: pa.DataType) -> bool:
    """Whether `conform` would succeed."""
    try:
        return values.type == wider or arrow_layouts.plain(values).cast(wider) is not None
    except pa.ArrowException:
        return False


def covering_schema(schema: pa.Schema, parts: Sequence[Any]) -> pa.Schema:
    """The common schema of `schema` and the parts, chosen with an eye on the parts' values.

    Neither of int64 and uint64 holds all that the other does, nor of nanoseconds and microseconds.
    """
    by_name: dict[str, list[Any]] = {}
    for other in dict.fromkeys(part.schema for part in parts):
        schema = common_schema(schema, other)
    for part in (part for part in parts if part.schema != schema):
        for name, values in zip(part.schema.names, part.columns, strict=True):
            by_name.setdefault(name, []).append(values)
    types = dict(zip(schema.names, schema.types, strict=True))
    for name, differing in by_name.items():
        if name in types and not all(fits(values, types[name]) for values in differing):
            columns = [part[name] for part in parts if part.schema.get_field_index(name) >= 0]
            others = dict.fromkeys(values.type for values in columns)
            fitting = (kind for kind in others if all(narrowed(values, kind).type == kind for values in columns))
            types[name] = next(fitting, _WIDEST_INTEGER if all(map(pa.types.is_integer, others)) else types[name])
    return pa.schema(types)


def join(parts: Sequence[Any]) -> pa.Table:
    schema = covering_schema(parts[0].schema, parts)
    return pa.concat_tables([conform(part, schema) for part in parts]).combine_chunks()


# The rest makes an Arrow array of Python and NumPy values, in the type that they show themselves, with nothing lost.
#
# Arrow's own inference does most of it. But it cuts nanoseconds, ends NumPy's strings at a NUL, turns text into bytes
# and booleans into numbers, and knows neither maps nor much of NumPy. Values that fit no type raise TypeError.

#: A column's values must be of one sort, which is the first here that fits. Arrow would silently turn one sort into
#: another, refuse in words that mislead, or crash.
_SORTS: tuple[Any, ...] = (
    bool | np.bool_,
    datetime.timedelta | nanoseconds.Timedelta | np.timedelta64,
    numbers.Number,
    str | PurePath,
    bytes | bytearray | memoryview,
    datetime.datetime | np.datetime64,
    datetime.date,
    datetime.time,
    dict,
    list | tuple | set | np.ndarray,
)
_TIMES = (datetime.datetime, datetime.timedelta, datetime.time)
#: Beside other numbers, Arrow cuts the first to integers and refuses the rest.
_BAD_AMONG_OTHERS = (np.float16, np.uint8, np.uint16, np.uint32, np.uint64)
#: Arrow gets these wrong one by one, so they go through a NumPy array.
_UNKNOWN_TO_ARROW = (np.void, np.longdouble, np.complexfloating, complex, np.datetime64, np.timedelta64)


def from_values(values: list[Any], hint: pa.DataType | None = None) -> pa.Array:
    """`hint` only tells maps from lists of pairs, which look the same."""
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, np.ndarray) for kind in kinds):
        for value in values if kinds != {np.ndarray} else ():
            records.refuse_loss(value)
        if any(map(_is_single, values)):
            return from_values([_single(value) if _is_single(value) else value for value in values], hint)
    sorts = {next((sort for sort in _SORTS if issubclass(kind, sort)), kind): kind.__name__ for kind in kinds}
    if len(sorts) > 1:
        raise TypeError(f"some are {' and some '.join(sorted(sorts.values(), reverse=True))}")
    if np.str_ in kinds and len(kinds) > 1:
        return from_values([str(value) if isinstance(value, str) else value for value in values], hint)
    if len(kinds) > 1 and not kinds.isdisjoint(_BAD_AMONG_OTHERS):
        return from_values([value.item() if type(value) in _BAD_AMONG_OTHERS else value for value in values], hint)
    if any(issubclass(kind, PurePath) for kind in kinds):
        return from_values([str(value) if isinstance(value, PurePath) else value for value in values], hint)
    if not kinds:
        return pa.nulls(len(values))
    if kinds == {int}:
        return _integers(values)
    if kinds == {pa.MonthDayNano}:  # It is a tuple, too.
        return pa.array(values, pa.month_day_nano_interval())
    if all(issubclass(kind, dict) for kind in kinds):
        return _structs(values, hint)
    if all(issubclass(kind, list | tuple | np.ndarray) for kind in kinds):
        return _lists(values, hint)
    if any(issubclass(kind, (*_TIMES, nanoseconds.Timedelta)) for kind in kinds):
        return _times(values, kinds)
    if all(issubclass(kind, _UNKNOWN_TO_ARROW) for kind in kinds):
        return _with_nulls(from_numpy(_array_of_scalars([value for value in values if value is not None])), values)
    for kind in kinds:
        if hasattr(kind, "to_numpy"):
            raise TypeError(f"a {kind.__name__} is no value of a column; send its to_numpy(), or a list")
    return pa.array(values)


def from_numpy(values: np.ndarray) -> pa.Array:
    records.refuse_loss(values)
    dtype = values.dtype
    if values.ndim > 1:
        items = from_numpy(values.reshape(values.shape[0] * values.shape[1], *values.shape[2:]))
        field = pa.field(_mark([values], ndim=2), items.type)
        if not values.shape[1]:
            return pa.ListArray.from_arrays(np.zeros(len(values) + 1, np.int32), items, pa.list_(field))
        return pa.FixedSizeListArray.from_arrays(items, type=pa.list_(field, values.shape[1]))
    if dtype.names:
        return pa.StructArray.from_arrays([from_numpy(values[name]) for name in dtype.names], dtype.names)
    if batches.is_masked(values):
        is_missing = np.ma.getmaskarray(values)
        present = from_numpy(np.asarray(values)[~is_missing])
        return present.take(pa.array(np.cumsum(~is_missing) - 1, mask=is_missing))
    if dtype.kind == "c":
        return pa.StructArray.from_arrays([from_numpy(values.real), from_numpy(values.imag)], ["real", "imag"])
    if dtype.kind == "O":
        return from_values(values.tolist())
    if dtype.kind in "SUTV":
        return pa.array(values.tolist(), pa.string() if dtype.kind in "UT" else pa.binary())
    if dtype.kind == "f" and dtype.itemsize > 8:
        return pa.array(_as_doubles(values))
    if dtype.kind in "mM":
        return pa.array(values.astype(f"{dtype.kind}8[{_arrow_unit(values)}]", copy=False))
    return pa.array(values.astype(dtype.newbyteorder("="), copy=False))


def _is_single(value: Any) -> bool:
    """Whether it is an array of no dimensions, as `numpy.ma.masked` and the rows of a masked structured array are."""
    return isinstance(value, np.ndarray) and not value.ndim


def _single(value: np.ndarray) -> Any:
    if value.dtype.names:
        return records.named(value)
    return None if batches.unmasked(value) is None else np.asarray(value)[()]


def _mark(models: list[np.ndarray], ndim: int) -> str:
    """For a level of lists, which is the innermost for those of the arrays that have `ndim` dimensions."""
    if any(map(batches.is_masked, models)):
        return array_columns.MASKED
    # Strings of any length and raw bytes may end in NUL, which NumPy's types "U" and "S" would drop.
    has_objects = any(it.ndim == ndim and it.dtype.kind in "OTV" and not it.dtype.names for it in models)
    return array_columns.OBJECTS if has_objects else array_columns.ARRAY


def _array_of_scalars(scalars: list[Any]) -> np.ndarray:
    array = np.array(scalars)
    if array.dtype.kind == "O":
        raise TypeError(f"some are {' and some '.join(sorted({type(scalar).__name__ for scalar in scalars}))}")
    if array.dtype.kind not in "mM":
        return array
    # NumPy gives all times the finest unit of any, and lets those that are too far for it wrap round.
    for given, kept in zip(scalars, array, strict=True):
        if given.dtype != array.dtype and not np.isnat(given) and kept.astype(given.dtype) != given:
            raise TypeError(f"{given} is out of the range of {array.dtype}, which others need")
    return array


def _as_doubles(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        doubles = values.astype(np.float64)
    if (rounded := values[(doubles != values) & ~np.isnan(values)]).size:
        raise TypeError(f"the long double {rounded[0]!s} needs over 64 bits; convert it to float64, or write HDF5")
    return doubles


def _arrow_unit(values: np.ndarray) -> str:
    """The nearest of Arrow's units that is as fine as that of the times."""
    unit, _ = np.datetime_data(values.dtype)
    if unit in ("ps", "fs", "as") or (values.dtype.kind == "m" and unit in "YM"):
        raise TypeError(f"a table has no unit for {values.dtype}; convert it to seconds or nanoseconds")
    if unit in ("ms", "us", "ns"):
        return unit
    return "D" if values.dtype.kind == "M" and unit in "YMWD" else "s"


def _with_nulls(present: pa.Array, values: list[Any]) -> pa.Array:
    """With a null wherever `values` has None."""
    if len(present) == len(values):
        return present
    positions = itertools.count()
    return present.take(pa.array([None if value is None else next(positions) for value in values], pa.int64()))


def _integers(values: list[Any]) -> pa.Array:
    for kind in (pa.int64(), pa.uint64()):
        with suppress(OverflowError):
            return pa.array(values, kind)
    present = [value for value in values if value is not None]
    raise TypeError(f"64 bits do not hold both {min(present)} and {max(present)}; send Decimals or text")


def _missing(values: list[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())


def _structs(values: list[Any], hint: pa.DataType | None) -> pa.Array:
    names = list(dict.fromkeys(itertools.chain.from_iterable(filter(None, values))))
    if not names or not all(isinstance(name, str) for name in names):
        return pa.array(values)
    hints = {field.name: field.type for field in hint} if hint and pa.types.is_struct(hint) else {}
    fields = [from_values([value.get(name) if value else None for value in values], hints.get(name)) for name in names]
    return pa.StructArray.from_arrays(list(map(_unchunked, fields)), names, mask=_missing(values))


def _lists(values: list[Any], hint: pa.DataType | None) -> pa.Array:
    present = [value for value in values if value is not None]
    offsets = pa.array([0, *itertools.accumulate(map(len, present))], pa.int32())
    if models := [value for value in present if isinstance(value, np.ndarray)]:
        inner = _unchunked(_items_of_arrays(present))
        kind = pa.list_(pa.field(_mark(models, ndim=1), inner.type))
        return _with_nulls(pa.ListArray.from_arrays(offsets, inner, kind), values)
    items = list(itertools.chain.from_iterable(present))
    is_map = hint is not None and pa.types.is_map(hint)
    if not (is_map and _are_entries(items)):
        try:
            inner = from_values(items, getattr(hint, "value_type", None))
            return _with_nulls(pa.ListArray.from_arrays(offsets, _unchunked(inner)), values)
        except (TypeError, pa.ArrowInvalid):
            if not _are_entries(items):
                raise
    keys = from_values([key for key, _ in items]) if items else pa.array([], getattr(hint, "key_type", None))
    mapped = from_values([value for _, value in items], getattr(hint, "item_type", None))
    return _with_nulls(pa.MapArray.from_arrays(offsets, _unchunked(keys), _unchunked(mapped)), values)


def _items_of_arrays(values: list[Any]) -> pa.Array:
    """Some of the values may be lists."""
    if all(isinstance(it, np.ndarray) for it in values) and len({it.shape[1:] for it in values}) == 1:
        if len({it.dtype.kind if it.dtype.kind in "SU" else it.dtype for it in values}) == 1:
            return from_numpy(batches.concatenate(values))
        if all(it.dtype.kind in "iufc" for it in values):
            return from_numpy(arrays.join(values))
    items = list(itertools.chain.from_iterable(values))
    return from_values(items) if items else from_numpy(next(it for it in values if isinstance(it, np.ndarray)))


def _are_entries(items: list[Any]) -> bool:
    return all(type(item) is tuple and len(item) == 2 and item[0] is not None for item in items)


def _unchunked(array: Any) -> pa.Array:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _times(values: list[Any], kinds: set[type]) -> pa.Array:
    times = [value for value in values if isinstance(value, _TIMES)]
    if len({getattr(time, "tzinfo", None) is None for time in times}) > 1:
        raise TypeError("some have a time zone and some do not")
    if isinstance(times[0], datetime.time) and times[0].tzinfo:
        raise TypeError("a table has no type for a time of day with a time zone")
    if len(kinds) == 1 and kinds.issubset(_TIMES):
        return pa.array(values)
    # pandas' NaT is a datetime too.
    first = next((nanoseconds.split(time)[0] for time in times if time == time), None)
    if first is None:
        return from_values([None if isinstance(value, _TIMES) else value for value in values])
    ticks = [None if value is None or value != value else _nanoseconds_in(value, type(first)) for value in values]
    kind = pa.scalar(first).type
    if not any(tick and tick % 1000 for tick in ticks):
        return pa.array([tick and tick // 1000 for tick in ticks], kind)
    if any(tick and not -(2**63) <= tick < 2**63 for tick in ticks):
        raise TypeError("some have nanoseconds, and some lie outside the 584 years that nanoseconds can count")
    if pa.types.is_timestamp(kind):
        return pa.array(ticks, pa.timestamp("ns", kind.tz))
    return pa.array(ticks, pa.duration("ns") if pa.types.is_duration(kind) else pa.time64("ns"))


def _nanoseconds_in(value: Any, kind: type) -> int:
    if isinstance(value, kind):
        return nanoseconds.count(value)
    if (kind, type(value)) not in ((datetime.datetime, np.datetime64), (datetime.timedelta, np.timedelta64)):
        raise TypeError(f"some are {kind.__name__} and some {type(value).__name__}")
    unit = _arrow_unit(np.array(value))
    length = int(np.timedelta64(1, unit) // np.timedelta64(1, "ns"))  # type: ignore[call-overload]
    return int(value.astype(f"{value.dtype.kind}8[{unit}]").astype(np.int64)) * length
