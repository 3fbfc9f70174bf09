"""What all parts of a workflow speak of: its definition, its programs, one run of it, and that run's activations.

A tuple travels pickled, so no program can change what another sees, however the activities are grouped. Its
place says where it stands in its relation: a source numbers its rows, a SplitMap appends the number of each
output, and the rest keep the place that they got. Places order the results and lead back to the inputs.
"""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pickle import loads
from time import time
from typing import Any

from hws import batches
from hws.errors import InputError
from hws.objects import digests
from hws.scheduler.coordination import debugger
from hws.support import exit_cleanup
from hws.topology.launch import Launch
from hws.workflow.fingerprints import ProgramFingerprint
from hws.workflow.fingerprints.values import Digester
from hws.workflow.params import ParamChanges, Params

Row = dict[str, Any]
Place = tuple[int, ...]
#: Each column's type, or None for any.
Schema = Mapping[str, type | None]
#: A filter's answer, or any other operator's pickled tuples.
Outcome = bool | list[bytes]
#: The stored tuples that one came from. With no place, it is all of the relation.
Parents = Sequence[tuple[str, Place | None]]
#: By event. They run at once, on the rank where it happened.
Handlers = dict[str, list[Callable[..., object]]]

MAP, SPLIT_MAP, FILTER, REDUCE, QUERY = "Map", "SplitMap", "Filter", "Reduce", "Query"
#: How an attempt has ended. A deferred filter failed ahead of its written position, and gets the tuple again there.
DONE, REUSED, FAILED, SKIPPED, DEFERRED = "done", "reused", "failed", "skipped", "deferred"
#: What a handler has asked for.
RETRY, SKIP, STOP = "retry", "skip", "stop"
DOMAINS = {
    "execution": ("on_start", "on_finish", "on_error"),
    "provenance": ("on_store", "on_decision"),
    "optimisation": ("on_plan",),
}
EVENTS = tuple(event for events in DOMAINS.values() for event in events)

_PLAIN = frozenset({str, int, float, bool, type(None)})


class Runner:
    """Calls one activity's program on one rank."""

    def call(self, activation: Activation) -> Outcome:
        raise NotImplementedError

    def run_ahead(self, activations: Sequence[Activation]) -> None:
        """May do the work of some of these now, and set their times. `call` follows for each, in order."""

    def close(self) -> None:
        """Ends any process that it has kept."""


class Runnable:
    """The base of the kinds of program. `here` is the folder of the workflow's file."""

    #: What its activity is called, unless the user says.
    name: str

    def check(self, here: Path) -> None:
        """Raises InputError if it could never run."""

    def scripts(self, here: Path) -> list[str]:
        """The files that hold its code, besides the workflow's own."""
        raise NotImplementedError

    def fingerprint(self, here: Path, params: Params) -> ProgramFingerprint:
        raise NotImplementedError

    def keeps_process(self, activity: Activity) -> bool:
        """Whether one process, other than the rank, serves one activation after another."""
        return False

    def runner(self, run: WorkflowRun, activity: Activity) -> Runner:
        raise NotImplementedError


@dataclass
class Activity:
    """An operator applied to relations, with the options that the user gave it. Its output relation has its name."""

    name: str
    operator: str
    inputs: tuple[str, ...]
    #: A query has none, but SQL and the relation behind each of its tables.
    program: Runnable | None = field(default=None, repr=False)
    sql: str = ""
    tables: Mapping[str, str] = field(default_factory=dict)
    by: tuple[str, ...] = ()
    columns: Schema | None = None
    reads: tuple[str, ...] | None = None
    writes: tuple[str, ...] | None = None
    timeout: float | None = None
    retries: int = 0
    #: The relation that collects the tuples on which it fails.
    failures: str | None = None
    isolate: bool = False

    @property
    def is_isolated(self) -> bool:
        """Whether a Python function runs in a child process. Other programs always do."""
        return (self.isolate or self.timeout is not None) and not debugger.is_enabled()

    @property
    def is_blocking(self) -> bool:
        return self.operator in (REDUCE, QUERY)


@dataclass
class SourceRelation:
    """A relation that no activity makes. It has either `rows` or a `reader`."""

    name: str
    description: str
    rows: Callable[[], Iterable[Row]] = list
    reader: dict[str, Any] | None = field(default=None, repr=False)
    columns: list[str] = field(default_factory=list)
    files: tuple[str, ...] = ()


