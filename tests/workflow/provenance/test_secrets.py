"""Every secret here has DUMMY in it, and nothing that hws keeps or prints may."""

import ast
import json
import sqlite3
from contextlib import closing

import pytest
from launching import command, wait, wait_for

from hws.cli import main
from hws.messages import secrets
from hws.topology.params import fill, resolve
from hws.workflow.provenance.redaction import clean_source


def leaks(*folders):
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    assert files
    return [file.name for file in files if b"DUMMY" in file.read_bytes()]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://ann:p@ss@host/a.csv?sig=1", "https://host/a.csv"),
        ("s3://key:with/slash@bucket/part-?.csv", "s3://bucket/part-?.csv"),
        ("zip://a.csv::https://ann:pass@host/a.zip?k=1", "zip://a.csv::https://host/a.zip"),
        ("http://host:80/a@b.csv", "http://host:80/a@b.csv"),
        ("what?.csv", "what?.csv"),
    ],
)
def test_a_url_is_shown_without_credentials(url, shown):
    assert secrets.public_url(url) == shown


def test_common_values_garble_nothing():
    given = {"token_column": "a", "max_tokens": 100_123, "tokenizer": "whitespace", "column": "a", "n": 5}
    params = resolve(given, {}, {}, "t.toml")
    storage = {"anon": True, "retries": "${n}", "block_size": 5 << 20, "cache_type": "readahead"}
    fill({"storage": storage, "types": {"token": "string"}, "max_tokens": "${max_tokens}"}, params, "t.toml")
    text = "a True 5 100123 5242880 whitespace readahead string https://host/?id=3&author=ann"
    assert secrets.hide(text) == text
    assert secrets.shown(params, as_params=True) == given | {"token_column": secrets.HIDDEN}


@pytest.mark.parametrize("secret", ["q", "zq", "z9!", "admin", "password", "kept", "1000", 7, 123, 1024, 1.5])
@pytest.mark.parametrize(
    "declare",
    [
        lambda secret: {"db_password": secret},
        lambda secret: {"login": [{"apiToken": secret}]},
        lambda secret: {"storage": {"key": secret}},
        lambda secret: {"storage": {"headers": {"Authorization": f"Bearer {secret}"}}},
        lambda secret: {"path": f"ftp://ann:{secret}@host/file"},
        lambda secret: {"path": f"https://host/file?token={secret}"},
    ],
)
def test_a_declared_secret_is_hidden_however_short(declare, secret):
    secrets.note_within(declare(secret))
    for text in ("{}", "denied for '{}'.", "mysql -p{} x", "first\\n{}", "user_{}"):
        assert secrets.hide(secrets.hide(text.format(secret))) == text.format(secrets.HIDDEN)
    row = {"given": secret, "others": ["square", 77, None]}
    assert json.loads(secrets.hide_in_json(json.dumps(row))) == row | {"given": secrets.HIDDEN}


def test_a_program_s_folder_loses_a_short_secret_unless_the_file_is_its_result(flow):
    flow.define(
        """
        rows = workflow.relation("rows", rows=[{"pin": workflow.params["password"], "note": "see stdout.txt"}])
        rows.map(Program(["sh", "-c", "echo is $0", "{pin}"]), name="prints").save("out.jsonl")
        rows.map(Program(["sh", "-c", "echo is $0; (echo log; echo stdout.txt) >output.csv", "{pin}"]), name="gives")
        """,
        "params={'password': 0}",
    )
    flow.go(password=417)
    assert flow.rows() == [{"pin": 417, "note": "see stdout.txt"}]
    printed = {path.parent.parent.name: path.read_text() for path in flow.folder.glob("run/work/*/*/stdout.txt")}
    assert printed == {"prints": f"is {secrets.HIDDEN}\n", "gives": "is 417\n"}
    assert set(flow.sql("select json_extract(value, '$.pin') from tuples")) == {(secrets.HIDDEN,), (None,)}


