"""Every encoder, decoder, route and codec; queues of each kind; a cycle, timers and a hold."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from halfway import STORING, Numbers, Passes, Tags

import hws


class Shapes(Numbers):
    def must_wait(self):
        # The slow filters would keep the cycle from getting that far.
        return (STORING and not Path("third-round").exists()) or super().must_wait()

    def emit(self, n):
        self.send(n)
        self.send({"key": f"k{n % 7}", "n": n}, "rows")
        self.send((f"k{n % 7}", n), "pairs")
        if n % 20 == 19:
            numbers = np.arange(n - 19, n + 1)
            self.send_batch(numbers, "arrays")
            self.send_batch(pa.record_batch({"n": numbers}), "tables")
            self.send_watermark(n, "arrays")


class Distinct(hws.Encoder):
    def start(self):
        self.seen = set()
        self.pass_on = self.send
        self.check = self.is_new

    def is_new(self, key):
        return key not in self.seen

    def encode(self, record):
        if self.check(record[0]):
            self.seen.add(record[0])
            self.pass_on(record)


class Sevens(hws.Route):
    count = 0

    def pick(self, record):
        self.count += 1
        return (self.count - 1) // 7 % self.consumers


class Holds(Passes):
    def process(self, port, record):
        if STORING:
            self.hold(0)
        else:
            self.release(0)
        self.send(record)


class Replays(hws.Filter):
    resume = "replay"

    def generate(self):
        for number in range(100):
            while STORING and number == 50:
                yield hws.Wait(0.05)
            yield number, STORING


class Alarms(hws.Filter):
    """Only timers from the checkpoint can make it send."""

    def start(self):
        if STORING:
            self.set_timer(0.05, "repeats", repeat=True)
            self.set_timer(0.05, ("once", 1))

    def on_timer(self, tag):
        if STORING:
            if tag != "repeats":
                self.set_timer(0.05, tag)
        else:
            self.send([tag])
            self.cancel_timer(tag)


class Rounds(hws.Filter):
    """In each of five rounds, ten records count down. Those of the third go round until the checkpoint."""

    round = 0

    def on_cycle_dry(self):
        self.round += 1
        for number in range(self.instance, 10 if self.round <= 5 else 0, self.instances):
            self.send((self.round, number, 3), "again")

    def process(self, port, record):
        started_in, number, hops = record
        if STORING and started_in == 3 and hops == 1:
            Path("third-round").touch()
            self.send(record, "again")
        elif hops:
            self.send((started_in, number, hops - 1), "again")
        else:
            self.send((started_in, self.round, number, STORING))


topology = hws.Topology("streams")
topology.filter("shapes", Shapes)


def add(name, source, use=Passes, instances=1, params=None, **keys):
    topology.filter(name, use, instances=instances, params=params or {})
    topology.stream(source, name, **keys)
    topology.write(name, f"out/{name}.jsonl")


PARTS = [
    {"use": "regex", "pattern": "[135]", "field": "key"},
    {"use": "enumerate", "field": "id"},
    {"use": "fields", "fields": ["id", "n"]},
    {"use": "group", "size": 50},
    "ungroup",
]
add("encoders", "shapes.rows", encoders=PARTS)
add("decoders", "shapes.rows", decoders=PARTS)
add("json", "shapes.rows", encoders=["json"], decoders=["json"])
add("combine", "shapes.pairs", encoders=["combine"])
add("combine_min", "shapes.pairs", encoders=[{"use": "combine", "function": "min"}])
add("distinct", "shapes.pairs", encoders=[Distinct])

for route in ("round-robin", "broadcast", "labeled", "local"):
    add(route.replace("-", "_"), "shapes.pairs", Tags, 7 if route == "round-robin" else 2, route=route)
add("sevens", "shapes", Tags, 2, route=Sevens)
add("demand", "shapes", Tags, 2, {"slow": True}, route="demand")
add("demand_arrays", "shapes.arrays", Tags, 2, {"slow": True}, route="demand")
add("slow", "shapes.arrays", Tags, 1, {"slow": True}, transport="tcp")
add("held", "shapes.arrays", Holds)

for name, source, codecs in [
    ("records", "shapes", ["lz4"]),
    ("arrays", "shapes.arrays", ["zstd"]),
    ("tables", "shapes.tables", []),
]:
    topology.filter(f"queued_{name}", Passes)
    topology.stream("shapes.rows", f"queued_{name}.first", encoders=[{"use": "regex", "pattern": "x", "field": "key"}])
    topology.stream(source, f"queued_{name}", codecs=codecs, after="first")
    topology.write(f"queued_{name}", f"out/queued_{name}.jsonl")

topology.write(topology.filter("replays", Replays), "out/replays.jsonl")
topology.write(topology.filter("alarms", Alarms), "out/alarms.jsonl")
topology.filter("rounds", Rounds, instances=2)
topology.stream("rounds.again", "rounds", route="round-robin", encoders=[{"use": "group", "size": 4}, "ungroup"])
topology.write("rounds", "out/rounds.jsonl")
