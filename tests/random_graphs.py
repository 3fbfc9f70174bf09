"""Seeded random graphs, and what each must deliver, worked out without the engine."""

import math
import random
from collections import Counter, defaultdict

import hws

ROUTES = ["round-robin", "broadcast", "labeled", "demand", "local"]
FIELDS = ("name", "hops", "producer", "number", "time")
#: The watermark that every instance sends last.
END_OF_TIME = 10**9
GROUP = {"use": "group", "size": 3}


class Node(hws.Filter):
    """A record is (name, hops left). Each that comes is reported, and passed to every port while it has hops."""

    resume = "attributes"

    def __init__(self, count, hops, quits_after):
        self.count, self.hops, self.quits_after = count, hops, quits_after
        self.made = self.instance
        self.numbers = Counter()
        self.latest = defaultdict(lambda: -1)
        self.halted_ports = set()
        self.seen = Counter()

    def generate(self):
        while self.made < self.count:
            self.emit(f"{self.name}/{self.made}", self.hops)
            self.made += self.instances
            yield hws.Records([])

    def emit(self, name, hops):
        for port in self.outputs:
            if port != "seen":
                self.numbers[port] += 1
                self.pass_on((name, hops, self.instance, self.numbers[port]), port)

    def pass_on(self, record, port):
        self.send(record, port)

    def process(self, port, record):
        name, hops, producer, number = record
        assert port not in self.halted_ports, "a record came after its port halted"
        assert "-after-" not in port or port.partition("-after-")[2] in self.halted_ports, "after was not kept"
        assert number > self.latest[port, producer], "a lane is out of order"
        assert self.seen.total() != self.quits_after, "a record came after halt()"
        self.latest[port, producer] = number
        self.seen[self.name, name, hops] += 1
        if self.quits_after is not None:
            if self.seen.total() == self.quits_after:
                self.halt()
        elif hops:
            self.emit(name, hops - 1)

    def on_input_halt(self, port):
        assert port not in self.halted_ports
        self.halted_ports.add(port)

    def finish(self):
        if self.quits_after is None:
            assert self.halted_ports == set(self.inputs)
            for (where, name, hops), times in self.seen.items():
                self.send((where, name, hops, times), "seen")


class BusyNode(Node):
    """Also sends watermarks, gathers records into batches that a timer sends, and holds producers.

    A record's time is the number of those that its producer has emitted. `timed_ports` are the inputs that lie on no
    cycle, whose watermarks therefore count. `hold_seconds` may be infinite, and the engine must then give way.
    """

    def __init__(self, batches, marks_every, hold_seconds, timed_ports, **plain):
        super().__init__(**plain)
        self.batches, self.marks_every, self.hold_seconds = batches, marks_every, hold_seconds
        self.timed_ports = timed_ports
        self.time = 0
        self.watermark = -1
        self.gathered = defaultdict(list)
        self.timers = set()

    def emit(self, name, hops):
        super().emit(name, hops)
        self.time += 1
        if self.time % self.marks_every == 0:
            self.mark(self.time)

    def pass_on(self, record, port):
        if self.batches and record[3] % 4:
            self.gathered[port].append((*record, self.time))
            self.start_timer(0.001, "send")
        else:
            self.send_gathered()
            self.send((*record, self.time), port)

    def send_gathered(self):
        while self.gathered:
            port, rows = self.gathered.popitem()
            self.send_batch(_as_batch(rows, self.batches), port)
        self.cancel_timer("send")
        self.timers.discard("send")

    def mark(self, time):
        self.send_gathered()
        for port in self.outputs:
            self.send_watermark(time, port)

    def start_timer(self, seconds, tag):
        if tag not in self.timers:
            self.timers.add(tag)
            self.set_timer(seconds, tag)

    def process(self, port, record):
        *plain, time = record.values() if isinstance(record, dict) else _plain(record)
        assert port not in self.timed_ports or time >= self.watermark, "a watermark overtook a record"
        super().process(port, plain)
        producer, number = plain[2:]
        if self.hold_seconds and number % 5 == 1:
            self.hold(producer)
            if self.hold_seconds < math.inf:
                self.start_timer(self.hold_seconds, producer)
        if self.hold_seconds == math.inf and self.seen.total() > 4:
            self.release(producer)  # Each frame that passes a hold takes rounds of the vote.

    def on_timer(self, tag):
        assert tag in self.timers, "a timer fired twice, or after it was cancelled"
        assert self.seen.total() != self.quits_after, "a timer fired after halt()"
        self.timers.remove(tag)
        if tag == "send":
            self.send_gathered()
        else:
            self.release(tag)

    def on_watermark(self, time):
        if time is not None:
            assert time > self.watermark, "the watermark did not grow"
            self.watermark = time

    def on_cycle_dry(self):
        self.send_gathered()

    def finish(self):
        super().finish()
        if self.timed_ports and self.quits_after is None:
            assert self.watermark == END_OF_TIME, "the last watermark never came"
        self.mark(END_OF_TIME)


