"""What is one object in Python is one in compiled code, and a statement's parts happen in Python's order."""

import linecache
import runpy
import signal
import textwrap
import warnings

import numpy as np
import pytest

import hws
from hws.testing import run_filter, run_topology
from hws.translator import machine, memory

SOURCE = """\
import collections, dataclasses, enum, functools, itertools, json, logging, math, sys, typing
import numpy as np
import hws

class State(enum.Enum):
    IDLE, BUSY = 1, 2

Many = enum.Enum("Many", [f"M{{number}}" for number in range(40)])
UNSET = object()

@dataclasses.dataclass
class Stats:
    total: int = 0
    seen: list = dataclasses.field(default_factory=list)

class Vector(typing.NamedTuple):
    x: int
    y: int

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

Pair, Other = collections.namedtuple("Pair", "a b"), collections.namedtuple("Pair", "c d")

class Options:
    def __init__(self):
        self.given = {{"calls": 0}}

    def __getattr__(self, name):
        return self.given[name] if name == 'calls' else object.__getattribute__(self, name)

class Length:
    def __get__(self, owner, cls):
        return len(owner.rows)

class Counter:
    def count(self):
        global CALLS
        CALLS += 1

CALLS = 0

def twice(items):
    return [sum(items), sum(items)]

def scaled(x, factor=1, shift=0):
    return x * factor + shift

def after(row, change):
    change()
    return len(row)

class Mine(hws.Filter):
    shared, length = 0, Length()

    def start(self):
        self.state, self.many, self.last, self.stats = State.IDLE, Many.M1, UNSET, Stats()
        self.rows, self.best, self.table, self.options, self.all = [], None, {{"x": 0}}, {{"factor": 2}}, [self.stats]
        self.counts, self.numbers, self.recent = np.zeros(2, np.int64), iter(range(99)), collections.deque()
        self.settings, self.counters = Options(), [Counter()]

    @property
    def size(self):
        return len(self.rows)

    @functools.cached_property
    def first_size(self):
        return len(self.rows)

    def on_input_halt(self, port):
        {between}

    def process(self, port, row):
{body}
"""


@pytest.fixture(autouse=True)
def _unoptimised(monkeypatch):
    monkeypatch.setattr(machine, "OPTIMISES", False)


def load(folder, body, between="pass"):
    (file := folder / "mine.py").write_text(SOURCE.format(body=textwrap.indent(body, " " * 8), between=between))
    return runpy.run_path(str(file))["Mine"]


def run(cls):
    return run_filter(cls, {port: [{"x": x, "y": 1} for x in (0, 5, 0, 7)] for port in ("first", "second")})


