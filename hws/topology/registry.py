"""From a part's name, built in or installed, and its options to a `Use`: checked, but not yet constructed."""

from collections.abc import Mapping
from typing import Any

from hws.errors import InputError, TopologyError, suggest
from hws.filter import Filter
from hws.io import formats
from hws.io.writing.writer import FileWriter
from hws.objects import references, signatures, user_code
from hws.parts import Codec, Decoder, Deliverer, Encoder, Route, Sender, Transport
from hws.streams import encoders, routes
from hws.topology import construct
from hws.topology.blame import blame
from hws.topology.documents import READER_HINTS
from hws.topology.flows.hints import reader_options
from hws.topology.model import Use

#: For each kind, its base class and its built-in names. Its entry point group is "hws.<kind>s".
KINDS: dict[str, tuple[type, Mapping[str, Any]]] = {
    "filter": (Filter, {}),
    "encoder": (Encoder, {"combine": "hws.filters.totals:Combine", **encoders.ENCODERS}),
    "decoder": (Decoder, encoders.DECODERS),
    "route": (Route, routes.ROUTES),
    "codec": (Codec, {"lz4": "hws.streams.codecs:Lz4", "zstd": "hws.streams.codecs:Zstd"}),
    "reader": (Deliverer, formats.READERS),
    "writer": (Sender, formats.WRITERS),
    "transport": (Transport, {"tcp": "hws.channels.tcp:Tcp"}),
}
#: The transports that the link between ranks provides itself.
LINK_TRANSPORTS = ("auto", "mpi", "shm")


def find_class(kind: str, use: Any) -> type:
    base, built_in = KINDS[kind]
    found = use
    if isinstance(found, str) and ":" not in found:
        if kind in ("reader", "writer"):
            formats.check_installed(found)
        found = built_in.get(found) or _installed(kind, found)
    if isinstance(found, str):
        found = references.load_reference(found)
    if not (isinstance(found, type) and issubclass(found, (base, FileWriter) if kind == "writer" else base)):
        raise InputError(f"{use!r} is not a subclass of hws.{base.__name__}")
    return found


def _installed(kind: str, name: str) -> Any:
    from importlib.metadata import entry_points

    installed = entry_points(group=f"hws.{kind}s")
    if name in installed.names:
        return installed[name].load()
    known = [*KINDS[kind][1], *installed.names, *(LINK_TRANSPORTS if kind == "transport" else ())]
    hint = suggest(name, known) if known else 'write "file.py:Class" or "package.module:Class"'
    raise InputError(f'unknown {kind} "{name}"; {hint}')


def part(kind: str, value: Any, where: str) -> Use:
    """`value` is a name, a class, or a table with `use` and the options."""
    options = dict(value) if isinstance(value, dict) else {"use": value}
    if "use" not in options:
        raise TopologyError(f'{where}: "use" is missing; it names the {kind}')
    with blame(where):
        cls = find_class(kind, options.pop("use"))
        if hints := options.pop(READER_HINTS, None):
            options = reader_options(cls, hints) | options
        if kind != "transport":
            return checked(cls, options, where)
        for end in ("sender", "deliverer"):
            checked(getattr(cls, end), options, where)
        return Use(cls, options, where, references.current_folder())


def checked(cls: type, options: dict[str, Any], where: str) -> Use:
    with blame(where.removesuffix(".params")):
        construct.check_class(cls)
    init = cls.__init__  # type: ignore[misc]
    declared = [] if init is object.__init__ else list(signatures.signature(init).parameters.values())[1:]
    named = {item.name: item for item in declared if item.kind not in (item.VAR_KEYWORD, item.VAR_POSITIONAL)}
    takes_any = any(item.kind is item.VAR_KEYWORD for item in declared)
    if not takes_any and (unknown := [name for name in options if name not in named]):
        raise TopologyError(*(f'{where}.{it}: {cls.__name__} takes no "{it}"; {suggest(it, named)}' for it in unknown))
    switches = [name for name in options if name in named and named[name].annotation in (bool, "bool")]
    for name in switches if user_code.is_hws_class(cls) else ():
        if options[name] not in (True, False, None):  # The text "false" would count as true.
            raise TopologyError(f"{where}: `{name}` must be true or false, not {options[name]!r:.80}")
    if missing := [name for name, item in named.items() if item.default is item.empty and name not in options]:
        raise TopologyError(f"{where}: {cls.__name__} needs " + " and ".join(f'"{name}"' for name in missing))
    return Use(cls, options, where, references.current_folder())
