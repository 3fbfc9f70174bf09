import gzip
import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from launching import wait_for

from hws import InputError, TopologyError


def rows(first, stop):
    return [{"n": number, "m": -number} for number in range(first, stop)]


def shown():
    return sorted(name for name in os.listdir() if not name.startswith("."))


def numbers(source, name, **options):
    return [int(row["n"]) for row in source(name, path=".", **options).take()]


def test_text_shows_as_it_is_written_and_stays_after_a_failure(live):
    writer = live("out.txt")
    assert Path("out.txt").read_text() == ""
    writer.send("a")
    writer.flush()
    assert Path("out.txt").read_text() == "a\n"
    writer.discard()
    assert os.listdir() == ["out.txt"] and Path("out.txt").read_text() == "a\n"


def test_an_archive_is_valid_while_it_grows(live):
    writer = live("out.txt.gz")
    for line in "ab":
        writer.send(line)
        writer.flush()
    wait_for(lambda: gzip.decompress(Path("out.txt.gz").read_bytes()) == b"a\nb\n", 10)


def test_a_failure_while_nothing_comes_reaches_the_next_caller(live, monkeypatch):
    writer, tried = live("out.npy", roll_seconds=0.01), []
    monkeypatch.setattr(os, "replace", lambda *_: tried.append(1) or os.close(-1))
    with pytest.raises(InputError, match=r"out.npy: cannot be written"):
        writer.send(1)
        wait_for(lambda: tried, 10)
        writer.flush()
    writer.discard()


def test_files_roll_by_size_each_with_its_header(live, source):
    writer = live("out.csv", roll_bytes=200)
    writer.send_records(rows(0, 300))
    writer.finish()
    assert shown()[:2] == ["out.csv", "out_00001.csv"]
    assert all(200 <= os.path.getsize(name) < 210 for name in shown()[:-1])
    assert numbers(source, "csv") == list(range(300))


@pytest.mark.parametrize("name", ["out-{part}.npy", "out-{part}.txt"])
def test_files_roll_by_time_while_nothing_comes(live, name):
    writer = live(name, roll_seconds=0.05)
    writer.send(1)
    first = Path(name.format(part="00000"))
    wait_for(lambda: first.exists() and first.stat().st_size, 10)
    writer.send(2)
    writer.finish()
    load = np.load if name.endswith("npy") else lambda name: np.loadtxt(name, ndmin=1)
    assert [load(name).tolist() for name in shown()] == [[1], [2]]


@pytest.mark.parametrize("roll_bytes", [None, 150])
@pytest.mark.parametrize(
    ("name", "use", "options"),
    [
        ("a.csv", "csv", {}),
        ("a.csv", "csv", {"encoding": "utf-16"}),
        ("a.jsonl.zst", "jsonl", {}),
        ("a.parquet", "parquet", {}),
        ("a-{part}.h5", "hdf5", {}),
        ("a.npy", "npy", {}),
    ],
)
def test_a_resume_loses_and_doubles_nothing(live, source, name, use, options, roll_bytes):
    chance = random.Random(name)
    writer, done = live(name, roll_bytes=roll_bytes, **options), 0
    saved, kept = pickle.dumps(writer.save_state()), 0
    while done < 100:
        step = chance.random()
        if step < 0.55:
            writer.send_records(rows(done, done + 5))
            writer.flush()
            done += 5
        elif step < 0.8:
            saved, kept = pickle.dumps(writer.save_state()), done
        else:
            writer.discard()
            writer, done = live(name, saved, roll_bytes=roll_bytes, **options), kept
    writer.finish()
    live(name, pickle.dumps(writer.save_state()), roll_bytes=roll_bytes, **options).finish()
    assert numbers(source, use, **options) == list(range(100))


