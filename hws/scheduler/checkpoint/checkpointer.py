"""When a job takes snapshots, and how it goes on from one.

The vote brings every rank to rest between two calls with nothing in flight. Each then writes its instances, and
rank 0 commits. Queues are saved, not drained, so a backlog does not delay a snapshot.

An instance's part has its state, and then each frame that was queued for it. The variables of the user's modules are
no one instance's, and are saved for each group of instances that has them in common.
"""

import math
import os
import pkgutil
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from hws.batch_store import archived_in
from hws.channels.link import Link
from hws.errors import TopologyError
from hws.io.writing.in_checkpoint import Mark
from hws.objects import digests, stored_names
from hws.parts import Sender
from hws.scheduler.checkpoint import identity
from hws.scheduler.checkpoint.store import VERSION, BatchArchive, BlockWriter, Extent, Store, read_blocks, read_value
from hws.scheduler.checkpoint.writers import InPlace, Journaled, journal_for
from hws.scheduler.coordination.failure import Guard
from hws.scheduler.coordination.pause import Reason
from hws.scheduler.plan.file_scan import FileScan
from hws.scheduler.plan.placement import count_instances
from hws.scheduler.runtime import ending
from hws.scheduler.runtime.context import InstanceKey
from hws.scheduler.runtime.inlet import Inlet
from hws.scheduler.runtime.rank import Rank
from hws.scheduler.runtime.reading import ReadFeed
from hws.scheduler.runtime.task import Task
from hws.scheduler.runtime.wiring import Wiring
from hws.scheduler.scopes.variables import Values
from hws.scheduler.settings import Checkpoints
from hws.scheduler.state import pickling
from hws.scheduler.state.tracker import Tracker, module_holders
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


def class_for(stored: Manifest | None) -> type["Checkpointer"]:
    """A subclass goes on with a job that an earlier release began."""
    is_old = stored and stored["first_version"] < VERSION
    return pkgutil.resolve_name("hws.migrations.checkpoints:OldCheckpointer") if is_old else Checkpointer


