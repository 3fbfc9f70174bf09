"""What all writers share: one file or a part for each instance, the order of rows, and the commit."""

from __future__ import annotations

import copy
import dataclasses
import enum
import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from hws.errors import InputError
from hws.io import options
from hws.io.columns.records import Unfit, refuse_dataset
from hws.io.files import sources, urls
from hws.io.writing.hints import Hints
from hws.io.writing.live import LiveOptions, LiveOutput
from hws.io.writing.output import Output
from hws.io.writing.partitioned import PartitionedOutput, PartitionOptions
from hws.io.writing.prepared import PreparedRows
from hws.parts import Sender, UpstreamHints
from hws.support import staging

if TYPE_CHECKING:
    from hws.io.writing.ordering import RowOrder


class _WriterStage(enum.Enum):
    WRITING = enum.auto()
    #: All rows have come. The output stays open, since the other instances' parts may still change its columns.
    UNSETTLED = enum.auto()
    #: The output is closed, and waits for `commit` or `discard`.
    SETTLED = enum.auto()


@dataclass(eq=False)
class FileWriter(Sender):
    """A format says how to `open`, `write` and `close` its file."""

    path: str
    _: KW_ONLY
    index: str | int | None = None
    storage: urls.Storage = None
    #: Whether the output shows as it is written. By default it does if the stream is endless or the files roll.
    live: bool | None = None
    roll_bytes: int | None = None
    roll_seconds: float | None = None
    partition_by: str | Sequence[str] | None = None

    is_text = False
    #: The bytes of text so far, before compression.
    written = 0
    #: True if even a file without rows has columns.
    has_schema = False
    #: True if `part_schema` and `match_parts` may change a file that has rows, after `close`.
    changes_types = False
    #: True if the format has `prepare` and `write_prepared`.
    prepares = False
    #: How many bytes of rows are best prepared at a time.
    prepared_bytes = 0
    #: That of the files in partitions. None if the format cannot be partitioned.
    part_extension: ClassVar[str | None] = None
    #: How many bytes of rows `partition_by` keeps in memory.
    grouping_bytes = 32 << 20
    #: The attributes that are part of the `progress`.
    progress_names: ClassVar[tuple[str, ...]] = ("written", "_has_had_rows", "_has_had_batch")
    _stage = _WriterStage.WRITING
    _has_had_rows = _has_had_batch = False

    def __post_init__(self) -> None:
        if isinstance(self.path, list | tuple):
            raise ValueError("a writer takes one `path`, not a list")
        (self.path,) = sources.entries(self.path)
        options.expect(self, str | int, "a column's name or position", "index")
        options.expect(self, dict, "a table of file system options", "storage")
        self._partitioned = None if self.partition_by is None else self._partitioned_output()
        self.gather = "{instance}" not in self.path and not self._partitioned
        if self.index is not None and not self.gather:
            raise ValueError('`index` puts the rows of all instances in one file; take "{instance}" out of `path`')
        self.output = self._part(self.instance)
        self.undoable = bool(self._partitioned) or not self.output.is_direct
        self._order: RowOrder | None = None
        is_live = self._check_live_options()
        self._live: LiveOutput | None = None
        if is_live and not self.output.is_direct:  # A device shows everything at once anyway.
            self._live = self._live_output()
        self.resume = "attributes" if is_live else None

    @property
    def staged(self) -> str | None:
        """The local file that becomes the output at `commit()`."""
        return self.output.staged

    @property
    def is_unsettled(self) -> bool:
        return self._stage is _WriterStage.UNSETTLED

    @property
    def takes_prepared(self) -> bool:
        """Whether the producers may format their rows themselves. The other kinds of output need to see the rows."""
        return self.prepares and self.gather and self.index is None and self.undoable and not self._live

    @property
    def gains_from_instances(self) -> bool:
        """Whether more producers write the same output sooner."""
        return self.takes_prepared or bool(self._partitioned)

    @property
    def can_go_on_in_place(self) -> bool:
        """After a resume. A subclass of the user's may have state that `progress` does not know of."""
        return self.undoable and not self._live and type(self).__module__.startswith("hws.io.")

    def open(self) -> None:
        """Begins the file."""

    def write(self, rows: Any) -> None:
        """Takes a list of records that is not empty, or a batch."""
        raise NotImplementedError

    def can_prepare(self, rows: Any) -> bool:
        """Whether rows of this kind are worth gathering for `prepare`."""
        return True

    def prepare(self, rows: Any) -> PreparedRows | None:
        """On a producer's rank, in a writer that is never opened. None sends the rows as they are."""

    def write_prepared(self, prepared: PreparedRows) -> None:
        """Must leave the file as `write` would have with the same rows."""
        raise NotImplementedError

    def close(self) -> None:
        """Ends the file."""

    def abandon(self) -> None:
        """Lets go of the file, in whatever state it is."""

    def part_schema(self) -> Any:
        """The columns of the closed file, in any form that can be pickled. None if it has no rows."""

    def match_parts(self, schemas: Sequence[Any]) -> None:
        """Takes on the `part_schema` of the parts that have rows. If this one has none, `close` follows."""

    def note_partition(self, values: Mapping[str, Any]) -> None:
        """Before `open`: the values that the file's folders name."""

    def format_state(self) -> Any:
        """What another writer needs to go on with this one's half-written file after a resume."""

    def restore_format_state(self, state: Any) -> None:
        """Is called after `open`."""

    def progress(self) -> dict[str, Any]:
        """What the writer needs to go on after a resume, besides its files. Later writing must not change it."""
        if self._partitioned:
            return self._partitioned.progress()
        attributes = {name: copy.copy(getattr(self, name)) for name in self.progress_names}
        with self._reporting():
            return {
                "attributes": attributes,
                "format": self.format_state(),
                "order": self._order and self._order.progress(),
            }

    def restore_progress(self, progress: dict[str, Any]) -> None:
        if self._partitioned:
            self._partitioned.restore_progress(progress)
            return
        if self._order:
            self._order.restore_progress(progress["order"])
        vars(self).update(progress["attributes"])
        self.restore_format_state(progress["format"])

    def prepared(self, rows: Any) -> PreparedRows | None:
        with self._reporting():
            if isinstance(rows, list) and rows:
                refuse_dataset(rows[0])
            return self.prepare(rows) if len(rows) and self.can_prepare(rows) else None

    def hints(self) -> UpstreamHints:
        return self.upstream() if self.upstream else Hints()

    def files(self) -> list[str]:
        if self._live:
            return self._live.files()
        if self._partitioned:
            return self._partitioned.files()
        parts = [self._part(number) for number in range(1 if self.gather else self.instances)]
        for part in parts:
            part.check()
        return [part.path for part in [*parts, *self._stale_parts()] if not part.is_direct]

    def claimed_paths(self) -> list[str]:
        if self._partitioned:
            return self._partitioned.claimed_paths()
        if self.gather or self._live:
            return []
        # If another output took the next number, the commit would remove it as a part of an earlier run.
        return [re.escape(os.path.realpath(self._part(self.instances + len(self._stale_parts())).path))]

    def start(self) -> None:
        if self._live:
            with self._reporting():
                self._live.start(self.resuming)
        else:
            self.begin(self._part(self.instance))

    def begin(self, output: Output) -> None:
        """Starts to write to `output`."""
        self.output = output
        with self._reporting():
            if self._partitioned:
                self._partitioned.start(output.new_spill)
                return
            if self.instance == 0 or "{instance}" in os.path.dirname(self.path):
                staging.sweep(output.scratch_folder)
            self.output.stage()
            self.open()
        if self.index is not None:
            from hws.io.writing.ordering import RowOrder

            self._order = RowOrder(self.index, self.write, self.output)

    def send(self, record: Any) -> None:
        self.send_records([record])

    def send_records(self, records: list[Any]) -> None:
        if records:
            self.send_batch(records)

    def send_batch(self, batch: Any) -> None:
        self._has_had_rows |= len(batch) > 0
        self._has_had_batch = True
        with self._reporting():
            if isinstance(batch, list) and batch:
                refuse_dataset(batch[0])
            if self._order:
                self._order.add(batch)
            elif self._live:
                self._live.write(batch)
            elif self._partitioned:
                self._partitioned.write(batch)
            elif isinstance(batch, PreparedRows):
                self.write_prepared(batch)
            else:
                self.write(batch)

    def flush(self) -> None:
        if self._live:
            with self._reporting():
                self._live.flush()

    def save_state(self) -> Any:
        with self._reporting():
            return self._live and self._live.save()

    def restore_state(self, state: Any) -> None:
        if self._live:
            with self._reporting():
                self._live.restore(state)

    def finish(self) -> None:
        if self._partitioned:
            with self._reporting():
                self._partitioned.finish()
            self._stage = _WriterStage.UNSETTLED
            if not self.upstream:  # It is not in a job, so it is the only instance.
                self.settle([self.written_schema()])
            return
        with self._reporting():
            if self._order:
                self._order.finish()
            if self._has_had_rows and not self._live:
                self.close()
        self._stage = _WriterStage.UNSETTLED
        may_change = (self.changes_types and not self._live) if self._has_had_rows else self.has_schema
        if not (may_change and self.upstream) or self.output.is_direct:
            self.settle([])

    def written_schema(self) -> Any:
        with self._reporting():
            if self._partitioned:
                return self._partitioned.written_schema()
            return self._live.schema if self._live else self.part_schema()

    def settle(self, schemas: Sequence[Any]) -> None:
        if not self.is_unsettled:
            return
        self._stage = _WriterStage.SETTLED
        with self._reporting():
            if self._live:
                self._live.finish(schemas)
                return
            if self._partitioned:
                self._partitioned.settle(schemas)
                return
            if schemas:
                self.match_parts(schemas)
            elif self.has_schema and not self._has_had_batch:
                self._take_upstream_columns()
            if not self._has_had_rows:
                self.close()
            self.output.close()

    def commit(self) -> None:
        if self._live:
            return
        with self._reporting():
            if self._partitioned:
                self._partitioned.commit()
                return
            self.output.commit()
            if self.instance == 0:
                for part in reversed(self._stale_parts()):  # What a crash leaves is still consecutive.
                    part.remove()

    def discard(self) -> None:
        with suppress(OSError, RuntimeError):
            if self._live:
                self._live.discard()
            if self._order:
                self._order.close()
            if self._partitioned:
                self._partitioned.discard()
            self.abandon()
        self.output.discard()

    def _take_upstream_columns(self) -> None:
        hints = self.hints()
        names = list(hints.columns or ())
        if self.index is not None:
            at = names.index(self.index) if self.index in names else self.index
            if not (isinstance(at, int) and -len(names) <= at < len(names)):
                return
            del names[at]
        given = getattr(self, "columns", None)
        if names or (given and hints.by_distance):
            with suppress(Unfit):  # Had there been rows, a filter might have made them fit the format.
                self.write(hints.empty_table(given or names))

    def _check_live_options(self) -> bool:
        """Returns whether the output is live."""
        options.expect(self, bool, "true or false", "live")
        for name, kinds, unit in (("roll_bytes", (int,), "bytes"), ("roll_seconds", (int, float), "seconds")):
            if (limit := getattr(self, name)) is not None and not (type(limit) in kinds and 0 < limit < math.inf):
                raise ValueError(f"`{name}` must be a positive number of {unit}, not {limit!r}")
        rolls = bool(self.roll_bytes or self.roll_seconds) or "{part}" in self.path
        if rolls and (self.live is False or self.output.is_direct):
            raise ValueError("files that roll go with neither live = false nor a device")
        if self.path.count("{part}") > 1 or "/" in self.path.partition("{part}")[2] or "}{part}" in self.path:
            raise ValueError('"{part}" may stand once in `path`, in the file\'s name, and not right after "{instance}"')
        is_live = (rolls or self.endless) if self.live is None else self.live
        if is_live and self._partitioned:
            raise ValueError("`partition_by` writes its folder when all rows have come, so it needs live = false")
        if is_live and self.index is not None:
            raise ValueError("`index` orders the rows when all have come, so it needs live = false")
        return is_live

    def _live_output(self) -> LiveOutput:
        live_options = LiveOptions(
            self.path, self.storage, self.is_text, self.roll_bytes, self.roll_seconds, self.instance, self.instances
        )
        return LiveOutput(live_options, self._writer_of_live_file)

    def _writer_of_live_file(self, path: str) -> FileWriter:
        writer = dataclasses.replace(self, path=path, live=False, roll_bytes=None, roll_seconds=None)
        writer.upstream = self.upstream
        return writer

    def _partitioned_output(self) -> PartitionedOutput:
        self.partition_by = [self.partition_by] if isinstance(self.partition_by, str) else self.partition_by
        options.expect_names(self, "partition_by")
        if self.part_extension is None:
            raise ValueError('`partition_by` needs use = "parquet", "csv", "tsv" or "jsonl"')
        if self.index is not None or "{instance}" in self.path or not all(self.partition_by or ()):
            raise ValueError('`partition_by` takes names that are not empty, and neither `index` nor "{instance}"')
        settings = PartitionOptions(
            path=self.path,
            storage=self.storage,
            partition_by=self.partition_by or (),
            columns=getattr(self, "columns", None),
            extension=self.part_extension,
            instance=self.instance,
            instances=self.instances,
            memory_bytes=self.grouping_bytes,
        )
        return PartitionedOutput(settings, self._writer_of_partition)

    def _writer_of_partition(self, path: str, columns: Sequence[str] | None) -> FileWriter:
        changes: dict[str, Any] = {"columns": columns} if hasattr(self, "columns") else {}
        writer = dataclasses.replace(self, path=path, partition_by=None, live=False, **changes)
        writer.upstream = self.hints
        return writer

    def _part(self, number: int) -> Output:
        return Output(self.path.replace("{instance}", str(number)), self.storage)

    def _stale_parts(self) -> list[Output]:
        """The parts of an earlier run with more instances, which would be taken for this run's."""
        numbers = () if self.gather else itertools.count(self.instances)
        return list(itertools.takewhile(Output.exists, map(self._part, numbers)))

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Unfit as error:
            raise InputError(f"{self.output.path}: {error}") from None
        except OSError as error:
            raise InputError(f"{self.output.path}: cannot be written: {error.strerror or error}") from None
