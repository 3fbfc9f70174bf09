"""The methods of a flow. Each checks its arguments and notes one step; only those under "Ends" run anything."""

from __future__ import annotations

import inspect
import os
import pkgutil
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from hws import batches
from hws.errors import InputError, TopologyError, expect_type, suggest
from hws.filter import Filter
from hws.objects import signatures
from hws.objects.references import load_reference
from hws.topology import documents
from hws.topology.blame import blame
from hws.topology.documents import FAILURE_KEYS, FILTER_KEYS, STREAM_OPTIONS
from hws.topology.flows import hints, notebook, parts, steps, wiring
from hws.topology.flows.steps import Draft, End, Output, Source, Step, callers_line, mistake

Column = str | int
Columns = Column | Sequence[Column]
Path = str | os.PathLike[str]
#: A column, several, or a function of the record.
Selector = Columns | Callable[[Any], Any]
#: A path or several, a reader's or writer's class, or a whole `read` or `write` table.
File = Path | Sequence[Path] | type | dict[str, Any]

#: The keys of a filter's table that a step takes as keywords.
_FILTER_OPTIONS = tuple(key for key in FILTER_KEYS if key not in ("use", "params"))
_OPTIONS = ("name", *_FILTER_OPTIONS, *STREAM_OPTIONS)
#: The methods whose filters answer for the whole input, and so cannot let a record fail.
_FOR_WHOLE_INPUT = ("reduce", "limit", "sample", "value_counts", "union")
#: The methods whose filters see to their own routes.
_REGROUP = ("group_by", "join", "join_asof", "sort", "distinct", "map_groups", "reduce", "value_counts")
_KEYED = (*_REGROUP, "limit", "sample", "count")
#: The methods that hand on their input in the order that it came.
_KEEP_ORDER = ("map", "flat_map", "filter", "map_batches", "where", "select", "through", "cache")
#: By method, the filter that calls its function.
_FILTERS = {
    "map": "hws.filters.functions:Map",
    "flat_map": "hws.filters.functions:FlatMap",
    "filter": "hws.filters.functions:Keep",
    "map_batches": "hws.filters.functions:MapBatches",
    "map_groups": "hws.filters:MapGroups",
}
#: For a function with `@hws.compiled`: the filters that run it through `Apply`, with their params.
_COMPILING_FILTERS = {
    "map": ("hws.filters.functions:CompiledMap", {}),
    "flat_map": ("hws.filters:Apply", {"many": True}),
    "filter": ("hws.filters.functions:CompiledKeep", {}),
}


