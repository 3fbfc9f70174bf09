"""From a file to a graph. Reading is apart from parsing, so that one rank can read for all."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli

from hws.errors import TopologyError, suggest
from hws.topology import references
from hws.topology.blame import blame
from hws.topology.builder import Topology
from hws.topology.check import check_graph
from hws.topology.model import Graph
from hws.topology.parse import parse_graph

MAX_BYTES = 16 << 20


def read_text(file: str) -> str:
    try:
        with open(file, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise TopologyError(f"{file}: a topology has at most {MAX_BYTES >> 20} MiB")
        return "" if file.endswith(".py") else data.decode("utf-8-sig")
    except FileNotFoundError:
        nearby = [path.name for pattern in ("*.toml", "*.py") for path in Path(file).parent.glob(pattern)]
        hint = f"; {suggest(Path(file).name, nearby)}" if nearby else ""
        raise TopologyError(f"{file}: there is no such file{hint}") from None
    except OSError as error:
        raise TopologyError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TopologyError(f"{file}: line {line}: a topology must be saved as UTF-8") from None


def load_graph(file: str, text: str, overrides: Mapping[str, Any]) -> Graph:
    """`text` is what `read_text(file)` gave."""
    return make_graph(load_document(file, text), overrides, file)


def load_document(file: str, text: str) -> dict[str, Any]:
    references.look_in(Path(file).absolute().parent)
    return _python_document(file) if file.endswith(".py") else _toml_document(file, text)


def make_graph(document: Mapping[str, Any], overrides: Mapping[str, Any], file: str) -> Graph:
    graph = parse_graph(document, overrides, file, str(Path(file).absolute().parent))
    check_graph(graph)
    return graph


def _toml_document(file: str, text: str) -> dict[str, Any]:
    try:
        return tomli.loads(text)
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise TopologyError(f"{file}: not valid TOML: {error}") from None


def _python_document(file: str) -> dict[str, Any]:
    with blame(file):
        topology = getattr(references.load_file(Path(file)), "topology", None)
    if not isinstance(topology, Topology):
        raise TopologyError(f"{file}: the file must set `topology = hws.Topology(...)`")
    return topology.document
