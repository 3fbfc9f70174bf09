"""The task of a filter that has `retries`, `on_failure` or `isolate`. It stands between the feeds and the filter.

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
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from hws import batches
from hws.filter import Filter
from hws.io.columns.json_text import to_json
from hws.messages import secrets
from hws.messages.previews import preview
from hws.scheduler.coordination import debugger
from hws.scheduler.intake import row_at_fault
from hws.scheduler.runtime.context import Context
from hws.scheduler.runtime.failures.held import HeldSends, RelayingPorts
from hws.scheduler.runtime.failures.isolated import IsolatedFilter
from hws.scheduler.runtime.failures.tally import Tally
from hws.scheduler.runtime.feed import Feed
from hws.scheduler.runtime.gathering import copy_of
from hws.scheduler.runtime.outlet import Outlet, Ports
from hws.scheduler.runtime.task import Task
from hws.scheduler.state import pickling
from hws.support.children import ChildEnded
from hws.topology.blame import cause_and_place
from hws.topology.model import FAILURES

#: A larger state is not looked at again before each batch.
_SMALL_STATE_BYTES = 64 << 10
#: An instance logs this many of the failures that it keeps in a file.
_MOST_LOGGED = 3


class AttemptingTask(Task):
    filter: Any

    def __init__(self, context: Context, name: str, instance: int) -> None:
        self._policy = context.plan.graph.filters[name].failures
        self._is_isolated = self._policy.isolate and not debugger.is_enabled()
        super().__init__(context, name, instance)
        self._tally = Tally()
        self._takes_lists = self.spec.use.overrides(Filter, "process_records")
        self.receiver, intake = self, self.intake
        intake.takes_each, intake.takes_lists = intake.takes_each or intake.takes_lists, False
        #: A digest of the filter's state from before the current batch, or from earlier if the state is large.
        self._state: bytes | None = None
        self._is_state_small = True
        self._log = context.logs.for_instance(name, instance)
        self._logged = 0
        #: The size of its file of failures, and of those of instances that a rescale has removed, by their numbers.
        self._file_sizes: dict[int, int] = {}

    def _build_filter(self, ports: Ports) -> Any:
        fatal = self.context.fatal
        ports.connect([], [FAILURES] if self._policy.collects else [])
        self._held = HeldSends(ports, fatal)
        self._filters_ports = RelayingPorts(self._held.add, fatal)
        built = super()._build_filter(self._filters_ports)
        return IsolatedFilter(built, self._policy, self.scope, fatal) if self._is_isolated else built

    def _port_names(self) -> dict[str, tuple[str, ...]]:
        """The port of its failures is not for the filter to send to."""
        ports = super()._port_names()
        outputs = tuple(port for port in ports["outputs"] if not (port == FAILURES and self._policy.collects))
        return ports | {"outputs": outputs}

    def attach(self, context: Context, feeds: list[Feed], outlets: list[Outlet]) -> None:
        super().attach(context, feeds, outlets)
        self._filters_ports.declare(self.ports.outlets)

    def replay(self, saved: dict[str, Any]) -> None:
        self._filters_ports.declare(saved["ports"])
        super().replay(saved)

    def counts(self) -> dict[str, Any]:
        return super().counts() | vars(self._tally)

    def abort(self) -> None:
        with closing(self):
            super().abort()

    def close(self) -> None:
        if self._is_isolated:
            self.filter.close()

    # The calls.

    def process(self, port: str, record: Any) -> None:
        self._tally.records_tried += 1
        call = self._process_as_list if self._takes_lists else self.filter.process
        if error := self._try(call, port, record, self._policy.retries):
            self._give_up(port, [record], error)

    def process_records(self, port: str, records: list[Any]) -> None:
        for record in records:
            self.process(port, record)

    def process_batch(self, port: str, batch: Any) -> None:
        self._tally.records_tried += len(batch)
        #: The rows that are left, as ranges, the next one last.
        left = [(0, len(batch))]
        while left and self.takes_input:
            left += reversed(self._process_rows(port, batch, *left.pop()))

    def _process_as_list(self, port: str, record: Any) -> None:
        self.filter.process_records(port, [record])

    def _process_rows(self, port: str, batch: Any, start: int, stop: int) -> list[tuple[int, int]]:
        """Returns the ranges of these rows that are still to be processed."""
        call, rows, retries = self.filter.process_batch, batch[start:stop], self._policy.retries
        may_halve = self._policy.collects and len(rows) > 1
        if may_halve and self._is_state_small:
            self._state = self._digest_state()
        if (error := self._try(call, port, rows, retries)) is None:
            return []
        if (row := row_at_fault(error, len(rows))) is not None:  # The filter has dealt with those before it.
            alone = rows[row : row + 1]
            while error and retries:
                self._tally.retries, retries = self._tally.retries + 1, retries - 1
                error = self._try(call, port, alone, 0)
            if error:
                error.batch_row = start + row  # type: ignore[attr-defined]
                self._give_up(port, batches.rows(alone), error)
            return [(start + row + 1, stop)] if row + 1 < len(rows) else []
        # A child that has ended is replaced by one with the state from before the call.
        if may_halve and (isinstance(error, ChildEnded) or (self._state and self._state == self._digest_state())):
            return [(start, (start + stop) // 2), ((start + stop) // 2, stop)]
        self._give_up(port, batches.rows(rows) if self._policy.collects else [], error)
        return []

    def _try(self, call: Callable[[str, Any], None], port: str, value: Any, retries: int) -> BaseException | None:
        """The error of the last attempt, unless one succeeded. Each gets a copy, which it is free to change."""
        while True:
            self._held.hold()
            try:
                call(port, value if self._is_isolated or batches.is_table(value) else copy_of(value))
            except (Exception, SystemExit) as error:
                is_of_record = self.intake.is_fault_of_record(error) or isinstance(error, ChildEnded)
                if self.context.fatal.error or isinstance(error, BdbQuit) or not is_of_record:
                    raise
                names_row = call == self.filter.process_batch and row_at_fault(error, len(value)) is not None
                self._held.release(is_kept=names_row)
                if names_row or not retries:
                    return error
                self._tally.retries, retries = self._tally.retries + 1, retries - 1
            else:
                self._held.release(is_kept=True)
                return None

    def _digest_state(self) -> bytes | None:
        try:
            if self._is_isolated:
                pickled, buffers = pickling.dumps(self.filter.state_without_draws())
            else:
                pickled, buffers = pickling.capture(self.filter)
        except Exception:
            self._is_state_small = False
            return None
        digest, pieces = hashlib.blake2b(pickled), [buffer.raw() for buffer in buffers]
        for piece in pieces:
            digest.update(piece)
        self._is_state_small = len(pickled) + sum(map(len, pieces)) <= _SMALL_STATE_BYTES
        return digest.digest()

    # Failed records go to the port "failures", or if no stream leaves that, to the run directory.

    def _give_up(self, port: str, records: list[Any], error: BaseException) -> None:
        if not self._policy.collects:
            raise error
        spec, tally = self.spec, self._tally
        cause, place = cause_and_place(error)
        details = {"error": cause, "at": place, "filter": spec.name, "port": port, "attempts": self._policy.retries + 1}
        tally.failures += len(records)
        tally.first_error = tally.first_error or f"{cause:.500}" + (f" (at {place})" if place else "")
        put = self.ports.senders[FAILURES] if self.ports.outlets[FAILURES] else self._keep
        for record in records:
            put({"record": _writable(record), **details})
        tally.check(spec, math.inf)

    def _keep(self, failure: dict[str, Any]) -> None:
        if path := self._file(self.instance):
            path.parent.mkdir(exist_ok=True)
            # An earlier run may have left a file of this name.
            with path.open("ab" if self.instance in self._file_sizes else "wb") as file:
                file.write(f"{secrets.hide_in_json(to_json(failure))}\n".encode(errors="backslashreplace"))
                self._file_sizes[self.instance] = file.tell()
        if not path or self._logged < _MOST_LOGGED:
            self._logged += 1
            kept = f"; all such are in {path.parent}" if path else ""
            self._log.warning(f"the record {preview(failure['record'])} failed: {failure['error']}{kept}")

    def _file(self, instance: int) -> Path | None:
        run_dir = self.context.logs.run_dir
        return run_dir and run_dir / FAILURES / f"{self.spec.name}-{instance}.jsonl"

    def _failures_so_far(self) -> dict[str, Any]:
        files = {number: (str(self._file(number)), size) for number, size in self._file_sizes.items()}
        return {"failures": {"counts": vars(self._tally), "files": files}}

    def hand_over(self) -> dict[Any, Any]:
        return super().hand_over() | self._failures_so_far()

    def take_over(self, handed: list[dict[Any, Any]]) -> None:
        super().take_over(handed)
        for failures in (it["failures"] for it in handed):
            if self.instance == 0:
                self._tally.add(failures["counts"])
            for number, (_, size) in failures["files"].items():
                if self.instance == (number if number < len(self.context.plan.ranks[self.spec.name]) else 0):
                    self._file_sizes[number] = size

    def save(self) -> dict[str, Any] | None:
        return (saved := super().save()) and saved | self._failures_so_far()

    def restore(self, saved: dict[str, Any]) -> None:
        """The failures from before the checkpoint are in the directory of the run that took it."""
        super().restore(saved)
        if not (failures := saved.get("failures")):
            return
        self._tally.add(failures["counts"])
        for number, (earlier, size) in failures["files"].items():
            if not os.path.exists(earlier) or os.path.getsize(earlier) < size:
                self._log.warning(f"{earlier} is gone or cut, and lacks records that failed before the checkpoint")
            elif path := self._file(number):
                path.parent.mkdir(exist_ok=True)
                with suppress(shutil.SameFileError):
                    shutil.copyfile(earlier, path)
                os.truncate(path, size)
                self._file_sizes[number] = size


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
