"""From a document to a graph: every key and value is checked on its own, and every class is found."""

import inspect
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from hws.channels.files.formats import format_of
from hws.errors import TopologyError, suggest
from hws.topology import params as parameters
from hws.topology import registry
from hws.topology.blame import blame
from hws.topology.model import FilterSpec, Graph, Port, StreamSpec, Use

MAX_FILTERS = 1000
MAX_INSTANCES = 100_000

TOP_KEYS = ("name", "params", "filters", "streams")
FILTER_KEYS = ("use", "instances", "params", "place", "beside", "cores")
STREAM_KEYS = (
    "from",
    "to",
    "read",
    "write",
    "route",
    "key",
    "encoders",
    "decoders",
    "codecs",
    "transport",
    "after",
)

_TYPE_NAMES = {dict: "a table", list: "a list", str: "a string", int: "a whole number"}


def parse_graph(document: Mapping[str, Any], overrides: Mapping[str, Any], file: str, here: str) -> Graph:
    _known_keys(document, TOP_KEYS, f"{file}: ")
    defaults = _expect(document.get("params", {}), dict, f"{file}: params")
    params = parameters.resolve(defaults, overrides, here, file)
    tables = _expect(document.get("filters", {}), dict, f"{file}: filters")
    if len(tables) > MAX_FILTERS:
        raise TopologyError(f"{file}: filters: there are {len(tables)}, and the limit is {MAX_FILTERS}")
    filters = {}
    for name, table in tables.items():
        where = f"{file}: filters.{name}"
        filters[name] = _filter(name, parameters.fill(table, params, where), where)
    streams: dict[str, StreamSpec] = {}
    for index, table in enumerate(_expect(document.get("streams", []), list, f"{file}: streams")):
        where = f"{file}: streams[{index}]"
        stream = _stream(parameters.fill(table, params, where), where, filters, streams)
        streams[stream.name] = stream
    name = parameters.fill(document.get("name", Path(file).stem), params, f"{file}: name")
    return Graph(_expect(name, str, f"{file}: name"), file, params, filters, tuple(streams.values()))


def _filter(name: str, table: Any, where: str) -> FilterSpec:
    _known_keys(_expect(table, dict, where), FILTER_KEYS, f"{where}.")
    if not re.fullmatch(r"[\w-]+", name):
        raise TopologyError(f'{where}: a filter\'s name has only letters, digits, "_" and "-"')
    if "use" not in table:
        raise TopologyError(f'{where}: "use" is missing; it names the class, as in "filters.py:Split"')
    with blame(f"{where}.use"):
        cls = registry.find_class("filter", table["use"])
    use = _use(cls, _expect(table.get("params", {}), dict, f"{where}.params"), f"{where}.params")
    place = table.get("place", "pack")
    if place not in ("pack", "spread"):
        raise TopologyError(f"{where}.place: unknown value {place!r}; {suggest(place, ('pack', 'spread'))}")
    cores = _expect(table.get("cores", 1), int, f"{where}.cores")
    if cores < 1:
        raise TopologyError(f"{where}.cores: must be 1 or more, not {cores}")
    beside = _expect(table["beside"], str, f"{where}.beside") if "beside" in table else None
    instances = _instances(table.get("instances", 1), f"{where}.instances")
    return FilterSpec(name, use, where, instances, place, beside, cores)


def _instances(value: Any, where: str) -> int | str:
    if isinstance(value, str):
        text = value.replace(" ", "").lower()
        if text in ("all", "nodes") or (re.fullmatch(r"\d*\.?\d+%", text) and 0 < float(text[:-1]) <= 100):
            return text
        value = int(text) if text.isdecimal() else value
    if type(value) is int and 1 <= value <= MAX_INSTANCES:
        return value
    choices = f'a number from 1 to {MAX_INSTANCES}, a share such as "25%", "all" or "nodes"'
    raise TopologyError(f"{where}: must be {choices}, not {value!r}")


