"""What the calls of flows have noted, as plain data, and which of it a run needs."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from hws.errors import TopologyError
from hws.support import user_code

#: The keys of a stream's table that are not its ends.
STREAM_OPTIONS = ("route", "key", "encoders", "decoders", "codecs", "transport", "after")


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

    @property
    def output(self) -> str | None:
        """What tells its output from others: the path, or the line that named a writer which takes none."""
        if "write" not in self.table:
            return None
        path = self.table["write"].get("path")
        return os.path.realpath(path) if isinstance(path, str | os.PathLike) else self.origin


@dataclass
class Draft:
    """All that a topology has been told."""

    #: What was wired by hand.
    document: dict[str, Any]
    #: In the order of their making, so each comes after its inputs.
    steps: list[Step] = field(default_factory=list)
    ends: list[End] = field(default_factory=list)
    #: Steps that were made to be collected, or that later ones have replaced. They run only if something needs them.
    only_if_needed: set[Step] = field(default_factory=set)
    #: The source of every flow that was made.
    sources: list[Source] = field(default_factory=list)
    #: What was there at the last run. A notebook's cell that is run again replaces what it made the time before.
    already_run: set[Step | End] = field(default_factory=set)
    #: False if the job has given up the order of its input.
    keeps_order: bool = True

    def note_run(self) -> None:
        self.already_run = {*self.steps, *self.ends}

    def add_step(self, step: Step) -> None:
        """It replaces one that has already run, if that has its name, or has none and came from the same line."""
        for old in self.steps:
            if old in self.already_run and old.name == step.name and (old.name or old.origin == step.origin):
                old.name = None
                self.only_if_needed.add(old)
        self.steps.append(step)

    def add_write(self, end: End) -> None:
        """It replaces those to the same output that have already run."""
        for old in [it for it in self.ends if it in self.already_run and it.output == end.output]:
            self.ends.remove(old)
            if isinstance(step := producer_of(old.source), Step):
                self.only_if_needed.add(step)
        self.ends.append(end)

    def named_steps(self) -> dict[str, Step]:
        return {step.name: step for step in self.steps if step.name}

    def upstream(self, starts: Iterable[Step | str]) -> set[Step | str]:
        """These steps and names of filters, and all that lead to them."""
        feeders: dict[Step | str, list[Step | str | None]] = {name: [step] for name, step in self.named_steps().items()}
        for step in self.steps:
            feeders[step] = [step.name, *map(producer_of, step.inputs.values())]
        for end in self.ends:
            if "to" in end.table:
                feeders.setdefault(filter_in(end.table["to"]), []).append(producer_of(end.source))
        for stream in self.document["streams"]:
            # What a subscription matches is known only once the classes are loaded.
            producers = self.document["filters"] if "subscribe" in stream else [filter_in(stream.get("from", ""))]
            feeders.setdefault(filter_in(stream.get("to", "")), []).extend(producers)
        found: set[Step | str] = set()
        waiting: list[Step | str | None] = list(starts)
        while waiting:
            if (node := waiting.pop()) and node not in found:
                found.add(node)
                waiting += feeders.get(node, ())
        return found


def producer_of(source: Source) -> Step | str | None:
    return source.filter if isinstance(source, Output) else None


def step_behind(source: Source) -> Step | None:
    """The step whose results these are."""
    is_main = isinstance(source, Output) and source.port == "out"
    return producer if is_main and isinstance(producer := producer_of(source), Step) else None


def layout_of(keys: dict[str, Any], instances: int | str = 1) -> tuple[Any, Any]:
    """Equal for filters that have as many instances as each other. `instances` is the default."""
    return keys.get("instances", instances), keys.get("cores", 1)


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
