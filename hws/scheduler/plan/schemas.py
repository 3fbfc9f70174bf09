"""What is known of the columns on each stream.

Before any work, the readers' schemas are followed through the filters that can tell theirs, and the columns that are
used are followed back; see `hws.Planning`. For the other streams there is one fallback: the first batch that each of
their ends sees while the job runs. A writer gets both as its `Hints`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hws.io.writing.hints import Hints, Schema, names_in
from hws.sql.expressions import comparisons_in
from hws.streams.encoders import Regex, SelectFields
from hws.topology.blame import Faults, blame
from hws.topology.model import FAILURES, Graph, StreamSpec
from hws.topology.order import reach, sort_filters
from hws.topology.partitions import fields_of, ignores_keys
from hws.topology.stages import is_stage, planning_of

#: By filter and port, those of the inputs.
Schemas = dict[str, dict[str, Schema]]
#: The schema that each filter sends to its port "out", and each reader by its place in the topology. None is unknown.
SentSchemas = dict[str, Schema | None]


def follow_schemas(graph: Graph, of_readers: SentSchemas, faults: Faults) -> tuple[Schemas, SentSchemas]:
    """Only the filters that have an `output_schema` learn those of their inputs."""
    inputs: Schemas = {}
    sent = dict(of_readers)
    for name in sort_filters(graph):
        spec = graph.filters[name]
        planning = planning_of(graph, spec)
        if not planning.has("output_schema"):
            continue
        inputs[name] = {}
        for port in graph.ports_of(name)["inputs"]:
            streams = (it for it in graph.into(name) if it.target == (name, port))
            first, *others = (None if _changes_rows(it) else _sent_on(it, sent) for it in streams)
            if first is not None and all(type(other) is type(first) and other == first for other in others):
                inputs[name][port] = first
        if inputs[name]:
            with faults, blame(spec.use.where):
                sent[name] = planning.output_schema(inputs[name])
    return inputs, sent


def _sent_on(stream: StreamSpec, sent: SentSchemas) -> Schema | None:
    if stream.read:
        return sent.get(stream.read.where)
    return sent.get(stream.source.filter) if stream.source and stream.source.name == "out" else None


def find_used_columns(
    graph: Graph, schemas: Schemas, of_filters: dict[str, set[str] | None] | None = None
) -> dict[str, list[str]]:
    """By the place of each reader that has columns which nobody looks at: the others.

    `of_filters` is filled with the columns that are used of each filter's output, or None for all.
    """
    used: dict[str, dict[str, list[str]]] = {}

    def used_of(stream: StreamSpec) -> list[str] | None:
        if not stream.target or _changes_rows(stream):
            return None
        names = used.get(stream.target.filter, {}).get(stream.target.name)
        written = stream.as_written()
        is_own = stream.source and is_stage(stream.source.filter)
        if names is None or not written.route or ignores_keys(written) or is_own:
            return names
        fields = [field for field in fields_of(stream.key) if isinstance(field, str)]
        return [*names, *fields] if written.route_class.keyed and fields == fields_of(stream.key) else None

    for name in reversed(sort_filters(graph)):
        spec = graph.filters[name]
        if schemas.get(name):
            wanted = [used_of(it) for it in graph.out_of(name) if it.source and it.source.name == "out"]
            # A subscriber may come later, and want any column.
            is_known = None not in wanted and not spec.carries
            union = {column for names in wanted for column in names or ()} if is_known else None
            if of_filters is not None:
                of_filters[name] = union
            with blame(spec.use.where):
                used[name] = planning_of(graph, spec).columns_used(schemas[name], union) or {}
    found = {}
    for stream in graph.streams:
        if stream.read and stream.target and (names := used_of(stream)) is not None:
            can_choose = hasattr(stream.read.cls, "used_columns") and "used_columns" not in stream.read.options
            if can_choose and set(names_in(schemas[stream.target.filter][stream.target.name])) - set(names):
                found[stream.read.where] = names
    return found


def find_sound_tests(
    graph: Graph, of_readers: SentSchemas, schemas: Schemas, met: Mapping[str, list[str]], began_earlier: bool
) -> dict[str, list[Any]]:
    """By the place of each reader that must not skip by all that a flow has given it: what is left of `skip_unless`.

    A reader takes "T" for its column "t", but after a join that name may be the other side's. And skipping must hide no
    row from a step that can fail, unless that step tests the same first, as it does with what `met` has for it.
    """

    def hides_failure(test: Sequence[Any], later: set[str], schema: Schema) -> bool:
        def has_test(conditions: Iterable[Any]) -> bool:
            return any(tuple(test) in comparisons_in(it) for it in conditions if isinstance(it, str))

        steps = [spec for spec in map(graph.filters.__getitem__, later) if spec.origin and not spec.partitions]
        testing = {spec.name for spec in steps if has_test([spec.use.options.get("where")])}
        untested = later - reach(graph, [*testing, *(name for name in later if has_test(met.get(name, ())))])
        return any(
            planning_of(graph, graph.filters[name]).can_fail(schemas.get(name, {}).get("in", schema))
            for name in untested
            if reach(graph, [name]) & testing
        )

    found: dict[str, list[Any]] = {}
    for stream in graph.streams:
        if stream.read and stream.target and (tests := stream.read.options.get("skip_unless")):
            if (schema := of_readers[stream.read.where]) is None:
                continue
            later, sound = reach(graph, [stream.target.filter]), tests
            if any(spec.origin and len(spec.partitions) > 1 for spec in map(graph.filters.__getitem__, later)):
                sound = [test for test in sound if test[0] in names_in(schema)]
            if not began_earlier:  # Its checkpoint counts the rows that the earlier release did not skip.
                sound = [test for test in sound if not hides_failure(test, later, schema)]
            found |= {stream.read.where: sound} if len(sound) < len(tests) else {}
    return found


def _changes_rows(stream: StreamSpec) -> bool:
    """The parts that a consumer has added for itself do not count."""
    written = stream.as_written()
    return bool(written.encoders or written.decoders)


class Upstream:
    """Finds the hints for the writers of a graph."""

    def __init__(
        self, graph: Graph, sent: SentSchemas, seen: Sequence[tuple[str, Schema]], plans: Mapping[str, Any]
    ) -> None:
        """`seen` has the names of streams with the schemas of their batches. `plans` are the readers', by place."""
        self._graph = graph
        self._schemas: defaultdict[str, list[Schema]] = defaultdict(list)
        for name, schema in seen:
            self._schemas[name].append(schema)
        self._schemas |= {it.name: [schema] for it in graph.streams if (schema := _sent_on(it, sent)) is not None}
        # A reader of what an earlier job has kept gives, as its plan, the hints that the writer there had.
        planned = ((it.name, plans.get(it.read.where)) for it in graph.streams if it.read)
        self._inherited = defaultdict(Hints, {name: hints for name, hints in planned if isinstance(hints, Hints)})

    def hints(self, last: StreamSpec) -> Hints:
        by_distance, streams, visited = [], [last], {last.name}
        while streams:
            by_distance.append([schema for stream in streams for schema in self._schemas[stream.name]])
            by_distance += [list(schemas) for it in streams for schemas in self._inherited[it.name].by_distance]
            further = {it.name: it for stream in streams for it in self._before(stream) if it.name not in visited}
            visited.update(further)
            streams = list(further.values())
        return Hints([schemas for schemas in by_distance if schemas], self._columns(last, frozenset()))

    def _before(self, stream: StreamSpec) -> list[StreamSpec]:
        """The streams whose columns may have come through to this one."""
        if not stream.source:
            return []
        producer = self._graph.filters[stream.source.filter]
        are_failures = stream.source.name == FAILURES and producer.failures.collects
        keeps_columns = producer.use.cls.keeps_columns and not are_failures  # type: ignore[attr-defined]
        return self._graph.into(producer.name) if keeps_columns else []

    def _columns(self, stream: StreamSpec, visited: frozenset[str]) -> Sequence[str] | None:
        """Known only if all the ways to the stream agree."""
        if stream.name in visited:
            return None
        choices: list[Sequence[str] | None] = list(map(names_in, self._schemas[stream.name]))
        choices = choices or [self._columns(it, visited | {stream.name}) for it in self._before(stream)]
        names, *others = choices or [self._inherited[stream.name].columns]
        if not names or any(other != names for other in others):
            return None
        for part in (*stream.encoders, *stream.decoders):
            fields = part.options.get("fields")
            if part.cls is SelectFields and isinstance(fields, list | tuple) and set(fields) <= set(names):
                names = list(fields)
            elif part.cls is not Regex:
                return None
        return names
