"""Output that shows as it is written. Each of its files is made by an ordinary writer of the format.

Text grows in place, and is cut back on a resume. Any other file shows whole when it ends, which it does at
every checkpoint, and a resume removes those that came later.
"""

from __future__ import annotations

import itertools
import os
import pickle
import posixpath
import re
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from hws.errors import InputError
from hws.io.files import compression, urls
from hws.io.writing.format import WriterFormat
from hws.io.writing.output import Output, names_in_folder, notify
from hws.io.writing.strategy import OutputStrategy
from hws.support import digests


class Fingerprint(NamedTuple):
    """What a checkpoint keeps of each file, to know on a resume that no other run has rewritten it."""

    size: int | None
    #: The time of the last change, or a server's ETag. While it stays the same, the file need not be read.
    mark: str
    #: The CRC-32 of the first `size` bytes of a local file.
    checksum: int | None = None

    def is_untouched(self, output: Output) -> bool:
        return _look_at(output) == (self.size, self.mark)

    def is_start_of(self, output: Output) -> bool:
        return self.is_untouched(output) or (
            self.checksum is not None and self.checksum == digests.checksum_of_start(output.target, self.size or 0)
        )

    def is_all_of(self, output: Output) -> bool:
        return _look_at(output)[0] == self.size and self.is_start_of(output)


def _fingerprint_of(output: Output) -> Fingerprint:
    """Reads a local file, unless its writer knows the checksum."""
    size, mark = _look_at(output)
    if isinstance(output, GrowingOutput):
        return Fingerprint(size, mark, output.checksum)
    return Fingerprint(size, mark, None if output.is_remote else digests.checksum_of_start(output.target, size or 0))


def _look_at(output: Output) -> tuple[int | None, str]:
    if output.is_remote:
        size, marks = urls.version_now(output.path, output.storage)
        return size, marks.get("ETag") or repr(marks)
    status = os.stat(output.target)
    return status.st_size, str(status.st_mtime_ns)


_USUAL_ROLL_SECONDS = 60
#: How often a compressed text file gets a new member. Smaller members would hardly be compressed.
_MEMBER_SECONDS = 1.0
#: The folder beside the output for the files of earlier runs. It is hidden,
#: so that whoever reads the folder gets this run's files alone.
EARLIER = ".earlier"
_HELD_BYTES = 1 << 20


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
            checksum = (known.get(saved.number) or _fingerprint_of(output)).checksum or 0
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
        file.writer.is_read_while_written = True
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


def _set_aside(series: FileSeries) -> None:
    if folder := series.set_aside():
        notify(f"the earlier {series.path} is kept in {folder}")


