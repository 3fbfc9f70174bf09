"""A small job: a file for the command to run, and a script that runs itself."""

from collections.abc import Iterator

import hws


class Squares(hws.Filter):
    def generate(self) -> Iterator[int]:
        for number in range(self.instance, 1000, self.instances):
            yield number * number


topology = hws.Topology("small")
topology.filter("squares", Squares, instances="all")
topology.write("squares", "squares.txt")

if __name__ == "__main__":
    hws.run(topology, ranks=2, quiet=True)
