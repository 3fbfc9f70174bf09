"""The checks that need the whole graph: ports, routes, and who waits for whom.

A filter that declares no ports has one refused only if its source never names it, and names a very similar one that has
no stream.
"""

import ast
import difflib
import functools
import inspect
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from hws.errors import TopologyError, suggest
from hws.filter import Filter
from hws.streams import routes
from hws.topology.blame import Faults
from hws.topology.model import FAILURES, Description, FilterSpec, Graph, StreamSpec
from hws.topology.partitions import check_routes, ignores_keys

_SENDS = ("send", "send_batch", "send_watermark")


def check_graph(graph: Graph, faults: Faults, running: Collection[str]) -> None:
    """A filter that is `running` may have lost the stream to a port that it declares."""
    for stream in graph.streams:
        for check in (_check_ports, _check_route, _check_fields):
            with faults:
                check(graph, stream)
    # After a fault the graph may lack a filter or a stream, and checks that look for one would add false faults.
    is_whole = not faults.found
    for spec in graph.filters.values():
        with faults:
            _check_inputs(spec, graph.into(spec.name), all_fed=is_whole and spec.name not in running)
        if is_whole:
            check_routes(graph, spec, faults)
        if is_whole and spec.beside is not None and spec.beside not in graph.filters:
            hint = suggest(spec.beside, graph.filters)
            faults.found.append(f'{spec.where}.beside: unknown filter "{spec.beside}"; {hint}')
    if circle := _find_circle({name: [spec.beside] for name, spec in graph.filters.items() if spec.beside}):
        faults.found.append(f"{graph.filters[circle[0]].where}.beside: goes in a circle: {', '.join(circle)}")


def declared_ports(cls: type, side: str) -> tuple[str, ...] | None:
    """A class's `inputs` or `outputs`, or None if it takes any."""
    ports = getattr(cls, side, None)
    return None if ports is None else (ports,) if isinstance(ports, str) else tuple(ports)


def _check_ports(graph: Graph, stream: StreamSpec) -> None:
    for key, port, side in (("from", stream.source, "outputs"), ("to", stream.target, "inputs")):
        if port is None:
            continue
        spec = graph.filters[port.filter]
        cls = spec.use.cls
        declared = declared_ports(cls, side)
        if side == "outputs" and port.name == FAILURES:
            if spec.failures.collects:
                continue
            if declared is not None and FAILURES not in declared:
                problem = f'"{port.filter}" has the port "{FAILURES}" only with on_failure = "collect"'
                raise TopologyError(f"{stream.where}.{key}: {problem}")
        if declared is None and port.name not in ("in", "out") and not graph.workflow:
            meant = _meant_port(cls, side, port.name, graph.ports_of(port.filter)[side])
            declared = (meant,) if meant else None
        if declared is not None and port.name not in declared:
            problem = f'"{port.filter}" has no {side[:-1]} port "{port.name}"'
            raise TopologyError(f"{stream.where}.{key}: {problem}; {suggest(port.name, declared)}")
    if stream.after and not stream.target:
        raise TopologyError(f"{stream.where}.after: a stream that writes has no consumer to wait for")


def _check_route(graph: Graph, stream: StreamSpec) -> None:
    if stream.write and stream.route:
        raise TopologyError(f"{stream.where}.route: a stream that writes has no route; its path decides")
    if stream.key is not None and ignores_keys(stream):
        raise TopologyError(f'{stream.where}.key: a key needs route = "labeled"')
    for use in stream.encoders:
        if getattr(use.cls, "mixes_keys", False) and _is_split_by_key(graph, stream):
            problem = f"{use.cls.__name__} puts several keys in one record, so a labeled route would misplace them"
            raise TopologyError(f"{use.where}: {problem}; use it as a decoder, after the route")
    if not stream.read and stream.target and not stream.route:
        consumer = graph.filters[stream.target.filter]
        if consumer.instances != 1 and (consumer.partial or stream.target.name not in consumer.partitions):
            raise TopologyError(
                f'{stream.where}: "route" is missing, and "{consumer.name}" has instances = '
                f"{consumer.instances!r}; choose from {', '.join(routes.ROUTES)}"
            )


