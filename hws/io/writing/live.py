"""Output that shows as it is written. Each of its files is made by an ordinary writer of the format.

Text grows in place, and is cut back on a resume. Any other file shows whole when it ends, which it does at
every checkpoint, and a resume removes those that came later.
"""

from __future__ import annotations

import dataclasses
import os
import pickle
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from hws.errors import InputError
from hws.io.files import compression, urls
from hws.io.writing import fingerprints
from hws.io.writing.fingerprints import Fingerprint
from hws.io.writing.growing import GrowingOutput
from hws.io.writing.series import EARLIER, Series
from hws.support import secrets

if TYPE_CHECKING:
    from hws.io.writing.writer import FileWriter

_USUAL_ROLL_SECONDS = 60
#: Smaller members would hardly be compressed.
_MEMBER_SECONDS = 1.0


class Progress(NamedTuple):
    """The file that is next or half written. For the latter, its size and what its writer must remember."""

    number: int
    size: int | None = None
    weight: int = 0
    memory: Any = None
    #: Of the files so far, by number. Version 1 kept none.
    fingerprints: dict[int, Fingerprint] | None = None


class Live:
    def __init__(self, model: FileWriter) -> None:
        self.model = model
        self.grows = model.is_text and not urls.is_url(model.path)
        self.roll_bytes, self.roll_seconds = model.roll_bytes, model.roll_seconds
        if not (self.roll_bytes or self.roll_seconds) and ("{part}" in model.path or not self.grows):
            self.roll_seconds = _USUAL_ROLL_SECONDS
        self.number = 0
        self.file: Any = None
        #: The columns of the last file that had rows.
        self._schema: Any = None
        self.ended: dict[int, Fingerprint] = {}
        #: Of the current file: its bytes before compression, its rows in this run, and when it is to end.
        self.weight = self.rows = 0
        self.ends_at: float | None = None
        self.shown_at = 0.0

    def series(self, instance: int) -> Series:
        path = self.model.path.replace("{instance}", str(instance))
        return Series(path, self.model.storage, bool(self.roll_bytes or self.roll_seconds))

    def files(self) -> list[str]:
        """Those that are written first, and those that will be moved."""
        count = 1 if self.model.gather else self.model.instances
        own = [self.series(instance) for instance in range(count)]
        for series in own:
            series.output(0).check()
        everyone = [*own, *self._stale()]
        return [series.output(number).path for series in everyone for number in {0, *series.numbers()}]

    def start(self) -> None:
        self.own = self.series(self.model.instance)
        # No call comes to an idle writer, so a thread ends the files that fall due then.
        self._lock, self._alarm = threading.Lock(), threading.Event()
        self._failure: Exception | None = None
        self._is_over = False
        self._wakes_at: float | None = None
        if self.roll_seconds or compression.is_compressed(self.model.path):
            threading.Thread(target=self._keep_time, daemon=True).start()
        if self.model.resuming:
            return
        self._set_aside([self.own, *(self._stale() if self.model.instance == 0 else ())])
        if self.grows:
            self._begin()

    def write(self, rows: Any) -> None:
        with self._turn():
            self._roll_if_due()
            done = 0
            while done < len(rows):
                if not self.file:
                    self._begin()
                if self.roll_seconds and not self.ends_at:
                    self.ends_at = time.monotonic() + self.roll_seconds
                    self._wake_at(self.ends_at)
                share = rows[done : done + self._rows_that_fit()] if self.roll_bytes else rows
                done += len(share)
                self._add(share)
                self._roll_if_due()

    def flush(self) -> None:
        with self._turn():
            self._show()

    def schema(self) -> Any:
        return self._schema

    def finish(self, schemas: Sequence[Any]) -> None:
        """A file without rows takes the `schemas` of the other instances."""
        with self._turn():
            if not (self.file or self.number):
                self._begin()
            self._end(schemas)
            self._stop()

    def discard(self) -> None:
        if hasattr(self, "_lock"):
            with self._lock:
                self._stop()
                if self.file:
                    self.file.discard()
                self.file = None

    def save(self) -> Progress:
        with self._turn():
            if not (self.file and self.grows):
                self._end()
                return Progress(self.number, fingerprints=dict(self.ended))
            output = self.file.output
            size = output.sync()
            so_far = {**self.ended, self.number: fingerprints.take(output, output.checksum)}
            return Progress(self.number, size, self.weight, self.file.memory(), so_far)

    def restore(self, progress: Progress) -> None:
        self.number = progress.number
        output, present = self.own.output(self.number), self.own.numbers()
        known = progress.fingerprints or {}
        if progress.size and (not output.exists() or os.path.getsize(output.target) < progress.size):
            raise InputError(f"{output}: it had {progress.size} bytes at the checkpoint, and is shorter or gone")
        self._refuse_rewritten(known, set(present))
        self.ended = {number: known[number] for number in present if number < self.number and number in known}
        self._set_aside(self._stale() if self.model.instance == 0 else ())
        for number in present:
            if number > self.number or (number == self.number and not progress.size):
                self.own.output(number).remove()
        checksum = 0
        if progress.size:
            os.truncate(output.target, progress.size)
            checksum = (known.get(self.number) or fingerprints.take(output)).checksum or 0
        if progress.size is not None:
            self._begin(checksum)
            self.file.recall(progress.memory)
            self.weight = progress.weight
            if self.roll_seconds and progress.size:
                self.ends_at = time.monotonic() + self.roll_seconds
                self._wake_at(self.ends_at)

    def _refuse_rewritten(self, known: dict[int, Fingerprint], present: set[int]) -> None:
        """A file that has ended may be gone, if whoever reads the output took it and no other run did."""
        for number, fingerprint in known.items():
            output = self.own.output(number)
            if number == self.number:
                is_ours = not fingerprint.size or fingerprint.is_start_of(output)
            elif number in present:
                is_ours = fingerprint.is_all_of(output)
            else:
                is_ours = not any(map(fingerprint.is_untouched, self.own.set_aside_as(number)))
            if not is_ours:
                raise InputError(
                    f"{output}: another run or program has rewritten it since the checkpoint; put this job's files "
                    f"back (a run of hws keeps them in {EARLIER}), or remove the checkpoint to start again"
                )

    def _set_aside(self, earlier: Iterable[Series]) -> None:
        for series in list(earlier):
            if folder := series.set_aside():
                message = f"hws: the earlier {series.path} is kept in {folder}"
                print(secrets.hide(message), file=sys.stderr, flush=True)

    def _stale(self) -> Iterable[Series]:
        """Those of an earlier run with more instances."""
        instance = self.model.instances
        while not self.model.gather and (series := self.series(instance)).numbers():
            yield series
            instance += 1

    def _begin(self, checksum: int = 0) -> None:
        path = self.own.output(self.number).path
        file = dataclasses.replace(self.model, path=path, live=False, roll_bytes=None, roll_seconds=None)
        file.upstream = self.model.upstream
        self.file = file
        file.begin(GrowingOutput(path, checksum) if self.grows else file.output)

    def _rows_that_fit(self) -> int:
        """Few enough that a file ends about one row past its size."""
        assert self.roll_bytes
        return max(1, min(self.rows, (self.roll_bytes - self.weight) * self.rows // (2 * self.weight + 1)))

    def _add(self, rows: Any) -> None:
        before = self.file.written
        self.file.send_batch(rows)
        self.rows += len(rows)
        if self.model.is_text:
            self.weight += self.file.written - before
        elif self.roll_bytes:
            self.weight += len(pickle.dumps(rows)) if isinstance(rows, list) else rows.nbytes

    def _end(self, schemas: Sequence[Any] = ()) -> None:
        if self.file:
            self.file.finish()
            if (schema := self.file.written_schema()) is not None:
                self._schema = schema
            self.file.settle(schemas)
            self.file.commit()
            output = self.file.output
            with suppress(FileNotFoundError, InputError):  # Whoever reads the output may have taken it already.
                self.ended[self.number] = fingerprints.take(output, output.checksum if self.grows else None)
            self.file, self.ends_at, self.weight, self.rows = None, None, 0, 0
            self.number += 1

    def _roll_if_due(self) -> None:
        if (self.roll_bytes and self.weight >= self.roll_bytes) or (self.ends_at and time.monotonic() >= self.ends_at):
            self._end()

    def _show(self) -> None:
        if not (self.file and self.grows):
            return
        if compression.is_compressed(self.model.path) and time.monotonic() < self.shown_at + _MEMBER_SECONDS:
            self._wake_at(self.shown_at + _MEMBER_SECONDS)
        else:
            self.file.output.flush()
            self.shown_at = time.monotonic()

    def _wake_at(self, moment: float) -> None:
        if self._wakes_at is None or moment < self._wakes_at:
            self._wakes_at = moment
            self._alarm.set()

    def _keep_time(self) -> None:
        pause = None
        while True:
            self._alarm.wait(pause)
            with self._lock:
                self._alarm.clear()
                if self._is_over:
                    return
                if self._wakes_at is not None and time.monotonic() >= self._wakes_at:
                    try:
                        self._roll_if_due()
                        self._wakes_at = self.ends_at
                        self._show()
                    except Exception as error:  # The writer's next call raises it.
                        self._failure = error
                        return
                pause = None if self._wakes_at is None else max(0, self._wakes_at - time.monotonic())

    def _stop(self) -> None:
        self._is_over = True
        self._alarm.set()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            if self._failure:
                raise self._failure
            yield
