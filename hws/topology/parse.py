"""From a document to a graph: every key and value is checked on its own, and every class is found.

A fault in one filter or stream does not hide those in the others.
"""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from hws.errors import TopologyError, suggest
from hws.filter import INPUT_HOOKS, Filter
from hws.io.formats import format_of, format_to_write, with_follower
from hws.topology import meaning, registry, uses
from hws.topology import params as parameters
from hws.topology.blame import Faults, blame
from hws.topology.documents import KEEPS_ORDER, ORIGIN, expect, known_keys, listed, strings
from hws.topology.model import Description, FailurePolicy, FilterSpec, Graph, Port, StreamSpec, Use

MAX_FILTERS = 1000
MAX_INSTANCES = 100_000

TOP_KEYS = ("name", "params", "filters", "streams", "types", "types_from")
FILTER_KEYS: tuple[str, ...] = ("use", "instances", "params", "place", "beside", "cores", "partial", "carries", "needs")
FAILURE_KEYS = tuple(key.name for key in fields(FailurePolicy))
FILTER_KEYS += FAILURE_KEYS
_BEGINNINGS, _ENDINGS = ("from", "read", "subscribe"), ("to", "write")
STREAM_KEYS = (*_BEGINNINGS, *_ENDINGS, "route", "key", "encoders", "decoders", "codecs", "transport", "after")
_ON_FAILURE = ("fail", "collect")


@dataclass(frozen=True)
class Fragment:
    """A document that adds to a graph: a whole topology to an empty one, or a change to one that runs."""

    file: str
    document: Mapping[str, Any]
    overrides: Mapping[str, Any] = field(default_factory=dict)
    #: Tells this use of the file from others, in messages.
    suffix: str = ""
    #: What `inspect_files` found: each file end's format by its place, and the types of other files.
    formats: Mapping[str, str] = field(default_factory=dict)
    types: Mapping[str, Description] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.file + self.suffix

    @property
    def here(self) -> Path:
        return Path(self.file).absolute().parent


def inspect_files(graph: Graph, fragment: Fragment) -> Fragment:
    """Fills in `formats` and `types`: the part of parsing that needs the file system, which one rank does for all."""
    formats = {}
    ignored = Faults()  # `parse` meets the same faults, and reports them.
    for where, table in _stream_tables(fragment, _params(graph, fragment), ignored):
        for key in table.keys() & {"read", "write"}:
            with ignored:
                formats[f"{where}.{key}"] = _format(table[key], f"{where}.{key}", {})
    return replace(fragment, formats=formats, types=meaning.read_shared_types(fragment.document, fragment.file))


def parse(graph: Graph, fragment: Fragment, faults: Faults) -> Graph:
    """The graph with all that is right in the fragment."""
    document, label = fragment.document, fragment.label
    is_python = fragment.file.endswith((".py", ">"))  # A notebook's cell has a name such as "<cell>".
    with faults:
        known_keys(document, (*TOP_KEYS, "workflow") if is_python else TOP_KEYS, f"{label}: ")
    params = _params(graph, fragment)
    types = meaning.parse_types(document, label, {**fragment.types, **graph.types})
    tables = expect(document.get("filters", {}), dict, f"{label}: filters")
    if len(tables) + len(graph.filters) > MAX_FILTERS:
        raise TopologyError(f"{label}: filters: there are {len(tables)}, and the limit is {MAX_FILTERS}")
    filters = dict(graph.filters)
    for name, table in tables.items():
        origin, table = _take_origin(table)
        where = f"{origin or label}: filters.{name}"
        with faults:
            if name in filters:
                raise TopologyError(f'{where}: the job already has a filter "{name}"')
            spec = _filter(name, parameters.fill(table, params, where), where, types, faults)
            filters[name] = replace(spec, origin=origin)
    streams = {stream.name: stream for stream in graph.streams}
    names = {*filters, *tables}
    for where, table in _stream_tables(fragment, params, faults):
        with faults:
            stream = _stream(table, where, names, fragment.formats, types)
            if all(name in filters for name in stream.filters()):
                stream = replace(stream, name=_unused_name(stream.name, streams))
                streams[stream.name] = stream
    graph = replace(graph, filters=filters, streams=tuple(streams.values()), types=types)
    if fragment.suffix:  # A change to a running job leaves its name and params alone.
        return graph
    name = parameters.fill(document.get("name", Path(label).stem), params, f"{label}: name")
    return replace(graph, name=expect(name, str, f"{label}: name"), params=params, workflow=document.get("workflow"))


