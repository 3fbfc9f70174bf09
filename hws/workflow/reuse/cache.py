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

import os
from collections.abc import Callable, Iterable, Iterator
from logging import Logger
from pickle import loads
from typing import Any

from hws.migrations import workflows as migrations
from hws.objects import digests
from hws.topology.launch import Launch
from hws.workflow.fingerprints import ProgramFingerprint, files
from hws.workflow.fingerprints.values import Digester, FunctionState
from hws.workflow.history import History
from hws.workflow.model import Activation, Activity, Definition, Outcome, WorkflowPlan, WorkflowRun
from hws.workflow.programs.function import PythonFunction
from hws.workflow.reuse import abilities, needs, store, submission, tracer, watching
from hws.workflow.reuse.needs import ENVIRONMENT, FILE, PARAM, PLACE, SEED, SHARED, SUBMISSION, Needs, PathKinds, Reads

#: Needs of a longer chain are checked once in a run, and not for each result.
_MOST_RECHECKED = 64


def plan_reuse(definition: Definition, launch: Launch, plan: WorkflowPlan, costs: History) -> History:
    """On the first rank: prepares the store and completes the plan. Returns the costs to order filters by."""
    assert launch.checkpoint
    checkpoint = launch.checkpoint.absolute()
    at_loading = Reads(watching.end_loading(), PathKinds(definition, launch), None, {os.path.abspath(launch.file)})
    loaded = [path for kind, path in at_loading.own if kind == FILE and not path.endswith(".py")]
    # In another order, filters would meet tuples that the checkpoint has no answer for.
    ordering = store.prepare(checkpoint, costs)
    plan.reasons.append("filters keep the order that they had when the checkpoint was begun")
    plan.work = checkpoint / "work"  # A stored result may name the files of its activation.
    plan.submission, plan.segments = submission.begin(launch), store.list_segments(checkpoint)
    store.write_index(checkpoint, plan.segments)
    plan.fingerprints = {
        name: it.fingerprint(definition.here, definition.params) for name, it in definition.programs.items()
    }
    assigned = {name for found in plan.fingerprints.values() for name in found.assigned}
    handlers = Digester()  # What they read is not watched.
    handlers.digest(definition.handlers)
    for name, found in plan.fingerprints.items():
        found.opaque += [f"{it}, which a handler assigns" for it in sorted(handlers.found.assigned & found.names)]
        found.remembers |= not assigned.isdisjoint(found.names | found.strings)
        plan.reasons += [f"{name} {limit}" for limit in _limits(found, plan.segments)]
        if loaded and (libraries := abilities.loaded_caching_libraries(found)):
            found.named += loaded
            plan.reasons.append(f"{name} depends on the files read while loading, which {libraries[0]} may have kept")
    return ordering


class RankReuse:
    """What the result caches of one rank's activities share."""

    def __init__(self, run: WorkflowRun) -> None:
        watching.end_loading()
        self.path_kinds = PathKinds(run.definition, run.launch)
        self.store = store.ResultStore(run.plan.work.parent, run.plan.segments, run.plan.submission.command)
        #: What the rank's Python functions have read, of installed software and of the user's files.
        self.chains = Chain(self.store, is_steady=True), Chain(self.store)
        #: Whether a chain holds, by its key, if that cannot change.
        self.verdicts: dict[str, bool] = {}
        #: By activity. They are made before any call, since one function may fill another's cache.
        self.states = {
            name: FunctionState(program.function)
            for name, program in run.definition.programs.items()
            if isinstance(program, PythonFunction) and not abilities.may_keep_files(run.plan.fingerprints[name])
        }


