"""Draws a topology's filters and streams, or a workflow's activities and fragments. It runs nothing."""

import sys
from pathlib import Path

from hws.commands.arguments import Parser, positive_int, save
from hws.errors import TopologyError
from hws.report.drawing import to_dot, to_mermaid, to_svg
from hws.report.picture import picture_of
from hws.topology.launch import Launch
from hws.topology.load import load_graph

_FORMATS = {"svg": to_svg, "dot": to_dot, "mermaid": to_mermaid}
_EXTENSIONS = {".svg": "svg", ".dot": "dot", ".gv": "dot", ".mmd": "mermaid", ".mermaid": "mermaid", ".md": "mermaid"}


def main(words: list[str]) -> int:
    parser = Parser("graph", __doc__)
    parser.add_topology()
    parser.add_argument("-o", "--output", type=Path, metavar="OUT", help="default: standard output")
    parser.add_argument("--format", choices=_FORMATS, help="default: by OUT's extension, or svg")
    parser.add_argument("--ranks", type=positive_int, default=1, metavar="N", help="plan a workflow for N ranks")
    arguments = parser.parse_args(words)
    extension = arguments.output.suffix.lower() if arguments.output else ".svg"
    notation = arguments.format or _EXTENSIONS.get(extension)
    if notation is None:
        raise TopologyError(f"{arguments.output}: end the name in {', '.join(_EXTENSIONS)}, or give --format")
    text = _FORMATS[notation](picture_of(load_graph(Launch(arguments.file, dict(arguments.set), arguments.ranks))))
    if arguments.output is None:
        sys.stdout.buffer.write(text.encode())
    elif extension == ".md":
        save(arguments.output, f"```{notation}\n{text}```\n")
    else:
        save(arguments.output, text)
    return 0
