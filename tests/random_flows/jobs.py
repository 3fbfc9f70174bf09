"""One random job: a few sources, steps that branch and meet again, and several ends, all of which are checked."""

import functools
import itertools
import random
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import duckdb
import pyarrow as pa

import hws
from hws.pools import collecting
from hws.scheduler.job import DONE, STOPPED, Job
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Checkpoints, Settings
from hws.support import returns
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph
from random_flows import settings
from random_flows.columns import FAMILIES, exact_values, ordinary_type
from random_flows.sources import random_source
from random_flows.steps import FOLLOWERS, STEPS


def random_job(rng):
    """The topology, and its flows from the sources on."""
    job, family = (
        hws.Topology("random"),
        rng.choice([*FAMILIES, *["number"] * 8, "text", "text", "instant", *[None] * 12]),
    )
    made = [random_source(rng, job, f"source{number}", family) for number in range(2)]
    wanted = len(made) + rng.choice([1, 2, 2, 3, 3, 4])
    make = None
    for _ in range(20):
        before = made[-1] if rng.random() < 0.8 else rng.choice(made)
        # A later step would depend on a type that the job may choose.
        if len(made) < wanted and not before.loosely_typed:
            make = FOLLOWERS[make] if make in FOLLOWERS and rng.random() < 0.65 else rng.choice(STEPS)
            try:
                step = make(rng, before, [it for it in made if not it.loosely_typed])
            except (duckdb.Error, pa.ArrowException):  # The expression, or the key's values, fit no type.
                continue
            # Results with no rows show little, so most are thrown away.
            if step and (len(step.table) or step.unknown or rng.random() < 0.25):
                made.append(step)
    return job, made


def check(seed, is_strict=True):
    """Runs the job in the current folder. Returns how many flows were compared."""
    rng = random.Random(seed)
    job, made = random_job(rng)
    chosen = settings.random_settings(rng)
    ends = [made[-1], *rng.sample(made[:-1], rng.choice([0, 0, 1]))]
    try:
        with settings.applied(chosen, is_strict):
            is_collected = len(ends) == 1 and not chosen["resumes"]
            results = [_collected(ends[0].flow, chosen, seed)] if is_collected else _written(job, ends, chosen, seed)
        for it, got in zip(ends, results, strict=True):
            compare(got, it)
    except Exception as error:
        stories = "\n".join(it.story for it in ends)
        raise AssertionError(f"seed {seed}: {type(error).__name__}: {error}\n{stories}\n{chosen}") from error
    return len(ends)


def _collected(flow, chosen, seed):
    def run(topology):
        returns.take()
        _run(topology, chosen, seed)
        return SimpleNamespace(returned=returns.take())

    with mock.patch.object(collecting, "run", run):
        return flow.collect()


def _written(job, ends, chosen, seed):
    for number, it in enumerate(ends):
        it.flow.write(f"out{number}.arrow")
    _run(job, chosen, seed)
    return [pa.ipc.open_file(f"out{number}.arrow").read_all() for number in range(len(ends))]


def _run(topology, chosen, seed):
    """With `resumes`, it is stopped again and again, ever later, and goes on with another count of ranks."""
    graph = make_graph(topology.document, {}, "random.py")
    saving = Checkpoints(Path("saved")) if chosen["resumes"] else None
    given = Settings(Limits(**chosen["limits"]), True, checkpoints=saving, owns_process=False)

    def main(link, turns):
        counter = itertools.count()
        return Job(link, given, lambda: next(counter) > turns).run(lambda _: graph)

    for stops in itertools.count():
        simulation = Simulation(chosen["ranks"] if stops % 3 < 2 else 2, seed=seed + stops)
        outcomes = simulation.run(functools.partial(main, turns=(2 + seed % 5) * 3**stops))
        if problem := next((it for it in outcomes if it.status not in (DONE, STOPPED) and it.message), None):
            raise hws.JobError(problem.message) from problem.error
        if outcomes[0].status != STOPPED:
            return


def compare(got, it):
    expected = it.table
    if isinstance(got, list):  # A function that gives nothing shows no columns.
        assert not (got or len(expected) or it.is_typed), got[:3]
        return
    if it.is_typed:
        assert got.schema.names == it.names
        for name in set(it.names) - it.loosely_typed:
            assert ordinary_type(got[name].type) == ordinary_type(expected[name].type), (name, got[name].type)
    elif len(expected):
        assert set(it.names) - it.unknown <= set(got.schema.names) <= set(it.names), got.schema.names
    rows, expected_rows = _rows(got, it.names), _rows(expected, it.names)
    extra, missing = Counter(rows) - Counter(expected_rows), Counter(expected_rows) - Counter(rows)
    assert not (extra or missing), f"of {it.names}, extra: {list(extra)[:2]}, missing: {list(missing)[:2]}"
    assert rows == expected_rows or not it.is_ordered, "the rows are out of order"


def _rows(table, names):
    columns = [
        map(_rounded, exact_values(table[name])) if name in table.schema.names else [None] * len(table)
        for name in names
    ]
    return list(zip(*columns, strict=True))


def _rounded(value):
    """The last digits of a sum of floats may differ."""
    is_float = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], float)
    return (0, float(f"{value[1]:.11g}")) if is_float else value
