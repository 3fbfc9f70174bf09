"""Outputs go on in place after a stop or a failure, on any number of ranks."""

import io
import os
import random
import re
import signal

import duckdb
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from launching import ROOT

import hws
from hws.io.files import compression
from hws.io.parquet.writer import ParquetWriter
from hws.io.writing import in_checkpoint
from hws.io.writing.array_writer import ArrayWriter
from hws.io.writing.grouping import RowGroups
from hws.io.writing.ordering import RowOrder
from hws.io.writing.table_writer import TableWriter
from hws.scheduler.checkpoint.store import Store
from hws.scheduler.job import DONE, FAILED, REFUSED, STOPPED, Job
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Checkpoints, Settings
from hws.support import owners, staging
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph

STEPS = 60
#: The step at which the job is to end early, by "stop" or "fail".
PLAN = {}
LINKS = []


class Rows(hws.Filter):
    """Its values need a wider type half way."""

    resume = "attributes"

    def __init__(self, as_batches=False, steps=STEPS):
        self.as_batches, self.steps, self.step = as_batches, steps, 0

    def generate(self):
        while self.step < self.steps:
            while self.step >= PLAN.get("stop", STEPS):  # Or the job might be done before it has heard.
                PLAN["is_stopping"] = True
                yield hws.Records([])
            self.step += 1
            if self.step == PLAN.get("fail"):
                raise MemoryError
            value = self.step + 0.5 if self.step > STEPS // 2 else self.step
            rows = [{"id": f"é{self.instance} {self.step} {row}", "value": value} for row in range(20)]
            for number, row in enumerate(rows):  # Each step's rows lie eleven steps away from the last step's.
                row |= {"at": (self.step * 11 % self.steps * 20 + number) * self.instances + self.instance}
                row |= {"kind": number % 3}
            for link in LINKS:  # Time passes, so that there are snapshots on the way.
                link.clock += 0.001
            yield hws.Batch(pa.RecordBatch.from_pylist(rows)) if self.as_batches else hws.Records(rows)


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(in_checkpoint, "PAGE_BYTES", 512)
    monkeypatch.setattr(in_checkpoint, "_HELD_PAGES", 4)
    monkeypatch.setattr(RowOrder, "held_bytes", 4000)
    monkeypatch.setattr(RowOrder, "page_bytes", 1500)
    monkeypatch.setattr(RowGroups, "held_bytes", 8000)
    monkeypatch.setattr(ArrayWriter, "held_bytes", 3000)
    monkeypatch.setattr(TableWriter, "group_bytes", 5000)
    monkeypatch.setattr(ParquetWriter, "least_prepared_bytes", 0)


def graph_of(writer, instances=1, as_batches=False, early=None):
    topology = hws.Topology("rows")
    topology.filter("rows", Rows, instances=instances, params={"as_batches": as_batches})
    topology.write("rows", writer)
    if early:
        topology.filter("few", Rows, params={"steps": 2})
        topology.write("few", early)
    return make_graph(topology.document, {}, "rows.py")


def run(graph, folder, ranks=1, **plan):
    PLAN.clear()
    PLAN.update(plan)
    limits = Limits(64, 600)
    settings = Settings(limits, True, None, folder and Checkpoints(folder, 0.002), owns_process=False)
    simulation = Simulation(ranks)
    LINKS[:] = simulation.links
    outcomes = simulation.run(lambda link: Job(link, settings, lambda: "is_stopping" in PLAN).run(lambda _: graph))
    return outcomes[0].status, "".join(outcome.message or "" for outcome in outcomes)


def contents(folder):
    """By file, what comes first, and the rest in any order."""
    found = {}
    for path in filter(os.path.isfile, folder.rglob("*")):
        with open(path, "rb") as file:
            data = (compression.wrap(file, path.name, "rb") if compression.is_compressed(path.name) else file).read()
        head, rows = parsed(io.BytesIO(data), path.name)
        found[path.relative_to(folder)] = head, rows if "ordered" in path.name else sorted(rows)
    return found


def parsed(file, name):
    kind = compression.extensions(name)[0]
    if read := {".parquet": pq.ParquetFile, ".arrow": pa.ipc.open_file, ".arrows": pa.ipc.open_stream}.get(kind):
        table = read(file).read() if kind == ".parquet" else read(file).read_all()
        return table.schema, list(map(repr, table.to_pylist()))
    if kind == ".npy":
        array = np.load(file)
        return array.dtype, array.tolist()
    if kind in (".npz", ".h5"):
        with np.load(file) if kind == ".npz" else h5py.File(file) as arrays:
            columns = [arrays[column][:] for column in arrays]
            return (list(arrays), [column.dtype for column in columns]), list(zip(*columns, strict=True))
    lines = file.read().decode("utf-16" if "wide" in name else "utf-8").splitlines()
    return kind == ".csv" and lines[0], lines


