"""A resume gives the unbroken run's output, wherever the user keeps state, or it is refused."""

import os
import random
import re
import textwrap
import threading

import numpy as np
import pytest
from launching import wait, wait_for

import hws
from hws.scheduler.checkpoint import identity
from hws.scheduler.state import pickling
from hws.topology.load import make_graph

SOURCE = """
import os, random, signal, hws, numpy as np
class Numbers(hws.Filter):
    resume = "attributes"
    last = 0
    def generate(self):
        while self.last < 12:
            self.last += 1
            yield self.last
            if self.last == 6 and os.environ.get("STOP"):
                yield hws.Wait(0.2)
                os.kill(os.getpid(), signal.SIGUSR1)
                yield hws.Wait(5)
topology = hws.Topology("state")
topology.filter("numbers", Numbers)
def add(use, instances=1, **params):
    name = topology.filter(use.__name__, use, instances=instances, params=params)
    topology.stream("numbers", name, route="round-robin")
    topology.write(name, f"{name}.txt")
"""
RESUMING = ("job.py", "--checkpoint=saved")


def write(job, code):
    job.write("job.py", SOURCE + textwrap.dedent(code))


def stop(job, **options):
    job.run(*RESUMING, env={"STOP": "1"}, status=75, **options)


def outputs(job):
    found = {path.name: sorted(job.lines(path.name)) for path in job.folder.glob("*.txt")}
    for name in found:
        (job.folder / name).unlink()
    return found


EVERY_KIND = """
import collections, helper
from numpy.random import randint
from hws.filters import Apply
TOTAL, SEEN, GRID, CONSTANT = 0, [], np.zeros((2, 3)), np.arange(10**6)
CONNECTION = None

class Globals(hws.Filter):
    def start(self):
        self.seen, self.row = SEEN, GRID[1]
        self.report = lambda: TOTAL
    def process(self, port, number, calls=[]):
        global TOTAL, CONNECTION
        import late
        CONNECTION = CONNECTION or open(os.devnull, "w")
        TOTAL += number
        self.seen.append(number), calls.append(1), helper.note(number), late.numbers.append(number)
        self.row += number
        self.send(str((self.report(), SEEN, GRID.sum(), len(calls), helper.Notes.sum, late.numbers)))

class Attributes(hws.Filter):
    __slots__ = ("in_slot", "__hidden")
    counts, number = collections.Counter(), 0
    def start(self):
        self.in_slot = self.__hidden = 0
        self.alias = self.counts
    def process(self, port, number):
        self.alias[number % 3] += 1
        Attributes.number += 1
        self.in_slot, self.__hidden = self.in_slot + number, self.__hidden + 1
        self.send(str((dict(self.counts), self.number, self.in_slot, self.__hidden)))

class Draws(hws.Filter):
    def start(self):
        random.seed(self.instance), np.random.seed(self.instance)
        self.draw = random.randrange
    def process(self, port, number):
        self.send((self.draw(10**6), random.randrange(10**6), int(randint(10**6))))

def running_sum():
    total = 0
    def step(number):
        nonlocal total
        total += number
        return total
    return step

add(Globals, 2), add(Attributes, 2), add(Draws, 2), add(Apply, function=running_sum())
"""


