"""Seeded random graphs, and what each must deliver, worked out without the engine."""

import random
from collections import Counter, defaultdict

import hws

ROUTES = ["round-robin", "broadcast", "labeled", "demand", "local"]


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
                self.send((name, hops, self.instance, self.numbers[port]), port)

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


def make(seed, *, cycles, transport="auto", prefix="", scale=1, into=None):
    """Adds a graph to a topology. Returns it, and how often each (filter, name, hops) must be seen."""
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
    for name in names:
        topology.filter(name, Node, instances=instances[name], params=nodes[name])
    pairs = [(rng.choice(names), rng.choice(names)) for _ in range(rng.randint(len(names), 2 * len(names)))]
    pairs = [pair if cycles else tuple(sorted(pair)) for pair in pairs if cycles or pair[0] != pair[1]]
    edges, awaitable = defaultdict(list), defaultdict(list)
    for index, (source, target) in enumerate(pairs):
        route, port, keys = rng.choice(ROUTES), f"p{index}", {}
        if awaitable[target] and rng.random() < 0.4:
            keys["after"] = rng.choice(awaitable[target])
            port += f"-after-{keys['after']}"
        elif source not in _reached(target, pairs):
            awaitable[target].append(port)
        if rng.random() < 0.2:
            keys["codecs"] = ["lz4"]
        topology.stream(f"{source}.p{index}", f"{target}.{port}", route=route, transport=transport, **keys)
        edges[source].append((target, instances[target] if route == "broadcast" else 1))
    return topology, names, _expected(nodes, edges)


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
