"""Finds a writer's hints: the schemas that readers announced, and those of the batches on the streams that lead to it.

While the job runs, a rank knows only the batches that it has seen itself. At the end the ranks pool what they saw.
"""

from collections.abc import Sequence
from typing import Any

from hws.io.writing.hints import Hints, Schema, names_in
from hws.scheduler.plan.plan import Plan, StreamPlan
from hws.streams.encoders import Regex, SelectFields
from hws.topology.model import FAILURES

#: Pairs of a stream's name and the schema of batches that it carried.
SeenSchemas = list[tuple[str, Schema]]


class UpstreamHints:
    _plan: Plan

    def __init__(self, sink: str) -> None:
        """`sink` names the writer's hidden filter."""
        self._sink = sink
        self._seen: SeenSchemas = []
        self._hints: Hints | None = None

    def find(self, plan: Plan, seen: SeenSchemas) -> Hints:
        if self._hints is None or [id(it) for _, it in seen] != [id(it) for _, it in self._seen]:
            self._plan, self._seen = plan, seen
            (stream,) = plan.into[self._sink]
            self._hints = Hints(self._by_distance(stream), self._columns(stream, frozenset()))
        return self._hints

    def _schemas(self, stream: StreamPlan) -> list[Schema]:
        announced = self._plan.scan.readers[stream.spec.read.where].schema if stream.spec.read else None
        if announced is not None:
            return [announced]
        return [schema for name, schema in self._seen if name == stream.spec.name]

    def _inherited(self, stream: StreamPlan) -> Hints:
        """A reader of what an earlier job has kept gives, as its plan, the hints that the writer there had."""
        planned = self._plan.scan.readers[stream.spec.read.where].planned if stream.spec.read else None
        return planned if isinstance(planned, Hints) else Hints()

    def _before(self, stream: StreamPlan) -> list[StreamPlan]:
        """The streams whose columns may have come through to this one."""
        plan, port = self._plan, stream.spec.source
        if port and port.name == FAILURES and plan.graph.filters[port.filter].failures.collects:
            return []
        keeps = stream.source and plan.graph.filters[stream.source].use.cls.keeps_columns  # type: ignore[attr-defined]
        return plan.into[stream.source] if keeps else []

    def _by_distance(self, last: StreamPlan) -> list[list[Schema]]:
        found, streams, visited = [], [last], {last.index}
        while streams:
            found.append([schema for stream in streams for schema in self._schemas(stream)])
            found += [list(schemas) for stream in streams for schemas in self._inherited(stream).by_distance]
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
        choices = choices or [self._inherited(stream).columns]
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
