"""Rows come out of a flow in the order of its input, on any ranks."""

import gzip
import itertools
import json
import os
import random
import threading
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import hws
from hws.scheduler.job import DONE, Job
from hws.scheduler.plan.limits import Limits
from hws.scheduler.runtime import places, writer_outlet
from hws.scheduler.settings import Checkpoints, Settings
from hws.testing import run_topology
from hws.testing.simulation import Simulation
from hws.topology.documents import KEEPS_ORDER
from hws.topology.load import make_graph

pytestmark = pytest.mark.usefixtures("simulated")

SEEDS = int(os.environ.get("HWS_TEST_SEEDS", 25))
#: Each simulated rank is a thread, and has its `link` here.
this_rank = threading.local()


def slowly(row):
    if row["n"] % 7 == 0 and hasattr(this_rank, "link"):
        this_rank.link.sleep(0.002)
    return {"n": row["n"] + 1}


def repeated(row):
    return [{"n": 3 * row["n"] + more} for more in range(row["n"] % 3)]


def is_kept(row):
    return row["n"] % 5 != 0


def negated(batch):
    return {"n": -batch["n"].to_numpy()}


def plus_checksum(row, others):
    return {"n": row["n"] + sum(at * it["n"] for at, it in enumerate(as_rows(others)[:50])) % 1000}


def rows_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


class Passes(hws.Filter):
    def process(self, port, row):
        self.send(row)


def as_rows(collected):
    return collected if isinstance(collected, list) else collected.to_pylist()


def by_number(paths):
    return sorted(paths, key=lambda path: int(path.stem.rpartition("-")[2]))


def write_input(path, rows):
    table = pa.Table.from_pylist(rows, pa.schema({"n": pa.int64()}))
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=16)
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    else:
        text = "".join(f"{json.dumps(row)}\n" for row in rows).encode()
        path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)


def random_source(rng, job, folder):
    rows = [{"n": number} for number in rng.sample(range(1000), rng.choice([1, 4, 60, 200]))]
    kind = rng.choice(["items", "table", "files", "files", "csv", "parquet", "jsonl", "jsonl.gz"])
    if kind in ("items", "table"):
        return job.items(rows if kind == "items" else pa.Table.from_pylist(rows)), rows
    folder.mkdir()
    cuts = sorted({0, len(rows), *rng.choices(range(len(rows)), k=rng.choice([0, 2, 12]))})
    for number, (start, stop) in enumerate(itertools.pairwise(cuts)):
        write_input(folder / f"{number}.{kind.replace('files', 'jsonl')}", rows[start:stop])
    if kind != "files":
        return job.read(folder, batch_rows=rng.choice([None, 5])), rows
    paths = job.files(folder).filter(Path.is_file) if rng.random() < 0.4 else job.files(folder)
    return paths.flat_map(rows_in, instances=rng.choice([None, None, 2])), rows


def random_step(rng, flow, rows, others):
    options = {"instances": rng.choice([None, None, None, 1, 2, 3, "50%"])}
    side, side_rows = rng.choice(others)
    steps = [
        (lambda: flow.map(slowly, **options), lambda row: [{"n": row["n"] + 1}]),
        (lambda: flow.flat_map(repeated, **options), repeated),
        (lambda: flow.filter(is_kept, **options), lambda row: [row] * is_kept(row)),
        (lambda: flow.map_batches(negated, **options), lambda row: [{"n": -row["n"]}]),
        (lambda: flow.where("n % 4 != 0", **options), lambda row: [row] * (row["n"] % 4 != 0)),
        (lambda: flow.select(n="n + 2", **options), lambda row: [{"n": row["n"] + 2}]),
        (lambda: flow.through(Passes, **options), lambda row: [row]),
        (lambda: flow.map(plus_checksum, side, **options), lambda row: [plus_checksum(row, side_rows)]),
    ]
    build, plain = rng.choice(steps)
    return build(), [made for row in rows for made in plain(row)]


def random_flows(rng, job, folder):
    """Some flows, which share steps, each with its rows."""
    flows = [random_source(rng, job, folder / "input")]
    for _ in range(rng.randint(0, 4)):
        flows.append(random_step(rng, *(flows[-1] if rng.random() < 0.8 else rng.choice(flows)), flows))
    return flows


def numbers_in(path):
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return file["n"][:].tolist()
    if path.suffix == ".npy":
        return np.load(path)["n"].tolist()
    if ".jsonl" in path.suffixes:
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        return [json.loads(line)["n"] for line in text.splitlines()]
    if path.suffix == ".csv":
        return list(map(int, path.read_text().split()[1:]))
    table = pq.read_table(path) if path.suffix == ".parquet" else pa.ipc.open_file(path).read_all()
    return table["n"].to_pylist()


