import psutil
import pytest

from hws.channels.link import Link
from hws.scheduler.plan import memory

MACHINE = psutil.virtual_memory().total


@pytest.mark.parametrize(
    ("text", "size"), [("400MB", 400_000_000), ("400 mib", 400 << 20), ("400M", 400 << 20), ("1.5GB", 1_500_000_000)]
)
def test_sizes(text, size):
    assert memory.parse_size(text) == size


@pytest.mark.parametrize("text", ["400", "0MB", "lots", "-1GB", "4 GBs"])
def test_what_is_no_size(text):
    with pytest.raises(ValueError, match="is not a size"):
        memory.parse_size(text)


class FourOnANode(Link):
    nodes = (0, 0, 0, 0, 1)


@pytest.mark.parametrize(
    ("variables", "budget"),
    [
        ({"SLURM_MEM_PER_NODE": "400"}, 100 << 20),
        ({"SLURM_MEM_PER_CPU": "50", "SLURM_CPUS_ON_NODE": "8"}, 100 << 20),
        ({}, MACHINE // 4),
        ({"SLURM_MEM_PER_NODE": "0"}, MACHINE // 4),
        ({"SLURM_MEM_PER_CPU": "0", "SLURM_CPUS_ON_NODE": "8"}, MACHINE // 4),
        ({"SLURM_MEM_PER_NODE": str(MACHINE)}, MACHINE // 4),
    ],
)
def test_a_ranks_share_of_the_machine_or_of_what_slurm_allows(variables, budget, monkeypatch):
    monkeypatch.setattr(memory.os, "environ", variables)
    monkeypatch.setattr(memory, "_cgroup_limits", list)
    assert memory.default_budget(FourOnANode()) == budget


@pytest.mark.parametrize(
    ("line", "file", "unlimited"),
    [("0::/job/step", "{}/memory.max", "max"), ("4:memory:/job/step", "memory/{}/memory.limit_in_bytes", 2**63 - 4096)],
)
def test_a_limit_on_a_cgroup_further_up(job, line, file, unlimited):
    job.write("groups", f"3:cpuset:/\n{line}\n")
    job.write(file.format("job"), "300000000\n")
    job.write(file.format("job/step"), f"{unlimited}\n")
    assert min(memory._cgroup_limits(job.folder / "groups", job.folder)) == 300_000_000


def test_a_filter_that_spills_always_has_a_budget(job):
    job.write(
        "job.py",
        """
        import hws

        class Tells(hws.Filter):
            spills = True

            def generate(self):
                yield self.memory

        topology = hws.Topology("budget")
        topology.write(topology.filter("tells", Tells, instances="all"), "shares.txt")
        """,
    )
    job.run("job.py", ranks=2)
    first, second = map(int, job.lines("shares.txt"))
    assert 0 < first == second < MACHINE / 2