class Flow:
    """A stream of records, from `Topology.read`, `files`, `items` or `stream`. It may be used any number of times.

    A step runs on every rank. Its `options` are `name`, and the TOML keys of a filter and of the stream into it.
    """

    def __init__(self, draft: Draft, source: Source) -> None:
        draft.note_flow(source)
        self._draft = draft
        self._source = source
        #: A cache is freed once no flow holds it.
        self._holds = [step.params["cache"].hold() for step in steps.caches_behind(source)]

    def __repr__(self) -> str:
        if not isinstance(self._source, Output):
            return f"<flow of what is read at {self._source.origin}>"
        step = self._source.filter
        return f"<flow from {step}>" if isinstance(step, str) else f"<flow from {step.stem} at {step.origin}>"

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        try:
            schema = self._planned_schema()
            notes = ["Its columns are not known until it runs; see head() and schema."] if schema is None else []
        except TopologyError as error:
            schema, notes = None, [str(error)]
        return notebook.describe([repr(self), *notes], schema)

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
        """The function gets many rows at a time, never none, and returns a batch, a dict of columns or a list.

        With `rows=64` it gets 64, or fewer where an instance's share ends. A class with `__call__` is built once for
        each instance, with the further arguments if its constructor takes them, and then called.
        """
        own = {"rows": options.pop("rows")} if "rows" in options and not isinstance(options["rows"], Flow) else {}
        return self._call("map_batches", function, arguments, options, own)

    def map_groups(
        self,
        function: Callable[..., Any] | str,
        /,
        key: Selector | None,
        *arguments: Any,
        order_by: Selector | None = None,
        **options: Any,
    ) -> Flow:
        """All that the function returns or yields for each group of records with equal keys, as in `flat_map`.

        A group is a table or a list, as from `collect`. It is in the order of `order_by`, and then of the input.
        `key` and `order_by` are columns, or functions of a record. With `key=None`, all records are one group.
        """
        return self._call("map_groups", function, arguments, options, {"key": key, "order_by": order_by})

    def reduce(
        self,
        function: Callable[[Any, Any], Any] | str,
        /,
        key: Selector | None = None,
        value: Selector | None = None,
        **options: Any,
    ) -> Flow:
        """One record: all of them merged in their order by an associative function of two, or "sum", "min" or "max".

        With `key` it is `(key, total)` for each key. With `value` it merges that in place of the whole record.
        Both are columns, or functions of a record. Of no records there is no total.
        """
        if not isinstance(function, str):  # The filter checks one that is given by its name.
            _check_call("reduce", function, ["value"], {}, ())
        in_order = self._draft.keeps_order or steps.is_sorted(self._source)
        params = {"function": function, "key": key, "value": value, "in_order": in_order}
        return self._add("reduce", "hws.filters:Reduce", params, options)

    # Any records.

    def union(self, *others: Flow, **options: Any) -> Flow:
        """This flow's records, and then those of each other. Columns go by name, and one that is missing is null."""
        step = self._step("union", "hws.filters:Union", {}, options)
        sources = [part for flow in (self, *others) for part in _united(source_of(flow, self._draft))]
        step.inputs = {f"in-{number}": source for number, source in enumerate(sources, 1)}
        step.stream_keys = dict.fromkeys(step.inputs, step.stream_keys["in"])
        return self._append(step)

    def limit(self, n: int, **options: Any) -> Flow:
        """The first `n` records. Once it has them, the steps that lead only here stop, and so does the reading."""
        return self._add("limit", "hws.filters:Limit", {"count": n}, options | {"instances": 1})

    def sample(self, fraction: float, seed: int = 0, **options: Any) -> Flow:
        """Each record with the chance `fraction`, in their order. One `seed` picks the same records on any ranks."""
        use = "hws.filters:SampleInOrder" if hints.has_order(self._source) else "hws.filters:Sample"
        return self._add("sample", use, {"fraction": fraction, "seed": seed}, options)

    def value_counts(self, column: str = "value", **options: Any) -> Flow:
        """A row for each distinct value, with the columns `column` and "count". Of rows it counts that column."""
        return self._add("value_counts", "hws.filters:ValueCounts", {"column": column}, options)

    def cache(self) -> Flow:
        """The same records, which the open pool computes at their first use and then keeps on its ranks."""
        step = self._step("cache", "hws.pools.caches:CachePoint", {}, {"instances": "all"})
        step.params["cache"] = pkgutil.resolve_name("hws.pools.pools:new_cache")(self._draft, Output(step))
        return self._append(step)

    def uncache(self) -> None:
        """Frees the caches that this flow reads. Their next use computes them again."""
        for step in steps.caches_behind(self._source):
            step.params["cache"].free()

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
        return self._add("group_by", "hws.filters:GroupBy", params, {"instances": instances})

    def join(
        self,
        other: Flow,
        on: Columns | None = None,
        how: str = "inner",
        *,
        right_on: Columns | None = None,
        where: str | None = None,
        broadcast: bool = False,
        **options: Any,
    ) -> Flow:
        """Each row merged with each of `other` that has its key `on`, and with which it meets the SQL of `where`.

        `how` may be "left", "right", "outer", "semi", "anti" or "cross". `broadcast` gives `other` to every rank.
        """
        if on is None and where is None and how != "cross":
            raise mistake('join() needs a key, as in on="shop", or a condition in where=; or write how="cross"')
        keys = {name: _key("join", [it]) for name, it in _given(key=on, right_key=right_on).items()}
        params = {**keys, "how": how, "merge": True, **_given(where=where)}
        return self._join("join", "hws.filters:Join", other, params, broadcast, options)

    def join_asof(
        self,
        other: Flow,
        on: str,
        by: Columns | None = None,
        *,
        right_on: str | None = None,
        right_by: Columns | None = None,
        broadcast: bool = False,
        **options: Any,
    ) -> Flow:
        """Each row merged with the latest of `other` at or before its time `on` that has its key `by`, or nulls."""
        keys = {name: _key("join_asof", [it]) for name, it in _given(by=by, right_by=right_by).items()}
        params = {"on": on, **keys, **_given(right_on=right_on)}
        return self._join("join_asof", "hws.filters:AsOfJoin", other, params, broadcast, options)

    def sort(self, *key: Columns, descending: bool | Sequence[bool] = False, limit: Any = None, **options: Any) -> Flow:
        """The rows in order, or the first `limit` of them. `descending` is for all of the key, or a list."""
        params = {"key": _key("sort", (*key, options.pop("key", ()))), "descending": descending, **_given(limit=limit)}
        return self._add("sort", "hws.filters:Sort", params, options)

    def distinct(self, *key: Columns, **options: Any) -> Flow:
        """One row for each value of the key, which by default is the whole row."""
        columns = _flattened("distinct", (*key, options.pop("key", ())))
        params = {"key": _key("distinct", columns)} if columns else {}
        return self._add("distinct", "hws.filters:Distinct", params, options)

    # Arrays.

    def rechunk(
        self,
        *,
        whole: str | Sequence[str] | None = None,
        tiles: Mapping[str, int] | None = None,
        overlap: Mapping[str, int] | None = None,
        **options: Any,
    ) -> Flow:
        """Joins xarray pieces into one array, and cuts that anew, as `read` does with the same options."""
        return self._add("rechunk", "hws.filters:Rechunk", _given(whole=whole, tiles=tiles, overlap=overlap), options)

    # Any filter.

    def through(self, use: type | str, /, params: Mapping[str, Any] | None = None, **options: Any) -> Flow:
        """What a filter sends to its port "out". With `key`, records of equal keys meet at one instance."""
        from hws.topology import registry  # `import hws` is spared loading the parts.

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
        self._draft.add_end(End(callers_line(), self._source, {"write": table, **stream_keys}))
        return self

    def collect(self, **options: Any) -> Any:
        """Runs what this flow needs, with the options of `hws.run`. Gives a pyarrow.Table of rows, or else a list."""
        return self._collect("collect", options)

    def head(self, n: int = 5, **options: Any) -> Any:
        """The first `n` records that `collect` would give. It stops reading once it has them."""
        return self.limit(n)._collect("head", options)

    def count(self, **options: Any) -> int:
        """Runs what this flow needs, with the options of `hws.run`, and gives the number of its records."""
        return sum(self._add("count", "hws.filters.functions:Count", {}, {})._collect("count", options))

    @property
    def schema(self) -> Any:
        """The `pyarrow.Schema` of its rows. If a function made them, the flow has to run to tell."""
        import pyarrow as pa

        if (planned := self._planned_schema()) is not None:
            return planned
        result = self._collect("schema", {"quiet": True}, parts.SchemaCollector)
        return result.schema if batches.is_table(result) else pa.schema([])

    def run(self, **options: Any) -> Any:
        """Runs what this flow writes and nothing else, with the options of `hws.run`.

        If some of its writes have run before and others are new, it runs only the new ones.
        """
        writes = [end for end in self._draft.ends if end.source == self._source and "write" in end.table]
        if not (writes or ((step := steps.step_behind(self._source)) and step.may_have_effects)):
            raise mistake(
                "this flow writes nothing, so there is nothing to run; end it with write(), or call collect()"
            )
        ends = [end for end in writes if not end.has_run] or writes or [_end_in(parts.Discard, self._source)]
        return self._run("run", options, ends)

    def _collect(self, verb: str, options: Mapping[str, Any], sender: type = parts.Collector) -> Any:
        returned = self._run(verb, options, [_end_in(sender, self._source)]).returned
        result = parts.assemble(
            (it for it in returned if isinstance(it, parts.Share)), hints.named_columns(self._source)
        )
        notebook.show_tables_as_html(result)
        return result

    def _run(self, verb: str, options: Mapping[str, Any], ends: list[End]) -> Any:
        document = wiring.document_for(self._draft, *ends)
        self._draft.note_use(self._source)
        for part in (*ends, *self._draft.upstream(ends)):
            if not isinstance(part, str):
                part.has_run = True
        return pkgutil.resolve_name("hws.pools.collecting:run_part")(document, options, verb)

    def _planned_schema(self) -> Any:
        """None if only a run could tell."""
        import numpy as np
        import pyarrow as pa

        from hws.io import as_table, format_of

        name, source = "flow-schema", self._source
        last = Step("schema", callers_line(), name, "hws.filters.functions:Pass", {}, {"in": source}, {}, {"in": {}})
        document = wiring.document_for(self._draft, _end_in(parts.Discard, Output(last)))
        if (found := pkgutil.resolve_name("hws.pools.collecting:planned_schema")(document, name)) is not None:
            return found.remove_metadata() if isinstance(found, pa.Schema) else as_table(np.empty(0, found)).schema
        if isinstance(source, steps.Read) and source.reader.keys() <= {"path", "use", "encoding", "errors"}:
            with suppress(InputError):  # Lines are strings to `collect`, and the column "line" to a table step.
                if (source.reader.get("use") or format_of(source.reader["path"])) == "lines":
                    return pa.schema({"line": pa.string()})
        return None

    def _call(
        self,
        method: str,
        function: Any,
        positional: Sequence[Any],
        keywords: dict[str, Any],
        own: Mapping[str, Any] | None = None,
    ) -> Flow:
        """`own` are further params of the method's filter."""
        options = {key: it for key, it in keywords.items() if key in _OPTIONS and not isinstance(it, Flow)}
        named = {key: it for key, it in keywords.items() if key not in options}
        given: dict[int | str, Any] = dict([*enumerate(positional), *named.items()])
        sides = {key: source_of(value, self._draft) for key, value in given.items() if isinstance(value, Flow)}
        taken = options.keys() | ({"rows"} & (own or {}).keys())
        function = _load(method, function) if isinstance(function, str) else function
        _check_call(method, function, positional, named, taken)
        use, params = _filter_for(method, function, given, sides.keys())
        step = self._step(method, use, {**params, **(own or {})}, options)
        step.inputs |= {port: sides[key] for port, key in step.sides.items()}
        if re.fullmatch(r"\w+", title := getattr(function, "__name__", "")):
            step.stem = title
        return self._append(step)

    def _join(
        self, method: str, use: str, other: Flow, params: dict[str, Any], broadcast: bool, options: dict[str, Any]
    ) -> Flow:
        expect_type("broadcast", broadcast, int | None, "True or False", mistake)
        step = self._step(method, use, params, options)
        step.method = "join"  # All joins are wired alike.
        step.inputs = {"left": self._source, "right": source_of(other, self._draft)}
        step.stream_keys = {"left": step.stream_keys["in"], "right": {"route": "broadcast"} if broadcast else {}}
        return self._append(step)

    def _add(self, method: str, use: str, params: dict[str, Any], options: dict[str, Any]) -> Flow:
        return self._append(self._step(method, use, params, options))

    def _step(
        self, method: str, use: Any, params: dict[str, Any], options: dict[str, Any], is_keyed: bool = False
    ) -> Step:
        for option in options.keys() - _OPTIONS:
            known = (*_OPTIONS, *inspect.signature(getattr(self, method)).parameters.keys() - {"options"})
            hint = "the class's own go in params={...}" if method == "through" else suggest(option, known)
            raise mistake(f'{method}() has no option "{option}"; {hint}')
        for option in options.keys() & FAILURE_KEYS if method in _FOR_WHOLE_INPUT else ():
            raise mistake(f'{method}() has no option "{option}"; give it to the step before, whose records may fail')
        keys = {key: value for key, value in options.items() if key in _FILTER_OPTIONS and value is not None}
        stream_keys = {key: value for key, value in options.items() if key in STREAM_OPTIONS and value is not None}
        if "key" in stream_keys:
            stream_keys.setdefault("route", "labeled")
        name = options.get("name")
        expect_type("name", name, str | None, "text", mistake)
        if name and self._draft.is_taken(name):
            raise mistake(f'there already is a filter "{name}"')
        step = Step(method, callers_line(), method, use, params, {"in": self._source}, keys, {"in": stream_keys}, name)
        step.is_keyed = is_keyed = is_keyed or method in _KEYED
        before, is_sorted = steps.step_behind(self._source), steps.is_sorted(self._source)
        step.is_ordered = method in ("sort", "rechunk") or (method in ("limit", "sample") and is_sorted)
        if before and is_sorted and method in _KEEP_ORDER and not is_keyed and "route" not in stream_keys:
            step.is_ordered = True
            # Sorted rows need not move between steps that have as many instances.
            if keys.get("instances") != 1 and before.method != "limit":
                step.keys = {key: before.keys[key] for key in ("instances", "cores") if key in before.keys} | keys
        return step

    def _append(self, step: Step) -> Flow:
        self._draft.add_step(step)
        return Flow(self._draft, Output(step))


