"""A picture as DOT or Mermaid text. Nodes are known by number, and names appear only in escaped labels."""

import html
import re
from collections import Counter
from collections.abc import Iterator

from hws.report.picture import Edge, Group, Node, Picture, lines_of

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


def node_ids(picture: Picture) -> dict[str, str]:
    """What both notations call each node."""
    return {name: f"n{index}" for index, name in enumerate(picture.nodes)}


def to_dot(picture: Picture) -> str:
    ids = node_ids(picture)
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
    ids = node_ids(picture)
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


def _dot_label(item: Node | Edge | Group) -> str:
    """An HTML-like label. Its rows are flush left and of a set height, which suits any font that the viewer has."""
    # Graphviz expands escapes such as \N even in these labels, and refuses an element with no text in it.
    lines = [html.escape(line).replace("\\", "\\\\") or " " for line in lines_of(item)]
    if isinstance(item, Edge):
        lines = lines or [" "]  # Even a blank label keeps the arrows of a cycle apart.
        indent = '<td width="6"></td>'  # The arrow runs along the label's left side.
    else:
        lines[0] = f'<font point-size="14" color="#1c2733"><b>{lines[0]}</b></font>'
        indent = ""
    rows = "".join(f'<tr>{indent}<td align="left" height="16">{line}</td></tr>' for line in lines)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>'


def _mermaid_label(item: Node | Edge | Group, separator: str = "<br>") -> str:
    lines = [_MERMAID_MARKUP.sub(lambda match: f"#{ord(match[0])};", line) for line in lines_of(item)]
    return f'"{separator.join(lines)}"'
