import random
from collections import Counter

import pytest

import hws
from hws.scheduler.plan.placement import place
from hws.topology.load import make_graph


def placed(nodes, **filters):
    topology = hws.Topology("placed")
    for name, keys in filters.items():
        topology.filter(name, hws.Filter, **keys if isinstance(keys, dict) else {"instances": keys})
    return place(make_graph(topology.document, {}, "placed.py"), list(filters), nodes)


THREE_BY_FOUR = [0] * 4 + [1] * 4 + [2] * 4


def test_counted_instances_share_ranks_only_when_they_must():
    rng = random.Random(0)
    for _ in range(200):
        ranks = rng.randint(1, 12)
        counts = {f"f{index}": rng.randint(1, 8) for index in range(rng.randint(1, 4))}
        placement = placed(THREE_BY_FOUR[:ranks], everywhere="all", **counts).ranks
        assert placement.pop("everywhere") == list(range(ranks))
        assert len({rank for some in placement.values() for rank in some}) == min(ranks, sum(counts.values()))
        for name, count in counts.items():
            assert len(placement[name]) == count and max(Counter(placement[name]).values()) == -(-count // ranks)


@pytest.mark.parametrize(("ranks", "share", "count"), [(24, "25%", 6), (5, "50%", 2), (1, "10%", 1), (8, "12.5 %", 1)])
def test_shares(ranks, share, count):
    assert len(placed([0] * ranks, a=share).ranks["a"]) == count


@pytest.mark.parametrize("nodes", [THREE_BY_FOUR, [0, 1, 2] * 4], ids=["block", "cyclic"])
def test_neighbours_share_nodes(nodes):
    ranks = placed(nodes, a=6, b=6).ranks
    assert [nodes[rank] for rank in ranks["a"]] == [nodes[rank] for rank in ranks["b"]] == [0, 0, 1, 1, 2, 2]


def test_pack_spread_nodes_and_beside():
    ranks = placed(THREE_BY_FOUR, packed=3).ranks
    assert {THREE_BY_FOUR[rank] for rank in ranks["packed"]} == {0}
    spread, follower = {"instances": 3, "place": "spread"}, {"instances": 6, "beside": "spread"}
    ranks = placed(THREE_BY_FOUR, follower=follower, spread=spread, each="nodes").ranks
    assert [THREE_BY_FOUR[rank] for rank in ranks["spread"] + ranks["each"]] == [0, 1, 2] * 2
    assert ranks["follower"] == [rank for rank in ranks["spread"] for _ in range(2)]


def test_an_instance_with_several_cores_keeps_ranks_of_its_node_free():
    placement = placed(THREE_BY_FOUR, small=3, big={"instances": 3, "cores": 3})
    assert placement.borrowed == {0: [1, 2], 4: [5, 6], 8: [9, 10]}
    assert placement.ranks == {"big": [0, 4, 8], "small": [3, 7, 11]}
    assert placed(THREE_BY_FOUR, big={"instances": "all", "cores": 4}).ranks["big"] == [0, 4, 8]
