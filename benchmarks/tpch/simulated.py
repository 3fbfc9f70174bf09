"""What a rank sends for Q9 on many simulated ranks. Counts, not times."""

import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import hws
from benchmarks.tpch import flows
from hws.scheduler.job import Job
from hws.scheduler.settings import Settings
from hws.testing.simulation import SimulatedLink, Simulation
from hws.topology.load import make_graph

RANKS_PER_NODE = 32
#: A rank's rows of each table, in TPC-H's proportions but for the suppliers, who would each be a hot key. On many ranks
#: each row is a frame of its own, which is what the simulation's time goes by.
ROWS = {"lineitem": 120, "orders": 30, "partsupp": 16, "part": 4, "supplier": 4}
#: An idle rank looks at all its filters each time that it wakes, which is most of what a simulation costs.
_LEAST_SLEEP_SECONDS = 0.005


def _share(table: str, rank: int, ranks: int) -> pa.Table:
    """With the columns that Q9 uses."""
    count, random = ROWS.get(table, 25), np.random.default_rng(rank)
    own, amounts = rank * count + np.arange(count), random.random(count)
    parts, suppliers = ROWS["part"] * ranks, ROWS["supplier"] * ranks
    offers = own if table == "partsupp" else random.integers(0, 4 * parts, count)
    part, supplier = offers // 4, (offers // 4 + offers % 4 * (suppliers // 4)) % suppliers
    columns = {
        "lineitem": {"l_orderkey": own // 4, "l_partkey": part, "l_suppkey": supplier}
        | dict.fromkeys(["l_extendedprice", "l_discount", "l_quantity"], amounts),
        "orders": {"o_orderkey": own, "o_orderdate": (own % 2500).astype("M8[D]")},
        "partsupp": {"ps_partkey": part, "ps_suppkey": supplier, "ps_supplycost": amounts},
        "part": {"p_partkey": own, "p_name": np.where(amounts < 0.054, "green", "red")},
        "supplier": {"s_suppkey": own, "s_nationkey": own % 25},
        "nation": {"n_nationkey": own, "n_name": own.astype(str)},
    }
    return pa.table(columns[table])


def q9(ranks: int) -> dict[str, int]:
    """The most of any one rank: in all, and for the sides of joins. At this size, most bytes are frames' headers.

    The tables stand for far larger ones, so only `nation` counts as a small file.
    """
    with tempfile.TemporaryDirectory() as folder:
        for table in (*ROWS, "nation"):
            Path(folder, table).mkdir()
            for rank in range(ranks if table in ROWS else 1):
                pq.write_table(_share(table, rank, ranks), f"{folder}/{table}/{rank:05}.parquet")
        job = hws.Topology("q9")
        flows.q9(lambda table: job.read(f"{folder}/{table}/*.parquet")).write(f"{folder}/out.csv")
        graph = make_graph(job.document, {}, "q9")

        def main(link: SimulatedLink) -> dict[str, int]:
            sleep = link.sleep
            with mock.patch.object(link, "sleep", lambda seconds: sleep(max(seconds, _LEAST_SLEEP_SECONDS))):
                outcome = (running := Job(link, Settings(quiet=True, owns_process=False))).run(lambda _: graph)
            sent: Counter[str] = Counter()
            for outlet in running.rank.outlets:
                if "+spread-" in outlet.stream.source and outlet.port != "stays":
                    way = "copied" if outlet.route.broadcast else "sent by key"
                    sent.update({f"rows {way}": outlet.counts["records"], f"bytes {way}": outlet.counts["bytes"]})
            return {**link.sent, **sent, "status": outcome.status}

        with mock.patch("hws.scheduler.plan.joins._SMALL_BYTES", Path(folder, "nation/00000.parquet").stat().st_size):
            results = Simulation(ranks, max(1, ranks // RANKS_PER_NODE)).run(main)
    if any(result["status"] for result in results):
        raise AssertionError(f"Q9 failed on {ranks} ranks")
    return {name: max(result[name] for result in results) for name in results[0] if name != "status"}
