"""Output that shows as it is written. Each of its files is made by an ordinary writer of the format.

Text grows in place, and is cut back on a resume. Any other file shows whole when it ends, which it does at
every checkpoint, and a resume removes those that came later.
"""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from hws.errors import InputError
from hws.io.files import compression, urls
from hws.io.writing import fingerprints
from hws.io.writing.fingerprints import Fingerprint
from hws.io.writing.format import WriterFormat
from hws.io.writing.growing import GrowingOutput
from hws.io.writing.output import Output, notify
from hws.io.writing.series import EARLIER, FileSeries
from hws.io.writing.strategy import OutputStrategy
from hws.io.writing.timer import Timer

_USUAL_ROLL_SECONDS = 60
#: How often a compressed text file gets a new member. Smaller members would hardly be compressed.
_MEMBER_SECONDS = 1.0


class LivePosition(NamedTuple):
    """What a checkpoint keeps of a live output."""

    #: The number of the file that is next or half written.
    number: int
    #: The size on disk of a half-written file.
    size: int | None = None
    #: Its bytes before compression.
    weight: int = 0
    #: The `format_state()` of its writer.
    memory: Any = None
    #: The fingerprints of the files so far, by number. Version 1 kept none.
    fingerprints: dict[int, Fingerprint] | None = None


@dataclass
class _CurrentFile:
    writer: WriterFormat
    #: Its size before compression. For formats other than text, the size of its records in memory.
    plain_bytes: int = 0
    #: The rows that it got in this run.
    rows: int = 0
    #: When `roll_seconds` ends it. None until it has a record.
    ends_at: float | None = None