def test_params_that_fill_a_secret_are_secrets():
    given = {"a": "DUMMY-default", "b": "${a}", "short": "xy", "user": "ann", "word": "DUMMY/pw", "host": "server"}
    params = resolve(given, {"a": "DUMMY-set"}, {}, "t.toml")
    fill({"path": "ftp://${user}:${word}@${host}/a", "storage": {"h": ["Bearer ${b}", "x${short}"]}}, params, "t.toml")
    assert secrets.shown(params, as_params=True) == dict.fromkeys(given, secrets.HIDDEN) | {"host": "server"}
    assert "DUMMY" not in secrets.hide("DUMMY-default DUMMY-set DUMMY%2Fpw")


def test_a_secret_is_found_quoted_and_cut_short():
    secret = "DUMMY'\"\\é-0123456789"
    secrets.note_within({"login": [{"PassWord": secret}], "pin_secret": 48213377})
    for text in (secret, repr(secret), json.dumps(secret), repr(secret.encode()), secret[:14]):
        assert "DUMMY" not in secrets.hide(text)
    assert secrets.hide("48213377 148213377 0.48213377") == f"{secrets.HIDDEN} 148213377 0.48213377"


def test_source_loses_its_secret_literals_and_stays_python():
    source = (
        'API_TOKEN = "DUMMY" "1"\n'
        'é = f(storage={"key": os.environ.get("NAME", "DUMMY2"), "anon": True}, password="DUMMY3", max_tokens=5)\n'
        'u = "https://ann:DUMMY4@host/a?signature=DUMMY5"\n'
    )
    clean = clean_source(source, {})
    assert ast.parse(clean)
    assert "DUMMY" not in clean
    assert all(kept in clean for kept in ('"NAME"', '"anon": True', "max_tokens=5", "https://host/a"))


def test_a_workflow_keeps_none_but_in_its_own_output(flow):
    flow.write("a.csv", "x\n1\n2\n")
    flow.write("show.sh", 'echo "$1"; echo "$1" >&2; SECRET="DUMMY-script"; test "$2" = 1')
    flow.define(
        """
        storage = {"secret": "DUMMY-literal", "headers": {"x": f"Bearer {workflow.params['key']}"}}
        rows = workflow.relation("a", path=f"file://{os.getcwd()}/a.csv", storage=storage)
        rows = rows.map(lambda row: row | {"t": workflow.params["Api_Token"], "u": "ftp://a:DUMMY-url@h/"}, name="add")
        shown = rows.map(Program(["sh", "show.sh", "{t} " + storage["secret"], "{x}"]), on_failure="collect")
        shown.save("out.jsonl", storage=storage)
        shown.failures.map(lambda row: int(row["t"]), on_failure="collect")
        @workflow.on("error")
        def refresh(activation):
            activation.set("Api_Token", "DUMMY-refreshed")
        """,
        "params={'key': 'DUMMY-default', 'Api_Token': '', 'n': 3}",
    )
    words = "--set", "key=DUMMY-key", "--set=Api_Token=DUMMY-token"
    said = [flow.go(*words), flow.run("check", "workflow.py", *words), flow.run("graph", "workflow.py", *words)]
    said += [flow.run("report", "run"), flow.run("provenance", "run", "prov")]
    said += [flow.run("provenance", "run", "crate", "-o", "crate")]
    assert flow.rows() == [{"x": 1, "t": "DUMMY-token", "u": "ftp://a:DUMMY-url@h/"}]
    assert not [done.args for done in said if "DUMMY" in done.stdout + done.stderr]
    assert not leaks(flow.folder / "run", flow.folder / "crate", flow.folder / ".hws")
    assert "out.jsonl is not in the crate: it holds a secret" in said[-1].stderr
    assert flow.lines("crate/inputs/a.csv") == flow.lines("a.csv")
    assert flow.sql("select json_extract(params, '$.n') from run") == [(3,)]
    assert flow.sql("select distinct json_valid(value) from tuples") == [(1,)]


