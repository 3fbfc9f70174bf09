"""The filter that joins two streams by key: by their columns while it gets only batches, and otherwise by record."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import TYPE_CHECKING, Any

import hws
from hws import batches
from hws.filters.record_join import CHECK_EVERY, FILTERING, OTHER_SIDE, RecordJoin, is_missing_key, kind_of
from hws.keys import comparable, is_open
from hws.values import Fields, checked_fields, listed, pick

if TYPE_CHECKING:
    from hws.filters.tables.joining import TableJoin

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
    #: By port, the schemas that are known before any work. hws sets it.
    input_schemas: Mapping[str, Any] = {}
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

            return join_conditions.before_join(self.filter, schemas, met) if self.takes_tables else {}

    def input_parts(self, port: str) -> dict[str, Any]:
        if not self.needs_columns:
            return {}
        from hws.filters.tables.join_rows import RecordsAsBatches

        return {"encoder": RecordsAsBatches}

    def output_schema(self, schemas: Mapping[str, Any]) -> Any:
        if not (self.merge and len(schemas) == 2):
            return None
        from hws.batches.arrow_layouts import empty_table
        from hws.filters.tables import columns, join_conditions, join_rows

        empty = {side: empty_table(columns.as_schema(schema)) for side, schema in schemas.items()}
        names = {side: join_rows.key_names(table, self.keys[side]) for side, table in empty.items()}
        if self.where is not None:
            join_conditions.on_sides(self.where, (empty["left"].schema, empty["right"].schema), tuple(names["right"]))
        return columns.sent_schema(self._merged_rows(empty["left"], empty["right"], {}, names).schema)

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
            self.is_open, batch = True, columns.with_nulls_for(batch, self._named_columns(port))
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
        self._add(port, *keyed)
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
        if self.parts:
            self._await_round()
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

        self.tables = self.tables or TableJoin(self.how, self.kept_unmatched, self.where, self.merge, self.memory)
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
            self._add(port, columns.with_nulls_for(table, self._named_columns(port)), names)

    def _add(self, side: str, table: Any, key_names: list[str]) -> None:
        self._send(self._table_join().add(side, table, key_names))

    def _named_columns(self, port: str) -> list[str]:
        """Those that an open side must have, as expressions."""
        from hws.sql.expressions import quoted

        return [quoted(field) for field in listed(self.keys[port]) if isinstance(field, str)]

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

    def _note_kinds(self, side: str, table: Any, key_names: list[str]) -> None:
        """A column has one type, so its first key stands for all."""
        from hws.filters.tables import join_rows

        self.without_partner += len(table)
        if key_names and (parts := join_rows.first_key(table, key_names)):
            key = comparable(parts[0] if isinstance(self.keys[side], int | str) else parts)
            self.examples[side].setdefault(kind_of(key), key)

    def _send(self, found: Iterable[tuple[Any, Any]]) -> None:
        from hws.filters.tables import columns

        tables = self.tables
        assert tables
        for left, right in found:
            self.has_sent = True
            if self.merge:
                names: Any = {side: tables.key_names.get(side) or listed(key) for side, key in self.keys.items()}
                for batch in columns.as_batches(self._merged_rows(left, right, tables.schemas, names), self.is_open):
                    self.send_batch(batch)
            else:
                self._send_records(left, right)
        self.matched_any |= tables.has_matched

    def _merged_rows(self, left: Any, right: Any, schemas: Mapping[str, Any], key_names: Mapping[str, Any]) -> Any:
        from hws.filters.tables import join_rows

        return left if self.how in FILTERING else join_rows.merged(left, right, schemas, key_names, self.kept_unmatched)

    def _send_records(self, left: Any, right: Any) -> None:
        from hws.filters.tables import join_rows

        side, own, partners = ("right", right, None) if left is None else ("left", left, right)
        for start in range(0, len(own), _RECORDS_AT_ONCE):
            some = slice(start, start + _RECORDS_AT_ONCE)
            records = join_rows.records_of(own[some], self.forms[side])
            others = repeat(None) if partners is None else join_rows.records_of(partners[some], self.forms["right"])
            for record, partner in zip(records, others, strict=False):
                self._send_pair(side, pick(record, self.keys[side]), record, partner)


class PartnerKeys:
    """By this a join tells a reader on its rank which keys the other side has, so that the reader leaves the rest out.

    That is true of the whole job, and rows that come all the same do no harm, so no checkpoint needs it.
    """

    #: A table of the other side's keys, once that side has ended. They count only if each instance has got all.
    keys: Any = None
    are_all = False


_partner_keys: weakref.WeakValueDictionary[str, PartnerKeys] = weakref.WeakValueDictionary()


def partner_keys(token: str) -> PartnerKeys:
    """The same object for all in this process that the planner has given the token."""
    return _partner_keys.setdefault(token, PartnerKeys())


class PlannedJoin(Join):
    """The planner puts it in the place of a `Join` whose `side` is scanned from large files."""

    transient = ("side", "partners")

    def __init__(self, side: str, token: str, is_copied: bool, options: Mapping[str, Any]) -> None:
        super().__init__(**options)
        self.side, self.partners = side, partner_keys(token)
        self.partners.are_all |= is_copied

    def on_input_halt(self, port: str) -> None:
        super().on_input_halt(port)
        if not self.open_ports:
            self.partners.keys = None
        elif self.open_ports == {self.side} and self.tables and self.tables.indexed_side:
            self.partners.keys = self.tables.indexed_keys(listed(self.keys[self.side]))
            self.partners.are_all |= self.instances == 1


class AsOfJoin(Join):
    """Merges each left row with the latest right row at or before its time `on` that has its key `by`, or with nulls.

    Of several such rows, that is the greatest, as their columns compare from the first to the last.
    """

    def __init__(
        self, on: str, by: Fields | None = None, right_on: str | None = None, right_by: Fields | None = None
    ) -> None:
        self.times = {"left": on, "right": on if right_on is None else right_on}
        if not all(isinstance(name, str) for name in self.times.values()):
            raise hws.InputError('on and right_on each name one column of times; the keys to match go in "by"')
        for name, fields in (("by", by), ("right_by", right_by)):
            if fields is not None:
                checked_fields(name, fields)
        if right_by is not None and (by is None or len(listed(by)) != len(listed(right_by))):
            raise hws.InputError("by and right_by must have as many columns as each other")
        super().__init__(by, right_by, "cross" if by is None else "left", merge=True)
        self.how, self.kept_unmatched = "left", ("left",)

    @property
    def needs_columns(self) -> bool:
        return True

    def output_schema(self, schemas: Mapping[str, Any]) -> Any:
        from hws.batches.arrow_layouts import empty_table
        from hws.filters.tables import columns, matching

        tables = {side: empty_table(columns.as_schema(schema)) for side, schema in schemas.items()}
        times = {side: batches.raw_column(table, self.times[side]) for side, table in tables.items()}
        if len(times) == 2:
            matching.ordered_alike(**times)
        return super().output_schema(schemas)

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]]:
        from hws.filters.tables import columns

        used = super().columns_used(schemas, wanted if wanted is None else {*wanted, *self.times.values()})
        if "right" in used:
            # Any column before one that is seen may settle a tie.
            names = columns.as_schema(schemas["right"]).names
            used["right"] = names[: names.index(used["right"][-1]) + 1]
        return used

    def on_watermark(self, time: Any) -> None:
        """It must not overtake the left rows that wait for the right side's end."""
        if self.tables and self.tables.indexed_side:
            super().on_watermark(time)

    def _table_join(self) -> TableJoin:
        from hws.filters.tables.joining import AsOfTables

        if self.tables is None:
            self.tables = AsOfTables(self.how, self.kept_unmatched, None, self.merge, self.memory)
            self.tables.times = self.times
        return self.tables

    def _add(self, side: str, table: Any, key_names: list[str]) -> None:
        batches.raw_column(table, self.times[side])  # Raises if there is none.
        super()._add(side, table, key_names)

    def _named_columns(self, port: str) -> list[str]:
        from hws.sql.expressions import quoted

        return [*super()._named_columns(port), quoted(self.times[port])]

    def _merged_rows(self, left: Any, right: Any, schemas: Mapping[str, Any], key_names: Mapping[str, Any]) -> Any:
        """The right side's time stays if it has a name of its own."""
        shared = [self.times["right"]] if self.times["left"] == self.times["right"] else []
        return super()._merged_rows(left, right, schemas, {**key_names, "right": [*key_names["right"], *shared]})


def _stem(name: str) -> str:
    return re.sub(r"(_right)+$", "", name.lower())
