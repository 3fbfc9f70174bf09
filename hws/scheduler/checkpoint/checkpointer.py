"""When a job takes snapshots, and how it goes on from one.

The vote brings every rank to rest between two calls with nothing in flight. Each then writes its instances, and
rank 0 commits. Queues are saved, not drained, so a backlog does not delay a snapshot.
"""

import math
import os
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hws.batch_store import archived_in
from hws.channels.link import Link
from hws.errors import TopologyError
from hws.io.writing.in_checkpoint import Mark
from hws.io.writing.writer import FileWriter
from hws.migrations import version1, version2
from hws.parts import Sender
from hws.scheduler.checkpoint import identity, instances
from hws.scheduler.checkpoint.blocks import BlockWriter, Extent, read_blocks
from hws.scheduler.checkpoint.identity import LoadedCode
from hws.scheduler.checkpoint.instances import ModuleVariables, number_groups
from hws.scheduler.checkpoint.store import BatchArchive, Store
from hws.scheduler.checkpoint.writers import InPlace, Journaled
from hws.scheduler.coordination.failure import Guard
from hws.scheduler.coordination.pause import Reason
from hws.scheduler.plan.file_scan import FileScan
from hws.scheduler.plan.placement import count_instances
from hws.scheduler.runtime import ending
from hws.scheduler.runtime.context import InstanceKey
from hws.scheduler.runtime.rank import Rank
from hws.scheduler.runtime.task import Phase, Task
from hws.scheduler.runtime.wiring import Wiring
from hws.scheduler.settings import Checkpoints
from hws.scheduler.state import pickling
from hws.scheduler.state.tracker import Tracker
from hws.support import stored_names
from hws.topology.amendments import Amendments
from hws.topology.blame import blame
from hws.topology.model import Graph

Manifest = dict[str, Any]

#: Variables are saved once on trial after this long, so that one which cannot be shows before much work is spent.
_TRIAL_SECONDS = 1.0


class _Report(NamedTuple):
    """What a rank tells rank 0 of its part of a snapshot."""

    #: Each instance's state, and then its journals and stored batches.
    extents: dict[InstanceKey, list[Extent]]
    groups: list[dict[str, Any]]
    started: list[InstanceKey]
    code: dict[str, str]
    #: Of the outputs that go on in place.
    marks: list[Mark]
    has_advanced: bool


def open_store(folder: Path) -> tuple[Store, Manifest | None]:
    store = Store(folder.absolute(), os.urandom(6).hex())
    with blame("--checkpoint"):
        return store, store.read_manifest()


