"""What earlier releases kept of outputs: plain journals, files with one checksum, and the positions of live ones."""

import os
import struct
from array import array
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import lz4.frame
from zlib_ng.zlib_ng import crc32

from hws.batch_store import BatchStore
from hws.io.csv.writer import CsvWriter
from hws.io.lines import LineWriter
from hws.io.writing import in_checkpoint
from hws.io.writing.format import ColumnFormat
from hws.io.writing.writer import FileWriter
from hws.migrations.states import upgrades
from hws.objects import digests, stored_names
from hws.scheduler.checkpoint.store import Extent, read_blocks

#: Before each pickle of waiting rows: its length, and its CRC-32.
_PREFIX = struct.Struct("<QI")


@upgrades("hws.scheduler.checkpoint.writers:Journaled")
def journal(owner: Any, state: Any) -> Any:
    """Version 1 did not compress them."""

    def compressed(extent: Extent) -> Extent:
        with closing(owner.new_journal()) as file:
            for block in read_blocks(owner.store.folder, extent):
                file.add(lz4.frame.compress(block))
            file.sync()
        return file.since(0)

    return [it if "-lz4-" in it.file else compressed(it) for it in state] if isinstance(state, list) else state


@upgrades("hws.scheduler.checkpoint.writers:InPlace")
def in_place(owner: Any, state: Any) -> Any:
    if isinstance(state, list):
        return state
    (mark, spill), progress, folder = state["marks"], state["progress"], owner.store.folder
    spilled = folder / (spill[0] if spill else "none")
    if groups := progress.get("groups"):
        groups["values"] = {key: row for key, (row, _) in groups["groups"].items()}
        groups["spilled"] = _store(spilled, {key: offsets for key, (_, offsets) in groups["groups"].items()})
    else:
        if order := progress["order"]:
            order["pages"] = _store(spilled, {page: at for page, (at, _) in order["pages"].items()}, are_runs=True)
        progress = _one_file(owner.writer.writer, **progress)
    return {"mark": _paged(folder, *mark) if mark and isinstance(mark[1], int) else mark, "progress": progress}


def _store(path: Path, offsets: Mapping[Any, list[int]], are_runs: bool = False) -> BatchStore:
    """The rows that waited under `index` and `partition_by` were pickles in one file, known by their offsets."""
    store = BatchStore(0, str(path.parent))
    for partition, offset in ((partition, offset) for partition, own in offsets.items() for offset in own):
        with in_checkpoint.writing(path), open(path, "rb") as file:
            file.seek(offset)
            length, checksum = _PREFIX.unpack(file.read(_PREFIX.size).ljust(_PREFIX.size, b"\0"))
            data = file.read(min(length, path.stat().st_size))
        if not data or crc32(data) != checksum:
            raise in_checkpoint.damaged(path)
        value = stored_names.loads(data)
        store.add_value(value, partition, len(value[0]) if are_runs else 1)
    return store


def _paged(folder: Path, name: str, size: int, checksum: int, _tail: int, _sum: int, head_size: int) -> tuple[Any, ...]:
    """Such a file was only appended to. One checksum covered all but a head, which is written again at the end."""
    page_bytes, checksums, found = in_checkpoint.PAGE_BYTES, array("I"), 0
    with in_checkpoint.writing(folder / name), open(folder / name, "rb") as file:
        for start in range(0, size, page_bytes):
            page = file.read(min(page_bytes, size - start))
            checksums.append(crc32(page.ljust(page_bytes, b"\0")))
            found = crc32(page[max(0, head_size - start) :], found)
        if (file.tell(), found) != (size, checksum):
            raise in_checkpoint.damaged(folder / name)
    return name, f"undo-{name}", size, page_bytes, checksums


def _one_file(writer: FileWriter, attributes: dict[str, Any], format: Any, order: Any = None) -> dict[str, Any]:
    """The state of a `PlainOutput`. The writers of CSV and of lines had their attributes beside their encoder's."""
    if isinstance(writer, CsvWriter):
        format, attributes["_names"], attributes["_has_header"] = format
    elif isinstance(writer, LineWriter) and isinstance(format, tuple):
        format, attributes["_keys"] = format
    has_had = attributes.pop("_has_had_rows"), attributes.pop("_has_had_batch")
    empty_dicts = {"names": () if has_had[0] and isinstance(writer, ColumnFormat) else None}
    return {"attributes": attributes, "format": format, "order": order, "has_had": has_had, "empty_dicts": empty_dicts}


class LivePosition(NamedTuple):
    number: int
    #: Of a half-written file: its size on disk and before compression, and the `format_state()` of its writer.
    size: int | None = None
    weight: int = 0
    memory: Any = None
    #: Version 1 kept none.
    fingerprints: dict[int, Any] | None = None


@upgrades("hws.io.writing.live:LiveOutput")
def live(owner: Any, old: LivePosition) -> dict[str, Any]:
    fingerprints, half_written = old.fingerprints or {}, None
    if old.size is not None:
        attributes = {"written": old.weight, "_has_had_rows": False, "_has_had_batch": False}
        half_written = old.size, _one_file(owner.writer, attributes, old.memory)
        if old.number not in fingerprints:
            path = owner.series.output(old.number).target
            fingerprints[old.number] = old.size, "", os.path.exists(path) and digests.checksum_of_start(path, old.size)
    return {"number": old.number, "half_written": half_written, "fingerprints": fingerprints, "empty_dicts": {}}
