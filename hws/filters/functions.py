"""The filters that call a function: `Apply`, and those behind a flow's `map`, `filter` and their like."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

import hws
from hws import batches
from hws.reducers import Function, find_function
from hws.values import checked_count

_TEXTS_AT_ONCE = 1 << 15


class _Calling(hws.Filter):
    """`arguments` are a dict, or pairs, of a position after the record or a keyword, and its value.

    `sides` gives such a place for each further input port. That port brings one record, before any other port does.
    """

    outputs = ("out",)
    transient: tuple[str, ...] = ("call",)

    def __init__(
        self, function: str | Function, arguments: Iterable[Any] = (), sides: Mapping[str, int | str] | None = None
    ) -> None:
        self.function = find_function(function, built_in={})
        self.arguments: dict[Any, Any] = dict(arguments)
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
        self.side_values = {at: _SideList(it) if type(it) is list else it for at, it in self.side_values.items()}
        self.call = _with_arguments(self.function, *self._further_arguments())

    def _further_arguments(self) -> tuple[list[Any], dict[str, Any]]:
        given = self.arguments | self.side_values
        positional = [given[place] for place in sorted(place for place in given if isinstance(place, int))]
        return positional, {place: value for place, value in given.items() if isinstance(place, str)}


def _with_arguments(function: Function, positional: list[Any], named: dict[str, Any]) -> Function:
    return (lambda record: function(record, *positional, **named)) if positional or named else function


def _forgetting_index(method: Any) -> Any:
    def change(self: _SideList, *arguments: Any) -> Any:
        vars(self)["_index"] = None
        return method(self, *arguments)

    return change


class _SideList(list[Any]):
    """A side input, which answers `in` from a set, unless it has been changed or holds what no set can."""

    @cached_property
    def _index(self) -> set[Any] | None:
        with suppress(TypeError):
            return set(self) if all(map(_hashes_by_value, set(map(type, self)))) else None
        return None

    def __contains__(self, value: object) -> bool:
        if (index := self._index) is not None and (type(value) is str or _hashes_by_value(type(value))):
            try:
                return value in index
            except TypeError:
                pass
        return super().__contains__(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    append, extend, insert, remove, pop, clear = map(
        _forgetting_index, (list.append, list.extend, list.insert, list.remove, list.pop, list.clear)
    )
    __setitem__, __delitem__, __iadd__, __imul__ = map(
        _forgetting_index, (list.__setitem__, list.__delitem__, list.__iadd__, list.__imul__)
    )


def _hashes_by_value(kind: type) -> bool:
    """These scalars of NumPy equal values that have other hashes, as float32(0.1) does 0.1."""
    return kind.__name__ not in ("float16", "float32", "complex64", "datetime64", "timedelta64")


class Apply(_Calling):
    """Sends `function(record, **arguments)`, unless that is None.

    With `many`, the function gives any number of results. With `batches`, it takes and gives batches.
    A function with `@hws.compiled` is compiled.
    """

    inputs = ("in",)

    def __init__(
        self,
        function: str | Function,
        arguments: dict[str, Any] | None = None,
        many: bool = False,
        batches: bool = False,
    ) -> None:
        if not isinstance(arguments, Mapping | None):
            raise hws.InputError(f"arguments must be a table of keywords, not {arguments!r:.80}")
        super().__init__(function, (arguments or {}).items())
        self.many = many
        self.batches = batches
        if getattr(self.function, "_hws_compiled", False):
            if batches:
                raise hws.InputError("a function with @hws.compiled takes one record at a time; leave out `batches`")
            from hws.translator import compile_instance

            compile_instance(self, self._process_compiled)

    def _process_compiled(self, port: str, record: Any) -> None:
        result = self.function(record, **self.arguments)
        if result is not None:
            if self.many:
                for item in result:
                    self.send(item)
            else:
                self.send(result)

    def process(self, port: str, record: Any) -> None:
        if self.batches:
            raise hws.InputError(f"batches = true, but a single record came: {record!r:.80}")
        self._apply(record, self.send)

    def process_batch(self, port: str, batch: Any) -> None:
        if self.batches:
            self._apply(batch, self.send_batch)
        else:
            for row in batches.rows(batch):
                self._apply(row, self.send)

    def _apply(self, value: Any, send: Function) -> None:
        result = self.call(value)
        if self.many and not self.batches and (batches.is_frame(result) or batches.has_labels(result)):
            self.send_batch(batches.as_batch(result))  # Iterating over a data frame gives its columns.
        elif result is not None:
            for item in result if self.many else (result,):
                send(item)


class CompiledMap(Apply):
    """For a flow's `map` of a function with `@hws.compiled`. It sends None like any other result."""

    def _process_compiled(self, port: str, record: Any) -> None:
        self.send(self.function(record, **self.arguments))


