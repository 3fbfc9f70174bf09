"""A notebook's cell that builds on a topology and runs it may be run again."""

from pathlib import Path

import pytest

import hws


def run(job):
    hws.run(job, ranks=1, quiet=True)


def noting(word):
    """A function that leaves a trace of each call."""

    def note(number):
        with Path("calls").open("a") as file:
            print(word, file=file)
        return f"{word}{number}"

    return note


def test_a_write_replaces_the_one_that_has_run():
    job = hws.Topology()
    numbers = job.items([1, 2]).write("other.txt")
    for path in ("out.txt", "./out.txt", Path("out.txt").absolute()):
        numbers.write(path)
        run(job)
        assert Path("out.txt").read_text() == Path("other.txt").read_text() == "1\n2\n"
        Path("other.txt").unlink()


@pytest.mark.parametrize("name", [None, "noted"])
def test_steps_that_are_built_anew_replace_the_old_ones(name):
    job = hws.Topology()
    job.items([1]).map(noting("old"), name=name).map(str).write("out.txt")
    run(job)
    job.items([1]).map(noting("new"), name=name).map(str).write("out.txt")
    run(job)
    assert Path("out.txt").read_text() == "new1\n"
    assert Path("calls").read_text().split() == ["old", "new"]


def test_a_loose_end_runs_once_for_each_run_of_its_cell():
    job = hws.Topology()
    for word in ("old", "new"):
        job.items([1]).map(noting(word))
        run(job)
    assert Path("calls").read_text().split() == ["old", "new"]


def test_a_cell_that_failed_can_be_mended():
    job = hws.Topology()
    job.items([0]).map(lambda number: 1 / number).write("out.txt")
    with pytest.raises(hws.JobError, match="ZeroDivisionError"):
        run(job)
    job.items([0]).map(lambda number: 1 + number).write("out.txt")
    run(job)
    assert Path("out.txt").read_text() == "1\n"


def test_two_new_writes_to_one_path_are_refused():
    job = hws.Topology()
    for _ in range(2):
        job.items([1]).write("out.txt")
        job.items([2]).write("out.txt")
        with pytest.raises(hws.TopologyError, match="is also written by"):
            run(job)
