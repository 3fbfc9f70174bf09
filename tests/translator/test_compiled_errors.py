"""A compiled filter fails as the plain one does, and what cannot be compiled is refused in plain words."""

import datetime
import json
import re
import runpy
import textwrap

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hws
from hws.commands import check
from hws.testing import run_filter, run_topology

SOURCE = """\
import collections, heapq, math
import numpy as np
import hws

{decorator}
class Mine(hws.Filter):
    def start(self):
        self.bins, self.table, self.queue = np.zeros(4, "u1"), {{"a": 1}}, collections.deque()

    def half(self, value):
        return 1 // value

    def again(self, value):
        return self.again(value)

    def process(self, port, record):
{body}
"""
FIRST_LINE = 17


def write(folder, body, decorator="@hws.compiled"):
    (file := folder / "mine.py").write_text(SOURCE.format(decorator=decorator, body=textwrap.indent(body, " " * 8)))
    return file


def failure(file, records):
    with pytest.raises((hws.JobError, hws.TopologyError)) as caught:
        run_filter(runpy.run_path(str(file))["Mine"], records)
    return caught.value


@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [
        ("self.send(self.half(record))", 1, 0),
        ("self.bins[record] += 1", -4, 4),
        ("self.bins[0] = record", 255, 256 if np.__version__ >= "2" else "x"),
        ("self.send(self.table[record])", "a", "b"),
        ("self.send(int(record))", "1", "1.5"),
        ("self.send(record['x'] + 1)", {"x": 1}, {"x": None}),
        ("self.send(record['x'])", {"x": 1}, {"y": 1}),
        ("self.send(record.split()[1])", "a b", "a"),
        ("self.send(len(record.strip()))", "a", None),
        ("a, b = record", (1, 2), (1, 2, 3)),
        ("assert record, f'bad {record}'", 1, 0),
        ("if not record:\n    raise KeyError('no', record)", 1, 0),
        ("try:\n    1 / record\nexcept ArithmeticError:\n    raise", 1, 0),
        ("try:\n    self.half(record)\nexcept ArithmeticError as error:\n    raise KeyError(1) from error", 1, 0),
        ("try:\n    self.half(record)\nexcept ArithmeticError:\n    self.table['b']", 1, 0),
        ("self.queue.append(1)\nself.send(self.queue[record])", 0, 5),
        ("if not record:\n    self.send(self.absent)", 1, 0),
        ("if not record:\n    self.send(1, 'nowhere')", 1, 0),
    ],
)
def test_the_error_is_that_of_the_plain_filter(body, good, bad, tmp_path):
    plain, fast = (failure(write(tmp_path, body, line), [good, bad, good]) for line in ("", "@hws.compiled"))
    assert repr(fast.__cause__) == repr(plain.__cause__)
    assert repr(fast.__cause__.__cause__) == repr(plain.__cause__.__cause__)
    assert fast.record == plain.record == bad
    assert re.findall(r"mine.py\W+(?:line )?(\d+)", str(fast)) == re.findall(r"mine.py\W+(?:line )?(\d+)", str(plain))


@pytest.mark.parametrize(
    ("expression", "record"),
    [
        ("record * record", 2**32),
        ("record + 1", 2**63 - 1),
        ("record + 1", 2**70),
        ("1 << record", 10**15),
        ("record**record", 10**9),
        ("int(record)", "9" * 19),
        ("round(record)", 1e300),
        ("(record * record + 0.5) % 8", 2**40),
        ("record * 3", 2**64 - 1),
        ("list(enumerate('ab', record))", 2**63 - 1),
    ],
)
def test_an_integer_never_wraps_and_no_handler_hides_that(expression, record, tmp_path):
    error = failure(write(tmp_path, f"try:\n    self.send({expression})\nexcept Exception:\n    pass"), [record])
    assert f"mine.py:{FIRST_LINE + 1}: OverflowError" in str(error)
    assert error.record == record


