import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hws import InputError, TopologyError
from hws.io.reading.reader import FileReader
from hws.migrations.reading import watched_folder


def put(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(f"{name}.tmp").write_text(text)
    os.replace(f"{name}.tmp", name)


def test_finished_files_of_any_format_are_read_once(source):
    reader = source("watch", path="in", settle=0)
    assert reader.take() == []
    put("in/a.csv", "x\n1\n")
    put("in/deep/b.txt", "line\n")
    np.save("in/e.npy", np.arange(2))
    for name in ("in/.hidden", "in/c.txt.part", "in/d.TMP"):
        Path(name).write_text("unfinished\n")
    assert reader.take() == [{"x": 1}, "line", 0, 1]
    os.utime("in/a.csv")
    os.rename("in/deep/b.txt", "in/b.txt")
    assert reader.take() == []
    os.rename("in/c.txt.part", "in/c.txt")
    put("in/a.csv", "x\n2\n")
    assert reader.stop() == ["unfinished", {"x": 2}]


def test_a_file_is_not_read_while_it_is_open_for_writing(source):
    reader = source("watch", path="*.txt", settle=0)
    put("other.csv", "x\n1\n")
    with open("a.txt", "wb", buffering=0) as file:
        file.write(b"first ha")
        assert reader.take() == []
        file.write(b"lf\n")
    assert reader.take() == ["first half"]


def test_a_file_settles_first_even_at_a_stop(source):
    reader = source("watch", path=".", settle=0.2)
    put("a.txt", "a\n")
    assert reader.take() == []
    assert reader.stop() == ["a"]


def test_a_file_that_grows_after_it_was_read_is_an_error(source):
    put("a.txt", "a\n")
    reader = source("watch", path=".", settle=0)
    assert reader.take() == ["a"]
    with open("a.txt", "a") as file:
        file.write("b\n")
    with pytest.raises(InputError, match=r"a\.txt: it grew after"):
        reader.take()


@pytest.mark.parametrize("steps", range(9))
def test_it_resumes_at_any_point(source, monkeypatch, steps):
    monkeypatch.setattr(FileReader, "item_bytes", 8)
    lines = [f"{number:03}" for number in range(18)]
    put("0.txt", "\n".join(lines[:6]))
    put("1.txt", "\n".join(lines[6:12]))
    reader = source("watch", path=".", settle=0)
    got, resume = reader.take(steps), reader.checkpoint()
    put("2.txt", "\n".join(lines[12:]))
    assert got + resume().stop() == lines


def test_options_go_to_the_format(source):
    put("a.csv", "x\n1\n")
    put("b.csv", "x\n1,2\n")
    assert source("watch", path="*.csv", settle=0, types="string", errors="skip").take() == [{"x": "1"}]
    with pytest.raises(TopologyError, match='did you mean "settle"'):
        source("watch", path=".", setle=1)


def test_a_resume_needs_the_files_that_were_read_after_the_checkpoint(source, tmp_path):
    put("in/0.txt", "before\n")
    reader = source("watch", path="in", settle=0, limits={"run_dir": tmp_path})
    assert reader.take() == ["before"]
    resume = reader.checkpoint()
    put("in/1.txt", "after\n")
    assert reader.take() == ["after"]
    os.remove("in/0.txt")
    os.rename("in/1.txt", "moved.txt")
    with pytest.raises(InputError, match=r"1\.txt: it was read after the checkpoint and is gone"):
        resume()
    os.rename("moved.txt", "in/renamed.txt")
    assert resume().stop() == ["after"]


def test_a_new_file_after_a_checkpoint_of_0_2_has_all_its_columns(source, files):
    reader = source("watch", path="in", settle=0)
    reader.reader.restore_state(watched_folder(reader, ({}, None, files.position_of_0_2())))
    os.mkdir("in")
    pd.DataFrame({"x": [1, 2]}, index=pd.RangeIndex(5, 7, name="id")).to_parquet("in/a.parquet")
    assert reader.take() == [{"id": 5, "x": 1}, {"id": 6, "x": 2}]