@pytest.mark.parametrize(("before", "after"), [(None, None), (None, 3), (2, None)])
def test_state_wherever_it_is_kept(job, before, after):
    write(job, EVERY_KIND)
    job.write("helper.py", "class Notes:\n    sum = 0\ndef note(number):\n    Notes.sum += number")
    job.write("late.py", "numbers = []")
    job.run("job.py", ranks=after)
    unbroken = outputs(job)
    assert unbroken["Apply.txt"] == sorted(str(number * (number + 1) // 2) for number in range(1, 13))
    assert "(36, [1, 3, 5, 7, 9, 11], np.float64(108.0), 6, 36, [1, 3, 5, 7, 9, 11])" in unbroken["Globals.txt"]
    stop(job, ranks=before)
    assert sum(path.stat().st_size for path in (job.folder / "saved").iterdir()) < 10**6
    job.run(*RESUMING, ranks=after)
    assert outputs(job) == unbroken


class Holder(hws.Filter):
    pass


def through_a_checkpoint(**attributes):
    before, after = Holder(), Holder()
    vars(before).update(attributes)
    pickling.restore(after, pickling.own_buffers(pickling.capture(before)))
    return after


@pytest.mark.parametrize("seed", range(20))
def test_views_still_share_their_memory(seed):
    rng = random.Random(seed)
    dtype = rng.choice(["i1", "f8", ">i4", object])
    whole = np.arange(48).astype(dtype).reshape(6, 8).copy(rng.choice("CF"))
    cuts = [slice(None), slice(1, 4), slice(None, None, -1), slice(2, None, 2)]
    views = [whole[rng.choice(cuts), rng.choice(cuts)], whole.T[rng.randrange(8)], whole[2:5].T, whole[:, 3]]
    views += [whole] * rng.randrange(2)
    restored = through_a_checkpoint(views=views).views
    for index in rng.choices(range(len(views)), k=5):
        views[index] += 1
        restored[index] += 1
    assert [(view.tolist(), view.dtype) for view in restored] == [(view.tolist(), view.dtype) for view in views]


def test_rows_and_fields_of_a_structured_array_are_views_too():
    table = np.zeros(3, [("a", "i2"), ("b", "f8")])
    after = through_a_checkpoint(table=table, row=table[1], field=table["b"], records=table.view(np.recarray))
    after.row["a"] = 7
    after.field[2] = 0.5
    after.records.a[0] = 1
    assert after.table.tolist() == [(1, 0), (7, 0), (0, 0.5)]


def test_a_mapped_file_that_is_written_to_is_refused(tmp_path):
    with pytest.raises(hws.InputError, match=r"self\.mapped.*maps the file"):
        through_a_checkpoint(mapped=np.memmap(tmp_path / "out", mode="w+", shape=3))


def test_closures_still_share_their_variables():
    count = 0

    def add(times):
        nonlocal count
        count += 1
        return times > 1 and add(times - 1)

    after = through_a_checkpoint(add=add, total=lambda: count)
    after.add(3)
    assert (after.total(), count) == (3, 0)


def test_a_global_that_cannot_be_saved_is_refused_before_the_work(job):
    code = """
    IDS = (number for number in range(100))
    class Ids(hws.Filter):
        def process(self, port, number):
            self.send(next(IDS))
    add(Ids)
    """
    write(job, code)
    assert 'cannot hold the global "IDS" of job.py' in job.run(*RESUMING, status=2).stderr
    write(job, code + "transient = ('IDS',)")
    job.run(*RESUMING)


def test_any_loaded_file_that_is_edited_is_refused(job):
    write(
        job,
        """
        from hws.filters import Apply
        topology.filter("a", Apply, params={"function": "one/steps.py:f"})
        topology.filter("b", Apply, params={"function": "two/steps.py:f"})
        topology.stream("numbers", "a"), topology.stream("a", "b"), topology.write("b", "out.txt")
        """,
    )
    files = {
        "one/steps.py": "import helper\ndef f(x):\n    import late\n    return x\n",
        "two/steps.py": "def f(x):\n    return x\n",
        "helper.py": "",
        "late.py": "",
    }
    for name, text in files.items():
        job.write(name, text)
    stop(job, ranks=3)
    for name, text in files.items():
        job.write(name, text + "EDITED = 1\n")
        assert f"the code in {name} has changed" in job.run(*RESUMING, status=2).stderr
        job.write(name, text)
    job.run(*RESUMING)
    assert job.lines("out.txt") == [str(number) for number in range(1, 13)]


def test_another_plan_is_refused(job):
    write(
        job,
        """
        class Names(hws.Deliverer):
            resume = "replay"
            def plan(self):
                return sorted(os.listdir("in"))
            def generate(self):
                yield from self.planned
        topology.write("numbers", "numbers.txt")
        topology.document["streams"].append({"read": Names, "write": "names.txt"})
        """,
    )
    job.write("in/b", "")
    stop(job)
    job.write("in/a", "")
    assert "what plan() gives for" in job.run(*RESUMING, status=2).stderr


def test_params_of_any_type_have_digests_that_tell_them_apart():
    def facts(value):
        class Takes(hws.Filter):
            def __init__(self, value):
                pass

            def generate(self):
                yield 1

        topology = hws.Topology("facts")
        topology.filter("f", Takes, params={"value": value})
        return identity.of_topology(make_graph(topology.document, {}, "facts.py"), in_depth=True)

    class Loop:
        def __init__(self, number):
            self.number, self.itself, self.lock, self.module = number, self, threading.Lock(), os

    makers = [
        lambda n: re.compile("a" * n),
        lambda n: re.compile("a" * n).search,
        lambda n: np.arange(n),
        lambda n: lambda: n,
        lambda n: np.random.default_rng(n),
        Loop,
    ]
    for make in makers:
        assert facts(make(1)) == facts(make(1)) != facts(make(2))


def test_a_run_that_has_lost_the_folder_leaves_it_alone(job):
    write(
        job,
        """
        class Waits(hws.Filter):
            def process(self, port, number):
                while os.environ.get("WAIT") and not os.path.exists("go"):
                    open("waiting", "w").close()
                    __import__("time").sleep(0.02)
                self.send(number)
        add(Waits)
        """,
    )
    first = job.start(*RESUMING, env={"WAIT": "1"})
    wait_for((job.folder / "waiting").exists)
    stop(job)
    job.write("go", "")
    assert wait(first).returncode == 0
    job.run(*RESUMING)
    assert job.counters()["resumed"] and job.lines("Waits.txt") == [str(number) for number in range(1, 13)]


def test_a_missing_scontrol_still_gives_the_status_of_a_stop(job):
    write(job, 'topology.write("numbers", "numbers.txt")')
    done = job.run(*RESUMING, "--requeue", env={"STOP": "1", "SLURM_JOB_ID": "1", "PATH": "/nowhere"}, status=75)
    assert "submit it again" in done.stderr
