"""Reuses an activation's result if nothing that it depended on has changed.

The key covers what is known before the call: the program and the tuple. What shows only during the call is
kept with the result as its needs: the paths that it used or that were named to it, the environment, the params,
the seed, and the files that the result names.

A process may keep what one call has read for later calls. So a call also depends on all of the user's files that its
process has read, less those that a tuple named. Only a function that shows that it has kept nothing is spared that.

A call that hws could not watch has only the needs that its tuple and its result give, and holds only within its
submission.
"""

from __future__ import annotations

import functools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from logging import Logger
from pathlib import Path
from pickle import loads
from typing import Any

from hws.support import digests
from hws.topology.launch import Launch
from hws.workflow.fingerprints import files
from hws.workflow.fingerprints.values import Digester, FunctionState
from hws.workflow.model.activation import Activation
from hws.workflow.model.activity import Activity
from hws.workflow.model.definition import Definition
from hws.workflow.model.params import Params
from hws.workflow.model.program import Outcome, ProgramFingerprint
from hws.workflow.programs.function import PythonFunction
from hws.workflow.reuse import abilities, needs, store, tracer, watching
from hws.workflow.reuse.needs import (
    ENVIRONMENT,
    EXISTS,
    FILE,
    PARAM,
    PLACE,
    SEED,
    SHARED,
    SUBMISSION,
    Needs,
    PathKinds,
    Reads,
)
from hws.workflow.reuse.submission import Submission
from hws.workflow.reuse.unwatched import UnwatchedResults

#: Needs of a longer chain are checked once in a run, and not for each result.
_MOST_RECHECKED = 64


class RankReuse:
    """What the result caches of one rank's activities share."""

    def __init__(
        self,
        definition: Definition,
        here: Path,
        params: Params,
        launch: Launch,
        fingerprints: Mapping[str, ProgramFingerprint],
        segments: list[str],
        reasons: list[str],
        submission: Submission,
    ) -> None:
        """The last four are the plan's."""
        assert launch.checkpoint
        watching.end_loading()
        checkpoint = launch.checkpoint.absolute()
        self.programs = definition.programs
        self.params = params
        self.fingerprints = fingerprints
        self.segments = segments
        self.reasons = reasons
        self.submission = submission.token
        self.workflow_file = os.path.abspath(launch.file)
        #: Every file that an activation makes has a path that begins with this.
        self.produced = f"{store.work_folder(checkpoint)}/"
        self.path_kinds = PathKinds(here, launch, definition.saved_paths())
        self.store = store.ResultStore(checkpoint, segments, submission.command)
        #: What the rank's Python functions have read, of installed software and of the user's files.
        self.installed = Chain(self.store, is_steady=True)
        self.kept = Chain(self.store)
        self.chains_that_hold = ChainCheck(self.store)
        self.chains_without_launcher = ChainCheck(self.store)

    def cache_for(self, activity: Activity, log: Logger) -> ResultCache:
        return ResultCache(self, activity, log)


