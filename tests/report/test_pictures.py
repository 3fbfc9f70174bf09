import shutil
from xml.etree import ElementTree

import pytest
from launching import ROOT

from hws.report import drawing
from hws.report.drawing import to_mermaid
from hws.report.findings import routes_into
from hws.report.page import render
from hws.report.picture import Edge, Group, Node, Picture, part_name
from hws.report.run import read_run
from hws.report.wording import printable

ODD = '"]; <b>x</b> & `y` \\N \x1b'


def texts(drawn):
    return [element.text for element in ElementTree.fromstring(drawn).iterfind(".//{*}text")]


def picture_with(text):
    """It shows the text four times: as a title, and in the notes of a node, an edge and a group."""
    nodes = {"end": Node("file", text, []), text: Node("filter", "plain", [text])}
    return Picture(text, nodes, [Edge("end", text, [text])], [Group("frame", [text], [text])])


def numbered(count, pairs):
    nodes = {str(number): Node("filter", f"f{number}", []) for number in range(count)}
    return Picture("large", nodes, [Edge(str(source), str(target)) for source, target in pairs])


@pytest.fixture
def stored_run(tmp_path):
    return read_run(shutil.copytree(ROOT / "tests/stored/v1/run", tmp_path / "run"))


@pytest.mark.parametrize("text", [ODD, r"\G\E\T\H\L\n\l\\N" + "\\", "&lt; &#65; &amp;amp; ]]> -->", "é日本😀\0\ud800'"])
def test_names_stay_text_in_svg(text):
    drawn = drawing.to_svg(picture_with(text))
    assert texts(drawn).count(printable(text)) == 4
    assert [title.text for title in ElementTree.fromstring(drawn).iterfind(".//{*}title")].count(printable(text)) == 2


@pytest.mark.parametrize("text", ["", "  "])
def test_blank_text_is_drawn_blank(text):
    assert [line for line in texts(drawing.to_svg(picture_with(text))) if line.strip()] == ["frame", "plain"]


def test_names_stay_text_in_mermaid():
    mermaid = to_mermaid(picture_with(ODD))
    assert mermaid.count('"') == 8
    assert not set("<&`\\\x1b") & set(mermaid.replace("<br>", ""))


def test_loops_and_parallel_edges_are_all_drawn():
    drawn = ElementTree.fromstring(drawing.to_svg(numbered(2, [(0, 1), (0, 1), (1, 1), (1, 0)])))
    assert len(drawn.findall(".//*[@class='edge']")) == 4


def test_a_thousand_filters_are_drawn_unless_their_streams_are_too_long():
    chain = [(number, number + 1) for number in range(999)]
    assert set(texts(drawing.to_svg(numbered(1000, chain)))) >= {f"f{number}" for number in range(1000)}
    with pytest.raises(drawing.DrawingError, match="1,000 boxes and 1,998 arrows are too many"):
        drawing.to_svg(numbered(1000, chain + [(0, number) for number in range(1, 1000)]))


def test_a_report_is_written_where_graphviz_cannot_load(stored_run, tmp_path, monkeypatch):
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('libX11.so.6: cannot open shared object file')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    page = render(stored_run)
    assert "libX11.so.6" in page and "install the system" in page and "The bottleneck is" in page


def test_a_run_of_version_1_has_its_parts_named(stored_run):
    page = render(stored_run)
    assert all(words in page for words in ("route: labeled", "encode: combine", "codec: lz4", "write lines"))
    assert any("labeled" in routes_into(stored_run, name) for name in stored_run.topology["filters"])


def test_a_users_class_is_not_taken_for_the_built_in_one_of_its_name():
    assert part_name("route", {"use": "mine:Broadcast"}) == "Broadcast"
