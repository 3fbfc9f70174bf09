"""The filter that makes one stream of several."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import hws
from hws import batches
from hws.filters.functions import empty_batch
from hws.keys import is_open

#: The mark that a CSV reader gives its planned schema if its files have a header and no rows.
_BLANK = b"hws:blank"


class Union(hws.Filter):
    """Sends all that comes to any of its ports. Rows go together by the names of their columns.

    Nothing waits here. Each port's share has a place in the order, and whoever needs that order goes by the places.
    """

    outputs = ("out",)
    any_instance = True

    class Planning(hws.Planning):
        chains_ports = takes_rows_in_order = True

    def output_schema(self, schemas: Mapping[str, Any]) -> Any:
        if schemas.keys() != set(self.inputs):
            return None
        first, *others = _without_blank_text([schemas[port] for port in self.inputs])
        if all(type(other) is type(first) and other == first for other in others):
            return first
        if not all(hasattr(schema, "types") for schema in schemas.values()):  # NumPy's dtypes.
            return None
        from hws.io import Unfit, common_schema

        try:
            for other in others:
                first = common_schema(first, other)
        except Unfit as error:
            raise _not_one_table(error) from None
        return first

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]]:
        if wanted is None or self.output_schema(schemas) is None:
            return {}
        return {port: [name for name in schema.names or () if name in wanted] for port, schema in schemas.items()}

    def start(self) -> None:
        self.schema = self.output_schema(self.input_schemas)
        #: The port whose place is open.
        self.port: str | None = None
        if self.schema is not None and self.schema.names:  # No row may come to show the columns.
            self.process_batch(self.inputs[0], empty_batch(self.schema))

    def process(self, port: str, record: Any) -> None:
        self._begin(port)
        is_row = type(record) is dict and self.schema is not None
        self.send(dict.fromkeys(self.schema.names or ()) | record if is_row else record)

    def process_batch(self, port: str, batch: Any) -> None:
        self._begin(port)
        if not batches.is_table(batch) or is_open(batch):
            self.send_batch(batch)
        elif self.schema is None:  # As for dicts, the next table filter is to find the common columns and types.
            self.send_batch(batches.as_dicts(batch))
        elif batch.schema == self.schema:
            self.send_batch(batch)
        elif len(batch):
            from hws.io import Unfit, conform

            try:
                table = conform(batch, self.schema)
            except Unfit as error:
                raise _not_one_table(error) from None
            self.send_batch(table)

    def on_input_halt(self, port: str) -> None:
        self.port = None
        self._hws_task.pass_place((self._place_of(port),), (self._place_of(port) + 1,))

    def _begin(self, port: str) -> None:
        if port != self.port:
            self.port = port
            self._hws_task.pass_place((self._place_of(port),), None)

    def _place_of(self, port: str) -> int:
        return self.inputs.index(port) * self.instances + self.instance


def is_blank(schema: Any) -> bool:
    return _BLANK in (getattr(schema, "metadata", None) or ())


def _without_blank_text(schemas: list[Any]) -> list[Any]:
    """The columns of a file that has only a header are text for want of values, so they take the other sides' types."""
    if not (any(map(is_blank, schemas)) and all(hasattr(schema, "types") for schema in schemas)):
        return schemas
    import pyarrow as pa

    known = {field.name: field for schema in schemas if not is_blank(schema) for field in schema}
    return [
        pa.schema(known.get(it.name, it) if it.type == pa.string() else it for it in own) if is_blank(own) else own
        for own in schemas
    ]


def _not_one_table(error: Exception) -> hws.InputError:
    return hws.InputError(f"the rows are not those of one table: {error}; cast or rename it with select()")
