"""Random tables, jobs that run one filter on them, and DuckDB's answer to compare with."""

import datetime
import decimal
import itertools
import math
import os
import random

import duckdb
import pyarrow as pa

import hws
from hws import batches
from hws.scheduler.job import DONE, STOPPED, Job
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Checkpoints, Settings
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph

SEEDS = int(os.environ.get("HWS_TEST_SEEDS", 6))
TINY_BUDGET = 100_000

WORDS = ["", "a", "A", "ab", "é", "a\0", "the same long beginning 1", "the same long beginning 2", 'it\'s "so"']
#: Each type, with a value for each small number.
KINDS = {
    pa.int8(): lambda n: n % 200 - 100,
    pa.int64(): lambda n: (n - 3) * 3**30,
    pa.uint64(): lambda n: 2**64 - 1 - n if n % 2 else n,
    pa.float64(): lambda n: [math.nan, -0.0, 0.0, math.inf, -1.5][n] if n < 5 else n / 4,
    pa.float32(): lambda n: n / 4,
    pa.bool_(): lambda n: n % 2 == 0,
    pa.string(): lambda n: WORDS[n % len(WORDS)] + "x" * (n // len(WORDS)),
    pa.large_string(): lambda n: f"n{n}",
    pa.binary(): lambda n: bytes([n % 3, n // 3 % 256, 255])[: 1 + n % 3],
    pa.dictionary(pa.int32(), pa.string()): lambda n: f"d{n}",
    pa.decimal128(12, 2): lambda n: decimal.Decimal(n - 4) / 4,
    pa.date32(): lambda n: datetime.date(1969, 12, 28) + datetime.timedelta(n),
    pa.time64("us"): lambda n: n * 1001,
    pa.timestamp("ns"): lambda n: 10**18 + n,
    pa.timestamp("us", "Europe/Paris"): lambda n: 1_698_537_600_000_000 + n * 1_800_000_000,
    pa.list_(pa.int32()): lambda n: [n // 3, None, 1][: n % 4],
    pa.struct({"x": pa.int32(), "y": pa.string()}): lambda n: {"x": n % 3 or None, "y": str(n // 3)},
}
FLAT_KINDS = [kind for kind in KINDS if not pa.types.is_nested(kind)]


def random_column(rng, kind, rows, different):
    values = [None if rng.random() < 0.1 else KINDS[kind](rng.randrange(different)) for _ in range(rows)]
    return pa.array(values, kind)


def random_table(rng, rows=1500):
    """Keys a and b and a column c of any types, numbers i, f and d, and the row's number."""
    different = rng.choice([3, 12, 400])
    columns = {name: random_column(rng, rng.choice(list(KINDS)), rows, different) for name in "abc"}
    numbers = {"i": pa.int64(), "f": pa.float32(), "d": pa.decimal128(12, 2)}
    columns |= {name: random_column(rng, kind, rows, 50) for name, kind in numbers.items()}
    return pa.table({**columns, "row": range(rows)})


#: By name: the items of each source, and the batches and records that came out.
SOURCES, RESULTS = {}, {}


class Source(hws.Filter):
    resume = "replay"
    endless = False

    def generate(self):
        items = SOURCES[self.name]
        start, stop = (len(items) * at // self.instances for at in (self.instance, self.instance + 1))
        for item in items[start:stop]:
            yield hws.Batch(item) if batches.as_batch(item) is not None else item
            yield hws.Wait(0)


class Collect(hws.Filter):
    def start(self):
        self.got = []

    def process(self, port, record):
        self.got.append(record)

    def process_batch(self, port, batch):
        self.got.append(batch)

    def finish(self):
        RESULTS[self.name] = self.got


def in_batches(table, rows=100):
    return table.to_batches(rows) if len(table) else [pa.RecordBatch.from_pylist([], table.schema)]


def topology_of(use, params, inputs, **keys):
    """`inputs` has for each port a table, or a list of batches and records."""
    topology = hws.Topology("tables")
    topology.filter("tested", f"hws.filters:{use}", params=params, **{"instances": "all", **keys})
    for port, items in inputs.items():
        SOURCES[port] = in_batches(items) if isinstance(items, pa.Table) else items
        topology.filter(port, Source, instances="all")
        topology.stream(port, f"tested.{port}")
    topology.filter("collect", Collect)
    topology.stream("tested", "collect")
    return topology


def run(topology, ranks=1, memory=0, checkpoints=None, seed=0):
    """What "collect" got. With a folder for `checkpoints`, the job is stopped and resumed again and again."""
    graph = make_graph(topology.document, {}, "tables.py")
    saving = Checkpoints(checkpoints) if checkpoints else None
    settings = Settings(Limits(memory_bytes=memory), True, checkpoints=saving, owns_process=False)

    def main(link, turns):
        counter = itertools.count()
        return Job(link, settings, lambda: next(counter) > turns).run(lambda _: graph)

    for stops in range(30):
        outcomes = Simulation(ranks, seed=seed + stops).run(lambda link: main(link, 3 * 3**stops))  # noqa: B023
        assert outcomes[0].status in (DONE, STOPPED), [outcome.message for outcome in outcomes]
        if outcomes[0].status == DONE:
            assert stops or not checkpoints
            return RESULTS.pop("collect")
    raise AssertionError("it never gets done")


def run_somehow(topology, seed, folder):
    """Six seeds go through 1, 2 and 5 ranks, each with and without a tiny budget and resumes."""
    options = {"memory": TINY_BUDGET, "checkpoints": folder / "saved"} if seed % 2 else {}
    if seed % 12 >= 6:
        options = {"checkpoints": folder / "saved"} if seed % 2 else {"memory": TINY_BUDGET}
    return run(topology, (1, 2, 5)[seed % 3], seed=seed, **options)


def as_table(got):
    return pa.Table.from_batches(got)


def in_duckdb(query, **tables):
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("set TimeZone = 'UTC'").fetchall()
        connection.execute("set disabled_optimizers = 'filter_pushdown'").fetchall()  # It loses NaN in DuckDB 1.4.
        for name, table in tables.items():
            connection.register(name, table)
        return connection.sql(query).to_arrow_table()


def assert_same(got, expected, *, in_order=False):
    """Zones and the widths of offsets may differ, as DuckDB keeps neither, and so may the last digits of floats."""
    got = in_duckdb("from got", got=got)
    assert got.schema == expected.schema
    rows = [[_plain(row) for row in batches.rows(table)] for table in (got, expected)]
    assert rows[0] == rows[1] if in_order else sorted(rows[0]) == sorted(rows[1])


def _plain(row):
    return [f"{value + 0.0:.9g}" if isinstance(value, float) else repr(value) for value in row.values()]


def seeded(seed, name):
    return random.Random(f"{name} {seed}")
