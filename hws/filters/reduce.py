"""The filters that merge the values of equal keys."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import hws
from hws import batches
from hws.filters.version1 import with_dict_keys
from hws.keys import PLAIN, dict_key, original_key
from hws.reducers import Function, add, field_summand, find_function
from hws.values import IMMUTABLE, Fields, checked_fields, listed, pick, snapshot

if TYPE_CHECKING:
    from hws.filters.tables.groups import Groups
    from hws.filters.tables.sums import PartialSums


class ReduceByKey(hws.Filter):
    """At the end it sends `(key, total)`, or a dict if the fields have names. None is no value, as in SQL."""

    inputs = ("in",)
    outputs = ("out",)
    keeps_columns = False
    takes_marked_batches = True

    def __init__(self, function: str | Function, key: Fields = 0, value: int | str = 1) -> None:
        self.function = find_function(function)
        self.key = checked_fields("key", key)
        if type(value) not in (int, str) or value in listed(key):
            raise hws.InputError(f"value must be one field's name or position, apart from the key, not {value!r}")
        self.value = value
        self.totals: dict[Any, Any] = {}

    @property
    def partitioned_by(self) -> dict[str, Any]:
        return {"in": self.key}

    def process(self, port: str, record: Any) -> None:
        if type(record) is tuple and len(record) == 2 and self.key == 0 and self.value == 1:
            key, value = record
            self._merge(key, value if type(value) in IMMUTABLE else batches.unmasked(value))
        else:
            self._merge(pick(record, self.key), pick(record, self.value))

    def process_batch(self, port: str, batch: Any) -> None:
        self._merge_columns([batches.field_values(batch, field) for field in (*listed(self.key), self.value)])

    def finish(self) -> None:
        names = [*listed(self.key), self.value]
        named = all(isinstance(name, str) for name in names)
        for key, total in zip(map(original_key, self.totals), self.totals.values(), strict=True):
            if named:
                parts = (key,) if isinstance(self.key, str) else key
                self.send(dict(zip(names, (*parts, total), strict=True)))
            else:
                self.send((key, total))

    def rescale(self, states: list[Any]) -> None:
        for state in states:
            for key, total in state["totals"].items():
                if self.owns(original_key(key)):
                    self._merge(key, total)

    def restore_state(self, state: Any) -> None:
        super().restore_state(state)
        self.totals = with_dict_keys(self.totals, self.function)

    def _merge_columns(self, columns: Iterable[list[Any]]) -> None:
        *keys, values = columns
        row_keys = keys[0] if isinstance(self.key, int | str) else zip(*keys, strict=True)
        for key, value in zip(row_keys, values, strict=True):
            self._merge(key, value)

    def _merge(self, key: Any, value: Any) -> None:
        if type(key) not in PLAIN:
            key = dict_key(key)
        total = self.totals.get(key)
        if total is None:
            self.totals[key] = self._first_total(value)
        elif value is not None:
            self.totals[key] = self.function(total, value)

    def _first_total(self, value: Any) -> Any:
        # Records that came together may share a value, and the function may change the total in place.
        return snapshot(field_summand(self.value, value) if self.function is add else value)


class SumByKey(ReduceByKey):
    """Sums numbers or arrays. Integers and decimals are exact at any size."""

    spills = True

    def __init__(self, key: Fields = 0, value: int | str = 1) -> None:
        super().__init__(add, key, value)
        #: Has the batches whose columns can be summed, if those have the types of the first such batch.
        self.groups: Groups | None = None
        self.schema: Any = None

    def input_parts(self, port: str) -> dict[str, Any]:
        fields = [*listed(self.key), self.value]
        # No record has both names and positions, and a sum that is too large for a column must travel as one.
        return {"encoder": {"use": SumBatches, "fields": fields}} if len(set(map(type, fields))) == 1 else {}

    def process_batch(self, port: str, batch: Any) -> None:
        from hws.filters.tables import sums

        table = sums.summable(batch, [*listed(self.key), self.value])
        if table is not None and self._groups_for(table.schema):
            assert self.groups
            self.groups.add(table)
        else:
            super().process_batch(port, batch)

    def rescale(self, states: list[Any]) -> None:
        super().rescale(states)
        for state in (state for state in states if state["groups"]):
            from hws.filters.tables import keys, sums

            names = sums.key_names(len(listed(self.key)))
            key = names[0] if isinstance(self.key, int | str) else names
            if self._groups_for(state["schema"]):
                assert self.groups
                self.groups.take_over(state["groups"], key, self)
            else:
                for result in state["groups"].results():
                    self._merge_results(*sums.as_results(keys.owned(result, key, self)))

    def restore_state(self, state: Any) -> None:
        super().restore_state(state)
        if self.groups:
            self.groups.memory = self.memory

    def finish(self) -> None:
        if self.groups:
            self._send_groups(self.groups)
        super().finish()

    def _groups_for(self, schema: Any) -> bool:
        """Whether `groups`, which it makes if need be, takes tables of this schema."""
        if self.groups is None:
            from hws.filters.tables import groups, sums

            self.groups, self.schema = groups.Groups(sums.reduction(len(schema) - 1), self.memory), schema
        return schema == self.schema

    def _send_groups(self, groups: Groups) -> None:
        from hws.filters.tables import columns, sums

        names = [*listed(self.key), self.value]
        is_named = all(isinstance(name, str) for name in names)
        # Records may have had the same keys. Nor can a batch stand for pairs whose key is a tuple.
        must_merge = bool(self.totals) or not (is_named or isinstance(self.key, int | str))
        for table, huge in map(sums.as_results, groups.results()):
            self._merge_results(table if must_merge else table.slice(0, 0), huge)
            if not must_merge:
                for batch in columns.as_batches(table.rename_columns(names) if is_named else table):
                    self.send_batch(batch if is_named else batches.as_tuples(batch))

    def _merge_results(self, table: Any, rows: list[tuple[Any, ...]]) -> None:
        self._merge_columns(map(batches.values, table.columns))
        for *key, total in rows:
            self._merge(key[0] if isinstance(self.key, int | str) else tuple(key), total)


class SumBatches(hws.Encoder):
    """Before a `SumByKey`: sums the batches' rows where keys repeat, and sends the fields where they were."""

    borrows = True
    takes_marked_batches = True
    transient = ("encode",)

    def __init__(self, fields: list[int | str]) -> None:
        self.fields = fields
        self.sums: PartialSums | None = None
        #: The first batch that was summed: its columns' names, and the position of each field among them.
        self.names: list[str] = []
        self.positions: list[int] = []
        # Records pass at no cost. There is no `send` in an encoder that is only being checked.
        vars(self)["encode"] = getattr(self, "send", None)

    def encode_batch(self, batch: Any) -> None:
        from hws.filters.tables import sums

        table = sums.summable(batch, self.fields)
        names = batches.column_names(batch) or [str(at) for at in range(batch.shape[1] if batch.ndim > 1 else 1)]
        if table is not None and self.sums is None:
            self.sums, self.names = sums.PartialSums(len(self.fields) - 1, self.memory), names
            self.positions = [names.index(it) if isinstance(it, str) else it % len(names) for it in self.fields]
        is_alike = names == self.names and len(set(self.positions)) == len(self.fields)
        if table is not None and self.sums and is_alike and self.sums.takes(table):
            self._send(self.sums.add(table))
        else:
            self.send_batch(batch)

    def flush(self) -> None:
        if self.sums:
            self._send(self.sums.flush())

    def finish(self) -> None:
        self.flush()

    def _send(self, results: Iterable[tuple[Any, list[tuple[Any, ...]]]]) -> None:
        import pyarrow as pa

        from hws.filters.tables import columns

        is_named = all(isinstance(field, str) for field in self.fields)
        for table, huge in results:
            placed = dict(zip(self.positions, table.columns, strict=True))
            whole = [placed.get(at, pa.nulls(len(table))) for at in range(len(self.names))]
            for batch in columns.as_batches(pa.table(whole, names=self.names)):
                self.send_batch(batch)
            for row in huge:
                values = tuple(map(dict(zip(self.positions, row, strict=True)).get, range(len(self.names))))
                self.send(dict(zip(self.names, values, strict=True)) if is_named else values)