#: By the number of instances.
NAMES = {
    1: "a.jsonl a.txt a.csv.gz a.csv.xz a.csv.lz4 wide.csv a.parquet a.npy a.npz a.h5 a.arrow a.arrows a.npy.gz",
    2: "a.tsv a.jsonl.zst a.csv.bz2 a.parquet {instance}.csv {instance}.parquet {instance}.npy {instance}.h5",
    3: "{instance}.arrow ordered.csv ordered.parquet ordered.h5 ordered.npy parts.parquet parts.csv",
}
OPTIONS = {"wide": {"encoding": "utf-16"}, "ordered": {"index": "at"}, "parts": {"partition_by": "kind"}}


@pytest.mark.parametrize(("name", "instances"), [(name, count) for count in NAMES for name in NAMES[count].split()])
def test_a_broken_run_gives_the_output_of_an_unbroken_one(tmp_path, name, instances):
    rng = random.Random(f"{name} {instances}")
    as_batches, options = rng.random() < 0.5, OPTIONS.get(name.partition(".")[0], {})
    whole, broken = (
        graph_of(
            {"path": f"{tmp_path}/{it}/{name}", **options}, instances, as_batches, f"{tmp_path}/{it}/early.parquet"
        )
        for it in ("whole", "broken")
    )
    assert run(whole, None) == (DONE, "")
    folder = tmp_path / "checkpoint"
    for step in (8, 20, 33, 45):
        status, message = run(broken, folder, rng.randint(1, 3), **{rng.choice(["stop", "fail"]): step})
        assert status == STOPPED or (status == FAILED and "MemoryError" in message), message
        assert not list((tmp_path / "broken").iterdir()) and not list(folder.glob("*-output-*"))
    assert list(folder.glob("*-partial-*"))
    assert run(broken, folder, rng.randint(1, 3)) == (DONE, "")
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")
    assert not list(folder.iterdir())


OTHER_WRITERS = """
class Unlisted(Writer):
    pass

class BelowUnlisted(Unlisted):
    progress_names = ()

class CountFirst(Writer):
    progress_names = ()

    def open(self):
        self.file, self.count = self.output.open_anew(), 0
        self.file.write(bytes(8))

    def close(self):
        super().close()
        self.file.seek(0)
        self.file.write(NAME)

class WithExtension(Writer):
    progress_names, part_extension = (), ".bin"

class Commits(Writer):
    def commit(self):
        pass

class ByPath(Writer):
    progress_names = ()

    def open(self):
        self.output.seekable_path()
"""


@pytest.fixture
def samples(tmp_path):
    """The file of the format in the manual."""
    (code,) = re.findall(
        r"^# samples.py\n(.*?)^```", (ROOT / "docs/reference/streams.md").read_text("utf-8"), re.S | re.M
    )
    assert len(code.splitlines()) < 40
    (tmp_path / "samples.py").write_text(code + OTHER_WRITERS)
    return tmp_path / "samples.py"


