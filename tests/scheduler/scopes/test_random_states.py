"""No two instances draw the same numbers from a generator that they did not make, and a seed still decides them all."""

import os
import random
import signal

import numpy as np
import pytest

import hws
from hws.filters import Apply
from hws.testing import run_topology

MAKERS = [random.Random, np.random.default_rng, np.random.RandomState]


@pytest.fixture(autouse=True)
def in_folder(job, monkeypatch):
    monkeypatch.chdir(job.folder)


class Sampler:
    def __init__(self, generator):
        self.generator = generator

    def __call__(self, drawn):
        return [*drawn, self.generator.random()]


def append_draw(drawn, generator):
    return [*drawn, generator.random()]


def two_steps(params, ranks, seed):
    """The numbers of 3 instances of each, for 12 records."""
    topology = hws.Topology("draws")
    topology.read("in.txt", topology.filter("a", Apply, instances=3, params=params))
    topology.stream("a", topology.filter("b", Apply, instances=3, params=params), route="labeled", key=0)
    outputs = run_topology(topology, inputs={"a": [[]] * 12}, outputs=["b"], ranks=ranks, seed=seed).outputs
    return sorted(np.ravel(outputs["b"]))


HOLDERS = {
    "closure": lambda generator: {"function": lambda drawn: [*drawn, generator.random()]},
    "method": lambda generator: {"function": lambda drawn, draw=generator.random: [*drawn, draw()]},
    "argument": lambda generator: {"function": append_draw, "arguments": {"generator": generator}},
    "attribute": lambda generator: {"function": Sampler(generator)},
}


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("holder", HOLDERS)
def test_wherever_it_is_held(holder, make):
    params = HOLDERS[holder](make(7))
    drawn, next_job = two_steps(params, 3, 1), two_steps(params, 3, 1)
    assert len(set(np.ravel([drawn, next_job]))) == 48
    assert two_steps(HOLDERS[holder](make(7)), 1, 2) == drawn != two_steps(HOLDERS[holder](make(8)), 1, 2)


@pytest.mark.parametrize("checkpoint", [None, "saved"])
def test_one_instance_draws_what_the_script_would(checkpoint):
    own, plain = np.random.default_rng(1), np.random.default_rng(1)
    random.seed(2)
    flow = hws.Topology().items(range(3)).map(lambda it: it).map(lambda _: (own.random(), random.random()))
    drawn = [*flow.collect(ranks=1, checkpoint=checkpoint), (own.random(), random.random())]
    random.seed(2)
    assert drawn == [(plain.random(), random.random()) for _ in range(4)]


@pytest.mark.parametrize("draw", [random.random, np.random.rand, np.random.standard_normal])
def test_two_steps_take_turns_with_a_global_generator(draw):
    def numbers(**limits):
        random.seed(1), np.random.seed(1)
        flow = hws.Topology().items(range(40)).map(lambda _: draw()).map(lambda first: (first, draw()))
        return np.array(flow.collect(ranks=1, limits=limits))

    drawn = numbers(frame_bytes=1, lane_bytes=1)
    assert len(set(drawn.ravel())) == 80 and (drawn == numbers()).all()
    random.seed(1), np.random.seed(1)
    assert drawn[:, 0].tolist() == [draw() for _ in range(40)]


def test_spawned_generators_differ_too():
    parent = np.random.default_rng(1)
    assert len(set(np.ravel(two_steps({"function": lambda it: [*it, parent.spawn(1)[0].random()]}, 2, 0)))) == 24


def test_a_list_of_generators_is_used_as_it_is_or_refused():
    def draws(pick):
        table = [np.random.default_rng(seed) for seed in range(4)]
        topology = hws.Topology("table")
        topology.filter("a", Apply, instances=2, params={"function": lambda number: table[pick(number)].random()})
        return run_topology(topology, inputs={"a": range(4)}, outputs=["a"], ranks=2).outputs["a"]

    assert sorted(draws(lambda number: number)) == sorted(np.random.default_rng(seed).random() for seed in range(4))
    with pytest.raises(hws.TopologyError, match='draw the same numbers from a generator in "table"'):
        draws(lambda number: 0)


def test_a_module_that_a_call_imports_and_that_seeds(job, monkeypatch):
    job.write("seeds_itself.py", "import random\nrandom.seed(1)\nown = random.Random(2)")
    monkeypatch.syspath_prepend(job.folder)

    def draw(_):
        import seeds_itself

        return random.random(), seeds_itself.own.random()

    flow = hws.Topology().items(range(6)).map(draw, instances=3, route="round-robin")
    assert len(set(np.ravel(flow.collect(ranks=1)))) == 12


def test_isolated_instances_differ_and_get_past_numbers_that_crash():
    own = random.Random(0)

    def draw(_):
        number = own.random()
        return number if number < 0.8 else os.kill(os.getpid(), signal.SIGKILL)

    flow = hws.Topology().items(range(8)).map(draw, instances=2, isolate=True, retries=9, route="round-robin")
    assert len({*flow.collect(ranks=1), own.random()}) == 9


@pytest.mark.parametrize("seed", [3, None])
def test_a_resume_goes_on_with_the_streams(seed):
    class Numbers(hws.Filter):
        resume, last = "attributes", 0

        def generate(self):
            while self.last < 12:
                self.last += 1
                yield self.last
                if self.last == 6 and os.path.exists("stop"):
                    os.remove("stop")
                    yield hws.Wait(0.05)
                    signal.raise_signal(signal.SIGUSR1)
                    yield hws.Wait(0.3)

    def run():
        own, given = np.random.default_rng(seed), np.random.default_rng(seed and seed + 1)
        random.seed(seed)
        topology = hws.Topology("resumed")
        params = {"function": lambda _, given: (own.random(), given.random(), random.random())}
        topology.filter("draw", Apply, instances=2, params={**params, "arguments": {"given": given}})
        topology.stream(topology.filter("numbers", Numbers), "draw", route="round-robin")
        topology.write("draw", "out.tsv")
        hws.run(topology, ranks=1, checkpoint="saved")
        return sorted(np.loadtxt("out.tsv").ravel())

    open("stop", "w").close()
    with pytest.raises(hws.JobError, match="stopped"):
        run()
    resumed = run()
    assert len(set(resumed)) == 36 and (resumed == run()) == (seed is not None)