class Map(_Calling):
    """Sends the function's result for each record, even if it is None."""

    def process(self, port: str, record: Any) -> None:
        if port == "in":
            self.send(self.call(record))
        else:
            self._take_side(port, record)


class FlatMap(_Calling):
    """Sends each item of the function's result, or its rows if it is a table or an array."""

    for_one_result = "use map()"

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
            remedy = f"for one result, {self.for_one_result}"
            raise hws.InputError(f"the function gave {results!r:.80}, not a list of results; {remedy}")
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

    def process(self, port: str, record: Any) -> None:
        if port != "in":
            self._take_side(port, record)
        elif type(results := self.call(record)) is list and (not results or type(results[0]) is str):
            self.texts += results
            if len(self.texts) >= _TEXTS_AT_ONCE:
                self._send_texts()
        else:
            self._send_texts()
            self._send_all(results)

    def _send_texts(self) -> None:
        texts, self.texts = self.texts, []
        batch = _as_column(texts) if texts else None
        if batch is None:
            self._send_all(texts)
        else:
            self.send_batch(batch)


def _as_column(texts: list[Any]) -> Any:
    """None unless all are strings that Arrow can hold. `pyarrow.array` is no faster, and it would load pandas."""
    import numpy as np
    import pyarrow as pa

    try:
        data = "\0".join(texts).encode() + b"\0"
    except (TypeError, UnicodeError):
        return None
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0)
    if len(ends) != len(texts) or len(data) >= 2**31:
        return None
    offsets = np.append(0, ends - np.arange(len(ends))).astype(np.int32)
    column = pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(data.translate(None, b"\0")))
    return batches.as_values(pa.RecordBatch.from_arrays([column], ["column0"]))


class KeepingSchema(hws.Filter):
    """Its rows have the schema of its input, and it shows that by an empty batch if it gets nothing."""

    has_had_input = False

    def output_schema(self, schemas: Mapping[str, Any]) -> Any:
        return schemas.get("in")

    def finish(self) -> None:
        if not self.has_had_input and getattr(schema := self.input_schemas.get("in"), "names", None):
            self.send_batch(empty_batch(schema))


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


class CompiledKeep(KeepingSchema):
    """For a flow's `filter` by a function with `@hws.compiled`.

    Compiled code gives rows types of its own. So only its verdicts are taken from it, and the rows leave as they came.
    """

    inputs = ("in",)
    outputs = ("out",)
    transient = ("test",)
    _hws_in_bulk = True

    def __init__(self, function: Function, arguments: dict[str, Any]) -> None:
        self.test = _Verdicts(function, arguments)

    def _hws_check(self) -> str:
        return self.test._hws_check()

    @property
    def _hws_interpreted(self) -> str:  # type: ignore[override]
        return self.test._hws_interpreted

    def process_records(self, port: str, records: list[Any]) -> None:
        self.has_had_input = True
        try:
            self.test.process_records(port, records)
        finally:  # After an error, those before the record at fault.
            for position in self.test.take_kept().tolist():
                self.send(records[position])

    def process_batch(self, port: str, batch: Any) -> None:
        self.has_had_input = True
        try:
            self.test.process_batch(port, batch)
        finally:
            self.send_batch(batches.take(batch, self.test.take_kept()))


class _Verdicts(Apply):
    """Runs inside another filter, and keeps whether the function was true of each record."""

    def __init__(self, function: Function, arguments: dict[str, Any]) -> None:
        super().__init__(function, arguments)
        self.pieces: list[Any] = []
        # Compiled code sends straight to a filter's ports, so this one stands in for its own.
        self._hws_send = {"out": lambda verdict: self.pieces.append([verdict])}
        self._hws_ports = self

    def _process_compiled(self, port: str, record: Any) -> None:
        self.send(bool(self.function(record, **self.arguments)))

    def send_batch(self, batch: Any, port: str = "out") -> None:
        self.pieces.append(batches.column(batch, 0))

    def take_kept(self) -> Any:
        """The positions of the true verdicts since the last call."""
        import numpy as np

        pieces, self.pieces = self.pieces, []
        return np.flatnonzero(np.concatenate([np.empty(0, bool), *pieces]))


