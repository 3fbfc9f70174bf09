"""The filter that applies a function."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import hws
from hws.batches import as_batch, has_labels, is_frame, rows
from hws.reducers import Function, find_function


class Apply(hws.Filter):
    """Sends `function(record, **arguments)`, unless that is None.

    With `many`, the function gives any number of results. With `batches`, it takes and gives batches.
    A function with `@hws.compiled` is compiled.
    """

    inputs = ("in",)
    outputs = ("out",)

    def __init__(
        self,
        function: str | Function,
        arguments: dict[str, Any] | None = None,
        many: bool = False,
        batches: bool = False,
    ) -> None:
        self.function = find_function(function, built_in={})
        if not isinstance(arguments, Mapping | None):
            raise hws.InputError(f"arguments must be a table of keywords, not {arguments!r:.80}")
        self.arguments = dict(arguments or {})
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
            for row in rows(batch):
                self._apply(row, self.send)

    def _apply(self, value: Any, send: Function) -> None:
        result = self.function(value, **self.arguments)
        if self.many and not self.batches and (is_frame(result) or has_labels(result)):
            self.send_batch(as_batch(result))  # Iterating over a data frame gives its columns.
        elif result is not None:
            for item in result if self.many else (result,):
                send(item)


class CompiledMap(Apply):
    """For a flow's `map` of a function with `@hws.compiled`. It sends None like any other result."""

    def _process_compiled(self, port: str, record: Any) -> None:
        self.send(self.function(record, **self.arguments))


class CompiledTest(Apply):
    """Sends whether the function is true, for a flow's `filter` to keep the rows by."""

    def _process_compiled(self, port: str, record: Any) -> None:
        self.send(bool(self.function(record, **self.arguments)))
