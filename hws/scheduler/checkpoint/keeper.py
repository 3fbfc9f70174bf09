"""When a job takes snapshots, and how it goes on from one.

The vote brings every rank to rest between two calls with nothing in flight. Each then writes its instances, and
rank 0 commits. Queues are saved, not drained, so a backlog does not delay a snapshot.
"""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hws.channels.link import Link
from hws.errors import TopologyError
from hws.scheduler.checkpoint import identity, instances
from hws.scheduler.checkpoint.blocks import BlockWriter, Extent, read_blocks
from hws.scheduler.checkpoint.journal import Journaled
from hws.scheduler.checkpoint.store import Store
from hws.scheduler.ends import Sink
from hws.scheduler.failure import Guard
from hws.scheduler.placement import count_instances
from hws.scheduler.rank import Rank
from hws.scheduler.reading import ReadFeed
from hws.scheduler.settings import Checkpoints
from hws.scheduler.survey import Survey
from hws.topology.blame import blame
from hws.topology.model import Graph

_HOW_TO_RESUME = (
    'set `resume = "replay"` on the class if it yields the same every time, or `resume = "attributes"` if it '
    "keeps its place in attributes that it updates before each yield"
)


@dataclass(frozen=True)
class Opening:
    """What rank 0 found, for all."""

    store: Store
    manifest: dict[str, Any] | None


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
        self.facts: dict[str, str] = {}
        self.taken = 0
        self.due = link.now() + options.every

    def pin_instances(self) -> Graph:
        """State belongs to instances, so their counts stay whatever the number of ranks is now."""
        filters = dict(self.as_written.filters)
        for name, count in (self.manifest or {}).get("counts", {}).items():
            if name in filters and count != count_instances(filters[name], self.link.nodes):
                filters[name] = replace(filters[name], instances=count)
        return replace(self.as_written, filters=filters)

    def claim(self, survey: Survey) -> None:
        """On rank 0, before any work."""
        self.facts = identity.identify(self.as_written, survey)
        if self.manifest:
            then, accepted = self.manifest["facts"], self.options.accept_changed_code
            if changed := identity.changes(then, self.facts, ignore_code=accepted):
                only_code = not identity.changes(then, self.facts, ignore_code=True)
                mend = "pass --accept-changed-code to go on with the new code" if only_code else "undo that"
                problem = f"{self.store.folder} is the checkpoint of another job: {'; '.join(changed)}"
                raise TopologyError(f"{problem}. Either {mend}, or remove the folder to start again")
        with blame("--checkpoint"):
            self.store.claim(self.manifest["files"] if self.manifest else ())

    def attach(self, rank: Rank) -> None:
        """Refuses, before any work, what could not resume and a checkpoint that is damaged."""
        self.rank = rank
        self.guard = Guard(rank, "--checkpoint")
        rank.on_rest, rank.resumable = self._snapshot, True
        rank.on_turn.append(self._watch_clock)
        for task in rank.tasks:
            generators = [(task.spec.where, task.generator)]
            generators += [
                (feed.stream.spec.where, feed.generator) for feed in task.feeds if isinstance(feed, ReadFeed)
            ]
            for where, generator in generators:
                with blame(where):
                    if not generator.exhausted and generator.owner.resume not in ("replay", "attributes"):
                        name = type(generator.owner).__name__
                        raise ValueError(f"{name}.generate() cannot go on from a checkpoint; {_HOW_TO_RESUME}")
            if isinstance(task.filter, Sink):
                name = f"output-{task.feeds[0].stream.index}-{task.instance}"
                task.filter.sender = Journaled(task.filter.sender, self.store, name)
            with blame("--checkpoint"):
                for extent in self._extents(task.spec.name, task.instance):
                    for _ in read_blocks(self.store.folder, extent):
                        pass

    def resume(self) -> None:
        if not self.manifest:
            return
        for task in self.rank.tasks:
            with task.guard:
                instances.restore(task, read_blocks(self.store.folder, self._extents(task.spec.name, task.instance)[0]))
        self.rank.voter.referee.sent_when_dry = dict(self.manifest["cycles"])
        self.due = self.link.now() + self.options.every

    def complete(self) -> None:
        """The job is done, so the writers that were kept waiting may write."""
        for task in self.rank.tasks:
            if isinstance(task.filter, Sink) and isinstance(task.filter.sender, Journaled):
                with task.guard:
                    task.filter.sender.complete()

    def clear(self) -> None:
        with self.guard:
            self.store.clear()

    def _extents(self, name: str, instance: int) -> list[Extent]:
        """The instance's state, and then its journals."""
        return [Extent(*extent) for extent in self.manifest["instances"][name][instance]] if self.manifest else []

    def _watch_clock(self, now: float) -> None:
        if now >= self.due:
            self.rank.pausing = True

    def _snapshot(self) -> None:
        began = self.link.now()
        self.taken += 1
        with self.guard:
            written = self.link.gather(self._write_own())
            if written:
                self.store.commit(self._manifest({key: extents for some in written for key, extents in some.items()}))
            # The sweep must be over before any rank starts a new journal.
            self.link.broadcast(None)
        # However short the interval, a job spends at least half its time on work.
        now = self.link.now()
        self.due = now + max(self.options.every, now - began)

    def _write_own(self) -> dict[tuple[str, int], list[Extent]]:
        if not self.rank.tasks:
            return {}
        written = {}
        file = BlockWriter(self.store.folder, self.store.file_name(f"state-{self.taken}-{self.link.rank}"))
        try:
            for task in self.rank.tasks:
                start = file.size
                with task.guard:
                    instances.save(task, file)
                    journals = task.filter.sender.save_state() if isinstance(task.filter, Sink) else []
                written[task.spec.name, task.instance] = [file.since(start), *journals]
            file.sync()
        except BaseException:
            file.path.unlink(missing_ok=True)
            raise
        finally:
            file.close()
        return written

    def _manifest(self, written: dict[tuple[str, int], list[Extent]]) -> dict[str, Any]:
        counts = {name: len(ranks) for name, ranks in self.rank.plan.ranks.items()}
        return {
            "facts": self.facts,
            "counts": counts,
            "instances": {name: [written[name, index] for index in range(count)] for name, count in counts.items()},
            "cycles": list(self.rank.voter.referee.sent_when_dry.items()),
            "files": sorted({extent.file for extents in written.values() for extent in extents}),
        }
