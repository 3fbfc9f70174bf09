"""A whole transport: each frame is a file, dropped into its consumer's folder.

hws does the batching, the ordering, the backpressure and the ending. On a cluster, `folder` must be shared.
"""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import hws


class Post(hws.Sender):
    def __init__(self, folder: str = ".") -> None:
        self.count = 0

    def send(self, record: bytes) -> None:
        self.count += 1
        file = Path(self.address, f"{self.instance}-{self.count}")
        file.write_bytes(record)
        file.rename(file.with_suffix(".frame"))  # So that it is never seen half written.


class Collect(hws.Deliverer):
    def __init__(self, folder: str = ".") -> None:
        self.folder = folder

    def start(self) -> None:
        # Frames are unpickled, so only the job's owner may write here; mkdtemp sees to that.
        self.address = tempfile.mkdtemp(prefix="mailbox-", dir=Path(self.folder).absolute())

    def generate(self) -> Iterator[bytes | None]:
        while True:
            for file in Path(self.address).glob("*.frame"):
                frame = file.read_bytes()
                file.unlink()
                yield frame
            yield None  # Nothing for now.

    def finish(self) -> None:
        shutil.rmtree(self.address)


class Mailbox(hws.Transport):
    sender = Post
    deliverer = Collect
