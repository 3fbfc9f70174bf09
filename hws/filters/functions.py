"""The filters behind a flow's `map`, `flat_map`, `filter` and `map_batches`, and behind a reader that is used twice."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import hws
from hws import batches
from hws.reducers import Function, find_function

_TEXTS_AT_ONCE = 1 << 15


class _Calling(hws.Filter):
    """`arguments` are pairs of a position after the record, or a keyword, and its value.

    `sides` gives such a place for each further input port. That port brings one record, before any other port does.
    """

    outputs = ("out",)
    transient = ("call",)

    def __init__(
        self, function: str | Function, arguments: Iterable[Any] = (), sides: Mapping[str, int | str] | None = None
    ) -> None:
        self.function = find_function(function, built_in={})
        self.arguments: dict[int | str, Any] = dict(arguments)
        self.sides = dict(sides or {})
        self.side_values: dict[int | str, Any] = {}
        self._bind()

    def restore_state(self, state: Any) -> None:
        super().restore_state(state)
        self._bind()

    def _take_side(self, port: str, value: Any) -> None:
        self.side_values[self.sides[port]] = value
        self._bind()

    def _bind(self) -> None:
        function, given = self.function, self.arguments | self.side_values
        positional = [given[place] for place in sorted(place for place in given if isinstance(place, int))]
        named = {place: value for place, value in given.items() if isinstance(place, str)}
        self.call: Function = (lambda record: function(record, *positional, **named)) if given else function


class Map(_Calling):
    """Sends the function's result for each record, even if it is None."""

    def process(self, port: str, record: Any) -> None:
        if port == "in":
            self.send(self.call(record))
        else:
            self._take_side(port, record)


class FlatMap(_Calling):
    """Sends each item of the function's result, or its rows if it is a table or an array."""

    def process(self, port: str, record: Any) -> None:
        if port == "in":
            self._send_all(self.call(record))
        else:
            self._take_side(port, record)

    def _send_all(self, results: Any) -> None:
        if results is None:
            return
        if type(results) is not list and (batch := batches.as_batch(results)) is not None:
            self.send_batch(batch)
        elif isinstance(results, Mapping) or not hasattr(results, "__iter__"):
            raise hws.InputError(f"the function gave {results!r:.80}, not a list of results; for one result, use map()")
        else:
            send = self.send
            for result in results:
                send(result)


class GatheringFlatMap(FlatMap):
    """For consumers that take tables and answer only at the end: lists of strings gather, and leave as one column."""

    def start(self) -> None:
        self.texts: list[str] = []

    def on_idle_in_cycle(self) -> None:
        self._send_texts()

    def finish(self) -> None:
        self._send_texts()

    def _send_all(self, results: Any) -> None:
        if type(results) is list and (not results or type(results[0]) is str):
            self.texts += results
            if len(self.texts) >= _TEXTS_AT_ONCE:
                self._send_texts()
        else:
            super()._send_all(results)

    def _send_texts(self) -> None:
        import pyarrow as pa

        texts, self.texts = self.texts, []
        if set(map(type, texts)) == {str}:
            self.send_batch(batches.as_values(pa.record_batch({"column0": pa.array(texts, pa.string())})))
        else:
            super()._send_all(texts)


class KeepingSchema(hws.Filter):
    """Its rows have the schema of its input, and it shows that by an empty batch if it gets nothing."""

    #: By port, the schemas that are known before any work. hws sets it.
    input_schemas: Mapping[str, Any] = {}
    has_had_input = False

    def output_schema(self, schemas: Mapping[str, Any]) -> Any:
        return schemas.get("in")

    def finish(self) -> None:
        if not self.has_had_input and getattr(schema := self.input_schemas.get("in"), "names", None):
            self.send_batch(_empty_batch(schema))


class Keep(_Calling, KeepingSchema):
    """Sends the records for which the function is true. Rows of a batch leave as a batch."""

    def process(self, port: str, record: Any) -> None:
        if port != "in":
            self._take_side(port, record)
            return
        self.has_had_input = True
        if self.call(record):
            self.send(record)

    def process_batch(self, port: str, batch: Any) -> None:
        import numpy as np

        self.has_had_input = True
        verdicts: list[bool] = []
        for row in batches.rows(batch):
            try:
                verdicts.append(bool(self.call(row)))
            except Exception as error:
                # This tells the engine which row failed, and that those before it are dealt with.
                error.batch_row = len(verdicts)  # type: ignore[attr-defined]
                self.send_batch(batches.take(batch, np.flatnonzero(verdicts)))
                raise
        self.send_batch(batches.take(batch, np.flatnonzero(verdicts)))


class MapBatches(_Calling):
    """Gives the function each batch that has rows. Dicts come as an Arrow batch, and other records as a list."""

    class Planning(hws.Planning):
        takes_tables = keeps_misfits = True

    def process_records(self, port: str, records: list[Any]) -> None:
        if port != "in":
            self._take_side(port, *records)
        elif all(type(record) is dict for record in records):
            from hws.io import Unfit, as_table

            try:
                table = as_table(records)
            except Unfit as error:
                raise hws.InputError(f"the dicts make no batch: {error}; map() takes any record") from None
            for batch in batches.pieces(table):
                self.process_batch(port, batch)
        else:
            self.process_batch(port, records)

    def process_batch(self, port: str, batch: Any) -> None:
        result = self.call(batch) if len(batch) else None
        if isinstance(result, dict):
            from hws.io import from_columns

            self.send_batch(from_columns(result))
        elif isinstance(result, list):
            for record in result:
                self.send(record)
        elif (rows := batches.as_batch(result)) is not None:
            self.send_batch(rows)
        elif result is not None:
            raise hws.InputError(f"the function gave {result!r:.80}, not a batch, a dict of columns or a list")


class Pass(KeepingSchema):
    """Sends what it gets."""

    inputs = ("in",)
    outputs = ("out",)

    def process(self, port: str, record: Any) -> None:
        self.has_had_input = True
        self.send(record)

    def process_batch(self, port: str, batch: Any) -> None:
        self.has_had_input = True
        self.send_batch(batch)

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]]:
        return {} if wanted is None else {"in": sorted(wanted)}


def _empty_batch(schema: Any) -> Any:
    """Of an Arrow schema or a NumPy dtype."""
    import numpy as np
    import pyarrow as pa

    if not isinstance(schema, pa.Schema):
        return np.empty(0, schema)
    return pa.record_batch([pa.nulls(0, kind) for kind in schema.types], schema=schema)
