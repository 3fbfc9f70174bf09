import itertools
import random
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from launching import EXAMPLES

from hws.cli import main
from hws.report import picture
from hws.report.layout import lay_out
from hws.report.notations import to_dot, to_mermaid
from hws.report.svg import to_svg

STACKED = """
[filters.top]
use = "hws.filters:TopK"
params = { k = 1 }
instances = "25%"
partial = true
[filters.sum]
use = "hws.filters:SumByKey"
instances = 3
carries = { out = "total" }
[[streams]]
read = "not/there/yet.csv"
to = "sum"
route = "labeled"
key = "town"
encoders = ["combine"]
codecs = ["zstd"]
decoders = ["enumerate"]
transport = "tcp"
[[streams]]
subscribe = "total"
to = "top"
route = "demand"
[[streams]]
from = "top"
write = "best.parquet"
"""
ODD = '"]; <b>x</b> & `y` \\N \x1b'


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@pytest.mark.parametrize("extension", ["svg", "dot", "mmd", "md"])
def test_every_notation_has_the_counts_routes_and_parts(job, extension):
    out = job.folder / "new" / f"graph.{extension}"
    assert main(["graph", str(job.write("t.toml", STACKED)), "-o", str(out)]) == 0
    drawn = out.read_text()
    assert drawn.startswith({"svg": "<svg", "dot": "digraph", "mmd": "flowchart", "md": "```mermaid\n"}[extension])
    for words in [
        "yet.csv",
        "read csv",
        "SumByKey",
        "3 instances",
        "on 25",
        "route: labeled by",
        "town",
        "encode: combine",
        "codec: zstd",
        "over tcp",
        "decode: enumerate",
        "route: demand",
        "subscribes to",
        "best.parquet",
        "write parquet",
    ]:
        assert words in drawn
    assert "Relay" not in drawn and "Paired" not in drawn


def test_a_cycle_goes_to_standard_output(capsys):
    assert main(["graph", str(EXAMPLES / "kmeans/topology.toml"), "--format", "mermaid"]) == 0
    arrows = [line.split()[1][:3] for line in capsys.readouterr().out.splitlines() if "->" in line]
    assert sorted(arrows) == ["-->", "-->", "-->", "-.-"]


def test_wrong_calls(job, capsys):
    file = str(job.write("t.toml", STACKED))
    assert main(["graph", file, "-o", str(job.folder / "graph.png")]) == 2
    assert "end the name in .svg" in capsys.readouterr().err
    assert main(["graph", file, "-o", f"{file}/graph.svg"]) == 2
    assert "cannot write" in capsys.readouterr().err


def odd_picture():
    nodes = {"end": picture.Node("file", ODD, []), ODD: picture.Node("filter", "plain", [ODD])}
    return picture.Picture(ODD, nodes, [picture.Edge("end", ODD, [ODD])], [picture.Group(ODD, [], [ODD])])


def test_names_stay_text_in_svg_and_mermaid():
    assert texts(to_svg(odd_picture())).count(ODD.replace("\x1b", "\\x1b")) == 4
    mermaid = to_mermaid(odd_picture())
    assert mermaid.count('"') == 8
    assert not set("<&`\\\x1b") & set(mermaid.replace("<br>", ""))


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_reads_names_as_text():
    drawn = subprocess.run(
        ["dot", "-Tsvg"], input=to_dot(odd_picture()), capture_output=True, text=True, check=True, timeout=60
    )
    assert texts(drawn.stdout).count(ODD.replace("\x1b", "\\x1b")) == 4


@pytest.mark.parametrize("seed", range(40))
def test_no_boxes_overlap_and_every_edge_joins_its_ends(seed):
    chance = random.Random(seed)
    nodes = {str(index): (chance.uniform(50, 200), chance.uniform(30, 90)) for index in range(chance.randint(1, 12))}
    edges = [(*chance.choices(list(nodes), k=2), (chance.uniform(0, 150), 20)) for _ in range(chance.randint(0, 20))]
    layout = lay_out(nodes, edges)
    boxes = {*layout.nodes.values(), *(box for way in layout.ways for box in way.boxes)}
    for one, other in itertools.combinations(boxes, 2):
        apart = abs(one.x - other.x) - (one.width + other.width) / 2, abs(one.y - other.y) - one.reach - other.reach
        assert max(apart) > -1e-6
    for box in boxes:
        assert -1e-6 <= box.x - box.width / 2 <= box.x + box.width / 2 <= layout.width + 1e-6
        assert -1e-6 <= box.y - box.height / 2 <= box.y + box.height / 2 <= layout.height + 1e-6
    for (source, target, _), way in zip(edges, layout.ways, strict=True):
        assert all(upper.y < lower.y for upper, lower in itertools.pairwise(way.boxes))
        ends = [layout.nodes[source], way.label if source == target else layout.nodes[target]]
        assert [way.boxes[0], way.boxes[-1]] == (ends[::-1] if way.upward else ends)
