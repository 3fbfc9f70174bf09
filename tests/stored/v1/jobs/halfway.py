"""What the stored jobs share: a source that waits halfway, so that a checkpoint finds state everywhere."""

import os
import time
from pathlib import Path

import hws

#: True in the run that makes the checkpoint, and False in the one that resumes from it.
STORING = "HWS_STORING" in os.environ
COUNT = 600


class Numbers(hws.Filter):
    """Calls `emit` for each number below COUNT. A resumed one leaves its first number in `resumed-at.txt`."""

    resume = "attributes"
    endless = False
    next = 0

    def generate(self):
        if not STORING:
            Path("resumed-at.txt").write_text(str(self.next))
        while self.next < COUNT:
            if self.must_wait():
                yield hws.Wait(0.05)
            else:
                self.emit(self.next)
                self.next += 1
                yield hws.Records([])

    def must_wait(self):
        if STORING and self.next == COUNT // 2:
            Path("halfway").touch()
            return True
        return False

    def emit(self, number):
        self.send(number)


class Passes(hws.Filter):
    def process(self, port, record):
        self.send(record)


class Tags(hws.Filter):
    """Says which instance got each record. A slow one makes its input queue up before the checkpoint."""

    def __init__(self, slow=False):
        self.slow = slow

    def process(self, port, record):
        if self.slow and STORING:
            time.sleep(0.05)
        self.send((self.instance, record))
