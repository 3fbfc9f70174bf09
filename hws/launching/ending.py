"""How a job that was run from Python has ended, and what that means for the caller."""

from __future__ import annotations

import io
import mmap
import pickle
import signal
from array import array
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from hws.errors import JobError, TopologyError
from hws.objects import copying
from hws.scheduler.job import DONE, FAILED, REFUSED, STOPPED, Outcome
from hws.shipping.packer import Definitions
from hws.support import returns
from hws.topology.blame import explain

#: So much of a rank's arrays and tables is used where it lies in its file. Each mapping holds a descriptor.
LEAST_MAPPED_BYTES = 32 << 20
_LEAST_SEPARATE_BYTES = 64 << 10
_ALIGNMENT = 64


@dataclass(frozen=True)
class Run:
    """A job that is done."""

    #: Has the logs and the counters, for `hws report`.
    directory: Path
    counters: dict[str, Any] = field(repr=False)
    #: What the ranks have handed back, in their order.
    returned: list[Any] = field(repr=False)


@dataclass
class Ending:
    status: int
    directory: Path
    message: str | None = None
    counters: dict[str, Any] | None = None
    #: The user's exception, and the record that their filter had in hand. Between processes each is a pickle.
    cause: Any = None
    record: Any = None
    returned: list[Any] = field(default_factory=list)
    #: The states that the caller's random generators are to go on from.
    generators: list[Any] = field(default_factory=list)

    @staticmethod
    def of(outcome: Outcome, directory: Path) -> Ending:
        """On one rank."""
        cause, record = getattr(outcome.error, "__cause__", None), getattr(outcome.error, "record", None)
        returned = returns.take() if outcome.status == DONE else []
        return Ending(outcome.status, directory, outcome.message, outcome.counters, cause, record, returned)

    def write(self, file: IO[bytes]) -> None:
        """For another process: a pickle, then its large buffers, their bounds, and the count of those."""
        buffers, bounds = list[pickle.PickleBuffer](), array("q")

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if not (is_small := buffer.raw().nbytes < _LEAST_SEPARATE_BYTES):
                buffers.append(buffer)
            return is_small

        # Not every exception or record pickles, and the message has what matters.
        portable = replace(self, cause=_dumps(self.cause), record=_dumps(self.record))
        try:
            pickle.dump(portable, file, 5, buffer_callback=stays_inside)
        except Exception as error:
            file.truncate(file.seek(0))
            message = f"the job's results cannot be sent to its caller: {explain(error, brief=True)}"
            Ending(FAILED, self.directory, message).write(file)
            return
        for buffer in buffers:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            bounds.extend((file.tell(), file.tell() + file.write(buffer.raw())))
        file.write(bounds + array("q", [len(bounds)]))

    @staticmethod
    def of_all(files: Iterable[IO[bytes]], originals: Definitions, *, may_map: bool = False) -> Ending:
        """From what the ranks have written, in their order. Instances of copied classes become the caller's own."""
        endings = [copying.load(file, originals, buffers=_buffers_in(file, may_map)) for file in files]
        first = next((ending for ending in endings if ending.message), endings[0])
        cause, record = _loads(first.cause, originals), _loads(first.record, originals)
        return replace(first, cause=cause, record=record, returned=[it for ending in endings for it in ending.returned])

    def as_run(self, signals: list[str]) -> Run:
        """Raises unless the job is done. An interrupt or a SIGTERM first has its usual effect on the caller."""
        for name in dict.fromkeys(signals):
            if name != "SIGUSR1":
                signal.raise_signal(signal.Signals[name])
        if self.status == DONE:
            return Run(self.directory, self.counters or {}, self.returned)
        if self.status == REFUSED:
            raise TopologyError(self.message) from None
        if self.status == STOPPED:
            raise JobError("the job was stopped before its end; the same call goes on from its checkpoint")
        raise JobError(self.message or "", self.record) from self.cause


def _buffers_in(file: IO[bytes], may_map: bool) -> list[Any]:
    """Leaves the file at its start."""
    end = file.seek(-8, io.SEEK_END)
    file.seek(end - 8 * array("q", file.read(8))[0])
    *bounds, _ = array("q", file.read())
    extents = list(zip(bounds[::2], bounds[1::2], strict=True))
    if may_map and bounds and bounds[-1] - bounds[0] >= LEAST_MAPPED_BYTES:
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        buffers: list[Any] = [mapped[start:stop] for start, stop in extents]
    else:
        buffers = [bytearray(stop - start) for start, stop in extents]
        for (start, _), buffer in zip(extents, buffers, strict=True):
            file.seek(start)
            file.readinto(buffer)  # type: ignore[attr-defined]
    file.seek(0)
    return buffers


def _dumps(value: Any) -> bytes:
    with suppress(Exception):
        return pickle.dumps(value, 5)
    return b""


def _loads(pickled: bytes, originals: Definitions) -> Any:
    with suppress(Exception):  # As for an exception whose constructor takes more than its message.
        return copying.load(io.BytesIO(pickled), originals)
    return None