def parse_instances(value: Any, where: str) -> int | str:
    if isinstance(value, str):
        text = value.replace(" ", "").lower()
        if text in ("all", "nodes") or (re.fullmatch(r"\d*\.?\d+%", text) and 0 < float(text[:-1]) <= 100):
            return text
        value = int(text) if text.isdecimal() else value
    if type(value) is int and 1 <= value <= MAX_INSTANCES:
        return value
    choices = f'a number from 1 to {MAX_INSTANCES}, a share such as "25%", "all" or "nodes"'
    raise TopologyError(f"{where}: must be {choices}, not {value!r}")


def _take_origin(table: Any) -> tuple[str | None, Any]:
    """The line of Python that a flow made the table for, if one did, and the table without it."""
    if not (isinstance(table, dict) and ORIGIN in table):
        return None, table
    return table[ORIGIN], {key: value for key, value in table.items() if key != ORIGIN}


def _unused_name(name: str, used: Collection[str]) -> str:
    """Further streams between the same ends get " #2", " #3" and so on."""
    numbered = (f"{name} #{number}" for number in itertools.count(2))
    return next(it for it in itertools.chain([name], numbered) if it not in used)


def _params(graph: Graph, fragment: Fragment) -> dict[str, Any]:
    defaults = expect(fragment.document.get("params", {}), dict, f"{fragment.label}: params")
    overrides = {} if "workflow" in fragment.document else fragment.overrides  # A workflow has applied them.
    return parameters.resolve(defaults, overrides, {**graph.params, "here": str(fragment.here)}, fragment.label)


def _stream_tables(fragment: Fragment, params: Mapping[str, Any], faults: Faults) -> Iterator[tuple[str, Any]]:
    for index, table in enumerate(expect(fragment.document.get("streams", []), list, f"{fragment.label}: streams")):
        origin, table = _take_origin(table)
        where, filled = f"{origin or fragment.label}: streams[{index}]", None
        with faults:
            filled = parameters.fill(expect(table, dict, where), params, where)
        if filled is not None:
            yield where, filled


def _filter(name: str, table: Any, where: str, types: Mapping[str, Description], faults: Faults) -> FilterSpec:
    expect(table, dict, where)
    with faults:
        known_keys(table, FILTER_KEYS, f"{where}.")
    settings: dict[str, Any] = {}
    for key in ("instances", "place", "beside", "cores", "partial"):
        if key in table:
            with faults:
                settings[key] = _setting(key, table[key], f"{where}.{key}")
    if not re.fullmatch(r"[\w-]+", name):
        raise TopologyError(f'{where}: a filter\'s name has only letters, digits, "_" and "-"')
    if "use" not in table:
        raise TopologyError(f'{where}: "use" is missing; it names the class, as in "filters.py:Split"')
    with blame(f"{where}.use"):
        cls: Any = registry.find_class("filter", table["use"])
    use = uses.checked(cls, expect(table.get("params", {}), dict, f"{where}.params"), f"{where}.params")
    carries = {**cls.carries, **expect(table.get("carries", {}), dict, f"{where}.carries")}
    needs = {**cls.needs, **expect(table.get("needs", {}), dict, f"{where}.needs")}
    carries = {port: meaning.parse_description(it, f"{where}.carries.{port}", types) for port, it in carries.items()}
    needs = {port: strings(fields, f"{where}.needs.{port}") for port, fields in needs.items()}
    with faults:
        settings["failures"] = parse_policy(table, use, where)
    return FilterSpec(name, use, where, carries=carries, needs=needs, **settings)


def _setting(key: str, value: Any, where: str) -> Any:
    if key == "instances":
        return parse_instances(value, where)
    if key == "partial":
        if type(value) is not bool:
            raise TopologyError(f"{where}: must be true or false, not {value!r}")
        return value
    if key == "place" and value not in ("pack", "spread"):
        raise TopologyError(f"{where}: unknown value {value!r}; {suggest(value, ('pack', 'spread'))}")
    if key == "cores" and expect(value, int, where) < 1:
        raise TopologyError(f"{where}: must be 1 or more, not {value}")
    return value if key == "cores" else expect(value, str, where)


