"""What must not change between a checkpoint and its resume, as facts that can be named when one does."""

import base64
import hashlib
import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

from hws.scheduler.plan.file_scan import FileScan
from hws.support import copying, secrets
from hws.topology.amendments import Amendments
from hws.topology.model import Description, Graph, Use
from hws.topology.parse import Fragment

_MOST_NAMED = 5


def of_topology(graph: Graph, *, in_depth: bool = False) -> dict[str, str]:
    """`in_depth` looks past a function's name, at what it has enclosed or is bound to."""
    values = {f'the param "{name}"': value for name, value in graph.params.items() if name != "here"}
    for name, spec in graph.filters.items():
        values |= {f"filters.{name}.use": spec.use.cls, f"filters.{name}.params": spec.use.options}
        values[f"filters.{name}.instances"] = spec.instances
    for index, stream in enumerate(graph.streams):
        written = vars(stream.as_written())
        keys = {key: value for key, value in written.items() if key not in ("name", "where", "transport")}
        values |= {f"streams[{index}] ({key})": value for key, value in keys.items() if not _is_unset(value)}
    return {fact: _Digests(in_depth).of(value) for fact, value in values.items()}


def of_inputs(scan: FileScan) -> dict[str, str]:
    return {f'the input "{file}"': stamp for reader in scan.readers.values() for file, stamp in reader.stamps.items()}


def of_plans(graph: Graph, scan: FileScan) -> dict[str, str]:
    """Our own readers answer for their inputs by stamps, and the input of an endless one is meant to change."""
    return {
        f'what plan() gives for "{stream.name}"': _Digests(in_depth=True).of(reader.planned)
        for stream in graph.streams
        if stream.read and not stream.read.cls.plan.__module__.startswith("hws.")  # type: ignore[attr-defined]
        if not (reader := scan.readers[stream.read.where]).endless
    }


def encode_amendments(amendments: Amendments) -> str:
    """As built-in types alone, so that it does not depend on the classes of this version."""
    fragments = [
        {**vars(it), "types": {name: vars(kind) for name, kind in it.types.items()}} for it in amendments.fragments
    ]
    return base64.b64encode(pickle.dumps({**vars(amendments), "fragments": fragments})).decode()


def decode_amendments(text: str) -> Amendments:
    plain = pickle.loads(base64.b64decode(text))
    fragments = (
        Fragment(**{**it, "types": {name: Description(**kind) for name, kind in it["types"].items()}})
        for it in plain["fragments"]
    )
    return Amendments(**{**plain, "fragments": tuple(fragments)})


def changes(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [
        secrets.hide(f"{fact} {'is new' if fact not in then else 'is gone' if fact not in now else 'has changed'}")
        for fact in {**then, **now}
        if then.get(fact) != now.get(fact)
    ]


def changes_among(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Only of the facts that both have."""
    return changes(
        {fact: then[fact] for fact in then if fact in now}, {fact: now[fact] for fact in then if fact in now}
    )


def list_some(changed: list[str]) -> str:
    rest = [f"and {len(changed) - _MOST_NAMED} more"] if len(changed) > _MOST_NAMED else []
    return "; ".join(changed[:_MOST_NAMED] + rest)


def _is_unset(value: object) -> bool:
    return value is None or (isinstance(value, tuple) and not value)


class _Digests:
    """The same in every process, which neither pickle nor repr() is."""

    def __init__(self, in_depth: bool) -> None:
        self.in_depth = in_depth
        #: The ids of the values that the one in hand is part of, in case it holds one of them.
        self.enclosing: set[int] = set()

    def of(self, value: Any) -> str:
        if id(value) in self.enclosing:
            return "itself"
        self.enclosing.add(id(value))
        digest = hashlib.sha256()
        for piece in self._pieces(value):
            digest.update(piece + b"\0")
        self.enclosing.remove(id(value))
        return digest.hexdigest()[:32]

    def _pieces(self, value: Any) -> Iterator[bytes]:
        if isinstance(value, Use):
            yield from self._pieces((value.cls, value.options))
        elif isinstance(value, dict | set | frozenset):
            items = value.items() if isinstance(value, dict) else value
            yield " ".join(sorted(map(self.of, items))).encode()
        elif isinstance(value, list | tuple):
            yield " ".join(["list", *map(self.of, value)]).encode()
        elif hasattr(value, "__qualname__"):
            # Our own classes may move between modules from one version to the next.
            module = getattr(value, "__module__", None)
            yield f"{'hws' if str(module).startswith('hws.') else module}:{value.__qualname__}".encode()
            if self.in_depth:
                yield from self._pieces(_bound_to(value))
        elif isinstance(value, str | bytes | int | float | None):
            yield ascii(value).encode()
        elif isinstance(value, pickle.PickleBuffer):
            yield hashlib.sha256(value).digest()
        elif isinstance(value, ModuleType):
            yield value.__name__.encode()
        elif any(value is generator for generator in copying.global_generators().values()):
            yield b"a global generator"
        elif reduced := copying.try_reduce(value, protocol=4):
            yield from self._pieces([list(item) if isinstance(item, Iterator) else item for item in reduced])
        else:  # Such as a lock or an open file.
            yield type(value).__qualname__.encode()


def _bound_to(function: Any) -> list[Any]:
    found = [getattr(function, "__self__", None)]
    if copying.is_nested_function(function):
        found += [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                found.append(cell.cell_contents)
    return found
