"""What the steps around a source say about its records, and the work that this saves its reader.

All of this goes by the steps' methods, and by no schema. What follows from it is part of the topology, which a
checkpoint must find as it was, so the plan cannot take it over. Flows can be long, so nothing here recurses.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from hws.objects import user_code
from hws.sql.expressions import Comparison, comparisons_in, depends_on_order, has_window
from hws.topology.flows.steps import End, Output, Read, Source, Step, step_behind

Consumers = Mapping[Source, Sequence[Step | End]]
#: The params of each `where` and `select` that rows meet, in order, on their way to one use.
Way = list[dict[str, Any]]

_BLOCKING_METHODS = ("group_by", "sort", "distinct")
_TABLE_METHODS = ("where", "select", "join", *_BLOCKING_METHODS)
#: Their records are some of those of their input, as they were.
_CHOOSING_METHODS = ("filter", "limit", "sample", "cache")


def are_paths(source: Source) -> bool:
    """Whether its records are those of `files`, each of which stands for much work."""
    source = _unfiltered(source)
    return isinstance(source, Read) and source.reader.get("use") == "files"


def named_columns(source: Source) -> list[str] | None:
    """The columns that its steps name, for a table that never had a row to show them. None if it is no table."""
    names: list[str] | None = None
    selections = []
    while (step := step_behind(_unfiltered(source))) and step.method in (*_TABLE_METHODS, "value_counts"):
        if step.method == "value_counts":
            names = [step.params["column"], "count"]
        elif step.method == "group_by":
            names = [*map(str, step.params["key"]), *step.params["aggregates"]]
        if names is not None:
            break
        selections.append(step.params.get("columns", ["*"]))
        source = step.source
    for columns in reversed(selections):
        names = list(dict.fromkeys(it for name in columns for it in (names or [] if name == "*" else [name])))
    return names


def is_only_summed_up(step: Step, consumers: Consumers) -> bool:
    """Whether its results may wait, and go as tables: they all go to table filters that answer only at the end."""
    after = consumers.get(Output(step), ())
    # A filter with options may have streams that are wired by hand, or have its calls undone.
    is_plain = not step.name and step.keys.keys() <= {"instances"}
    return is_plain and bool(after) and all(_gets_plainly(it, (*_BLOCKING_METHODS, "value_counts")) for it in after)


def needs_order(step: Step) -> bool:
    """Whether a step that regroups rows gives another answer if they come in another order."""
    if step.method == "group_by":
        return any(map(depends_on_order, step.params["aggregates"].values()))
    return step.method == "distinct" and "key" in step.params


def has_order(source: Source) -> bool:
    """Whether its records have one order on any ranks."""
    waiting, seen = [source], set()
    while waiting:
        if isinstance(source := waiting.pop(), Read):  # A reader of the user's may share its input out in any way.
            use = source.reader.get("use")
            is_standard = user_code.is_hws_class(use) if isinstance(use, type) else ":" not in str(use)
            if not is_standard or source.stream_keys.keys() & {"route", "key"}:
                return False
        elif not (step := step_behind(source)):
            return False
        elif not (step in seen or step.is_ordered or step.method == "limit"):
            is_regrouped = step.is_keyed and step.use != "hws.filters:SampleInOrder"
            if is_regrouped or any("route" in keys for keys in step.stream_keys.values()):
                return False
            seen.add(step)
            waiting += [it for port, it in step.inputs.items() if port not in step.sides]
    return True


def for_reader(read: Read, consumers: Consumers) -> dict[str, Any]:
    """Plain data for `reader_options`, since the format and the params are not known until the topology is loaded."""
    if read.stream_keys or not _ends_in_tables(read, consumers):
        return {}
    return {"ways": _ways(read, consumers)}


def reader_options(reader: type, hints: Mapping[str, Any]) -> dict[str, Any]:
    """For a standard reader whose rows all go to table filters: batches, less those that no `where` would pass."""
    taken = inspect.signature(reader).parameters if user_code.is_hws_class(reader) else ()
    options: dict[str, Any] = {"batches": True} if "batches" in taken else {}
    if "skip_unless" in taken:
        first, *others = map(_required, hints["ways"])
        if common := [list(it) for it in first if all(it in other for other in others)]:
            options["skip_unless"] = common
    return options


def _unfiltered(source: Source) -> Source:
    while (step := step_behind(source)) and step.method in _CHOOSING_METHODS:
        source = step.source
    return source


def _ends_in_tables(read: Read, consumers: Consumers) -> bool:
    waiting, seen = list(consumers.get(read, ())), set()
    while waiting:
        if (consumer := waiting.pop()) in seen or _gets_plainly(consumer, _TABLE_METHODS):
            continue
        if not _gets_plainly(consumer, ("union", "limit", "sample")):
            return False
        seen.add(consumer)
        waiting += consumers.get(Output(consumer), ())
    return True


def _gets_plainly(consumer: Step | End, methods: Sequence[str]) -> TypeGuard[Step]:
    """Whether it is a step of one of these methods, with no parts of the user's before it."""
    if not isinstance(consumer, Step) or consumer.method not in methods:
        return False
    return not any(keys.keys() & {"encoders", "decoders"} for keys in consumer.stream_keys.values())


def _ways(read: Read, consumers: Consumers) -> list[Way]:
    ways: list[Way] = []
    waiting: list[tuple[Source, Step | End, Way]] = [(read, it, []) for it in reversed(consumers.get(read, ()))]
    while waiting:
        source, step, way = waiting.pop()
        later: Sequence[Step | End] = ()
        if _gets_plainly(step, _TABLE_METHODS) and _treats_rows_apart(step, source):
            way = [*way, step.params] if step.method in ("where", "select") else way
            # Streams that are wired by hand may leave a filter that has a name.
            later = () if step.name else consumers.get(Output(step), ())
            waiting += [(Output(step), it, way) for it in reversed(later)]
        if not later:
            ways.append(way)
    return ways or [[]]


def _treats_rows_apart(step: Step, source: Source) -> bool:
    """Whether leaving a row of the source out only takes away results that have its values."""
    if step.method == "join":
        # A name that both sides have is the left side's, and a reader ignores a name that it does not have.
        return step.params.get("how") not in ("right", "outer") and source != step.inputs["right"]
    if step.method == "select":
        columns = step.params["columns"]
        return not any(has_window(str(text)) for text in (columns.values() if isinstance(columns, dict) else columns))
    return step.method == "where" or (step.method == "sort" and "limit" not in step.params)


def _required(way: Way) -> list[Comparison]:
    """What holds for each row that gets to the end of the way."""
    required: list[Comparison] = []
    for params in reversed(way):
        if "where" in params:
            required += comparisons_in(params["where"])
        else:
            required = [it for it in required if _passes_unchanged(it.column, params["columns"])]
    return required


def _passes_unchanged(column: str, columns: list[str] | dict[str, str]) -> bool:
    named = columns if isinstance(columns, dict) else {name: name for name in columns}
    if not all(re.fullmatch(r"\w+|\*", str(name)) for name in named):  # An expression may name its own result.
        return False
    giving = [(name, it) for name, it in named.items() if str(name).lower() == column.lower()]
    return giving == [(column, column)] or (not giving and "*" in named)
