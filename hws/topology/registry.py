"""The names of parts: the built-in ones, and those of installed packages' entry points."""

from collections.abc import Mapping
from typing import Any

from hws.errors import InputError, suggest
from hws.filter import Filter
from hws.io import formats
from hws.parts import Codec, Decoder, Deliverer, Encoder, Route, Sender, Transport
from hws.streams import encoders, routes
from hws.support.references import load_reference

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
        found = load_reference(found)
    if not (isinstance(found, type) and issubclass(found, base)):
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
