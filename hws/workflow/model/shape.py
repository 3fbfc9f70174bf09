"""Makes a table of tuples that may differ in their columns and in the types of their values."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from pickle import loads

from hws.workflow.model.spool import Record, in_chunks
from hws.workflow.model.tuples import Row


class TableShape:
    """The columns in the order of their first appearance. With no tuples, they are the `known` ones."""

    def __init__(self, records: Iterable[Record], known: Sequence[str]) -> None:
        self.records = records
        rows = (loads(packed) for _, packed in records)
        forms = {(tuple(row), tuple(map(type, row.values()))): None for row in rows}
        self.is_empty = not forms
        self.types: dict[str, set[type]] = {} if forms else {name: set() for name in known}
        for names, types in forms:
            for name, kind in zip(names, types, strict=True):
                self.types.setdefault(name, set()).add(kind)
        self.is_ragged = any(names != tuple(self.types) for names, _ in forms)

    @property
    def columns(self) -> list[str]:
        return list(self.types)

    def having(self, wanted: type) -> list[str]:
        return [name for name, types in self.types.items() if any(issubclass(kind, wanted) for kind in types)]

    def chunks(self, *, as_table: bool) -> Iterator[list[Row]]:
        """Files become their paths. In a table, missing values are None, and numbers among text become text."""
        to_text = dict.fromkeys(self.having(PurePath), PurePath)
        if as_table:  # One activation may have written 007 to a column, and another 123.
            mixed = set(self.having(numbers.Number)) & {*self.having(str), *to_text}
            to_text |= dict.fromkeys(mixed, PurePath | numbers.Number)  # type: ignore[arg-type]
        for chunk in in_chunks(self.records):
            rows = [loads(packed) for _, packed in chunk]
            if as_table and self.is_ragged:
                rows = [{name: row.get(name) for name in self.types} for row in rows]
            for name, kinds in to_text.items():
                for row in rows:
                    if isinstance(row.get(name), kinds):
                        row[name] = str(row[name])
            yield rows
