"""Groups rows by the values of some columns, in bounded memory, and gives the groups back one at a time."""

from __future__ import annotations

import datetime
import decimal
import itertools
import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hws import batches
from hws.errors import suggest
from hws.io.columns import records, tables
from hws.io.columns.records import Unfit

#: The text of each value, or None for a null.
Key = tuple[str | None, ...]

_SPELLABLE = (str, int, float, decimal.Decimal, datetime.date, datetime.time, uuid.UUID, np.number, np.datetime64)


@dataclass
class Group:
    #: The values that its rows had, as a dict or as a table of one row.
    row: Any
    #: Where its earlier rows are in the spill file, and its latest ones.
    offsets: list[int] = field(default_factory=list)
    latest: list[Any] = field(default_factory=list)

    def values(self) -> dict[str, Any]:
        """As Python's, or as Arrow scalars."""
        return self.row if isinstance(self.row, dict) else {name: self.row[name][0] for name in self.row.schema.names}


class RowGroups:
    held_bytes = 32 << 20

    def __init__(self, names: Sequence[str], columns: Sequence[str] | None, new_spill: Callable[[], Any]) -> None:
        """`names` are the columns to group by, which the groups' rows lack. `columns` is the writer's option."""
        self._names, self._columns, self._new_spill = list(names), columns, new_spill
        self._groups: dict[Key, Group] = {}
        self._unsorted: list[Any] = []
        self._unsorted_bytes = 0
        self._spill: Any = None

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
            self._spill = self._spill or self._new_spill()
            for group, chunk in self._sorted():
                group.offsets.append(self._spill.append_value(chunk))

    def take(self) -> Iterator[tuple[Key, dict[str, Any], Iterator[Any]]]:
        """Each group's key, its values, and its rows in their order, as lists and tables."""
        for group, chunk in self._sorted():
            group.latest.append(chunk)
        for key in list(self._groups):
            group = self._groups.pop(key)
            earlier = map(self._spill.read_value, group.offsets) if self._spill else ()
            yield key, group.values(), itertools.chain(earlier, group.latest)
        self.close()

    def close(self) -> None:
        if self._spill:
            self._spill.close()

    def progress(self) -> dict[str, Any]:
        groups = {key: (group.row, group.offsets.copy()) for key, group in self._groups.items()}
        return {"groups": groups, "unsorted": (self._unsorted.copy(), self._unsorted_bytes)}

    def restore_progress(self, progress: dict[str, Any]) -> None:
        self._groups = {key: Group(row, offsets) for key, (row, offsets) in progress["groups"].items()}
        self._unsorted, self._unsorted_bytes = progress["unsorted"]
        self._spill = self._new_spill() if self._groups else None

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

    def _sorted(self) -> Iterator[tuple[Group, Any]]:
        unsorted, self._unsorted, self._unsorted_bytes = self._unsorted, [], 0
        for schema, alike in itertools.groupby(unsorted, lambda rows: getattr(rows, "schema", None)):
            if schema is None:
                yield from self._split_records(itertools.chain.from_iterable(alike))
            else:
                yield from self._split_table(pa.concat_tables(alike).combine_chunks())

    def _split_records(self, rows: Iterator[dict[str, Any]]) -> Iterator[tuple[Group, Any]]:
        shares: dict[Key, list[Any]] = {}
        for row in rows:
            rest = {name: value for name, value in row.items() if name not in self._names}
            if not rest or len(rest) + len(self._names) != len(row):
                self._check_names(list(row))
            key = tuple(_text(name, row[name]) for name in self._names)
            if key not in self._groups:
                self._groups[key] = Group({name: row[name] for name in self._names})
            shares.setdefault(key, []).append(rest)
        return ((self._groups[key], share) for key, share in shares.items())

    def _split_table(self, table: pa.Table) -> Iterator[tuple[Group, Any]]:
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
            if key not in self._groups:  # By `take`, since a slice would keep the whole table alive.
                self._groups[key] = Group(batches.take(first, np.array([0])))
            yield self._groups[key], batches.take(rest, rows)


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
