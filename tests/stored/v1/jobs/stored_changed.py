"""A job that was changed at a quarter of its input: see `changed` in make.py."""

from pathlib import Path

from halfway import COUNT, STORING, Numbers, Passes

import hws


class Pairs(Numbers):
    carries = {"out": {"type": "Pair"}}

    def must_wait(self):
        if STORING and self.next == COUNT // 4 and not Path("changed").exists():
            Path("quarter").touch()
            return True
        return super().must_wait()

    def emit(self, n):
        self.send((n % 7, n))


topology = hws.Topology("changed")
topology.filter("pairs", Pairs)
topology.filter("rescaled", "hws.filters:CountWindow", instances=2, params={"size": 1000, "aggregate": "sum"})
topology.stream("pairs", "rescaled", route="labeled")
topology.write("rescaled", "out/rescaled.jsonl")
topology.filter("removed", Passes)
topology.stream("pairs", "removed")
topology.write("removed", "out/removed.jsonl")
