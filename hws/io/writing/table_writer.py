"""What Parquet and Arrow files share: they have one schema, are written a group of rows at a time, and end in a footer.

If later rows need wider types, the file so far is written again.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from hws import batches
from hws.batches import array_columns
from hws.io.columns import tables
from hws.io.columns.narrowing import decoded, narrowed
from hws.io.columns.records import Unfit
from hws.io.writing.format import ColumnFormat


class PartSchemas(NamedTuple):
    """The schema of a part, and the one that its values would have had without hints."""

    stored: pa.Schema
    unhinted: pa.Schema


@dataclass(eq=False, kw_only=True)
class TableWriter(ColumnFormat):
    compression: str = "none"

    compressions: ClassVar[tuple[str, ...]] = ("none",)
    group_bytes = 16 << 20
    changes_types = True
    tabled_dicts = "all"
    progress_names: ClassVar[Sequence[str]] = ("_held", "_held_bytes", "_has_records", "_unhinted", "_empty")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.compression not in (known := self.compressions):
            raise ValueError(f"`compression` must be one of {', '.join(known)}, not {self.compression!r}")
        #: The file, once there are rows, and its schema.
        self._file: Any = None
        self._schema = pa.schema([])
        #: What `append_table` has noted for `footer`. None before its first call.
        self._appended: Any = None
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        self._has_records = False
        self._unhinted = pa.schema([])
        # Some readers refuse a file without any column.
        self._empty = pa.table({name: pa.nulls(0) for name in self.columns or ["column0"]})

    def append_table(self, table: pa.Table) -> None:
        """It has the file's schema, and rows unless the file gets none."""
        raise NotImplementedError

    def footer(self) -> bytes:
        raise NotImplementedError

    def groups_in(self, file: pa.NativeFile, schema: pa.Schema) -> Iterator[pa.Table]:
        """These columns of a whole file, in the types that they were written with."""
        raise NotImplementedError

    def format_state(self) -> Any:
        return self._file and (self._schema, copy.deepcopy(self._appended))

    def restore_format_state(self, state: Any) -> None:
        if state:
            self._begin_file(state[0])
            self._appended = state[1]

    def write(self, rows: Any) -> None:
        is_list = isinstance(rows, list)
        self._has_records |= is_list or batches.is_of_dicts(rows)
        table = tables.as_table(rows, self.columns, self.hints().types if is_list else None)
        table = pa.table(list(map(array_columns.as_lists, table.columns)), names=table.schema.names)
        if not len(table):
            self._empty = table
            if not batches.is_of_dicts(rows):  # One side of a union may have columns and no rows.
                return
        self._held.append(table)
        self._held_bytes += table.nbytes + 500 * table.num_columns
        if self._held_bytes >= self.group_bytes:
            self._write_held()

    def part_schema(self) -> PartSchemas | None:
        self._write_held()
        if not self._file:  # Rows without columns make a table without rows.
            return None
        self._end_file()
        self._change_types(self.wanted_types(self._schema), lambda values, kind: narrowed(values, kind).type)
        return PartSchemas(self._schema, self._unhinted)

    def match_parts(self, schemas: Sequence[PartSchemas]) -> None:
        agreed = _agreed_types(schemas)
        if self._file:
            self._change_types(agreed, _exactly_as)
        else:
            self._held, self._empty = [], pa.table({name: pa.nulls(0, kind) for name, kind in agreed.items()})

    def close(self) -> None:
        self._write_held()
        if not self._file:
            self._begin_file(tables.narrow(self._empty, self.wanted_types(self._empty.schema)).schema)
        self._end_file()

    def wanted_types(self, schema: pa.Schema) -> dict[str, pa.DataType]:
        """Batches have their types already, but for dictionaries, which are decoded on the way."""
        hints = self.hints().types
        if self._has_records:
            return {name: kind for name, kind in hints.items() if name != "column0" or len(schema) == 1}
        coded = {name: kind for name, kind in hints.items() if pa.types.is_dictionary(kind)}
        return {it.name: coded[it.name] for it in schema if it.name in coded and decoded(coded[it.name]) == it.type}

    def _begin_file(self, schema: pa.Schema) -> None:
        self._file, self._schema, self._appended = self.output.open_anew(), schema, None

    def _end_file(self) -> None:
        if not self._file.closed:
            if self._appended is None:
                self.append_table(pa.Table.from_batches([], self._schema))
            self._file.write(self.footer())
            self._file.close()
            self._appended = None

    def _write_held(self) -> None:
        if not self._held:
            return
        table = tables.join(self._held)
        self._held, self._held_bytes = [], 0
        self._unhinted = tables.common_schema(self._unhinted, table.schema)
        wanted = self.wanted_types(table.schema)
        if self._has_records:  # A column that has outgrown its hint stays as it is.
            wanted |= {field.name: field.type for field in self._schema if field.type != pa.null()}
        table = tables.narrow(table, wanted)
        if not self._file:
            self._begin_file(table.schema)
        # Where the group does not fit the file, the values decide. A hint such as decimal(38, 2) has no room to grow.
        types = {field.name: field.type for field in self._schema}
        for field in table.schema:
            if types.get(field.name) not in (field.type, pa.null(), None):
                types[field.name] = self._unhinted.field(field.name).type
        self._rewrite(tables.covering_schema(pa.schema(types), [table]))
        self.append_table(tables.conform(table, self._schema))

    def _change_types(self, wanted: dict[str, pa.DataType], outcome: Callable[[Any, pa.DataType], pa.DataType]) -> None:
        """Of the ended file. `outcome` says which type a row group's values can take, and all groups must agree."""
        schema = self._schema
        for number, field in enumerate(schema):
            if wanted.get(field.name, field.type) == field.type:
                continue
            found = []
            with pa.OSFile(self.output.seekable_path()) as file:
                for group in self.groups_in(file, pa.schema([field])):
                    found.append(outcome(group[0], wanted[field.name]))
                    if found[-1] == field.type or found[-1] != found[0]:
                        break
                else:
                    schema = schema.set(number, field.with_type(found[0]))
        self._rewrite(schema)
        self._end_file()

    def _rewrite(self, schema: pa.Schema) -> None:
        """A file has one schema, so for another, what it holds is written again."""
        if schema == (earlier := self._schema):
            return
        self._end_file()
        with pa.OSFile(self.output.seekable_path()) as file:
            self._begin_file(schema)
            types = dict(zip(schema.names, schema.types, strict=True))
            for group in self.groups_in(file, earlier):
                self.append_table(tables.conform(tables.narrow(group, types), schema))


def _agreed_types(parts: Sequence[PartSchemas]) -> dict[str, pa.DataType]:
    """A hint stands only if it held in all parts."""
    agreed: dict[str, pa.DataType] = {}
    for name in dict.fromkeys(name for part in parts for name in part.stored.names):
        having = [part for part in parts if part.stored.get_field_index(name) >= 0]
        kinds = [part.stored.field(name).type for part in having]
        known = [kind for kind in kinds if kind != pa.null()]
        if any(kind != known[0] for kind in known):
            kinds = [part.unhinted.field(name).type for part in having]
        agreed[name] = kinds[0]
        with suppress(Unfit):  # Instances are free to write different tables.
            agreed[name] = reduce(partial(tables.common_type, name), kinds)
    return agreed


def _exactly_as(values: Any, kind: pa.DataType) -> pa.DataType:
    """`kind` if the values can have it without loss, or else their own type."""
    values, own = narrowed(values, kind), values.type
    with suppress(Unfit):
        if tables.common_type("", values.type, kind) == kind and tables.fits(values, kind):
            return kind
    return own