def random_write(rng, flow, rows, path):
    """Returns a function that compares the output with the rows."""
    numbers = [row["n"] for row in rows]
    path.mkdir()
    if rng.random() < 0.15:
        flow.map(lambda row: {**row, "odd": row["n"] % 2}).write(path, use="jsonl", partition_by="odd")
        parts = {f"odd={odd}/*": [it for it in numbers if it % 2 == odd] for odd in (0, 1)}
    else:
        name = rng.choice(["out-0", "out-0", "out-{instance}"])
        formats = ["csv", "jsonl", "jsonl.gz", "parquet", "arrow", "h5", "npy"] if name == "out-0" and rows else []
        flow.write(path / f"{name}.{rng.choice(formats or ['csv', 'jsonl'])}")
        parts = {"out-*": numbers}

    def check(seed):
        for pattern, expected in parts.items():
            files = list(path.glob(pattern))
            found = [it for file in (by_number(files) if len(files) > 1 else files) for it in numbers_in(file)]
            assert found == expected, seed

    return check


def random_limits(rng):
    choices = {
        "frame_bytes": [64, 65536],
        "lane_bytes": [1, 600, 1 << 22],
        "spill_bytes": [0, 2000, 1 << 23],
        "wide_instances": [1, 32],
    }
    return {name: rng.choice(values) for name, values in choices.items()}


def run_until(moment, graph, settings, ranks, seed, on_turn=lambda link: None):
    def main(link):
        def watched_receive():
            assert link.clock < 60, "the job does not end"
            on_turn(link)
            return receive()

        this_rank.link, receive, link.receive = link, link.receive, watched_receive
        return Job(link, settings, lambda: link.rank == 0 and link.clock > moment).run(lambda _: graph)

    outcomes = Simulation(ranks, 2, seed).run(main)
    assert not any(outcome.message for outcome in outcomes), (seed, [outcome.message for outcome in outcomes])
    return outcomes[0].status


def test_random_flows_match_plain_python(tmp_path, monkeypatch):
    for seed in range(SEEDS):
        rng, job, folder = random.Random(seed), hws.Topology(), tmp_path / str(seed)
        folder.mkdir()
        monkeypatch.setattr(writer_outlet, "_LEAST_PREPARED_RUN", rng.choice([0, 1 << 20]))
        monkeypatch.setattr(places, "_STOPS_BEFORE_JOINING", rng.choice([0, 256]))
        flows = random_flows(rng, job, folder)
        options = {"ranks": 1 + seed % 5, "seed": seed, "limits": random_limits(rng)}
        if rng.random() < 0.25:
            assert as_rows(flows[-1][0].collect(**options)) == flows[-1][1], seed
            continue
        checks = [random_write(rng, *it, folder / str(at)) for at, it in enumerate([flows[-1], rng.choice(flows)])]
        run_topology(job, **options)
        for check in checks:
            check(seed)


