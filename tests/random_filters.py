"""Writes a random filter from a seed, and compares it with its compiled self.

    python -m random_filters FIRST COUNT        (from this folder; prints a line for each seed)

In a template, `<int>` stands for a random expression of that type, and `<block>` for indented statements. The values
stay small, and many lines can raise.
"""

import datetime
import gc
import random
import re
import runpy
import sys
import tempfile
import textwrap
import traceback
from collections import defaultdict
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

import hws
from hws.testing import run_topology
from hws.translator import decoding, knowledge, machine, memory, prelude

SOURCE = """\
import datetime, enum, json, math, pickle, random, re
from collections import Counter, defaultdict, deque
from decimal import Decimal
import numpy as np
import hws

class Mode(enum.Enum):
    LOW, HIGH, OFF = range(3)

UNSET = object()
WORD, DAY = re.compile("([a-z]+) ?(.)?"), datetime.date(2020, 2, 27)

class Helper:
    def __init__(self):
        self.count, self.items = 0, [4]

    def bump(self, by):
        self.count = (self.count + by) % 100
        return self.count

class Random(hws.Filter):
    def start(self):
        self.n, self.x, self.s, self.maybe, self.mode, self.mark = 1, 0.5, "é", None, Mode.LOW, UNSET
        self.ints, self.texts, self.nested, self.bins = [1, 2], ["a"], [[3], []], np.zeros(4, np.int64)
        self.table, self.counts, self.groups, self.seen = {{"a": 1}}, Counter(), defaultdict(list), set()
        self.same, self.other, self.helper = self.ints, self.table, Helper()
        self.rows, self.best, self.calls, self.floats = [], None, 0, [math.nan]
        self.rng, self.recent, self.hash = random.Random(1), deque([1], 3), 2**63 + 5
        self.when, self.span = datetime.datetime(1969, 12, 31, 23), datetime.timedelta(hours=-5)
        self.owed, self.local, self.draws = Decimal("1.5"), None, np.random.default_rng(1)

    def process(self, port, row):
        self.trim()
        n, x, s, ints, last = row["n"], row["x"], row["s"], [row["n"]], {{"n": 0, "s": ""}}
{process}

    def step(self, n, ints):
        x, s, last = 1.5, "ab", {{"n": 1, "s": "c"}}
        row = {{"n": n, "x": 2.0, "s": "b a", "v": [n], "o": None, "at": self.when,
               "d": self.owed, "z": self.local}}
{step}
        return n

    def trim(self):
        {trim}

{hooks}

    def finish(self):
        self.send(self.save_state(), "state")
"""

