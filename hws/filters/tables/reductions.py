"""What `GroupBy` and `Distinct` do to one table. A reduction has no state, and any instance or encoder can make one.

Rows are `prepare`d first. From then on any share of them may be shrunk, any number of times, to one row for each key.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import hws
from hws.batches.arrow_layouts import empty_table
from hws.filters.tables import columns, keys, ordering, sql, types
from hws.filters.tables.aggregates import Decomposition, narrowed_sums, total_name, with_one_answer
from hws.filters.tables.keys import PARTIAL, Key
from hws.sql.expressions import depends_on_order
from hws.values import listed

if TYPE_CHECKING:
    from hws.filters.tables.hash_totals import HashTotals, Total

#: `HashTotals` is worth loading for so many rows with so many keys. Compiling it, once, takes much of this memory.
_KERNEL_ROWS, _KERNEL_KEYS, _KERNEL_MEMORY = 2_500_000, 700_000, 512 << 20
#: So many rows tell well enough how many keys all have.
SAMPLED_ROWS = 32_768
_RUN_ROWS = 32
#: DuckDB's time grows faster than the columns of a key, so Arrow numbers the rows of one with more.
_MOST_SQL_COLUMNS = 32


def is_partial(schema: pa.Schema) -> bool:
    return PARTIAL in schema.names


def likely_keys(rows: int, keys: int) -> float:
    """How many keys there are in all, if so many different ones are among so many rows that were drawn at random."""
    return keys if 2 * keys < rows else rows**2 / (2 * (rows - keys)) if keys < rows else math.inf


def count_keys(reduction: Reduction, table: pa.Table) -> float:
    """An estimate, from short runs of rows all over the table. Its first rows may be one sweep through the keys."""
    if len(table) > SAMPLED_ROWS:
        length = min(_RUN_ROWS, SAMPLED_ROWS)
        count, random = SAMPLED_ROWS // length, np.random.default_rng(0)
        stride = len(table) // count
        starts = np.arange(count) * stride + random.integers(0, stride - length + 1, count)
        table = pa.concat_tables([table.slice(start, length) for start in starts]).combine_chunks()
    return likely_keys(len(table), len(reduction.shrink(table)))


class OneRowEach:
    """Its methods are as those of `Aggregation`."""

    def __init__(self, key: Key) -> None:
        self.key = key

    @property
    def needs_order(self) -> bool:
        """It keeps the first row of each key."""
        return self.key != keys.WHOLE_ROW

    def expressions(self) -> list[int | str]:
        return listed(self.key)

    def prepare(self, table: pa.Table) -> pa.Table:
        return keys.with_keys(table, self.key)[0]

    def can_shrink(self, schema: pa.Schema) -> bool:
        return True

    def shrink(self, table: pa.Table, memory: int | None = 0) -> pa.Table:
        table, names = keys.with_keys(table, self.key)
        places, first = {"position": np.arange(len(table))}, "min(position)"
        if keys.ORDER in table.schema.names:
            # Rows from an old checkpoint have no place. They come first, and must not tie.
            places["place"] = pc.coalesce(table[keys.ORDER], places["position"] - len(table))
            first = "arg_min(position, place)"
        found = _key_columns(table, names)
        if len(found) > _MOST_SQL_COLUMNS and len(table) and all(it.nbytes < 2**31 for it in found.values()):
            found = {"number": ordering.group_numbers([table[name] for name in names])}
        firsts = sql.run(f"select {first} from {sql.ROWS} group by {', '.join(found)}", pa.table(found | places))[0]
        return table if len(firsts) == len(table) else table.take(np.sort(firsts.to_numpy()))

    def result(self, table: pa.Table, memory: int | None) -> pa.Table:
        return self.shrink(table).select(columns.user_columns(table))


class Aggregation:
    def __init__(self, key: Key, key_names: Sequence[str | None], aggregates: Mapping[str, str]) -> None:
        self.key = key
        #: None for a part of the key that is a column, and keeps its name.
        self.key_names = key_names
        self.aggregates = aggregates

    @property
    def parts(self) -> Decomposition:
        return _decomposition(tuple(self.aggregates.values()))

    @property
    def needs_order(self) -> bool:
        """Whether its rows must be `keys.numbered`."""
        return _needs_order(tuple(self.aggregates.values()))

    def expressions(self) -> list[int | str]:
        return [*listed(self.key), *self.aggregates.values()]

    def is_quicker_alone(self, table: pa.Table, key_count: float, rows: int) -> bool:
        """Whether `HashTotals` would beat a query that scans the rows too, and so spares their way through Arrow."""
        return self._kernel_input(table, key_count, rows // 2, None) is not None

    def new_kernel(
        self, first: pa.Table, key_count: float, memory: int | None, most_bytes: float = math.inf
    ) -> HashTotals | None:
        """If one suits rows like the `first`. It takes tables `for_kernel`. Without `most_bytes` it is for that one."""
        if not (given := self._kernel_input(first, key_count, len(first), memory)):
            return None
        from hws.filters.tables.hash_totals import HashTotals

        # A sample misses rare keys.
        return HashTotals(*given, 2 * key_count if most_bytes < math.inf else len(first), most_bytes)

    def for_kernel(self, table: pa.Table) -> pa.Table:
        """The key's columns, and what is to be totalled."""
        if is_partial(table.schema):
            return table
        key = {name: table[name] for name in keys.with_keys(table, self.key)[1]}
        table, names = keys.with_keys(table, self.parts.arguments, "value")
        return pa.table(key | {f"{sql.OWN}value{at}": table[name] for at, name in enumerate(names)})

    def _kernel_input(
        self, table: pa.Table, key_count: float, rows: int, memory: int | None
    ) -> tuple[pa.Table, list[str], list[Total]] | None:
        """What `HashTotals` begins with, if it is worth loading and can keep these totals."""
        is_large = rows >= _KERNEL_ROWS and key_count >= _KERNEL_KEYS and (memory is None or memory >= _KERNEL_MEMORY)
        if not is_large or self.parts.distinct:
            return None
        from hws.filters.tables.hash_totals import can_keep

        totals: list[Total] = [(it.function, it.argument and sql.OWN + it.argument) for it in self.parts.totals]
        for number, total in enumerate(self.parts.totals if is_partial(table.schema) else ()):
            merging = "rows" if total.made_by == "count(*)" else total.merged_by.removesuffix("({0})")
            totals[number] = merging, total_name(number)
        table = self.prepare(table)
        key = list(dict.fromkeys(keys.with_keys(table, self.key)[1]))
        with suppress(hws.InputError):  # An argument may make sense only inside its aggregate.
            # The types tell most, and spare computing the arguments. The rows tell whether the keys are too long.
            if can_keep(self.for_kernel(empty_table(table.schema)), key, totals):
                table = self.for_kernel(table)
                return (table, key, totals) if can_keep(table, key, totals) else None
        return None

    def prepare(self, table: pa.Table) -> pa.Table:
        """With its key's columns, and without those that are not needed."""
        if is_partial(table.schema):
            return table
        table, names = keys.with_keys(table, self.key)
        needed = {*names, keys.ORDER, *_checked_columns(tuple(self.aggregates.values()), tuple(names), table.schema)}
        if isinstance(self.key, int) or int in map(type, self.key):
            needed |= set(table.schema.names)
        # Rows can be counted only if they have a column.
        return table.select([name for name in table.schema.names if name in needed] or [0])

    def can_shrink(self, schema: pa.Schema) -> bool:
        return is_partial(schema) or _fits(self.parts, schema)

    def shrink(self, table: pa.Table, memory: int | None = 0) -> pa.Table:
        """With enough `memory` it may load a kernel."""
        if (merged := self._merged_by_kernel(table, memory)) is not None:
            return merged
        table, names = keys.with_keys(table, self.key)
        found = _key_columns(table, names)
        if is_partial(table.schema):
            query = self.parts.merging_query(list(found), table.schema)
        else:
            query = self.parts.totals_query({name: name for name in found}, sql.ROWS, table.schema.names)
        return self._as_partial(table, sql.run(query, self._beside(found, table)))

    def as_query(self, source: str, empty: pa.Table) -> tuple[str, pa.Table] | None:
        """See `fusing.Step`. The query gives partial totals, but for the column `PARTIAL`."""
        if self.needs_order or not self.can_shrink((prepared := self.prepare(empty)).schema):
            return None
        names, texts = keys.with_keys(prepared, self.key)[1], listed(self.key)
        key = {name: sql.embedded(text, empty.schema.names) for name, text in zip(names, texts, strict=True)}
        return self.parts.totals_query(key, source, empty.schema.names), self.shrink(prepared).slice(0, 0)

    def _as_partial(self, source: pa.Table, totals: pa.Table) -> pa.Table:
        """`totals` begins with the key's columns. These get their names and types in `source` again."""
        names = keys.with_keys(source, self.key)[1]
        found = {name: types.from_sql_key(totals[at], source[name].type) for at, name in enumerate(names)}
        found |= dict(zip(totals.schema.names[len(names) :], totals.columns[len(names) :], strict=True))
        for number, total in enumerate(self.parts.totals):
            if total.function == "sum":
                found[total_name(number)] = narrowed_sums(found[total_name(number)])
        return pa.table({**found, PARTIAL: pa.nulls(len(totals))})

    def result(self, table: pa.Table, memory: int | None) -> pa.Table:
        """The table has all that there is of its keys."""
        merged = self._merged_by_kernel(table, memory)
        query, rows = self._final_query(table) if merged is None else self._final_query(merged, is_merged=True)
        return self._named(table, sql.run(query, rows))

    def result_within(self, memory: int, schema: pa.Schema, tables: Iterable[pa.Table]) -> pa.Table:
        """As `result`, for tables that do not fit in memory together."""
        query, empty = self._final_query(empty_table(schema))
        rows = (self._final_query(columns.conform(table, schema))[1] for table in tables)
        return self._named(empty_table(schema), pa.concat_tables(sql.run_within(memory, query, empty.schema, rows)))

    def _merged_by_kernel(self, table: pa.Table, memory: int | None) -> pa.Table | None:
        """Rows or partial totals, as one row of totals for each key."""
        if memory == 0 or len(table) < _KERNEL_ROWS or not self.can_shrink(table.schema):
            return None
        key_count = len(table) if is_partial(table.schema) else count_keys(self, table)
        kernel = self.new_kernel(table, key_count, memory) if key_count <= len(table) else None
        return kernel.finish()[0] if kernel and kernel.add(self.for_kernel(table)) else None

    def _final_query(self, table: pa.Table, *, is_merged: bool = False) -> tuple[str, pa.Table]:
        table, names = keys.with_keys(table, self.key)
        found = _key_columns(table, names)
        rows = self._beside(found, table)
        if is_partial(table.schema):
            return self.parts.final_query(list(found), table.schema, is_merged=is_merged), rows
        texts = tuple(self.aggregates.values())
        # An aggregate's expression may use a column of the key, too.
        grouped = [*found, *(sql.quoted(name) for name in _used_columns(texts, table.schema) if name in names)]
        return _direct_query(texts, list(found), grouped, keys.ORDER in table.schema.names), rows

    def _beside(self, key_columns: Mapping[str, pa.ChunkedArray], table: pa.Table) -> pa.Table:
        """The key's columns, and those that the aggregates need."""
        used = set(() if is_partial(table.schema) else _used_columns(tuple(self.aggregates.values()), table.schema))
        found = {name: table[name] for name in table.schema.names if name in used or name.startswith(sql.OWN)}
        return pa.table({**key_columns, **found} or {"none": pa.nulls(len(table))})

    def _named(self, source: pa.Table, result: pa.Table) -> pa.Table:
        names = keys.with_keys(source, self.key)[1]
        found = [types.from_sql_key(result[at], source[name].type) for at, name in enumerate(names)]
        texts = [self.key] if isinstance(self.key, int | str) else self.key
        shown = [
            given or (str(text) if name.startswith(sql.OWN) else name)
            for given, text, name in zip(self.key_names, texts, names, strict=True)
        ]
        shown += self.aggregates
        if repeated := next((name for name, count in Counter(shown).items() if count > 1), None):
            raise hws.InputError(f'two columns would be called "{repeated}"')
        return pa.table([*found, *result.columns[len(names) :]], names=shown)


