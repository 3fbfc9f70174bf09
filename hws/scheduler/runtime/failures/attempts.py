"""Stands between the feeds and a filter that has `retries`, `on_failure` or `isolate`, and sees each call through.

What a failed call sent is dropped. What it did to the filter's attributes stays. A list is handed over one record at a
time, so that a failure costs that record alone. A batch that fails is tried again in halves, down to the rows at fault,
but only while the failed calls leave the filter's state as it was: rows must not count twice, so otherwise all fail.
"""

import hashlib
import math
import os
import shutil
from bdb import BdbQuit
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hws import batches
from hws.filter import Filter
from hws.io.columns.json_text import to_json
from hws.scheduler.coordination import debugger
from hws.scheduler.runtime.context import Context, Owner
from hws.scheduler.runtime.failures.held import HeldSends
from hws.scheduler.runtime.failures.isolated import IsolatedFilter
from hws.scheduler.runtime.failures.tally import Tally
from hws.scheduler.runtime.gathering import copy_of
from hws.scheduler.runtime.in_hand import row_at_fault
from hws.scheduler.runtime.ports import Ports
from hws.scheduler.state import pickling
from hws.support import secrets
from hws.support.children import ChildEnded
from hws.support.previews import preview
from hws.topology.blame import cause_and_place
from hws.topology.model import FAILURES

#: A larger state is not looked at again before each batch.
_SMALL_STATE_BYTES = 64 << 10
#: An instance logs this many of the failures that it keeps in a file.
_MOST_LOGGED = 3

#: By the number of the instance that wrote it, each file and its size.
Files = dict[int, tuple[str, int]]


class Attempts:
    def __init__(self, context: Context, owner: Owner, ports: Ports, build: Callable[[HeldSends], Filter]) -> None:
        """`build` makes the filter, which is to send to what it is given."""
        self.tally = Tally()
        self._owner = owner
        self._policy = owner.spec.failures
        self._fatal = context.fatal
        self.held = HeldSends(ports, context.fatal)
        self.filter: Any = build(self.held)
        self._is_isolated = self._policy.isolate and not debugger.is_enabled()
        if self._is_isolated:
            self.filter = IsolatedFilter(self.filter, self._policy, owner.scope, context.fatal)
        self._destination = Destination(context, owner.spec.name, owner.instance, ports)
        self._takes_lists = owner.spec.use.overrides(Filter, "process_records")
        #: A digest of the filter's state from before the current batch, or from earlier if the state is large.
        self._state: bytes | None = None
        self._is_state_small = True

    def process(self, port: str, record: Any) -> None:
        self.tally.records_tried += 1
        call = self._process_as_list if self._takes_lists else self.filter.process
        if error := self._try(call, port, record, self._policy.retries):
            self._give_up(port, [record], error)

    def process_records(self, port: str, records: list[Any]) -> None:
        for record in records:
            self.process(port, record)

    def process_batch(self, port: str, batch: Any) -> None:
        self.tally.records_tried += len(batch)
        #: The rows that are left, as ranges, the next one last.
        left = [(0, len(batch))]
        while left and self._owner.takes_input:
            left += reversed(self._process_rows(port, batch, *left.pop()))

    def close(self) -> None:
        if self._is_isolated:
            self.filter.close()

    def save(self) -> dict[str, Any]:
        return {"counts": self.tally.counts(), "files": self._destination.save()}

    def restore(self, saved: dict[str, Any]) -> None:
        self.tally.add(saved["counts"])
        self._destination.restore(saved["files"])

    def take_over(self, saved: dict[str, Any]) -> None:
        """In a rescale, each new instance gets what each old one has saved."""
        if self._owner.instance == 0:
            self.tally.add(saved["counts"])
        self._destination.take_over(saved["files"])

    def _process_as_list(self, port: str, record: Any) -> None:
        self.filter.process_records(port, [record])

    def _process_rows(self, port: str, batch: Any, start: int, stop: int) -> list[tuple[int, int]]:
        """Returns the ranges of these rows that are still to be processed."""
        call, rows = self.filter.process_batch, batch[start:stop]
        if self._policy.collects and self._is_state_small and len(rows) > 1:
            self._state = self._digest_state()
        error = self._try(call, port, rows, self._policy.retries)
        if error is None:
            return []
        if (row := row_at_fault(error, len(rows))) is not None:
            self._settle_row(port, batch, start + row, error)
            return [(start + row + 1, stop)] if start + row + 1 < stop else []
        if self._policy.collects and len(rows) > 1 and self._has_left_no_trace(error):
            middle = (start + stop) // 2
            return [(start, middle), (middle, stop)]
        self._give_up(port, batches.rows(rows) if self._policy.collects else [], error)
        return []

    def _settle_row(self, port: str, batch: Any, row: int, error: BaseException | None) -> None:
        """The filter has named the row, and has dealt with those before it."""
        alone = batch[row : row + 1]
        for _ in range(self._policy.retries):
            if error:
                self.tally.retries += 1
                error = self._try(self.filter.process_batch, port, alone, 0)
        if error:
            error.batch_row = row  # type: ignore[attr-defined]
            self._give_up(port, batches.rows(alone), error)

    def _try(self, call: Callable[[str, Any], None], port: str, value: Any, retries: int) -> BaseException | None:
        """The error of the last attempt, unless one succeeded. Each gets a copy, which it is free to change."""
        held, is_batch = self.held, call == self.filter.process_batch
        while True:
            held.hold()
            try:
                call(port, value if self._is_isolated or batches.is_table(value) else copy_of(value))
            except (Exception, SystemExit) as error:
                if self._fatal.error or isinstance(error, BdbQuit) or self._is_no_fault_of_a_record(error):
                    raise
                if is_batch and row_at_fault(error, len(value)) is not None:
                    held.release()
                    return error
                held.drop()
                if not retries:
                    return error
                retries -= 1
                self.tally.retries += 1
            else:
                held.release()
                return None

    def _give_up(self, port: str, records: list[Any], error: BaseException) -> None:
        if not self._policy.collects:
            raise error
        spec, tally = self._owner.spec, self.tally
        cause, place = cause_and_place(error)
        details = {"error": cause, "at": place, "filter": spec.name, "port": port, "attempts": self._policy.retries + 1}
        tally.failures += len(records)
        tally.first_error = tally.first_error or f"{cause:.500}" + (f" (at {place})" if place else "")
        for record in records:
            self._destination.put({"record": record, **details})
        tally.check(spec, math.inf)

    def _is_no_fault_of_a_record(self, error: BaseException) -> bool:
        return self.filter._hws_in_bulk and not (hasattr(error, "batch_row") or isinstance(error, ChildEnded))

    def _has_left_no_trace(self, error: BaseException) -> bool:
        """A child that has ended is replaced by one with the state from before the call."""
        return isinstance(error, ChildEnded) or (self._state is not None and self._state == self._digest_state())

    def _digest_state(self) -> bytes | None:
        try:
            saved = (
                pickling.dumps(self.filter.state_without_draws())
                if self._is_isolated
                else pickling.capture(self.filter)
            )
            pickled, buffers = saved
        except Exception:
            self._is_state_small = False
            return None
        digest, pieces = hashlib.blake2b(pickled), [buffer.raw() for buffer in buffers]
        for piece in pieces:
            digest.update(piece)
        self._is_state_small = len(pickled) + sum(map(len, pieces)) <= _SMALL_STATE_BYTES
        return digest.digest()


