"""The report, in headless Chromium."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from launching import ROOT, Job, start, wait

from hws.cli import main
from hws.report import page as charts

HOSTILE = """</title></svg></pre><script>document.title = 1</script><img src=x.png onerror="x"> {{ 7*7 }} &lt;"""
FILTERS = """
    import time
    import hws

    class Count(hws.Filter):
        def generate(self):
            for number in range(300):
                yield number, "the same words " * 20

    class Slow(hws.Filter):
        def __init__(self, complaint):
            self.complaint = complaint

        def process(self, port, record):
            ponder()
            if self.complaint and record[0] == 200:
                raise ValueError(self.complaint)
            self.send(record[0])

    def ponder():
        time.sleep(0.002)
"""
TOPOLOGY = f"""
    name = '{HOSTILE}'
    params = {{ complaint = "", instances = 1 }}
    filters.count.use = "filters.py:Count"
    filters.slow = {{ use = "filters.py:Slow", instances = "${{instances}}", params.complaint = "${{complaint}}" }}
    streams = [
        {{ from = "count", to = "slow.<b>", route = "round-robin", codecs = ["zstd"] }},
        {{ from = "slow", write = "<b>out.txt" }},
    ]
"""


def run(folder, **options):
    job = Job(folder)
    job.write("filters.py", FILTERS)
    job.run(job.write("t.toml", TOPOLOGY), "--run-dir", "run", *options.pop("flags", ()), **options)
    return folder / "run"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run(tmp_path_factory.mktemp("finished"), ranks=2, flags=["--profile"])


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def test_a_run_on_two_ranks(finished, report, browser):
    page = report(finished)
    assert browser.title == f"{HOSTILE}: hws report"
    assert HOSTILE in page["header"] and "2 ranks" in page["header"]
    assert "The bottleneck is “slow”." in page["findings"]
    assert all(words in page["graph"] for words in ("to port <b>", "<b>out.txt", "300 records", "codec: zstd"))
    assert all(words in page["filters"] for words in ("working", "waiting for input", "blocked on output"))
    stream = json.loads((finished / "counters.json").read_text())["streams"]["count.out -> slow.<b>"]
    assert f"{stream['bytes_before_codecs'] / stream['bytes_after_codecs']:.2f}×" in page["streams"]
    assert re.search(r"ponder\s+filters.py:\d+\s+300\s", page["profiles"])
    assert page["ranks"].count("MiB") == 2
    drawn = browser.find_elements("css selector", "[aria-label='work over time'] path")
    assert max(path.rect["width"] for path in drawn) > 0


def test_a_failed_run(tmp_path, report):
    run_dir = run(tmp_path, ranks=2, status=1, complaint=HOSTILE)
    page = report(run_dir)
    assert "failed" in page["header"] and HOSTILE in page["failure"] and "slow" in page["filters"]

    (run_dir / "counters.json").unlink()
    page = report(run_dir)
    assert set(page) == {"header", "failure", "graph"} and "no counters" in page["failure"]

    (run_dir / "topology.json").unlink()
    assert HOSTILE in report(run_dir)["failure"]


def bounds(group):
    points = re.findall(r"(-?[\d.]+),(-?[\d.]+)", group.find("{*}path").get("d"))
    xs, ys = [float(x) for x, _ in points], [float(y) for _, y in points]
    return min(xs), min(ys), max(xs), max(ys)


def is_inside(box, frame):
    return frame[0] < box[0] and frame[1] < box[1] and box[2] < frame[2] and box[3] < frame[3]


def test_a_workflow_with_failures(job, report):
    workflow = f"""
        from hws.workflow import Workflow

        HOSTILE = {HOSTILE!r}

        def invert(row):
            if row["n"] == 2:
                raise ValueError(HOSTILE)
            return row

        def keep(row):
            return True

        workflow = Workflow("sweep")
        inverted = workflow.sweep(HOSTILE, n=[1, 2, 3], note=[HOSTILE]).map(invert, on_failure="collect")
        inverted.filter(keep).save("out.csv")
    """
    done = job.run(job.write("w.py", workflow), "--run-dir", "run")
    assert "activations: 5 run, 0 reused, 1 failed" in done.stderr
    text = report(job.folder / "run")["workflow"]
    assert re.search(r"invert\t3\t0\t1\t3\t2\t", text)
    assert text.partition("Failures")[2].count(HOSTILE) == 2

    fragments = json.loads((job.folder / "run/topology.json").read_text())["workflow"]["fragments"]
    drawn = ElementTree.fromstring(job.run("graph", "w.py").stdout)
    activities = {node.findtext("{*}title"): bounds(node) for node in drawn.iterfind(".//*[@class='node activity']")}
    frames = [bounds(frame) for frame in drawn.iterfind(".//*[@class='cluster']")]
    framed = [[name for name, box in activities.items() if is_inside(box, frame)] for frame in frames]
    assert framed == [one["activities"] for one in fragments]
    assert all(reason in text for fragment in fragments for reason in fragment["reasons"])


def test_a_running_job_with_silent_ranks_and_a_changed_graph(copy, report):
    counters = json.loads((copy / "counters.json").read_text())
    counters |= {"status": "running", "input_done": 0.5, "ranks": counters["ranks"][:1]}
    del counters["ranks"][0]["timeline"]
    counters["filters"] |= {HOSTILE: counters["filters"]["slow"], "slow": []}
    (copy / "counters.json").write_text(json.dumps(counters))
    page = report(copy)
    assert "unfinished" in page["header"] and "1 of 2 ranks reported" in page["failure"]
    assert f"{HOSTILE} (removed)" in page["filters"] and HOSTILE in page["findings"]


def test_thousands_of_ranks_make_a_small_page(copy):
    counters = json.loads((copy / "counters.json").read_text())
    counters["ranks"] = [{**counters["ranks"][1], "rank": rank} for rank in range(2048)]
    counters["filters"]["slow"] = [{**counters["filters"]["slow"][0], "instance": n, "rank": n} for n in range(2048)]
    (copy / "counters.json").write_text(json.dumps(counters))
    assert main(["report", str(copy), "-o", str(copy / "big.html")]) == 0
    page = (copy / "big.html").read_text()
    assert page.count('class="rank"') == charts.MAX_ROWS and "2016–2047" in page
    assert len(page) < 1 << 20


def test_the_timeline_shares_intervals_out_among_its_steps():
    timeline = [
        {"seconds": 2.5, "memory_bytes": 5, "working": {"a": 2.5}},
        {"seconds": 100, "memory_bytes": 10, "working": {}},
    ]
    rank = {"rank": 0, "host": "h", "cpu_seconds": 1, "peak_memory_bytes": 10, "timeline": timeline}
    (row,) = charts.rank_rows({"seconds": 100, "ranks": [rank]}, {"a": charts.OTHER_COLOUR})
    assert row.work == {charts.OTHER_COLOUR: "M0 100h10V0h-10zM10 100h10V0h-10zM20 100h10V50h-10z"}
    assert row.memory == "M0 100V50L25 50L1000 0V100z"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("counters.json", '{"version": 1, ', "counters.json: the file is damaged"),
        ("topology.json", '{"version": 2}', "topology.json: this hws reads only version 1"),
        ("profiles/slow.prof", "", "slow.prof: cannot read this profile"),
    ],
)
def test_a_damaged_file_is_named(copy, capsys, name, content, words):
    (copy / name).write_text(content)
    assert main(["report", str(copy)]) == 2
    assert words in capsys.readouterr().err


def test_a_wrong_folder_is_explained(copy, capsys):
    assert main(["report", str(copy / "nowhere")]) == main(["report", str(copy.parent)]) == 2
    complaints = capsys.readouterr().err
    assert "no such folder" in complaints and f"the latest run in it is {copy}" in complaints


def test_the_manuals_commands_run(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/reference/observing.md").read_text(), re.DOTALL)
    done = wait(start(["sh", "-ec", "".join(blocks)], tmp_path))
    assert done.returncode == 0, done.stderr
    for name in ("graph.svg", "run/report.html", "topology.schema.json"):
        assert (tmp_path / "counting" / name).stat().st_size
