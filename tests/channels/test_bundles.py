"""Frames that are routed by node arrive whole and once, over few connections."""

import random
from collections import Counter, defaultdict

import pytest

import hws
from hws.channels.bundles import Bundler
from hws.scheduler.job import Job
from hws.scheduler.plan.limits import Limits
from hws.scheduler.settings import Settings
from hws.testing.simulation import Simulation
from hws.topology.load import make_graph


class Network:
    """A bundler on each rank, and the messages between them."""

    def __init__(self, nodes, bundle_bytes=128 << 10, bundle_seconds=0.01):
        self.clock = 0.0
        self.in_flight = []
        self.peers = defaultdict(set)
        self.arrived = Counter()
        self.bundlers = [Bundler(Link(self, rank, nodes), bundle_bytes, bundle_seconds) for rank in range(len(nodes))]

    def deliver(self, position=0):
        rank, bundle = self.in_flight.pop(position)
        self.arrived.update((rank, bytes(frame)) for frame in self.bundlers[rank].unwrap(memoryview(bundle)))

    def pass_time(self, seconds):
        self.clock += seconds
        for bundler in self.bundlers:
            bundler.send_overdue()


class Link:
    def __init__(self, network, rank, nodes):
        self.network, self.rank, self.nodes = network, rank, nodes

    def now(self):
        return self.network.clock

    def send(self, peer, pieces, size, shared):
        message = bytearray().join(pieces)
        assert len(message) == size and peer != self.rank
        self.network.in_flight.append((peer, message))
        self.network.peers[self.rank].add(peer)


@pytest.mark.parametrize("nodes", [[0, 1], [0, 0, 0, 1, 1, 1, 2, 2, 2], [0, 1, 0, 2, 1, 0, 0], [0, 1, 1, 1, 1]])
def test_every_frame_arrives_once_in_two_hops(nodes):
    for seed in range(10):
        rng = random.Random(seed)
        network, sent = Network(nodes, bundle_bytes=rng.choice([1, 300, 10**6]), bundle_seconds=1), Counter()
        for _ in range(300):
            source, target = rng.sample(range(len(nodes)), 2)
            if nodes[source] != nodes[target]:
                pieces = [rng.randbytes(rng.randint(0, 40)) for _ in range(rng.randint(1, 3))]
                network.bundlers[source].add(target, pieces, sum(map(len, pieces)))
                sent[target, b"".join(pieces)] += 1
            if network.in_flight and rng.random() < 0.5:
                network.deliver(rng.randrange(len(network.in_flight)))
            network.pass_time(0.01)
        for seconds in (0, 1.5, 1.5):
            network.pass_time(seconds)
            while network.in_flight:
                network.deliver()
        assert network.arrived == sent, seed


def test_a_rank_talks_to_its_node_and_to_one_rank_on_each_other():
    nodes = [rank // 4 for rank in range(16)]
    network = Network(nodes, bundle_bytes=1)
    for source, bundler in enumerate(network.bundlers):
        for target in range(16):
            if nodes[source] != nodes[target]:
                bundler.add(target, [b"frame"], 5)
    while network.in_flight:
        network.deliver()
    assert network.arrived == {(rank, b"frame"): 12 for rank in range(16)}
    for rank, peers in network.peers.items():
        assert Counter(nodes[peer] for peer in peers) == {node: 3 if node == nodes[rank] else 1 for node in range(4)}


def test_a_bundle_leaves_when_it_is_full_or_old():
    network = Network([0, 1], bundle_bytes=1000, bundle_seconds=10)
    network.bundlers[0].add(1, [b"first"], 5)
    network.pass_time(9)
    network.bundlers[0].add(1, [b"later"], 5)
    assert not network.in_flight
    network.pass_time(1)
    assert len(network.in_flight) == 1
    network.bundlers[0].add(1, [bytes(1000)], 1000)
    assert len(network.in_flight) == 2


def test_frames_do_not_keep_their_bundle_alive():
    network = Network([0, 1], bundle_bytes=1)
    network.bundlers[0].add(1, [b"frame"], 5)
    ((_, bundle),) = network.in_flight
    (frame,) = network.bundlers[1].unwrap(memoryview(bundle))
    assert frame == b"frame" and frame.obj is not bundle and not frame.readonly


def test_work_from_one_rank_to_all_waits_for_no_rank_that_has_begun_its_own():
    simulation, began = Simulation(ranks=6, nodes=2), []

    class Source(hws.Filter):
        def generate(self):
            yield "work"

    class Worker(hws.Filter):
        def process(self, port, record):
            link = simulation.links[self.instance]
            began.append(link.clock)
            link.clock += 1

    topology = hws.Topology("test")
    topology.filter("source", Source, instances=1)
    topology.filter("worker", Worker, instances=6)
    topology.stream("source", "worker", route="broadcast")
    graph = make_graph(topology.document, {}, "test")
    settings = Settings(Limits(wide_instances=2), quiet=True, owns_process=False)
    simulation.run(lambda link: Job(link, settings).run(lambda _: graph))
    assert len(began) == 6 and max(began) < 1