class Checkpointer:
    rank: Rank
    guard: Guard
    #: Where the classes that the checkpoint's pickles may name are today.
    addresses = stored_names.ADDRESSES

    def __init__(self, link: Link, options: Checkpoints, store: Store, stored: Manifest | None, graph: Graph) -> None:
        self.link = link
        self.options = options
        self.store = store
        self.as_written = graph
        self.code = identity.LoadedCode(graph.file)
        #: That of the checkpoint to go on from: as it is on disk, and in today's form.
        self.stored = self.manifest = stored
        #: The manifest's entries that identify the job. Only rank 0 has them.
        self.facts: dict[str, dict[str, str]] = {}
        if link.rank == 0:
            self.facts["topology"] = identity.of_topology(graph)
            self.facts["topology_in_depth"] = identity.of_topology(graph, in_depth=True)
        #: The variables of each group's modules, and those of each instance's classes.
        self.modules: dict[int, Tracker] = {}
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
        stored_names.follow_moves(self._locator(self.manifest["names"]))
        amendments = identity.decode_amendments(self.manifest["amendments"])
        if self.link.rank == 0:
            self._refuse(identity.changes(self.manifest["topology"], self.facts["topology"]))
        graph = amendments.apply(self.as_written)
        filters = dict(graph.filters)
        for name, count in self.manifest["counts"].items():
            if name in filters and count != count_instances(filters[name], self.link.nodes):
                filters[name] = replace(filters[name], instances=count)
        return replace(graph, filters=filters), amendments

    def _locator(self, names: dict[str, str]) -> Callable[[str], str] | None:
        """`names` has the lasting name for each address in the checkpoint's pickles."""
        moved = {then: now for then, name in names.items() if (now := self.addresses.get(name, then)) != then}
        return (lambda address: moved.get(address, address)) if moved else None

    def check_inputs(self, graph: Graph, scan: FileScan) -> None:
        """On rank 0."""
        self.facts["plans"] = identity.of_plans(graph, scan)
        if self.manifest:
            changed = identity.changes(self.manifest["inputs"], identity.of_inputs(scan))
            self._refuse(changed + identity.changes_among(self.manifest["plans"], self.facts["plans"]))

    def started_instances(self) -> set[InstanceKey]:
        return {(name, instance) for name, instance in self.manifest["started"]} if self.manifest else set()

    def saved_groups(self) -> dict[InstanceKey, int]:
        """Instances stay in their groups on whichever ranks they now are. The numbers are negative, unlike new ones."""
        groups = enumerate(self.manifest["groups"] if self.manifest else ())
        return {(name, instance): ~index for index, group in groups for name, instance in group["members"]}

    def journal(self, key: InstanceKey, writer: Sender) -> Sender:
        """What is to stand before a writer, unless that keeps its own state."""
        if writer.resume == "attributes":
            self.journals.pop(key, None)
            return writer
        self.journals[key] = journal_for(writer, self.store)
        return self.journals[key]

    def admit(self, wiring: Wiring) -> None:
        """Notes the variables and the code of new instances, before they can change."""
        for task in wiring.new_tasks:
            with blame(task.spec.where):
                task.scope.enter()
                if task.scope.modules and task.scope.group not in self.modules:
                    self.modules[task.scope.group] = Tracker(module_holders)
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
                if mark := self.manifest["outputs"].get(extent.file):
                    Mark(*mark).check(self.store.folder)
                elif extent.stop:
                    deque(read_blocks(self.store.folder, extent), 0)
        # A rank may have loaded files of its own, but only rank 0 reads all that the earlier run had.
        changed = self.code.changes_since(self.manifest["code"], thoroughly=self.link.rank == 0)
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
        self.has_advanced = any(map(_waits_for_input, rank.tasks))
        self.first_positions = list(map(_position, rank.tasks))
        now = self.link.now()
        self.due_at, self.trial_at = now + self.options.every, now + _TRIAL_SECONDS
        rank.on_each_turn(self._watch_clock)

    def _restore(self, manifest: Manifest) -> None:
        """Instances start first, since that may set variables which the checkpoint has later values of."""
        archive = BatchArchive(self.store, memory=self.rank.context.memory)
        saved = {}
        for task in self.rank.tasks:
            with task.guard:
                blocks = read_blocks(self.store.folder, self._extents(task)[0])
                with archived_in(archive):
                    saved[task] = self._read_instance(blocks)
                    for name, (lanes, count) in saved[task]["lanes"].items():
                        _inlets(task)[name].restore_lanes(lanes, islice(blocks, count))
                if saved[task]["state"]:
                    task.replay(saved[task]["state"])
        for group, members in self._groups().items():
            if group < 0:
                self._restore_group(group, members)
        for task in self.rank.tasks:
            with task.guard, archived_in(archive):
                own, of_modules = saved.pop(task), self._module_variables(task)
                changed, values = own["classes"]
                if values:
                    self.classes[task].restore(changed, values, of_modules)
                if own["state"]:
                    with pickling.referring_to(of_modules | self.classes[task].lasting()):
                        task.restore(own["state"])
        self.rank.voter.restore_cycles(manifest["cycles"])

    def _read_instance(self, blocks: Iterator[bytearray]) -> dict[str, Any]:
        return read_value(blocks)

    def _restore_group(self, group: int, members: list[Task]) -> Values:
        """Returns the variables that it has loaded."""
        assert self.manifest
        with members[0].guard:
            extent = Extent(*self.manifest["groups"][~group]["extent"])
            changed, values = read_value(read_blocks(self.store.folder, extent))
            loaded = self.modules[group].restore(changed, values, {})
            members[0].scope.scopes.shared.note(group)
        return loaded

    def _groups(self) -> dict[int, list[Task]]:
        groups = defaultdict(list)
        for task in self.rank.tasks:
            if task.scope.modules:
                groups[task.scope.group].append(task)
        return groups

    def _module_variables(self, task: Task) -> Values:
        return self.modules[task.scope.group].lasting() if task.scope.modules else {}

    def _watch_clock(self, now: float) -> None:
        if now >= self.due_at:
            self.rank.pause.request(Reason.CHECKPOINT)
        if now >= self.trial_at:
            self.trial_at = math.inf
            for group, members in self._groups().items():
                with members[0].guard:
                    self.modules[group].capture({})
            for task in self.rank.tasks:
                with task.guard:
                    self.classes[task].capture(self._module_variables(task))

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
        tasks, name = self.rank.tasks, f"{self.taken}-{self.link.rank}"
        self.classes = {task: self.classes[task] for task in tasks}  # A change may have removed some.
        if not tasks:
            return _Report({}, [], [], self.code.look(), [], False)
        file = BlockWriter(self.store.folder, self.store.file_name(f"state-{name}"))
        try:
            with closing(file), closing(BatchArchive(self.store, f"batches-{name}")) as archive:
                extents = {task.key: self._write_instance(task, file, archive) for task in tasks}
                groups = self._write_groups(file)
                file.sync()
        except BaseException:
            file.path.unlink(missing_ok=True)
            raise
        started = [task.key for task in tasks if task.has_started]
        outputs = (self.journals.get(task.key) for task in tasks)
        marks = [mark for output in outputs if isinstance(output, InPlace) for mark in output.marks_to_check()]
        self.has_advanced = self.has_advanced or self.first_positions != list(map(_position, tasks))
        return _Report(extents, groups, started, self.code.look(), marks, self.has_advanced)

    def _write_instance(self, task: Task, file: BlockWriter, archive: BatchArchive) -> list[Extent]:
        start, inlets = file.size, _inlets(task)
        with task.guard, archived_in(archive):
            lanes = {name: inlet.save_lanes() for name, inlet in inlets.items()}
            of_classes = self.classes[task].capture(of_modules := self._module_variables(task))
            with pickling.referring_to(of_modules | self.classes[task].lasting()):
                file.add_value({"lanes": lanes, "state": task.save(), "classes": of_classes})
            for inlet in inlets.values():
                for frame in inlet.queued():
                    file.add(frame)
            journals = self.journals[task.key].extents() if task.key in self.journals else []
        return [file.since(start), *journals, *archive.take_kept()]

    def _write_groups(self, file: BlockWriter) -> list[dict[str, Any]]:
        """What the manifest is to say of each group that has changed any variable."""
        written = []
        for group, members in self._groups().items():
            with members[0].guard:
                members[0].scope.scopes.shared.check(group)  # A resume begins from these values.
                changed, values = self.modules[group].capture({})
            if values:
                start = file.size
                file.add_value((changed, values))
                written.append({"members": [task.key for task in members], "extent": file.since(start)})
        return written

    def _new_manifest(self, reports: list[_Report], amendments: Amendments) -> Manifest:
        plan = self.rank.plan
        extents = {key: written for report in reports for key, written in report.extents.items()}
        counts = {name: len(ranks) for name, ranks in plan.ranks.items()}
        return {
            **self.facts,
            "first_version": self.manifest["first_version"] if self.manifest else VERSION,
            "inputs": identity.of_inputs(plan.scan),
            "code": {file: digest for report in reports for file, digest in report.code.items()},
            "amendments": identity.encode_amendments(amendments),
            # Journals and queued frames are carried over from earlier runs as they are.
            "names": (self.manifest["names"] if self.manifest else {}) | stored_names.by_address(self.addresses),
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


def _inlets(task: Task) -> dict[str, Inlet]:
    return {feed.stream.spec.name: feed for feed in task.feeds if isinstance(feed, Inlet)}


def _waits_for_input(task: Task) -> bool:
    """Whether it has a source with no end, whose job does all that it can even if nothing comes."""
    return bool(task.filter.endless) or any(feed.reader.endless for feed in task.feeds if isinstance(feed, ReadFeed))


def _position(task: Task) -> object:
    """Differs from an earlier one of the same run if the instance has made progress."""
    shares = [feed.progress() for feed in task.feeds if isinstance(feed, ReadFeed)]
    # A source may compute for long and send nothing, as a simulation does.
    is_computing = not task.feeds and task.filter.resume == "attributes" and task.has_started and not task.has_halted
    with task.guard:
        state = is_computing and digests.of_state(task.filter.save_state(), [])
    received = sum(feed.count_handed_over() for feed in task.feeds)
    sent = sum(outlet.counts["records"] + outlet.count_unsent() for outlet in task.outlets)
    return received, sent, sum(share[0] for share in shares if share), task.has_halted, state
