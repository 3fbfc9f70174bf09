import pytest
from launching import EXAMPLES

from hws.cli import main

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
    assert "Relay" not in drawn and "paired" not in drawn.lower()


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


def test_it_needs_no_graphviz_on_the_path_and_says_nothing(job, monkeypatch, capfd):
    monkeypatch.setenv("PATH", str(job.folder))
    assert main(["graph", str(job.write("t.toml", STACKED))]) == 0
    out, err = capfd.readouterr()
    assert "SumByKey" in out and not err
