"""The two stages that give a stream's records the same columns and types at every instance.

    producer -> Convert -> Conform -> table filter

A record does not say that the next one will have a float where it has an integer, or one more field. So `Convert`
makes tables of them, and at its end tells all instances of `Conform` their schema. `Conform` holds the tables until it
has heard from all, and sends them on in the common schema. Batches have types already, and wait only behind records.
So do tables for a `GroupBy` whose answer no later record can make wrong, since they may be far larger than its totals.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

import hws
from hws import batches
from hws.batches.arrow_layouts import empty_table
from hws.filters.tables import base, columns, sql
from hws.filters.tables.grouping import GroupBy
from hws.values import listed, weigh

#: A column of one of these types cannot widen, so tuples and bare values of them need not wait.
_FINAL_TYPES = (pa.string(), pa.float64())


class _Stage(hws.Filter):
    takes_marked_batches = True

    class Planning(hws.Planning):
        gives_batches_away = True

    def __init__(self, keeps_misfits: bool, keys: list[Any] | None = None, aggregated: Sequence[str] = ()) -> None:
        #: True if the consumer takes records too, so that those which fit no table stay records.
        self.keeps_misfits = keeps_misfits
        #: If the consumer is a `GroupBy` to which order is nothing: its keys, and the columns that it aggregates.
        self.keys, self.aggregated = keys, aggregated

    @staticmethod
    def options_for(consumer: hws.Planning) -> dict[str, Any]:
        options = {"keeps_misfits": consumer.keeps_misfits}
        if not isinstance(consumer, GroupBy.Planning) or consumer.needs_order:
            return options
        reduction = consumer.filter.reduction
        named = list(map(sql.names_in, reduction.aggregates.values()))
        if None in named:  # Such as `columns(...)`, which may mean a column that is yet to come.
            return options
        aggregated = sorted(name for names in named for name in names or ())
        return {**options, "keys": list(listed(reduction.key)), "aggregated": aggregated}


class Convert(_Stage):
    inputs = ("in",)
    outputs = ("out", "schema")

    class Planning(_Stage.Planning):
        #: Rows that were dealt out come in order again, the first to instance 0, since `Conform` holds them back.
        takes_rows_in_order = True

    def start(self) -> None:
        self.records: list[Any] = []
        self.nbytes = 0
        #: Has every field that the records have had.
        self.schema: pa.Schema | None = None
        #: The first batch that came, without its rows.
        self.first_batch: Any = None
        self.has_misfits = False

    def process_records(self, port: str, records: list[Any]) -> None:
        self.records += records
        # A record may hold an image. The first of those that came together stands for all.
        self.nbytes += len(records) * weigh(records[0])
        if len(self.records) >= base.MOST_RECORDS or self.nbytes >= base.GATHERED_BYTES:
            self._convert()

    def process_batch(self, port: str, batch: Any) -> None:
        self._convert()
        if batches.is_of_dicts(batch):
            self._pass_on(columns.as_table(batch), has_own_fields=True)
            return
        if self.first_batch is None:
            self.first_batch = batches.take(batch, np.empty(0, int))
        self.send_batch(batch)

    def on_watermark(self, time: Any) -> None:
        self._convert()
        super().on_watermark(time)

    def finish(self) -> None:
        self._convert()
        self.send((self.instance, self.schema, self.first_batch, self.has_misfits), "schema")

    def _convert(self) -> None:
        records, self.records, self.nbytes = self.records, [], 0
        if not records:
            return
        self.has_misfits |= self.keeps_misfits and set(map(type, records)) != {dict}
        try:
            table = None if self.has_misfits else columns.as_table(records)
            if table is not None:
                columns.common_schema([self.schema or table.schema, table.schema])
        except hws.InputError:
            if not self.keeps_misfits:
                raise
            table, self.has_misfits = None, True
        if table is not None:
            self._pass_on(table, has_own_fields=isinstance(records[0], dict))
            return
        for record in records:
            self.send(record)

    def _pass_on(self, table: pa.Table, has_own_fields: bool) -> None:
        """A batch whose types may still widen is marked as made of dicts, which makes `Conform` hold it."""
        self.schema = columns.common_schema([self.schema or table.schema, table.schema])
        types = dict(zip(table.schema.names, table.schema.types, strict=True))
        is_final = not has_own_fields and all(kind in _FINAL_TYPES for kind in types.values())
        if self.keys is not None:  # Integers fall into the same groups whether they become floats before or after.
            are_keys_final = all(types.get(key) in (pa.int64(), *_FINAL_TYPES) for key in self.keys)
            is_final |= are_keys_final and all(types.get(name) in _FINAL_TYPES for name in self.aggregated)
        for batch in columns.as_batches(table):
            self.send_batch(batch if is_final else batches.as_dicts(batch))


class Conform(_Stage):
    inputs = ("in", "schema")
    outputs = ("out",)
    spills = True

    def start(self) -> None:
        self.store = base.new_store(self.memory)
        self.reports: list[tuple[int, pa.Schema | None, Any, bool]] = []
        #: False once records or watermarks have come, which must not overtake what is held.
        self.may_hold = True

    def process_records(self, port: str, records: list[Any]) -> None:
        if port == "schema":
            self.reports += records
            return
        self.may_hold = False
        self._send_held(None)
        for record in records:
            self.send(record)

    def process_batch(self, port: str, batch: Any) -> None:
        if self.may_hold and (batches.is_of_dicts(batch) or self.store.partitions()):
            self.store.add(batch)
        else:
            self.send_batch(batch)

    def on_watermark(self, time: Any) -> None:
        self.may_hold = False
        self._send_held(None)
        super().on_watermark(time)

    def finish(self) -> None:
        _, schemas, first_batches, misfits = zip(*sorted(self.reports, key=itemgetter(0)), strict=True)
        found = [schema for schema in schemas if schema is not None]
        try:
            schema = columns.common_schema(found) if found and not any(misfits) else None
        except hws.InputError:
            if not self.keeps_misfits:
                raise
            schema = None
        if schema is not None:
            self.send_batch(columns.as_batch(empty_table(schema)))
        elif not (found or any(misfits)):
            # An instance that got nothing learns the columns too, or that no instance has any.
            self.send_batch(next((it for it in first_batches if it is not None), columns.names_alone([])))
        self._send_held(schema)

    def _send_held(self, schema: pa.Schema | None) -> None:
        for block, _ in self.store.take_blocks():
            for batch in batches.join(list(block)):
                if schema is not None and batches.is_of_dicts(batch):
                    self.send_batch(columns.as_batch(columns.conform(columns.as_table(batch), schema)))
                elif self.keeps_misfits and batches.is_of_dicts(batch):
                    for record in batches.rows(batch):
                        self.send(record)
                else:
                    self.send_batch(batch)


class ConformInOrder(Conform):
    """For a stream whose order its consumer keeps."""

    ordered = True