class LiveOutput(OutputStrategy):
    def __init__(self, writer: WriterFormat) -> None:
        super().__init__(writer)
        self._grows_in_place = writer.is_text and not urls.is_url(writer.path)
        self._is_compressed = compression.is_compressed(writer.path)
        self._roll_bytes, self._roll_seconds = writer.roll_bytes, writer.roll_seconds
        if not (self._roll_bytes or self._roll_seconds) and ("{part}" in writer.path or not self._grows_in_place):
            self._roll_seconds = _USUAL_ROLL_SECONDS
        self._series = self._series_of(writer.instance)
        self._timer = Timer(self._on_due)
        #: The number of the current file, or of the next if none is open.
        self._number = 0
        self._file: _CurrentFile | None = None
        self._ended: dict[int, Fingerprint] = {}
        self._shown_at = 0.0
        #: The columns of the last file that had rows.
        self._schema: Any = None
        self._has_had_rows = False

    def files(self) -> list[str]:
        """The files that all instances write first, and those that they will move away."""
        count = self._writer.instances if self._is_per_instance else 1
        current = [self._series_of(instance) for instance in range(count)]
        for series in current:
            series.output(0).check()
        all_series = [*current, *self._stale_series()]
        return [series.output(number).path for series in all_series for number in {0, *series.numbers()}]

    def start(self) -> None:
        if self._roll_seconds or self._is_compressed:
            self._timer.start()
        if self._writer.resuming:
            return
        _set_aside(self._series)
        self._set_aside_stale_series()
        if self._grows_in_place:
            self._begin()

    def send_batch(self, rows: Any) -> None:
        self._has_had_rows |= len(rows) > 0
        with self._timer.locked():
            self._roll_if_due()
            done = 0
            while done < len(rows):
                file = self._file or self._begin()
                if file.ends_at is None:
                    self._schedule_end(file)
                share = rows[done : done + _rows_that_fit(file, self._roll_bytes)] if self._roll_bytes else rows
                done += len(share)
                self._add(file, share)
                self._roll_if_due()

    def flush(self) -> None:
        with self._timer.locked():
            self._show()

    def finish(self) -> None:
        self.awaits_schemas = self._writer.has_schema and bool(self._writer.upstream) and not self._has_had_rows
        if not self.awaits_schemas:
            self.settle([])

    def written_schema(self) -> Any:
        return self._schema

    def settle(self, schemas: Sequence[Any]) -> None:
        """A file without rows takes the `schemas` of the other instances."""
        with self._timer.locked():
            if not (self._file or self._number):
                self._begin()
            self._end(schemas)
        self._timer.stop()

    def discard(self) -> None:
        self._timer.stop()
        if self._file:
            with suppress(OSError):
                self._file.writer.discard()
        self._file = None

    def save_state(self) -> LivePosition:
        with self._timer.locked():
            file = self._file
            if not (file and isinstance(file.writer.output, GrowingOutput)):
                self._end()
                return LivePosition(self._number, fingerprints=dict(self._ended))
            size = file.writer.output.sync()
            so_far = {**self._ended, self._number: _fingerprint_of(file.writer.output)}
            return LivePosition(self._number, size, file.plain_bytes, file.writer.format_state(), so_far)

    def restore_state(self, saved: LivePosition) -> None:
        self._number = saved.number
        output, present = self._series.output(saved.number), self._series.numbers()
        known = saved.fingerprints or {}
        if saved.size and (not output.exists() or os.path.getsize(output.target) < saved.size):
            raise InputError(f"{output}: it had {saved.size} bytes at the checkpoint, and is shorter or gone")
        self._refuse_rewritten(known, set(present))
        self._ended = {number: known[number] for number in present if number < saved.number and number in known}
        self._set_aside_stale_series()
        for number in present:
            if number > saved.number or (number == saved.number and not saved.size):
                self._series.output(number).remove()
        if saved.size is None:
            return
        checksum = 0
        if saved.size:
            os.truncate(output.target, saved.size)
            checksum = (known.get(saved.number) or fingerprints.take(output)).checksum or 0
        with self._timer.locked():
            file = self._begin(checksum)
            file.writer.restore_format_state(saved.memory)
            file.plain_bytes = saved.weight
            if saved.size:
                self._schedule_end(file)

    def _refuse_rewritten(self, known: dict[int, Fingerprint], present: set[int]) -> None:
        """A file that has ended may be gone, if whoever reads the output took it and no other run did."""
        for number, fingerprint in known.items():
            output = self._series.output(number)
            if number == self._number:
                is_ours = not fingerprint.size or fingerprint.is_start_of(output)
            elif number in present:
                is_ours = fingerprint.is_all_of(output)
            else:
                is_ours = not any(map(fingerprint.is_untouched, self._series.set_aside_as(number)))
            if not is_ours:
                raise InputError(
                    f"{output}: another run or program has rewritten it since the checkpoint; put this job's files "
                    f"back (a run of hws keeps them in {EARLIER}), or remove the checkpoint to start again"
                )

    @property
    def _is_per_instance(self) -> bool:
        return "{instance}" in self._writer.path

    def _series_of(self, instance: int) -> FileSeries:
        path = self._writer.path.replace("{instance}", str(instance))
        return FileSeries(path, self._writer.storage, bool(self._roll_bytes or self._roll_seconds))

    def _stale_series(self) -> Iterable[FileSeries]:
        """What an earlier run with more instances has left."""
        instance = self._writer.instances
        while self._is_per_instance and (series := self._series_of(instance)).numbers():
            yield series
            instance += 1

    def _set_aside_stale_series(self) -> None:
        if self._writer.instance == 0:
            for series in list(self._stale_series()):
                _set_aside(series)

    def _begin(self, checksum: int = 0) -> _CurrentFile:
        """`checksum` is that of what a growing file holds already."""
        output = self._series.output(self._number)
        if self._grows_in_place:
            output = GrowingOutput(output.path, checksum)
        self._file = file = _CurrentFile(self._writer_of(output))
        file.writer.start()
        return file

    def _schedule_end(self, file: _CurrentFile) -> None:
        if self._roll_seconds:
            file.ends_at = time.monotonic() + self._roll_seconds
            self._timer.call_at(file.ends_at)

    def _add(self, file: _CurrentFile, rows: Any) -> None:
        before = file.writer.written
        file.writer.send_batch(rows)
        file.rows += len(rows)
        if self._writer.is_text:
            file.plain_bytes += file.writer.written - before
        elif self._roll_bytes:
            file.plain_bytes += len(pickle.dumps(rows)) if isinstance(rows, list) else rows.nbytes

    def _end(self, schemas: Sequence[Any] = ()) -> None:
        if not (file := self._file):
            return
        file.writer.finish()
        if (schema := file.writer.written_schema()) is not None:
            self._schema = schema
        file.writer.settle(schemas)
        file.writer.commit()
        with suppress(FileNotFoundError, InputError):  # Whoever reads the output may have taken it already.
            self._ended[self._number] = _fingerprint_of(file.writer.output)
        self._file = None
        self._number += 1

    def _roll_if_due(self) -> None:
        if not (file := self._file):
            return
        is_full = self._roll_bytes and file.plain_bytes >= self._roll_bytes
        if is_full or (file.ends_at and time.monotonic() >= file.ends_at):
            self._end()

    def _show(self) -> None:
        output = self._file and self._file.writer.output
        if not isinstance(output, GrowingOutput):
            return
        if self._is_compressed and time.monotonic() < self._shown_at + _MEMBER_SECONDS:
            self._timer.call_at(self._shown_at + _MEMBER_SECONDS)
        else:
            output.flush()
            self._shown_at = time.monotonic()

    def _on_due(self) -> None:
        self._roll_if_due()
        if self._file and self._file.ends_at:
            self._timer.call_at(self._file.ends_at)
        self._show()


def _rows_that_fit(file: _CurrentFile, roll_bytes: int) -> int:
    """Half of what the rows so far suggest, so that the file ends about one row past its size."""
    room = roll_bytes - file.plain_bytes
    return max(1, min(file.rows, room * file.rows // (2 * file.plain_bytes + 1)))


def _fingerprint_of(output: Output) -> Fingerprint:
    return fingerprints.take(output, output.checksum if isinstance(output, GrowingOutput) else None)


def _set_aside(series: FileSeries) -> None:
    if folder := series.set_aside():
        notify(f"the earlier {series.path} is kept in {folder}")
