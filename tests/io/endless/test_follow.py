import gzip
import os
import random
import shutil
from pathlib import Path

import pytest

from hws import InputError, TopologyError


def append(text, name="feed.log"):
    with open(name, "ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode())


class Rotator:
    """Rotates as logrotate does. Files of one instant are told apart by their names alone."""

    def __init__(self, copies, names):
        self.copies, self.names, self.count = copies, names, 0

    def rotate(self):
        self.count += 1
        if self.names == "dated":
            target = f"feed.log-{20240100 + self.count}"
        else:
            target = "feed.log.1"
            for number in range(self.count - 1, 0, -1):
                for old in Path().glob(f"feed.log.{number}"):
                    old.rename(f"feed.log.{number + 1}")
                for old in Path().glob(f"feed.log.{number}.gz"):
                    old.rename(f"feed.log.{number + 1}.gz")
        if self.names == "compressed" and (old := Path("feed.log.2")).exists():
            Path("feed.log.2.gz").write_bytes(gzip.compress(old.read_bytes()))
            shutil.copystat(old, "feed.log.2.gz")
            old.unlink()
        if self.copies:
            shutil.copyfile("feed.log", target)
            os.truncate("feed.log", 0)
        else:
            os.rename("feed.log", target)
            append("")


@pytest.mark.parametrize("names", ["counted", "dated", "compressed"])
@pytest.mark.parametrize("copies", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_every_line_comes_once_through_rotations_and_resumes(source, copies, names, seed):
    chance, rotator = random.Random(seed), Rotator(copies, names)
    append("an earlier day\n", "feed.log.old")
    append("")
    lines = [f"línea {number}" for number in range(150)]
    data = "".join(f"{line}\r\n" for line in lines).encode()
    reader = source("follow", path="feed.log", limits={"read_bytes": chance.choice([7, 50, 5000])})
    got, resume, kept = [], reader.checkpoint(), 0
    while data:
        step = chance.random()
        if step < 0.4:
            count = chance.randrange(1, 80)
            append(data[:count])
            data = data[count:]
        elif step < 0.55 and (copies or Path("feed.log").read_bytes()[-1:] in b"\n"):
            rotator.rotate()
        elif step < 0.8:
            got += reader.take(chance.randrange(1, 12))
        elif step < 0.92:
            resume, kept = reader.checkpoint(), len(got)
        else:
            reader.reader.finish()
            reader, got = resume(), got[:kept]
    assert got + reader.stop() == lines


def test_a_file_may_come_later_and_half_a_line_is_awaited(source, caplog):
    reader = source("follow", path="new/feed.log")
    assert reader.take() == []
    os.mkdir("new")
    append("\ufeffone\ntw", "new/feed.log")
    assert reader.take() == ["one"]
    append("o\n\nthr", "new/feed.log")
    assert reader.stop() == ["two", ""]
    assert "half-written line b'thr' is left out" in caplog.text


def test_a_writer_may_go_on_with_the_renamed_file(source):
    with open("feed.log", "wb", buffering=0) as old:
        old.write(b"a\nb")
        reader = source("follow", path="feed.log")
        assert reader.take() == ["a"]
        os.rename("feed.log", "elsewhere")
        append("c\n")
        assert reader.take() == []
        old.write(b"b\n")
        assert reader.take() == ["bb", "c"]
        old.write(b"d\n")
        assert reader.stop() == ["d"]


def test_the_last_line_of_a_renamed_file_needs_no_end(source):
    append("a\nb")
    reader = source("follow", path="feed.log", limits={"line_end_seconds": 0})
    assert reader.take() == ["a"]
    os.rename("feed.log", "feed.log.1")
    append("c\n")
    assert reader.take() == ["b", "c"]


def test_truncation_replacement_and_holes(source, caplog):
    append("one\n")
    reader = source("follow", path="feed.log")
    assert reader.take() == ["one"]
    Path("feed.log").write_text("longer than before\n")
    assert reader.take() == ["longer than before"] and "was truncated" in caplog.text
    Path("draft").write_text("longer than before\nsynced\n")
    os.replace("draft", "feed.log")
    assert reader.take() == ["synced"]
    Path("feed.log").write_bytes(bytes(26) + b"after a hole\n")
    assert reader.take() == ["after a hole"]
    os.remove("feed.log")
    assert reader.take() == []
    append("anew\n")
    assert reader.take() == ["anew"]


def test_other_files_beside_it_are_not_read(source):
    append("a\n")
    reader = source("follow", path="feed.log")
    assert reader.take() == ["a"]
    for name in ("feed-2.log", "feed.log.out", "feed2.log.1"):
        append("foreign\n", name)
    os.rename("feed.log", "feed.log.1")
    append("b\n")
    assert reader.stop() == ["b"]


def test_a_resume_without_the_file_that_was_read_is_refused(source):
    append("a\n")
    reader = source("follow", path="feed.log")
    reader.take()
    resume = reader.checkpoint()
    Path("feed.log").write_text("b\nc\n")
    with pytest.raises(InputError, match="read up to byte 2 at the checkpoint is gone"):
        resume()


def test_a_stop_ends_it_while_the_file_keeps_growing(source):
    append("a\n" * 10)
    reader = source("follow", path="feed.log", limits={"read_bytes": 4})
    reader.reader.stopping, got = True, []
    while records := reader.take(1):
        got += records
        append("b\n" * 10)
    assert got == ["a"] * 10


def test_a_plain_reader_can_follow(source):
    append('{"a": 1}\n\n[2]\n{"b"', "feed.jsonl")
    reader = source("jsonl", path="feed.jsonl", follow=True)
    assert reader.reader.endless and reader.take() == [{"a": 1}, [2]]
    append(": 3}\n", "feed.jsonl")
    assert reader.checkpoint()().stop() == [{"b": 3}]


def test_csv_rows_are_dicts_in_every_rotated_file(source):
    append('zip;note;height\n007;"two\nlines";1,5\n12;;NA\n', "feed.csv")
    reader = source("csv", path="feed.csv", follow=True, types={"zip": "string"})
    assert reader.take() == [
        {"zip": "007", "note": "two\nlines", "height": 1.5},
        {"zip": "12", "note": "", "height": None},
    ]
    os.rename("feed.csv", "feed.csv.1")
    append("height;zip;note\n2;9;08\n", "feed.csv")
    assert reader.take() == [{"zip": "9", "note": "08", "height": 2}]


@pytest.mark.parametrize("read_bytes", [3, 1000])
@pytest.mark.parametrize(
    ("name", "good", "bad", "message"),
    [
        ("a.txt", b"1\n", b"\xff\n", "not valid utf-8"),
        ("a.txt", b"1\n", b"x" * 50 + b"\n", "longer than 20 bytes"),
        ("a.jsonl", b"1\n", b"{\n", "not one whole JSON value"),
        ("a.csv", b"1\n", b"1,2\n", "has 2 values"),
        ("a.csv", b"1\n", b'"1"2\n', "goes on after its closing quote"),
    ],
)
def test_a_bad_line_is_named_or_skipped(source, name, good, bad, message, read_bytes):
    append(b'"h"\n' + good + bad + good, name)
    options = {"path": name, "longest_line": 20, "limits": {"read_bytes": read_bytes}}
    with pytest.raises(InputError, match=f"{name}, line 3: .*{message}"):
        source("follow", **options).take()
    first, second = source("follow", errors="skip", **options).take()[-2:]
    assert first == second


def test_a_quote_that_never_closes_does_not_swallow_the_feed(source):
    append('a\n"1\n' + "2\n" * 50, "a.csv")
    with pytest.raises(InputError, match="quote is not closed within 20"):
        source("follow", path="a.csv", longest_line=20).take()


@pytest.mark.parametrize(
    ("use", "options", "message"),
    [
        ("follow", {"path": "*.log"}, "one local file"),
        ("follow", {"path": "a.gz"}, "compressed"),
        ("follow", {"path": "a.txt", "encoding": "utf-16"}, "one byte"),
        ("follow", {"path": "a.txt", "header": ["a"]}, "only with format"),
        ("parquet", {"path": "a.parquet", "follow": True}, "cannot be read as it comes"),
        ("lines", {"path": "a.txt", "follow": True, "index": "n"}, 'FollowReader takes no "index"'),
    ],
)
def test_wrong_options(source, use, options, message):
    with pytest.raises(TopologyError, match=message):
        source(use, **options)
