"""Chooses the strategy that a writer's options ask for: plain, live or partitioned output."""

import inspect
import math
from functools import partial
from typing import Any

from hws.io import options
from hws.io.writing.live import LiveOutput
from hws.io.writing.output import Output
from hws.io.writing.partitioned import PartitionedOutput
from hws.io.writing.strategy import PlainOutput
from hws.io.writing.writer import FileWriter
from hws.parts import Sender

#: Whoever writes one of these on a format expects hws to call it.
_SENDER_HOOKS = [name for name, _ in inspect.getmembers(Sender, inspect.isfunction) if not name.startswith("_")]


def sender_for(writer: FileWriter | Sender, **context: Any) -> Sender:
    """What gets the stream's records. `context` has the attributes that hws gives to a `Sender`."""
    if isinstance(writer, Sender):
        return writer
    if hook := next((name for name in _SENDER_HOOKS if callable(getattr(type(writer), name, None))), None):
        problem = f"hws never calls {type(writer).__name__}.{hook}, since a FileWriter is no Sender"
        raise ValueError(f"{problem}; use open(), write() and close(), or subclass hws.Sender")
    if writer.partition_by is not None:
        _check_partition_options(writer)
    elif writer.index is not None and "{instance}" in writer.path:
        raise ValueError('`index` puts the rows of all instances in one file; take "{instance}" out of `path`')
    writer.output = Output(writer.path.replace("{instance}", str(context.get("instance", 0))), writer.storage)
    writer.live = _is_live(writer, context.get("endless", False))
    if writer.live and context.get("upstream"):
        # What a rank has seen depends on the ranks, and a live output cannot be mended at the end.
        context["upstream"] = partial(context["upstream"], only_planned=True)
    if writer.live and not writer.output.is_direct:  # A device shows everything at once anyway.
        return LiveOutput(writer, **context)
    return (PartitionedOutput if writer.partition_by else PlainOutput)(writer, **context)


def _check_partition_options(writer: FileWriter) -> None:
    writer.partition_by = [writer.partition_by] if isinstance(writer.partition_by, str) else writer.partition_by
    options.expect_names(writer, "partition_by")
    if writer.part_extension is None:
        raise ValueError('`partition_by` needs use = "parquet", "csv", "tsv" or "jsonl", or a `part_extension`')
    if writer.index is not None or "{instance}" in writer.path or not all(writer.partition_by or ()):
        raise ValueError('`partition_by` takes names that are not empty, and neither `index` nor "{instance}"')


def _is_live(writer: FileWriter, is_endless: bool) -> bool:
    """Refuses the options that do not go with the answer."""
    options.expect(writer, bool, "true or false", "live")
    options.expect_count(writer, "bytes", "roll_bytes")
    if (seconds := writer.roll_seconds) is not None and not (type(seconds) in (int, float) and 0 < seconds < math.inf):
        raise ValueError(f"`roll_seconds` must be a positive number of seconds, not {seconds!r}")
    path = writer.path
    rolls = bool(writer.roll_bytes or seconds) or "{part}" in path
    if rolls and (writer.live is False or writer.output.is_direct):
        raise ValueError("files that roll go with neither live = false nor a device")
    if path.count("{part}") > 1 or "/" in path.partition("{part}")[2] or "}{part}" in path:
        raise ValueError('"{part}" may stand once in `path`, in the file\'s name, and not right after "{instance}"')
    is_live = (rolls or is_endless) if writer.live is None else writer.live
    if is_live and writer.partition_by:
        raise ValueError("`partition_by` writes its folder when all rows have come, so it needs live = false")
    if is_live and writer.index is not None:
        raise ValueError("`index` orders the rows when all have come, so it needs live = false")
    return is_live