class ResultCache:
    """Finds and keeps the results of one activity on one rank."""

    def __init__(self, shared: RankReuse, activity: Activity, log: Logger) -> None:
        runnable = shared.programs[activity.name]
        self.shared = shared
        self.store = shared.store
        self.params = shared.params
        self.produced = shared.produced
        self.name = activity.name
        self.log = log
        self.program = program = shared.fingerprints[activity.name]
        self.own_file = shared.workflow_file
        self.code = [path for path in program.code if path != self.own_file]
        #: The files that count through the key.
        self.covered = {*self.code, self.own_file} if program.is_function else set(self.code)
        self.prefix = Digester().digest(
            (program.digest, activity.operator, activity.by, activity.writes, activity.columns)
        )
        self.path_kinds = shared.path_kinds
        self.named = self._paths(program.named)
        self.environment = abilities.environment_digest(program) + program.preloaded.hex()
        self.homes_digest = digests.of_text(ascii(self.path_kinds.homes))
        self.is_transparent = abilities.is_transparent(program)
        self.asks_for_homes = abilities.asks_for_working_directory(program)
        self.is_in_rank = program.is_function and not activity.is_isolated
        self.is_process_kept = program.is_function or runnable.keeps_process(activity)
        self.installed = shared.installed if program.is_function else Chain(self.store, is_steady=True)
        self.kept = shared.kept if program.is_function else Chain(self.store)
        self.state = FunctionState(runnable.function) if isinstance(runnable, PythonFunction) else None
        #: Whether a call may have kept a file's content. Nothing shows that of R, or of a library.
        self.may_have_kept = self.is_process_kept and bool(
            not self.state or program.remembers or program.code or abilities.caching_libraries(program)
        )
        #: The key of `kept` when the state was last looked at. Another activity may fill the same cache.
        self.looked_at = ""
        #: Why hws has missed something that the latest call read, or that its process may have kept.
        self.unseen: str | None = None
        self.has_warned = False
        #: The latest call's key, needs and outcome.
        self.entry: tuple[bytes, Needs, Outcome] | None = None

    def recall(self, activation: Activation) -> Outcome | None:
        key, strings = self._key(activation)
        for wanted, outcome in self.store.find(key):
            if self._may_reuse(wanted, activation):
                return outcome
        for segment, (wanted, outcome) in self.store.find_unwatched(key):
            if self._all_hold(wanted, activation) and self._unwatched.holds(segment, wanted, strings):
                return outcome
        return None

    def watch(self, activation: Activation, call: Callable[[Activation], Outcome]) -> Outcome:
        """Makes the call. `keep()` then stores its result."""
        key, strings = self._key(activation)
        given, params, watcher = self._paths(strings), self.params, watching.watcher()
        before = {path: files.stamp(path) for path in (*given, *self.named)}
        self.entry = None
        params.begin_call()
        params.note_read(self.program.params)
        watcher.begin(self.is_in_rank)
        try:
            outcome = call(activation)
        finally:  # Even a call that fails may have filled a cache.
            reads = self._reads(watcher, activation)
            remembered = self._read_by_process(reads, given)
        products = self._products(outcome, given, before)
        if self.unseen:
            wanted = self._named_inputs({path: before[path] for path in given}, reads) | products
        else:
            wanted = self._named_inputs(before, reads) | reads.own | products
            if self._depends_on_homes(wanted, strings):
                wanted[PLACE, ""] = self.homes_digest
            wanted |= {(ENVIRONMENT, ""): self.environment, **remembered}
        wanted |= {(PARAM, name): self._value_now(PARAM, name, activation) for name in params.read}
        if activation.known_seed is not None:
            wanted[SEED, ""] = activation.seed
        wanted[SUBMISSION, ""] = self.shared.submission, not self.unseen
        self.entry = key, wanted, outcome
        return outcome

    def keep(self, activation: Activation) -> None:
        if self.entry:
            key, wanted, outcome = self.entry
            self.store.add(key, store.RESULT, (wanted, outcome), ascii((self.name, activation.place)))

    def hand_over(self) -> tuple[bool, list[watching.PathUse]]:
        """In a fork, after a call: what the rank must `take_over`."""
        assert self.state
        return self.state.has_changed(), watching.watcher().hand_over()

    def take_over(self, has_state_changed: bool, records: list[watching.PathUse]) -> None:
        assert self.state
        if has_state_changed:
            self.state.note_change()
        watching.watcher().take_over(records)

    @functools.cached_property
    def _unwatched(self) -> UnwatchedResults:
        return UnwatchedResults(self.program, self.path_kinds, self.shared.segments, self.covered | {self.own_file})

    def _read_by_process(self, reads: Reads, given: set[str]) -> Needs:
        """Adds a call's reads to those of its process, and returns the needs on these. Its tuple names `given`."""
        self.installed.add(reads.installed)
        unnamed = {need: value for need, value in reads.own.items() if need[1] not in given}
        if self.state and not self.may_have_kept and (unnamed or self.looked_at != self.kept.key):
            self.may_have_kept, self.looked_at = self.state.has_changed(), self.kept.key
        if self.may_have_kept:
            self.kept.add(unnamed)
        chains = [self.installed, self.kept] if self.may_have_kept else [self.installed]
        return {(SHARED, chain.key): True for chain in chains if chain.key}

    def _key(self, activation: Activation) -> tuple[bytes, set[str]]:
        digester = Digester(self.produced)
        digester.parts += [self.prefix.hex(), *(files.digest(path) or "" for path in self.code)]
        key = digester.digest(loads(activation.packed))
        if self.program.opaque or digester.opaque:  # Nothing shows whether a later submission has the same.
            place = repr(activation.place) if digester.opaque else ""
            key = digests.of_bytes(key + f"{self.shared.submission} {place}".encode())
        return key, digester.strings

    def _paths(self, strings: Iterable[str]) -> set[str]:
        """The texts as paths, less the workflow itself and the folders that hold the whole run."""
        paths = {os.path.normpath(os.path.join(self.path_kinds.cwd, text)) for text in strings}
        return {path for path in paths if path != self.own_file and not self._surrounds(path)}

    def _surrounds(self, path: str) -> bool:
        return self.path_kinds.surrounds(path) or self.produced.startswith(f"{path}/")

    def _reads(self, watcher: watching.Watcher, activation: Activation) -> Reads:
        records = watcher.end()
        reads = needs.interpret(records, self.path_kinds, activation.known_folder, self.covered)
        if watcher.obstacle and not self.is_transparent:
            self.unseen = watching.why_unseen(watcher.obstacle)
        elif reads.unseen or not self.is_process_kept:
            self.unseen = reads.unseen
        if self.unseen and not (
            self.has_warned or f"{self.name} is never reused: {self.unseen}" in self.shared.reasons
        ):
            self.has_warned = True
            self.log.warning('activity "%s" will run again next time: %s', self.name, self.unseen)
        return reads

    def _depends_on_homes(self, wanted: Needs, strings: set[str]) -> bool:
        """Whether the same call could use other paths in a copy of the workflow, or in another working directory."""
        is_spelled_out = all(
            path in strings or path in self.program.strings or path.startswith(self.path_kinds.work)
            for _, path in wanted
        )
        return not is_spelled_out or (self.may_have_kept and bool(self.kept.key)) or self.asks_for_homes

    def _named_inputs(self, before: dict[str, files.Stamp | None], reads: Reads) -> Needs:
        """Named files count even if unread, as a program may hand a name to a server. One that changed is an output."""
        steady = (path for path, stamp in before.items() if stamp and stamp == files.stamp(path))
        return {
            (FILE, path): files.digest(path)
            for path in steady
            if not (path in reads.outputs or self.path_kinds.is_own(path))
        }

    def _products(self, outcome: Outcome, given: set[str], before: dict[str, files.Stamp | None]) -> Needs:
        """A result that names a file holds only while the file does."""
        digester = Digester()
        digester.walk([] if isinstance(outcome, bool) else list(map(loads, outcome)))
        wanted: Needs = {}
        for path in self._paths(digester.strings):
            then, now = before.get(path), files.stamp(path)
            if now and path not in given:
                wanted[FILE, path] = files.digest(path)
            elif now and not (then and then[0] < now[0]):  # One that only grew is a log.
                wanted[EXISTS, path] = True
        return wanted

    def _may_reuse(self, wanted: Needs, activation: Activation) -> bool:
        if (SUBMISSION, "") not in wanted:  # hws 0.2 took a call for watched even if it had run a launcher.
            has_launcher = any(map(_is_launcher, self.code)) or not self._lacks_launcher(wanted)
            return not has_launcher and self._all_hold(wanted, activation)
        submission, was_watched = wanted.pop((SUBMISSION, ""))
        is_own = submission == self.shared.submission
        if is_own and "SLURM_JOB_ID" in os.environ:  # Other nodes, and the batch script, may give other variables.
            wanted.pop((ENVIRONMENT, ""), None)
        return (is_own or was_watched) and self._all_hold(wanted, activation)

    def _lacks_launcher(self, wanted: Needs) -> bool:
        return all(
            self.shared.chains_without_launcher.holds(name, self._lacks_launcher)
            if kind == SHARED
            else not (kind in (FILE, needs.STATUS) and value and _is_launcher(name))
            for (kind, name), value in wanted.items()
        )

    def _all_hold(self, wanted: Needs, activation: Activation) -> bool:
        return all(
            self._value_now(kind, name, activation) == value or (kind == needs.CREATED and not files.stamp(name))
            for (kind, name), value in wanted.items()
        )

    def _value_now(self, kind: int, name: str, activation: Activation) -> Any:
        if kind == ENVIRONMENT:
            return self.environment
        if kind == PLACE:
            return self.homes_digest
        if kind == PARAM:
            return name in self.params and Digester(self.produced).digest(self.params.data[name])
        if kind == SEED:
            return activation.seed
        if kind == SHARED:
            return self.shared.chains_that_hold.holds(name, lambda wanted: self._all_hold(wanted, activation))
        return needs.of_path(kind, name, self.path_kinds)


