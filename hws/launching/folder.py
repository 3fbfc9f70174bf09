"""The private folder through which a caller and the ranks that it has started talk. Only its owner can enter it.

Each message is a pickle in a file of its own, and appears whole or not at all. So there is no port for anyone to send
to, and nodes need only a shared file system. Ranks look at the folder less often the longer they are idle. Those on
the caller's host also wait on a named pipe, by which it wakes them at once.
"""

from __future__ import annotations

import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from hws.launching.packing import Parcel
from hws.launching.rank import Options
from hws.support import staging

#: From the caller, an `Order`. Its name is this and a number, from 0 on.
ORDER = "order-"
#: From rank 0: how many ranks have started, with their Slurm job; the counters so far; that it needs standard input.
STARTED, PROGRESS, WANTS_INPUT = "started", "progress", "wants-input"
#: From each rank that has something to say, an `Ending`. Its name is this and the rank's number.
ENDING = "ending-"
#: To all ranks: that the job is to stop with a checkpoint, or to end at once. The caller takes these away again.
SAVE, END = "save", "end"
#: From rank 0, that every rank has left the job and posted what it has.
OVER = "over"
#: A named pipe's name is this and a rank's number.
WAKE = "wake-"


class Order(NamedTuple):
    #: The keys of the caches to free first.
    freed: list[int]
    #: None if there is no job to run.
    job: Assignment | None = None
    #: The ranks end after it.
    is_last: bool = False


class Assignment(NamedTuple):
    """A job, and the caller's process as it is at the call."""

    options: Options
    #: Its job is None if the options' file has it.
    parcel: Parcel
    arguments: list[str]
    path: list[str]
    working_directory: str
    #: The variables that have changed since the ranks were started. None for one that is gone.
    environment: dict[str, str | None]
    #: Those that were noted while the job was built.
    secrets: Any


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        #: What each rank prints after a job, so that the caller knows when the launcher has passed on all before it.
        self.end_of_output = b"\x1e%s\n" % os.fsencode(path.name[-16:])

    def post(self, name: str, value: Any = True) -> None:
        with staging.written_whole(self.path / name) as file:
            pickle.dump(value, file, 5)

    def names(self, start: str = "") -> list[str]:
        """Listing makes NFS look again, where asking for one name may be answered from its cache."""
        with suppress(FileNotFoundError):
            return [name for name in os.listdir(self.path) if name.startswith(start)]
        return []

    def open(self, name: str) -> IO[bytes]:
        file = open(self.path / name, "rb")  # noqa: SIM115
        # Whoever may write to the folder's parent can put another folder in its place.
        if os.fstat(file.fileno()).st_uid != os.geteuid():
            file.close()
            raise PermissionError(f"{self.path / name} belongs to another user")
        return file

    def read(self, name: str) -> Any:
        """None if there is no such message."""
        with suppress(FileNotFoundError), self.open(name) as file:
            return pickle.load(file)
        return None

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)