class Checkpointer:
    rank: Rank
    guard: Guard

    def __init__(self, link: Link, options: Checkpoints, store: Store, stored: Manifest | None, graph: Graph) -> None:
        self.link = link
        self.options = options
        self.store = store
        self.as_written = graph = version2.as_started(graph, stored)
        self.code = LoadedCode(graph.file)
        #: That of the checkpoint to go on from: as it is on disk, and in today's form.
        self.stored = stored
        self.is_version1 = stored is not None and stored["version"] == 1
        self.manifest = version1.migrate(stored) if stored and self.is_version1 else stored
        #: The manifest's entries that identify the job. Only rank 0 has them.
        self.facts: dict[str, dict[str, str]] = {}
        if link.rank == 0:
            self.facts["topology"] = identity.of_topology(graph)
            self.facts["topology_in_depth"] = identity.of_topology(graph, in_depth=True)
        self.modules = ModuleVariables()
        self.classes: dict[Task, Tracker] = {}
        self.journals: dict[InstanceKey, Journaled | InPlace] = {}
        #: Tasks that are done for good, and that the last snapshot may still have.
        self.completed: list[Task] = []
        self.taken = 0
        #: Where this rank's instances were when the run began, and whether a snapshot has found them further.
        self.first_positions: list[object] = []
        self.has_advanced = False
        self.due_at = self.trial_at = math.inf

    # Setting up. All of this may refuse the job.

    def recall(self) -> tuple[Graph, Amendments]:
        """The graph as it was. State belongs to instances, so their counts stay whatever the ranks are now."""
        if not self.manifest:
            return self.as_written, Amendments()
        stored_names.follow_moves(self.manifest["names"])
        amendments = identity.decode_amendments(self.manifest["amendments"])
        if self.link.rank == 0:
            self._refuse(identity.changes(self.manifest["topology"], self.facts["topology"]))
        graph = amendments.apply(self.as_written)
        filters = dict(graph.filters)
        for name, count in self.manifest["counts"].items():
            if name in filters and count != count_instances(filters[name], self.link.nodes):
                filters[name] = replace(filters[name], instances=count)
        return replace(graph, filters=filters), amendments

    def check_inputs(self, graph: Graph, scan: FileScan) -> None:
        """On rank 0."""
        stamps, plans = identity.of_inputs(scan), identity.of_plans(graph, scan)
        self.facts["plans"] = plans
        if not self.manifest:
            return
        then = self.manifest["inputs"]
        if self.is_version1:
            then = version1.migrate_inputs(then, stamps)
            with blame(str(self.store.folder)):
                version1.check_can_go_on(self.manifest, graph, scan)
        self._refuse(identity.changes(then, stamps) + identity.changes_among(self.manifest["plans"], plans))

    def started_instances(self) -> set[InstanceKey]:
        return {(name, instance) for name, instance in self.manifest["started"]} if self.manifest else set()

    def saved_groups(self) -> dict[InstanceKey, int]:
        return number_groups(self.manifest["groups"]) if self.manifest else {}

    def journal(self, key: InstanceKey, writer: Sender) -> Sender:
        """What is to stand before a writer, unless that keeps its own state."""
        if writer.resume == "attributes":
            self.journals.pop(key, None)
            return writer
        if isinstance(writer, FileWriter) and writer.strategy.can_go_on_in_place:
            self.journals[key] = InPlace(writer, self.store)
        else:
            self.journals[key] = Journaled(writer, self.store)
        return self.journals[key]

    def admit(self, wiring: Wiring) -> None:
        """Notes the variables and the code of new instances, before they can change."""
        for task in wiring.new_tasks:
            with blame(task.spec.where):
                task.scope.enter()
                self.modules.admit(task)
                self.classes[task] = Tracker(task.scope.class_holders)
        self.code.note_loading()

    def check_stored(self, tasks: Sequence[Task]) -> None:
        """Refuses a checkpoint that is damaged, or was taken with other code."""
        if not self.manifest:
            return
        extents = [extent for task in tasks for extent in self._extents(task)]
        if self.link.rank == 0:
            extents += [Extent(*group["extent"]) for group in self.manifest["groups"]]
        with blame("--checkpoint"):
            for extent in extents:
                if mark := self.manifest.get("outputs", {}).get(extent.file):
                    Mark(*mark).check(self.store.folder)
                elif extent.stop:
                    deque(read_blocks(self.store.folder, extent), 0)
        then = self.manifest["code"]
        if self.is_version1:
            then = version1.migrate_code(then, self.code.look())
        # A rank may have loaded files of its own, but only rank 0 reads all that the earlier run had.
        changed = self.code.changes_since(then, thoroughly=self.link.rank == 0)
        if self.link.rank == 0 and not changed:
            changed = identity.changes_among(self.manifest["topology_in_depth"], self.facts["topology_in_depth"])
        if not self.options.accept_changed_code:
            self._refuse(changed, "pass --accept-changed-code to go on with the new code")

    def claim(self) -> None:
        """On rank 0, once nothing is left that could refuse the job."""
        with blame("--checkpoint"):
            self.store.claim(self.stored)

    def _refuse(self, changed: list[str], remedy: str = "undo that") -> None:
        if changed:
            problem = f"{self.store.folder} is the checkpoint of another job: {identity.list_some(changed)}"
            raise TopologyError(f"{problem}. Either {remedy}, or remove the folder to start again")

    def _extents(self, task: Task) -> list[Extent]:
        assert self.manifest
        return [Extent(*extent) for extent in self.manifest["instances"][task.spec.name][task.instance]]

    # While the job runs.

    def begin(self, rank: Rank) -> None:
        """Brings the instances to where the checkpoint left them, if there is one, and starts the clock."""
        self.rank = rank
        self.guard = Guard(rank.fatal, "--checkpoint")
        if self.manifest:
            self._restore(self.manifest)
        self.has_advanced = any(map(instances.waits_for_input, rank.tasks))
        self.first_positions = instances.positions(
            rank.tasks, (lambda task: read_blocks(self.store.folder, self._extents(task)[0])) if self.manifest else None
        )
        now = self.link.now()
        self.due_at, self.trial_at = now + self.options.every, now + _TRIAL_SECONDS
        rank.on_each_turn(self._watch_clock)

    def _restore(self, manifest: Manifest) -> None:
        tasks, folder, saved = self.rank.tasks, self.store.folder, {}
        archive = BatchArchive(self.store, memory=self.rank.context.memory)
        for task in tasks:
            with task.guard, pickling.loading_from(archive):
                saved[task] = instances.begin_restoring(task, read_blocks(folder, self._extents(task)[0]))
        self.modules.restore(tasks, manifest["groups"], folder)
        for task in tasks:
            with task.guard, archived_in(archive), pickling.loading_from(archive):
                instances.finish_restoring(task, saved.pop(task), self.classes[task], self.modules.lasting(task))
        self.rank.voter.restore_cycles(manifest["cycles"])

    def _watch_clock(self, now: float) -> None:
        if now >= self.due_at:
            self.rank.pause.request(Reason.CHECKPOINT)
        if now >= self.trial_at:
            self.trial_at = math.inf
            self.modules.try_saving(self.rank.tasks)
            for task in self.rank.tasks:
                with task.guard:
                    self.classes[task].capture(self.modules.lasting(task))

    def snapshot(self, amendments: Amendments) -> None:
        """Collective, at rest."""
        began = self.link.now()
        self.taken += 1
        with self.guard:
            if reports := self.link.gather(self._write_own()):
                self.store.commit(self._new_manifest(reports, amendments))
            # The commit removes unnamed files, so it must be over before any rank starts a new journal.
            self.link.broadcast(None)
        self._clean_up()
        # However short the interval, a job spends at least half its time on work.
        now = self.link.now()
        self.due_at = now + max(self.options.every, now - began)

    def _write_own(self) -> _Report:
        tasks, extents = self.rank.tasks, {}
        self.classes = {task: self.classes[task] for task in tasks}  # A change may have removed some.
        if not tasks:
            return _Report({}, [], [], self.code.look(), [], False)
        file = BlockWriter(self.store.folder, self.store.file_name(f"state-{self.taken}-{self.link.rank}"))
        archive = BatchArchive(self.store, f"batches-{self.taken}-{self.link.rank}")
        try:
            for task in tasks:
                start = file.size
                with task.guard, archived_in(archive), pickling.saving_to(archive):
                    instances.save(task, file, self.classes[task], self.modules.lasting(task))
                    journals = self.journals[task.key].extents() if task.key in self.journals else []
                extents[task.key] = [file.since(start), *journals, *archive.take_kept()]
            groups = self.modules.save(tasks, file)
            file.sync()
            archive.sync()
        except BaseException:
            file.path.unlink(missing_ok=True)
            raise
        finally:
            file.close()
            archive.close()
        started = [task.key for task in tasks if task.status().phase is not Phase.NEW]
        outputs = (self.journals.get(task.key) for task in tasks)
        marks = [mark for output in outputs if isinstance(output, InPlace) for mark in output.marks_to_check()]
        self.has_advanced = self.has_advanced or self.first_positions != instances.positions(
            tasks, lambda task: read_blocks(self.store.folder, extents[task.key][0])
        )
        return _Report(extents, groups, started, self.code.look(), marks, self.has_advanced)

    def _new_manifest(self, reports: list[_Report], amendments: Amendments) -> Manifest:
        plan = self.rank.plan
        extents = {key: written for report in reports for key, written in report.extents.items()}
        counts = {name: len(ranks) for name, ranks in plan.ranks.items()}
        return {
            **self.facts,
            "inputs": identity.of_inputs(plan.scan),
            "code": {file: digest for report in reports for file, digest in report.code.items()},
            "amendments": identity.encode_amendments(amendments),
            # Journals and queued frames are carried over from earlier runs as they are.
            "names": (self.manifest["names"] if self.manifest else {}) | stored_names.by_address(),
            "counts": counts,
            "instances": {name: [extents[name, index] for index in range(count)] for name, count in counts.items()},
            "started": [key for report in reports for key in report.started],
            "groups": [group for report in reports for group in report.groups],
            "cycles": [(sorted(names), sent) for names, sent in self.rank.voter.save_cycles()],
            "outputs": {mark.name: mark for report in reports for mark in report.marks},
            "has_advanced": any(report.has_advanced for report in reports),
            "files": sorted({extent.file for written in extents.values() for extent in written}),
        }

    # The end.

    def complete(self, tasks: Sequence[Task]) -> None:
        """These are done for good, so the writers that were kept waiting may write."""
        self.completed += tasks
        for task in tasks:
            if task.key in self.journals:
                with task.guard:
                    self.journals.pop(task.key).complete()

    def clear(self) -> None:
        """Collective, once all outputs have their names."""
        with self.guard:
            is_cleared = self.link.broadcast(self.link.rank == 0 and self.store.clear())
        if is_cleared:
            self._clean_up()

    def _clean_up(self) -> None:
        ending.clean_up(self.completed)
        self.completed = []