@pytest.mark.parametrize(
    ("expression", "record", "reason"),
    [("record * 4", 2**62, "64 bits"), ("record ** 0.5", -1, "cannot hold"), ("self.bins[record]", None, "new axis")],
)
def test_a_limit_is_a_failure_of_its_record_which_no_handler_hides(expression, record, reason, tmp_path):
    file = write(tmp_path, f"try:\n    self.send({expression})\nexcept Exception:\n    pass")
    topology = hws.Topology("limits")
    topology.filter("f", runpy.run_path(str(file))["Mine"], on_failure="collect")
    outputs = run_topology(topology, inputs={"f": [1, record, 1]}, outputs=["f.out", "f.failures"]).outputs
    assert len(outputs["f.out"]) == 2
    assert [(it["record"], reason in it["error"]) for it in outputs["f.failures"]] == [(record, True)]


@pytest.mark.parametrize(
    ("body", "reason", "is_seen_early"),
    [
        ("self.send(vars())", "vars() does not compile here; do it in start(), or in a plain", True),
        ("with open('f') as file: pass", "`with` does not compile", True),
        ("self.again(record)", "calls itself", True),
        ("other = record; other['s'] = 1; self.send(record)", "make a new one", True),
        ("self.queue.append([record['s']])", "this changes or keeps a list that compiled code holds", False),
        ("heapq.heappush([record['s']], '')", "this changes or keeps a list that compiled code holds", False),
        ("self.queue.append(record); self.last = record", "this changes or keeps a dict", False),
        ("self.queue.append(self)", "this Mine is partly compiled", False),
        ("self.queue.append(self.table)", "append() does not compile for this dict", False),
        ("self.send(self.bins * 2)", "write a loop over the array's items", False),
    ],
)
def test_refusals(body, reason, is_seen_early, tmp_path):
    file, row = write(tmp_path, body), {"s": json.dumps(1), "at": datetime.datetime(2020, 1, 1)}
    message = str(failure(file, [row]))
    assert reason in message
    assert f"mine.py:{14 if 'again' in body else FIRST_LINE}: @hws.compiled cannot compile" in message
    assert len(message.splitlines()) < 6
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "rows.parquet")
    streams = f'{{ read = "{tmp_path}/rows.parquet", to = "f" }}, {{ from = "f", write = "{tmp_path}/out.txt" }}'
    (tmp_path / "job.toml").write_text(f'filters.f.use = "mine.py:Mine"\nstreams = [{streams}]')
    if is_seen_early:
        with pytest.raises(hws.TopologyError, match=re.escape(reason)):
            check.main([str(tmp_path / "job.toml")])
    else:
        assert check.main([str(tmp_path / "job.toml")]) == 0


def test_check_names_the_lines_that_the_interpreter_does(tmp_path, capsys):
    write(tmp_path, "self.send(record)\nself.send(collections.deque(record))")
    (tmp_path / "in.txt").write_text("a\n")
    streams = f'{{ read = "{tmp_path}/in.txt", to = "f" }}, {{ from = "f", write = "{tmp_path}/out.txt" }}'
    (tmp_path / "job.toml").write_text(f'filters.f.use = "mine.py:Mine"\nstreams = [{streams}]')
    assert check.main([str(tmp_path / "job.toml")]) == 0
    assert f"the interpreter does a part of mine.py:{FIRST_LINE + 1}\n" in capsys.readouterr().out


def test_a_huge_unsigned_number_is_not_taken_for_a_negative_one(tmp_path):
    use = runpy.run_path(str(write(tmp_path, "self.send((record, record > 5))")))["Mine"]
    assert run_filter(use, [hws.Batch(np.array([1, 2**64 - 1], "u8"))]) == [(1, False), (2**64 - 1, True)]


def test_the_decorator_says_where_it_goes():
    with pytest.raises(TypeError, match="has none"):
        hws.compiled(type("Source", (hws.Filter,), {}))
    with pytest.raises(TypeError, match="goes on the class"):

        class Mine(hws.Filter):
            @hws.compiled
            def process(self, port, record):
                pass
