"""A picture as SVG. It is built as a tree of elements, so names stay text."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from hws.report.layout import Box, Size, Way, lay_out
from hws.report.picture import Edge, Group, Node, Picture, lines_of
from hws.report.wording import printable

_INK, _FAINT, _LINE = "#1c2733", "#55626f", "#7a8794"
#: Fill, outline and corner radius.
_LOOKS = {
    "filter": ("#e8f0fb", "#3b6fb6", 8),
    "activity": ("#ffffff", "#3b6fb6", 8),
    "file": ("#f3f1ea", "#9a927c", 1),
    "marked": ("#fdebe3", "#c8481c", 8),
}
_TITLE_PIXELS, _NOTE_PIXELS, _ROW = 14, 11.5, 16
_MARGIN = 14
_ARROW = 8
_PORT_GAP = 26


def to_svg(picture: Picture) -> str:
    drawing = _Drawing(picture.nodes, picture.edges, picture.groups)
    width, height = (round(length + 2 * _MARGIN) for length in drawing.size)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}", role="img")
    _set(svg, width=width, height=height, font_family="Helvetica, Arial, sans-serif", text_anchor="middle")
    _add(svg, "title").text = printable(picture.name)
    _add(svg, "rect", width=width, height=height, fill="white")
    drawing.draw(svg, _MARGIN, _MARGIN)
    return ElementTree.tostring(svg, encoding="unicode") + "\n"


class _Drawing:
    """A group is a drawing of its own, which stands as one box in the drawing around it."""

    def __init__(self, nodes: dict[str, Node], edges: Sequence[Edge], groups: Sequence[Group] = ()) -> None:
        self.nodes = nodes
        self.groups: dict[str, tuple[Group, _Drawing]] = {}
        place = {name: name for name in nodes}
        for group in groups:
            members = {name: node for name, node in nodes.items() if name in group.members}
            inner = [edge for edge in edges if edge.source in members and edge.target in members]
            edges = [edge for edge in edges if not (edge.source in members and edge.target in members)]
            if members:
                place |= dict.fromkeys(members, first := next(iter(members)))
                self.groups[first] = group, _Drawing(members, inner)
        self.edges = [self._at_borders(edge, place) for edge in edges]
        self.layout = lay_out(
            {name: self._size_of(name) for name in nodes if place[name] == name},
            [(edge.source, edge.target, _label_size(edge)) for edge in self.edges],
        )
        self.size = self.layout.width, self.layout.height

    def draw(self, parent: Element, left: float, top: float) -> None:
        canvas = _add(parent, "g", transform=f"translate({left:.1f} {top:.1f})")
        for edge, way in zip(self.edges, self.layout.ways, strict=True):
            _draw_edge(canvas, edge, way)
        for name, box in self.layout.nodes.items():
            if name in self.groups:
                _draw_group(canvas, *self.groups[name], box)
            else:
                _draw_node(canvas, self.nodes[name], box)

    def _at_borders(self, edge: Edge, place: dict[str, str]) -> Edge:
        """An edge stops at a group's border, so it names its ends unless they are the members nearest to it."""
        source, target = place[edge.source], place[edge.target]
        last = list(self.groups[source][1].nodes)[-1] if source in self.groups else source
        ends = [f"from {edge.source}"] * (edge.source != last) + [f"to {edge.target}"] * (edge.target != target)
        return Edge(source, target, [*ends, *edge.notes], edge.feedback, edge.weight)

    def _size_of(self, name: str) -> Size:
        if name not in self.groups:
            width, height = _text_size(lines_of(self.nodes[name]), titled=True)
            return max(width + 28, 110), height + 16
        group, inner = self.groups[name]
        width, height = _text_size(lines_of(group), titled=True)
        return max(width, inner.size[0]) + 2 * _MARGIN, height + inner.size[1] + 2 * _MARGIN


def _draw_node(canvas: Element, node: Node, box: Box) -> None:
    fill, outline, radius = _LOOKS["marked" if node.marked else node.kind]
    holder = _add(canvas, "g", **{"class": node.kind})
    _add(holder, "title").text = printable(node.title)
    _rectangle(holder, box, fill=fill, stroke=outline, rx=radius, stroke_width=2 if node.marked else 1.2)
    _write(holder, lines_of(node), box.x, box.y - box.height / 2 + 8, titled=True)


def _draw_group(canvas: Element, group: Group, inner: _Drawing, box: Box) -> None:
    holder = _add(canvas, "g", **{"class": "fragment"})
    _rectangle(holder, box, fill="#eef4fc", stroke="#8fadd6", stroke_dasharray="5 3", rx=12)
    _write(holder, lines_of(group), box.x, box.y - box.height / 2 + 7, titled=True)
    inner.draw(holder, box.x - inner.size[0] / 2, box.y + box.height / 2 - _MARGIN - inner.size[1])