class MapBatches(_Calling):
    """Gives the function each batch that has rows. Dicts come as an Arrow batch, and other records as a list.

    With `rows`, batches are cut and joined to that size. A class with `__call__` is built once for each instance, and
    again after a resume. It gets the further arguments if its constructor takes them, and otherwise each call does.
    """

    transient = ("call", "built")

    class Planning(hws.Planning):
        takes_tables = keeps_misfits = True

    def __init__(
        self,
        function: str | Function,
        arguments: Any = (),
        sides: Mapping[str, int | str] | None = None,
        rows: int | None = None,
    ) -> None:
        super().__init__(function, arguments, sides)
        self.rows = None if rows is None else checked_count("rows", rows)
        #: Lists or batches, with fewer than `rows` rows in all.
        self.waiting: list[Any] = []
        # A call that may be tried again, or whose rows may be set aside, must not work on those of earlier calls.
        task = getattr(self, "_hws_task", None)
        self.may_wait = task is None or task.spec.failures.is_default
        self.built: Function | None = None

    def start(self) -> None:
        if not self.sides:
            self._ready_function()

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
        if not len(batch):
            return
        if self.rows is None:
            self._apply(batch)
            return
        if self.waiting and isinstance(self.waiting[0], list) != isinstance(batch, list):
            self._apply_to_waiting()
        self.waiting.append(batch.copy() if batches.is_array(batch) else batch)  # Its owner may change an array.
        if not self.may_wait or sum(map(len, self.waiting)) >= self.rows:
            self._apply_to_waiting(keeps_rest=self.may_wait)

    def on_idle_in_cycle(self) -> None:
        self._apply_to_waiting()

    def on_watermark(self, time: Any) -> None:
        self._apply_to_waiting()
        super().on_watermark(time)

    def finish(self) -> None:
        self._apply_to_waiting()

    def _apply_to_waiting(self, keeps_rest: bool = False) -> None:
        if not (self.waiting and self.rows):
            return
        waiting, self.waiting = self.waiting, []
        joined = [list(chain(*waiting))] if isinstance(waiting[0], list) else batches.join(waiting)
        cut = [whole[start : start + self.rows] for whole in joined for start in range(0, len(whole), self.rows)]
        if keeps_rest and len(cut[-1]) < self.rows:
            self.waiting.append(cut.pop())
        for batch in cut:
            self._apply(batch)

    def _ready_function(self) -> Function:
        cls: Any = self.function
        if self.built is None and isinstance(cls, type) and any("__call__" in vars(base) for base in cls.__mro__):
            positional, named = self._further_arguments()
            try:
                inspect.signature(cls).bind(*positional, **named)
            except (TypeError, ValueError):
                self.built = _with_arguments(cls(), positional, named)
            else:
                self.built = cls(*positional, **named)
        return self.call if self.built is None else self.built

    def _apply(self, batch: Any) -> None:
        result = self._ready_function()(batch)
        if isinstance(result, dict):
            from hws.io import from_columns

            self.send_batch(from_columns(batches.with_fields(result)))
        elif isinstance(result, list):
            for record in result:
                self.send(record)
        elif (rows := batches.as_batch(result)) is not None:
            self.send_batch(batches.without_stand_in(rows))
        elif result is not None:
            raise hws.InputError(f"the function gave {result!r:.80}, not a batch, a dict of columns or a list")


class Pass(KeepingSchema):
    """Sends what it gets, as for a reader that is used twice."""

    inputs = ("in",)
    outputs: tuple[str, ...] = ("out",)

    class Planning(hws.Planning):
        gives_batches_away = True

    def process(self, port: str, record: Any) -> None:
        self.has_had_input = True
        self.send(record)

    def process_batch(self, port: str, batch: Any) -> None:
        self.has_had_input = True
        self.send_batch(batch)

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]]:
        return {} if wanted is None else {"in": sorted(wanted)}


class Count(hws.Filter):
    """At the end it sends how many records it got."""

    inputs = ("in",)
    outputs = ("out",)
    any_instance = takes_marked_batches = True
    count = 0

    def output_schema(self, schemas: Mapping[str, Any]) -> None:
        """Only a filter that has this is asked for its `columns_used`."""

    def columns_used(self, schemas: Mapping[str, Any], wanted: set[str] | None) -> dict[str, list[str]]:
        return {"in": []}

    def process_records(self, port: str, records: list[Any]) -> None:
        self.count += len(records)

    def process_batch(self, port: str, batch: Any) -> None:
        self.count += len(batch)

    def finish(self) -> None:
        self.send(self.count)


def empty_batch(schema: Any) -> Any:
    """Of an Arrow schema or a NumPy dtype."""
    import numpy as np
    import pyarrow as pa

    if not isinstance(schema, pa.Schema):
        return np.empty(0, schema)
    return pa.record_batch([pa.nulls(0, kind) for kind in schema.types], schema=schema)
