"""A labeled stream delivers large batches, however many consumers it has. Marked batches stand for their records."""

import numpy as np
import pyarrow as pa
import pytest

import hws
from hws import batches
from hws.testing import run_topology


class Small(hws.Filter):
    """Sends its numbers in order, in one buffer that it uses again, with a plain record now and then."""

    def __init__(self, count, rows, as_table, records=False):
        self.count, self.rows, self.as_table, self.records = count, rows, as_table, records

    def generate(self):
        buffer = np.empty(self.rows, [("number", "i8"), ("producer", "i8")])
        numbers = np.empty(self.rows, "i8")
        for first in range(0, self.count, self.rows + 1):
            buffer["number"] = numbers[:] = np.arange(first, first + self.rows)
            buffer["producer"] = self.instance
            table = pa.record_batch({"number": numbers, "producer": buffer["producer"]})
            yield hws.Batch(table if self.as_table else buffer)
            if self.records:
                yield {"number": first + self.rows, "producer": self.instance}


class Sizes(hws.Filter):
    def start(self):
        self.sizes, self.last = [], {}

    def process(self, port, record):
        self.note([record["number"]], [record["producer"]])

    def process_batch(self, port, batch):
        self.note(batches.column(batch, "number").tolist(), batches.column(batch, "producer").tolist())

    def note(self, numbers, producers):
        self.sizes.append(len(numbers))
        for number, producer in zip(numbers, producers, strict=True):
            assert self.owns(number) and number > self.last.get(producer, -1)
            self.last[producer] = number

    def finish(self):
        self.send(self.sizes)


def sizes(producers, consumers, ranks, **params):
    topology = hws.Topology("pieces")
    topology.filter("small", Small, instances=producers, params=params)
    topology.filter("sizes", Sizes, instances=consumers)
    topology.stream("small", "sizes", route="labeled", key="number")
    return [size for own in run_topology(topology, outputs=["sizes"], ranks=ranks).outputs["sizes"] for size in own]


@pytest.mark.parametrize("as_table", [False, True])
def test_one_producer_to_many(as_table):
    found = sizes(1, 200, 3, count=100_000, rows=399, as_table=as_table)
    assert sum(found) == 250 * 399 and np.median(found) > 200


def test_many_producers_to_many():
    found = sizes(40, 40, 4, count=400, rows=399, as_table=True)
    assert sum(found) == 40 * 399 and np.median(found) > 100


@pytest.mark.parametrize("ranks", [1, 3])
def test_records_keep_their_place_among_batches(ranks):
    assert sum(sizes(2, 3, ranks, count=2000, rows=9, as_table=True, records=True)) == 4000


class Marked(hws.Filter):
    def generate(self):
        yield hws.Batch(batches.as_tuples(pa.record_batch({"0": ["a", "b"], "1": [1, None]})))
        yield hws.Batch(batches.as_values(pa.record_batch({"0": ["c", "d"]})))


class Both(hws.Filter):
    def process(self, port, record):
        self.send(record)

    def process_batch(self, port, batch):
        raise AssertionError("it was sent records")


@pytest.mark.parametrize("stream", [{"route": "labeled"}, {"route": "round-robin", "decoders": ["enumerate"]}])
def test_marked_batches_are_their_records(stream):
    topology = hws.Topology("marked")
    topology.stream(topology.filter("marked", Marked), topology.filter("both", Both, instances=2), **stream)
    outputs = run_topology(topology, outputs=["marked", "both"], ranks=2).outputs
    assert outputs["marked"] == [("a", 1), ("b", None), "c", "d"]
    assert {record[1] if "decoders" in stream else record for record in outputs["both"]} == set(outputs["marked"])
