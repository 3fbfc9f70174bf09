"""The filter that joins two streams by key: by their columns while it gets only batches, and otherwise by record."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import TYPE_CHECKING, Any

import hws
from hws import batches
from hws.filters.record_join import CHECK_EVERY, FILTERING, OTHER_SIDE, RecordJoin, is_missing_key, kind_of
from hws.filters.union import is_blank
from hws.keys import comparable, is_open
from hws.sql.expressions import quoted
from hws.values import Fields, listed, pick

if TYPE_CHECKING:
    from hws.filters.tables.joining import Pairs, TableJoin

#: A round of pairs goes through all that is held. It waits for about twenty times as long as that takes, so that a
#: job which is reading files has none.
_LEAST_WAIT_SECONDS = 0.05
_BYTES_FOR_A_SECOND = 5e6
#: So many times as long does a byte of pickled records take.
_SLOWER = 50
_RECORDS_AT_ONCE = 4096


class Join(RecordJoin):
    """Sends `(key, left, right)` for each pair of records with equal keys, or with `merge` one row of the two.

    As in SQL, None matches nothing, and `how` says whose unmatched records are sent with None.
    "semi" and "anti" send the left rows that have a partner, or have none. "cross" has no key.
    `where` is an SQL condition that a pair must meet too. It and "cross" imply `merge`.
    """

    endless = False
    spills = True
    takes_marked_batches = True
    #: True if its rows may have more columns than they show; see `hws.keys.OPEN`.
    is_open = False
    #: By side, the names of its columns as far as a producer that had no rows could tell them.
    names_told: Mapping[str, list[str]] = {}

    def __init__(
        self,
        key: Fields | None = None,
        right_key: Fields | None = None,
        how: str = "inner",
        merge: bool = False,
        where: str | None = None,
    ) -> None:
        if not isinstance(where, str | None):
            raise hws.InputError(f'where is an SQL condition such as "t between start and stop", not {where!r:.80}')
        may_lack_key = how == "cross" or where is not None
        is_merged = merge or may_lack_key or how in FILTERING
        super().__init__(0 if key is None and not may_lack_key else key, right_key, how, is_merged)
        self.where = where
        if where is not None:
            from hws.filters.tables import sql

            sql.parse(where)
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
        """Records become tables for SQL, and where an unmatched row is merged with the other side's columns."""
        return self.where is not None or (self.merge and bool(self.kept_unmatched) and self.how not in FILTERING)

    class Planning(hws.Planning):
        needs_schema = gives_batches_away = True

        @property
        def takes_tables(self) -> bool:
            """Merged rows have the columns of all of a side's dicts; see `tables.typing_stages`."""
            return self.filter.merge and not self.filter.by_record

        @property
        def sends_tables(self) -> bool:
            """Any other join goes by record once it gets one that fits no table."""
            return self.filter.needs_columns

        @property
        def keeps_misfits(self) -> bool:
            """Dicts that hold what no column can are joined as they are."""
            return not self.filter.needs_columns

        def conditions_needed(self, schemas: Mapping[str, Any], met: list[str]) -> dict[str, list[str]]:
            from hws.filters.tables import join_conditions

            join = self.filter
            return join_conditions.before_join(join, join.where, schemas, met) if self.takes_tables else {}

        def can_fail(self, schema: Any) -> bool:
            from hws.filters.tables import columns, pushdown

            return pushdown.any_can_fail(filter(None, [self.filter.where]), columns.as_schema(schema))

    def input_parts(self, port: str) -> dict[str, Any]:
        if not self.needs_columns:
            return {}
        from hws.filters.tables.join_rows import RecordsAsBatches

        return {"encoder": RecordsAsBatches}

    def output_schema(self, schemas: Mapping[str, Any]) -> Any:
        if not self.merge:
            return None
        from hws.filters.tables import columns, join_rows

        tables = self._new_tables()
        for side, schema in schemas.items():
            tables.hold(side, empty := columns.no_rows(schema), join_rows.key_names(empty, self.keys[side]))
        if len(schemas) < 2:
            return None
        if not any(map(is_blank, schemas.values())):  # A file with only a header has no types to go by.
            tables.check()
        return columns.sent_schema(tables.merged().schema)

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]]:
        key_names = [field for key in self.keys.values() for field in listed(key) if isinstance(field, str)]
        if not (self.merge and len(schemas) == 2) or len(key_names) < 2 * len(listed(self.keys["left"])):
            return {}
        from hws.filters.tables import columns, sql

        if (tested := sql.names_in(self.where) if self.where else set()) is None:
            return {}
        used = {}
        for side, schema in schemas.items():
            sent = set() if side == "right" and self.how in FILTERING else wanted
            if sent is not None:
                # A name with "_right" stays what it is only while the columns that made it so are there.
                stems = {_stem(name) for name in (*sent, *tested, *key_names)}
                used[side] = [it for it in columns.as_schema(schema).names if _stem(it) in stems]
        return used

    def process(self, port: str, record: Any) -> None:
        if not self.by_record:
            if self.needs_columns:
                self._gather(port, record)
                return
            self._go_by_record()
        RecordJoin.process(self, port, record)
        if self.parts is not None:
            self._await_round()

    def process_batch(self, port: str, batch: Any) -> None:
        from hws.filters.tables import columns, join_rows

        if columns.is_names_alone(batch):
            self.names_told = {**self.names_told, port: columns.user_columns(batch)}
            return
        if is_open(batch):
            self.is_open, batch = True, columns.with_nulls_for(batch, map(quoted, self._named_columns(port)))
        keyed = None if self.by_record else join_rows.as_keyed_table(batch, self.keys[port], self.merge)
        form = join_rows.form_of(batch)
        if keyed is None and self.needs_columns:
            raise hws.InputError("merge takes rows whose fields have names")
        if keyed is None or not (self.merge or self.forms.setdefault(port, form) == form):
            for record in batches.rows(batch):
                self.process(port, record)
            return
        table, names = keyed
        if not self.matched_any:  # A column has one type, so its first key stands for all.
            self.without_partner += len(table)
            first = table[join_rows.first_with_key(table, names)]
            for parts in zip(*(batches.values(first[name]) for name in names), strict=True):
                key = comparable(parts[0] if isinstance(self.keys[port], int | str) else parts)
                self.examples[port].setdefault(kind_of(key), key)
        self._send(self._table_join().add(port, table, names))
        if len(batch):
            self._await_round()

    def on_timer(self, tag: Any) -> None:
        self._convert_records()
        if self.waited is None or not (self.tables or self.parts):
            return
        nbytes = self.tables.bytes_in_a_round() if self.tables else 0
        nbytes += self.parts.nbytes() * _SLOWER if self.parts else 0
        due = max(_LEAST_WAIT_SECONDS, nbytes / _BYTES_FOR_A_SECOND)
        if self.waited < due:
            self.set_timer(due - self.waited)
            self.waited = due
            return
        self.waited = None
        if self.tables:
            self._send(self.tables.send_round())
        else:
            self._join_parts()
        if not (self.matched_any or self._hws_inputs_end) and self.without_partner >= CHECK_EVERY:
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
        if self.tables and len(self.tables.schemas) == 2:
            if not (self.is_open or any(map(is_blank, self.input_schemas.values()))):
                self.tables.check()
            if self.merge and not self.has_sent:
                self._send([None])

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
        if self.parts:
            self._await_round()
        for state in states:
            for side, records in state["gathered"].items():
                for record in records:
                    if self.owns(pick(record, self.keys[side])):
                        self._gather(side, record)

    def restore_state(self, state: Any) -> None:
        super().restore_state(state)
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
        self.tables = self.tables or self._new_tables()
        return self.tables

    def _new_tables(self) -> TableJoin:
        from hws.filters.tables.joining import TableJoin

        return TableJoin(self.how, self.kept_unmatched, self.where, self.merge, self.memory)

    def _take_schema(self, port: str) -> None:
        """For a side that has brought no batch."""
        from hws.filters.tables import columns

        key = listed(self.keys[port])
        if port in self.input_schemas:
            self.process_batch(port, columns.as_batch(columns.no_rows(self.input_schemas[port])))
        elif (self.needs_columns or port in self.names_told) and all(type(it) is str for it in key):
            self.is_open, names = True, [*self.names_told.get(port, ()), *self._named_columns(port)]
            self._table_join().hold(port, columns.as_table(columns.names_alone(names)), list(map(str, key)))

    def _named_columns(self, port: str) -> list[str]:
        """Those that an open side must have."""
        return [field for field in listed(self.keys[port]) if isinstance(field, str)]

    def _send_at_once(self) -> None:
        """No pair may wait. Where that takes going through all that is held each time, records are faster."""
        self._convert_records()
        if self.tables and (self.tables.indexed_side or self.needs_columns):
            self._send(self.tables.send_round())
        elif self.tables:
            self._go_by_record()
        elif self.parts and self.waited is not None:
            self.waited = None
            self._join_parts()

    def _go_by_record(self) -> None:
        self.by_record = True
        if self.tables is None:
            return
        from hws.filters.tables import join_rows

        tables = self.tables
        self._send(tables.send_round())
        self.tables = None
        for side in OTHER_SIDE:
            flags = tables.is_matched if side == tables.indexed_side else None
            records = (it for table in tables.held(side) for it in join_rows.records_of(table, self.forms.get(side)))
            for record, is_matched in zip(records, repeat(False) if flags is None else flags.tolist(), strict=False):
                if is_missing_key(key := self._key_of(side, record)):
                    self._send_unmatched(side, record)
                elif not (is_matched and self.how in FILTERING):
                    self._hold(side, key, record, is_matched)
        for port in OTHER_SIDE.keys() - self.open_ports if self.parts is None else ():
            self._release(OTHER_SIDE[port])

    def _send(self, found: Iterable[Pairs | None]) -> None:
        """None stands for the columns alone."""
        from hws.filters.tables import columns

        tables = self.tables
        assert tables
        for pairs in found:
            self.has_sent = True
            if self.merge:
                for batch in columns.as_batches(tables.merged(pairs), self.is_open):
                    self.send_batch(batch)
            elif pairs:
                self._send_records(pairs)
        self.matched_any |= tables.has_matched

    def _send_records(self, pairs: Pairs) -> None:
        from hws.filters.tables import join_rows

        side, own, partners = ("right", pairs.right, None) if pairs.left is None else ("left", *pairs)
        assert own is not None
        for start in range(0, len(own), _RECORDS_AT_ONCE):
            some = slice(start, start + _RECORDS_AT_ONCE)
            records = join_rows.records_of(own[some], self.forms[side])
            others = repeat(None) if partners is None else join_rows.records_of(partners[some], self.forms["right"])
            for record, partner in zip(records, others, strict=False):
                self._send_pair(side, pick(record, self.keys[side]), record, partner)


def _stem(name: str) -> str:
    return re.sub(r"(_right)+$", "", name.lower())
