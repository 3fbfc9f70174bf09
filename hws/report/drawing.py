"""A picture as DOT, Mermaid or SVG. Nodes are known by number, and names appear only in escaped labels.

SVG is drawn by the Graphviz in pygraphviz's wheel, in a process of its own. It cannot be interrupted within this one,
and its font library writes warnings about the system's settings straight to standard error.
"""

import html
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from hws.errors import TopologyError
from hws.report.picture import Edge, Group, Node, Picture, picture_of
from hws.report.wording import printable, shortened
from hws.topology.builder import Topology
from hws.topology.launch import Launch, file_of_caller
from hws.topology.load import load_graph

_MAX_LINE_LENGTH = 44
_DOT_DEFAULTS = [
    'graph [fontname="Helvetica", fontsize=12, fontcolor="#55626f", pad=0.2, nodesep=0.4, ranksep=0.3];',
    "compound=true;",
    'node [fontname="Helvetica", fontsize=12, fontcolor="#55626f", shape=box, style="rounded,filled",'
    ' width=1.5, margin="0.2,0.11", penwidth=1.2];',
    'edge [fontname="Helvetica", fontsize=12, fontcolor="#55626f", color="#7a8794", arrowsize=0.8];',
]
_DOT_NODE_STYLES = {
    "filter": 'fillcolor="#e8f0fb", color="#3b6fb6"',
    "activity": 'fillcolor="#ffffff", color="#3b6fb6"',
    "file": 'fillcolor="#f3f1ea", color="#9a927c", shape=note, style=filled',
}
_DOT_MARKED_STYLE = 'fillcolor="#fdebe3", color="#c8481c", penwidth=2'
_DOT_GROUP_STYLE = 'style="rounded,dashed,filled"; fillcolor="#eef4fc"; color="#8fadd6"; margin=14; labeljust=l'
#: Mermaid reads HTML and Markdown in labels. These characters could begin either.
_MERMAID_MARKUP = re.compile(r"[^\w ,.:()-]|\b_|_\b|^\W|[.)](?= )|:(?! )")
_SCRIPT = Path(__file__).with_name("run_graphviz.py")
#: Limits on `_layout_size`. Above the first, Graphviz draws straight lines and tries less to untangle them.
_LARGE_SIZE, _MAX_SIZE = 500, 12_000
_QUICK_LAYOUT = ["-Gnslimit=1", "-Gmclimit=0.1", "-Gsplines=line"]
_TIMEOUT_SECONDS = 60


def _node_ids(picture: Picture) -> dict[str, str]:
    """What both notations call each node."""
    return {name: f"n{index}" for index, name in enumerate(picture.nodes)}


def to_dot(picture: Picture) -> str:
    ids = _node_ids(picture)
    lines = list(_DOT_DEFAULTS)
    for name, node in picture.nodes.items():
        style = _DOT_MARKED_STYLE if node.marked else _DOT_NODE_STYLES[node.kind]
        lines.append(f"{ids[name]} [label={_dot_label(node)}, class={node.kind}, {style}];")
    for index, group in enumerate(picture.groups):
        members = " ".join(f"{ids[name]};" for name in group.members)
        lines.append(f"subgraph cluster_{index} {{ label={_dot_label(group)}; {_DOT_GROUP_STYLE}; {members} }}")
    lines.extend(_dot_edges(picture, ids))
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def to_mermaid(picture: Picture) -> str:
    ids = _node_ids(picture)
    lines = []
    for name, node in picture.nodes.items():
        opening, closing = ("[(", ")]") if node.kind == "file" else ("(", ")")
        lines.append(f"{ids[name]}{opening}{_mermaid_label(node)}{closing}")
    for index, group in enumerate(picture.groups):
        # A subgraph's title has room for one line.
        lines.append(f"subgraph g{index} [{_mermaid_label(group, separator=', ')}]")
        lines.extend(f"  {ids[name]}" for name in group.members)
        lines.append("end")
    for edge in picture.edges:
        arrow = "-.->" if edge.feedback else "-->"
        label = f"|{_mermaid_label(edge)}|" if edge.notes else ""
        lines.append(f"{ids[edge.source]} {arrow}{label} {ids[edge.target]}")
    return "flowchart TD\n" + "".join(f"  {line}\n" for line in lines)


def _dot_edges(picture: Picture, ids: dict[str, str]) -> Iterator[str]:
    frames = {name: f"cluster_{index}" for index, group in enumerate(picture.groups) for name in group.members}
    first_members = {group.members[0] for group in picture.groups if group.members}
    loops: Counter[str] = Counter()
    for edge in picture.edges:
        style = f"style={'dashed' if edge.feedback else 'solid'}, penwidth={1.3 + 2.2 * edge.weight:.1f}"
        if edge.source == edge.target:
            # A node's loops take its sides in turn, since each would cross the label of the one before.
            loops[edge.source] += 1
            if loops[edge.source] % 2 == 0:
                style += ", tailport=nw, headport=sw"
        elif edge.target in first_members and frames.get(edge.source) != frames[edge.target]:
            # The arrow stops at the frame, since it would cross the frame's title.
            style += f", lhead={frames[edge.target]}, minlen=2"
        yield f"{ids[edge.source]} -> {ids[edge.target]} [label={_dot_label(edge)}, {style}];"


