"""Follows the readers' schemas through the filters that can tell theirs, before any work. See `hws.Planning`."""

from collections.abc import Mapping
from typing import Any

from hws.io.writing.hints import names_in
from hws.topology.blame import Faults, blame
from hws.topology.model import Graph, StreamSpec
from hws.topology.order import reach, sort_filters
from hws.topology.partitions import fields_of, ignores_keys
from hws.topology.stages import is_stage, planning_of

#: By filter and port: an Arrow schema or a NumPy dtype.
Schemas = dict[str, dict[str, Any]]


def follow_schemas(graph: Graph, of_readers: Mapping[str, Any], faults: Faults) -> Schemas:
    """The schemas of those filters' inputs. `of_readers` is by the readers' places."""
    inputs: Schemas = {}
    outputs: dict[str, Any] = {}

    def schema_of(stream: StreamSpec) -> Any:
        if _changes_rows(stream):
            return None
        if stream.read:
            return of_readers[stream.read.where]
        return outputs.get(stream.source.filter) if stream.source and stream.source.name == "out" else None

    for name in sort_filters(graph):
        spec = graph.filters[name]
        planning = planning_of(graph, spec)
        if not planning.has("output_schema"):
            continue
        inputs[name] = {}
        for port in graph.ports_of(name)["inputs"]:
            first, *others = (schema_of(it) for it in graph.into(name) if it.target and it.target.name == port)
            if first is not None and all(type(other) is type(first) and other == first for other in others):
                inputs[name][port] = first
        if inputs[name]:
            with faults, blame(spec.use.where):
                outputs[name] = planning.output_schema(inputs[name])
    return inputs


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


def find_sound_tests(graph: Graph, of_readers: Mapping[str, Any]) -> dict[str, list[Any]]:
    """By the place of each reader that must not skip by all that a flow has given it: what is left of `skip_unless`.

    A reader takes "T" for its column "t", but after a join that name may be the other side's.
    """
    found: dict[str, list[Any]] = {}
    for stream in graph.streams:
        if stream.read and stream.target and (tests := stream.read.options.get("skip_unless")):
            later = [graph.filters[name] for name in reach(graph, [stream.target.filter])]
            schema = of_readers[stream.read.where]
            if schema is not None and any(spec.origin and len(spec.partitions) > 1 for spec in later):
                sound = [test for test in tests if test[0] in names_in(schema)]
                found |= {stream.read.where: sound} if len(sound) < len(tests) else {}
    return found


def _changes_rows(stream: StreamSpec) -> bool:
    """The parts that a consumer has added for itself do not count."""
    written = stream.as_written()
    return bool(written.encoders or written.decoders)
