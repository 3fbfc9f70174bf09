"""A large state goes to the archive in blocks, and what was one object is one object again."""

import base64
import os
import random
import subprocess
import sys
import zlib
from collections import Counter, defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

import hws
from hws.batch_store import archived_in
from hws.errors import InputError
from hws.scheduler.checkpoint.store import BatchArchive, Store
from hws.scheduler.state import pickling


class Holder(hws.Filter):
    pass


class Copies:
    """Loads as a copy of its argument, which must be whole by then."""

    def __init__(self, items):
        self.items = items

    def __reduce__(self):
        return Copies._of, (self.items,)

    @staticmethod
    def _of(items):
        return Copies(list(items))


class Forgets:
    def __getstate__(self):
        return {"kept": 1}


@pytest.fixture
def resumed(tmp_path, monkeypatch):
    monkeypatch.setattr(pickling, "_BLOCK_BYTES", 300)

    def save_and_load(**attributes):
        before, after = Holder(), Holder()
        vars(before).update(attributes)
        archive = BatchArchive(Store(tmp_path, os.urandom(6).hex()), "blocks")
        try:
            with archived_in(archive):
                saved = pickling.own_buffers(pickling.capture(before))
        finally:
            archive.close()
        with archived_in(archive):
            pickling.restore(after, saved)
        return after

    return save_and_load


def shape(value, numbers):
    """The value, with each repeat of an object as the number of its first appearance."""
    if not isinstance(value, str | list | dict | tuple) or value == ():
        return value
    if id(value) in numbers:
        return "again", numbers[id(value)]
    numbers[id(value)] = len(numbers)
    if isinstance(value, str):
        return value
    items = [item for pair in value.items() for item in pair] if isinstance(value, dict) else value
    return type(value), [shape(item, numbers) for item in items]


def random_state(rng):
    made = []

    def value(depth):
        if made and rng.random() < 0.04:
            return rng.choice(made)
        kind = rng.choice([int, str, list, tuple, dict] if depth else [int, str])
        if kind in (int, str):
            new = kind(rng.randrange(1000, 10**9))
        else:
            items = [value(depth - 1) for _ in range(rng.randrange(3))]
            new = {str(rng.random()): item for item in items} if kind is dict else kind(items)
        made.append(new)
        return new

    table, rows = {}, []
    made += [table, rows]
    table.update({f"key {number}": value(2) for number in range(300)})
    rows += [value(2) for _ in range(300)]
    return [value(3), table, rows, [table], made[-1], made[7]]


@pytest.mark.parametrize("seed", range(3))
def test_random_data_keeps_its_values_and_its_sharing(resumed, seed):
    state = random_state(random.Random(seed))
    assert shape(resumed(state=state).state, {}) == shape(state, {})


def test_each_kind_of_container_comes_back(resumed):
    numbering = defaultdict(lambda: len(numbering))
    numbering.update({f"word {number}": number for number in range(100)})
    counts, members, array = Counter(numbering), {(1, str(number)) for number in range(100, 200)}, np.arange(9)
    inner = SimpleNamespace(counts=Counter({str(number): 2 for number in range(100, 200)}))
    after = resumed(numbering=numbering, counts=counts, members=members, inner=inner, array=array, view=array[3:])
    assert (after.numbering, after.counts, after.members, after.inner) == (numbering, counts, members, inner)
    assert type(after.counts) is Counter and after.numbering["new"] == 100 and after.numbering["newer"] == 101
    assert np.shares_memory(after.array, after.view)


def test_other_objects_see_whole_containers_and_may_leave_them_out(resumed):
    numbers, forgets = list(range(100)), Forgets()
    forgets.cache = [b"left out"] * 100
    after = resumed(first=[Copies(numbers) for _ in range(60)], numbers=numbers, forgets=forgets, blob=b"x" * 99_999)
    assert after.first[0].items == numbers and vars(after.forgets) == {"kept": 1} and after.blob == b"x" * 99_999


def test_what_cannot_be_saved_is_named(resumed):
    with pytest.raises(InputError, match=r"self\.rows of Holder"):
        resumed(rows=[*range(100), (number for number in "12")])


#: What hws 0.2.0 wrote of the state below, with five items as a large container and four as a slice.
_IN_SLICES = (
    "eJxtj70KgzAUhY0mkmLfoFsn28EXCTh0d0g1JYFQoYljwQcIdOj1fZv40x/pvdvHdw6cngzHaLoKcpfVrdaitqq9GnBZIy6807ZRtYUnHE5QwQ"
    "NE0ZNh8w5VwBDngW0XlrPIP2JIrHDsP2HJiOkHY4YDKn9tSceSeF2SeJ+w9E9i8ud+smCG+aLuvqbSc6e0VWEn1sqEgWU5JvezdfcWakBihzRI"
    "4pABmbrUSH4THtOueAF530m1"
)


def test_a_state_that_0_2_wrote_in_slices_is_loaded():
    state = pickling.load(None, (([], zlib.decompress(base64.b64decode(_IN_SLICES))), []))
    assert state == {"d": {n: n for n in range(5)}, "l": [[1], *range(7)], "s": set(range(5)), "shared": [1]}
    assert state["l"][0] is state["shared"] and state["d"].default_factory is list


_MEASURE = """
import sys, hws
from pathlib import Path
from hws.batch_store import archived_in
from hws.scheduler.checkpoint.store import BatchArchive, Store
from hws.scheduler.state import pickling

def peak():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

owner = hws.Filter()
pickling.try_capturing(owner)
empty = peak()
owner.table = {number: f"{number:010000}" for number in range(11_000)}
full = peak()
archive = BatchArchive(Store(Path(sys.argv[1]), "run"), "blocks")
with archived_in(archive):
    saved = pickling.capture(owner)
archive.close()
print(full - empty, peak() - full)
with archived_in(archive):
    assert pickling.load(owner, saved)["table"] == owner.table
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_saving_100_mb_takes_little_more(tmp_path):
    result = subprocess.run([sys.executable, "-c", _MEASURE, tmp_path], capture_output=True, check=True, timeout=120)
    state_kb, more_kb = map(int, result.stdout.split())
    assert state_kb > 100_000 and more_kb < state_kb / 8
