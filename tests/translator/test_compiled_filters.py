"""Filters that are written in the obvious way give the same records and the same state with `@hws.compiled`."""

import bisect
import datetime
import decimal
import itertools
import json
import math
import os
import random
import re
import statistics
from collections import Counter, defaultdict, deque, namedtuple

import numpy as np
import pyarrow as pa
import pytest

import hws
from hws.filters import kernel
from hws.testing import run_filter
from hws.translator import knowledge

SEEDS = range(int(os.environ.get("HWS_TEST_SEEDS", "1")))
CASES = []
WORDS = ["the", "a", "Éa", "naïve", "日本語", "x" * 9, "long" * 6, "12", "-3.5", "𝛑", "To", "a,b"]
SPACES = [" ", " ", "  ", "\t", "\u00a0", "\u3000", "\x1c"]
EDGES = [0, 1.5, 3]
SCALE = 2.5
LIMITS = (1, 5, 9)
COMPLEMENT = {"A": "T", "C": "G", "G": "C", "T": "A"}
TRANSLATION = str.maketrans("ACGT", "TGCA", "N")
WEIGHTS = np.linspace(0, 1, 8)
Point = namedtuple("Point", "x y")


def described(value):
    """With every type, and so that NaN equals itself and 0.0 differs from -0.0."""
    if isinstance(value, dict):
        return type(value), [(described(key), described(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(described, value))
    if isinstance(value, set):
        return sorted(map(repr, value))
    return (
        (value.dtype, value.shape, value.tobytes())
        if isinstance(value, np.ndarray)
        else (type(value).__name__, repr(value))
    )


def hit_rows(rng):
    return [
        {
            "channel": rng.randrange(8),
            "x": rng.gauss(0, 2),
            "y": rng.gauss(0, 2),
            "energy": rng.choice([None, rng.random() * 100, rng.random()]),
            "name": rng.choice(WORDS),
            "ok": rng.random() < 0.5,
        }
        for _ in range(300)
    ]


def hits(rng):
    """As plain records, and as batches of which one has no null."""
    rows = hit_rows(rng)
    whole = [row for row in rows[:50] if row["energy"] is not None]
    return [*map(hws.Batch, (pa.RecordBatch.from_pylist(whole), pa.RecordBatch.from_pylist(rows)[7:200])), *rows[200:]]


def lines(rng):
    return ["".join(rng.choice(WORDS) + rng.choice(SPACES) for _ in range(rng.randrange(6))) for _ in range(200)]


def reads(rng):
    return ["".join(rng.choices("ACGTN", [9, 9, 9, 9, 1], k=rng.randrange(30))) for _ in range(100)]


def integers(rng):
    return [rng.randrange(-50, 50) for _ in range(300)]


def mixed(rng):
    return [rng.choice([None, True, rng.randrange(5), rng.randrange(9) / 2, "3", b"x", (1, 2)]) for _ in range(300)]


def pairs(rng):
    return [(rng.choice(WORDS), rng.choice([rng.randrange(9), rng.random()])) for _ in range(300)]


def fields(rng):
    texts = ["1", " 42 ", "-7", "1_000", "٣", "", "x", "2.5", "1e3", "nan", "0.1234567890123456789", "+.5", "1.2.3"]
    return [",".join(rng.choices(texts, k=rng.randrange(1, 5))) for _ in range(200)]


def points(rng):
    return [hws.Batch(np.random.default_rng(rng.randrange(99)).normal(size=(100, 3)).astype("f4")) for _ in range(2)]


def structured(rng):
    rows = [(rng.randrange(256), rng.random(), (1, 2)) for _ in range(100)]
    return [hws.Batch(np.array(rows, [("adc", "u1"), ("t", ">f4"), ("pair", "i2", 2)]))]


def rich(rng):
    rows = [
        {
            "at": rng.choice([None, datetime.datetime(2020, 1, 1, rng.randrange(24))]),
            "price": decimal.Decimal(rng.randrange(1000)) / 100,
            "values": rng.choice([None, [rng.random() for _ in range(rng.randrange(4))]]),
            "place": {"town": rng.choice(WORDS), "zip": rng.randrange(99)},
        }
        for _ in range(200)
    ]
    return [hws.Batch(pa.RecordBatch.from_pylist(rows[:150])[3:]), *rows[150:]]


def case(inputs, outputs=("out",), **params):
    def add(cls):
        CASES.append(pytest.param(cls, inputs, list(outputs), params, id=cls.__name__))
        return cls

    return add


class Reporting(hws.Filter):
    def finish(self):
        self.send(described(sorted(self.save_state().items())))


@case(hits, radius=2)
class Gate(Reporting):
    def __init__(self, radius):
        self.radius = radius

    def start(self):
        self.seen = np.zeros(8, np.int64)

    def process(self, port, hit):
        self.seen[hit["channel"]] += 1
        if hit["energy"] is None:
            return
        if hit["x"] ** 2 + hit["y"] ** 2 < self.radius**2:
            self.send({"channel": hit["channel"], "energy": hit["energy"] * 1.02, "nth": self.seen[hit["channel"]]})


@case(hits)
class RunningValues(Reporting):
    def start(self):
        self.total, self.count, self.best, self.previous, self.last_name = 0, 0, None, None, ""

    def process(self, port, hit):
        self.count += 1
        self.total += hit["energy"] or 0
        if self.best is None or hit["x"] > self.best[0]:
            self.best = (hit["x"], hit["name"])
        if self.previous is not None and self.previous["name"] == hit["name"]:
            self.send((self.total, self.total / self.count, self.last_name, max(0, hit["x"])))
        self.previous, self.last_name = hit, hit["name"].upper()


@case(hits, ("out", "low", "high"), column="x")
class Router(hws.Filter):
    threshold = 1.5

    def __init__(self, column):
        self.column = column

    @property
    def doubled(self):
        return 2 * self.threshold

    @staticmethod
    def square(value, factor=1):
        return factor * value * value

    def __size(self, hit):
        return math.sqrt(self.square(hit["x"]) + self.square(hit["y"], factor=SCALE))

    def process(self, port, hit):
        self.send(hit, "low" if hit[self.column] < 0 else "high")
        if 1 < (size := self.__size(hit)) <= self.doubled:
            self.send(size, port="out")
        elif hit["channel"] in LIMITS and hit["ok"]:
            self.send(f"{hit['name']:>8}|{hit['x']:.2f}|{hit['y']}|{hit['channel']:03d}|{hit['energy']!r}|{hit['ok']}")
        elif hit["name"] not in {"a", "the"}:
            self.send({"name": hit["name"], "weight": WEIGHTS[hit["channel"]], "missing": hit.get("nothing")})
        else:
            self.send(Point(hit["x"], None))


@case(hits)
class Editor(hws.Filter):
    def process(self, port, hit):
        hit["x"] *= 2
        if hit["ok"]:
            hit["extra"] = len(hit)
        del hit["y"]
        name = hit.pop("name")
        self.send(hit)
        out = {}
        out["name"] = name
        out.update(twice=name * 2)
        self.send({**out, "has": "extra" in hit} | {"z": 1})
        self.send(dict(hit, x=round(hit["x"], 2)))
        self.send({key: value for key, value in hit.items() if key != "ok"})
        self.send(hit["x"] + hit.setdefault("z", 2))
        self.send(self.tagged(hit))

    def tagged(self, hit):
        for column in ("x", "channel"):
            hit[column] += 1
        return hit


@case(lines)
class WordCounts(Reporting):
    def start(self):
        self.counts, self.counter, self.lengths = {}, Counter(), defaultdict(int)
        self.seen, self.groups, self.means = set(), defaultdict(list), defaultdict(lambda: [0, 0.0])

    def process(self, port, line):
        for position, word in enumerate(line.split()):
            self.counts[word] = self.counts.get(word, 0) + 1
            self.counter[word.lower(), position] += 1
            self.lengths[len(word)] += 0.5
            self.groups[word[0]].append(word)
            self.means[word][0] += 1
            self.means[word][1] += position
            self.means[word][1] += EDGES[bisect.bisect(EDGES, position) - 1]
            if word not in self.seen:
                self.seen.add(word)
                self.send((word, len(self.seen), self.counter["absent"]))
        self.counter.update(line.split()[:1])


@case(lines)
class Texts(hws.Filter):
    def process(self, port, line):
        bare = line.strip()
        if not bare:
            self.send(None)
            return
        self.send((len(line), bare[0], bare[-1], line[2:7], line[-4:], line[::-1], line[1::2], line.rstrip(" a")))
        self.send((line.find("a"), line.rfind("本"), line.find("a", 3, -1), line.count("a"), "ï" in line, line < "m"))
        self.send((line.startswith(("the", "É")), bare.endswith("a"), bare.isalpha(), bare[:2].isdigit(), ord(bare[0])))
        self.send("-".join(word.title() for word in line.split(None, 2)) + line.replace("a", "ä") + chr(len(line) + 99))
        self.send((*line.partition(" "), line.rsplit(" ", 1)[-1], line.removeprefix("the"), "%s=%d" % (bare, 3)))  # noqa: UP031
        self.send(sum(1 for character in line if character in "aeiouï"))
        data = line.encode()
        self.send((data[1:5], data[0], len(data.split()), data.strip().decode(), b"a" in data, 97 in data))
        self.send(sorted(line.split(), key=lambda word: len(word), reverse=True))
        self.send(max(line.split(), key=len))


@case(fields)
class Parser(Reporting):
    def start(self):
        self.bad = 0

    def process(self, port, line):
        first, *rest = parts = line.split(",")
        self.send((first, len(rest), parts[-1]))
        for part in parts:
            try:
                self.send(int(part))
            except ValueError:
                try:
                    value = float(part)
                except (TypeError, ValueError) as error:
                    self.bad += 1
                    self.send(str(error))
                    continue
                else:
                    self.send(value)
        try:
            left, right = line.split(",")
        except ValueError as error:
            left = right = f"{error}"
        self.send((left, right))


@case(reads, k=5)
class Sequences(Reporting):
    def __init__(self, k):
        self.k = k
        self.kmers = {}

    def process(self, port, read):
        for start in range(len(read) - self.k + 1):
            kmer = read[start : start + self.k]
            if "N" in kmer:
                continue
            other = "".join(COMPLEMENT[base] for base in reversed(kmer))
            self.kmers.setdefault(min(kmer, other), start)
        gc = (read.count("G") + read.count("C")) / len(read) if read else 0
        self.send({"gc": gc, "other": read.translate(TRANSLATION)[::-1], "all": all(b != "N" for b in read)})
        self.send(len(Counter(read)) + len({a + b for a, b in zip(read, read[2:], strict=False)}))


@case(integers)
class Loops(Reporting):
    def start(self):
        self.window, self.histogram, self.open = [], [0] * 10, {}

    def process(self, port, number):
        self.window.append(number)
        if len(self.window) > 4:
            self.window.pop(0)
        self.histogram[abs(number) % 10] += 1
        steps, rest = 0, abs(number) + 1
        while rest != 1:
            rest = rest // 2 if rest % 2 == 0 else 3 * rest + 1
            steps += 1
            if steps > 20:
                break
        else:
            self.send(("short", steps))
        for divisor in range(9, 1, -2):
            if number % divisor == 0:
                self.send(divmod(number, -divisor))
                break
        if number in self.open:
            del self.open[number]
        else:
            self.open[number] = steps
        self.send((sum(self.window) / len(self.window), min(self.window), sum(self.open.values()), 2**number > 3))
        match number % 4:
            case 0 | 1:
                self.window = [item for item in self.window if item]
            case other:
                self.send(other)


@case(mixed)
class AnyType(Reporting):
    def start(self):
        self.counts = {}

    def process(self, port, value):
        self.counts[value] = self.counts.get(value, 0) + 1
        if isinstance(value, str | bytes | tuple):
            self.send(len(value))
        elif value is not None:
            self.send(value + 1)
        self.send((value, value == 1, value is True, not value, str(value)))


@case(pairs)
class Totals(Reporting):
    def start(self):
        self.totals = {"the": 0}
        self.same = self.totals

    def process(self, port, record):
        word, amount = record
        self.totals[word] = self.totals.get(word, 0) + amount
        self.largest = max(getattr(self, "largest", 0), self.same[word])
        if self.largest > 40:
            self.halt()
        self.send(self.largest)


@case(lambda rng: {"left": pairs(rng), "right": hits(rng)})
class TwoPorts(Reporting):
    def start(self):
        self.table = {}

    def on_input_halt(self, port):
        self.table["the"] = len(self.table)

    def process(self, port, record):
        if port == "left":
            self.table[record[0]] = record[1]
        elif (found := self.table.get(record["name"])) is not None:
            self.send({"name": record["name"], "found": found})


@kernel
def norm(values, scale):
    total = 0.0
    for value in values:
        total += value * value
    return np.sqrt(total) * scale, len(values)


@case(points)
class ArrayItems(Reporting):
    def start(self):
        self.sums, self.grid, self.last = np.zeros(3), np.zeros((4, 4), np.uint8), np.zeros(3, "f4")

    def process(self, port, point):
        x, y, z = point
        for axis in range(point.shape[0]):
            self.sums[axis] += point[axis] - self.last[axis]
        self.last[:] = point
        self.grid[int(x) % 4, int(y) % 4] += 1
        self.grid[-1][0] = np.uint8(3) * len(point[1:])
        self.send((x * y + 1, np.sqrt(abs(z)), np.exp(x), np.arctan2(y, 1.0), math.hypot(x, y), x > 0, *norm(point, 2)))
        if z > 1:
            self.kept = point
            self.send(point[::2])


def traces(rng):
    numbers = np.random.default_rng(rng.randrange(99))
    return [numbers.normal(size=size).astype(dtype) for dtype in "df" for size in (1, 7, 8, 17, 129, 1001, 20_000)]


@case(traces)
class Reductions(hws.Filter):
    def process(self, port, trace):
        self.send(
            (trace.sum(), np.mean(trace[::-2]), trace.max(), np.argmin(trace), np.searchsorted(WEIGHTS, trace[0]))
        )
        trace += trace[::-1]
        self.send(trace)


@case(structured)
class Fields(hws.Filter):
    def process(self, port, row):
        self.send({"adc": row["adc"] >> 1, "t": row["t"] * 2, "second": row["pair"][1], "plain": int(row[0]) + 200})
        self.send(row)


@case(rich)
class PassesOn(Reporting):
    def process(self, port, row):
        if row["at"] is not None:
            self.latest = row["at"]
        self.send({"at": row["at"], "price": row["price"], "town": row["place"]["town"], "n": sum(row["values"] or [])})
        self.send(float(row["price"]), "out")
        if row["place"]["zip"] > 90:
            self.send(row)


@case(rich)
class Times(Reporting):
    def start(self):
        self.previous, self.spent, self.by_time, self.by_hour = None, 0, {}, Counter()

    def process(self, port, row):
        if (at := row["at"]) is None:
            return
        if self.previous is not None and at - self.previous > datetime.timedelta(hours=2):
            self.send({"gap": (at - self.previous).total_seconds() / 60, "day": at.date(), "text": f"{at:%H}"})
        self.previous = at
        self.spent += row["price"] * 2
        self.by_time[at] = self.by_time.get(at, 0) + 1
        self.by_hour[at.hour] += row["price"] > 5


@case(lines)
class Libraries(hws.Filter):
    def start(self):
        self.rng, self.window, self.pattern = random.Random(3), deque(maxlen=3), re.compile(r"(\w+)\s(\d+)?")
        self.counts, self.rows = {("the", None): 0}, deque(maxlen=2)
        self.by_length = defaultdict(deque)

    def process(self, port, line):
        self.window.append(self.rng.gauss(0, 1) * len(line))
        self.rows.append({"line": line})
        if found := self.pattern.search(line):
            word, number = found.groups()
            self.counts[found.groups()] = self.counts.get((word, number), 0) + 1
            self.send({"word": word.upper(), "n": int(number or 0), "mean": sum(self.window) / len(self.window)})
        self.by_length[len(line) % 3].append(line)
        self.send((self.window, len(self.by_length.get(0, ""))))
        self.send((len(self.counts), self.rows[0]["line"], statistics.median([1, len(line)]), line.splitlines()))
        try:
            self.send(json.loads(line) + 1)
        except json.JSONDecodeError as error:
            self.send(error.pos)


@case(lines)
class Hashes(Reporting):
    def start(self):
        self.state, self.mask, self.seen, self.table = 2**63 + 1, 2**64 - 1, set(), np.zeros(8, np.uint64)

    def process(self, port, line):
        digest = 0xCBF29CE484222325
        for byte in line.encode():
            digest = ((digest ^ byte) * 0x100000001B3) & self.mask
        self.state ^= (self.state << 13) % 2**64
        self.state ^= self.state >> 7
        self.seen.add(digest)
        self.table[digest % 8] = digest
        self.send({"digest": digest, "low": self.state & 0xFFFF, "share": self.state / 2**64, "hex": hex(digest)})


@case(integers)
class SortsAndUpdates(Reporting):
    """On both sides of the lengths from which on Python sorts and NumPy updates."""

    def start(self):
        self.pairs, self.short, self.long, self.grid = [], np.arange(6.0), np.ones(20_000, "i2"), np.ones((2, 6))

    def process(self, port, number):
        self.pairs.append((number % 5, str(number)))
        del self.pairs[: len(self.pairs) // 40 * 40]
        self.send((sorted(self.pairs, key=lambda pair: pair[0], reverse=number > 0), sorted(self.pairs)))
        self.short[1:] -= self.short[:-1]
        self.short[:3] += self.short[3:]
        self.short %= 7
        self.long *= number
        self.grid += self.short
        self.send(dict(Counter(str(number)), sign=number < 0))


@case(integers)
class NumPyByInterpreter(Reporting):
    transient = ("random",)

    def start(self):
        self.random, self.bins = np.random.default_rng(0), np.zeros(4)

    def process(self, port, number):
        self.bins[drawn := self.random.integers(4)] += np.mean([number, 1])
        self.send((drawn, drawn.real, np.round(drawn), np.max(np.array([number, 0]), axis=0)))
        self.send(sum(first * second for first, second in itertools.combinations(range(number % 4), 2)))


@case(integers)
class Inherits(Totals):
    def process(self, port, number):
        def shifted(value):
            return value + number

        super().process(port, (str(number % 3), shifted(1) % 2))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("cls", "inputs", "outputs", "params"), CASES)
def test_the_answer_is_the_same(cls, inputs, outputs, params, seed, monkeypatch):
    monkeypatch.setattr(knowledge, "RESULTS_WORTH_COMPILING", 100)
    fast = hws.compiled(type(cls.__name__, (cls,), {}))
    expected, found = (run_filter(use, inputs(random.Random(seed)), params, outputs=outputs) for use in (cls, fast))
    for port in outputs:
        assert expected[port]
        for number, (want, got) in enumerate(zip(expected[port], found[port], strict=False)):
            assert described(got) == described(want), f"record {number} of {port}"
        assert len(found[port]) == len(expected[port])