def _end_in(sender: type, source: Source) -> End:
    return End(callers_line(), source, {"write": {"use": sender}})


def _given(**params: Any) -> dict[str, Any]:
    return {name: value for name, value in params.items() if value is not None}


def _united(source: Source) -> list[Source]:
    """A union that is built up in a loop is one filter, or its first rows would pass through all of them."""
    step = steps.step_behind(source)
    is_plain = step and step.method == "union" and not (step.name or step.keys or any(step.stream_keys.values()))
    return list(step.inputs.values()) if step and is_plain else [source]


def source_of(flow: Any, draft: Draft) -> Source:
    if not isinstance(flow, Flow):
        raise mistake(f"{flow!r:.80} is no flow; make one with read() or items()")
    if flow._draft is not draft:
        raise mistake(f"{flow!r} belongs to another topology; begin both with the same hws.Topology")
    return flow._source


def file_table(file: Any, options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A `read` or `write` table with the options that are its own, and those that are the stream's."""
    own = {key: value for key, value in options.items() if key not in STREAM_OPTIONS}
    return documents.file_table(file) | own, {key: value for key, value in options.items() if key in STREAM_OPTIONS}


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
    aliased = re.fullmatch(r'(.+)\s+as\s+(\w+|"[^"]+")', column, re.IGNORECASE | re.DOTALL)
    return (aliased[2].strip('"'), aliased[1]) if aliased else (column, column)


def _check_call(
    method: str, function: Any, positional: Sequence[Any], named: Mapping[str, Any], options: Collection[str]
) -> None:
    """Refuses a function that cannot take a record and these arguments."""
    if isinstance(function, type) and issubclass(function, Filter):
        raise mistake(f"{method}() takes a function; for a filter, write through({function.__name__})")
    if not callable(function):
        raise mistake(f"{method}() takes a function{' of two values' * (method == 'reduce')}, not {function!r:.80}")
    if method == "map_batches" and isinstance(function, type):  # The filter finds out what takes the arguments.
        return
    try:
        signature = signatures.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # Some built-ins have none.
        return
    try:
        bound = signature.bind_partial("record", *positional, **named).arguments.keys()
        for name in (signature.parameters.keys() & options) - bound - getattr(function, "keywords", {}).keys():
            remedy = f"give the function its own with functools.partial(function, {name}=...)"
            raise mistake(f'"{name}" is an option of {method}(), and a parameter of the function too; {remedy}')
        signature.bind("record", *positional, **named)
    except TypeError as error:
        first = "two values" if method == "reduce" else "a record first"
        raise mistake(f"{method}() calls its function with {first}, and it takes {signature}: {error}") from None


def _filter_for(
    method: str, function: Any, arguments: Mapping[int | str, Any], sides: Collection[int | str]
) -> tuple[str, dict[str, Any]]:
    """The filter and its params. Arguments are by position or keyword, and those at `sides` are flows."""
    params: dict[str, Any] = {"function": function}
    if getattr(function, "_hws_compiled", False):
        if method not in _COMPILING_FILTERS or sides:
            problem = "takes no side input; collect() that, and pass arrays" if sides else "takes one record at a time"
            raise mistake(f"a function with @hws.compiled {problem}")
        use, own = _COMPILING_FILTERS[method]
        _, *names = signatures.signature(function).parameters
        by_keyword = {names[at] if isinstance(at, int) else at: value for at, value in arguments.items()}
        return use, {**params, **own, "arguments": by_keyword}
    # A topology fills in "${param}" within lists and not within tuples, so only an argument that is text has it.
    if plain := [[at, it] if isinstance(it, str) else (at, it) for at, it in arguments.items() if at not in sides]:
        params["arguments"] = plain
    if sides:
        params["sides"] = {f"side-{at}": at for at in sides}
    return _FILTERS[method], params


def _load(method: str, reference: str) -> Any:
    if not re.fullmatch(r"[^\s:]+:[\w.]+", reference):
        sql_method = "where" if method == "filter" else "select"
        raise mistake(f"{method}() takes a function; for SQL, write {sql_method}({reference!r})")
    with blame(callers_line()):
        return load_reference(reference)