@dataclass
class Save:
    relation: str
    #: None if the tuples go to the caller of the run.
    path: str | None = field(repr=False)
    options: dict[str, Any] = field(repr=False)


@dataclass(repr=False, eq=False)
class Definition:
    """All that a workflow has been told. Activities are in the order of their making, so each follows its inputs."""

    name: str
    #: The folder of the workflow's file.
    here: Path
    params: Params
    seed: int
    provenance: bool
    history: str | os.PathLike[str] | None
    strategy: str | None
    dispatch: str | None
    handlers: Handlers = field(default_factory=dict)
    sources: dict[str, SourceRelation] = field(default_factory=dict)
    activities: dict[str, Activity] = field(default_factory=dict)
    saves: list[Save] = field(default_factory=list)
    #: Relations that the user wants stored, each with "memory", "disk" or None for either.
    stored: dict[str, str | None] = field(default_factory=dict)
    #: The length of the places of every relation.
    depths: dict[str, int] = field(default_factory=dict)

    @property
    def programs(self) -> dict[str, Runnable]:
        return {name: activity.program for name, activity in self.activities.items() if activity.program}


@dataclass
class WorkflowFragment:
    """Its output is the relation of the last activity as written, which also names it."""

    written: list[str]
    order: list[str]
    reasons: list[str]
    strategy: str
    dispatch: str
    stored: str

    @property
    def output(self) -> str:
        return self.written[-1]


@dataclass
class WorkflowPlan:
    """What the first rank settles for all before any work."""

    fragments: list[WorkflowFragment]
    reasons: list[str]
    #: Tells this run's files from those of others.
    token: str
    #: Where activations have their folders.
    work: Path
    #: Where this run's costs are to be recorded.
    history: Path | None
    #: The rest is for a checkpoint. Segments are the files of results that earlier runs left.
    fingerprints: dict[str, ProgramFingerprint] = field(default_factory=dict)
    segments: list[str] = field(default_factory=list)
    submission: Any = None


class WorkflowRun:
    """What the filters of one workflow share within a process."""

    def __init__(self, definition: Definition, launch: Launch, plan: WorkflowPlan) -> None:
        self.definition = definition
        self.launch = launch
        self.plan = plan
        self.has_provenance = bool(definition.provenance and launch.run_dir)
        self.param_changes = ParamChanges(plan.work.with_name(f".hws-params-{plan.token}"), definition.params)
        #: The columns of sources and queries, for relations that end up empty. Only the first rank has them.
        self.columns: dict[str, list[str]] = {}
        #: With a checkpoint, the `RankReuse` that the first step to start has made.
        self.reuse: Any = None
        self._folders: dict[str, str] = {}

    def __str__(self) -> str:
        return f"a run of {self.definition.name}"

    def folder_of(self, activity: str) -> str:
        """Holds the folders of its activations."""
        if activity not in self._folders:
            if not (self.launch.run_dir or self.launch.checkpoint):
                exit_cleanup.remove_at_exit(os.fspath(self.plan.work))
            os.makedirs(folder := f"{self.plan.work}/{file_name(activity)}", exist_ok=True)
            self._folders[activity] = folder
        return self._folders[activity]

    def digester(self) -> Digester:
        """To it, a file that an activation has made counts by its content."""
        return Digester(f"{self.plan.work}/")

    def known_columns(self, relation: str) -> list[str]:
        while (activity := self.definition.activities.get(relation)) and activity.operator == FILTER:
            relation = activity.inputs[0]
        return list(activity.columns) if activity and activity.columns else self.columns.get(relation, [])


@dataclass(slots=True)
class StoredTuple:
    """What `on_store` gets: a tuple of a source, or of a fragment's last relation."""

    relation: str
    place: Place
    packed: bytes
    parents: Parents

    @property
    def row(self) -> Row:
        return loads(self.packed)


