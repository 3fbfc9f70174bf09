"""A picture as DOT or Mermaid. Nodes are known by number, and names appear only in escaped labels."""

import re

from hws.report.picture import Edge, Group, Node, Picture, lines_of


def to_dot(picture: Picture) -> str:
    numbers = {name: f"n{index}" for index, name in enumerate(picture.nodes)}
    font = 'fontname="Helvetica"'
    lines = [f"graph [{font}];", f"node [{font}, shape=box, style=rounded];", f"edge [{font}, fontsize=11];"]
    for name, node in picture.nodes.items():
        shape = ", shape=note, style=solid" if node.kind == "file" else ""
        lines.append(f"{numbers[name]} [label={_dot_label(node)}{shape}];")
    for index, group in enumerate(picture.groups):
        members = " ".join(f"{numbers[name]};" for name in group.members)
        lines.append(f"subgraph cluster_{index} {{ label={_dot_label(group)}; style=dashed; {members} }}")
    for edge in picture.edges:
        dashed = ", style=dashed" if edge.feedback else ""
        lines.append(f"{numbers[edge.source]} -> {numbers[edge.target]} [label={_dot_label(edge)}{dashed}];")
    return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def to_mermaid(picture: Picture) -> str:
    numbers = {name: f"n{index}" for index, name in enumerate(picture.nodes)}
    lines = []
    for name, node in picture.nodes.items():
        opening, closing = ("[(", ")]") if node.kind == "file" else ("(", ")")
        lines.append(f"{numbers[name]}{opening}{_mermaid_label(node)}{closing}")
    for index, group in enumerate(picture.groups):
        # A subgraph's title has room for one line.
        lines += [
            f"subgraph g{index} [{_mermaid_label(group, ', ')}]",
            *(f"  {numbers[name]}" for name in group.members),
            "end",
        ]
    for edge in picture.edges:
        label = f"|{_mermaid_label(edge)}|" if edge.notes else ""
        lines.append(f"{numbers[edge.source]} {'-.->' if edge.feedback else '-->'}{label} {numbers[edge.target]}")
    return "flowchart TD\n" + "".join(f"  {line}\n" for line in lines)


def _dot_label(item: Node | Edge | Group) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines_of(item)) + '"'


def _mermaid_label(item: Node | Edge | Group, between: str = "<br>") -> str:
    """Mermaid reads HTML and Markdown in labels, so all but plain letters go by their numbers."""
    unsafe = re.compile(r"[^\w ,.:()-]|\b_|_\b|^\W|[.)](?= )|:(?! )")
    return '"' + between.join(unsafe.sub(lambda match: f"#{ord(match[0])};", line) for line in lines_of(item)) + '"'
