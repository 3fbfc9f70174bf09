"""Users' own parts, stacked."""

import numpy as np
import pytest

import hws
from hws.scheduler.plan.file_ends import Relay
from hws.testing import run_part, run_topology


def test_parts_start_from_the_far_end_and_every_flush_arrives():
    events = []

    class Holds:
        def __init__(self, mark):
            self.mark, self.kept = mark, []

        def start(self):
            events.append(f"start {self.mark}")

        def keep(self, record):
            self.kept.append(record + self.mark)

        encode = decode = keep

        def finish(self):
            events.append(f"finish {self.mark}")
            for record in self.kept:
                (self.send if isinstance(self, hws.Encoder) else self.deliver)(record)

    class Encodes(Holds, hws.Encoder):
        pass

    class Decodes(Holds, hws.Decoder):
        pass

    class Writes(Holds, hws.Sender):
        def send(self, record):
            events.append(record)

    class Shifts(hws.Codec):
        def __init__(self, mark):
            self.mark = mark.encode()

        def encode(self, data):
            return self.mark + data

        def decode(self, data):
            assert type(data) is bytes and data.startswith(self.mark)
            return data[1:]

    def parts(cls, marks):
        return [{"use": cls, "mark": mark} for mark in marks]

    topology = hws.Topology("stack")
    topology.filter("relay", Relay)
    stack = {"encoders": parts(Encodes, "12"), "codecs": parts(Shifts, "xy"), "decoders": parts(Decodes, "34")}
    topology.write("relay", {"use": Writes, "mark": "w"}, **stack)
    run_topology(topology, inputs={"relay": ["a", "b"]})
    starts, finishes = [f"start {mark}" for mark in "w4321"], [f"finish {mark}" for mark in "1234"]
    assert events == [*starts, *finishes, "a1234", "b1234", "finish w"]


def test_an_encoder_may_keep_and_change_what_the_filter_reuses():
    class Reuses(hws.Filter):
        def generate(self):
            record = {}
            for record["number"] in range(2):
                yield record

    class Marks(hws.Encoder):
        def start(self):
            self.kept = []

        def encode(self, record):
            record["marked"] = True
            self.kept.append(record)

        def finish(self):
            self.send(self.kept)

    topology = hws.Topology("copies")
    topology.filter("reuses", Reuses)
    topology.stream("reuses", topology.filter("marked", Relay), encoders=[Marks])
    assert run_topology(topology, outputs=["marked", "reuses"]).outputs == {
        "marked": [[{"number": 0, "marked": True}, {"number": 1, "marked": True}]],
        "reuses": [{"number": 0}, {"number": 1}],
    }


def test_every_part_knows_its_stream():
    seen = set()

    class Notes:
        def start(self):
            seen.add((type(self).__name__, self.stream, self.producer, self.consumer, self.instance, self.instances))

    kinds = (hws.Encoder, hws.Decoder, hws.Route, hws.Codec, hws.Sender)
    encoder, decoder, route, codec, sender = (type(kind.__name__, (Notes, kind), {}) for kind in kinds)
    topology = hws.Topology("names")
    topology.filter("a", hws.Filter)
    topology.filter("b", Relay, instances=2)
    topology.stream("a", "b", encoders=[encoder], decoders=[decoder], route=route, codecs=[codec])
    topology.write("b", sender)
    run_topology(topology, ranks=2)
    near = {(kind, "a.out -> b.in", "a", "b", 0, 1) for kind in ("Encoder", "Route", "Codec")}
    far = {(kind, "a.out -> b.in", "a", "b", index, 2) for kind in ("Decoder", "Codec") for index in range(2)}
    assert seen == near | far | {("Sender", "b.out -> write", "b", None, index, 2) for index in range(2)}


def test_a_route_of_the_users_splits_batches_by_row():
    class Sign(hws.Route):
        def pick(self, record):
            return np.int64(record < 0)

    assert run_part(Sign, [hws.Batch(np.array([1, -2, 3]))]) == [[1, 3], [-2]]


@pytest.mark.parametrize("choice", [2, -1, None, 0.0, "0"])
def test_a_route_cannot_pick_nobody_by_mistake(choice):
    class Wrong(hws.Route):
        def pick(self, record):
            return choice

    with pytest.raises(hws.JobError, match=r"Wrong.pick\(\) gave .*, not an instance from 0 to 1"):
        run_part(Wrong, [1])


def test_a_reader_can_halt():
    class Endless(hws.Deliverer):
        def generate(self):
            for number in range(10**9):
                if number == 3:
                    self.halt()
                yield number

    assert run_part(Endless) == [0, 1, 2, 3]


def test_parts_of_an_installed_package_are_found_by_name(job):
    job.write("site/shout-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: shout\nVersion: 1\n")
    job.write("site/shout-1.dist-info/entry_points.txt", "[hws.encoders]\nshout = shout:Shout\n")
    job.write("site/shout.py", "import hws\nclass Shout(hws.Encoder):\n  def encode(self, r): self.send(r.upper())\n")
    job.write("in.txt", "quiet\n")
    job.write("job.toml", '[[streams]]\nread = "in.txt"\nencoders = ["shout"]\nwrite = "out.txt"\n')
    job.run("job.toml", ranks=2, env={"PYTHONPATH": str(job.folder / "site")})
    assert job.lines("out.txt") == ["QUIET"]
