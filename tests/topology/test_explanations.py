"""How an error is worded, by where it arose."""

import pytest

import hws
from hws.cli import main
from hws.io.csv.reader import CsvReader
from hws.testing import run_filter, run_topology

NOTE = "it may be a fault of hws"


def message_of_copy(tmp_path):
    (tmp_path / "in.csv").write_text("n\n1\n")
    job = hws.Topology()
    job.read(tmp_path / "in.csv").write(tmp_path / "out.csv")
    with pytest.raises((hws.TopologyError, hws.JobError)) as raised:
        run_topology(job)
    return str(raised.value)


def library_function(statement):
    """Raises as code that is installed beside pytest would."""
    names = {"hws": hws}
    exec(compile(f"def function(*_):\n {statement}", pytest.__file__, "exec"), names)
    return names["function"]


@pytest.mark.parametrize("method", ["describe", "read"])
@pytest.mark.parametrize("error", ["TypeError('no len')", "ValueError()", "OSError()", "KeyError(3)", "AssertionError"])
def test_an_unforeseen_error_names_its_class_and_where_hws_was(tmp_path, monkeypatch, method, error):
    monkeypatch.setattr(CsvReader, method, library_function(f"raise {error}"))
    message = message_of_copy(tmp_path)
    assert "in.csv" in message or "test_explanations.py:" in message
    assert error.partition("(")[0] in message and not message.splitlines()[0].endswith(": ")
    if error not in ("OSError()", "ValueError()"):
        assert "() at hws/io/" in message and NOTE in message


@pytest.mark.parametrize(("cause", "shown"), [("OSError()", "OSError"), ("OSError('no route')", "OSError: no route")])
def test_a_message_never_ends_in_an_empty_cause(tmp_path, monkeypatch, cause, shown):
    statement = f"try: raise {cause}\n except OSError as error: raise hws.InputError(f'in.csv: {{error.strerror}}')"
    monkeypatch.setattr(CsvReader, "describe", library_function(statement))
    assert message_of_copy(tmp_path).endswith(f"in.csv: {shown}")


@pytest.mark.parametrize(
    "fails", [lambda self: len(1), lambda self: self.send_batch(1), lambda self: self.send(1, "x")]
)
def test_a_users_mistake_is_not_put_down_to_hws(fails):
    class Fails(hws.Filter):
        def process(self, port, record):
            fails(self)

    with pytest.raises(hws.JobError, match=r"test_explanations\.py") as raised:
        run_filter(Fails, [1])
    assert NOTE not in str(raised.value)


def test_nor_is_a_built_in_function_that_the_user_chose():
    with pytest.raises(hws.JobError, match="invalid literal") as raised:
        run_filter("hws.filters:Apply", ["one"], {"function": int})
    assert NOTE not in str(raised.value)


def test_a_command_words_its_own_faults_too(tmp_path, capsys):
    (tmp_path / "topology.json").write_text('{"version": 1}')
    assert main(["ctl", str(tmp_path), "status"]) == 1
    message = capsys.readouterr().err
    assert message.startswith("hws ctl: KeyError: 'nodes'") and NOTE in message


@pytest.mark.parametrize("count", [1, 2000])
def test_values_that_cannot_be_ranked(count):
    with pytest.raises(hws.JobError, match=r"the records cannot be ranked: .*'str'"):
        run_filter("hws.filters:TopK", [*range(count), "a"], {"k": 1})
