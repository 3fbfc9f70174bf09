"""The methods of a flow. Each checks its arguments and notes one step; only `collect` runs anything."""

from __future__ import annotations

import inspect
import os
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hws.errors import suggest
from hws.filter import Filter
from hws.support.errors import expect_type
from hws.topology.flows import calls
from hws.topology.flows.steps import (
    STREAM_OPTIONS,
    Draft,
    End,
    Output,
    Source,
    Step,
    callers_line,
    mistake,
    step_behind,
)

Column = str | int
Columns = Column | Sequence[Column]
Path = str | os.PathLike[str]
#: A path or several, a reader's or writer's class, or a whole `read` or `write` table.
File = Path | Sequence[Path] | type | dict[str, Any]

#: The keys of a filter's table that a step takes as keywords.
_FILTER_OPTIONS = (
    *("instances", "place", "beside", "cores", "partial", "carries", "needs"),
    *("on_failure", "retries", "max_failures", "isolate", "timeout"),
)
_OPTIONS = ("name", *_FILTER_OPTIONS, *STREAM_OPTIONS)
#: The methods that hand on their input in the order that it came.
_KEEP_ORDER = (*calls.FILTERS, "where", "select", "through")


class Flow:
    """A stream of records, from `Topology.read`, `files`, `items` or `stream`. It may be used any number of times.

    A step runs on every rank. Its `options` are `name`, and the TOML keys of a filter and of the stream into it.
    """

    def __init__(self, draft: Draft, source: Source) -> None:
        draft.sources.append(source)
        self._draft = draft
        self._source = source

    def __repr__(self) -> str:
        if not isinstance(self._source, Output):
            return f"<flow of what is read at {self._source.origin}>"
        step = self._source.filter
        return f"<flow from {step}>" if isinstance(step, str) else f"<flow from {step.stem} at {step.origin}>"

    def __iter__(self) -> Any:
        raise mistake("a flow has no records until it runs; call collect() to get them")

    # Functions.

    def map(self, function: Callable[..., Any] | str, /, *arguments: Any, **options: Any) -> Flow:
        """`function(record, ...)` for each record. None is a result like any other.

        Arguments, and keywords that are not options, go to the function. One that is a flow is collected first.
        """
        return self._call("map", function, arguments, options)

    def flat_map(self, function: Callable[..., Any] | str, /, *arguments: Any, **options: Any) -> Flow:
        """All that the function returns or yields for each record, be it items or a table's rows. None is nothing."""
        return self._call("flat_map", function, arguments, options)

    def filter(self, function: Callable[..., Any] | str, /, *arguments: Any, **options: Any) -> Flow:
        """The records for which the function is true. A table stays a table, with its types."""
        return self._call("filter", function, arguments, options)

    def map_batches(self, function: Callable[..., Any] | str, /, *arguments: Any, **options: Any) -> Flow:
        """The function gets many rows at a time, and returns a batch, a dict of columns or a list."""
        return self._call("map_batches", function, arguments, options)

    # Tables.

    def where(self, condition: str, /, **options: Any) -> Flow:
        """The rows for which the SQL condition is true."""
        if not isinstance(condition, str):
            hint = "; for a function, write filter()" if callable(condition) else ""
            raise mistake(f'where() takes SQL, such as "sold > 0", not {condition!r:.80}{hint}')
        return self._add("where", "hws.filters:Select", {"where": condition}, options)

    def select(
        self, *columns: Columns | Mapping[str, Column], instances: int | str | None = None, **named: str
    ) -> Flow:
        """These columns, and one for each keyword's SQL expression. "*" is all that there are."""
        if not (columns or named):
            raise mistake('select() needs columns, as in select("shop", paid="sold * price")')
        params = {"columns": _expressions("select", (*columns, named))}
        return self._add("select", "hws.filters:Select", params, {"instances": instances})

    def group_by(
        self, *key: Columns | Mapping[str, Column], instances: int | str | None = None, **aggregates: str
    ) -> Flow:
        """One row for each value of the key, with a column for each keyword's SQL aggregate. No key gives one row."""
        if not aggregates:
            raise mistake('group_by() needs aggregates, as in group_by("town", n="count(*)"); or see distinct()')
        _expressions("group_by", aggregates.values())
        params = {"key": _expressions("group_by", key), "aggregates": aggregates}
        return self._add("group_by", "hws.filters:GroupBy", params, {"instances": instances}, is_keyed=True)

    def join(
        self,
        other: Flow,
        on: Columns,
        how: str = "inner",
        *,
        right_on: Columns | None = None,
        broadcast: bool = False,
        **options: Any,
    ) -> Flow:
        """Each row merged with each of `other` that has its key. `broadcast` gives all of `other` to every rank."""
        expect_type("broadcast", broadcast, int | None, "True or False", mistake)
        params = {"key": _key("join", [on]), "how": how, "merge": True}
        if right_on is not None:
            params["right_key"] = _key("join", [right_on])
        step = self._step("join", "hws.filters:Join", params, options, is_keyed=True)
        step.inputs = {"left": self._source, "right": source_of(other, self._draft)}
        step.stream_keys = {"left": step.stream_keys["in"], "right": {"route": "broadcast"} if broadcast else {}}
        return self._append(step)

    def sort(self, *key: Columns, descending: bool | Sequence[bool] = False, limit: Any = None, **options: Any) -> Flow:
        """The rows in order, or the first `limit` of them. `descending` is for all of the key, or a list."""
        params = {
            "key": _key("sort", (*key, options.pop("key", ()))),
            "descending": descending,
            **({} if limit is None else {"limit": limit}),
        }
        return self._add("sort", "hws.filters:Sort", params, options, is_keyed=True)

    def distinct(self, *key: Columns, **options: Any) -> Flow:
        """One row for each value of the key, which by default is the whole row."""
        columns = _flattened("distinct", (*key, options.pop("key", ())))
        params = {"key": _key("distinct", columns)} if columns else {}
        return self._add("distinct", "hws.filters:Distinct", params, options, is_keyed=True)

    # Any filter.

    def through(self, use: type | str, /, params: Mapping[str, Any] | None = None, **options: Any) -> Flow:
        """What a filter sends to its port "out". With `key`, records of equal keys meet at one instance."""
        from hws.topology import registry
        from hws.topology.blame import blame

        if inspect.isfunction(use):
            raise mistake("through() takes a subclass of hws.Filter; for a function, write map()")
        expect_type("params", params, Mapping | None, "a dict", mistake)
        with blame(callers_line()):
            cls = registry.find_class("filter", use)
        declares = inspect.getattr_static(cls, "partitioned_by") is not vars(Filter)["partitioned_by"]
        is_keyed = declares and not options.get("partial")
        step = self._step("through", cls, dict(params or {}), options, is_keyed=is_keyed)
        step.stem = cls.__name__
        step.is_ordered |= getattr(cls, "ordered", False)
        return self._append(step)

    def port(self, name: str) -> Flow:
        """Another output port of the last step."""
        expect_type("name", name, str, "a port's name", mistake)
        if not isinstance(self._source, Output):
            raise mistake(f'a reader has no port "{name}"')
        return Flow(self._draft, Output(self._source.filter, name))

    @property
    def failures(self) -> Flow:
        """The records on which the last step failed, with their errors, if it has on_failure="collect"."""
        return self.port("failures")

    # Ends.

    def write(self, writer: File, /, **options: Any) -> Flow:
        """Writes to a path or a `Sender` class when the topology runs. Returns this same flow."""
        table, stream_keys = file_table(writer, options)
        self._draft.add_write(End(callers_line(), self._source, {"write": table, **stream_keys}))
        return self

    def collect(self, **options: Any) -> Any:
        """Runs what this flow needs, with the options of `hws.run`. Gives a pyarrow.Table of rows, or else a list."""
        if step := step_behind(self._source):
            self._draft.only_if_needed.add(step)
        return pkgutil.resolve_name("hws.launching.collecting:collect")(self._draft, self._source, options)

    def _call(self, method: str, function: Any, positional: Sequence[Any], keywords: dict[str, Any]) -> Flow:
        options = {key: it for key, it in keywords.items() if key in _OPTIONS and not isinstance(it, Flow)}
        named = {key: it for key, it in keywords.items() if key not in options}
        given: dict[int | str, Any] = dict([*enumerate(positional), *named.items()])
        sides = {key: source_of(value, self._draft) for key, value in given.items() if isinstance(value, Flow)}
        function = calls.checked_function(method, function, positional, named, options.keys())
        step = self._step(method, *calls.filter_for(method, function, given, sides.keys()), options)
        step.inputs |= {calls.side_port(key): source for key, source in sides.items()}
        if re.fullmatch(r"\w+", title := getattr(function, "__name__", "")):
            step.stem = title
        return self._append(step)

    def _add(self, method: str, use: str, params: dict[str, Any], options: dict[str, Any], **traits: bool) -> Flow:
        return self._append(self._step(method, use, params, options, **traits))

    def _step(
        self, method: str, use: Any, params: dict[str, Any], options: dict[str, Any], is_keyed: bool = False
    ) -> Step:
        for option in options.keys() - _OPTIONS:
            known = (*_OPTIONS, *inspect.signature(getattr(self, method)).parameters.keys() - {"options"})
            hint = "the class's own go in params={...}" if method == "through" else suggest(option, known)
            raise mistake(f'{method}() has no option "{option}"; {hint}')
        keys = {key: value for key, value in options.items() if key in _FILTER_OPTIONS and value is not None}
        stream_keys = {key: value for key, value in options.items() if key in STREAM_OPTIONS and value is not None}
        if "key" in stream_keys:
            stream_keys.setdefault("route", "labeled")
        name = options.get("name")
        expect_type("name", name, str | None, "text", mistake)
        namesake = self._draft.named_steps().get(name or "")
        if name in self._draft.document["filters"] or (namesake and namesake not in self._draft.already_run):
            raise mistake(f'there already is a filter "{name}"')
        step = Step(method, callers_line(), method, use, params, {"in": self._source}, keys, {"in": stream_keys}, name)
        step.is_keyed = is_keyed
        step.is_ordered = method == "sort"
        before = step_behind(self._source)
        if before and before.is_ordered and method in _KEEP_ORDER and not is_keyed and "route" not in stream_keys:
            step.is_ordered = True
            if keys.get("instances") != 1:  # Sorted rows need not move between steps that have as many instances.
                step.keys = {key: before.keys[key] for key in ("instances", "cores") if key in before.keys} | keys
        return step

    def _append(self, step: Step) -> Flow:
        self._draft.add_step(step)
        return Flow(self._draft, Output(step))


