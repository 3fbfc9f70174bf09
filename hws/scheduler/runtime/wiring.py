"""Brings a rank's instances and stream ends in line with a plan: the first, or one that a change has made.

All that can fail is done on building a `Wiring`, which touches nothing that runs. `apply` cannot be refused.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

from hws.parts import Part
from hws.scheduler.plan.file_ends import Sink
from hws.scheduler.plan.plan import Plan, StreamPlan
from hws.scheduler.runtime.demand import DemandOutlet
from hws.scheduler.runtime.feed import Feed
from hws.scheduler.runtime.inlet import Inlet
from hws.scheduler.runtime.outlet import Outlet
from hws.scheduler.runtime.reading import OpenDoor, ReadFeed
from hws.scheduler.runtime.task import Task
from hws.scheduler.runtime.upstream import Upstream
from hws.topology.construct import construct

if TYPE_CHECKING:
    from hws.scheduler.runtime.rank import Rank


class Wiring:
    def __init__(self, rank: Rank, plan: Plan, *, replacing: str | None = None) -> None:
        """The instances of the filter `replacing` are all made anew."""
        self.rank = rank
        self.plan = plan
        self.replacing = replacing
        #: Consumers before their producers, so that queues are emptied before they are filled.
        self.ends: dict[Task, tuple[list[Feed], list[Outlet]]] = {}
        self.new_tasks: list[Task] = []
        self.new_feeds: list[Feed] = []
        running = {(task.spec.name, task.instance): task for task in rank.tasks if task.spec.name != replacing}
        earlier, rank.plan = rank.plan, plan
        try:
            for name in reversed(plan.order):
                for instance in (index for index, where in enumerate(plan.ranks[name]) if where == rank.number):
                    self._wire(running.get((name, instance)) or self._new_task(name, instance))
        except BaseException:
            self.abandon()
            raise
        finally:
            rank.plan = earlier

    def abandon(self) -> None:
        for feed in self.new_feeds:
            if isinstance(feed, Inlet) and feed.listener:
                feed.listener.finish()

    def apply(self) -> None:
        """Collective, if it replaces a filter."""
        rank, plan = self.rank, self.plan
        if self.replacing:
            self._hand_over_parts()
        earlier, rank.plan = rank.plan, plan
        streams = {stream.spec.name: stream for stream in plan.streams}
        for task in rank.tasks:
            feeds, outlets = self.ends.get(task, ([], []))
            rank.drop([*(set(task.feeds) - set(feeds)), *(set(task.outlets) - set(outlets))])
        for task, (feeds, outlets) in self.ends.items():
            ends: list[Feed | Outlet] = [*outlets, *feeds]
            for end in ends:
                end.stream = streams[end.stream.spec.name]
                was_there = end in task.feeds or end in task.outlets
                if was_there and self.replacing in (end.stream.source, end.stream.target):
                    end.reset_lanes()
            task.spec, task.cycle = plan.graph.filters[task.spec.name], plan.cycle_of.get(task.spec.name)
            task.attach(feeds, outlets)
        rank.adopt(earlier, list(self.ends))

    def _hand_over_parts(self) -> None:
        own = []
        for task in self.rank.tasks:
            if task.spec.name == self.replacing:
                with task.guard:
                    own += [(place, part.hand_over()) for place, part in _parts(task.feeds, task.outlets)]
        handed = defaultdict(list)
        for place, value in chain.from_iterable(self.rank.link.allgather([it for it in own if it[1] is not None])):
            handed[place].append(value)
        for task in self.new_tasks:
            for place, part in _parts(*self.ends[task]):
                if place in handed:
                    with task.guard:
                        part.take_over(handed[place])

    def _new_task(self, name: str, instance: int) -> Task:
        task = Task(self.rank, self.plan.graph.filters[name], instance)
        self.new_tasks.append(task)
        if isinstance(task.filter, Sink):
            (stream,) = (stream for stream in self.plan.streams if stream.target == name)
            assert stream.spec.write
            task.filter.upstream = Upstream(self.rank, name)
            task.filter.sender = task.filter.writer = construct(
                stream.spec.write,
                **stream.names,
                instance=instance,
                instances=task.filter.instances,
                endless=self.plan.survey.writers[stream.spec.write.where].endless,
                resuming=(name, instance) in self.rank.resuming,
                upstream=task.filter.upstream,
            )
        return task

    def _wire(self, task: Task) -> None:
        name = task.spec.name
        feeds = {feed.stream.spec.name: feed for feed in task.feeds}
        outlets = {outlet.stream.spec.name: outlet for outlet in task.outlets}
        self.ends[task] = (
            [feeds.get(stream.spec.name) or self._feed(task, stream) for stream in self.plan.into[name]],
            [
                outlets.get(stream.spec.name) or (DemandOutlet if stream.on_demand else Outlet)(task, stream)
                for stream in self.plan.out_of[name]
            ],
        )

    def _feed(self, task: Task, stream: StreamPlan) -> Feed:
        feed = (Inlet if stream.producers else ReadFeed if stream.spec.read else OpenDoor)(task, stream)
        self.new_feeds.append(feed)
        return feed


def _parts(feeds: list[Feed], outlets: list[Outlet]) -> Iterator[tuple[tuple[str, str, int], Part]]:
    """An instance's decoders and encoders, each with a name for its place that all instances share."""
    stacks = [("decoder", feed.stream, feed.decoders) for feed in feeds]
    stacks += [("encoder", outlet.stream, outlet.encoders) for outlet in outlets]
    for side, stream, stack in stacks:
        for number, stage in enumerate(stack.stages):
            yield (side, stream.spec.name, number), stage.part