def _lines_of(item: Node | Edge | Group) -> list[str]:
    """The text to draw: short, and printable."""
    lines = item.notes if isinstance(item, Edge) else [item.title, *item.notes]
    return [shortened(line, _MAX_LINE_LENGTH) for line in lines]


def _dot_label(item: Node | Edge | Group) -> str:
    """An HTML-like label. Its rows are flush left and of a set height, which suits any font that the viewer has."""
    # Graphviz expands escapes such as \N even in these labels, and refuses an element with no text in it.
    lines = [html.escape(line).replace("\\", "\\\\") or " " for line in _lines_of(item)]
    if isinstance(item, Edge):
        lines = lines or [" "]  # Even a blank label keeps the arrows of a cycle apart.
        indent = '<td width="6"></td>'  # The arrow runs along the label's left side.
    else:
        lines[0] = f'<font point-size="14" color="#1c2733"><b>{lines[0]}</b></font>'
        indent = ""
    rows = "".join(f'<tr>{indent}<td align="left" height="16">{line}</td></tr>' for line in lines)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>'


def _mermaid_label(item: Node | Edge | Group, separator: str = "<br>") -> str:
    lines = [_MERMAID_MARKUP.sub(lambda match: f"#{ord(match[0])};", line) for line in _lines_of(item)]
    return f'"{separator.join(lines)}"'


class DrawingError(TopologyError):
    """The picture is too large, or Graphviz does not work on this machine."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"cannot draw the picture: {cause}; `hws graph --format dot` or `mermaid` gives it as text")


def to_svg(picture: Picture) -> str:
    """One <svg> element, fit for a file of its own and for a page that has several."""
    size = _layout_size(picture)
    if size > _MAX_SIZE:
        raise DrawingError(f"{len(picture.nodes):,} boxes and {len(picture.edges):,} arrows are too many to lay out")
    svg = ElementTree.fromstring(_run_graphviz(to_dot(picture), _QUICK_LAYOUT if size > _LARGE_SIZE else []))
    _fit_for_page(svg, picture)
    return ElementTree.tostring(svg, encoding="unicode") + "\n"


def _layout_size(picture: Picture) -> int:
    """What the layout's time grows with: the nodes, and for each edge the rows of nodes that it spans."""
    position = {name: index for index, name in enumerate(picture.nodes)}
    edges = sorted(sorted([position[edge.source], position[edge.target]]) for edge in picture.edges)
    row = [0] * len(position)
    for upper, lower in edges:
        row[lower] = max(row[lower], row[upper] + 1)
    # A node that nothing feeds is drawn just above its first consumer.
    first_consumer_row: dict[int, int] = {}
    for upper, lower in edges:
        if row[upper] == 0:
            first_consumer_row[upper] = min(row[lower], first_consumer_row.get(upper, row[lower]))
    for source, consumer_row in first_consumer_row.items():
        row[source] = consumer_row - 1
    return len(row) + sum(row[lower] - row[upper] for upper, lower in edges)


def _run_graphviz(dot: str, options: list[str]) -> bytes:
    command = [sys.executable, str(_SCRIPT), *options]
    try:
        done = subprocess.run(command, input=dot.encode(), capture_output=True, timeout=_TIMEOUT_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise DrawingError(f"Graphviz found no layout in {_TIMEOUT_SECONDS} s") from None
    if done.returncode == 0:
        return done.stdout
    complaints = done.stderr.decode(errors="replace").strip().splitlines()
    cause = complaints[-1] if complaints else f"exit status {done.returncode}"
    if cause.startswith("ImportError"):
        cause += "; install the system's GLib, Expat, X11, Xext and Xrender libraries"
    raise DrawingError(f"pygraphviz failed ({cause})")


def _fit_for_page(svg: ElementTree.Element, picture: Picture) -> None:
    """Drops the ids, which two pictures would share, and puts whole names in the titles that show on hovering."""
    titles = {node_id: picture.nodes[name].title for name, node_id in _node_ids(picture).items()}
    for element in svg.iter():
        element.tag = element.tag.rpartition("}")[2]  # ElementTree would write a prefix, which HTML does not read.
        element.attrib.pop("id", None)
    for group in svg.iter("g"):
        for title in group.findall("title"):
            if title.text in titles:
                title.text = printable(titles[title.text])
            else:
                group.remove(title)
    heading = ElementTree.Element("title")
    heading.text = printable(picture.name)
    svg.insert(0, heading)
    svg.attrib.update(xmlns="http://www.w3.org/2000/svg", role="img")
    for side in ("width", "height"):  # A point of the drawing becomes a pixel, so its text is as large as the page's.
        svg.set(side, svg.attrib[side].removesuffix("pt"))


def job_as_svg(job: Any) -> str | None:
    """Of a topology or a workflow. None while it is not valid, as when it is only half built."""
    try:
        defined = job.document if isinstance(job, Topology) else job
        name = defined["name"] if isinstance(job, Topology) else job.name
        return to_svg(picture_of(load_graph(Launch(file_of_caller(name)), defined=defined)))
    except TopologyError:
        return None
