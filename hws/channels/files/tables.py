"""Records and batches as Arrow tables. A value keeps its meaning, in a wider type if need be, or is refused."""

from __future__ import annotations

import datetime
import itertools
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from hws import batches
from hws.channels.files import records
from hws.channels.files.records import Unfit

_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, UnicodeError)

#: Arrow would silently turn one of a pair into the other, or refuse in words that mislead.
_CLASHES = [(str, bytes), (str, int), (str, float), (float, bool), (datetime.date, datetime.datetime)]


def as_table(rows: Any, names: Sequence[str] | None = None) -> pa.Table:
    return pa.table({name: as_column(name, values) for name, values in records.columns_of(rows, names).items()})


def as_column(name: str, values: Any) -> Any:
    try:
        if batches.is_array(values) and values.dtype.kind != "O":
            return _from_numpy(values)
        if isinstance(values, list) or batches.is_array(values):
            values = values if isinstance(values, list) else values.tolist()
            _refuse_clashes(values)
            is_unsigned = all(type(value) is int for value in values) and max(values, default=0) >= 2**63
            return pa.array(values, pa.uint64() if is_unsigned else None)
        return values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values
    except _CONVERSION_ERRORS as error:
        raise Unfit(f'the values of column "{name}" fit no one type: {error}') from None


def _from_numpy(values: Any) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))
    return pa.FixedSizeListArray.from_arrays(_from_numpy(values.reshape(-1, *values.shape[2:])), values.shape[1])


def _refuse_clashes(values: list[Any]) -> None:
    kinds = set(map(type, values))
    for first, second in _CLASHES:
        if first in kinds and second in kinds:
            raise TypeError(f"some are {first.__name__} and some {second.__name__}")
    if datetime.datetime in kinds and len({value.tzinfo is None for value in values if value}) > 1:
        raise TypeError("some have a time zone and some do not")
    if kinds & {list, tuple}:
        _refuse_clashes([item for value in values if isinstance(value, list | tuple) for item in value])
    if dict in kinds:
        dicts = [value for value in values if isinstance(value, dict)]
        for key in set(itertools.chain.from_iterable(dicts)):
            _refuse_clashes([value.get(key) for value in dicts])


def common_schema(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    """The columns of both, each in a type that is wide enough. `conform` checks that the values fit."""
    types = {field.name: field.type for field in first}
    for field in second:
        types[field.name] = _common_type(field.name, types.get(field.name, field.type), field.type)
    return pa.schema(types)


def _common_type(name: str, first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second:
        return first
    try:
        schemas = [pa.schema({name: first}), pa.schema({name: second})]
        common = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        common = None
    if common is None or {first, second} == {pa.string(), pa.binary()}:
        raise Unfit(f'column "{name}" has values of type {first} and of type {second}')
    return common


def conform(table: Any, schema: pa.Schema) -> pa.Table:
    """Casts without loss. A column that the table lacks is all missing."""
    columns, present = [], set(table.schema.names)
    for field in schema:
        try:
            values = table[field.name] if field.name in present else pa.nulls(len(table), field.type)
            columns.append(values if values.type == field.type else values.cast(field.type))
        except pa.ArrowException as error:
            raise Unfit(f'a value of column "{field.name}" does not fit in {field.type}: {error}') from None
    return pa.table(columns, names=schema.names)


def join(parts: Sequence[Any]) -> pa.Table:
    schema = parts[0].schema
    for part in parts:
        schema = schema if part.schema == schema else common_schema(schema, part.schema)
    return pa.concat_tables([conform(part, schema) for part in parts]).combine_chunks()