def _draw_edge(canvas: Element, edge: Edge, way: Way) -> None:
    first, *middle, last = way.boxes
    start = _port(first, first.below, way.boxes[1])
    if middle:
        ends = [(start, first, first.height / 2), (_port(last, last.above, middle[-1]), last, -last.height / 2)]
        lines = [
            [_stretch(*ends[0]), *((box.x, box.y - box.reach, box.y + box.reach) for box in middle), _stretch(*ends[1])]
        ]
    else:
        lines = [
            [_stretch(start + side, first, first.height / 2), (last.x + 2 * side, last.y - last.reach, last.y)]
            for side in (-6, 6)
        ]
    holder = _add(canvas, "g", **{"class": "stream"})
    path = " ".join(map(_path, lines))
    dashes = "6 4" if edge.feedback else "none"
    _add(
        holder, "path", d=path, fill="none", stroke=_LINE, stroke_width=1.3 + 2.2 * edge.weight, stroke_dasharray=dashes
    )
    if way.upward or not middle:
        x, y, back = lines[-1][0][0], lines[-1][0][1], _ARROW
    else:
        x, y, back = lines[0][-1][0], lines[0][-1][2], -_ARROW
    _add(holder, "path", d=f"M{x:.1f} {y - back / 8:.1f}l-5.5 {back * 9 / 8}h11z", fill=_LINE)
    if edge.notes or not middle:
        _rectangle(holder, way.label, fill="white", stroke="#d9dee4", rx=5)
        _write(holder, lines_of(edge), way.label.x, way.label.y - way.label.height / 2 + 3, titled=False)


def _port(node: Box, neighbours: list[Box], neighbour: Box) -> float:
    """Where a line meets a node's side: as straight as may be, or evenly spread if lines would then crowd."""
    ordered = sorted(neighbours, key=lambda box: box.x)
    index, reach = ordered.index(neighbour), node.width / 2 - _PORT_GAP / 2 - _ARROW
    straight = [min(max(box.x, node.x - reach), node.x + reach) for box in ordered]
    if all(right - left >= _PORT_GAP for left, right in pairwise(straight)):
        return straight[index]
    return node.x + node.width * ((index + 1) / (len(ordered) + 1) - 0.5)


def _stretch(x: float, node: Box, side: float) -> tuple[float, float, float]:
    """The straight piece between a node's side and the border of its layer, with room for an arrow."""
    if side > 0:
        return x, node.y + side, node.y + max(node.reach, side + _ARROW)
    return x, node.y - max(node.reach, _ARROW - side), node.y + side


def _path(stretches: list[tuple[float, float, float]]) -> str:
    """Straight pieces, each as x, top and bottom, joined by curves."""
    x, top, bottom = stretches[0]
    steps = [f"M{x:.1f} {top:.1f}V{bottom:.1f}"]
    for (x, _, bottom), (next_x, top, end) in pairwise(stretches):
        half = (bottom + top) / 2
        steps.append(f"C{x:.1f} {half:.1f} {next_x:.1f} {half:.1f} {next_x:.1f} {top:.1f}V{end:.1f}")
    return "".join(steps)


def _label_size(edge: Edge) -> Size:
    if not edge.notes:
        return (40, 6) if edge.source == edge.target else (0, 0)
    width, height = _text_size(lines_of(edge), titled=False)
    return max(40, width + 14), height + 6


def _text_size(lines: list[str], titled: bool) -> Size:
    """An estimate on the wide side, since the font is the viewer's."""
    widths = [
        sum(map(_letter_width, line)) * (_TITLE_PIXELS * 1.08 if titled and not index else _NOTE_PIXELS)
        for index, line in enumerate(lines)
    ]
    return max(widths), _ROW * len(lines)


def _letter_width(letter: str) -> float:
    if letter in "MWmw@%…" or unicodedata.east_asian_width(letter) in "WF":
        return 1.0
    return 0.34 if letter in " fijlrt.,:;()" else 0.74 if letter.isupper() else 0.59


def _write(parent: Element, lines: list[str], x: float, top: float, titled: bool) -> None:
    for index, line in enumerate(lines):
        text = _add(parent, "text", x=x, y=top + _ROW * index + 12, font_size=_NOTE_PIXELS, fill=_FAINT)
        text.text = line
        if titled and not index:
            _set(text, font_size=_TITLE_PIXELS, font_weight="bold", fill=_INK)


def _rectangle(parent: Element, box: Box, **look: object) -> None:
    _add(parent, "rect", x=box.x - box.width / 2, y=box.y - box.height / 2, width=box.width, height=box.height, **look)


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    return _set(ElementTree.SubElement(parent, tag), **attributes)


def _set(element: Element, **attributes: object) -> Element:
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), f"{value:.1f}" if isinstance(value, float) else str(value))
    return element
