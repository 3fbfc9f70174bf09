"""Requests to a running job, as files in its run directory, so that a shared file system is all that they need.

A request is code that the job will run. Only the job's owner can enter the folder, and a file of anyone else is
ignored. Renaming a request takes it, so that either the job has it or its sender has withdrawn it.
"""

import errno
import json
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from hws.errors import TopologyError
from hws.support import exit_cleanup, owners
from hws.support.staging import write_json

FOLDER = "hws-control"
_POLL_SECONDS = 0.02


class Mailbox:
    def __init__(self, run_dir: Path) -> None:
        self.folder = run_dir / FOLDER

    # The job's side.

    def open(self) -> None:
        self.close()
        self.folder.mkdir(mode=0o700)
        # Gone even if the job is killed. Slurm kills what removes it too, so its name tells whom to ask about.
        alive = self.folder / f"{owners.own_name()}.{os.urandom(6).hex()}.alive"
        exit_cleanup.remove_at_exit(str(alive))
        alive.touch()

    def take(self) -> tuple[str, dict[str, Any]] | None:
        """The oldest request, and its name."""
        with suppress(OSError, ValueError):  # It was withdrawn, or the folder is out of reach for now.
            for name in sorted(name for name in os.listdir(self.folder) if name.endswith(".request")):
                path = self.folder / name
                if path.lstat().st_uid == os.geteuid():
                    return path.stem, json.loads(path.rename(path.with_suffix(".taken")).read_bytes())
        return None

    def answer(self, name: str, problem: str | None) -> None:
        """Outside the folder, which goes when the job ends."""
        with suppress(OSError):
            write_json(self._answer_path(name), problem)
            (self.folder / f"{name}.taken").unlink()

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    # The sender's side.

    def is_open(self) -> bool:
        try:
            names = [name.partition(".")[0] for name in os.listdir(self.folder) if name.endswith(".alive")]
        except OSError as error:  # A stale handle on NFS proves nothing, and the next look finds the folder anew.
            return error.errno == errno.ESTALE
        return any(not (re.fullmatch(owners.PATTERN, name) and owners.has_ended(name)) for name in names)

    def check_access(self) -> None:
        if self.folder.exists() and self.folder.stat().st_uid != os.geteuid():
            raise TopologyError(f"{self.folder.parent}: only the job's owner can control it")
        if not self.is_open():
            raise TopologyError(f"{self.folder.parent}: no job is running there")

    def ask(self, request: dict[str, Any], timeout: float) -> str | None:
        """Waits for the answer, which is None or a problem. Raises TimeoutError if there is none in time."""
        name = f"{time.time_ns()}-{os.urandom(4).hex()}"
        path, answer = self.folder / f"{name}.request", self._answer_path(name)
        self.check_access()
        with suppress(FileNotFoundError):  # The job has just ended, as is seen below.
            write_json(path, request)
        deadline = time.monotonic() + timeout
        try:
            while True:
                # Listing makes NFS look again, where asking for one name may be answered from its cache.
                was_open = self.is_open()
                if answer.name in os.listdir(answer.parent):
                    problem = json.loads(answer.read_bytes())
                    answer.unlink()
                    return problem
                if not was_open:
                    return "the job ended before the change was made"
                if time.monotonic() > deadline:
                    raise TimeoutError(self._withdraw(path))
                time.sleep(_POLL_SECONDS)
        finally:
            self._withdraw(path)

    def _withdraw(self, path: Path) -> str:
        try:
            path.unlink()
        except FileNotFoundError:
            return "the job has taken the request and is still at it"
        return "the job did not take the request, and it was withdrawn"

    def _answer_path(self, name: str) -> Path:
        return self.folder.with_name(f".{name}.answer")
