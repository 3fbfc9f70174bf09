"""The filter that joins two streams by key: by their columns while it gets only batches, and otherwise by record."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from itertools import compress, repeat
from typing import TYPE_CHECKING, Any

import hws
from hws import batches
from hws.filters.key_types import kind_of
from hws.filters.record_join import CHECK_EVERY, OTHER_SIDE, RecordJoin, is_missing_key, join_key
from hws.keys import comparable, is_open
from hws.values import Fields, listed, pick

if TYPE_CHECKING:
    from hws.filters.tables.joining import TableJoin

#: A round of pairs goes through all that is held. It waits for about twenty times as long as that takes, so that a
#: job which is reading files has none.
_LEAST_WAIT_SECONDS = 0.05
_BYTES_FOR_A_SECOND = 5e6
_RECORDS_AT_ONCE = 4096


class Join(RecordJoin):
    """Sends `(key, left, right)` for each pair of records with equal keys, or with `merge` one row of the two.

    A side is kept only while more may come on the other, so hold the larger one back with `after`.
    As in SQL, None matches nothing, and `how` says whose unmatched records are sent with None.
    """

    endless = False
    spills = True
    takes_marked_batches = True
    #: By port, the schemas that are known before any work. hws sets it.
    input_schemas: Mapping[str, Any] = {}
    #: True if its rows may have more columns than they show; see `hws.keys.OPEN`.
    is_open = False
    #: By side, the names of its columns as far as a producer that had no rows could tell them.
    names_told: Mapping[str, list[str]] = {}

    def __init__(
        self, key: Fields = 0, right_key: Fields | None = None, how: str = "inner", merge: bool = False
    ) -> None:
        super().__init__(key, right_key, how, merge)
        #: True once it has got a record, or a batch that it cannot keep as a table. A subclass may want every row.
        self.by_record = type(self).process is not Join.process and not self.needs_columns
        self.tables: TableJoin | None = None
        #: By side, without `merge`: what makes records of its tables again.
        self.forms: dict[str, tuple[Any, ...]] = {}
        #: By side, if it `needs_columns`: the records that are to become a table.
        self.gathered: dict[str, list[Any]] = {}
        #: How long the next round has been waited for, or None if no timer is set.
        self.waited: float | None = None
        self.has_sent = False

    @property
    def needs_columns(self) -> bool:
        """An unmatched row can be merged only if the other side's columns are known, so records become tables."""
        return self.merge and bool(self.kept_unmatched)

    class Planning(hws.Planning):
        needs_schema = True

        @property
        def takes_tables(self) -> bool:
            """Merged rows have the columns of all of a side's dicts; see `tables.typing_stages`."""
            return self.filter.merge and not self.filter.by_record

        sends_tables = takes_tables

        @property
        def keeps_misfits(self) -> bool:
            """Dicts that hold what no column can are joined as they are."""
            return not self.filter.needs_columns

    def input_parts(self, port: str) -> dict[str, Any]:
        if not self.needs_columns:
            return {}
        from hws.filters.tables.join_rows import RecordsAsBatches

        return {"encoder": RecordsAsBatches}

    def output_schema(self, schemas: Mapping[str, Any]) -> Any:
        if not (self.merge and len(schemas) == 2):
            return None
        from hws.batches.arrow_layouts import empty_table
        from hws.filters.tables import columns, join_rows

        empty = {side: empty_table(columns.as_schema(schema)) for side, schema in schemas.items()}
        names = {side: join_rows.key_names(table, self.keys[side]) for side, table in empty.items()}
        return columns.sent_schema(
            join_rows.merged(empty["left"], empty["right"], {}, names, self.kept_unmatched).schema
        )

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]]:
        key_names = [field for key in self.keys.values() for field in listed(key) if isinstance(field, str)]
        if (
            not (self.merge and len(schemas) == 2)
            or wanted is None
            or len(key_names) < 2 * len(listed(self.keys["left"]))
        ):
            return {}
        from hws.filters.tables import columns

        # A name with "_right" stays what it is only while the columns that made it so are there.
        stems = {_stem(name) for name in wanted} | set(key_names)
        return {
            side: [it for it in columns.as_schema(schema).names if it in stems or _stem(it) in stems]
            for side, schema in schemas.items()
        }

    def process(self, port: str, record: Any) -> None:
        if not self.by_record:
            if self.needs_columns:
                self._gather(port, record)
                return
            self._go_by_record()
        RecordJoin.process(self, port, record)

    def process_batch(self, port: str, batch: Any) -> None:
        from hws.filters.tables import columns, join_rows

        if columns.is_names_alone(batch):
            self.names_told = {**self.names_told, port: columns.user_columns(batch)}
            return
        if is_open(batch):
            self.is_open, batch = True, columns.with_nulls_for(batch, self._quoted_key(port))
        keyed = None if self.by_record else join_rows.as_keyed_table(batch, self.keys[port], self.merge)
        form = join_rows.form_of(batch)
        if keyed is None and self.needs_columns:
            raise hws.InputError("merge takes rows whose fields have names")
        if keyed is None or not (self.merge or self.forms.setdefault(port, form) == form):
            for record in batches.rows(batch):
                self.process(port, record)
            return
        if not self.matched_any:
            self._note_kinds(port, *keyed)
        self._send(self._table_join().add(port, *keyed))
        self._await_round()

    def on_timer(self, tag: Any) -> None:
        self._convert_records()
        if self.tables is None or self.waited is None:
            return
        due = max(_LEAST_WAIT_SECONDS, self.tables.bytes_in_a_round() / _BYTES_FOR_A_SECOND)
        if self.waited < due:
            self.set_timer(due - self.waited)
            self.waited = due
            return
        self.waited = None
        self._send(self.tables.send_round())
        if not self.matched_any and self.without_partner >= CHECK_EVERY:
            self.cross_check([self.examples])

    def on_watermark(self, time: Any) -> None:
        self._send_at_once()
        super().on_watermark(time)

    def on_idle_in_cycle(self) -> None:
        self._send_at_once()

    def on_input_halt(self, port: str) -> None:
        self._convert_records()
        is_known = self.tables and port in self.tables.schemas
        if self.merge and not (self.by_record or is_known):
            self._take_schema(port)
        if self.tables:
            is_last = self.open_ports == {port}
            self._send(self.tables.finish() if is_last else self.tables.end_side(port))
        super().on_input_halt(port)

    def finish(self) -> None:
        if self.merge and self.tables and len(self.tables.schemas) == 2 and not self.has_sent:
            from hws.batches.arrow_layouts import empty_table

            self._send([(empty_table(self.tables.schemas["left"]), empty_table(self.tables.schemas["right"]))])

    def rescale(self, states: list[Any]) -> None:
        """Old instances may have gone different ways. Their keys differ, so no pair is made of two of them."""
        for state in states:
            if not state["tables"]:
                continue
            if any(self.forms.get(side, form) != form for side, form in state["forms"].items()):
                self._go_by_record()
            self.forms |= state["forms"]
            self._table_join().take_over(state["tables"], self.keys, self)
        if self.by_record or any(state["by_record"] for state in states):
            self._go_by_record()
        elif self.tables:
            self._await_round()
        super().rescale(states)
        for state in states:
            for side, records in state["gathered"].items():
                for record in records:
                    if self.owns(pick(record, self.keys[side])):
                        self._gather(side, record)

    def restore_state(self, state: Any) -> None:
        super().restore_state({"by_record": True, **state})
        if self.tables:
            self.tables.memory = self.memory

    def _await_round(self) -> None:
        if self.waited is None:
            self.waited = _LEAST_WAIT_SECONDS
            self.set_timer(self.waited)

    def _gather(self, side: str, record: Any) -> None:
        self.gathered.setdefault(side, []).append(record)
        self._await_round()
        if len(self.gathered[side]) >= _RECORDS_AT_ONCE:
            self._convert_records()

    def _convert_records(self) -> None:
        while self.gathered:
            from hws.filters.tables import columns

            side, records = self.gathered.popitem()
            table = columns.as_table_like(records, self._table_join().schemas.get(side))
            self.process_batch(side, columns.as_batch(table))

    def _table_join(self) -> TableJoin:
        from hws.filters.tables.joining import TableJoin

        self.tables = self.tables or TableJoin(self.kept_unmatched, self.merge, self.memory)
        return self.tables

    def _take_schema(self, port: str) -> None:
        """For a side that has brought no batch."""
        from hws.batches.arrow_layouts import empty_table
        from hws.filters.tables import columns

        if port in self.input_schemas:
            self.process_batch(port, columns.as_batch(empty_table(columns.as_schema(self.input_schemas[port]))))
        elif (self.needs_columns or port in self.names_told) and all(type(it) is str for it in listed(self.keys[port])):
            self.is_open, names = True, list(map(str, listed(self.keys[port])))
            table = columns.as_table(columns.names_alone([*self.names_told.get(port, ()), *names]))
            self._send(self._table_join().add(port, table, names))

    def _quoted_key(self, port: str) -> list[str]:
        from hws.sql.expressions import quoted

        return [quoted(field) for field in listed(self.keys[port]) if isinstance(field, str)]

    def _send_at_once(self) -> None:
        """No pair may wait. Where that takes going through all that is held each time, records are faster."""
        self._convert_records()
        if self.tables and (self.tables.indexed_side or self.needs_columns):
            self._send(self.tables.send_round())
        elif self.tables:
            self._go_by_record()

    def _go_by_record(self) -> None:
        self.by_record = True
        if self.tables is None:
            return
        from hws.filters.tables import join_rows

        tables = self.tables
        self._send(tables.send_round())
        self.tables = None
        keys: dict[str, list[Any]] = {"left": [], "right": []}
        for side in OTHER_SIDE:
            for table in tables.held(side):
                for record in join_rows.records_of(table, self.forms.get(side)):
                    keys[side].append(key := join_key(pick(record, self.keys[side])))
                    if is_missing_key(key):
                        self._send_unmatched(side, record)
                    else:
                        self.held[side].setdefault(key, []).append(record)
        if self.kept_unmatched:
            self.matched |= self.held["left"].keys() & self.held["right"].keys()
            if tables.indexed_side and tables.is_matched is not None:
                self.matched.update(compress(keys[tables.indexed_side], tables.is_matched))
        for port in OTHER_SIDE.keys() - self.open_ports:
            self._release(OTHER_SIDE[port])

    def _note_kinds(self, side: str, table: Any, key_names: list[str]) -> None:
        """A column has one type, so its first key stands for all."""
        from hws.filters.tables import join_rows

        self.without_partner += len(table)
        if parts := join_rows.first_key(table, key_names):
            key = comparable(parts[0] if isinstance(self.keys[side], int | str) else parts)
            self.examples[side].setdefault(kind_of(key), key)

    def _send(self, found: Iterable[tuple[Any, Any]]) -> None:
        from hws.filters.tables import columns, join_rows

        tables = self.tables
        assert tables
        for left, right in found:
            self.has_sent = True
            if self.merge:
                names: Any = {side: tables.key_names.get(side) or listed(key) for side, key in self.keys.items()}
                rows = join_rows.merged(left, right, tables.schemas, names, self.kept_unmatched)
                for batch in columns.as_batches(rows, self.is_open):
                    self.send_batch(batch)
            else:
                self._send_records(left, right)
        self.matched_any |= tables.has_matched

    def _send_records(self, left: Any, right: Any) -> None:
        from hws.filters.tables import join_rows

        side, own, partners = ("right", right, None) if left is None else ("left", left, right)
        for start in range(0, len(own), _RECORDS_AT_ONCE):
            some = slice(start, start + _RECORDS_AT_ONCE)
            records = join_rows.records_of(own[some], self.forms[side])
            others = repeat(None) if partners is None else join_rows.records_of(partners[some], self.forms["right"])
            for record, partner in zip(records, others, strict=False):
                self._send_pair(side, pick(record, self.keys[side]), record, partner)


def _stem(name: str) -> str:
    return re.sub(r"(_right)+$", "", name)