class Destination:
    """Failed records go to the port "failures", or if no stream leaves that, to the run directory."""

    def __init__(self, context: Context, name: str, instance: int, ports: Ports) -> None:
        self._name = name
        self._instance = instance
        self._instances = len(context.plan.ranks[name])
        self._ports = ports
        self._log = context.logs.for_instance(name, instance)
        self._folder = context.logs.run_dir / FAILURES if context.logs.run_dir else None
        self._logged = 0
        #: Its own file once it has begun that, and those of instances that a rescale has removed.
        self._sizes: dict[int, int] = {}

    def put(self, failure: dict[str, Any]) -> None:
        failure["record"] = _writable(failure["record"])
        if self._ports.outlets[FAILURES]:
            self._ports.senders[FAILURES](failure)
            return
        kept = ""
        if self._folder:
            self._folder.mkdir(exist_ok=True)
            # An earlier run may have left a file of this name.
            with self._file(self._instance).open("ab" if self._instance in self._sizes else "wb") as file:
                file.write(f"{secrets.hide_in_json(to_json(failure))}\n".encode(errors="backslashreplace"))
                self._sizes[self._instance] = file.tell()
            kept = f"; all such are in {self._folder}"
        if not kept or self._logged < _MOST_LOGGED:
            self._logged += 1
            self._log.warning(f"the record {preview(failure['record'])} failed: {failure['error']}{kept}")

    def save(self) -> Files:
        return {number: (str(self._file(number)), size) for number, size in self._sizes.items()}

    def take_over(self, files: Files) -> None:
        """From an instance that a rescale has replaced."""
        for number, (_, size) in files.items():
            if self._instance == (number if number < self._instances else 0):
                self._sizes[number] = size

    def restore(self, files: Files) -> None:
        """The failures from before the checkpoint are in the directory of the run that took it."""
        for number, (earlier, size) in files.items() if self._folder else ():
            if not os.path.exists(earlier) or os.path.getsize(earlier) < size:
                self._log.warning(f"{earlier} is gone or cut, and lacks records that failed before the checkpoint")
                continue
            (file := self._file(number)).parent.mkdir(exist_ok=True)
            with suppress(shutil.SameFileError):
                shutil.copyfile(earlier, file)
            os.truncate(file, size)
            self._sizes[number] = size

    def _file(self, instance: int) -> Path:
        assert self._folder
        return self._folder / f"{self._name}-{instance}.jsonl"


def _writable(value: Any, depth: int = 0) -> Any:
    """The value, with text in place of whatever JSON and CSV cannot hold."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    try:
        to_json(value).encode()
        return value
    except Exception:
        pass
    if isinstance(value, str):  # Such as the name of a file that is not in UTF-8.
        return value.encode(errors="backslashreplace").decode()
    if depth < 8 and batches.is_table(value):
        return _writable(batches.rows(value), depth + 1)
    if depth < 8 and type(value) is dict:
        return {_writable(str(key)): _writable(item, depth + 1) for key, item in value.items()}
    if depth < 8 and isinstance(value, list | tuple | set | frozenset):
        return [_writable(item, depth + 1) for item in value]
    return _writable(preview(value, 10_000))
