"""The base class of the formats' writers. It checks their options, and leaves a `Sender`'s work to a strategy."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from hws.io import options
from hws.io.columns.records import refuse_dataset
from hws.io.files import sources
from hws.io.writing.format import WriterFormat
from hws.io.writing.live import LiveOutput
from hws.io.writing.output import Output, reporting
from hws.io.writing.partitioned import PartitionedOutput
from hws.io.writing.strategy import OutputStrategy, PlainOutput


@dataclass(eq=False)
class FileWriter(WriterFormat):
    """A format overrides none of these methods, but those of `WriterFormat`."""

    progress_names: ClassVar[Sequence[str]] = ()

    def __post_init__(self) -> None:
        if isinstance(self.path, list | tuple):
            raise ValueError("a writer takes one `path`, not a list")
        (self.path,) = sources.entries(self.path)
        options.expect(self, str | int, "a column's name or position", "index")
        options.expect(self, dict, "a table of file system options", "storage")
        if is_partitioned := self.partition_by is not None:
            self._check_partition_options()
        self.gather = "{instance}" not in self.path and not is_partitioned
        if self.index is not None and not self.gather:
            raise ValueError('`index` puts the rows of all instances in one file; take "{instance}" out of `path`')
        self.output = Output(self.path.replace("{instance}", str(self.instance)), self.storage)
        self.undoable = is_partitioned or not self.output.is_direct
        self.is_live = is_live = self._check_live_options()
        self.resume = "attributes" if is_live else None
        if is_live and not self.output.is_direct:  # A device shows everything at once anyway.
            self.strategy: OutputStrategy = LiveOutput(self)
        else:
            self.strategy = PartitionedOutput(self) if is_partitioned else PlainOutput(self)

    def files(self) -> Iterable[str]:
        return self.strategy.files()

    def claimed_paths(self) -> Iterable[str]:
        return self.strategy.claimed_paths()

    def start(self) -> None:
        with reporting(self.output.path):
            self.strategy.start()

    def send(self, record: Any) -> None:
        self.send_records([record])

    def send_records(self, records: list[Any]) -> None:
        if records:
            self.send_batch(records)

    def send_batch(self, batch: Any) -> None:
        with reporting(self.output.path):
            if isinstance(batch, list) and batch:
                refuse_dataset(batch[0])
            self.strategy.send_batch(batch)

    def flush(self) -> None:
        with reporting(self.output.path):
            self.strategy.flush()

    def save_state(self) -> Any:
        with reporting(self.output.path):
            return self.strategy.save_state()

    def restore_state(self, state: Any) -> None:
        with reporting(self.output.path):
            self.strategy.restore_state(state)

    def finish(self) -> None:
        with reporting(self.output.path):
            self.strategy.finish()

    def written_schema(self) -> Any:
        with reporting(self.output.path):
            return self.strategy.written_schema()

    def settle(self, schemas: Sequence[Any]) -> None:
        if self.strategy.awaits_schemas:
            self.strategy.awaits_schemas = False
            with reporting(self.output.path):
                self.strategy.settle(schemas)

    def commit(self) -> None:
        with reporting(self.output.path):
            self.strategy.commit()

    def discard(self) -> None:
        self.strategy.discard()

    def _check_partition_options(self) -> None:
        self.partition_by = [self.partition_by] if isinstance(self.partition_by, str) else self.partition_by
        options.expect_names(self, "partition_by")
        if self.part_extension is None:
            raise ValueError('`partition_by` needs use = "parquet", "csv", "tsv" or "jsonl"')
        if self.index is not None or "{instance}" in self.path or not all(self.partition_by or ()):
            raise ValueError('`partition_by` takes names that are not empty, and neither `index` nor "{instance}"')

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
        if is_live and self.partition_by:
            raise ValueError("`partition_by` writes its folder when all rows have come, so it needs live = false")
        if is_live and self.index is not None:
            raise ValueError("`index` orders the rows when all have come, so it needs live = false")
        return is_live