SAME = {
    "enum": """
if self.state is State.IDLE and row["x"]: self.state = State.BUSY
elif self.state is not State.IDLE: self.state = State.IDLE
self.table[self.state] = self.table.get(self.state, 0) + 1
self.send((self.state.name, self.state == State.BUSY, self.table[self.state], self.many is Many.M1))
self.many = Many.M2 if row["x"] else Many.M1""",
    "sentinel": "self.send((self.last is UNSET, self.table.get(1, UNSET) is UNSET))\nself.last = row['x'] or UNSET",
    "one record in two places": (
        "self.rows.append(row)\nif row['x']: self.best = row\nself.send((self.best is row, len(self.rows[-1])))",
        "self.best['mark'] = self.rows[0] is not self.rows[2]; self.send(self.rows)",
    ),
    "a kept record is a table too": (
        "self.table['x'] += 1\nself.send(self.best and self.best['x'])\nif port == 'first': self.best = dict(x=0)",
        "self.best = self.table",
    ),
    "pop within a statement": """
row["x"] += row.pop("y")
self.send(row)
row["z"] = 3
row.update(w=row.pop("z"))
self.send(row | {"v": row.pop("w")})
row = dict(row, u=row.pop("x"))
self.send(row)""",
    "the class of an exception": """
try:
    try: self.send(1 // row["x"] + self.table["absent"])
    except Exception as error:
        self.send((type(error).__name__, isinstance(error, LookupError), type(error) is KeyError))
        try: int("x")
        except ValueError: pass
        raise
except ArithmeticError: self.send("arithmetic")
except LookupError: self.send("lookup")""",
    "the class of a scalar": "self.send((isinstance(self.counts[0], np.int64), type(self.counts[0] + 1) is np.int64))",
    "keywords that change": (
        "self.send(scaled(row['x'], **self.options))",
        "self.options['shift'] = 1",
    ),
    "a class's attribute": "type(self).shared += 1\nself.send(self.shared)",
    "a slice is deleted": "self.rows += [row['x'], 1, 2]\ndel self.rows[:2], self.rows[5:-1]\nself.send(self.rows)",
    "any stops early": "self.send(any(1 / (1 - b) > row['x'] - 9 for a in range(2) for b in range(2)))",
    "an object that does not change": "self.table['x'] += 1\nself.send(self.stats.total)\nself.send(str(self.all))",
    "a dict is counted by its items": """self.send(collections.Counter(json.loads('{"a": 3}')))""",
    "None adds no count": "c = collections.Counter({'a': True}); c.update(None); self.send(repr(c['a']))",
    "large constants as keys": "self.send(({2**70: 1}.get(2**70), {2**80: 2}.get(row['x'])))",
    "a hook is called": ("self.on_input_halt(port)", "self.send(port)"),
    "an iterator is used up": """
self.send([twice(x for x in range(4)), twice(map(abs, (1, -2))), twice(reversed([1, 2])), twice(range(4))])
self.send([twice(self.table.values()), list(zip()), list(reversed(json.loads('{"a": 1, "b": 2}')))])""",
    "a list shrinks in a loop backwards": """
items = [1, 2, 3]
for item in reversed(items): self.send(item); items.clear()""",
    "in takes no loop": "self.send((row['x'] - 1 in range(2**62), 'x' in self.table.keys(), 5.0 in range(9)))",
    "a tuple with its own operators": "self.send(str(Vector(row['x'], 1) + Vector(2, 3)))",
    "two tuples of one name": "self.send(str(Pair(1, 2) if row['x'] else Other(3, 4)))",
    "a property by its name": "self.rows.append(1)\nself.send((getattr(self, 'size', 0), hasattr(self, 'size')))",
    "pairs are evaluated once": """
self.rows += [1, 2, 3]
self.send({key: item for key, item in (("a", self.rows.pop()), ("b", len(self.rows)))})""",
    "what a logger answers": "self.send(logging.getLogger().isEnabledFor(50) and self.log.isEnabledFor(50))",
    "math of many numbers": """
self.send((math.fsum([0.1] * row["x"]), math.prod(x for x in (2, 3)), math.dist((row["x"], 0), (0, 1))))
self.send((sum([0.1, 10**16, -1e16]), repr(np.float64(1) == (1, 2))))""",
    "the interpreter's int under a mask": "self.send((row['x'] * 2**62 * 8 + json.loads('9' * 30)) % 2**64)",
    "sorting NaN": "self.send(sorted([(3.0, 1), (math.nan, 2), (1.0, 3), (2.0, 4), (math.nan, 0), (row['x'], 5)]))",
    "the mean of large integers": "self.counts[0] = 2**62 + row['x']\nself.send(self.counts.mean())",
    "a list may extend itself": "self.rows.extend(self.rows if row['x'] else (2,))\nself.send(self.rows)",
    "pairs are taken one by one": "for pair in itertools.pairwise(self.numbers): self.send(pair); break",
    "a comprehension has its own names": "f = lambda: [k for k in range(2)] + [k]\nk = 5\nself.send(f())",
    "a table with defaults translates": "self.send('ab'.translate(collections.defaultdict(str)))",
    "equal keys of 64 bits": "self.send(({2.0**63: 1}.get(2**63), {2**63 + 2048: 1}.get(2.0**63 + 2048)))",
    "a computed attribute": "self.send(self.settings.calls + max(-2, row['x'], key=abs))",
    "a computed attribute changes": "self.settings.given['calls'] += 1\nself.send(self.settings.calls)",
    "a descriptor": "self.rows.append(1)\nself.send(self.length)",
    "a list is no member of a set": "try: self.send([1] in {1, 2})\nexcept TypeError: self.send('unhashable')",
    "a list is no key of a record": """
for at in range(2):
    try: self.send(row.get([1]) if at else [1] in row)
    except TypeError: self.send("unhashable")""",
    "a sum is a new float": "self.send(sum([0.0][:0], math.nan) in [math.nan])",
    "the last numbers": "self.send(list(enumerate('ab', 2**63 - 2)))",
    "an exception's name ends with its clause": """
for at in range(2):
    try: 1 // at
    except ArithmeticError as error: continue
try: self.send(repr(error))
except NameError: self.send("unbound")""",
    "errors are in Python's words": """
for at in range(5):
    try:
        if at == 0: "-".join(["a", row["x"]])
        if at == 1: [1].index(row["x"])
        if at == 2: min([0][:0])
        if at == 3: self.counts[:0].argmax()
        if at == 4: sum(["a"], "")
    except (TypeError, ValueError) as error: self.send(repr(error))""",
    "causes and contexts": """
try:
    try: self.table["absent"]
    except KeyError as first:
        self.send(repr(sys.exc_info()[1]))
        if row["x"] == 5: raise ValueError(row["x"]) from first
        if row["x"] == 7: raise TypeError from None
        self.send(1 // row["x"] if port == "first" else json.loads("]"))
except Exception as error:
    self.send((repr(error), repr(error.__cause__), type(error.__context__).__name__, error.__suppress_context__))""",
}


