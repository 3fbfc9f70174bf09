"""The private folder through which a caller and the ranks that it has started talk. Only its owner can enter it.

Each message is a pickle in a file of its own, and appears whole or not at all.
"""

from __future__ import annotations

import os
import pickle
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hws.errors import TopologyError
from hws.launching.options import Options
from hws.launching.parcels import Parcel
from hws.support import staging
from hws.support.spill import scratch_folder

#: From the caller, an `Order`.
ORDER = "order"
#: From rank 0, the counters so far.
PROGRESS = "progress"
#: From rank 0, that it needs standard input; and once it is done, the states of the caller's generators.
WANTS_INPUT, GENERATORS = "wants-input", "generators"
#: An `Ending` from the rank that speaks for the job, and one from any rank that cannot send its results.
ENDING, UNSENT = "ending", "unsent"


class Order(NamedTuple):
    options: Options
    #: Its job is None if the options' file has it.
    parcel: Parcel
    #: The caller's `sys.argv`.
    arguments: list[str]
    #: Those that were noted while the job was built.
    secrets: Any


def returned_by(rank: int) -> str:
    return f"returned-{rank}"


@contextmanager
def private_folder(*, for_other_nodes: bool) -> Iterator[Path]:
    """Other nodes see the working directory, but not this one's temporary folder."""
    try:
        staging.sweep(parent := os.getcwd() if for_other_nodes else scratch_folder())
        os.mkdir(folder := os.path.join(parent, staging.new_name("hws-run")), 0o700)
    except OSError as error:
        raise TopologyError(f"cannot make {error.filename} for the job's ranks: {error.strerror}") from None
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def post(folder: Path, name: str, value: Any) -> None:
    with staging.written_whole(folder / name) as file:
        pickle.dump(value, file, 5)


def take(folder: Path, name: str) -> Any:
    """None if there is no such message."""
    try:
        with open(folder / name, "rb") as file:
            os.unlink(folder / name)
            return pickle.load(file)
    except FileNotFoundError:
        return None