def _stream(
    table: dict[str, Any],
    where: str,
    filters: Collection[str],
    formats: Mapping[str, str],
    types: Mapping[str, Description],
) -> StreamSpec:
    def parse_key(key: str, value: Any, where: str) -> Any:
        if key in ("from", "to"):
            return _port(value, "out" if key == "from" else "in", filters, where)
        if key in ("read", "write"):
            table = {**_file_table(value), "use": _format(value, where, formats)}
            if key == "write":
                return uses.part("writer", table, where)
            with blame(where):
                table = with_follower(table)
            return uses.part("reader", table, where)
        if key == "subscribe":
            return meaning.parse_description(value, where, types)
        if key in ("encoders", "codecs", "decoders"):
            return tuple(uses.part(key[:-1], part, f"{where}[{index}]") for index, part in enumerate(listed(value)))
        if key == "key":
            return _key(value, where)
        if key == "after":
            return strings(value, where)
        return value if key == "transport" and value in registry.LINK_TRANSPORTS else uses.part(key, value, where)

    faults = Faults()
    parsed = {"keeps_order": table.pop(KEEPS_ORDER, None)}
    with faults:
        known_keys(table, STREAM_KEYS, f"{where}.")
        for keys in (_BEGINNINGS, _ENDINGS):
            if len(table.keys() & keys) != 1:
                raise TopologyError(f"{where}: a stream has exactly one of " + " and ".join(f'"{key}"' for key in keys))
        if "subscribe" in table and "write" in table:
            raise TopologyError(f"{where}.subscribe: only a filter can subscribe")
    for key in STREAM_KEYS:
        if key in table:
            with faults:
                parsed[key] = parse_key(key, table[key], f"{where}.{key}")
    faults.raise_if_any()
    source, target = parsed.pop("from", None), parsed.pop("to", None)
    beginning = source or ("read" if "read" in table else "subscription")
    return StreamSpec(f"{beginning} -> {target or 'write'}", where, source, target, **parsed)


def _port(text: Any, default: str, filters: Collection[str], where: str) -> Port:
    name, dot, port = expect(text, str, where).partition(".")
    if name not in filters:
        raise TopologyError(f'{where}: unknown filter "{name}"; {suggest(name, filters)}')
    if dot and not port:
        raise TopologyError(f'{where}: "{text}" has no port after the dot')
    return Port(name, port or default)


def _key(key: Any, where: str) -> Any:
    if not (listed(key) and all(type(item) in (int, str) for item in listed(key))):
        raise TopologyError(f"{where}: must be a position, a column's name or a list of them, not {key!r}")
    return key


def _file_table(value: Any) -> dict[str, Any]:
    """A bare path, or a bare class, is short for a table."""
    return value if isinstance(value, dict) else {"use" if isinstance(value, type) else "path": value}


def _format(value: Any, where: str, known: Mapping[str, str]) -> Any:
    table = _file_table(value)
    if "use" in table or where in known:
        return table.get("use") or known[where]
    if "path" not in table:
        raise TopologyError(f'{where}: "path" is missing; the keys here are {", ".join(table) or "none"}')
    strings(table["path"], f"{where}.path")
    with blame(f"{where}.path"):
        by_extension = format_to_write if where.endswith(".write") else format_of
        return by_extension(table["path"], table.get("storage"))


def parse_policy(table: Mapping[str, Any], use: Use, where: str) -> FailurePolicy:
    given = {
        key: _failure_setting(key, table[key], f"{where}.{key}") for key in FAILURE_KEYS if table.get(key) is not None
    }
    if "timeout" in given and not given.setdefault("isolate", True):
        raise TopologyError(f"{where}.timeout: only a child process can be stopped in a call; remove isolate = false")
    policy = FailurePolicy(**given)
    if policy.max_failures is not None and not policy.collects:
        raise TopologyError(f'{where}.max_failures: the first failure ends the job, unless on_failure = "collect"')
    is_source = use.overrides(Filter, "generate")
    takes_input = any(use.overrides(Filter, name) for name in INPUT_HOOKS)
    if is_source and (policy.isolate or not (takes_input or policy.is_default)):
        key = next(key for key in ("timeout", "isolate", *FAILURE_KEYS) if given.get(key) not in (None, 0, "fail"))
        raise TopologyError(
            f"{where}.{key}: {use.cls.__name__}.generate() could not go on after a failure; let it yield what is to be "
            "done, such as paths, and do that in the process() of another filter"
        )
    return policy


def _failure_setting(key: str, value: Any, where: str) -> Any:
    if key == "max_failures":
        return _count_or_share(value, where)
    if key == "on_failure" and value not in _ON_FAILURE:
        raise TopologyError(f"{where}: unknown value {value!r}; {suggest(value, _ON_FAILURE)}")
    if key == "retries" and expect(value, int, where) < 0:
        raise TopologyError(f"{where}: must be 0 or more, not {value}")
    if key == "isolate" and type(value) is not bool:
        raise TopologyError(f"{where}: must be true or false, not {value!r}")
    if key == "timeout" and not (type(value) in (int, float) and 0 < value < math.inf):
        raise TopologyError(f"{where}: must be a number of seconds above 0, not {value!r}")
    return value


def _count_or_share(value: Any, where: str) -> int | float:
    is_percent = isinstance(value, str) and re.fullmatch(r" *\d*\.?\d+ *% *", value)
    number = float(value.replace("%", "")) / 100 if is_percent else value
    if (type(number) is int and number >= 0) or (type(number) is float and 0 <= number <= 1):
        return number
    raise TopologyError(f'{where}: must be a number of records, or a share such as 0.05 or "5%", not {value!r}')