def test_a_resume_on_a_shortened_file_is_refused(live):
    writer = live("out.txt")
    writer.send("line")
    saved = pickle.dumps(writer.save_state())
    os.truncate("out.txt", 2)
    with pytest.raises(InputError, match="had 5 bytes at the checkpoint"):
        live("out.txt", saved)


def contents():
    return {name: Path(name).read_bytes() for name in shown()}


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl.gz", "a.parquet", "a-{part}.npy"])
@pytest.mark.parametrize("roll_bytes", [None, 100])
def test_a_resume_on_what_another_run_wrote_is_refused(live, name, roll_bytes):
    writer = live(name, roll_bytes=roll_bytes)
    writer.send_records(rows(10, 40))
    saved = pickle.dumps(writer.save_state())
    other = live(name, roll_bytes=roll_bytes)
    other.send_records(rows(11, 400))
    other.finish()
    before = contents()
    with pytest.raises(InputError, match="has rewritten it since the checkpoint"):
        live(name, saved, roll_bytes=roll_bytes)
    assert contents() == before


def test_ended_files_may_be_taken_away_but_not_by_another_run(live):
    writer = live("a-{part}.txt", roll_bytes=2)
    writer.send_records(["a", "b"])
    saved = pickle.dumps(writer.save_state())
    os.remove("a-00000.txt")
    live("a-{part}.txt", saved, roll_bytes=2).discard()
    live("a-{part}.txt", roll_bytes=2).discard()
    os.remove("a-00000.txt")
    with pytest.raises(InputError, match=r"a-00001.txt: another run"):
        live("a-{part}.txt", saved, roll_bytes=2)


def test_a_copy_of_the_output_can_be_resumed_on(live):
    writer = live("a.txt", roll_bytes=4)
    writer.send_records(["a", "b", "c"])
    saved = pickle.dumps(writer.save_state())
    for name in shown():
        os.utime(name, (0, 0))
    writer = live("a.txt", saved, roll_bytes=4)
    writer.send("d")
    writer.finish()
    assert contents() == {"a.txt": b"a\nb\n", "a_00001.txt": b"c\nd\n"}


def test_an_earlier_output_is_kept_aside(live, capsys):
    earlier = ["0-00000.txt", "0-00007.txt", "1-00003.txt"]
    for name in [*earlier, "0-notes.txt"]:
        Path(name).write_text(name)
    live("{instance}-{part}.txt").finish()
    assert shown() == ["0-00000.txt", "0-notes.txt"] and Path("0-00000.txt").read_text() == ""
    assert sorted(path.read_text() for path in Path(".earlier").glob("*/*")) == earlier
    assert ".earlier" in capsys.readouterr().err


def test_a_url_gets_whole_files(live):
    import fsspec

    folder, system = f"memory://{os.urandom(6).hex()}", fsspec.filesystem("memory")
    system.pipe(f"{folder}/out.txt", b"earlier")
    writer = live(f"{folder}/out.txt")
    writer.send("a")
    saved = pickle.dumps(writer.save_state())
    writer.send("lost")
    writer.finish()
    assert system.cat(f"{folder}/out_00001.txt") == b"lost\n"
    live(f"{folder}/out.txt", saved).finish()
    assert [system.cat(name) for name in system.find(folder)] == [b"earlier", b"a\n"]


@pytest.mark.parametrize(("name", "use"), [("a.parquet", "parquet"), ("a.txt.gz", "lines")])
def test_no_records_give_a_valid_empty_file(live, source, name, use):
    live(name).finish()
    assert os.path.getsize(name) and source(use, path=name).take() == []


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("a.txt", {"index": 0}, "needs live = false"),
        ("a.txt", {"roll_bytes": "1MB"}, "positive number of bytes"),
        ("a.txt", {"roll_seconds": 1, "live": False}, "neither live = false"),
        ("{part}/a.txt", {}, "in the file's name"),
    ],
)
def test_wrong_options(live, path, options, message):
    with pytest.raises(TopologyError, match=message):
        live(path, **options)
