"""hws 0.2 kept the rows that wait under `index` and `partition_by` in a file of the checkpoint, by their offsets."""

import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zlib import crc32

from hws.batch_store import BatchStore
from hws.errors import InputError
from hws.migrations.states import upgrades
from hws.support import stored_names

#: Before each pickle: its length, and its CRC-32.
_PREFIX = struct.Struct("<QI")


@upgrades("hws.scheduler.checkpoint.writers:InPlace")
def _with_stores(output: Any, state: Any) -> Any:
    if not isinstance(state, dict):  # It is a journal.
        return state
    progress, mark = state["progress"] or {}, state["marks"].pop()
    file = output.store.folder / (mark[0] if mark else "none")
    if order := progress.get("order"):
        order["pages"] = _store(file, {page: offsets for page, (offsets, _) in order["pages"].items()}, are_runs=True)
    if groups := progress.get("groups"):
        groups["values"] = {key: row for key, (row, _) in groups["groups"].items()}
        groups["spilled"] = _store(file, {key: offsets for key, (_, offsets) in groups["groups"].items()})
    return state


def _store(path: Path, offsets: Mapping[Any, list[int]], are_runs: bool = False) -> BatchStore:
    store = BatchStore(0, str(path.parent))
    for partition, offset in ((partition, offset) for partition, own in offsets.items() for offset in own):
        with open(path, "rb") as file:
            file.seek(offset)
            length, checksum = _PREFIX.unpack(file.read(_PREFIX.size).ljust(_PREFIX.size, b"\0"))
            data = file.read(min(length, path.stat().st_size))
        if not data or crc32(data) != checksum:
            raise InputError(f"{path}: the checkpoint is damaged; remove its folder to start again")
        value = stored_names.loads(data)
        store.add_value(value, partition, len(value[0]) if are_runs else 1)
    return store
