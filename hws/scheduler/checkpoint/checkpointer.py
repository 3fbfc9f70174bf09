"""When a job takes snapshots, and how it goes on from one.

The vote brings every rank to rest between two calls with nothing in flight. Each then writes its instances, and
rank 0 commits. Queues are saved, not drained, so a backlog does not delay a snapshot.
"""

from __future__ import annotations

import math
import os
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from hws.channels.link import Link
from hws.errors import TopologyError
from hws.scheduler.checkpoint import identity, instances, version1
from hws.scheduler.checkpoint.blocks import BlockWriter, Extent, read_blocks
from hws.scheduler.checkpoint.code import LoadedCode
from hws.scheduler.checkpoint.journal import Journaled
from hws.scheduler.checkpoint.shared import ModuleVariables, number_groups
from hws.scheduler.checkpoint.store import Store
from hws.scheduler.checkpoint.variables import Tracker
from hws.scheduler.coordination.failure import Guard
from hws.scheduler.plan.file_ends import Sink
from hws.scheduler.plan.file_scan import FileScan
from hws.scheduler.plan.placement import count_instances
from hws.scheduler.runtime.generator import Generator
from hws.scheduler.runtime.rank import Rank
from hws.scheduler.runtime.reading import ReadFeed
from hws.scheduler.runtime.task import Task
from hws.scheduler.runtime.wiring import Wiring
from hws.scheduler.settings import Checkpoints
from hws.support import stored_names
from hws.topology.amendments import Amendments
from hws.topology.blame import blame
from hws.topology.model import Graph

_CODE = "the code in "
_TRIAL_SECONDS = 1.0
_HOW_TO_RESUME = (
    'set `resume = "replay"` on the class if it yields the same every time, or `resume = "attributes"` if it '
    "keeps its place in attributes that it updates before each yield"
)


@dataclass(frozen=True)
class Opening:
    """What rank 0 found, for all."""

    store: Store
    manifest: dict[str, Any] | None


class _Report(NamedTuple):
    """What a rank tells rank 0 of its part of a snapshot."""

    written: dict[tuple[str, int], list[Extent]]
    groups: list[dict[str, Any]]
    started: list[tuple[str, int]]
    code: dict[str, str]


def open_store(folder: Path) -> Opening:
    store = Store(folder.absolute(), os.urandom(6).hex())
    with blame("--checkpoint"):
        return Opening(store, store.read_manifest())


