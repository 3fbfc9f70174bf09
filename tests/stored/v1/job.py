"""The job whose checkpoint and run directory are stored beside it. It stopped itself halfway."""

import os
import signal

import hws
from hws.filters import SumByKey


class Numbers(hws.Filter):
    resume = "attributes"
    count = 0

    def generate(self):
        while self.count < 600:
            self.count += 1
            if self.count == 300:
                os.kill(os.getpid(), signal.SIGUSR1)
                yield self.count % 3, self.count
                yield hws.Wait(1)
            else:
                yield self.count % 3, self.count


class Passes(hws.Filter):
    def process(self, port, record):
        self.send(record)


topology = hws.Topology("stored")
topology.filter("numbers", Numbers)
topology.filter("sum", SumByKey, instances=2)
topology.stream("numbers", "sum", route="labeled", encoders=["combine"])
topology.filter("later", Passes)
topology.stream("numbers", "later.again", codecs=["lz4"], after="in")
topology.stream("sum", "later")
topology.write("numbers", "numbers.txt")
topology.write("later", "later.txt")
