"""The private folder through which a caller and the ranks that it has started talk. Only its owner can enter it.

Each message is a pickle in a file of its own, and appears whole or not at all. So there is no port for anyone to send
to, and nodes need only a shared file system. Ranks look at the folder less often the longer they are idle. Those on
the caller's host also wait on a named pipe, by which it wakes them at once.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from hws.errors import TopologyError
from hws.launching.packing import Parcel
from hws.launching.rank import Options
from hws.support import staging
from hws.support.spill import scratch_folder

#: From the caller, an `Order`. Its name is this and a number, from 0 on.
ORDER = "order-"
#: From rank 0, a `Started`.
STARTED = "started"
#: From rank 0, the counters so far.
PROGRESS = "progress"
#: From rank 0, that it needs standard input; and once it is done, the states of the caller's generators.
WANTS_INPUT, GENERATORS = "wants-input", "generators"
#: An `Ending` from the rank that speaks for the job, and one from any rank that cannot send its results.
ENDING, UNSENT = "ending", "unsent"
#: To all ranks: that the job is to stop with a checkpoint, or to end at once. The caller takes these away again.
SAVE, END = "save", "end"
#: From rank 0, that every rank has left the job and posted what it has.
OVER = "over"
#: A named pipe's name is this and a rank's number.
WAKE = "wake-"


class Started(NamedTuple):
    ranks: int
    slurm_job: str | None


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


def returned_by(rank: int) -> str:
    return f"returned-{rank}"


def end_of_output(folder: Path) -> bytes:
    """What each rank prints after a job, so that the caller knows when the launcher has passed on all before it."""
    return b"\x1e%s\n" % os.fsencode(folder.name[-16:])


def new_folder(*, for_other_nodes: bool) -> Path:
    """Other nodes see the working directory, but not this one's temporary folder."""
    try:
        staging.sweep(parent := os.getcwd() if for_other_nodes else scratch_folder())
        os.mkdir(folder := os.path.join(parent, staging.new_name("hws-run")), 0o700)
    except OSError as error:
        raise TopologyError(f"cannot make {error.filename} for the job's ranks: {error.strerror}") from None
    return Path(folder).absolute()


def post(folder: Path, name: str, value: Any = True) -> None:
    with staging.written_whole(folder / name) as file:
        pickle.dump(value, file, 5)


def names_in(folder: Path) -> list[str]:
    """Listing makes NFS look again, where asking for one name may be answered from its cache."""
    return os.listdir(folder)


@contextmanager
def opened(folder: Path, name: str) -> Iterator[IO[bytes]]:
    with open(folder / name, "rb") as file:
        # Whoever may write to the folder's parent can put another folder in its place.
        if os.fstat(file.fileno()).st_uid != os.geteuid():
            raise PermissionError(f"{folder / name} belongs to another user")
        yield file


def read(folder: Path, name: str) -> Any:
    """None if there is no such message."""
    with suppress(FileNotFoundError), opened(folder, name) as file:
        return pickle.load(file)
    return None


def take(folder: Path, name: str) -> Any:
    if (value := read(folder, name)) is not None:
        os.unlink(folder / name)
    return value


def wake(folder: Path) -> None:
    for name in names_in(folder):
        if name.startswith(WAKE):
            with suppress(OSError), open(os.open(folder / name, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as pipe:
                pipe.write(b"!")