@pytest.mark.parametrize("texts", SAME.values(), ids=SAME)
def test_the_answer_is_the_same(texts, tmp_path):
    texts = [texts] if isinstance(texts, str) else texts
    expected = run(load(tmp_path, *texts))
    assert expected
    assert repr(run(hws.compiled(load(tmp_path, *texts)))) == repr(expected)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("self.stats.total += 1; self.send(self.stats)", "this Stats changes here"),
        ("self.stats.seen.append(1); self.send(f'{self.stats}')", "this Stats changes here"),
        ("self.stats.total += 1; self.send(self.all)", "this Stats changes here"),
        ("self.options['factor'] += 1; self.send(scaled(1, **self.options))", "of a dict that changes here"),
        ("self.send(row.keys() >= {'x'})", "can only be looped over"),
        ("values = row.values(); row['x'] = 9; self.send(sum(values))", "make a new one"),
        ("self.send(after(row, lambda: row.pop('x')))", "make a new one"),
        ("for value in row.values(): row['y'] = value", "during a loop over it"),
        ("out = dict(inner=row); row['x'] = 9; self.send(out)", "make a new one"),
        ("out = {'a': 1}; out.update(inner=row); row['x'] = 9; self.send(out)", "make a new one"),
        ("self.rows.append(1); self.send(self.first_size)", "reads attributes that change here"),
        ("self.settings.calls = row['x']; self.send(self.settings.calls)", "this Options is partly compiled"),
        ("self.counters[0].count(); self.send(CALLS)", "changes a global that compiled code reads"),
        ("self.recent.append(row); self.recent[-1]['x'] = 9; self.send(row)", "changes a copy of a record"),
        ("for key in self.table: self.table[key + 'x'] = self.table.pop(key)", "changes its dict's keys"),
        ("take = row.pop; take('x'); self.send(row)", "the attribute pop of dict does not compile"),
        ("self.shared = 1; type(self).shared = 2; self.send(self.shared)", "assigned both"),
    ],
)
def test_what_would_differ_is_refused(body, reason, tmp_path):
    with pytest.raises((hws.JobError, hws.TopologyError), match=rf"mine.py:\d+: @hws.compiled cannot .*{reason}"):
        run(hws.compiled(load(tmp_path, body)))


def test_numpy_raises_where_it_is_told_to(tmp_path):
    body = "try: self.send(self.counts[0] / row['x'] + np.log(row['x'] - 5))\n"
    body += "except FloatingPointError as error: self.send(str(error))"
    cls, found = load(tmp_path, body, "np.seterr(all='raise')"), []
    for use in (cls, hws.compiled(type("Fast", (cls,), {}))):
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found.append(repr(run(use)))
    assert found[0] == found[1]
    assert "divide by zero encountered in log" in found[1]


def test_the_source_is_that_of_the_loaded_code(tmp_path):
    assert set(run(hws.compiled(load(tmp_path, "self.send(1)")))) == {1}
    assert set(run(hws.compiled(load(tmp_path, "self.send(22)")))) == {22}
    loaded = load(tmp_path, "self.send(333)")
    load(tmp_path, "self.send(4444)")
    linecache.clearcache()
    with pytest.raises((hws.JobError, hws.TopologyError), match="has changed since"):
        run(hws.compiled(loaded))


@hws.compiled
class Halve(hws.Filter):
    def start(self):
        self.later = []

    def process(self, port, number):
        if number % 2:
            self.send(number)
        else:
            self.later.append(number // 2)

    def on_idle_in_cycle(self):
        later, self.later = self.later, []
        for number in later:
            self.send(number, "again")


def test_the_idle_hook_sees_the_attributes():
    topology = hws.Topology("halving")
    topology.filter("f", Halve)
    topology.stream("f.again", "f")
    assert sorted(run_topology(topology, inputs={"f": [40, 12, 7]}, outputs=["f"]).outputs["f"]) == [3, 5, 7]


@pytest.mark.parametrize("loop", ["while True", "for _ in range(2**62)"])
def test_a_signal_ends_an_endless_loop(loop, tmp_path):
    def interrupt(*_):
        if filter_.counts[0]:
            raise KeyboardInterrupt

    filter_ = hws.compiled(load(tmp_path, f"{loop}:\n    try: self.counts[row] += 1\n    except Exception: pass"))()
    filter_.start()
    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            filter_.process_records("in", [0])
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("collects", [False, True])
def test_a_list_that_is_changed_and_dropped_is_up_to_date_under_its_other_name(collects, monkeypatch):
    class Rotates(hws.Filter):
        def start(self):
            self.first = self.current = []

        def process(self, port, number):
            self.current.append(f"number {number}")
            if number % 2:
                self.current = []

        def finish(self):
            self.send(self.first)

    monkeypatch.setattr(memory.Memory, "has_much_garbage", lambda self: collects)
    assert run_filter(hws.compiled(Rotates), [0, 1, 2, 3]) == [["number 0", "number 1"]]
