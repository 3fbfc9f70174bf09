"""The options `columns` and `types`, which all readers of tables take."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hws.batches import NO_FIELDS
from hws.errors import InputError
from hws.io import options
from hws.io.columns import records
from hws.io.files import hive
from hws.io.files.opening import Source
from hws.io.reading.reader import FileReader

Types = str | Mapping[str, str] | None

#: Arrow's own "float" has 32 bits, which few who write it mean.
_TYPE_NAMES = {
    "int": "int64",
    "integer": "int64",
    "float": "float64",
    "text": "string",
    "date": "date32",
    "datetime": "timestamp[us]",
    "timestamp": "timestamp[us]",
}


@dataclass(eq=False, kw_only=True)
class TableReader(FileReader):
    columns: Sequence[str] | None = None
    types: Types = None
    #: Without `columns`: only these are read, as far as the files have them, and in the files' order and spelling.
    used_columns: Sequence[str] | None = None

    #: How much of a text format's input decides the types.
    sample_bytes = 8 << 20
    widening = staticmethod(records.widening)

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect_names(self, "columns")
        options.expect(self, list | tuple, "a list of names", "used_columns")
        check_types(self.types)

    def planned_schema(self) -> Any:
        """For a format whose layout has the `schema` of its batches, or None there."""
        if not self.planned.layout or (schema := self.planned.layout.schema) is None:
            return None
        import pyarrow as pa

        return schema.append(pa.field(self.index, pa.int64())) if self.index else schema

    def sample_sizes(self, files: list[Source]) -> list[tuple[Source, int]]:
        """How much to take from the start of which files."""
        sizes, left = [], self.sample_bytes
        for number, source in enumerate(files):
            if left <= 0:
                break
            sizes.append((source, max(left // (len(files) - number), min(left, 1 << 14))))
            left -= sizes[-1][1] if source.compressed else min(sizes[-1][1], source.size or 0)
        return sizes

    def folder_values(self, files: list[Source]) -> dict[str, dict[str, Any]]:
        """The columns that each file's folders name, as in year=2024."""
        values = hive.values_of(files, self.path)
        names = dict.fromkeys(name for own in values.values() for name in own if self.position.has_folder_columns)
        return {path: {name: own.get(name) for name in names} for path, own in values.items()}

    def with_asked_for(self, names: list[str]) -> list[str]:
        """For an input that may not have shown all its columns: with those that `columns` and `types` name."""
        known = {name.casefold() for name in names}
        asked = dict.fromkeys([*(self.columns or ()), *(self.types if isinstance(self.types, Mapping) else ())])
        return [*names, *(name for name in asked if name.casefold() not in known)]

    def select(self, names: Sequence[str], file: object, earlier: Sequence[str] = ()) -> dict[str, str]:
        """Each column to read, with the file's spelling of it. `earlier` are those of the files before."""
        names = [name for name in names if name != NO_FIELDS] or names
        if self.used_columns is not None and not self.columns:
            used = {name.lower() for name in (*self.used_columns, *earlier)}
            # Rows can be counted only if they have a column.
            names = [name for name in names if name.lower() in used] or names[:1]
        wanted = self.columns or earlier or names
        known = dict.fromkeys(names)
        chosen = {name: options.match(name, known, file) for name in wanted}
        if not self.columns and (extra := set(names) - set(chosen.values())):
            raise InputError(
                f'{file}: the files before it have no column "{min(extra)}"; choose the common ones with `columns`'
            )
        refuse_repeated_names(chosen.values(), names, file)
        return chosen


def refuse_repeated_names(chosen: Iterable[str], names: Sequence[str], file: object) -> None:
    counts = Counter(names)
    for name in chosen:
        if counts[name] > 1:
            raise InputError(f'{file}: more than one column is named "{name}"')


def check_types(types: Types) -> None:
    if not isinstance(types, str | Mapping | None):
        raise ValueError(f"`types` must be a type, or a table of columns and their types, not {types!r}")
    for name in [types] if isinstance(types, str) else (types or {}).values():
        _type_named(name)


def named_types(types: Types, chosen: Mapping[str, str], names: Sequence[str], file: object) -> dict[str, Any]:
    """The Arrow types that the user gave to the chosen columns."""
    if isinstance(types, str):
        return dict.fromkeys(chosen, _type_named(types))
    known = dict.fromkeys(names)
    given = {options.match(name, known, file): kind for name, kind in (types or {}).items()}
    return {name: _type_named(given[spelt]) for name, spelt in chosen.items() if spelt in given}


def _type_named(name: str) -> Any:
    import pyarrow as pa

    try:
        if decimal := re.fullmatch(r"decimal(?:128)?\( *(\d+) *(?:, *(\d+) *)?\)", name.lower()):
            digits, scale = int(decimal[1]), int(decimal[2] or 0)
            if scale <= digits:
                return pa.decimal128(digits, scale) if digits <= 38 else pa.decimal256(digits, scale)
        return pa.type_for_alias(_TYPE_NAMES.get(name.lower(), name))
    except (ValueError, AttributeError, OverflowError):
        raise ValueError(
            f"`types` has the unknown type {name!r}; use string, int, float, bool, date, timestamp, "
            "decimal(12, 2), or an Arrow name such as float32"
        ) from None
