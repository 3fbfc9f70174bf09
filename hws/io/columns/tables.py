"""Records and batches as Arrow tables. A value keeps its meaning, in a wider type if need be, or is refused."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from hws import batches
from hws.batches import arrow_layouts
from hws.io.columns import inference, records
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
            return inference.from_numpy(values)
        if isinstance(values, list):
            return inference.from_values(values, hint)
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
    return pa.schema(types)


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
        if not all(fits(values, types[name]) for values in differing):
            columns = [part[name] for part in parts if part.schema.get_field_index(name) >= 0]
            others = dict.fromkeys(values.type for values in columns)
            fitting = (kind for kind in others if all(narrowed(values, kind).type == kind for values in columns))
            types[name] = next(fitting, _WIDEST_INTEGER if all(map(pa.types.is_integer, others)) else types[name])
    return pa.schema(types)


def join(parts: Sequence[Any]) -> pa.Table:
    schema = covering_schema(parts[0].schema, parts)
    return pa.concat_tables([conform(part, schema) for part in parts]).combine_chunks()
