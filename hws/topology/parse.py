"""From a document to a graph: every key and value is checked on its own, and every class is found.

A fault in one filter or stream does not hide those in the others.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hws.errors import TopologyError, suggest
from hws.filter import INPUT_HOOKS, Filter
from hws.io.formats import format_of, format_to_write, with_follower
from hws.topology import documents, registry
from hws.topology import params as parameters
from hws.topology.blame import Faults, blame
from hws.topology.documents import KEEPS_ORDER, ORIGIN, expect, known_keys, listed, strings
from hws.topology.model import Description, FailurePolicy, FilterSpec, Graph, Port, StreamSpec, Use

MAX_FILTERS = 1000
MAX_INSTANCES = 100_000

_Types = Mapping[str, Description]
_KINDS = {"beside": str, "cores": int, "retries": int, "partial": bool, "isolate": bool}
_LEAST = {"cores": 1, "retries": 0}
_CHOICES = {"place": ("pack", "spread"), "on_failure": ("fail", "collect")}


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
    return replace(fragment, formats=formats, types=_shared_types(fragment.document, fragment.file))


def parse(graph: Graph, fragment: Fragment, faults: Faults) -> Graph:
    """The graph with all that is right in the fragment."""
    document, label = fragment.document, fragment.label
    is_python = fragment.file.endswith((".py", ">"))  # A notebook's cell has a name such as "<cell>".
    with faults:
        known_keys(document, (*documents.TOP_KEYS, "workflow") if is_python else documents.TOP_KEYS, f"{label}: ")
    params = _params(graph, fragment)
    types = _types(document, label, {**fragment.types, **graph.types})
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
                name = documents.unused_name(stream.name, streams, " #")
                streams[name] = replace(stream, name=name)
    graph = replace(graph, filters=filters, streams=_with_subscribers(filters, list(streams.values())), types=types)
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


def _filter(name: str, table: Any, where: str, types: _Types, faults: Faults) -> FilterSpec:
    expect(table, dict, where)
    with faults:
        known_keys(table, documents.FILTER_KEYS, f"{where}.")
    settings: dict[str, Any] = {}
    for key in (*documents.SETTINGS, *documents.FAILURE_KEYS):
        if key in table and (key in documents.SETTINGS or table[key] is not None):
            with faults:
                settings[key] = _setting(key, table[key], f"{where}.{key}")
    if not re.fullmatch(r"[\w-]+", name):
        raise TopologyError(f'{where}: a filter\'s name has only letters, digits, "_" and "-"')
    if "use" not in table:
        raise TopologyError(f'{where}: "use" is missing; it names the class, as in "filters.py:Split"')
    with blame(f"{where}.use"):
        cls: Any = registry.find_class("filter", table["use"])
    use = registry.checked(cls, expect(table.get("params", {}), dict, f"{where}.params"), f"{where}.params")
    carries = {**cls.carries, **expect(table.get("carries", {}), dict, f"{where}.carries")}
    needs = {**cls.needs, **expect(table.get("needs", {}), dict, f"{where}.needs")}
    carries = {port: _description(it, f"{where}.carries.{port}", types) for port, it in carries.items()}
    needs = {port: strings(fields, f"{where}.needs.{port}") for port, fields in needs.items()}
    with faults:
        failures = {key: settings.pop(key) for key in documents.FAILURE_KEYS if key in settings}
        settings["failures"] = _policy(failures, use, where)
    return FilterSpec(name, use, where, carries=carries, needs=needs, **settings)


def _setting(key: str, value: Any, where: str) -> Any:
    if key == "instances":
        return parse_instances(value, where)
    if key == "max_failures":
        return _count_or_share(value, where)
    if key in _KINDS:
        expect(value, _KINDS[key], where)
    if key in _LEAST and value < _LEAST[key]:
        raise TopologyError(f"{where}: must be {_LEAST[key]} or more, not {value}")
    if key in _CHOICES and value not in _CHOICES[key]:
        raise TopologyError(f"{where}: unknown value {value!r}; {suggest(value, _CHOICES[key])}")
    if key == "timeout" and not (type(value) in (int, float) and 0 < value < math.inf):
        raise TopologyError(f"{where}: must be a number of seconds above 0, not {value!r}")
    return value


def _stream(table: Any, where: str, filters: Collection[str], formats: Mapping[str, str], types: _Types) -> StreamSpec:
    def parse_key(key: str, value: Any, where: str) -> Any:
        if key in ("from", "to"):
            return _port(value, "out" if key == "from" else "in", filters, where)
        if key in ("read", "write"):
            table = {**documents.file_table(value), "use": _format(value, where, formats)}
            if key == "write":
                return registry.part("writer", table, where)
            with blame(where):
                table = with_follower(table)
            return registry.part("reader", table, where)
        if key == "subscribe":
            return _description(value, where, types)
        if key in ("encoders", "codecs", "decoders"):
            return tuple(registry.part(key[:-1], part, f"{where}[{index}]") for index, part in enumerate(listed(value)))
        if key == "key":
            if not (listed(value) and all(type(item) in (int, str) for item in listed(value))):
                raise TopologyError(f"{where}: must be a position, a column's name or a list of them, not {value!r}")
            return value
        if key == "after":
            return strings(value, where)
        return value if key == "transport" and value in registry.LINK_TRANSPORTS else registry.part(key, value, where)

    faults = Faults()
    parsed = {"keeps_order": table.pop(KEEPS_ORDER, None)}
    with faults:
        known_keys(table, documents.STREAM_KEYS, f"{where}.")
        for keys in (documents.BEGINNINGS, documents.ENDINGS):
            if len(table.keys() & keys) != 1:
                raise TopologyError(f"{where}: a stream has exactly one of " + " and ".join(f'"{key}"' for key in keys))
        if "subscribe" in table and "write" in table:
            raise TopologyError(f"{where}.subscribe: only a filter can subscribe")
    for key in documents.STREAM_KEYS:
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


def _format(value: Any, where: str, known: Mapping[str, str]) -> Any:
    table = documents.file_table(value)
    if "use" in table or where in known:
        return table.get("use") or known[where]
    if "path" not in table:
        raise TopologyError(f'{where}: "path" is missing; the keys here are {", ".join(table) or "none"}')
    with blame(f"{where}.path"):
        by_extension = format_to_write if where.endswith(".write") else format_of
        return by_extension(table["path"], table.get("storage"))


def _policy(given: dict[str, Any], use: Use, where: str) -> FailurePolicy:
    if "timeout" in given and not given.setdefault("isolate", True):
        raise TopologyError(f"{where}.timeout: only a child process can be stopped in a call; remove isolate = false")
    policy = FailurePolicy(**given)
    if policy.max_failures is not None and not policy.collects:
        raise TopologyError(f'{where}.max_failures: the first failure ends the job, unless on_failure = "collect"')
    is_source = use.overrides(Filter, "generate")
    takes_input = any(use.overrides(Filter, name) for name in INPUT_HOOKS)
    if is_source and (policy.isolate or not (takes_input or policy.is_default)):
        key = next(key for key in ("timeout", "isolate", *given) if given.get(key) not in (None, 0, "fail"))
        raise TopologyError(
            f"{where}.{key}: {use.cls.__name__}.generate() could not go on after a failure; let it yield what is to be "
            "done, such as paths, and do that in the process() of another filter"
        )
    return policy


def _count_or_share(value: Any, where: str) -> int | float:
    is_percent = isinstance(value, str) and re.fullmatch(r" *\d*\.?\d+ *% *", value)
    number = float(value.replace("%", "")) / 100 if is_percent else value
    if (type(number) is int and number >= 0) or (type(number) is float and 0 <= number <= 1):
        return number
    raise TopologyError(f'{where}: must be a number of records, or a share such as 0.05 or "5%", not {value!r}')


def _shared_types(document: Mapping[str, Any], file: str) -> dict[str, Description]:
    types: dict[str, Description] = {}
    for name in listed(document.get("types_from", [])):
        path = str(Path(file).parent / expect(name, str, f"{file}: types_from"))
        shared = documents.parse_toml(path, documents.read_text(path))
        known_keys(shared, ["types"], f"{path}: ")
        types = _types(shared, path, types)
    return types


def _types(document: Mapping[str, Any], file: str, known: _Types) -> dict[str, Description]:
    types = dict(known)
    for name, table in expect(document.get("types", {}), dict, f"{file}: types").items():
        where = f"{file}: types.{name}"
        known_keys(expect(table, dict, where), ("fields", "tags"), f"{where}.")
        described = _description({**table, "type": name}, where, {})
        if types.setdefault(name, described) != described:
            raise TopologyError(f"{where}: is already defined otherwise, as {types[name]}")
    return types


def _description(value: Any, where: str, types: _Types) -> Description:
    """A type that is defined brings its fields and tags."""
    table = {"type": value} if isinstance(value, str) else expect(value, dict, where)
    known_keys(table, ("type", "fields", "tags"), f"{where}.")
    name = expect(table["type"], str, f"{where}.type") if "type" in table else None
    base = types.get(name or "", Description())
    fields, tags = (strings(table.get(key, []), f"{where}.{key}") for key in ("fields", "tags"))
    if not (name or fields or tags):
        raise TopologyError(f"{where}: needs a type, fields or tags")
    return Description(name, tuple(dict.fromkeys(base.fields + fields)), tuple(dict.fromkeys(base.tags + tags)))


def _with_subscribers(filters: Mapping[str, FilterSpec], streams: list[StreamSpec]) -> tuple[StreamSpec, ...]:
    """Adds a stream from each matching port that the subscriber is not joined to yet, but not from itself."""
    joined = {(stream.source, stream.target) for stream in streams}
    offers = {Port(name, port): offer for name, spec in filters.items() for port, offer in spec.carries.items()}
    for subscription in [stream for stream in streams if stream.subscribe]:
        target = subscription.target
        for port, offer in offers.items():
            is_new = (port, target) not in joined and port.filter not in subscription.filters()
            if is_new and offer.satisfies(subscription.subscribe):
                joined.add((port, target))
                streams.append(replace(subscription, name=f"{port} -> {target}", source=port, subscribe=None))
    return tuple(streams)