def _stream(table: Any, where: str, filters: Collection[str], taken: Collection[str]) -> StreamSpec:
    _known_keys(_expect(table, dict, where), STREAM_KEYS, f"{where}.")
    for port, file in (("from", "read"), ("to", "write")):
        if (port in table) == (file in table):
            raise TopologyError(f'{where}: a stream has exactly one of "{port}" and "{file}"')
    source = _port(table["from"], "out", filters, f"{where}.from") if "from" in table else None
    target = _port(table["to"], "in", filters, f"{where}.to") if "to" in table else None
    name = base = f"{source or 'read'} -> {target or 'write'}"
    twin = 1
    while name in taken:
        twin += 1
        name = f"{base} #{twin}"
    transport = table.get("transport", "auto")
    if transport not in registry.LINK_TRANSPORTS:
        transport = _part("transport", transport, f"{where}.transport")
    return StreamSpec(
        name,
        where,
        source,
        target,
        read=None if source else _file("reader", table["read"], f"{where}.read"),
        write=None if target else _file("writer", table["write"], f"{where}.write"),
        route=_part("route", table["route"], f"{where}.route") if "route" in table else None,
        key=_key(table.get("key"), f"{where}.key"),
        encoders=_parts("encoder", table, where),
        codecs=_parts("codec", table, where),
        decoders=_parts("decoder", table, where),
        transport=transport,
        after=tuple(_expect(port, str, f"{where}.after") for port in _listed(table.get("after", []))),
    )


def _port(text: Any, default: str, filters: Collection[str], where: str) -> Port:
    name, dot, port = _expect(text, str, where).partition(".")
    if name not in filters:
        raise TopologyError(f'{where}: unknown filter "{name}"; {suggest(name, filters)}')
    if dot and not port:
        raise TopologyError(f'{where}: "{text}" has no port after the dot')
    return Port(name, port or default)


def _key(key: Any, where: str) -> Any:
    if key is not None and not (_listed(key) and all(type(item) in (int, str) for item in _listed(key))):
        raise TopologyError(f"{where}: must be a position, a column's name or a list of them, not {key!r}")
    return key


def _file(kind: str, value: Any, where: str) -> Use:
    if isinstance(value, str | list | os.PathLike):
        value = {"path": value}
    if isinstance(value, dict) and "use" not in value:
        if "path" not in value:
            raise TopologyError(f'{where}: "path" is missing; the keys here are {", ".join(value) or "none"}')
        for path in _listed(value["path"]):
            _expect(path, str, f"{where}.path")
        with blame(f"{where}.path"):
            value = {"use": format_of(value["path"]), **value}
    return _part(kind, value, where)


def _parts(kind: str, table: Mapping[str, Any], where: str) -> tuple[Use, ...]:
    values = _listed(table.get(f"{kind}s", []))
    return tuple(_part(kind, value, f"{where}.{kind}s[{index}]") for index, value in enumerate(values))


def _part(kind: str, value: Any, where: str) -> Use:
    options = dict(value) if isinstance(value, dict) else {"use": value}
    if "use" not in options:
        raise TopologyError(f'{where}: "use" is missing; it names the {kind}')
    with blame(where):
        cls = registry.find_class(kind, options.pop("use"))
        if kind != "transport":
            return _use(cls, options, where)
        for end in ("sender", "deliverer"):
            _use(getattr(cls, end), options, where)
        return Use(cls, options, where)


def _use(cls: type, options: dict[str, Any], where: str) -> Use:
    """Checks the options against the constructor, without calling it."""
    init = cls.__init__  # type: ignore[misc]
    declared = [] if init is object.__init__ else list(inspect.signature(init).parameters.values())[1:]
    named = {item.name: item for item in declared if item.kind not in (item.VAR_KEYWORD, item.VAR_POSITIONAL)}
    if not any(item.kind is item.VAR_KEYWORD for item in declared):
        for name in options:
            if name not in named:
                raise TopologyError(f'{where}.{name}: {cls.__name__} takes no "{name}"; {suggest(name, named)}')
    for name, item in named.items():
        if item.default is item.empty and name not in options:
            raise TopologyError(f'{where}: {cls.__name__} needs "{name}"')
    return Use(cls, options, where)


def _known_keys(table: Mapping[str, Any], keys: Collection[str], prefix: str) -> None:
    for key in table:
        if key not in keys:
            raise TopologyError(f'{prefix}{key}: unknown key "{key}"; {suggest(key, keys)}')


def _expect(value: Any, kind: type, where: str) -> Any:
    if not isinstance(value, kind) or isinstance(value, bool):
        raise TopologyError(f"{where}: must be {_TYPE_NAMES[kind]}, not {value!r:.80}")
    return value


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
