"""Output that shows as it is written. Each of its files is made by an ordinary writer of the format.

Text grows in place, and is cut back on a resume. Any other file shows whole when it ends, which it does at
every checkpoint, and a resume removes those that came later.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
import os
import pickle
import posixpath
import re
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from hws.errors import InputError
from hws.io.files import compression, urls
from hws.io.writing.format import ColumnFormat
from hws.io.writing.output import Output, names_in_folder, notify
from hws.io.writing.strategy import OutputStrategy, PlainOutput
from hws.io.writing.text_writer import TextWriter
from hws.io.writing.writer import FileWriter
from hws.objects import digests

_USUAL_ROLL_SECONDS = 60
#: How often a compressed text file gets a new member. Smaller members would hardly be compressed.
_MEMBER_SECONDS = 1.0
_POLL_SECONDS = 0.05
#: The folder beside the output for the files of earlier runs. It is hidden,
#: so that whoever reads the folder gets this run's files alone.
EARLIER = ".earlier"
_HELD_BYTES = 1 << 20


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


class LiveOutput(OutputStrategy):
    def __init__(self, writer: FileWriter, **context: Any) -> None:
        super().__init__(writer, **context)
        self._grows_in_place = isinstance(writer, TextWriter) and not urls.is_url(writer.path)
        self._roll_bytes, self._roll_seconds = writer.roll_bytes, writer.roll_seconds
        if not (self._roll_bytes or self._roll_seconds) and ("{part}" in writer.path or not self._grows_in_place):
            self._roll_seconds = _USUAL_ROLL_SECONDS
        self._seconds_unshown = _MEMBER_SECONDS if compression.is_compressed(writer.path) else 0.0
        self.series = self._series_of(self.instance)
        #: The current file, and its number, or that of the next if none is open.
        self._file: PlainOutput | None = None
        self._number = 0
        #: The rows that the current file got in this run, and their bytes in memory.
        self._rows = self._row_bytes = 0
        #: When `roll_seconds` ends the current file, and when it may next grow.
        self._ends_at, self._shows_at = math.inf, 0.0
        self._ended: dict[int, Fingerprint] = {}
        #: The columns of the last file that had rows.
        self._schema: Any = None
        self._has_had_rows = False
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._failure: Exception | None = None

    def files(self) -> list[str]:
        """The files that all instances write first, and those that they will move away."""
        current = list(map(self._series_of, range(1 if self.gather else self.instances)))
        for series in current:
            series.output(0).check()
        return [it.output(number).path for it in (*current, *self._stale_series()) for number in {0, *it.numbers()}]

    def start(self) -> None:
        if not self.resuming:
            self.series.set_aside()
            self._set_aside_stale_series()
            if self._grows_in_place:
                self._begin()
        if self._roll_seconds or self._seconds_unshown:
            threading.Thread(target=self._watch, daemon=True).start()

    def flush(self) -> None:
        with self._locked():
            self._show()

    def finish(self) -> None:
        self._awaits_schemas = isinstance(self.writer, ColumnFormat) and bool(self.upstream) and not self._has_had_rows
        if not self._awaits_schemas:
            self._close([])

    def written_schema(self) -> Any:
        return self._schema

    def discard(self) -> None:
        self._stopped.set()
        with self._lock, suppress(InputError):
            file, self._file = self._file, None
            if file:
                file.discard()

    def save_state(self) -> dict[str, Any]:
        with self._locked():
            fingerprints, half_written = {}, None
            if self._file and isinstance(output := self._file.writer.output, GrowingOutput):
                half_written = output.sync(), self._file.save_state()
                fingerprints[self._number] = _fingerprint_of(output)
            else:
                self._end()
            return {
                "number": self._number,
                "half_written": half_written,
                "fingerprints": {number: tuple(it) for number, it in (self._ended | fingerprints).items()},
                "empty_dicts": dataclasses.asdict(self._empty_dicts),
            }

    def restore_state(self, state: dict[str, Any]) -> None:
        self._number = current = state["number"]
        vars(self._empty_dicts).update(state["empty_dicts"])
        size, file_state = state["half_written"] or (0, None)
        known = {number: Fingerprint(*it) for number, it in state["fingerprints"].items()}
        output, present = self.series.output(current), self.series.numbers()
        if size and (not output.exists() or os.path.getsize(output.target) < size):
            raise InputError(f"{output}: it had {size} bytes at the checkpoint, and is shorter or gone")
        self._refuse_rewritten(known, set(present))
        self._ended = {number: known[number] for number in present if number < current and number in known}
        self._set_aside_stale_series()
        for number in present:
            if number > current or (number == current and not size):
                self.series.output(number).remove()
        if file_state:
            with self._locked():
                self._begin(known[current].checksum or 0).restore_state(file_state)
                if size:
                    os.truncate(output.target, size)
                    self._schedule_end()

    def _take(self, rows: Any) -> None:
        self._has_had_rows |= len(rows) > 0
        with self._locked():
            self._roll_if_due()
            done = 0
            while done < len(rows):
                file = self._file or self._begin()
                self._schedule_end()
                share = rows[done : done + self._rows_that_fit()] if self._roll_bytes else rows
                file.send_batch(share)
                done, self._rows = done + len(share), self._rows + len(share)
                if self._roll_bytes and not isinstance(self.writer, TextWriter):
                    self._row_bytes += len(pickle.dumps(share)) if isinstance(share, list) else share.nbytes
                self._roll_if_due()

    def _close(self, schemas: Sequence[Any]) -> None:
        """A file without rows takes the `schemas` of the other instances."""
        self._stopped.set()
        with self._locked():
            if not self._file and (self._empty_dicts.waiting or not self._number):
                self._begin()
            self._end(schemas)

    def _refuse_rewritten(self, known: dict[int, Fingerprint], present: set[int]) -> None:
        """A file that has ended may be gone, if whoever reads the output took it and no other run did."""
        for number, fingerprint in known.items():
            output = self.series.output(number)
            if number == self._number:
                is_ours = not fingerprint.size or fingerprint.is_start_of(output)
            elif number in present:
                is_ours = _look_at(output)[0] == fingerprint.size and fingerprint.is_start_of(output)
            else:
                is_ours = not any(map(fingerprint.is_untouched, self.series.set_aside_as(number)))
            if not is_ours:
                raise InputError(
                    f"{output}: another run or program has rewritten it since the checkpoint; put this job's files "
                    f"back (a run of hws keeps them in {EARLIER}), or remove the checkpoint to start again"
                )

    def _series_of(self, instance: int) -> FileSeries:
        path = self.writer.path.replace("{instance}", str(instance))
        return FileSeries(path, self.writer.storage, bool(self._roll_bytes or self._roll_seconds))

    def _stale_series(self) -> list[FileSeries]:
        """What an earlier run with more instances has left."""
        instances = () if self.gather else itertools.count(self.instances)
        return list(itertools.takewhile(FileSeries.numbers, map(self._series_of, instances)))

    def _set_aside_stale_series(self) -> None:
        for series in self._stale_series() if self.instance == 0 else ():
            series.set_aside()

    def _begin(self, checksum: int = 0) -> PlainOutput:
        """`checksum` is that of what a growing file holds already."""
        output = self.series.output(self._number)
        self._file = self._one_file(GrowingOutput(output.path, checksum) if self._grows_in_place else output)
        self._file._empty_dicts = self._empty_dicts  # All files have the same names for them.
        self._file.start()
        return self._file

    def _schedule_end(self) -> None:
        self._ends_at = min(self._ends_at, time.monotonic() + (self._roll_seconds or math.inf))

    def _size(self) -> int:
        """Of the current file, as `roll_bytes` counts it."""
        writer = self._file and self._file.writer
        return writer.written if isinstance(writer, TextWriter) else self._row_bytes

    def _rows_that_fit(self) -> int:
        """Half of what the rows so far suggest, so that the file ends about one row past its size."""
        room = (self._roll_bytes or 0) - self._size()
        return max(1, min(self._rows, room * self._rows // (2 * self._size() + 1)))

    def _end(self, schemas: Sequence[Any] = ()) -> None:
        if not (file := self._file):
            return
        file.finish()
        self._schema = file.written_schema() or self._schema
        file.settle(schemas)
        file.commit()
        with suppress(FileNotFoundError, InputError):  # Whoever reads the output may have taken it already.
            self._ended[self._number] = _fingerprint_of(file.writer.output)
        self._file, self._number, self._ends_at = None, self._number + 1, math.inf
        self._rows = self._row_bytes = 0

    def _roll_if_due(self) -> None:
        if self._file and (self._size() >= (self._roll_bytes or math.inf) or time.monotonic() >= self._ends_at):
            self._end()

    def _show(self) -> None:
        output = self._file and self._file.writer.output
        if isinstance(output, GrowingOutput) and time.monotonic() >= self._shows_at and output.flush():
            self._shows_at = time.monotonic() + self._seconds_unshown

    def _watch(self) -> None:
        """No call comes to an idle writer, so this thread does what falls due meanwhile."""
        while not (self._stopped.wait(_POLL_SECONDS) or self._failure):
            with self._lock:
                try:
                    self._roll_if_due()
                    self._show()
                except Exception as error:
                    self._failure = error

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keeps `_watch` away. If that has failed, this raises its error."""
        with self._lock:
            if self._failure:
                raise self._failure
            yield


