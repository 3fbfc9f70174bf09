"""Kernels give what numba gives, cold and warm."""

import os
import pickle
import subprocess
import sys

from hws.filters import kernel

SERVED = """
from typing import NamedTuple
import numpy as np
from hws.filters import kernel

class Pair(NamedTuple):
    values: np.ndarray
    factor: float

class Refused(Exception):
    pass

@kernel(inline="always")
def last(values):
    return values[-1, 0]

@kernel
def scaled(pair):
    if pair.factor < 0:
        raise Refused("negative")
    return np.full(2, last(pair.values) * pair.factor), 1 // pair.factor

@kernel(nogil=True)
def field(rows, name):
    return rows[1].b + len(name)

grid = np.arange(6).reshape(3, 2)
kept = [scaled(Pair(values, 2)) for values in (grid, np.asfortranarray(grid), grid[::-1])]
print(kept, scaled(Pair(grid.astype("f4"), 0.5)))
for factor in (-1, 0):
    try:
        scaled(Pair(grid, factor))
    except (Refused, ZeroDivisionError) as error:
        print(repr(error))
for aligned in (False, True):
    print(field(np.array([(1, 2), (3, 4)], np.dtype([("a", "u1"), ("b", "i8")], align=aligned)), "é"))
print(scaled(pair=Pair(grid, 3)), len(scaled.signatures), len(scaled.stats.cache_hits))
del kept
"""

ODD_CALLS = """
import numba
import numpy as np
from hws.filters import kernel

@kernel
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)

@kernel
def apply(function, value, more=1, *rest):
    return function(value) + more + len(rest)

@kernel
def first(values):
    return values[0]

print(factorial(5), apply(factorial, 3), apply(factorial, 3, 2, 0), first([7]), first((2**63,)), first((-1,)))
"""


def run(job, program, *arguments, **variables):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(job.folder / "cache"), **variables}
    command = [sys.executable, job.write("program.py", program), *arguments]
    done = subprocess.run(command, env=environment, cwd=job.folder, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_results_and_errors_arrive_from_the_cache(job):
    program = "import kernels"
    job.write("kernels.py", SERVED)
    expected = [
        "[(array([8, 8]), 0), (array([8, 8]), 0), (array([0, 0]), 0)] (array([2., 2.]), 2.0)",
        "Refused('negative')",
        "ZeroDivisionError('integer division by zero')",
        "5",
        "5",
    ]
    assert run(job, program) == [*expected, "(array([12, 12]), 0) 4 0"]
    assert run(job, program) == [*expected, "(array([12, 12]), 0) 4 4"]


def test_recursion_defaults_and_kernels_as_arguments(job):
    for variables in ({}, {}, {"NUMBA_DISABLE_JIT": "1"}):
        assert run(job, ODD_CALLS, **variables) == [f"120 7 9 7 {2**63} -1"]


def test_code_made_from_an_earlier_value_of_a_global_is_not_cached_for_the_later_one(job):
    program = """
        import sys
        from hws.filters import kernel

        STEP = 1

        @kernel
        def add(value):
            return value + STEP

        @kernel
        def outer(value):
            return add(value)

        if sys.argv[1:]:
            add(0)
        STEP = 2
        print(outer(0))
    """
    assert [run(job, program, "early"), run(job, program)] == [["1"], ["2"]]


def test_a_scripts_own_error_is_caught_and_edits_of_distant_constants_are_noticed(job):
    program = """
        import package.constants
        from hws.filters import kernel
        from package.constants import Level

        class Refused(Exception):
            pass

        @kernel
        def refuse():
            raise Refused

        step, level = kernel(lambda: package.constants.STEP), kernel(lambda _: Level.HIGH.value)
        try:
            refuse()
        except Refused:
            print(step(), level(0))
    """
    (job.folder / "package").mkdir()
    for value in 1, 22:
        job.write("package/constants.py", f"import enum\nSTEP = {value}\nclass Level(enum.Enum): HIGH = {value}")
        assert run(job, program) == [f"{value} {value}"]


def test_numbas_settings_are_not_bypassed(job):
    program = """
        import numpy as np
        from hws.filters import kernel

        @kernel
        def third(values):
            return values[2]

        try:
            print(third(np.arange(3)[:2]))
        except IndexError:
            print("checked")
    """
    assert [run(job, program), run(job, program, NUMBA_BOUNDSCHECK="1")] == [["2"], ["checked"]]


def test_our_own_kernels_load_from_the_cache(job):
    program = """
        import numpy as np
        from numba.core import event
        from hws.filters.knn.training import TrainingSet
        from hws.filters.words.tally import StringSums

        event.register("numba:compile", compilations := event.RecordingListener())
        sums = StringSums()
        sums.add(["a", "b", "a"], [1, 2, 3])
        points = np.arange(40.0).reshape(-1, 1)
        found = [TrainingSet(np.arange(40), np.tile(points, d), points[:, 0] > 9, 3) for d in (2, 5)]
        print(sorted(sums.take()), [known.classify(known.points).sum().item() for known in found])
        print(bool(compilations.buffer))
    """
    usual_cache = os.environ.get("NUMBA_CACHE_DIR", "")
    run(job, program, NUMBA_CACHE_DIR=usual_cache)
    assert run(job, program, NUMBA_CACHE_DIR=usual_cache) == ["[('a', 4), ('b', 2)] [30, 30]", "False"]


def doubled(value):
    return 2 * value


def test_a_kernel_can_be_pickled(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert pickle.loads(pickle.dumps(kernel(doubled)))(5) == 10