#: By type: the templates that end an expression, and those that go deeper.
EXPRESSIONS = {
    "int": (
        ["n", "self.n", 'row["n"]', "0", "1", "2", "-3", "7", "self.helper.count", 'last["n"]', "self.calls"],
        [
            *("(<int> + <int>)", "(<int> - <int>)", "(<int> * <int> % 97)", "(<int> // <int>)", "(<int> % <int>)"),
            *("(<int> & <int>)", "(<int> ^ <int> >> 1)", "abs(<int>)", "max(<int>, <int>)", "int(<float>)"),
            *("len(<str>)", "len(<ints>)", "sum(<ints>)", "min(<ints>)", "<ints>[<int> % 3]", "<ints>.pop()"),
            *("<table>[<str>]", "<table>.get(<str>, <int>)", "<table>.pop(<str>, <int>)", "len(<table>)"),
            *("<table>.setdefault(<str>, <int>)", "sum(<table>.values())", "self.counts[<str>]", "int(<str>)"),
            *("<str>.find(<str>)", "<str>.count('a')", "(<int> if <bool> else <int>)", "(<maybe> or <int>)"),
            *("(<maybe> + 1)", "self.helper.bump(<int>)", "int(self.bins[<int>])", '<row>["n"]', "<call>"),
            *("sum(i * <int> for i in <ints>[:] if <bool>)", "<ints>.index(<int>)", "self.mode.value"),
            *(
                "self.rng.randrange(9)",
                "int(self.draws.integers(5) * <int>)",
                "self.recent[<int> % 2]",
                "len(self.recent)",
                "sum(self.recent)",
            ),
            *("(DAY + datetime.timedelta(<int>)).day", "self.rng.choice(<ints>)", "(self.hash >> 5) % 7"),
            *("<time>.hour", "<time>.weekday()", "<span>.days % 9", "<time>.day"),
            *("<time>.month", "<time>.year % 9", "<zoned>.hour", "<zoned>.day", "<zoned>.weekday()", "int(<decimal>)"),
        ],
    ),
    "float": (
        ["x", "self.x", 'row["x"]', "0.0", "0.25", "-1.5", "self.floats[-1]", "math.nan"],
        [
            *("(<float> + <int>)", "(<float> * <float> % 50)", "(<int> / <int>)", "math.sqrt(<float>)", "(-<float>)"),
            *("max(<float>, 0)", "round(<float>, 1)", "(<float> // 0.3)", "min(<float>, <int>)", "float(<int>)"),
            *("self.rng.random()", "<span>.total_seconds() % 50", "float(<decimal>)"),
        ],
    ),
    "str": (
        ["s", "self.s", 'row["s"]', "'a'", "'b a'", "'12'", "''", "'ñ'", 'last["s"]'],
        [
            *("(<str> + <str>)[:12]", "<str>[<int>:]", "<str>[<int> % 2]", "<str>.upper()", "<str>.strip('a')"),
            *("str(<int>)", "format(<float>, '.1f')", "'-'.join(<texts>)[:12]", "<texts>[<int> % 2]", "<str>[::-1]"),
            *("<str>.replace('a', <str>)[:12]", "self.mode.name", "('%s.' % <int>)", "max(<table>, default='z')"),
            *("WORD.sub('a', <str>)", "WORD.match(<str>).group(1)", "json.dumps(<ints>)[:9]"),
            *("str(<decimal>)", "<str>.rsplit('a', 1)[0]", "<str>.partition(' ')[2]", "<str>.title()"),
        ],
    ),
    "bool": (
        ["n > 2", "x < 1", "self.maybe is None", "self.mode is Mode.LOW", "self.mark is UNSET", "port == 'b'"],
        [
            *("<int> < <int>", "<int> == <float>", "<str> < <str>", "<str> in <table>", "<int> in <ints>"),
            *("(<bool> and <bool>)", "(<bool> or <bool>)", "(not <ints>)", "<ints> is <ints>", "<ints> == <ints>"),
            *("<row> is self.best", "<mode> == <mode>", "<int> in self.seen", "<int> <= <int> < <int>"),
            *("any(i > <int> for i in <ints>[:])", "isinstance(<float>, int)", "<str>.startswith(<str>)"),
            *("all(i // j for i in <ints>[:] for j in <ints>[:])", "<time> < <time>", "<span> == <span>"),
            *("<decimal> < <decimal>", "<decimal> == <int>", "<float> >= <decimal>", "<zoned> <= <zoned>"),
            *("<zoned> == <zoned>", "bool(<decimal>)", "<float> in self.floats", "(x, 1) == (<float>, 1)"),
        ],
    ),
    "maybe": (["self.maybe", 'row["o"]', "None"], ["<int>", "<table>.get(<str>)", "json.loads(json.dumps(<maybe>))"]),
    "time": (["self.when", 'row["at"]'], ["(<time> + <span>)", "max(<time>, <time>)"]),
    "zoned": (["self.local", 'row["z"]', 'row["z"]'], ["(<zoned> + <span>)", "min(<zoned>, <zoned>)"]),
    "span": (
        ["self.span", "datetime.timedelta(1.5)"],
        ["(<time> - <time>)", "(<zoned> - <zoned>)", "datetime.timedelta(hours=<int> % 50)"],
    ),
    "decimal": (
        ["self.owed", 'row["d"]', 'Decimal("0.125")'],
        ["(<decimal> + <decimal>)", "(<int> - <decimal>)", "(<decimal> * <int> % 7)", "(-<decimal>)", "abs(<decimal>)"],
    ),
    "mode": (["self.mode", "Mode.LOW", "Mode.HIGH"], ["(<mode> if <bool> else Mode.OFF)"]),
    "ints": (
        ["ints", "self.ints", "self.same", 'row["v"]', "self.helper.items"],
        [
            *("[<int>, <int>]", "<ints>[1:]", "(<ints> + <ints>)[:6]", "sorted(<ints>)", "self.nested[<int> % 2]"),
            *("[i + <int> for i in <ints>[:4]]", "self.groups[<str>]", "(<ints> if <bool> else <ints>)"),
        ],
    ),
    "texts": (["self.texts", "s.split()"], ["<str>.split('a')", "list(<table>)", "[str(i) for i in <ints>]"]),
    "table": (["self.table", "self.other"], ["{t: len(t) for t in <texts>}", "(<table> if <bool> else <table>)"]),
    "row": (["last"], ["{'n': <int>, 's': <str>}", "self.rows[-1]", "(self.best or last)", "dict(last, n=<int>)"]),
    "any": (
        ["<int>", "<float>", "<str>", "<bool>", "<maybe>", "<time>", "<zoned>", "<decimal>", "row"],
        ["(<int>, <str>)", "{'a': <float>, 'b': <maybe>}", "<ints>", "<row>", "<table>", "{**row, 'z': <int>}"],
    ),
}
SIMPLE = [
    *["self.send(<any>)"] * 7,
    *("n = <int> % 50", "x = <float> % 9", "s = <str>", "ints = <ints>", "last = <row>", "n, self.n = self.n, n"),
    *("self.n = (self.n + <int>) % 50", "self.x = <float> % 9", "self.s = <str>", "self.maybe = <maybe>"),
    *(
        "self.mode = <mode>",
        "self.mark = <int> if <bool> else UNSET",
        "self.ints = <ints>",
        "self.same = ints = <ints>",
    ),
    *("<ints>.append(<int> % 50)", "<ints>[<int>] = <int> % 50", "<ints>[0] += <int> % 3", "del <ints>[<int> : <int>]"),
    *("<ints>.sort()", "<ints>.reverse()", "<ints>.clear()", "self.ints += <ints>[:2]", "self.nested.append(<ints>)"),
    *("self.nested[<int> % 2] = <ints>", "self.texts.append(<str>)", "self.texts = <texts>", "self.seen.add(<int>)"),
    *("<table>[<str>] = <int> % 50", "del <table>[<str>]", "self.other = <table>", "self.counts[<str>] += <int> % 5"),
    *("self.bins[<int>] += <int>", "self.rows.append(<row>)", "self.best = <row>", "self.best = last = <row>"),
    *("self.rows.append(last); self.best = last", 'row["n"] = <int> % 50', 'row["n"] += row.pop("extra", 1)'),
    *('row["extra"] = <int> % 5', "n, s = <int> % 9, <str>", "n, _ = <ints>", "assert <bool>, <str>"),
    *("self.recent.append(<int> % 50)", "self.hash = ((self.hash ^ len(<str>)) * 0x100000001B3) % 2**64"),
    *("self.when = <time>", "self.span = <span>", "self.local = <zoned>", "self.owed = <decimal>"),
    *("self.owed += <decimal>", "self.bins[1:] += self.bins[<int> % 2 :][:3]", "self.send(<any>, 'side')"),
    *("self.floats = [*self.floats[-3:], <float>]", "self.floats[0] = self.x = x", "self.floats.sort()"),
    "out = {}\n" + "".join(f"if <bool>: out['{key}'] = <float>\n" for key in "abcd") + "self.send(out)",
]
COMPOUND = [
    *["if <bool>:\n<block>", "if <bool>:\n<block>\nelse:\n<block>"] * 2,
    *("for n in range(<int> % 5):\n<block>", "for n in <ints>[:3]:\n<block>", "for s in <str>.split():\n<block>"),
    "for n, s in enumerate(<texts>[:3]):\n<block>\n    if <bool>: break\nelse:\n<block>",
    "for s, n in list(<table>.items())[:3]:\n    if <bool>: continue\n<block>",
    "<counter> = 0\nwhile <counter> < 3 and <bool>:\n    <counter> += 1\n<block>",
    "try:\n<block>\nexcept (KeyError, IndexError) as error:\n    self.send(type(error).__name__)\n<block>",
    "try:\n<block>\nexcept ValueError:\n<block>\n    raise\nexcept Exception as error:\n    self.send(repr(error))",
    "if <bool>:\n    raise ValueError(<any>)",
    "try:\n<block>\nexcept LookupError as error:\n<block>\n    raise ValueError(<int>) from error",
    "if <bool>:\n    return<result>",
]
TRIMMED = [f"self.{it}" for it in ("ints[6:]", "same[6:]", "texts[6:]", "nested[4:]", "rows[:-4]", "helper.items[6:]")]
#: Every hook of `hws.Filter` that sees the attributes, but for those that `SOURCE` has.
HOOKS = [name for name in dir(hws.Filter) if name.startswith(("on_", "cross_check", "rescale"))]
#: What the methods that stay Python do.
IN_HOOKS = [
    *("self.same = self.ints", "self.ints = list(self.ints)", "self.same.append(9)", "self.nested[0] = self.same"),
    *("self.other = self.table", "self.table = dict(self.table, b=2)", "self.helper.items = self.ints"),
    *("if self.best: self.best['n'] += 1", "for kept in self.rows: kept['s'] = 'seen'", "self.best = None"),
    *("self.n = 2.5 // 1 and 3", "self.x = 2", "self.mode = Mode.OFF", "self.mark = UNSET", "self.helper = Helper()"),
    *(
        "self.send(self.rows)",
        "self.send(self.nested)",
        "self.restore_state(self.save_state())",
        "self.bins = self.bins * 2",
    ),
    "self.rows, self.best = pickle.loads(pickle.dumps((self.rows, self.best)))",
]


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.is_in_step = False

    def source(self):
        parts = {"process": self.block(4, 2) + self.fill("\nself.send(<any>)", 1)}
        self.is_in_step = True
        parts["step"] = self.block(1, 1).replace("port", "s")
        bodies = {}
        for name in HOOKS:
            bodies[name] = textwrap.indent("\n".join(["self.calls += 1", *self.rng.sample(IN_HOOKS, 3)]), " " * 8)
        hooks = "\n\n".join(f"    def {name}(self, *given):\n{body}" for name, body in bodies.items())
        if self.rng.random() < 0.2:
            steps = textwrap.indent("\n".join([*self.rng.sample(IN_HOOKS, 2), "yield self.n, self.ints"]), " " * 12)
            hooks += f"\n\n    def generate(self):\n        for _ in range(4):\n{steps}"
        used = [it for it in TRIMMED if it.partition("[")[0] in "".join(parts.values())]
        trim = f"del {', '.join(used)}" if used else "pass"
        return SOURCE.format(
            hooks=hooks, trim=trim, **{name: textwrap.indent(text, " " * 8) for name, text in parts.items()}
        )

    def block(self, count, depth):
        choices = (self.rng.choice(COMPOUND if depth and self.rng.random() < 0.45 else SIMPLE) for _ in range(count))
        return "\n".join(self.fill(template, 2, depth) for template in choices)

    def expression(self, kind, depth):
        ends, deeper = EXPRESSIONS[kind]
        return self.fill(self.rng.choice(deeper if depth and self.rng.random() < 0.55 else ends), max(depth - 1, 0))

    def fill(self, template, depth, block_depth=0):
        def part(match):
            if match[1] == "block":
                return textwrap.indent(self.block(self.rng.randint(1, 2), block_depth - 1), "    ")
            if match[1] == "call":
                return "n" if self.is_in_step else self.fill("self.step(<int>, <ints>)", depth)
            fixed = {"counter": f"round{block_depth}", "result": " n" if self.is_in_step else ""}
            return fixed[match[1]] if match[1] in fixed else self.expression(match[1], depth)

        return re.sub(r"<(\w+)>", part, template)