class FileSeries:
    """The names of a live output's files, and what becomes of those that an earlier run left.

    `{part}` is a file's number. Without it the first file is the path itself, and later ones sort after it.
    """

    def __init__(self, path: str, storage: urls.Storage, rolls: bool) -> None:
        self.path, self.storage, self.rolls = path, storage, rolls
        self.folder = os.path.dirname(path)
        self.is_numbered = "{part}" in path
        if self.is_numbered:
            self.before, _, self.after = path.partition("{part}")
        else:
            end = len(path) - len("".join(compression.extensions(path)))
            self.before, self.after = f"{path[:end]}_", path[end:]

    def output(self, number: int) -> Output:
        path = f"{self.before}{number:05}{self.after}" if number or self.is_numbered else self.path
        return Output(path, self.storage)

    def numbers(self) -> list[int]:
        """The numbers of the files that are there."""
        pattern = re.compile(
            rf"{re.escape(self.before.rpartition('/')[2])}(\d{{5}}|[1-9]\d{{5,}}){re.escape(self.after)}"
        )
        names = names_in_folder(self.folder, self.storage) if self.rolls else []
        found = {int(match[1]) for name in names if (match := pattern.fullmatch(name))}
        return sorted(number for number in found | {0} if self.output(number).exists())

    def set_aside(self) -> str | None:
        """Moves all files out of the way, and says where to."""
        outputs = [self.output(number) for number in self.numbers()]
        moved = [output for output in outputs if output.is_remote or os.path.getsize(output.target)]
        for output in outputs:
            if output in moved:
                self._move(output)
            else:
                os.remove(output.target)
        return posixpath.join(os.path.dirname(moved[0].target), EARLIER) if moved else None

    def set_aside_as(self, number: int) -> list[Output]:
        """The files of this number that `set_aside` has moved, in any run."""
        folder, name = posixpath.split(self.output(number).target)
        places = (f"{folder}/{EARLIER}/{run}/{name}" for run in names_in_folder(f"{folder}/{EARLIER}", self.storage))
        return [output for place in places if (output := Output(place, self.storage)).exists()]

    def _move(self, output: Output) -> None:
        folder, name = posixpath.split(output.target)
        stamp = time.strftime("%Y%m%d-%H%M%S")
        places = (
            Output(f"{folder}/{EARLIER}/{stamp}{'+' * count}/{name}", self.storage) for count in itertools.count()
        )
        place = next(place for place in places if not place.exists())
        if output.is_remote:
            with urls.file_system(output.path, self.storage) as (system, path):
                new_path = posixpath.dirname(path) + place.path.removeprefix(folder)
                urls.make_folder_for(system, new_path)
                system.mv(path, new_path)
        else:
            os.makedirs(os.path.dirname(place.path), exist_ok=True)
            os.rename(output.target, place.path)


class GrowingOutput(Output):
    """A text file that is written in place. It grows by whole lines, or by whole members of an archive."""

    def __init__(self, path: str, checksum: int = 0) -> None:
        super().__init__(path, None)
        #: The CRC-32 of all that the file holds.
        self.checksum = checksum
        self._held = bytearray()

    def stage(self) -> None:
        os.makedirs(os.path.dirname(self.target), exist_ok=True)

    def open(self) -> Any:
        self._file = self._files.enter_context(open(self.target, "ab"))  # noqa: SIM115
        return self

    def write(self, data: bytes) -> None:
        self._held += data
        if len(self._held) >= _HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._held:
            self._append()

    def sync(self) -> int:
        """Makes all durable, and returns the file's size."""
        self.flush()
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        if not self.sync():
            self._append()  # An empty archive has one member.
        self._files.close()

    def discard(self) -> None:
        with suppress(OSError):
            self.flush()
        super().discard()

    def _append(self) -> None:
        data, self._held = bytes(self._held), bytearray()
        if compression.is_compressed(self.path):
            data = compression.compressed(data, self.path)
        self._file.write(data)
        self._file.flush()
        self.checksum = zlib.crc32(data, self.checksum)


class Timer:
    """No call comes to an idle writer, so a thread does what falls due meanwhile.

    It calls `on_due` with the lock held. Whoever shares state with `on_due` works inside `locked()`.
    """

    def __init__(self, on_due: Callable[[], None]) -> None:
        self._on_due = on_due
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._due_at: float | None = None
        self._is_stopped = False
        self._failure: Exception | None = None

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        """Once this returns, `on_due` is not running and is not called again. Call it outside `locked()`."""
        with self._lock:
            self._is_stopped = True
            self._changed.set()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps `on_due` from running. If it has failed, this raises its error."""
        with self._lock:
            if self._failure:
                raise self._failure
            yield

    def call_at(self, moment: float) -> None:
        """Of several moments of `time.monotonic()`, only the earliest is kept."""
        if self._due_at is None or moment < self._due_at:
            self._due_at = moment
            self._changed.set()

    def _run(self) -> None:
        pause = None
        while True:
            self._changed.wait(pause)
            with self._lock:
                self._changed.clear()
                if self._is_stopped:
                    return
                if self._due_at is not None and time.monotonic() >= self._due_at:
                    self._due_at = None
                    try:
                        self._on_due()
                    except Exception as error:
                        self._failure = error
                        return
                pause = None if self._due_at is None else max(0, self._due_at - time.monotonic())