def source_of(flow: Any, draft: Draft) -> Source:
    if not isinstance(flow, Flow):
        raise mistake(f"{flow!r:.80} is no flow; make one with read() or items()")
    if flow._draft is not draft:
        raise mistake(f"{flow!r} belongs to another topology; begin both with the same hws.Topology")
    return flow._source


def file_table(file: Any, options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A `read` or `write` table with the options that are its own, and those that are the stream's."""
    table = dict(file) if isinstance(file, dict) else {"use" if isinstance(file, type) else "path": file}
    own = {key: value for key, value in options.items() if key not in STREAM_OPTIONS}
    return table | own, {key: value for key, value in options.items() if key in STREAM_OPTIONS}


def _flattened(method: str, columns: Any) -> list[Any]:
    found = [it for entry in columns for it in (entry if isinstance(entry, list | tuple) else [entry])]
    for column in found:
        if not isinstance(column, str | int | Mapping):
            raise mistake(f"{method}() takes the names of columns, or SQL, not {column!r:.80}; map() can compute one")
    return found


def _key(method: str, columns: Any) -> Any:
    found = _flattened(method, columns)
    if not found:
        raise mistake(f"{method}() needs at least one column")
    return found[0] if len(found) == 1 else found


def _expressions(method: str, columns: Any) -> Any:
    """A list of the columns, or a dict if some are given names."""
    found = [it for it in _flattened(method, columns) if it != {}]
    if not any(isinstance(it, Mapping) for it in found):
        return found
    named: dict[str, Any] = {}
    for entry in found:
        for name, expression in entry.items() if isinstance(entry, Mapping) else [_with_name(entry)]:
            if name in named:
                raise mistake(f'{method}() has the column "{name}" twice')
            (named[name],) = _flattened(method, [expression])
    return named


def _with_name(column: Column) -> tuple[str, Column]:
    if isinstance(column, int):
        return f"column{column}", column
    aliased = re.fullmatch(r"(.+)\s+as\s+(\w+)", column, re.IGNORECASE | re.DOTALL)
    return (aliased[2], aliased[1]) if aliased else (column, column)
