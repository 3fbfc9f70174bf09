"""A picture as SVG, laid out and drawn by the Graphviz in pygraphviz's wheel.

Graphviz runs in a process of its own. It cannot be interrupted within this one, and its font library writes
warnings about the system's settings straight to standard error.
"""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from hws.errors import TopologyError
from hws.report.notations import node_ids, to_dot
from hws.report.picture import Picture
from hws.report.wording import printable

_SCRIPT = Path(__file__).with_name("run_graphviz.py")
#: Limits on `_layout_size`. Above the first, Graphviz draws straight lines and tries less to untangle them.
_LARGE_SIZE, _MAX_SIZE = 500, 12_000
_QUICK_LAYOUT = ["-Gnslimit=1", "-Gmclimit=0.1", "-Gsplines=line"]
_TIMEOUT_SECONDS = 60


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
    titles = {node_id: picture.nodes[name].title for name, node_id in node_ids(picture).items()}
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
