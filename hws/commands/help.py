"""Describes a built-in part or a method, with its options. With no name, lists them all."""

import inspect
import json
import textwrap
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from types import FunctionType
from typing import Any, NamedTuple

import hws
from hws import filters
from hws.commands.arguments import Parser
from hws.errors import InputError, TopologyError, suggest
from hws.topology import registry

_WIDTH = 100
_INTERNAL = ("document", "note_run")


class Entry(NamedTuple):
    """One part or method, as read off the code. The manual's site is made of these too."""

    kind: str
    name: str
    about: str
    options: list[str]


def main(words: list[str]) -> int:
    parser = Parser("help", __doc__)
    parser.add_argument("name", nargs="?", metavar="NAME", help="such as csv, GroupBy or join")
    name = parser.parse_args(words).name
    known = list(entries())
    if name is None:
        for kind in dict.fromkeys(entry.kind for entry in known):
            names = ", ".join(_short(entry.name) for entry in known if entry.kind == kind)
            print(textwrap.fill(f"{kind}: {names}", _WIDTH, subsequent_indent="    ", break_on_hyphens=False))
        print("\n`hws help NAME` describes one.")
        return 0
    found = [entry for entry in known if _short(entry.name).lower() == _short(name).lower()]
    if not found:
        hint = suggest(name, {_short(it.name) for it in known})
        hint = hint if hint.startswith("did you mean") else "`hws help` lists them"
        raise TopologyError(f'no part or method is called "{name}"; {hint}')
    print("\n\n".join(map(_describe, found)))
    return 0


def entries() -> Iterator[Entry]:
    """Imports every part."""
    for cls in (hws.Topology, hws.Flow, hws.Filter):
        for name, member in vars(cls).items():
            if not (name.startswith("_") or name in _INTERNAL) and isinstance(member, property | FunctionType):
                options = _options(member, repr) if callable(member) else []
                yield Entry(f"{cls.__name__} method", name, _about(member), options)
    for name in dir(hws):
        if not name.startswith("_") and inspect.isfunction(function := getattr(hws, name)):
            yield Entry("function", f"hws.{name}", _about(function), _options(function, repr))
    standard = {}
    for name in filters.__all__:
        try:
            standard[f"{filters.__name__}:{name}"] = getattr(filters, name)
        except ModuleNotFoundError as error:
            yield Entry("filter", f"{filters.__name__}:{name}", f"It needs {error.name}, which is not installed.", [])
    for kind, (base, names) in registry.KINDS.items():
        if kind == "transport":
            for name in registry.LINK_TRANSPORTS:
                yield Entry(kind, name, "Shared memory on a node, or MPI.", [])
        for name in [*names, *(name for name, it in standard.items() if inspect.isclass(it) and issubclass(it, base))]:
            try:
                part = registry.find_class(kind, name)
            except InputError as error:  # Its extra is not installed.
                yield Entry(kind, name, str(error), [])
            else:
                yield Entry(kind, name, _about(part), _options(getattr(part, "deliverer", part), _as_toml))


def _short(name: str) -> str:
    return name.rpartition(":")[2].rpartition(".")[2]


def _about(described: Any) -> str:
    doc = inspect.cleandoc(described.__doc__ or "")
    # A dataclass without a docstring is given its signature as one.
    return "" if inspect.isclass(described) and doc.startswith(f"{described.__name__}(") else doc


def _options(function: Any, spell: Any) -> list[str]:
    found = []
    # The planner sets a dataclass's fields that it does not show.
    hidden = {it.name for it in fields(function) if not it.repr} if is_dataclass(function) else set()
    for option in (it for it in inspect.signature(function).parameters.values() if it.name not in hidden):
        if option.kind in (option.VAR_POSITIONAL, option.VAR_KEYWORD):
            found.append(str(option.replace(annotation=option.empty)))
        elif option.default is None:
            found.append(option.name)
        elif option.default is not option.empty:
            found.append(f"{option.name}={spell(option.default)}")
        elif option.name != "self":
            found.append(f"{option.name} (required)")
    return found


def _as_toml(value: Any) -> str:
    return json.dumps(value, default=str)


def _describe(entry: Entry) -> str:
    paragraphs = [" ".join(text.split()) for text in entry.about.split("\n\n") if text]
    paragraphs += [f"options: {', '.join(entry.options)}"] * bool(entry.options)
    lines = [textwrap.fill(text, _WIDTH, initial_indent="  ", subsequent_indent="  ") for text in paragraphs]
    return "\n".join([f"{entry.name} ({entry.kind})", *lines])
