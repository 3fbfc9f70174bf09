"""The base class of the formats' writers. It checks their options, and leaves a `Sender`'s work to a strategy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from hws.io import options
from hws.io.files import sources
from hws.io.writing.format import WriterFormat, checked_rows
from hws.io.writing.live import LiveOutput
from hws.io.writing.output import Output, reporting
from hws.io.writing.partitioned import PartitionedOutput
from hws.io.writing.strategy import OutputStrategy, PlainOutput


def _left_to_strategy(name: str) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any) -> Any:
        with reporting(self.output.path):
            return getattr(self.strategy, name)(*arguments)

    return method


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

    files = _left_to_strategy("files")
    claimed_paths = _left_to_strategy("claimed_paths")
    start = _left_to_strategy("start")
    flush = _left_to_strategy("flush")
    save_state = _left_to_strategy("save_state")
    restore_state = _left_to_strategy("restore_state")
    finish = _left_to_strategy("finish")
    written_schema = _left_to_strategy("written_schema")
    commit = _left_to_strategy("commit")
    discard = _left_to_strategy("discard")

    @property
    def gains_from_instances(self) -> bool:
        return self.strategy.gains_from_instances

    def send(self, record: Any) -> None:
        self.send_batch([record])

    def send_records(self, records: list[Any]) -> None:
        if records:
            self.send_batch(records)

    def send_batch(self, batch: Any) -> None:
        with reporting(self.output.path):
            self.strategy.send_batch(checked_rows(self, batch))

    def settle(self, schemas: Sequence[Any]) -> None:
        if self.strategy.awaits_schemas:
            self.strategy.awaits_schemas = False
            with reporting(self.output.path):
                self.strategy.settle(schemas)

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