@functools.lru_cache(maxsize=1024)
def _is_launcher(path: str) -> bool:
    return tracer.is_launcher(path, os.path.realpath(path)) and bool(shutil.which(path))


class Chain:
    """Needs that many results have, stored once. Each link has the key of the one before it, and what it adds."""

    def __init__(self, results: store.ResultStore, *, is_steady: bool = False) -> None:
        self.store = results
        #: True if its files do not change during a run.
        self.is_steady = is_steady
        self.known: set[tuple[tuple[int, str], Any]] = set()
        self.key = ""

    def add(self, needs: Needs) -> None:
        if new := {need: value for need, value in needs.items() if (need, value) not in self.known}:
            self.known.update(new.items())
            link = self.key, new, self.is_steady or len(self.known) > _MOST_RECHECKED
            self.key = digests.of_text(ascii(link))
            if bytes.fromhex(self.key) not in self.store:
                self.store.add(bytes.fromhex(self.key), store.SHARED, link)


class ChainCheck:
    """Puts one question to stored chains, and remembers the answers that cannot change."""

    def __init__(self, results: store.ResultStore) -> None:
        self.store = results
        self.verdicts: dict[str, bool] = {"": True}

    def holds(self, key: str, check: Callable[[Needs], bool]) -> bool:
        """Whether every link of the chain passes the check."""
        links = []
        while key not in self.verdicts:
            if (link := next(self.store.find(bytes.fromhex(key)), None)) is None:
                return False
            links.append((key, link))
            key = link[0]
        verdict = self.verdicts[key]
        for key, (_, wanted, is_checked_once) in reversed(links):
            verdict = verdict and check(wanted)
            if is_checked_once:
                self.verdicts[key] = verdict
        return verdict


