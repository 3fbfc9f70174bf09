"""The private folder through which a caller and the ranks that it has started talk. Only its owner can enter it.

Each message is a pickle in a file of its own, and appears whole or not at all.
"""

from __future__ import annotations

import os
import pickle
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hws.errors import TopologyError

#: From the caller: the options and the job. From one rank: the counters so far, and how the job has ended.
ORDER, PROGRESS, ENDING, CAUSE = "order", "progress", "ending", "cause"


def returned_by(rank: int) -> str:
    return f"returned-{rank}"


@contextmanager
def private_folder(*, for_other_nodes: bool) -> Iterator[Path]:
    """Other nodes see the working directory, but not this one's temporary folder."""
    try:
        folder = tempfile.mkdtemp(prefix=".hws-run-", dir=os.getcwd() if for_other_nodes else None)
    except OSError as error:
        raise TopologyError(f"cannot make {error.filename} for the job's ranks: {error.strerror}") from None
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def post(folder: Path, name: str, value: Any) -> None:
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        pickle.dump(value, file, 5)
    os.replace(file.name, folder / name)


def take(folder: Path, name: str) -> Any:
    """None if there is no such message."""
    try:
        with open(folder / name, "rb") as file:
            os.unlink(folder / name)
            return pickle.load(file)
    except FileNotFoundError:
        return None