@pytest.mark.parametrize(
    ("writer", "name", "is_in_place"),
    [
        ("Writer", "a.bin", True),
        ("Writer", "a.bin.gz", True),
        ("CountFirst", "a.bin", True),
        ("Unlisted", "a.bin", False),
        ("BelowUnlisted", "a.bin", False),
    ],
)
def test_a_users_format_goes_on_in_place_if_it_lists_its_state(tmp_path, samples, writer, name, is_in_place):
    path, folder = str(tmp_path / name), tmp_path / "checkpoint"
    graph = graph_of({"use": f"{samples}:{writer}", "path": path})
    for end, status in (({"stop": 20}, STOPPED), ({"fail": 40}, FAILED)):
        assert run(graph, folder, 2, **end)[0] == status
        assert bool(list(folder.glob("*-partial-*"))) == is_in_place != bool(list(folder.glob("*-output-*")))
    assert run(graph, folder) == (DONE, "") and not list(folder.iterdir())
    back = {"read": {"use": f"{samples}:Reader", "path": path}, "write": str(tmp_path / "back.csv")}
    assert run(make_graph({"streams": [back]}, {}, "back.toml"), None, 3) == (DONE, "")
    values = [step + 0.5 * (step > STEPS // 2) for step in range(1, STEPS + 1) for _ in range(20)]
    assert (tmp_path / "back.csv").read_text().split() == ["value", *map(str, values)]


@pytest.mark.parametrize(
    "options", [{"path": "out/a.bin", "roll_bytes": 9000}, {"path": "out", "partition_by": "kind"}]
)
def test_a_users_format_is_written_live_and_in_partitions(tmp_path, monkeypatch, samples, options):
    monkeypatch.chdir(tmp_path)
    graph, folder = graph_of({"use": f"{samples}:WithExtension", **options}), tmp_path / "checkpoint"
    assert run(graph, folder, 2, stop=20)[0] == STOPPED and run(graph, folder) == (DONE, "")
    written = list((tmp_path / "out").rglob("*.bin"))
    values = np.concatenate([np.fromfile(path)[1:-1] for path in written])
    expected = [step + 0.5 * (step > STEPS // 2) for step in range(1, STEPS + 1) for _ in range(20)]
    assert len(written) >= 3 and sorted(values) == expected


def test_a_format_that_writes_by_path_is_told_not_to_list_its_state(tmp_path, samples):
    graph = graph_of({"use": f"{samples}:ByPath", "path": str(tmp_path / "a.bin")})
    status, message = run(graph, tmp_path / "checkpoint")
    assert status != DONE and "a.bin" in message and "remove `progress_names`" in message


def test_a_format_with_a_hook_of_a_sender_is_refused(tmp_path, samples):
    status, message = run(graph_of({"use": f"{samples}:Commits", "path": str(tmp_path / "a.bin")}), None)
    assert status == REFUSED and "never calls Commits.commit" in message


@pytest.fixture
def stopped(tmp_path):
    output, folder = tmp_path / "a.jsonl", tmp_path / "checkpoint"
    output.write_text("earlier")
    output.chmod(0o640)
    graph = graph_of(str(output))
    assert run(graph, folder, stop=30)[0] == STOPPED and output.read_text() == "earlier"
    (partial,) = folder.glob("*-partial-*")
    return graph, folder, partial, output


@pytest.mark.parametrize("can_link", [True, False])
def test_the_partial_file_becomes_the_output(stopped, monkeypatch, can_link):
    graph, folder, partial, output = stopped
    inode = partial.stat().st_ino
    if not can_link:
        monkeypatch.setattr(os, "link", lambda *_: os.close(-1))
    assert run(graph, folder) == (DONE, "")
    assert (output.stat().st_ino == inode) == can_link and output.stat().st_mode & 0o777 == 0o640
    assert len(set(output.read_text().splitlines())) == 20 * STEPS


@pytest.mark.parametrize("damage", [None, lambda data: data[:-1], lambda data: b"?" + data[1:]])
def test_a_missing_or_damaged_file_is_refused(stopped, damage):
    graph, folder, partial, output = stopped
    partial.write_bytes(damage(partial.read_bytes())) if damage else partial.unlink()
    status, message = run(graph, folder)
    assert status == REFUSED and partial.name in message and output.read_text() == "earlier"


def test_damage_before_the_tail_is_found_before_the_output_takes_its_name(monkeypatch, request):
    monkeypatch.setattr(in_checkpoint, "TAIL_BYTES", 500)
    graph, folder, partial, output = request.getfixturevalue("stopped")
    partial.write_bytes(b"?" + partial.read_bytes()[1:])
    status, message = run(graph, folder)
    assert status == FAILED and "is damaged" in message and output.read_text() == "earlier"


def test_an_output_that_took_its_name_just_before_a_kill_is_not_touched(stopped, monkeypatch):
    graph, folder, _, output = stopped
    with monkeypatch.context() as patch:
        patch.setattr(Store, "clear", lambda _: None)
        patch.setattr(Store, "commit", lambda *_: None)
        assert run(graph, folder) == (DONE, "")
    finished = output.read_text()
    assert run(graph, folder, stop=50)[0] == STOPPED and output.read_text() == finished
    assert run(graph, folder) == (DONE, "") and output.read_text() == finished


class Grids(Rows):
    def generate(self):
        xr = pytest.importorskip("xarray")
        for rows in super().generate():
            yield (
                xr.Dataset({"v": (("t", "x"), np.full((1, 500), self.step))}, {"t": [self.step]})
                if rows.items
                else rows
            )


@pytest.mark.parametrize("name", ["a.zarr", "a.nc"])
def test_a_grid_is_built_again_after_a_kill_between_its_commit_and_the_end(tmp_path, monkeypatch, name):
    xr = pytest.importorskip("xarray")
    topology, output, folder = hws.Topology("grids"), tmp_path / "out" / name, tmp_path / "checkpoint"
    topology.write(topology.filter("grids", Grids), str(output))
    graph = make_graph(topology.document, {}, "grids.py")
    assert run(graph, folder, 2, stop=30)[0] == STOPPED
    with monkeypatch.context() as patch:
        patch.setattr(Store, "clear", lambda _: False)
        assert run(graph, folder, 2) == (DONE, "")
    (output.parent / staging.new_name(name)).touch()  # What the killed run had staged.
    monkeypatch.setattr(owners, "has_ended", lambda _: True)
    monkeypatch.setattr(staging, "_swept_at", {})
    assert run(graph, folder, 2) == (DONE, "") and list(output.parent.iterdir()) == [output]
    with xr.open_dataset(output, engine="zarr" if name == "a.zarr" else None) as found:
        assert found.v.values.tolist() == [[step] * 500 for step in range(1, STEPS + 1)]


def test_a_run_that_has_lost_the_checkpoint_writes_no_more(tmp_path):
    first = Store(tmp_path, "first")
    first.claim(None)
    file = in_checkpoint.KeptFile(first, str)
    file.write(b"x" * 512)
    file.sync()
    (tmp_path / "claim.hws").write_text("second")
    with pytest.raises(hws.errors.InputError, match="taken over"):
        file.write(b"y" * 4000)
    file.abandon()
    assert file.path.read_bytes() == b"x" * 512


@pytest.mark.parametrize("seed", range(20))
def test_a_file_that_is_written_anywhere_goes_back_to_either_mark(tmp_path, seed):
    rng, store, model = random.Random(seed), Store(tmp_path, "run"), bytearray()
    store.claim(None)

    def change():
        for _ in range(rng.randrange(1, 30)):
            offset, data = rng.randrange(len(model) + 1500), rng.randbytes(rng.randrange(1, 2000))
            model.extend(bytes(max(0, offset - len(model))))
            if rng.random() < 0.1 and offset:
                file.truncate(offset)
                del model[offset:]
            else:
                file.seek(offset)
                file.write(memoryview(data))
                model[offset : offset + len(data)] = data

    file = in_checkpoint.KeptFile(store, str)
    for _ in range(4):
        marks = []
        for _ in range(2):
            change()
            marks.append((file.sync(), model.copy()))
        change()
        rng.choice([file.close, file.abandon])()
        mark, model = rng.choice(marks)
        with open(tmp_path / mark.undo_log, "ab") as log:  # As a crash in the middle of an entry leaves it.
            log.write(bytes(rng.randrange(600)))
        file = in_checkpoint.KeptFile(store, str)
        mark.tail().check(tmp_path)
        file.go_on(mark)
        found = bytearray(file.seek(0, os.SEEK_END))
        file.seek(0)
        file.readinto(memoryview(found))
        assert found == model
    file.close()
    assert file.path.read_bytes() == model


@pytest.mark.parametrize("writer", [{"path": "a.h5"}, {"path": "parts.csv", "partition_by": "kind"}])
def test_damage_to_pages_or_to_waiting_rows_is_found(tmp_path, monkeypatch, writer):
    monkeypatch.setattr(in_checkpoint, "TAIL_BYTES", 500)
    output, folder = tmp_path / writer["path"], tmp_path / "checkpoint"
    graph = graph_of({**writer, "path": str(output)})
    assert run(graph, folder, stop=30)[0] == STOPPED
    largest = max([*folder.glob("*-partial-*"), *folder.glob("*batches*")], key=os.path.getsize)
    data = bytearray(largest.read_bytes())
    data[len(data) // 2] ^= 1
    largest.write_bytes(data)
    status, message = run(graph, folder)
    assert status != DONE and "is damaged" in message and not output.exists()


KILLED = """
import os, signal, time, hws

class Numbers(hws.Filter):
    resume = "attributes"
    step = 0

    def generate(self):
        while self.step < 60:
            self.step += 1
            time.sleep(0.005)
            if str(self.step) == os.environ.get("KILL_AT"):
                os.kill(os.getpid(), signal.SIGKILL)
            yield hws.Records([{"n": self.step * 100 + row} for row in range(100)])

topology = hws.Topology("killed")
topology.filter("numbers", Numbers)
for name in ("n.jsonl", "n.csv.gz", "n.parquet", "n.h5"):
    topology.write("numbers", name)
"""


def test_outputs_are_right_after_kill_9(job):
    job.write("job.py", KILLED)
    words = ("job.py", "--checkpoint=saved", "--checkpoint-every=0.02")
    for step in ("25", "50"):
        job.run(*words, env={"KILL_AT": step}, status=-signal.SIGKILL)
    job.run(*words, ranks=2)
    assert job.counters()["resumed"]
    for name in ("n.jsonl", "n.csv.gz", "n.parquet"):
        assert duckdb.sql(f"select n from '{job.folder / name}'").fetchall() == [(n,) for n in range(100, 6100)]
    with h5py.File(job.folder / "n.h5") as file:
        assert file["n"][:].tolist() == list(range(100, 6100))
