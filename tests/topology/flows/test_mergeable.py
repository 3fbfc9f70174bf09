"""Filters whose instances each answer for a share, when no later filter merges their answers."""

import hws


def test_the_best_records_are_those_of_all_ranks_after_further_steps(simulated):
    best = hws.Topology().items(range(20)).through("hws.filters:TopK", params={"k": 2})
    assert sorted(best.map(str).collect()) == ["18", "19"]
    assert sorted(best.select("column0").collect()["column0"].to_pylist()) == [18, 19]
