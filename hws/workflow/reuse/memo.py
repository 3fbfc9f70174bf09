"""Reuses an activation's result if nothing that it depended on has changed.

The key covers what is known before the call: the program and the tuple. What shows only during the call is
kept with the result as its needs: the files that it read or may have read, the params, the seed, and the files
that the result names. A file that changes during the call, such as a log, is an output and no need.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pickle import loads
from typing import TYPE_CHECKING, Any

from hws.workflow.activation import Activation
from hws.workflow.model import Activity
from hws.workflow.programs.base import Outcome
from hws.workflow.reuse import files, opening, store, user_code
from hws.workflow.reuse.fingerprint import Walker

if TYPE_CHECKING:
    from hws.workflow.run import Run

FILE, EXISTS, LISTING, PARAM, SEED = range(5)

Needs = dict[tuple[int, str], Any]


class Memo:
    def __init__(self, run: Run, activity: Activity) -> None:
        opening.listen()
        self.run = run
        self.program = program = run.plan.fingerprints[activity.name]
        self.own_file = os.path.abspath(run.launch.file)
        self.code = [path for path in program.code if path != self.own_file]
        self.prefix = Walker().digest(
            (program.digest, activity.operator, activity.by, activity.writes, activity.columns)
        )
        self.surroundings = (f"{os.getcwd()}/", f"{run.here}/", run.produced)
        self.ignored = (*user_code.library_folders(), "/proc/", "/sys/", "/dev/")
        self.entry: tuple[bytes, Needs, Outcome] | None = None

    def recall(self, activation: Activation) -> Outcome | None:
        key, _ = self._key(activation)
        for needs, outcome in self.run.store.find(key) if key else ():
            if all(self._now(kind, name, activation) == value for (kind, name), value in needs.items()):
                return outcome
        return None

    def watch(self, activation: Activation, call: Callable[[Activation], Outcome]) -> Outcome:
        """Makes the call. `keep()` then stores its result."""
        key, strings = self._key(activation)
        given, params = self._paths(strings), self.run.params
        before = {path: files.stamp(path) for path in (*given, *self._paths(self.program.named))}
        params.read, self.entry = set(self.program.params), None
        with opening.noted() as opened:
            outcome = call(activation)
        if key:
            needs = self._needs(activation, before, opened)
            needs |= self._products(outcome, given, before)
            self.entry = key, needs, outcome
        return outcome

    def keep(self) -> None:
        if self.entry:
            key, needs, outcome = self.entry
            self.run.store.add(key, store.REMEMBERING if self.program.remembers else store.RESULT, (needs, outcome))

    def _key(self, activation: Activation) -> tuple[bytes | None, set[str]]:
        walker = Walker(self.run.produced)
        walker.parts += [self.prefix.hex(), *(files.digest(path) or "" for path in self.code)]
        key = walker.digest(loads(activation.packed))
        return None if self.program.opaque or walker.found.opaque else key, walker.strings

    def _paths(self, strings: Iterable[str]) -> set[str]:
        """The texts as paths, less the workflow itself and the folders that hold the whole run."""
        paths = {os.path.normpath(os.path.join(self.surroundings[0], text)) for text in strings}
        return {path for path in paths if path != self.own_file and not self._surrounds(path)}

    def _surrounds(self, path: str) -> bool:
        return any(inner.startswith(f"{path.rstrip('/')}/") for inner in self.surroundings)

    def _needs(self, activation: Activation, before: dict[str, files.Stamp | None], opened: opening.Opened) -> Needs:
        ignored = (*self.ignored, *filter(None, [activation.known_folder]))
        wanted = {(PARAM, name) for name in self.run.params.read}
        wanted |= {(LISTING, path) for path in opened.listed if not f"{path}/".startswith(ignored)}
        if activation.known_seed is not None:
            wanted.add((SEED, ""))
        inputs = {path: stamp for path, stamp in before.items() if stamp and stamp == files.stamp(path)}
        read = {
            path: stamp
            for path, stamp in opened.read.items()
            if not (path.startswith(ignored) or "/__pycache__/" in path or path == self.own_file or os.path.isdir(path))
        }
        wanted |= {(FILE, path) for path in (inputs | read).keys() - opened.written}
        needs = {(kind, name): self._now(kind, name, activation) for kind, name in wanted}
        for path in read.keys() - opened.written:
            if read[path] != files.stamp(path):
                needs[FILE, path] = "changed while it was read"
            if self.program.remembers and path not in before:
                self.run.store.remember(path, needs[FILE, path])
        return needs

    def _products(self, outcome: Outcome, given: set[str], before: dict[str, files.Stamp | None]) -> Needs:
        """A result that names a file holds only while the file does."""
        walker = Walker()
        walker.walk([] if isinstance(outcome, bool) else list(map(loads, outcome)))
        needs: Needs = {}
        for path in self._paths(walker.strings):
            then, now = before.get(path), files.stamp(path)
            if now and path not in given:
                needs[FILE, path] = files.digest(path)
            elif now and not (then and then[0] < now[0]):  # One that only grew is a log.
                needs[EXISTS, path] = True
        return needs

    def _now(self, kind: int, name: str, activation: Activation) -> Any:
        if kind == PARAM:
            return name in self.run.params and self.run.digest(self.run.params.data[name])
        if kind == SEED:
            return activation.seed
        return {FILE: files.digest, EXISTS: os.path.exists, LISTING: files.listing}[kind](name)