Reduction = Aggregation | OneRowEach


def _key_columns(table: pa.Table, names: Sequence[str]) -> dict[str, pa.ChunkedArray]:
    return {f"{sql.OWN}group{at}": types.as_sql_key(table[name]) for at, name in enumerate(names)}


def _direct_query(aggregates: Sequence[str], shown: Sequence[str], grouped: Sequence[str], has_order: bool) -> str:
    items = [f"{with_one_answer(text, has_order)} as result{number}" for number, text in enumerate(aggregates)]
    return f"select {', '.join([*shown, *items])} from {sql.ROWS} group by {', '.join(grouped) or '()'}"


@functools.lru_cache(maxsize=1024)
def _checked_columns(aggregates: tuple[str, ...], key_names: tuple[str, ...], schema: pa.Schema) -> list[str]:
    """The columns that the aggregates use. Raises if one does not fit the schema."""
    for text in () if sql.all_fit(aggregates, schema, key_names) else aggregates:
        if sql.has_node(text, "WINDOW"):
            raise hws.InputError(f"{text!r} depends on other groups than its own, which a GroupBy cannot see")
        if sql.find_column(text, schema.names) not in (None, *key_names):
            raise hws.InputError(f'"{text}" has many values in a group; use an aggregate, such as any_value({text})')
        with sql.blaming(text, [name for name in schema.names if not name.startswith(sql.OWN)]):
            table = sql.empty_for([text], schema).append_column(f"{sql.OWN}one", pa.nulls(0))
            grouped = [sql.quoted(name) for name in (*key_names, f"{sql.OWN}one") if name in table.schema.names]
            result = sql.run(_direct_query([text], [], grouped if key_names else [], False), table)
        if result.num_columns > 1:
            raise hws.InputError(f"{text!r} gives several columns; name each one")
    return _used_columns(aggregates, schema)


@functools.lru_cache(maxsize=1024)
def _used_columns(aggregates: tuple[str, ...], schema: pa.Schema) -> list[str]:
    return sql.used_columns(aggregates, schema.names)


@functools.lru_cache(maxsize=1024)
def _needs_order(aggregates: tuple[str, ...]) -> bool:
    return any(map(depends_on_order, aggregates))


_decomposition = functools.lru_cache(maxsize=1024)(Decomposition)
_fits = functools.lru_cache(maxsize=1024)(Decomposition.fits)