class ResultCache:
    """Finds and keeps the results of one activity on one rank."""

    def __init__(self, run: WorkflowRun, activity: Activity, log: Logger) -> None:
        assert activity.program
        run.reuse = run.reuse or RankReuse(run)
        shared: RankReuse = run.reuse
        self.run, self.name, self.log = run, activity.name, log
        self.store, self.path_kinds, self.verdicts = shared.store, shared.path_kinds, shared.verdicts
        self.params = run.definition.params
        self.program = program = run.plan.fingerprints[activity.name]
        self.own_file = os.path.abspath(run.launch.file)
        self.code = [path for path in program.code if path != self.own_file]
        #: The files that count through the key.
        self.covered = {*self.code, self.own_file} if program.is_function else set(self.code)
        declared = program.digest, activity.operator, activity.by, activity.writes, activity.columns
        self.prefix = Digester().digest(declared).hex()
        self.named = self._paths(program.named)
        #: The values of the needs that are the same for every call.
        self.fixed = {
            ENVIRONMENT: abilities.environment_digest(program) + program.preloaded.hex(),
            PLACE: digests.of_text(ascii(self.path_kinds.homes)),
        }
        self.is_transparent = abilities.is_transparent(program)
        self.is_in_rank = program.is_function and not activity.is_isolated
        self.is_process_kept = program.is_function or activity.program.keeps_process(activity)
        own_chains = Chain(self.store, is_steady=True), Chain(self.store)
        self.installed, self.kept = shared.chains if program.is_function else own_chains
        self.state = shared.states.get(activity.name)
        self.may_have_kept = self.is_process_kept and not self.state
        #: The key of `kept` when the state was last looked at.
        self.looked_at = ""
        may_look = not program.names.isdisjoint(abilities.LOOKS_FOR_FILES | abilities.READS_ENVIRONMENT)
        self.earlier = migrations.EarlierResults(
            program, self.path_kinds, self.store, self.own_file, self.is_transparent, may_look, tracer.is_launcher
        )
        #: Why hws has missed something that the latest call read, or that its process may have kept.
        self.unseen: str | None = None
        self.has_warned = False
        #: The latest call's key, needs and outcome.
        self.entry: tuple[bytes, Needs, Outcome] | None = None

    def recall(self, activation: Activation) -> Outcome | None:
        key, strings = self._key(activation)
        for (wanted, outcome), segment in self.store.find(key):
            made_by = wanted.pop((SUBMISSION, ""), None)
            token, was_watched = made_by or ("", self.earlier.was_watched(segment, wanted, strings))
            is_own = token == self.run.plan.submission.token
            if is_own and "SLURM_JOB_ID" in os.environ:  # Other nodes may set other variables.
                wanted.pop((ENVIRONMENT, ""), None)
            if (is_own or was_watched) and self._all_hold(wanted, activation):
                return outcome
        return None

    def watch(self, activation: Activation, call: Callable[[Activation], Outcome]) -> Outcome:
        """Makes the call. `keep()` then stores its result."""
        key, strings = self._key(activation)
        given, params, watcher = self._paths(strings), self.params, watching.watcher()
        before = {path: files.stamp(path) for path in (*given, *self.named)}
        self.entry = None
        params.read = set(self.program.params)
        watcher.begin(self.is_in_rank)
        try:
            outcome = call(activation)
        finally:  # Even a call that fails may have filled a cache.
            reads = self._reads(activation)
            remembered = self._read_by_process(reads, given)
        products = self._products(outcome, given, before)
        if self.unseen:
            wanted = self._named_inputs({path: before[path] for path in given}, reads) | products
        else:
            wanted = self._named_inputs(before, reads) | reads.own | products
            if self._depends_on_homes(wanted, strings):
                wanted[PLACE, ""] = self.fixed[PLACE]
            wanted |= {(ENVIRONMENT, ""): self.fixed[ENVIRONMENT], **remembered}
        wanted |= {(PARAM, name): self._value_now(PARAM, name, activation) for name in params.read}
        if activation.known_seed is not None:
            wanted[SEED, ""] = activation.seed
        wanted[SUBMISSION, ""] = self.run.plan.submission.token, not self.unseen
        self.entry = key, wanted, outcome
        return outcome

    def keep(self, activation: Activation) -> None:
        if self.entry:
            key, wanted, outcome = self.entry
            self.store.add(key, store.RESULT, (wanted, outcome), ascii((self.name, activation.place)))

    def hand_over(self) -> tuple[set[str], bool, list[watching.PathUse]]:
        """In a fork, after a call: what the rank must `take_over` to know what the result depends on."""
        records, watching.watcher().records = watching.watcher().records, []
        return self.params.read, bool(self.state and self.state.has_changed()), records

    def take_over(self, params_read: set[str], has_state_changed: bool, records: list[watching.PathUse]) -> None:
        self.params.read |= params_read
        self.may_have_kept |= has_state_changed
        watching.watcher().records += records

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
        digester = self.run.digester()
        digester.parts += [self.prefix, *(files.digest(path) or "" for path in self.code)]
        key = digester.digest(loads(activation.packed))
        if self.program.opaque or digester.opaque:  # Nothing shows whether a later submission has the same.
            place = repr(activation.place) if digester.opaque else ""
            key = digests.of_bytes(key + f"{self.run.plan.submission.token} {place}".encode())
        return key, digester.strings

    def _paths(self, strings: Iterable[str]) -> set[str]:
        """The texts as paths, less the workflow itself and the folders that hold the whole run."""
        paths = {os.path.normpath(os.path.join(self.path_kinds.cwd, text)) for text in strings}
        paths = {path for path in paths if not self.path_kinds.work.startswith(f"{path}/")}
        return {path for path in paths if path != self.own_file and not self.path_kinds.surrounds(path)}

    def _reads(self, activation: Activation) -> Reads:
        watcher = watching.watcher()
        reads = Reads(watcher.end(), self.path_kinds, activation.known_folder, self.covered)
        if watcher.obstacle and not self.is_transparent:
            self.unseen = watcher.obstacle
        elif reads.unseen or not self.is_process_kept:
            self.unseen = reads.unseen
        if self.unseen and not self.has_warned:
            self.has_warned = True
            if f"{self.name} is never reused: {self.unseen}" not in self.run.plan.reasons:
                self.log.warning('activity "%s" will run again next time: %s', self.name, self.unseen)
        return reads

    def _depends_on_homes(self, wanted: Needs, strings: set[str]) -> bool:
        """Whether the same call could use other paths in a copy of the workflow, or in another working directory."""
        is_spelled_out = all(
            path in strings or path in self.program.strings or path.startswith(self.path_kinds.work)
            for _, path in wanted
        )
        has_kept = self.may_have_kept and bool(self.kept.key)
        return not is_spelled_out or has_kept or not self.program.names.isdisjoint(abilities.ASKS_FOR_FOLDER)

    def _named_inputs(self, before: dict[str, files.Stamp | None], reads: Reads) -> Needs:
        """Named files count even if unread, as a program may hand a name to a server. One that changed is an output."""
        steady = (path for path, stamp in before.items() if stamp and stamp == files.stamp(path))
        inputs = (path for path in steady if not (path in reads.outputs or self.path_kinds.is_own(path)))
        return {(FILE, path): files.digest(path) for path in inputs}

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
                wanted[needs.EXISTS, path] = True
        return wanted

    def _all_hold(self, wanted: Needs, activation: Activation) -> bool:
        return all(
            self._value_now(kind, name, activation) == value or (kind == needs.CREATED and not files.stamp(name))
            for (kind, name), value in wanted.items()
        )

    def _chain_holds(self, key: str, activation: Activation) -> bool:
        links = []
        while key and key not in self.verdicts:
            if not (link := self.store.link(key)):
                return False
            links.append((key, link))
            key = link[0]
        verdict = self.verdicts.get(key, True)
        for key, (_, wanted, is_checked_once) in reversed(links):
            verdict = verdict and self._all_hold(wanted, activation)
            if is_checked_once:
                self.verdicts[key] = verdict
        return verdict

    def _value_now(self, kind: int, name: str, activation: Activation) -> Any:
        if kind == SHARED:
            return self._chain_holds(name, activation)
        if kind == PARAM:
            return name in self.params and self.run.digester().digest(self.params.data[name])
        if kind == SEED:
            return activation.seed
        return self.fixed[kind] if kind in self.fixed else needs.of_path(kind, name, self.path_kinds)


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
            if not self.store.link(self.key):
                self.store.add(bytes.fromhex(self.key), store.SHARED, link)


def _limits(program: ProgramFingerprint, segments: list[str]) -> Iterator[str]:
    if program.opaque:
        yield f"is never reused: it refers to {program.opaque[0]}"
    elif not abilities.is_transparent(program):
        if obstacle := watching.watcher().obstacle:
            yield f"is never reused: {obstacle}"
        else:
            yield "runs again if the environment changes, as hws cannot see which variables it reads"
        if any(map(migrations.is_version1, segments)):
            yield migrations.VERSION_1_LIMIT