def _as_batch(rows, kind):
    import numpy as np
    import pyarrow as pa

    if kind == "arrow":
        return pa.record_batch(list(map(list, zip(*rows, strict=True))), names=FIELDS)
    return np.array(rows, [(field, "U16" if field == "name" else "i8") for field in FIELDS])


def _plain(record):
    return record.item() if hasattr(record, "dtype") else record


def make(seed, *, cycles, busy=False, transport="auto", prefix="", scale=1, into=None):
    """Adds a graph to a topology. Returns it, and how often each (filter, name, hops) must be seen.

    A `busy` graph has `BusyNode`s, and encoders and decoders on its streams.
    """
    rng = random.Random(seed)
    topology = into or hws.Topology(f"random-{seed}")
    names = [f"{prefix}f{index}" for index in range(rng.randint(2, 6))]
    nodes = {}
    for name in names:
        quits = rng.randint(1, 20) if name != names[0] and rng.random() < 0.15 else None
        count = rng.choice([0, 1, 7, 30]) * scale if quits is None and rng.random() < 0.7 else 0
        hops = rng.randint(0, 3)
        if name == names[0]:
            count, hops = max(count, 7), max(hops, 2)
        nodes[name] = {"count": count, "hops": hops, "quits_after": quits}
    instances = {name: rng.randint(1, 3) for name in names}
    pairs = [(rng.choice(names), rng.choice(names)) for _ in range(rng.randint(len(names), 2 * len(names)))]
    pairs = [pair if cycles else tuple(sorted(pair)) for pair in pairs if cycles or pair[0] != pair[1]]
    edges, awaitable, timed_ports = defaultdict(list), defaultdict(list), defaultdict(list)
    for index, (source, target) in enumerate(pairs):
        route, port, keys = rng.choice(ROUTES), f"p{index}", {}
        is_on_cycle = source in _reached(target, pairs)
        if awaitable[target] and rng.random() < 0.4:
            keys["after"] = rng.choice(awaitable[target])
            port += f"-after-{keys['after']}"
        elif not is_on_cycle:
            awaitable[target].append(port)
        if not is_on_cycle:
            timed_ports[target].append(port)
        if rng.random() < 0.2:
            keys["codecs"] = ["lz4"]
        if busy:
            keys |= _parts(route, rng)
        topology.stream(f"{source}.p{index}", f"{target}.{port}", route=route, transport=transport, **keys)
        edges[source].append((target, instances[target] if route == "broadcast" else 1))
    for name in names:
        params = {**nodes[name], **_habits(rng), "timed_ports": timed_ports[name]} if busy else nodes[name]
        topology.filter(name, BusyNode if busy else Node, instances=instances[name], params=params)
    return topology, names, _expected(nodes, edges)


def _habits(rng):
    return {
        "batches": rng.choice([None, "arrow", "numpy"]),
        "marks_every": rng.choice([2, 10, 1000]),
        "hold_seconds": rng.choice([0, 0, 0, 0.002, 0.002, math.inf]),
    }


def _parts(route, rng):
    """Each choice leaves the records as they were."""
    choices = [{}, {"encoders": ["json"], "decoders": ["json"]}, {"decoders": [GROUP, "ungroup"]}]
    if route != "labeled":
        choices += [{"encoders": [GROUP, "ungroup"]}, {"encoders": [GROUP], "decoders": ["ungroup"]}]
    return rng.choice(choices)


def tally(reports):
    seen = Counter()
    for where, name, hops, times in reports:
        seen[where, name, int(hops)] += int(times)
    return seen


def _reached(start, pairs):
    reached = {start}
    while more := {target for source, target in pairs if source in reached} - reached:
        reached |= more
    return reached


def _expected(nodes, edges):
    seen = Counter()

    def emit(source, name, hops, times):
        for target, copies in edges[source]:
            if nodes[target]["quits_after"] is None:
                seen[target, name, hops] += times * copies
                if hops:
                    emit(target, name, hops - 1, times * copies)

    for source, node in nodes.items():
        for number in range(node["count"]):
            emit(source, f"{source}/{number}", node["hops"], 1)
    return seen
