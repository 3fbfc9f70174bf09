"""What the tables upstream of a writer say about the rows that reach it.

A row is a plain dict, which does not know that its 1 was an int8, and no rows at all know nothing. So a writer is
given the schemas that were seen on the way. They are hints by a column's name: a filter may have changed anything.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hws import batches

#: An Arrow schema, or the NumPy dtype of a row.
Schema = Any


def schema_of(batch: Any) -> Schema | None:
    """None for an array whose rows are arrays, which keep their type."""
    if not batches.is_array(batch):
        return None if batches.is_of_dicts(batch) else batch.schema
    return batch.dtype if batch.ndim == 1 else None


def names_in(schema: Schema) -> list[str]:
    """Empty for the dtype of a plain array."""
    return list(schema.names or ())


@dataclass(frozen=True)
class Hints:
    #: The schemas one stream away from the writer, then those two streams away, and so on.
    by_distance: Sequence[Sequence[Schema]] = ()
    #: The columns that rows have if every filter on the way only passes them on, or None if that cannot be told.
    columns: Sequence[str] | None = None

    @cached_property
    def types(self) -> dict[str, Any]:
        """An Arrow type for each name, from the nearest schemas that have it."""
        from hws.io.columns.narrowing import decoded

        found: dict[str, Any] = {}
        for schemas in reversed(self.by_distance):
            for name, kind in _common_types(schemas).items():
                # Dictionaries travel decoded, so only a schema further up knows of them.
                if name not in found or decoded(found[name]) != kind:
                    found[name] = kind
        return found

    def empty_table(self, names: Sequence[str]) -> Any:
        import pyarrow as pa

        return pa.table({name: pa.nulls(0, self.types.get(name, pa.null())) for name in names})


def _common_types(schemas: Sequence[Schema]) -> dict[str, Any]:
    import pyarrow as pa

    from hws.io.columns import tables
    from hws.io.columns.records import Unfit

    found: dict[str, Any] = {}
    for schema in schemas:
        types = dict(zip(schema.names, schema.types, strict=True)) if isinstance(schema, pa.Schema) else None
        for name, kind in (tables.types_of(schema) if types is None else types).items():
            with suppress(Unfit):
                found[name] = tables.common_type(name, found.get(name, kind), kind)
    return {name: kind for name, kind in found.items() if not pa.types.is_null(kind)}