def test_the_order_outlasts_stops_and_other_ranks(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    stops = 0
    for seed in range(SEEDS // 4):
        rng, job, folder = random.Random(f"resumed {seed}"), hws.Topology(), tmp_path / str(seed)
        folder.mkdir()
        check = random_write(rng, *random_flows(rng, job, folder)[-1], folder / "output")
        graph = make_graph(job.document, {}, "job.py")
        saving = Checkpoints(folder / "saved", 0.02)
        settings = Settings(Limits(**random_limits(rng)), True, None, saving, owns_process=False)
        moment = 0.01
        while run_until(moment * rng.uniform(0.5, 2), graph, settings, rng.randint(2, 5), seed) != DONE:
            moment, stops = moment * 1.5, stops + 1
        check(seed)
    assert stops > SEEDS // 4


def test_a_checkpoint_that_knows_of_no_order_goes_on_without(tmp_path, monkeypatch):
    job = hws.Topology()
    job.items({"n": n} for n in range(300)).map(slowly).map(slowly, instances=2).write("out.jsonl")
    graph, document = make_graph(job.document, {}, "job.py"), job.document
    for stream in document["streams"]:
        del stream[KEEPS_ORDER]
    settings = Settings(Limits(64), True, None, Checkpoints(tmp_path / "saved", 0.02), owns_process=False)
    with monkeypatch.context() as patch:
        patch.setattr("hws.scheduler.checkpoint.checkpointer.VERSION", 2)  # As if hws 0.2 had begun the job.
        assert run_until(0.02, make_graph(document, {}, "job.py"), settings, 3, 0) != DONE
    assert run_until(0.01, graph, settings, 3, 0) != DONE
    assert run_until(100, graph, settings, 3, 0) == DONE
    assert sorted(numbers_in(Path("out.jsonl"))) == list(range(2, 302))


def test_files_still_go_to_whichever_instance_is_free():
    def rank_of(path):
        this_rank.link.sleep(1 if path.name == "0.dat" else 0.01)
        return int(path.stem), this_rank.link.rank

    for number in range(30):
        Path(f"{number}.dat").write_text("x" * number)
    job = hws.Topology()
    job.files("*.dat").map(rank_of).write("out.jsonl").write("part-{instance}.jsonl")
    run_until(100, make_graph(job.document, {}, "job.py"), Settings(Limits(), True, owns_process=False), 3, 0)
    numbers, ranks = zip(*rows_in(Path("out.jsonl")), strict=True)
    assert numbers == tuple(range(30)) and ranks.count(ranks[0]) == 1
    assert [len(rows_in(Path(f"part-{number}.jsonl"))) for number in range(3)] == [10, 10, 10]


def test_the_first_and_the_last_of_a_group_follow_the_order_of_files():
    for number in range(12):
        write_input(Path(f"{number}.jsonl"), [{"n": n} for n in range(number**2, (number + 1) ** 2)])
    rows = hws.Topology().files("*.jsonl").flat_map(rows_in)
    assert rows.group_by(all="list(n)").collect().to_pylist() == [{"all": list(range(144))}]


@pytest.mark.parametrize("ordered", [True, False])
def test_the_order_of_a_sort_outlasts_other_instances(ordered):
    rows = hws.Topology(ordered=ordered).items(pa.table({"n": np.arange(500)[::-1]})).sort("n")
    rows = rows.map(dict, instances=2).map(dict, instances=3)
    assert rows.collect(ranks=4)["n"].to_pylist() == list(range(500))
    assert rows.group_by(all="list(n)").collect(ranks=4).to_pylist() == [{"all": list(range(500))}]


class Scattered(hws.Deliverer):
    """It does not say whether it ends."""

    scatter = True

    def generate(self):
        return ({"n": number} for number in range(3000))


class ScatteredWithEnd(Scattered):
    endless = False


@pytest.mark.parametrize("reader", [Scattered, ScatteredWithEnd])
def test_one_reader_for_all_instances(reader):
    rows = hws.Topology().read(reader)
    assert rows.where("n >= 0").collect()["n"].to_pylist() == list(range(3000))
    assert rows.map(dict).collect()["n"].to_pylist() == list(range(3000))


def test_files_whose_order_nothing_sees_come_largest_first():
    for number in range(3):
        Path(f"{number}.dat").write_text("x" * number)
    job = hws.Topology()
    job.files("*.dat").map(lambda path: Path(f"seen-{len(list(Path().glob('seen-*')))}").write_text(path.stem))
    run_topology(job)
    assert [Path(f"seen-{turn}").read_text() for turn in range(3)] == ["2", "1", "0"]


@pytest.mark.parametrize(("ordered", "route"), [(True, None), (False, None), (True, "local")])
def test_rows_wait_on_disk_unless_the_order_is_given_up(ordered, route):
    job = hws.Topology(ordered=ordered)
    job.items(range(6000)).map(abs).map(str, route=route).write("out.txt")
    counters = run_topology(job, ranks=3, limits={"spill_bytes": 100, "frame_bytes": 500}).counters
    numbers = list(map(int, Path("out.txt").read_text().split()))
    assert sorted(numbers) == list(range(6000))
    is_kept = ordered and not route
    assert (
        (numbers == sorted(numbers)) == any(it.get("spilled_bytes") for it in counters["streams"].values()) == is_kept
    )


def test_rows_wait_beside_their_file_and_not_in_the_scratch_folder(monkeypatch):
    monkeypatch.setenv("SLURM_TMPDIR", "missing")
    job = hws.Topology()
    job.items(range(3000)).map(str).write("new/out.txt")
    run_topology(job, ranks=3, limits={"spill_bytes": 5000, "frame_bytes": 500})
    assert Path("new/out.txt").read_text().split() == list(map(str, range(3000)))
    assert os.listdir("new") == ["out.txt"]


@pytest.mark.parametrize("kept", [1, 10_000])
def test_the_runs_that_wait_do_not_add_up_in_memory(kept, monkeypatch):
    counts, note_marker = [], places.FrameOrder.note_marker

    def counting(order, *marker):
        note_marker(order, *marker)
        counts.append(len(order.stops) + sum(map(len, order.waiting.values())))

    monkeypatch.setattr(places.FrameOrder, "note_marker", counting)
    monkeypatch.setattr(places, "_STOPS_BEFORE_JOINING", 8)
    job = hws.Topology()
    job.items(range(4000)).map(abs, instances=2).filter(lambda number: number % kept == 0).write("out.txt")
    run_topology(job, ranks=3, limits={"frame_bytes": 64, "lane_bytes": 1000, "spill_bytes": 30_000})
    assert Path("out.txt").read_text().split() == list(map(str, range(0, 4000, kept)))
    assert len(counts) > 800 and max(counts) < 200


def test_files_before_a_pipe_come_first():
    Path("a.txt").write_text("".join(f"{number}\n" for number in range(100)))
    reading, writing = os.pipe()
    os.write(writing, b"100\n")
    os.close(writing)
    assert hws.Topology().read(["a.txt", f"/dev/fd/{reading}"], use="lines").map(int).collect() == list(range(101))
    os.close(reading)


class Counting(hws.Deliverer):
    endless = scatter = True
    resume = "attributes"
    count = 0

    def generate(self):
        while True:
            self.count += 5
            yield hws.Records([{"n": number} for number in range(self.count - 5, self.count)])
            yield hws.Wait(0.005)


class CountingEverywhere(Counting):
    scatter = False


class Shown(hws.Sender):
    gather = True
    resume = "attributes"

    def send(self, row):
        with Path("shown.jsonl").open("a") as file:
            print(json.dumps(row), file=file)


def ask(run_dir, verb, **arguments):
    (run_dir / f"hws-control/{verb}.request").write_text(json.dumps({"verb": verb, "arguments": arguments}))


def run_with_requests(job, tmp_path, requests):
    """`requests` are made at their times. Returns how many rows had been shown at each."""
    shown, run_dir = [], tmp_path / "run"

    def on_turn(link):
        if link.rank == 0 and requests and link.clock > requests[0][0]:
            _, verb, arguments = requests.pop(0)
            shown.append(len(rows_in(Path("shown.jsonl"))) if Path("shown.jsonl").exists() else 0)
            ask(run_dir, verb, **arguments)

    settings = Settings(Limits(), True, run_dir, owns_process=False)
    assert run_until(100, make_graph(job.document, {}, "job.py"), settings, 3, 0, on_turn) == DONE
    return shown


def test_an_endless_flow_shows_its_rows_in_order_as_they_come(tmp_path):
    job = hws.Topology()
    job.read(Counting).map(slowly).where("n % 2 = 0").write(Shown)
    (shown,) = run_with_requests(job, tmp_path, [(0.5, "stop", {})])
    numbers = numbers_in(Path("shown.jsonl"))
    assert numbers == list(range(2, 2 * len(numbers) + 1, 2)) and shown > max(20, len(numbers) / 2)


def test_endless_shares_do_not_wait_for_each_other(tmp_path):
    job = hws.Topology()
    job.read(CountingEverywhere).map(dict).write(Shown)
    (shown,) = run_with_requests(job, tmp_path, [(0.2, "stop", {})])
    assert numbers_in(Path("shown.jsonl"))[:shown].count(0) == 3


def test_an_endless_flow_can_be_rescaled(tmp_path):
    job = hws.Topology()
    job.read(Counting).map(slowly).map(dict).write(Shown)
    requests = [(0.2, "rescale", {"name": "slowly", "instances": "2"}), (0.9, "stop", {})]
    before, after = run_with_requests(job, tmp_path, requests)
    assert json.loads((tmp_path / "run/.rescale.answer").read_text()) is None
    numbers = numbers_in(Path("shown.jsonl"))
    assert sorted(numbers) == list(range(1, len(numbers) + 1)) and after > 2 * before


def test_a_finite_flow_keeps_its_order_rather_than_be_rescaled(tmp_path):
    job = hws.Topology()
    job.items({"n": n} for n in range(3000)).map(slowly).map(dict, name="copy").write(Shown)
    run_with_requests(job, tmp_path, [(0.02, "rescale", {"name": "copy", "instances": "2"})])
    assert "ordered=False" in (tmp_path / "run/.rescale.answer").read_text()
    assert numbers_in(Path("shown.jsonl")) == list(range(1, 3001))
