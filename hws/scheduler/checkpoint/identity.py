"""What must not change between a checkpoint and its resume: the topology, the inputs, and the user's code.

Each is a set of facts that can be named when one does.
"""

import base64
import os
import pickle
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from hws.messages import secrets
from hws.objects import digests, user_code
from hws.scheduler.plan.file_scan import FileScan
from hws.topology.amendments import Amendments
from hws.topology.model import Description, Graph
from hws.topology.parse import Fragment

_MOST_NAMED = 5
#: In place of the digest of a file that changed between its import and the first look at it.
_UNKNOWN = "edited while the job ran"
_SETTING = " (or what the script sets it to)"


def of_topology(graph: Graph, *, in_depth: bool = False) -> dict[str, str]:
    """`in_depth` looks past a function's name, at what it has enclosed or is bound to."""
    values = {f'the param "{name}"': value for name, value in graph.params.items() if name != "here"}
    for name, spec in graph.filters.items():
        values |= {f"filters.{name}.use": spec.use.cls, f"filters.{name}.params": spec.use.options}
        values[f"filters.{name}.instances"] = spec.instances
        if spec.failures.isolate:  # Its checkpoint has another form.
            values[f"filters.{name}.isolate"] = True
    for index, stream in enumerate(graph.streams):
        written = vars(stream.as_written())
        keys = {key: value for key, value in written.items() if key not in ("name", "where", "transport")}
        values |= {f"streams[{index}] ({key})": value for key, value in keys.items() if not _is_unset(value)}
    return {fact: digests.of_value(value, in_depth=in_depth) for fact, value in values.items()}


def of_inputs(scan: FileScan) -> dict[str, str]:
    return {f'the input "{file}"': stamp for reader in scan.readers.values() for file, stamp in reader.stamps.items()}


def of_plans(graph: Graph, scan: FileScan) -> dict[str, str]:
    """Our own readers answer for their inputs by stamps, and the input of an endless one is meant to change."""
    return {
        f'what plan() gives for "{stream.name}"': digests.of_value(reader.planned, in_depth=True)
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
    return changes({**now, **then}, {**then, **now})


def list_some(changed: list[str]) -> str:
    rest = [f"and {len(changed) - _MOST_NAMED} more"] if len(changed) > _MOST_NAMED else []
    return "; ".join(changed[:_MOST_NAMED] + rest)


def _is_unset(value: object) -> bool:
    return value is None or (isinstance(value, tuple) and not value)


class LoadedCode:
    """The user's files that a job has loaded. They are known by their paths from the topology, which may be moved."""

    def __init__(self, topology: str) -> None:
        self.folder = Path(topology).resolve().parent
        self.looked_at = time.time_ns()
        self.digests: dict[str, str] = {}
        self.seen: set[str] = set()
        self.module_count = 0

    def look(self) -> dict[str, str]:
        """The digest of every file that was loaded so far, as it was when it was first seen."""
        if len(sys.modules) == self.module_count:
            return self.digests
        self.module_count = len(sys.modules)
        self.digests |= _shipped()
        modules = (module for module in user_code.loaded_modules() if user_code.SHIPPED not in vars(module))
        for file in {str(module.__file__) for module in modules} - self.seen:
            self.seen.add(file)
            path = Path(file).resolve()
            if digest := _digest(path):
                name = str(path.relative_to(self.folder) if path.is_relative_to(self.folder) else path)
                is_edited = self.looked_at < os.stat(path).st_mtime_ns <= time.time_ns()
                self.digests.setdefault(name, _UNKNOWN if is_edited else digest)
        return self.digests

    def note_loading(self) -> None:
        """New instances have just been built, from files that may well be newer than the job."""
        self.looked_at = time.time_ns()
        self.look()

    def changes_since(self, then: Mapping[str, str], *, thoroughly: bool) -> list[str]:
        """New files and, if thorough, edited ones. One that is gone cannot be loaded any more, so it is no change."""
        now = {name: digest for name in then if thoroughly and (digest := _digest(self.folder / name))}
        now |= {name: digest for name, digest in _shipped().items() if thoroughly and name in then}
        new = [name for name, digest in self.look().items() if name not in then and digest not in then.values()]
        new = [name for name in new if not name.endswith(_SETTING)]  # The caller may have imported more by now.
        # What the earlier run had loaded has shaped the output, whether or not this one loads it again.
        self.digests = now | self.digests
        edited = [name for name in now if now[name] != then[name]]
        return [f"the code in {name} has changed" for name in edited] + [f"the code in {name} is new" for name in new]


def _shipped() -> dict[str, str]:
    """A script's or a notebook's code counts by the functions and classes that the job uses, and not by its file."""
    definitions, settings = getattr(sys.modules["__main__"], user_code.SHIPPED, ({}, {}))
    code = {f"{name} (or a value that it uses)": digest for name, digest in definitions.items()}
    return code | {name + _SETTING: digest for name, digest in settings.items()}


def _digest(path: Path) -> str | None:
    try:
        return digests.of_file(path)
    except OSError:
        return None
