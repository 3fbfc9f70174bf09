"""Builds the instances and stream ends that a plan needs on this rank: the first plan, or one that a change has made.

All that can be refused is done on building a `Wiring`, which touches nothing that runs.
"""

from collections.abc import Sequence

from hws.scheduler.plan.plan import StreamPlan
from hws.scheduler.runtime.context import Context
from hws.scheduler.runtime.demand import DemandOutlet
from hws.scheduler.runtime.feed import Feed
from hws.scheduler.runtime.inlet import Inlet
from hws.scheduler.runtime.outlet import Outlet
from hws.scheduler.runtime.reading import ReadFeed, SubscriptionFeed
from hws.scheduler.runtime.task import Task
from hws.scheduler.runtime.writer_task import WriterTask


class Wiring:
    def __init__(self, context: Context, running: Sequence[Task] = (), *, replacing: str | None = None) -> None:
        """The `running` tasks are kept, except that the instances of the filter `replacing` are all made anew."""
        self.context = context
        self.replacing = replacing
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
            task.close()

    def apply(self) -> list[Task]:
        """Gives the tasks their streams."""
        for task, (feeds, outlets) in self.ends.items():
            with task.guard:
                for end in (it for it in task.ends if it in feeds or it in outlets):
                    end.follow_plan(self.context.plan, self.replacing)
            task.attach(self.context, feeds, outlets)
        return list(self.ends)

    def _new_task(self, name: str, instance: int) -> Task:
        plan = self.context.plan
        kind = WriterTask if any(stream.spec.write for stream in plan.into[name]) else Task
        if not plan.graph.filters[name].failures.is_default:
            from hws.scheduler.runtime.failures.attempts import AttemptingTask  # Most jobs are spared loading it.

            kind = AttemptingTask
        self.new_tasks.append(task := kind(self.context, name, instance))
        return task

    def _wire(self, task: Task) -> None:
        plan, name = self.context.plan, task.spec.name
        feeds, outlets = {it.name: it for it in task.feeds}, {it.name: it for it in task.outlets}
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
