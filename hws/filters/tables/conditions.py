"""Conditions that only compare columns with constants, which Arrow tests in a tenth of the time that a query takes."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

import hws
from hws.expressions import as_comparisons
from hws.filters.tables import sql

_FUNCTIONS = {"=": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
#: In DuckDB, NaN is above all numbers. So a float is greater unless it is less or equal.
_OPPOSITES = {">": "<=", ">=": "<"}
#: Arrow and DuckDB put the values of these types in the same order.
_TYPE_TESTS = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal128,
    pa.types.is_date32,
    pa.types.is_string,
)


class ColumnTest(NamedTuple):
    column: str
    operator: str
    constant: pa.Scalar

    def of(self, table: pa.Table) -> pa.ChunkedArray:
        values = table[self.column]
        if pa.types.is_floating(values.type) and self.operator in _OPPOSITES:
            return pc.invert(pc.call_function(_FUNCTIONS[_OPPOSITES[self.operator]], [values, self.constant]))
        return pc.call_function(_FUNCTIONS[self.operator], [values, self.constant])


def column_tests(condition: str, schema: pa.Schema) -> list[ColumnTest]:
    """Tests that together say just what the condition does. Empty if there are no such."""
    if sql.find_column(condition, schema.names) is not None:
        return []
    tests = []
    for name, operator, operand in as_comparisons(sql.parse(condition)):
        columns = [column for column in schema.names if column.lower() == name.lower()]
        if len(columns) != 1 or (constant := _constant_for(schema.field(columns[0]).type, operand)) is None:
            return []
        tests.append(ColumnTest(columns[0], operator, constant))
    return tests


def passing(tests: list[ColumnTest], table: pa.Table) -> pa.ChunkedArray:
    """For each row, whether it passes all."""
    return functools.reduce(pc.and_, (test.of(table) for test in tests)).fill_null(False)


def _constant_for(kind: pa.DataType, operand: sql.Node) -> pa.Scalar | None:
    """The operand as DuckDB would convert it, unless it would convert the column too."""
    if not any(is_kind(kind) for is_kind in _TYPE_TESTS):
        return None
    try:
        query = f"select coalesce(value, {sql.to_sql(operand)}) from {sql.ROWS}"
        constant = sql.run(query, pa.table({"value": pa.nulls(1, kind)}))[0][0]
    except hws.InputError:
        return None
    is_nan = pa.types.is_floating(constant.type) and constant.is_valid and math.isnan(constant.as_py())
    return constant if constant.type == kind and not is_nan else None
