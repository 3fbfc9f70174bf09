import hws
from hws.testing import run_topology


class Twice(hws.Decoder):
    def decode(self, number):
        row = {}
        for row["n"] in (number, -number):
            self.deliver(row)


@hws.compiled
class Sizes(hws.Filter):
    def process(self, port, row):
        self.send(row["n"] + 1)


def test_what_a_decoder_gives_is_gathered_as_it_was():
    topology = hws.Topology("decoded")
    topology.filter("f", Sizes)
    topology.read("numbers.txt", "f", decoders=[Twice])
    result = run_topology(topology, inputs={"f": range(3000)}, outputs=["f"])
    assert result.outputs["f"] == [1 + sign * number for number in range(3000) for sign in (1, -1)]