class Keeper:
    def __init__(self, link: Link, options: Checkpoints, opening: Opening, graph: Graph) -> None:
        self.link = link
        self.options = options
        self.store = opening.store
        self.manifest = opening.manifest
        self.as_written = graph
        self.facts = identity.of_topology(graph) if link.rank == 0 else {}
        self.facts_in_depth = identity.of_topology(graph, in_depth=True) if link.rank == 0 else {}
        self.plans: dict[str, str] = {}
        self.code = LoadedCode(graph.file)
        self.modules = ModuleVariables()
        self.classes: dict[Task, Tracker] = {}
        #: When to try saving the variables once, so that one which cannot be saved shows before much work is spent.
        self.trial_at = math.inf
        self.taken = 0
        self.resumed = False
        self.due = link.now() + options.every

    def recall(self) -> tuple[Graph, Amendments]:
        """The graph as it was. State belongs to instances, so their counts stay whatever the ranks are now."""
        if not self.manifest:
            return self.as_written, Amendments()
        amendments = identity.decode_amendments(self.manifest["amendments"])
        stored_names.follow_moves(version1.migrate(self.manifest, {})["names"])
        if self.link.rank == 0:
            then = {fact: digest for fact, digest in self.manifest["topology"].items() if not fact.startswith(_CODE)}
            self._refuse(identity.changes(then, self.facts))
        graph = amendments.apply(self.as_written)
        for stream in graph.streams if "plans" not in self.manifest else ():
            if stream.read and stream.has_implied_route and self.manifest["counts"].get(stream.filters()[0], 1) > 1:
                problem = "the checkpoint was taken when this stream was not split by key, so its totals are partial"
                raise TopologyError(f"{stream.where}: {problem}; remove the checkpoint, and run again")
        filters = dict(graph.filters)
        for name, count in self.manifest["counts"].items():
            if name in filters and count != count_instances(filters[name], self.link.nodes):
                filters[name] = replace(filters[name], instances=count)
        return replace(graph, filters=filters), amendments

    def check_inputs(self, graph: Graph, survey: FileScan) -> None:
        """On rank 0, before any work."""
        self.plans = identity.of_plans(graph, survey)
        if self.manifest:
            changed = identity.changes(self.manifest["inputs"], identity.of_inputs(survey))
            self._refuse(changed + identity.changes(self.plans | self.manifest.get("plans", {}), self.plans))

    def claim(self) -> None:
        """On rank 0, once nothing is left that could refuse the job."""
        with blame("--checkpoint"):
            self.store.claim(self.manifest)

    def attach(self, rank: Rank) -> None:
        self.rank = rank
        self.guard = Guard(rank, "--checkpoint")
        rank.resumable = True
        rank.resuming = {(name, instance) for name, instance in self.manifest["started"]} if self.manifest else ()
        rank.saved_groups = number_groups(self.manifest.get("groups", [])) if self.manifest else {}
        rank.on_turn.append(self._watch_clock)

    def admit(self, wiring: Wiring) -> None:
        """Refuses, before any work, what could not resume and a checkpoint that is damaged."""
        generators: list[tuple[str, Generator]] = [(task.spec.where, task.source) for task in wiring.new_tasks]
        generators += [(it.stream.spec.where, it.generator) for it in wiring.new_feeds if isinstance(it, ReadFeed)]
        for where, generator in generators:
            if not generator.exhausted and generator.owner.resume not in ("replay", "attributes"):
                name = type(generator.owner).__name__
                raise TopologyError(f"{where}: {name}.generate() cannot go on from a checkpoint; {_HOW_TO_RESUME}")
        for task in wiring.new_tasks:
            if isinstance(task.filter, Sink) and task.filter.sender.resume != "attributes":
                task.filter.sender = Journaled(task.filter.sender, self.store)
            for extent in self._extents(task) if self.manifest and not self.resumed else ():
                with blame("--checkpoint"):
                    deque(read_blocks(self.store.folder, extent), 0)
            with blame(task.spec.where):
                task.scope.enter()
                self.modules.admit(task)
                self.classes[task] = Tracker(task.scope.class_holders)
        if self.resumed:
            self.code.note_change()
        elif self.manifest:
            self._check_code()
            for group in self.manifest.get("groups", []) if self.link.rank == 0 else ():
                with blame("--checkpoint"):
                    deque(read_blocks(self.store.folder, Extent(*group["extent"])), 0)
        else:
            self.code.look()

    def resume(self) -> None:
        self.resumed = True
        self.trial_at = self.link.now() + _TRIAL_SECONDS
        if not self.manifest:
            return
        begun = []
        for task in self.rank.tasks:
            with task.guard:
                begun.append(instances.Restoring(task, read_blocks(self.store.folder, self._extents(task)[0])))
        self.modules.restore(self.rank.tasks, self.manifest.get("groups", []), self.store.folder)
        for task, restoring in zip(self.rank.tasks, begun, strict=True):
            with task.guard:
                restoring.complete(self.classes[task], self.modules.lasting(task))
        cycles = self.rank.plan.cycles
        self.rank.voter.referee.sent_when_dry = {
            cycles.index(frozenset(names)): sent for names, sent in self.manifest["cycles"]
        }
        self.rank.resuming = ()
        self.due = self.link.now() + self.options.every

    def complete(self, tasks: list[Task]) -> None:
        """These are done for good, so the writers that were kept waiting may write."""
        for task in tasks:
            if isinstance(task.filter, Sink) and isinstance(task.filter.sender, Journaled):
                with task.guard:
                    task.filter.sender.complete()

    def clear(self) -> None:
        with self.guard:
            self.store.clear()

    def _check_code(self) -> None:
        """A rank that has loaded files of its own looks too, but only rank 0 reads all that the earlier run had."""
        assert self.manifest
        if "code" in self.manifest:
            then = self.manifest["code"]
        else:
            then = version1.migrate(self.manifest, self.code.look())["code"]
        edited, new = self.code.compare(then, thoroughly=self.link.rank == 0)
        changed = [f"{_CODE}{file} has changed" for file in edited] + [f"{_CODE}{file} is new" for file in new]
        if self.link.rank == 0 and not changed:
            changed = identity.changes(self.manifest.get("topology_in_depth", self.facts_in_depth), self.facts_in_depth)
        if not self.options.accept_changed_code:
            self._refuse(changed, "pass --accept-changed-code to go on with the new code")

    def _refuse(self, changed: list[str], mend: str = "undo that") -> None:
        if changed:
            problem = f"{self.store.folder} is the checkpoint of another job: {identity.list_some(changed)}"
            raise TopologyError(f"{problem}. Either {mend}, or remove the folder to start again")

    def _extents(self, task: Task) -> list[Extent]:
        """The instance's state, and then its journals."""
        assert self.manifest
        return [Extent(*extent) for extent in self.manifest["instances"][task.spec.name][task.instance]]

    def _watch_clock(self, now: float) -> None:
        if now >= self.due and not self.rank.change_left:
            self.rank.pausing = True
        if now >= self.trial_at:
            self.trial_at = math.inf
            self.modules.try_saving(self.rank.tasks)
            for task in self.rank.tasks:
                with task.guard:
                    self.classes[task].capture(self.modules.lasting(task))

    def snapshot(self, amendments: Amendments) -> None:
        """Collective. at rest."""
        began = self.link.now()
        self.taken += 1
        with self.guard:
            started = [(task.spec.name, task.instance) for task in self.rank.tasks if task.started]
            if reports := self.link.gather(_Report(*self._write_own(), started, self.code.look())):
                self.store.commit(
                    {
                        **self._manifest(reports),
                        "amendments": identity.encode_amendments(amendments),
                    }
                )
            # The sweep must be over before any rank starts a new journal.
            self.link.broadcast(None)
        # However short the interval, a job spends at least half its time on work.
        now = self.link.now()
        self.due = now + max(self.options.every, now - began)

    def _write_own(self) -> tuple[dict[tuple[str, int], list[Extent]], list[dict[str, Any]]]:
        if not self.rank.tasks:
            return {}, []
        written = {}
        file = BlockWriter(self.store.folder, self.store.file_name(f"state-{self.taken}-{self.link.rank}"))
        try:
            for task in self.rank.tasks:
                start = file.size
                with task.guard:
                    instances.save(task, file, self.classes[task], self.modules.lasting(task))
                    sender = task.filter.sender if isinstance(task.filter, Sink) else None
                    journals = sender.save_state() if isinstance(sender, Journaled) else []
                written[task.spec.name, task.instance] = [file.since(start), *journals]
            groups = self.modules.save(self.rank.tasks, file)
            file.sync()
        except BaseException:
            file.path.unlink(missing_ok=True)
            raise
        finally:
            file.close()
        return written, groups

    def _manifest(self, reports: list[_Report]) -> dict[str, Any]:
        written = {key: extents for report in reports for key, extents in report.written.items()}
        counts = {name: len(ranks) for name, ranks in self.rank.plan.ranks.items()}
        return {
            "topology": self.facts,
            "topology_in_depth": self.facts_in_depth,
            "code": {file: digest for report in reports for file, digest in report.code.items()},
            "plans": self.plans,
            "groups": [group for report in reports for group in report.groups],
            "started": [key for report in reports for key in report.started],
            "inputs": identity.of_inputs(self.rank.plan.survey),
            "counts": counts,
            "instances": {name: [written[name, index] for index in range(count)] for name, count in counts.items()},
            "cycles": [
                (sorted(self.rank.plan.cycles[index]), sent)
                for index, sent in self.rank.voter.referee.sent_when_dry.items()
            ],
            "files": sorted({extent.file for extents in written.values() for extent in extents}),
        }
