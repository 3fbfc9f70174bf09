"""What must not change between a checkpoint and its resume, as facts that can be named when one does."""

import base64
import hashlib
import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from hws.scheduler.survey import Survey
from hws.topology.amendments import Amendments
from hws.topology.blame import LIBRARIES
from hws.topology.model import Description, Graph, Use
from hws.topology.parse import Fragment

CODE = "the code in "

_MOST_NAMED = 5


def of_topology(graph: Graph) -> dict[str, str]:
    facts = {f'the param "{name}"': _digest(value) for name, value in graph.params.items() if name != "here"}
    for name, spec in graph.filters.items():
        facts |= {f"filters.{name}.use": _digest(spec.use.cls), f"filters.{name}.params": _digest(spec.use.options)}
        facts[f"filters.{name}.instances"] = _digest(spec.instances)
    for index, stream in enumerate(graph.streams):
        keys = {key: value for key, value in vars(stream).items() if key not in ("name", "where", "transport")}
        facts |= {f"streams[{index}] ({key})": _digest(value) for key, value in keys.items() if value not in (None, ())}
    for file in _user_files(graph):
        with open(file, "rb") as source:
            facts[f"{CODE}{os.path.basename(file)}"] = hashlib.sha256(source.read()).hexdigest()
    return facts


def of_inputs(survey: Survey) -> dict[str, str]:
    return {f'the input "{file}"': stamp for reader in survey.readers.values() for file, stamp in reader.stamps.items()}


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


def changes(then: Mapping[str, str], now: Mapping[str, str], *, ignore_code: bool) -> list[str]:
    changed = [
        f"{fact} {'is new' if fact not in then else 'is gone' if fact not in now else 'has changed'}"
        for fact in {**then, **now}
        if then.get(fact) != now.get(fact) and not (ignore_code and fact.startswith(CODE))
    ]
    return changed[:_MOST_NAMED] + [f"and {len(changed) - _MOST_NAMED} more"] * (len(changed) > _MOST_NAMED)


def _user_files(graph: Graph) -> list[str]:
    uses = [spec.use for spec in graph.filters.values()]
    for stream in graph.streams:
        uses += [
            *stream.encoders,
            *stream.codecs,
            *stream.decoders,
            *filter(None, (stream.read, stream.write, stream.route)),
        ]
    modules = {base.__module__ for use in uses for base in use.cls.__mro__ if base.__module__.split(".")[0] != "hws"}
    files = (getattr(sys.modules.get(name), "__file__", None) for name in modules)
    return sorted({file for file in files if file and not file.startswith(LIBRARIES)})


def _digest(value: Any) -> str:
    digest = hashlib.sha256()
    for piece in _canonical(value):
        digest.update(piece + b"\0")
    return digest.hexdigest()[:32]


def _canonical(value: Any) -> Iterator[bytes]:
    """The same in every process, which neither pickle nor repr() is."""
    if isinstance(value, Use):
        yield from _canonical((value.cls, value.options))
    elif isinstance(value, dict | set | frozenset):
        items = value.items() if isinstance(value, dict) else value
        yield " ".join(sorted(map(_digest, items))).encode()
    elif isinstance(value, list | tuple):
        yield " ".join(["list", *map(_digest, value)]).encode()
    elif hasattr(value, "__qualname__"):
        # Our own classes may move between modules from one version to the next.
        module = "hws" if str(value.__module__).startswith("hws.") else value.__module__
        yield f"{module}:{value.__qualname__}".encode()
    elif isinstance(value, str | bytes | int | float | None):
        yield ascii(value).encode()
    else:
        reduced = value.__reduce_ex__(4)
        yield from _canonical([list(item) if isinstance(item, Iterator) else item for item in reduced])
