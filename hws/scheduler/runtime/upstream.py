"""Finds a writer's hints: the schemas that readers announced, and those of the batches on the streams that lead to it.

While the job runs, a rank knows only the batches that it has seen itself. At the end the ranks pool what they saw.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hws.io.writing.hints import Hints, Schema, names_in
from hws.streams.encoders import Regex, SelectFields

if TYPE_CHECKING:
    from hws.scheduler.plan.plan import StreamPlan
    from hws.scheduler.runtime.rank import Rank

#: Pairs of a stream's name and the schema of batches that it carried.
Sightings = list[tuple[str, Schema]]


def seen_on(rank: Rank) -> Sightings:
    found = []
    for task in rank.tasks:
        found += [(feed.stream.spec.name, feed.schema) for feed in task.feeds]
        # An encoder may turn batches into rows before any feed sees them.
        encoded = [outlet for outlet in task.outlets if outlet.encoders.stages]
        found += [(outlet.stream.spec.name, task.ports.schemas.get(outlet.port)) for outlet in encoded]
    return [(name, schema) for name, schema in found if schema is not None]


class Upstream:
    """Called, it gives the hints for the hidden filter `sink`."""

    def __init__(self, rank: Rank, sink: str) -> None:
        self.rank = rank
        self.sink = sink
        #: What all ranks saw, once the job is done.
        self.pooled: Sightings | None = None
        self._seen: Sightings = []
        self._hints: Hints | None = None

    def __call__(self) -> Hints:
        seen = seen_on(self.rank) if self.pooled is None else self.pooled
        if self._hints is None or [id(it) for _, it in seen] != [id(it) for _, it in self._seen]:
            self._seen = seen
            (stream,) = self.rank.plan.into[self.sink]
            self._hints = Hints(self._by_distance(stream), self._columns(stream, frozenset()))
        return self._hints

    def _schemas(self, stream: StreamPlan) -> list[Schema]:
        announced = self.rank.plan.survey.readers[stream.spec.read.where].schema if stream.spec.read else None
        if announced is not None:
            return [announced]
        return [schema for name, schema in self._seen if name == stream.spec.name]

    def _before(self, stream: StreamPlan) -> list[StreamPlan]:
        """The streams whose columns may have come through to this one."""
        plan = self.rank.plan
        keeps = stream.source and plan.graph.filters[stream.source].use.cls.keeps_columns  # type: ignore[attr-defined]
        return plan.into[stream.source] if keeps else []

    def _by_distance(self, last: StreamPlan) -> list[list[Schema]]:
        found, streams, visited = [], [last], {last.index}
        while streams:
            found.append([schema for stream in streams for schema in self._schemas(stream)])
            further = {it.index: it for stream in streams for it in self._before(stream) if it.index not in visited}
            visited.update(further)
            streams = list(further.values())
        return [schemas for schemas in found if schemas]

    def _columns(self, stream: StreamPlan, visited: frozenset[int]) -> Sequence[str] | None:
        """Known only if all the ways to the stream agree."""
        if stream.index in visited:
            return None
        choices: list[Any] = [names_in(schema) for schema in self._schemas(stream)] or [
            self._columns(earlier, visited | {stream.index}) for earlier in self._before(stream)
        ]
        if not (choices and choices[0] and all(choice == choices[0] for choice in choices)):
            return None
        names = choices[0]
        for part in (*stream.spec.encoders, *stream.spec.decoders):
            fields = part.options.get("fields")
            if part.cls is SelectFields and isinstance(fields, list | tuple) and set(fields) <= set(names):
                names = list(fields)
            elif part.cls is not Regex:
                return None
        return names