def fingerprint_all(
    definition: Definition, here: Path, params: Params, launch: Launch
) -> tuple[dict[str, ProgramFingerprint], list[str]]:
    assert launch.checkpoint
    path_kinds = PathKinds(here, launch, definition.saved_paths())
    at_loading = needs.interpret(watching.end_loading(), path_kinds, None, {os.path.abspath(launch.file)})
    loaded = [path for kind, path in at_loading.own if kind == needs.FILE and not path.endswith(".py")]
    has_old_results = any(map(store.is_unwatched, store.list_segments(launch.checkpoint)))
    fingerprints, reasons = {}, []
    for name, program in definition.programs.items():
        fingerprints[name] = found = program.fingerprint(here, params)
        reasons += [f"{name} {limit}" for limit in _limits(found, has_old_results)]
        if loaded and (libraries := abilities.loaded_caching_libraries(found)):
            found.named += loaded
            reasons.append(f"{name} depends on the files read while loading, which {libraries[0]} may have kept")
    return fingerprints, reasons


def _limits(program: ProgramFingerprint, has_old_results: bool) -> Iterator[str]:
    if program.opaque:
        yield f"is never reused: it refers to {program.opaque[0]}"
    elif not abilities.is_transparent(program):
        if obstacle := watching.watcher().obstacle:
            yield f"is never reused: {watching.why_unseen(obstacle)}"
        else:
            yield "runs again if the environment changes, as hws cannot see which variables it reads"
        if has_old_results:
            yield (
                "runs again where hws 0.1 stored its result, without watching what it read, "
                "if it names a variable, looks for files, or could have read a file that is newer"
            )
