"""Lets one job at a time change the files of a folder, on file systems and stores that have no locks.

A job holds the lock while any of its instances has a ticket, a hidden empty file, in the folder. The first instance
puts down its ticket and then looks for those of other jobs. Of two jobs that do so, at least one sees the other, takes
its ticket back and tries again later. The other instances add theirs only while the first one's is there.
"""

from __future__ import annotations

import os
import secrets
import time
from contextlib import suppress

from hws.errors import InputError
from hws.io.files import urls
from hws.io.writing.output import Output, names_in_folder, notify
from hws.support import exit_cleanup, owners, staging

_LABEL = "hws-commit"
PATIENCE_SECONDS = 600.0


class CommitLock:
    def __init__(self, folder: str, storage: urls.Storage) -> None:
        self._folder, self._storage = folder, storage
        self._name = staging.new_name(_LABEL)
        self._ticket = Output(f"{folder}/{self._name}", storage)
        self.is_held = False

    def acquire(self) -> None:
        """For the first instance."""
        deadline, has_waited = time.monotonic() + PATIENCE_SECONDS, False
        self.join()
        while other := self._other_ticket():
            self.release()
            if time.monotonic() >= deadline:
                raise InputError(f"{other}: another job is writing this folder; if none is, remove this file")
            if not has_waited:
                notify(f"waiting for the job that has left {other}")
            has_waited = True
            time.sleep(0.05 + secrets.randbelow(500) / 1000)  # Not by `random`, whose state is the user's.
            self.join()

    def join(self) -> None:
        """For the other instances, once the first has acquired the lock."""
        if not self._ticket.is_remote:
            exit_cleanup.remove_at_exit(self._ticket.path)
        self._ticket.stage()
        self._ticket.commit()
        self.is_held = True

    def release(self) -> None:
        if self.is_held:
            self.is_held = False
            with suppress(OSError, InputError):  # It counts for nothing once this process has ended.
                self._ticket.remove()

    def _other_ticket(self) -> Output | None:
        for name in names_in_folder(self._folder, self._storage):
            if name.startswith(f".{_LABEL}.") and name != self._name and (owner := staging.owner_of(name)):
                ticket = Output(os.path.join(self._folder, name), self._storage)
                if not owners.has_ended(owner):
                    return ticket
                with suppress(OSError, InputError):  # Another job may be removing it too.
                    ticket.remove()
        return None