class Activation:
    """One call of an activity's program: what the program may ask about it, and what handlers may do with it."""

    def __init__(
        self, run: WorkflowRun, spec: Activity, handlers: Handlers, place: Place, packed: bytes, attempt: int
    ) -> None:
        self._run, self._spec, self._handlers = run, spec, handlers
        self.activity = spec.name
        self.place = place
        #: The pickled input. During the call of a filter with `reads`, it has those columns alone.
        self.packed = packed
        self.attempt = attempt
        self.status = DONE
        self.verdict: str | None = None
        #: In seconds since 1970.
        self.started = time()
        self.seconds = 0.0
        self.error: str | None = None
        #: What a failed run's message says, if there is more than `error`.
        self.details: str | None = None
        #: The pickled output tuples. A filter's is its input, if that passed.
        self.results: Sequence[bytes] = ()
        #: The seed and the folder are None until something asks for them.
        self.known_seed: int | None = None
        self.known_folder: str | None = None

    @property
    def rows(self) -> list[Row]:
        """A fresh copy of the tuples that it consumes."""
        return loads(self.packed) if self._spec.operator == REDUCE else [loads(self.packed)]

    @property
    def row(self) -> Row:
        """A fresh copy of the tuple that it consumes. For a group, the columns of `by`."""
        first = self.rows[0]
        return {name: first[name] for name in self._spec.by} if self._spec.operator == REDUCE else first

    @property
    def outputs(self) -> list[Row]:
        return list(map(loads, self.results))

    @property
    def seed(self) -> int:
        """From 0 to 2**31 - 1. It follows from the workflow's seed, the activity's name and the tuple's content."""
        if self.known_seed is None:
            rows = self.rows
            is_plain = len(rows) == 1 and _PLAIN.issuperset(map(type, rows[0].values()))
            facts = self._run.definition.seed, self.activity, rows if is_plain else self._run.digester().digest(rows)
            self.known_seed = int.from_bytes(digests.of_bytes(ascii(facts).encode())[:4], "big") >> 1
        return self.known_seed

    @property
    def folder(self) -> Path:
        """An empty folder of its own, which stays after the run."""
        return Path(self.make_folder())

    def make_folder(self) -> str:
        if self.known_folder is None:
            os.mkdir(folder := f"{self._run.folder_of(self.activity)}/{place_text(self.place)}-{os.urandom(5).hex()}")
            self.known_folder = folder
        return self.known_folder

    def retry(self) -> None:
        """For `on_error` and `on_finish`: calls the program again, and forgets this outcome."""
        self.verdict = RETRY
        self._announce(RETRY)

    def skip(self) -> None:
        """Goes on without this tuple."""
        self.verdict = SKIP
        self._announce(SKIP)

    def stop(self, reason: str = "") -> None:
        """Ends the run as failed, so that no partial output passes for a whole one."""
        self.verdict, self.details = STOP, "a handler stopped the run" + (f": {reason}" if reason else "")
        self._announce(STOP, reason)

    def set(self, name: str, value: Any) -> None:
        """Changes a param on every rank, for the activations that have not begun."""
        self._run.param_changes.publish(name, value)
        self._announce("set", f"{name} = {value!r}")

    def _announce(self, decision: str, detail: str = "") -> None:
        for handler in self._handlers["on_decision"]:
            handler(self, decision, detail)


#: The activation whose Python function is running in this process, if any.
running: list[Activation] = []


def current() -> Activation:
    """The activation that called this Python function."""
    if not running:
        raise InputError("current() works only while a workflow is calling one of its functions")
    return running[-1]


def place_text(place: Place) -> str:
    return str(place[0]) if len(place) == 1 else ".".join(map(str, place))


def file_name(name: str) -> str:
    """Safe as the name of a file or a filter, and different for different names."""
    safe = re.sub(r"[^\w-]+", "-", name)[:50]
    return safe if safe == name else f"{safe}-{zlib.crc32(name.encode(errors='replace')):08x}"


def as_rows(value: Any) -> Iterable[Any]:
    """The rows of an Arrow table or a data frame. Anything else is taken to be rows already."""
    if batches.is_table(value):
        return batches.rows(value)
    if not batches.is_pandas(value, "DataFrame"):
        convert = getattr(value, "to_pylist", None) or getattr(value, "to_dicts", None)
        return convert() if convert else value
    from hws.io.columns.frames import with_index_as_columns

    # Not through Arrow, since a cell may hold any object. pandas has NaN or NaT for missing text and times too.
    frame = with_index_as_columns(value)
    are_floats = [dtype.kind in "fc" for dtype in frame.dtypes]
    return frame.astype(object).where(frame.notna() | are_floats, None).to_dict("records")
