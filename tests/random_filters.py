"""Writes a random filter from a seed. Its values stay small, and many of its lines can raise.

In a template, `<int>` stands for a random expression of that type, and `<block>` for indented statements.
"""

import datetime
import random
import re
import textwrap

import hws

SOURCE = """\
import datetime, enum, json, math, pickle, random, re
from collections import Counter, defaultdict, deque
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
        self.rows, self.best, self.calls = [], None, 0
        self.rng, self.recent, self.hash = random.Random(1), deque([1], 3), 2**63 + 5
        self.when, self.span = datetime.datetime(1969, 12, 31, 23), datetime.timedelta(hours=-5)

    def process(self, port, row):
        self.trim()
        n, x, s, ints, last = row["n"], row["x"], row["s"], [row["n"]], {{"n": 0, "s": ""}}
{process}

    def step(self, n, ints):
        x, s, last = 1.5, "ab", {{"n": 1, "s": "c"}}
        row = {{"n": n, "x": 2.0, "s": "b a", "v": [n], "o": None, "at": self.when}}
{step}
        return n

    def trim(self):
        del self.ints[6:], self.same[6:], self.texts[6:], self.nested[4:], self.rows[:-4], self.helper.items[6:]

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
            *("self.rng.randrange(9)", "self.recent[<int> % 2]", "len(self.recent)", "sum(self.recent)"),
            *("(DAY + datetime.timedelta(<int>)).day", "self.rng.choice(<ints>)", "(self.hash >> 5) % 7"),
            *("<time>.hour", "<time>.weekday()", "<span>.days % 9", "<time>.day"),
        ],
    ),
    "float": (
        ["x", "self.x", 'row["x"]', "0.0", "0.25", "-1.5"],
        [
            *("(<float> + <int>)", "(<float> * <float> % 50)", "(<int> / <int>)", "math.sqrt(<float>)", "(-<float>)"),
            *("max(<float>, 0)", "round(<float>, 1)", "(<float> // 0.3)", "min(<float>, <int>)", "float(<int>)"),
            *("self.rng.random()", "<span>.total_seconds() % 50"),
        ],
    ),
    "str": (
        ["s", "self.s", 'row["s"]', "'a'", "'b a'", "'12'", "''", "'ñ'", 'last["s"]'],
        [
            *("(<str> + <str>)[:12]", "<str>[<int>:]", "<str>[<int> % 2]", "<str>.upper()", "<str>.strip('a')"),
            *("str(<int>)", "format(<float>, '.1f')", "'-'.join(<texts>)[:12]", "<texts>[<int> % 2]", "<str>[::-1]"),
            *("<str>.replace('a', <str>)[:12]", "self.mode.name", "('%s.' % <int>)", "max(<table>, default='z')"),
            *("WORD.sub('a', <str>)", "WORD.match(<str>).group(1)", "json.dumps(<ints>)[:9]"),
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
        ],
    ),
    "maybe": (["self.maybe", 'row["o"]', "None"], ["<int>", "<table>.get(<str>)", "json.loads(json.dumps(<maybe>))"]),
    "time": (["self.when", 'row["at"]'], ["(<time> + <span>)", "max(<time>, <time>)"]),
    "span": (["self.span", "datetime.timedelta(1.5)"], ["(<time> - <time>)", "datetime.timedelta(hours=<int> % 50)"]),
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
        ["<int>", "<float>", "<str>", "<bool>", "<maybe>", "<time>", "row"],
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
    *("self.when = <time>", "self.span = <span>"),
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
    "if <bool>:\n    return<result>",
]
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
        return SOURCE.format(hooks=hooks, **{name: textwrap.indent(text, " " * 8) for name, text in parts.items()})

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


def records(seed, count):
    rng = random.Random(seed)
    return [
        {
            "n": rng.randrange(-2, 7),
            "x": rng.randrange(-4, 12) / 4,
            "s": rng.choice(["a", "b a", "12", "", "né a 日本", " 7 "]),
            "v": [rng.randrange(5) for _ in range(rng.randrange(4))],
            "at": datetime.datetime(1970, 1, 1) + datetime.timedelta(minutes=rng.randrange(-3000, 3000)),
            "o": rng.choice([None, 0, 3]),
        }
        for _ in range(count)
    ]