def _check_fields(graph: Graph, stream: StreamSpec) -> None:
    """Encoders and decoders may add fields, so a stream that has any is taken on trust."""
    if not (stream.source and stream.target) or stream.encoders or stream.decoders:
        return
    offered = graph.filters[stream.source.filter].carries.get(stream.source.name, Description()).fields
    for field in graph.filters[stream.target.filter].needs.get(stream.target.name, ()):
        if offered and field not in offered:
            problem = f'{stream.target} needs the field "{field}", which {stream.source} does not carry'
            raise TopologyError(f"{stream.where}: {problem}; {suggest(field, offered)}")


def _is_split_by_key(graph: Graph, stream: StreamSpec) -> bool:
    if not stream.route_class.keyed or stream.key == []:
        return False
    return not stream.route_class.keyed_only_if_several or graph.filters[stream.filters()[-1]].instances != 1


def _check_inputs(spec: FilterSpec, streams: list[StreamSpec], *, all_fed: bool) -> None:
    waits: dict[str, list[str]] = {stream.target.name: [] for stream in streams if stream.target}
    for port in declared_ports(spec.use.cls, "inputs") or ():
        if all_fed and port not in waits:
            raise TopologyError(f'{spec.where}: no stream feeds the input port "{port}"')
    if streams and not (spec.takes_records or spec.use.overrides(Filter, "process_batch")):
        raise TopologyError(f"{streams[0].where}.to: {spec.use.cls.__name__} has no process() or process_batch()")
    for stream in streams:
        assert stream.target
        for port in stream.after:
            if port not in waits:
                problem = f'"{spec.name}" has no input port "{port}"'
                raise TopologyError(f"{stream.where}.after: {problem}; {suggest(port, waits)}")
        waits[stream.target.name] += stream.after
        if circle := _find_circle(waits):
            raise TopologyError(f"{stream.where}.after: a port would wait for itself: {' after '.join(circle)}")


def _find_circle(needs: Mapping[str, Iterable[str]]) -> list[str]:
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def _meant_port(cls: type, side: str, port: str, joined: Collection[str]) -> str | None:
    """The port that `port` seems a misspelling of, if any.

    `side` is "inputs" or "outputs", and `joined` are the ports there that have streams.
    """
    tree = _syntax_tree(cls)
    if any(isinstance(node, ast.Constant) and node.value == port for node in ast.walk(tree)):
        return None
    used = list(_ports_sent_to(tree) if side == "outputs" else _ports_compared_with(tree))
    if not all(isinstance(node, ast.Constant) for node in used):
        return None
    names = {node.value for node in used if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    # "left" and "left2", or "port_a" and "port_b", are more likely two ports than one and its misspelling.
    unjoined = [name for name in names.difference(joined) if _stem(name) != _stem(port)]
    return next(iter(difflib.get_close_matches(port, sorted(unjoined), n=1, cutoff=0.65)), None)


@functools.cache
def _syntax_tree(cls: type) -> ast.Module:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(cls)))
    except (OSError, TypeError, SyntaxError):
        return ast.parse("")


def _ports_sent_to(tree: ast.AST) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _SENDS:
            after_record = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
            yield after_record[0] if after_record else ast.Constant("out")
        elif isinstance(node, ast.FunctionDef) and node.name == "generate":
            yield from (ast.Constant("out") for inner in ast.walk(node) if isinstance(inner, ast.Yield | ast.YieldFrom))


def _ports_compared_with(tree: ast.AST) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and isinstance(node.left, ast.Name) and node.left.id == "port":
            for other in node.comparators:
                yield from other.elts if isinstance(other, ast.Tuple | ast.List | ast.Set) else [other]


def _stem(name: str) -> str:
    """The name without a closing number, or a closing "_a" or "-b"."""
    name = name.rstrip("0123456789")
    return name[:-2] if name[-2:-1] in ("_", "-") else name.rstrip("_-")
