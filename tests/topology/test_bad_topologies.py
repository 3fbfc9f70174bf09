"""Each fault is one message that names the file and the key, with status 2 and before any work."""

import pytest

import hws
from hws.testing import run_topology

FILTERS = """
import hws

class Split(hws.Filter):
    outputs = ("out", "rejects")

    def __init__(self, lowercase=False, shortest=1):
        if shortest < 1:
            raise ValueError("shortest must be 1 or more")

    def start(self):
        open("work was done", "w").close()

    def process(self, port, record):
        self.send(record)

class Join(hws.Filter):
    inputs = ("left",)

    def __init__(self, how):
        pass

    def process(self, port, record):
        self.send(record)
"""
GOOD = """
name = "good"
[params]
input = "in.txt"
shortest = 1
[filters.split]
use = "filters.py:Split"
params = { shortest = "${shortest}" }
[filters.join]
use = "filters.py:Join"
params = { how = "inner" }
[[streams]]
read = { path = "${input}" }
to = "split"
[[streams]]
from = "split"
to = "join.left"
[[streams]]
from = "join"
write = { path = "out.txt" }
"""
LINK = 'to = "join.left"'


@pytest.fixture
def folder(job, monkeypatch):
    job.write("filters.py", FILTERS)
    job.write("in.txt", "a\n")
    job.write("broken.py", "import hws\nimport no_such_module\n")
    monkeypatch.chdir(job.folder)
    return job


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name =", "nmae =", 'nmae: unknown key "nmae"; did you mean "name"?'),
        ("[filters.join]", "[filters.join]\ninstnces = 2", 'filters.join.instnces: unknown key "instnces"; did you'),
        ("[filters.join]", "[filters.join]\ninstances = 0", "filters.join.instances: must be a number from 1"),
        ("[filters.join]", "[filters.join]\ninstances = true", "filters.join.instances: must be"),
        ("[filters.join]", '[filters.join]\ninstances = "all"', 'streams[1]: "route" is missing'),
        ("[filters.join]", '[filters.join]\nbeside = "join"', "filters.join.beside: goes in a circle"),
        (
            "[filters.join]",
            "[filters.join",
            "not valid TOML: Expected ']' at the end of a table declaration (at line 9",
        ),
        ('to = "split"', 'to = "spilt"', 'streams[0].to: unknown filter "spilt"; did you mean "split"?'),
        ("join.left", "join.lfet", 'streams[1].to: "join" has no input port "lfet"; did you mean "left"?'),
        ('from = "split"', 'from = "split.reject"', 'no output port "reject"; did you mean "rejects"?'),
        (LINK, 'write = "other.txt"', 'filters.join: no stream feeds the input port "left"'),
        (LINK, "", 'streams[1]: a stream has exactly one of "to" and "write"'),
        (LINK, f'{LINK}\nafter = "lef"', 'streams[1].after: "join" has no input port "lef"; did you mean "left"?'),
        (LINK, f'{LINK}\nafter = "left"', "streams[1].after: a port would wait for itself"),
        (LINK, f'{LINK}\nroute = "labelled"', 'streams[1].route: unknown route "labelled"; did you mean "labeled"?'),
        (LINK, f'{LINK}\nroute = "broadcast"\nkey = 0', 'streams[1].key: a key needs route = "labeled"'),
        (LINK, f'{LINK}\ntransport = "smh"', 'streams[1].transport: unknown transport "smh"; did you mean "shm"?'),
        (LINK, f'{LINK}\ncodecs = ["lz5"]', 'streams[1].codecs[0]: unknown codec "lz5"; did you mean "lz4"?'),
        (LINK, f'{LINK}\nencoders = ["filters.py:Split"]', "is not a subclass of hws.Encoder"),
        (LINK, f'{LINK}\nroute = "labeled"\nencoders = ["group"]', "encoders[0]: Group puts several keys in one"),
        ("${input}", "${inptu}", 'streams[0].read.path: unknown param "inptu"; did you mean "input"?'),
        ('"in.txt"', '"${input}"', "params: these are defined by each other: input"),
        ("filters.py:Join", "filter.py:Join", 'did you mean "filters.py"?'),
        ("filters.py:Join", "filters.py:Joint", 'filters.join.use: filters.py has no "Joint"; did you mean "Join"?'),
        ("filters.py:Join", "nowhere.at_all:Join", 'filters.join.use: there is no module "nowhere.at_all"'),
        ("filters.py:Join", "broken.py:Join", "broken.py:2: import no_such_module"),
        ("{ shortest =", "{ shortets =", 'params.shortets: Split takes no "shortets"; did you mean "shortest"?'),
        ('how = "inner"', "", 'filters.join.params: Join needs "how"'),
        ("shortest = 1", "shortest = 0", "filters.split.params: ValueError: shortest must be 1 or more"),
        ('"in.txt"', '"missing.txt"', "missing.txt"),
        ('"in.txt"', '"*.log"', "*.log"),
        ('"out.txt"', '"./in.txt"', 'streams[2].write: the output "./in.txt" is also an input (streams[0].read)'),
        ('"out.txt"', '"job.toml"', "is also the topology itself"),
        (LINK, f'{LINK}\n[[streams]]\nfrom = "split"\nwrite = "x/../out.txt"', "also written by streams[2].write"),
    ],
)
def test_a_fault_is_named(folder, old, new, message):
    assert old in GOOD
    folder.write("job.toml", GOOD.replace(old, new, 1))
    with pytest.raises(hws.TopologyError) as caught:
        run_topology("job.toml", ranks=2)
    assert str(caught.value).startswith("job.toml: ") and message in str(caught.value)
    assert not (folder.folder / "work was done").exists()


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["jbo.toml"], 'jbo.toml: there is no such file; did you mean "job.toml"?'),
        (["job.toml", "--set", "inptu=x"], 'unknown param "inptu"; did you mean "input"?'),
        (["job.toml", "--set", "shortest=1.5"], '"1.5" is not of type int'),
        (["job.toml", "--set", "shortest=0"], "shortest must be 1 or more"),
        (["job.toml", "--set", "input=missing.txt"], "missing.txt"),
        (["job.toml", "--sett"], "unrecognized arguments: --sett"),
    ],
)
def test_the_message_is_printed_once(folder, arguments, message, ranks):
    folder.write("job.toml", GOOD)
    errors = folder.run(*arguments, ranks=ranks, status=2).stderr
    assert errors.count("hws: ") == 1 and message in errors and "Traceback" not in errors
    assert not (folder.folder / "work was done").exists()


