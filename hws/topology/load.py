"""From a file to a graph. One rank does what touches the file system, for all.

A .py file defines `topology`, or else `workflow`: an object with `plan(launch)`, which runs on rank 0 and
returns plain data, and `compile(launch, plan)`, which runs on every rank and returns a `Topology`.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hws.errors import TopologyError
from hws.objects import references
from hws.topology.blame import Faults, blame
from hws.topology.builder import Topology
from hws.topology.check import check_graph
from hws.topology.documents import parse_toml, read_text
from hws.topology.launch import Launch, Steps, while_loading
from hws.topology.model import Graph
from hws.topology.parse import Fragment, inspect_files, parse
from hws.topology.partitions import add_routes


def load_graph(launch: Launch, steps: Steps | None = None, defined: Any = None) -> Graph:
    """`defined` is a document or a workflow that was built in Python, and takes the place of the file's."""
    steps = steps or Steps()
    document = load_document(launch, steps, defined)
    empty, fragment = Graph("", launch.file), Fragment(launch.file, document, launch.overrides)
    # The document may hold classes, which need not be picklable.
    found = steps.from_first(lambda: replace(inspect_files(empty, fragment), document={}, overrides={}))
    return steps.agree(lambda: extend(empty, replace(fragment, formats=found.formats, types=found.types)))


def load_document(launch: Launch, steps: Steps, defined: Any = None) -> dict[str, Any]:
    file = launch.file
    references.look_in(Path(file).absolute().parent)
    if defined is None:
        text = steps.from_first(lambda: read_text(file))
        if not file.endswith(".py"):
            return steps.agree(lambda: toml_document(file, text))
        defined = steps.agree(lambda: _execute(launch))
    if isinstance(defined, Topology | dict):
        return defined if isinstance(defined, dict) else defined.document
    plan = steps.from_first(blame(file)(lambda: defined.plan(launch)))
    return steps.agree(blame(file)(lambda: defined.compile(launch, plan).document))


def toml_document(file: str, text: str) -> dict[str, Any]:
    document = parse_toml(file, text)
    if document.keys() <= {"name", "params"}:
        raise TopologyError(f"{file}: there is nothing to run: it has no [filters.*] and no [[streams]]")
    return document


def make_graph(
    document: Mapping[str, Any], overrides: Mapping[str, Any], file: str, faults: Faults | None = None
) -> Graph:
    empty = Graph("", file)
    return extend(empty, inspect_files(empty, Fragment(file, document, overrides)), faults)


def extend(graph: Graph, fragment: Fragment, faults: Faults | None = None) -> Graph:
    """Raises all the faults that it finds; or, given `faults`, notes them there and leaves out what has them."""
    found = Faults() if faults is None else faults
    with references.inside(fragment.here):
        extended = parse(graph, fragment, found)
    extended = add_routes(extended, graph, found)
    check_graph(extended, found, running=graph.filters)
    if faults is None:
        found.raise_if_any()
    return extended


def _execute(launch: Launch) -> Any:
    with blame(launch.file), while_loading(launch):
        module = references.load_file(Path(launch.file), afresh=True)
    if isinstance(getattr(module, "topology", None), Topology):
        return module.topology
    if hasattr(getattr(module, "workflow", None), "compile"):
        return module.workflow
    remedy = "the file must set `topology = hws.Topology(...)` or `workflow = Workflow(...)`"
    raise TopologyError(f"{launch.file}: {remedy}")