def test_a_batch_script_with_a_secret_is_private(flow):
    flow.write("t.toml", 'params = { token = "" }\nstreams = [{ read = "a.txt", write = "b.txt" }]')
    script = flow.write("job.sh", "")
    script.chmod(0o644)
    words = command("slurm", "t.toml", "--nodes=1", token="DUMMY")
    assert wait(flow.start_words(["sh", "-c", '"$@" >job.sh', "sh", *words])).returncode == 0
    assert "DUMMY" in script.read_text() and script.stat().st_mode & 0o777 == 0o600


def test_a_failed_topology_keeps_none(flow):
    flow.write("a.csv", "x\n1\n")
    flow.write(
        "mine.py",
        "import hws\n"
        "class Fail(hws.Filter):\n"
        "    def __init__(self, login): self.login = login\n"
        "    def process(self, port, record):\n"
        "        self.log.warning('as %s', self.login)\n"
        "        raise ValueError(self.login)\n",
    )
    flow.write(
        "t.toml",
        'params = { word = "DUMMY-default" }\n'
        'filters.f = { use = "mine.py:Fail", params = { login = { user = "ann", PASSWORD = "${word}" } } }\n'
        'streams = [{ read = "a.csv", to = "f" }]\n',
    )
    stderr = flow.run("t.toml", "--set", "word=DUMMY-set", "--run-dir", "run", ranks=2, status=1).stderr
    assert stderr.count("{'user': 'ann', 'PASSWORD': '(not kept)'}") == 2
    assert not leaks(flow.folder / "run")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.toml", 'streams = [{ read = { path = "a.csv", storage = "DUMMY-text" }, write = 3 }]'),
        ("t.toml", 'streams = [{ read = { path = "a.csv", storage = { key = "DUMMY-syntax" ] }]'),
        ("t.toml", 'params = { tokn = 1 }\nstreams = [{ read = "a.csv", write = "b.csv" }]'),
        ("w.py", 'absent(storage={"key": "DUMMY-line"})'),
        ("w.py", 'f(password="DUMMY-syntax" 3)'),
    ],
)
def test_a_refusal_shows_none(flow, capsys, name, text):
    flow.write(name, text)
    words = ["token=DUMMY-stray"] * ("tokn" in text)
    assert main(["check", str(flow.folder / name), *words]) == 2
    assert "DUMMY" not in capsys.readouterr().err


def test_exports_of_an_older_record_have_none(flow):
    flow.define("workflow.sweep('s', n=[1])")
    flow.go()
    with closing(sqlite3.connect(flow.folder / "run/provenance.sqlite")) as connection:
        connection.executescript("""
            drop table redacted;
            update run set params = '{"token": "DUMMY-old"}', source = 'f(storage={"key": "DUMMY-source"})',
                environment = json_set(environment, '$.arguments', json_array('--set', 'token=DUMMY-old'));
            update tuples set value = '{"n": "DUMMY-old"}';
        """)
    assert main(["provenance", str(flow.folder / "run"), "crate", "-o", str(flow.folder / "crate")]) == 0
    assert not leaks(flow.folder / "crate")


def test_a_fragment_added_to_a_running_job_shows_none(flow):
    flow.write(
        "mine.py",
        "import hws\n"
        "class Idle(hws.Filter):\n"
        "    def __init__(self, password='', fail=False):\n"
        "        assert not fail, password\n"
        "    def generate(self):\n"
        "        while True:\n"
        "            yield hws.Wait(0.05)\n",
    )
    flow.write("t.toml", 'filters.a.use = "mine.py:Idle"')
    flow.write(
        "more.toml",
        'params = { word = "", fail = false }\n'
        'filters.b = { use = "mine.py:Idle", params = { password = "${word}", fail = "${fail}" } }\n',
    )
    process = flow.start("t.toml", "--run-dir", "run")
    try:
        wait_for((flow.folder / "run/counters.json").exists)
        add = "ctl", "run", "add", "more.toml", "--set", "word=DUMMY-added"
        assert f"AssertionError: {secrets.HIDDEN}" in flow.run(*add, "--set", "fail=true", status=2).stderr
        flow.run(*add)
    finally:
        process.terminate()
        wait(process)
    assert "b" in json.loads((flow.folder / "run/topology.json").read_text())["filters"]
    assert not leaks(flow.folder / "run")
