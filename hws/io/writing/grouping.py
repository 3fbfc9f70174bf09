"""Groups rows by the values of some columns, in bounded memory, and gives the groups back one at a time."""

from __future__ import annotations

import datetime
import decimal
import itertools
import pickle
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws import batches
from hws.batch_store import BatchStore
from hws.errors import suggest
from hws.io.columns import records, tables
from hws.io.columns.records import Unfit

#: The text of each value, or None for a null.
Key = tuple[str | None, ...]

_SPELLABLE = (str, int, float, decimal.Decimal, datetime.date, datetime.time, uuid.UUID, np.number, np.datetime64)


class RowGroups:
    held_bytes = 32 << 20

    def __init__(self, names: Sequence[str], columns: Sequence[str] | None, folder: str | None) -> None:
        """`names` are the columns to group by, which the groups' rows lack. `columns` is the writer's option."""
        self._names, self._columns = list(names), columns
        #: The values that each group's rows had, as a dict or a table of one row.
        self._values: dict[Key, Any] = {}
        self._spilled = BatchStore(0, folder)
        self._unsorted: list[Any] = []
        self._unsorted_bytes = 0

    def add(self, rows: Any) -> None:
        if isinstance(rows, list):
            # Python's objects take several times the room of their pickles.
            self._unsorted_bytes += 5 * len(pickle.dumps(rows, 5))
            self._unsorted.append(self._as_dicts(rows))
        else:
            table = tables.as_table(rows, self._columns)
            self._check_names(table.schema.names)
            self._unsorted_bytes += table.nbytes + 500 * table.num_columns
            self._unsorted.append(table)
        if self._unsorted_bytes >= self.held_bytes:
            for key, chunk in self._sorted():
                self._spilled.add_value(chunk, key)

    def take(self) -> Iterator[tuple[Key, dict[str, Any], Iterator[Any]]]:
        """Each group's key, its values as Python's or as Arrow scalars, and its rows in order, as lists and tables."""
        latest = defaultdict(list)
        for key, chunk in self._sorted():
            latest[key].append(chunk)
        for key, row in self._values.items():
            values = row if isinstance(row, dict) else {name: row[name][0] for name in self._names}
            yield key, values, itertools.chain(self._spilled.take(key), latest.pop(key, ()))

    def progress(self) -> dict[str, Any]:
        unsorted = self._unsorted.copy(), self._unsorted_bytes
        return {"values": self._values.copy(), "spilled": self._spilled.copy(), "unsorted": unsorted}

    def restore_progress(self, progress: dict[str, Any]) -> None:
        self._values, self._spilled = progress["values"], progress["spilled"]
        self._unsorted, self._unsorted_bytes = progress["unsorted"]

    def _as_dicts(self, rows: list[Any]) -> list[dict[str, Any]]:
        if not self._columns and set(map(type, rows)) == {dict}:
            return rows
        columns = records.columns_of(rows, self._columns)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _check_names(self, present: Sequence[str]) -> None:
        for name in self._names:
            if name not in present:
                raise Unfit(f'`partition_by` names "{name}", but a row has no such column; {suggest(name, present)}')
        if len(present) == len(self._names):
            raise Unfit("`partition_by` takes all the columns, and leaves none for the files")

    def _sorted(self) -> Iterator[tuple[Key, Any]]:
        unsorted, self._unsorted, self._unsorted_bytes = self._unsorted, [], 0
        for schema, alike in itertools.groupby(unsorted, lambda rows: getattr(rows, "schema", None)):
            if schema is None:
                yield from self._split_records(itertools.chain.from_iterable(alike))
            else:
                yield from self._split_table(pa.concat_tables(alike).combine_chunks())

    def _split_records(self, rows: Iterator[dict[str, Any]]) -> Iterator[tuple[Key, Any]]:
        shares: dict[Key, list[Any]] = {}
        for row in rows:
            rest = {name: value for name, value in row.items() if name not in self._names}
            if not rest or len(rest) + len(self._names) != len(row):
                self._check_names(list(row))
            key = tuple(_text(name, row[name]) for name in self._names)
            if key not in self._values:
                self._values[key] = {name: row[name] for name in self._names}
            shares.setdefault(key, []).append(rest)
        yield from shares.items()

    def _split_table(self, table: pa.Table) -> Iterator[tuple[Key, Any]]:
        codes = np.zeros(len(table), np.int64)
        for name in self._names:
            if table[name].type.num_fields:
                raise Unfit(f'`partition_by` cannot name a folder after column "{name}", which is {table[name].type}')
            codes = _codes(pa.array(codes * len(table) + _codes(table[name].combine_chunks())))
        order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
        rest = table.drop_columns(self._names)
        for rows in np.split(order, np.cumsum(np.bincount(codes))[:-1]):
            first = table.select(self._names).slice(rows[0], 1)
            key = tuple(_text(name, records.as_list(first[name])[0]) for name in self._names)
            if key not in self._values:  # By `take`, since a slice would keep the whole table alive.
                self._values[key] = batches.take(first, np.array([0]))
            yield key, batches.take(rest, rows)


def _codes(values: pa.Array) -> np.ndarray:
    """Equal values get the same number, from 0 on."""
    values = values.storage if isinstance(values, pa.ExtensionArray) else values
    if pa.types.is_null(values.type):
        return np.zeros(len(values), np.int64)
    return pc.dictionary_encode(values, "encode").indices.to_numpy().astype(np.int64)


def _text(name: str, value: Any) -> str | None:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if (value := batches.unmasked(value)) is not None and not isinstance(value, _SPELLABLE):
        raise Unfit(f'`partition_by` cannot name a folder after {value!r:.80} in column "{name}"')
    return None if value is None else str(value)
