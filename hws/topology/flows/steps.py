"""What the calls of flows have noted, as plain data, and which of it a run needs."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from hws.errors import TopologyError
from hws.objects import user_code

_numbers = itertools.count()


class Cell(NamedTuple):
    """One execution of a notebook's cell."""

    number: int
    text: str


def notebook_shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def _current_cell() -> Cell:
    shell = notebook_shell()
    return Cell(shell.execution_count, shell.history_manager.input_hist_raw[-1]) if shell else Cell(0, "")


@dataclass(eq=False)
class Read:
    """A reader, which begins a flow."""

    origin: str
    #: The stream's `read` table.
    reader: dict[str, Any]
    stream_keys: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Output:
    """An output port: of a step, or of the filter that has this name."""

    filter: Step | str
    port: str = "out"


Source = Read | Output


@dataclass(eq=False)
class Step:
    """One filter."""

    #: The method that made it.
    method: str
    origin: str
    #: The filter's name is this, with a number if need be.
    stem: str
    use: Any
    params: dict[str, Any]
    #: By input port. The first is that of the flow whose method was called.
    inputs: dict[str, Source]
    #: The filter's other keys, and those of the streams into it by their ports.
    keys: dict[str, Any] = field(default_factory=dict)
    stream_keys: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: Set if the user has named the filter.
    name: str | None = None
    #: True if the class declares how its input must be split, so that the route follows from that.
    is_keyed: bool = False
    #: True if its output is sorted.
    is_ordered: bool = False
    #: Rises in the order of their making, so each comes after its inputs.
    number: int = field(default_factory=_numbers.__next__)
    #: The output ports that flows have been made of, each with such a number.
    ports: dict[str, int] = field(default_factory=dict)
    cell: Cell = field(default_factory=_current_cell)
    has_run: bool = False

    @property
    def sides(self) -> dict[str, int | str]:
        """The ports of its side inputs."""
        return self.params.get("sides", {}) if self.method != "through" else {}

    @property
    def may_have_effects(self) -> bool:
        """Whether it runs the user's code, which may be there for what it does rather than for what it gives."""
        return self.method in ("map", "flat_map", "map_batches", "map_groups", "through")

    @property
    def source(self) -> Source:
        return next(iter(self.inputs.values()))


@dataclass(eq=False)
class End:
    """A stream from a flow to a writer, or to a filter that is wired by hand."""

    origin: str
    source: Source
    #: The stream's table, less its beginning.
    table: dict[str, Any]
    cell: Cell = field(default_factory=_current_cell)
    has_run: bool = False

    @cached_property
    def output(self) -> str | None:
        """What tells its output from others: the path, or the line that named a writer which takes none."""
        if "write" not in self.table:
            return None
        path = self.table["write"].get("path")
        return os.path.realpath(path) if isinstance(path, str | os.PathLike) else self.origin


@dataclass
class Draft:
    """All that a topology has been told, and that a run of all of it would need.

    Other steps are known only to the flows and steps after them, so those of a `collect` go when its flow does.

    A cell that is run again must replace what it made before. So a write replaces one to the same output, and a step
    one of its name, if that has run or is of an earlier cell. A loose end gives way to a step from its line if it has
    run, and to any step from a later execution of its cell.
    """

    #: What was wired by hand.
    document: dict[str, Any]
    ends: list[End] = field(default_factory=list)
    #: The steps that may have effects, and whose results nothing has taken.
    loose: set[Step] = field(default_factory=set)
    named: dict[str, Step] = field(default_factory=dict)
    #: As `Step.ports`, for the filters that are wired by hand.
    ports: dict[str, int] = field(default_factory=dict)
    has_flows: bool = False
    #: The line of the last step.
    origin: str | None = None
    #: False if the job has given up the order of its input.
    keeps_order: bool = True

    def note_run(self) -> None:
        parts: list[Step | End] = [*self.loose, *self.named.values(), *self.ends]
        for part in parts:
            part.has_run = True

    def note_flow(self, source: Source) -> None:
        self.has_flows = True
        if isinstance(source, Output) and isinstance(source.filter, Step):
            source.filter.ports.setdefault(source.port, next(_numbers))
        elif isinstance(source, Output):
            self.ports.setdefault(f"{source.filter}.{source.port}", next(_numbers))

    def note_use(self, source: Source) -> None:
        self.loose.discard(step_behind(source))

    def is_taken(self, name: str) -> bool:
        return name in self.document["filters"] or (name in self.named and not _may_be_replaced(self.named[name]))

    def add_step(self, step: Step) -> None:
        self.origin = step.origin
        for source in step.inputs.values():
            self.note_use(source)
        if step.name:
            if old := self.named.get(step.name):
                old.name = None
            self.named[step.name] = step
            return
        self.loose -= {it for it in self.loose if it.has_run and it.origin == step.origin}
        self.loose -= {it for it in self.loose if it.cell.text == step.cell.text and it.cell != step.cell}
        if step.may_have_effects:
            self.loose.add(step)

    def add_end(self, end: End) -> None:
        self.note_use(end.source)
        for old in [it for it in self.ends if end.output and it.output == end.output and _may_be_replaced(it)]:
            self.ends.remove(old)
            self.loose.discard(producer_of(old.source))  # type: ignore[arg-type]
        self.ends.append(end)

    def upstream(self, starts: Iterable[Step | str | End]) -> set[Step | str]:
        """These steps and names of filters, and all that lead to them or to these ends."""
        feeders: dict[str, list[Step | str | None]] = {name: [step] for name, step in self.named.items()}
        for end in self.ends:
            if "to" in end.table:
                feeders.setdefault(filter_in(end.table["to"]), []).append(producer_of(end.source))
        for stream in self.document["streams"]:
            # What a subscription matches is known only once the classes are loaded.
            producers = self.document["filters"] if "subscribe" in stream else [filter_in(stream.get("from", ""))]
            feeders.setdefault(filter_in(stream.get("to", "")), []).extend(producers)
        found: set[Step | str] = set()
        waiting = [producer_of(it.source) if isinstance(it, End) else it for it in starts]
        while waiting:
            if (node := waiting.pop()) and node not in found:
                found.add(node)
                if isinstance(node, str):
                    waiting += feeders.get(node, ())
                else:
                    waiting += [node.name, *map(producer_of, node.inputs.values())]
        return found


def _may_be_replaced(part: Step | End) -> bool:
    return part.has_run or part.cell != _current_cell()


def producer_of(source: Source) -> Step | str | None:
    return source.filter if isinstance(source, Output) else None


def step_behind(source: Source) -> Step | None:
    """The step whose results these are."""
    is_main = isinstance(source, Output) and source.port == "out"
    return producer if is_main and isinstance(producer := producer_of(source), Step) else None


def is_sorted(source: Source) -> bool:
    return bool((step := step_behind(source)) and step.is_ordered)


def caches_behind(source: Source) -> list[Step]:
    """The nearest `cache` steps on each way that leads to the source."""
    seen: set[Step] = set()
    waiting = [source]
    while waiting:
        if isinstance(step := producer_of(waiting.pop()), Step) and step not in seen:
            seen.add(step)
            waiting += () if step.method == "cache" else step.inputs.values()
    return [step for step in seen if step.method == "cache"]


def filter_in(port: object) -> str:
    return str(port).partition(".")[0]


def callers_line() -> str:
    """The file and line from which hws was called."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(f"{user_code.HWS_FOLDER}/"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename.removeprefix(os.getcwd() + os.sep)}:{frame.f_lineno}"


def mistake(problem: str) -> TopologyError:
    return TopologyError(f"{callers_line()}: {problem}")
