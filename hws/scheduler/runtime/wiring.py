"""Builds the instances and stream ends that a plan needs on this rank: the first plan, or one that a change has made.

All that can be refused is done on building a `Wiring`, which touches nothing that runs.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from hws.scheduler.plan.plan import StreamPlan
from hws.scheduler.runtime.context import Context
from hws.scheduler.runtime.demand import DemandOutlet
from hws.scheduler.runtime.feed import Feed
from hws.scheduler.runtime.inlet import Inlet
from hws.scheduler.runtime.outlet import Outlet
from hws.scheduler.runtime.reading import ReadFeed, SubscriptionFeed
from hws.scheduler.runtime.task import Task, parts_of
from hws.scheduler.runtime.writer_task import WriterTask


class Wiring:
    def __init__(self, context: Context, running: Sequence[Task] = (), *, replacing: str | None = None) -> None:
        """The `running` tasks are kept, except that the instances of the filter `replacing` are all made anew."""
        self.context = context
        self.replacing = replacing
        self.replaced = [task for task in running if task.spec.name == replacing]
        #: Consumers before their producers, so that queues are emptied before they are filled.
        self.ends: dict[Task, tuple[list[Feed], list[Outlet]]] = {}
        self.new_tasks: list[Task] = []
        self.new_feeds: list[Feed] = []
        kept = {task.key: task for task in running if task.spec.name != replacing}
        try:
            for name in reversed(context.plan.order):
                for instance in context.plan.instances_on(context.link.rank, name):
                    self._wire(kept.get((name, instance)) or self._new_task(name, instance))
        except BaseException:
            self.abandon()
            raise

    def abandon(self) -> None:
        for feed in self.new_feeds:
            feed.release()
        for task in self.new_tasks:
            task.end_child()

    def apply(self) -> list[Task]:
        """Gives the tasks their streams. Collective, if it replaces a filter."""
        plan = self.context.plan
        if self.replacing:
            self._hand_over_parts()
            self._hand_over_failures()
            for task in self.replaced:
                task.end_child()
        streams = {stream.spec.name: stream for stream in plan.streams}
        for task, (feeds, outlets) in self.ends.items():
            ends: list[Feed | Outlet] = [*feeds, *outlets]
            for end in ends:
                end.follow_plan(streams[end.stream.spec.name])
            with task.guard:
                for feed in task.feeds:
                    if feed in feeds and feed.stream.source == self.replacing:
                        feed.reset_lanes()
                for outlet in task.outlets:
                    if outlet in outlets and outlet.stream.target == self.replacing:
                        outlet.reset_lanes(plan)
            task.attach(self.context, feeds, outlets)
        return list(self.ends)

    def _hand_over_parts(self) -> None:
        own = []
        for task in self.replaced:
            with task.guard:
                own += [(place, part.hand_over()) for place, part in parts_of(task.feeds, task.outlets)]
        handed = defaultdict(list)
        for place, value in chain.from_iterable(self.context.link.allgather([it for it in own if it[1] is not None])):
            handed[place].append(value)
        for task in self.new_tasks:
            for place, part in parts_of(*self.ends[task]):
                if place in handed:
                    with task.guard:
                        part.take_over(handed[place])

    def _hand_over_failures(self) -> None:
        own = [task.attempts.save() for task in self.replaced if task.attempts]
        for saved in chain.from_iterable(self.context.link.allgather(own)):
            for task in self.new_tasks:
                if task.spec.name == self.replacing and task.attempts:
                    task.attempts.take_over(saved)

    def _new_task(self, name: str, instance: int) -> Task:
        is_writer = any(stream.spec.write for stream in self.context.plan.into[name])
        task = (WriterTask if is_writer else Task)(self.context, name, instance)
        self.new_tasks.append(task)
        return task

    def _wire(self, task: Task) -> None:
        plan, name = self.context.plan, task.spec.name
        feeds = {feed.stream.spec.name: feed for feed in task.feeds}
        outlets = {outlet.stream.spec.name: outlet for outlet in task.outlets}
        self.ends[task] = (
            [feeds.get(stream.spec.name) or self._new_feed(task, stream) for stream in plan.into[name]],
            [outlets.get(stream.spec.name) or self._new_outlet(task, stream) for stream in plan.out_of[name]],
        )

    def _new_feed(self, task: Task, stream: StreamPlan) -> Feed:
        kind = Inlet if stream.producers else ReadFeed if stream.spec.read else SubscriptionFeed
        self.new_feeds.append(feed := kind(self.context, task, stream))
        return feed

    def _new_outlet(self, task: Task, stream: StreamPlan) -> Outlet:
        if stream.spec.write:
            from hws.scheduler.runtime.writer_outlet import outlet_to_writer  # It loads the file writers.

            return outlet_to_writer(self.context, task, stream)
        return (DemandOutlet if stream.on_demand else Outlet)(self.context, task, stream)
