"""A rank's writers, which give their files final names only if the whole job succeeds."""

from contextlib import suppress

from hws.scheduler.ends import Sink
from hws.scheduler.rank import Rank
from hws.topology.construct import construct


class Outputs:
    def __init__(self, rank: Rank) -> None:
        self.sinks = [(task, task.filter) for task in rank.tasks if isinstance(task.filter, Sink)]
        for task, sink in self.sinks:
            stream = task.feeds[0].stream
            assert stream.spec.write
            sink.sender = construct(stream.spec.write, **stream.names, instance=sink.instance, instances=sink.instances)

    def commit(self) -> None:
        while self.sinks:
            task, sink = self.sinks[-1]
            with task.guard:
                sink.sender.commit()
            self.sinks.pop()

    def discard(self) -> None:
        for _, sink in self.sinks:
            with suppress(Exception):  # The failure that led here is the one to report.
                sink.sender.discard()
