"""Followed files that end in half a line, one of them rotated, and a watched folder with a file half read."""

import os
import signal
import time

from halfway import STORING

import hws


class Marks(hws.Filter):
    def process(self, port, record):
        self.send([STORING, record])


class Stops(hws.Filter):
    def process_batch(self, port, batch):
        for n in batch["n"].to_pylist():
            self.send([STORING, n])
        if STORING and "pad" in batch.schema.names:
            os.kill(os.getpid(), signal.SIGUSR1)
            time.sleep(0.01)


topology = hws.Topology("endless")
for name, path in {"lines": "feed.log", "csv": "table.csv", "jsonl": "values.jsonl", "rotated": "old.log"}.items():
    topology.filter(name, Marks)
    topology.read({"path": f"in/{path}", "follow": True}, name)
    topology.write(name, f"out/{name}.jsonl")
topology.filter("watch", Stops)
topology.read({"use": "watch", "path": "in/incoming", "settle": 0}, "watch")
topology.write("watch", "out/watch.jsonl")