@pytest.mark.parametrize("text", ["\ufeff" + GOOD, GOOD.replace("\n", "\r\n")], ids=["bom", "crlf"])
def test_a_topology_as_windows_saves_it(folder, text):
    (folder.folder / "job.toml").write_bytes(text.encode())
    run_topology("job.toml")
    assert folder.lines("out.txt") == ["a"]


class Undeclared(hws.Filter):
    def process(self, port, record):
        if port in ("train", "side1"):
            self.send(record, port="rejects")
        else:
            self.send(record)


@pytest.mark.parametrize(
    ("into", "out_of", "meant"),
    [("trian", "out", "train"), ("in", "ouy", "out"), ("in", "reject", "rejects"), ("side2", "out", None)],
)
def test_a_misspelt_port_is_caught_with_no_declaration(into, out_of, meant):
    topology = hws.Topology("ports")
    topology.filter("f", Undeclared)
    ports = {"inputs": {f"f.{into}": [1]}, "outputs": [f"f.{out_of}"]}
    if meant is None:
        assert run_topology(topology, **ports).outputs == {"f.out": [1]}
        return
    with pytest.raises(hws.TopologyError, match=f'did you mean "{meant}"'):
        run_topology(topology, **ports)


def test_params_take_their_defaults_types_and_users_text_stays_text():
    class Shows(hws.Filter):
        def __init__(self, **params):
            self.params = params

        def start(self):
            self.send(self.params)

    defaults = {"path": "${name}/$${x}", "name": "a", "rate": 0.5, "deep": False, "sizes": [1], "zip": "1"}
    topology = hws.Topology("params", defaults)
    topology.filter("shows", Shows, params={name: f"${{{name}}}" for name in defaults})
    overrides = {"name": "${rate}", "rate": "2", "deep": "True", "sizes": "[2, 3]", "zip": "007"}
    (shown,) = run_topology(topology, overrides, outputs=["shows"]).outputs["shows"]
    assert shown == {
        "path": "${rate}/${x}",
        "name": "${rate}",
        "rate": 2.0,
        "deep": True,
        "sizes": [2, 3],
        "zip": "007",
    }
    assert type(shown["rate"]) is float