class FileSeries:
    """The names of a live output's files, and what becomes of those that an earlier run left.

    `{part}` is a file's number. Without it the first file is the path itself, and later ones sort after it.
    """

    def __init__(self, path: str, storage: urls.Storage, rolls: bool) -> None:
        self._path, self._storage, self._rolls = path, storage, rolls
        if "{part}" in path:
            self._before, _, self._after = path.partition("{part}")
        else:
            end = len(path) - len("".join(compression.extensions(path)))
            self._before, self._after = f"{path[:end]}_", path[end:]

    def output(self, number: int) -> Output:
        is_numbered = number or "{part}" in self._path
        return Output(f"{self._before}{number:05}{self._after}" if is_numbered else self._path, self._storage)

    def numbers(self) -> list[int]:
        """The numbers of the files that are there."""
        pattern = rf"{re.escape(self._before.rpartition('/')[2])}(\d{{5}}|[1-9]\d{{5,}}){re.escape(self._after)}"
        names = names_in_folder(os.path.dirname(self._path), self._storage) if self._rolls else []
        found = {int(match[1]) for name in names if (match := re.fullmatch(pattern, name))}
        return sorted(number for number in found | {0} if self.output(number).exists())

    def set_aside(self) -> None:
        """Moves all files out of the way, and says where to."""
        folders = []
        for output in map(self.output, self.numbers()):
            if output.is_remote or os.path.getsize(output.target):
                folders.append(self._move(output))
            else:
                os.remove(output.target)
        if folders:
            notify(f"the earlier {self._path} is kept in {posixpath.join(folders[0], EARLIER)}")

    def set_aside_as(self, number: int) -> list[Output]:
        """The files of this number that `set_aside` has moved, in any run."""
        folder, name = posixpath.split(self.output(number).target)
        places = (f"{folder}/{EARLIER}/{run}/{name}" for run in names_in_folder(f"{folder}/{EARLIER}", self._storage))
        return [output for place in places if (output := Output(place, self._storage)).exists()]

    def _move(self, output: Output) -> str:
        """Returns the folder that it was in."""
        (folder, name), stamp = posixpath.split(output.target), time.strftime("%Y%m%d-%H%M%S")
        places = (f"/{EARLIER}/{stamp}{'+' * count}/{name}" for count in itertools.count())
        place = next(place for place in places if not Output(folder + place, self._storage).exists())
        if output.is_remote:
            with urls.file_system(output.path, self._storage) as (system, path):
                urls.make_folder_for(system, new_path := posixpath.dirname(path) + place)
                system.mv(path, new_path)
        else:
            os.makedirs(os.path.dirname(folder + place), exist_ok=True)
            os.rename(output.target, folder + place)
        return folder


class GrowingOutput(Output):
    """A text file that is written in place. It grows by whole lines, or by whole members of an archive."""

    def __init__(self, path: str, checksum: int = 0) -> None:
        super().__init__(path, None)
        #: The CRC-32 of all that the file holds.
        self.checksum = checksum
        self._held = bytearray()

    def open(self) -> Any:
        self._file = self._open_files.enter_context(open(self.target, "ab"))  # noqa: SIM115
        return self

    def write(self, data: bytes) -> None:
        self._held += data
        if len(self._held) >= _HELD_BYTES:
            self.flush()

    def flush(self, even_nothing: bool = False) -> bool:
        """Returns whether it has written."""
        if not (self._held or even_nothing):
            return False
        data, self._held = bytes(self._held), bytearray()
        if compression.is_compressed(self.path):
            data = compression.compressed(data, self.path)
        self._file.write(data)
        self._file.flush()
        self.checksum = zlib.crc32(data, self.checksum)
        return True

    def sync(self) -> int:
        """Makes all durable, and returns the file's size."""
        self.flush()
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self.flush(even_nothing=not self.sync())  # An empty archive has one member.
        self._open_files.close()

    def discard(self) -> None:
        with suppress(OSError):
            self.flush()
        super().discard()