ZONE = ZoneInfo("Europe/Berlin")
CLOCKS_GO_BACK = datetime.datetime(2023, 10, 29, 1, tzinfo=datetime.timezone.utc)


def records(seed, count):
    rng = random.Random(seed)
    return [
        {
            "n": rng.randrange(-2, 7),
            "x": rng.randrange(-4, 12) / 4 if rng.randrange(9) else float("nan"),
            "s": rng.choice(["a", "b a", "12", "", "né a 日本", " 7 "]),
            "v": [rng.randrange(5) for _ in range(rng.randrange(4))],
            "at": datetime.datetime(1970, 1, 1) + datetime.timedelta(minutes=rng.randrange(-3000, 3000)),
            "o": rng.choice([None, 0, 3]),
            "d": Decimal(rng.randrange(-300, 900, 25)).scaleb(-2),
            "z": (CLOCKS_GO_BACK + datetime.timedelta(minutes=rng.randrange(-200, 200, 20))).astimezone(ZONE),
        }
        for _ in range(count)
    ]


# Comparing.

#: The grammar does not know who holds a record, so some programs are rightly refused.
EXCUSE = "a record's dict can be changed only"
#: One seed in so many is optimised by LLVM, as users' filters are, and one in so many also runs in a whole job.
OPTIMISED_EVERY, IN_JOB_EVERY = 25, 100
SLACK_BYTES = 1 << 13
#: What may be held besides twice the plain state: the slack, and garbage in proportion to the count of live arrays.
CONSTANT_BYTES = 80_000
#: What an array or a list takes besides its data, with its entry in a dict.
ARRAY_BYTES = 200


