"""Any graph ends and loses nothing, under tiny credits and any schedule."""

import os
import random

import pytest
import random_graphs

from hws.testing import run_topology

SEEDS = int(os.environ.get("HWS_TEST_SEEDS", 20))
TINY = {"frame_bytes": 64, "lane_bytes": 1, "spill_bytes": 500, "segment_bytes": 1000}


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("cycles", [False, True])
def test_simulated(cycles, busy):
    for seed in range(SEEDS // 5 if busy else SEEDS):
        rng = random.Random(seed)
        topology, names, expected = random_graphs.make(seed, cycles=cycles, busy=busy)
        limits = {**TINY, "lane_bytes": rng.choice([1, 600, 5000]), "wide_instances": rng.choice([1, 2, 32])}
        ports = [f"{name}.seen" for name in names]
        result = run_topology(topology, outputs=ports, ranks=rng.randint(1, 7), nodes=2, seed=seed, limits=limits)
        assert random_graphs.tally(row for rows in result.outputs.values() for row in rows) == expected, seed


@pytest.mark.parametrize(
    ("ranks", "transport"), [(None, "auto"), (2, "mpi"), (2, "shm"), (5, "auto"), (5, "tcp"), (24, "auto")]
)
def test_launched(job, ranks, transport):
    seeds = range(1000, 1008)
    job.write(
        "graphs.py",
        f"""
        import hws, random_graphs
        topology = hws.Topology("graphs")
        for seed in {seeds}:
            _, names, _ = random_graphs.make(
                seed, cycles=seed % 2, busy=seed % 4 > 1, transport="{transport}", prefix=f"g{{seed}}",
                into=topology
            )
            for name in names:
                topology.write(f"{{name}}.seen", f"seen/{{name}}.txt")
        """,
    )
    job.run("graphs.py", *(f"--limit={name}={value}" for name, value in TINY.items()), ranks=ranks)
    seen = [line.split("\t") for file in (job.folder / "seen").iterdir() for line in job.lines(file)]
    made = [random_graphs.make(seed, cycles=seed % 2, busy=seed % 4 > 1, prefix=f"g{seed}")[2] for seed in seeds]
    assert random_graphs.tally(seen) == {key: times for expected in made for key, times in expected.items()}
    assert len(seen) > 100
