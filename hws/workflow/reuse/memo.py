"""Reuses an activation's result if nothing that it depended on has changed.

The key covers what is known before the call: the program and the tuple. What shows only during the call is
kept with the result as its needs: the paths that it used or that were named to it, the environment, the params,
the seed, and the files that the result names.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from logging import Logger
from pickle import loads
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from hws.workflow.activation import Activation
from hws.workflow.model import Activity
from hws.workflow.programs.base import Outcome
from hws.workflow.programs.function import Function
from hws.workflow.reuse import abilities, environment, files, memory, needs, store, watching
from hws.workflow.reuse.fingerprint import Walker
from hws.workflow.reuse.needs import ENVIRONMENT, EXISTS, FILE, PARAM, PLACE, SEED, SHARED, Needs, Reads
from hws.workflow.reuse.places import Places
from hws.workflow.reuse.state import State
from hws.workflow.reuse.unwatched import Unwatched

if TYPE_CHECKING:
    from hws.workflow.run import Run

_memories: WeakKeyDictionary[Run, memory.ProcessMemory] = WeakKeyDictionary()


class Memo:
    def __init__(self, run: Run, activity: Activity, log: Logger) -> None:
        assert activity.program
        watching.end_loading()
        self.run = run
        self.name = activity.name
        self.log = log
        self.program = program = run.plan.fingerprints[activity.name]
        self.own_file = os.path.abspath(run.launch.file)
        self.code = [path for path in program.code if path != self.own_file]
        #: The files that count through the key.
        self.covered = {*self.code, self.own_file} if program.is_function else set(self.code)
        self.prefix = Walker().digest(
            (program.digest, activity.operator, activity.by, activity.writes, activity.columns)
        )
        self.places = Places(run.here, run.launch, [save.path for save in run.definition.saves])
        self.named = self._paths(program.named)
        self.environment = environment.digest(program) + program.preloaded.hex()
        self.place = files.of_text(ascii(self.places.homes))
        self.is_transparent = abilities.is_transparent(program)
        self.asks_for_place = abilities.asks_for_working_directory(program)
        self.is_in_rank = program.is_function and activity.timeout is None
        self.is_process_kept = program.is_function or activity.program.keeps_process(activity)
        self.state = State(activity.program.function) if isinstance(activity.program, Function) else None
        self.process = _memories.setdefault(run, memory.ProcessMemory(run.store))
        self.memory = memory.ActivityMemory(self.process, program, is_process_kept=self.is_process_kept)
        #: Why hws has missed something that the latest call read, or that its process may have kept.
        self.unseen: str | None = None
        self.has_warned = False
        self.entry: tuple[bytes, Needs, Outcome] | None = None

    def recall(self, activation: Activation) -> Outcome | None:
        key, strings = self._key(activation)
        if key is None:
            return None
        for wanted, outcome in self.run.store.find(key):
            if self._hold(wanted, activation):
                return outcome
        for segment, (wanted, outcome) in self.run.store.find_unwatched(key):
            if self._hold(wanted, activation) and self._unwatched.holds(segment, wanted, strings):
                return outcome
        return None

    def watch(self, activation: Activation, call: Callable[[Activation], Outcome]) -> Outcome:
        """Makes the call. `keep()` then stores its result."""
        key, strings = self._key(activation)
        given, params, watcher = self._paths(strings), self.run.params, watching.watcher()
        before = {path: files.stamp(path) for path in (*given, *self.named)}
        params.read, self.entry = set(self.program.params), None
        watcher.begin(self.is_in_rank)
        try:
            outcome = call(activation)
        finally:  # Even a call that fails may have filled a cache.
            reads = self._reads(watcher, activation)
            remembered = self.memory.note(reads, activation, given, self._has_state_changed)
        if key and not self.unseen:
            wanted = self._named_inputs(before, reads) | reads.own | self._products(outcome, given, before)
            if self._depends_on_place(wanted, strings):
                wanted[PLACE, ""] = self.place
            wanted[ENVIRONMENT, ""] = self.environment
            wanted |= {(PARAM, name): self._now(PARAM, name, activation) for name in params.read}
            if activation.known_seed is not None:
                wanted[SEED, ""] = activation.seed
            self.entry = key, wanted | remembered, outcome
        return outcome

    def keep(self) -> None:
        if self.entry:
            key, wanted, outcome = self.entry
            self.run.store.add(key, store.RESULT, (wanted, outcome))

    def hand_over(self) -> tuple[bool, list[watching.Record]]:
        """In a fork, after a call: what the rank must `take_over`."""
        assert self.state
        return self.state.has_changed(), watching.watcher().hand_over()

    def take_over(self, has_state_changed: bool, records: list[watching.Record]) -> None:
        assert self.state
        self.state.is_changed |= has_state_changed
        watching.watcher().take_over(records)

    @cached_property
    def _unwatched(self) -> Unwatched:
        return Unwatched(self.program, self.places, self.run.plan.segments, self.covered | {self.own_file})

    def _has_state_changed(self) -> bool:
        return self.state.has_changed() if self.state else abilities.keeps_state_in_r(self.program)

    def _key(self, activation: Activation) -> tuple[bytes | None, set[str]]:
        walker = Walker(self.run.produced)
        walker.parts += [self.prefix.hex(), *(files.digest(path) or "" for path in self.code)]
        key = walker.digest(loads(activation.packed))
        return None if self.program.opaque or walker.found.opaque else key, walker.strings

    def _paths(self, strings: Iterable[str]) -> set[str]:
        """The texts as paths, less the workflow itself and the folders that hold the whole run."""
        paths = {os.path.normpath(os.path.join(self.places.cwd, text)) for text in strings}
        return {path for path in paths if path != self.own_file and not self._surrounds(path)}

    def _surrounds(self, path: str) -> bool:
        return self.places.surrounds(path) or self.run.produced.startswith(f"{path}/")

    def _reads(self, watcher: watching.Watcher, activation: Activation) -> Reads:
        records = watcher.end()
        reads = needs.interpret(records, self.places, activation.known_folder, self.covered)
        if watcher.obstacle and not self.is_transparent:
            self.unseen = watching.excuse(watcher.obstacle)
        elif reads.unseen or not self.is_process_kept:
            self.unseen = reads.unseen
        if self.unseen and not (
            self.has_warned or f"{self.name} is never reused: {self.unseen}" in self.run.plan.reasons
        ):
            self.has_warned = True
            self.log.warning('activity "%s" will run again next time: %s', self.name, self.unseen)
        return reads

    def _depends_on_place(self, wanted: Needs, strings: set[str]) -> bool:
        """Whether the same call could use other paths in a copy of the workflow, or in another working directory."""
        is_spelled_out = all(
            path in strings or path in self.program.strings or path.startswith(self.places.work) for _, path in wanted
        )
        return not is_spelled_out or self.memory.has_own_files or self.asks_for_place

    def _named_inputs(self, before: dict[str, files.Stamp | None], reads: Reads) -> Needs:
        """They count even if unread, as a program may hand a name to a server. One that changed is an output."""
        steady = (path for path, stamp in before.items() if stamp and stamp == files.stamp(path))
        return {
            (FILE, path): files.digest(path)
            for path in steady
            if not (path in reads.outputs or self.places.is_own(path))
        }

    def _products(self, outcome: Outcome, given: set[str], before: dict[str, files.Stamp | None]) -> Needs:
        """A result that names a file holds only while the file does."""
        walker = Walker()
        walker.walk([] if isinstance(outcome, bool) else list(map(loads, outcome)))
        wanted: Needs = {}
        for path in self._paths(walker.strings):
            then, now = before.get(path), files.stamp(path)
            if now and path not in given:
                wanted[FILE, path] = files.digest(path)
            elif now and not (then and then[0] < now[0]):  # One that only grew is a log.
                wanted[EXISTS, path] = True
        return wanted

    def _hold(self, wanted: Needs, activation: Activation) -> bool:
        return all(self._now(kind, name, activation) == value for (kind, name), value in wanted.items())

    def _now(self, kind: int, name: str, activation: Activation) -> Any:
        if kind == ENVIRONMENT:
            return self.environment
        if kind == PLACE:
            return self.place
        if kind == PARAM:
            return name in self.run.params and self.run.digest(self.run.params.data[name])
        if kind == SEED:
            return activation.seed
        if kind == SHARED:
            return self.process.holds(name, lambda wanted: self._hold(wanted, activation))
        return needs.of_path(kind, name, self.places)