def described(value, seen):
    """With every type, and with which lists, dicts and NaNs are one object."""
    if isinstance(value, list | dict) or (type(value) is float and value != value):
        if id(value) in seen:
            return "the same as", seen[id(value)]
        seen[id(value)] = len(seen)
    if isinstance(value, dict):
        return type(value), [(key, described(item, seen)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [described(item, seen) for item in value]
    if type(value).__name__ == "Helper":
        return described(vars(value), seen)
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state["state"]
    if isinstance(value, random.Random):
        return hash(value.getstate()[1])
    return "a sentinel" if type(value) is object else repr(sorted(value) if isinstance(value, set) else value)


def collect_eagerly(monkeypatch):
    """Garbage is collected at every chance, and what is freed is overwritten, so that a stale address shows."""
    free = memory.Memory.free

    def overwrite_and_free(self, numbers):
        for number in (numbers := list(numbers)):
            if (array := self.arrays.get(number)) is not None and array.flags.owndata:
                array.view(np.uint8).fill(0x55)
        free(self, numbers)

    monkeypatch.setattr(memory.Memory, "free", overwrite_and_free)
    monkeypatch.setattr(memory.Memory, "has_much_garbage", lambda self: True)
    monkeypatch.setattr(decoding, "_ENTRIES_AT_ONCE", 3)
    monkeypatch.setattr(memory, "_BLOCK_BYTES", 64)
    monkeypatch.setattr(memory, "SLACK_BYTES", -(2**40))


class Driver:
    """Stands in for the engine, which takes longer to start than a filter to run. It goes on after a failure."""

    def __init__(self, cls, file):
        self.filter, self.file, self.is_compiled = cls(), str(file), hasattr(cls, "_hws_compiled")
        self.sent, self.failures, self.states = defaultdict(list), [], []
        self.filter._hws_send = {port: lambda it, port=port: self.keep([it], port) for port in ("out", "side", "state")}
        self.filter._hws_ports = SimpleNamespace(
            send_batch=lambda batch, port: self.keep(hws.batches.rows(batch), port), send_copies=self.keep
        )
        self.filter._hws_task = SimpleNamespace(spec=SimpleNamespace(failures=SimpleNamespace(is_default=False)))
        self.filter._hws_given = frozenset([*vars(self.filter), "_hws_given"])
        self.filter.start()
        self.names = list(self.filter.save_state())
        self.generator = iter(self.filter.generate() or ())

    def keep(self, records, port):
        self.sent[port] += [repr(described(it, {}) if port == "state" else it) for it in records]

    def feed(self, port, batch, as_records=False):
        while batch:
            counts = {name: len(records) for name, records in self.sent.items()}
            try:
                if not self.is_compiled:
                    self.filter.process(port, hws.batches.rows(batch[:1])[0])
                elif as_records:
                    self.filter.process_records(port, hws.batches.rows(batch))
                else:
                    self.filter.process_batch(port, batch)
                batch = batch[len(batch) if self.is_compiled else 1 :]
            except hws.InputError:
                raise
            except Exception as error:
                frames = traceback.walk_tb(error.__traceback__)
                lines = [line for frame, line in frames if frame.f_code.co_filename == self.file]
                if not lines:
                    raise
                self.failures.append((repr((error, error.__cause__, error.__context__)), lines[-1]))
                batch = batch[getattr(error, "batch_row", 0) + 1 :]
                for name, records in () if self.is_compiled else self.sent.items():
                    del records[counts.get(name, 0) :]
        self.keep([next(self.generator, None)], "generated")

    def call(self, hook):
        getattr(self.filter, hook)()
        self.states.append(repr(described({name: getattr(self.filter, name) for name in self.names}, {})))

    def bytes_held(self):
        if self.is_compiled:
            held = self.filter._hws_runner.memory
            return sum(it.nbytes + ARRAY_BYTES for it in held.arrays.values()) + ARRAY_BYTES * len(held.sources)
        return sum(map(sys.getsizeof, memory.objects_within(getattr(self.filter, name) for name in self.names)))


def driven(cls, file, seed, count):
    """What the filter sends and raises, the state that its hooks see, and the most bytes held with no hook between."""
    driver, rng, most = Driver(cls, file), random.Random(seed), 0
    batch = pa.RecordBatch.from_pylist(records(seed, count))
    for number, hook in enumerate(rng.sample(HOOKS, 3)):
        driver.feed("b" if number == 1 and seed % 7 == 0 else "a", batch[4 * number :][:4], as_records=number == 2)
        driver.call(hook)
    for start in range(12, len(batch), 8):
        driver.feed("a", batch[start : start + 8])
        most = max(most, driver.bytes_held())
    driver.filter.finish()
    return [{port: it for port, it in driver.sent.items() if it}, driver.failures, driver.states], most


def in_job(cls, seed):
    class Described(cls):
        # When a generator takes its turn is the scheduler's choice.
        cross_check, cross_check_facts = hws.Filter.cross_check, hws.Filter.cross_check_facts
        generate = hws.Filter.generate

        def finish(self):
            self.send(repr(described(self.save_state(), {})), "state")

    rows, topology = records(seed, 60), hws.Topology("random")
    topology.filter("f", Described, on_failure="collect", max_failures=1000)
    batches = [hws.Batch(pa.RecordBatch.from_pylist(rows[start : start + 10])) for start in range(0, 50, 10)]
    inputs = {"f.a": batches[:3], "f.b": [*batches[3:], *rows[50:]]}
    topology.read("b.jsonl", "f.b", after=["a"])
    found = run_topology(topology, inputs=inputs, outputs=["f.out", "f.side", "f.failures", "f.state"]).outputs
    failures = [(repr(it["record"]), it["error"], it["at"]) for it in found["f.failures"]]
    return [list(map(repr, found["f.out"])), list(map(repr, found["f.side"])), failures, found["f.state"]]


def compare(seed):
    """Gives the pairs of what the compiled filter and the plain one did, which must be equal. None if it is refused."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as monkeypatch:
        (file := Path(folder, "random_filter.py")).write_text(Writer(seed).source())
        plain = runpy.run_path(str(file))["Random"]
        fast = hws.compiled(type("Random", (plain,), {}))
        monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
        monkeypatch.setattr(machine, "OPTIMISES", seed % OPTIMISED_EVERY == 1)
        monkeypatch.setattr(memory, "_BLOCK_BYTES", 1 << 10)
        monkeypatch.setattr(memory, "SLACK_BYTES", SLACK_BYTES)
        monkeypatch.setattr(prelude, "LONGEST_INSERTION_SORT", 2)
        monkeypatch.setattr(knowledge, "RESULTS_WORTH_COMPILING", 1 if seed % 3 else 500)
        if is_eager := seed % 4 == 2:
            collect_eagerly(monkeypatch)
        count = 16 if is_eager else 44
        try:
            (found, held), (expected, plain_held) = (driven(cls, file, seed, count) for cls in (fast, plain))
            if seed % IN_JOB_EVERY == 0:
                found, expected = found + in_job(fast, seed), expected + in_job(plain, seed)
        except (hws.JobError, hws.TopologyError, hws.InputError) as error:
            if EXCUSE not in str(error):
                raise
            return None
        return [*zip(found, expected, strict=True), (held, min(held, 2 * plain_held + CONSTANT_BYTES))]


def verdict(seed):
    try:
        pairs = compare(seed)
    except Exception as error:
        return f"FAILED {error!r}"
    if pairs is None:
        return "refused"
    wrong = [number for number, (found, expected) in enumerate(pairs) if found != expected]
    return f"FAILED in parts {wrong}" if wrong else "same"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    gc.freeze()
    for seed in range(first, first + count):
        print(seed, verdict(seed), flush=True)
