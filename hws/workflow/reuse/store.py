"""The results of activations, by the digest of all that they depend on.

Each process appends to a segment of its own, one write for each result, and reads only those of earlier runs.
So nothing is locked, and a kill can only cut off a segment's last entry, which its checksum then gives away.
A result must come back as it was, even if it holds a secret, so where there are any only the owner may read it.

The first rank makes an index of where each result lies, so that no other reads what it does not use. That file has the
number of buckets, where each begins, and then the entries in the order of their keys.
"""

from __future__ import annotations

import json
import os
import pickle
import struct
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from hws.errors import InputError
from hws.messages import secrets
from hws.migrations import workflows as migrations
from hws.objects import digests
from hws.support.staging import write_json, written_whole
from hws.workflow import history
from hws.workflow.fingerprints import files

VERSION = 1

#: The key, the kind, and the length and checksum of the pickle that follows.
_HEADER = struct.Struct("<32sBQI")
#: After a result's pickle, this many bytes tell its activation from others, even if its key differs from run to run.
_LABEL_BYTES = 8
#: A SHARED entry holds needs that several results have.
RESULT, SHARED = 4, 5

#: Of the index: a key, the number of its segment, and its offset there.
_ENTRY = struct.Struct(">32sIQ")
_NUMBER, _BOUNDS = struct.Struct(">Q"), struct.Struct(">QQ")
_ENTRIES_A_BUCKET = 4


class _Header(NamedTuple):
    offset: int
    key: bytes
    kind: int
    size: int
    checksum: int


def prepare(folder: Path, known: history.History) -> history.History:
    """Makes or checks the store. Returns what was known of the activities when it was made."""
    marker, costs = folder / "results" / "format.json", folder / "results" / "costs.json"
    try:
        if not marker.exists():
            marker.parent.mkdir(parents=True, exist_ok=True)
            history.update(costs, known)
            write_json(marker, {"version": VERSION})
            protect(marker, costs)
        protect(marker.parent)  # The folder covers older segments, whose times of change must stay as they are.
        version = json.loads(marker.read_bytes())["version"]
    except OSError as error:
        raise InputError(f"cannot use the checkpoint folder {folder}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError):
        version = "unknown"
    if version != VERSION:
        raise InputError(f"the checkpoint in {folder} is of version {version}, not {VERSION}; choose another folder")
    return history.read(costs)


def list_segments(folder: Path) -> list[str]:
    """Oldest first."""
    return sorted(map(str, (folder / "results").glob("*.segment")))


def count_results(folder: Path, command: str) -> int:
    """For how many different activations this command has stored a result."""
    labels = set()
    for segment in (folder / "results").glob(f"*-{command}.segment"):
        with open(segment, "rb") as file:
            for header in _headers(file):
                if header.kind == RESULT:
                    file.seek(header.size - _LABEL_BYTES, os.SEEK_CUR)
                    labels.add(file.read(_LABEL_BYTES))
    return len(labels)


def write_index(folder: Path, segments: list[str]) -> None:
    """On the first rank, before any makes its `ResultStore`."""
    if not segments:
        return
    path = _index_path(folder, segments)
    with suppress(OSError):  # It only saves time.
        for earlier in path.parent.glob("*.index"):
            earlier.unlink(missing_ok=True)
        with written_whole(path, ending=".index") as file:
            protect(Path(file.name))
            file.write(_index_of(segments))


class ResultStore:
    def __init__(self, folder: Path, segments: list[str], command: str = "") -> None:
        self.path = folder / "results" / f"{time.time_ns():020}-{os.urandom(4).hex()}-{command}.segment"
        self.descriptor: int | None = None
        self.is_private = False
        self.segments = segments
        try:
            index = files.open_unwatched(os.fspath(_index_path(folder, segments)), os.O_RDONLY)
            weakref.finalize(self, os.close, index)
            self.read_index: Callable[[int, int], bytes] = partial(os.pread, index)
        except OSError:  # There are no segments, or the folder is read-only, or another run has replaced the index.
            content = _index_of(segments)
            self.read_index = lambda size, offset: content[offset : offset + size]
        (self.buckets,) = _NUMBER.unpack(self.read_index(_NUMBER.size, 0))

    def find(self, key: bytes) -> Iterator[tuple[Any, str]]:
        """Each with its segment. Newest first, as there are several if the files that they needed differed."""
        for number, offset in reversed(self._places(key)):
            with open(self.segments[number], "rb", opener=files.open_unwatched) as file:
                if (value := _value_at(file, offset)) is not None:
                    yield value, self.segments[number]

    def link(self, key: str) -> Any:
        """The SHARED entry that has this key in hexadecimal, or None."""
        return next((value for value, _ in self.find(bytes.fromhex(key))), None)

    def add(self, key: bytes, kind: int, value: Any, label: str = "") -> None:
        payload = pickle.dumps(value) + digests.of_bytes(label.encode())[:_LABEL_BYTES]
        entry = memoryview(_HEADER.pack(key, kind, len(payload), zlib.crc32(payload, zlib.crc32(key))) + payload)
        try:
            if self.descriptor is None:
                self.descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            if not self.is_private and secrets.are_known():  # A handler may set a secret param at any time.
                self.is_private = True
                protect(self.path.parent, self.path)
            while entry:
                entry = entry[os.write(self.descriptor, entry) :]
        except OSError as error:
            raise InputError(f"cannot write the checkpoint {self.path}: {error.strerror}") from None

    def _places(self, key: bytes) -> list[tuple[int, int]]:
        try:
            start, stop = _BOUNDS.unpack(self.read_index(_BOUNDS.size, _NUMBER.size * (1 + _bucket(key, self.buckets))))
            entries = _ENTRY.iter_unpack(self.read_index(stop - start, start))
            return [(number, offset) for found, number, offset in entries if found == key]
        except OSError:  # A run on another node has removed the file. The result is then made again.
            return []


def _index_path(folder: Path, segments: list[str]) -> Path:
    return folder / "results" / f"{digests.of_text(ascii([_ENTRY.format, *map(os.path.basename, segments)]))}.index"


def _headers(file: BinaryIO) -> Iterator[_Header]:
    """Of the entries that are whole. Meanwhile the file stands at the entry's pickle."""
    offset, end = 0, os.fstat(file.fileno()).st_size
    while offset + _HEADER.size <= end:
        file.seek(offset)
        header = _Header(offset, *_HEADER.unpack(file.read(_HEADER.size)))
        offset += _HEADER.size + header.size
        if not 0 < header.kind <= SHARED or offset > end:
            return
        yield header


def _value_at(file: BinaryIO, offset: int) -> Any:
    """None if the entry is damaged."""
    file.seek(offset)
    key, _, size, checksum = _HEADER.unpack(file.read(_HEADER.size))
    payload = file.read(size)
    return pickle.loads(payload) if zlib.crc32(payload, zlib.crc32(key)) == checksum else None


def _scan(number: int, segment: str) -> list[bytes]:
    """Its entries for the index."""

    def has_changed(header: _Header) -> bool:
        path, digest = _value_at(file, header.offset) or ("", "damaged")
        return files.digest(path) != digest

    with open(segment, "rb") as file:
        headers = migrations.without_stale(_headers(file), has_changed)
        return [_ENTRY.pack(header.key, number, header.offset) for header in headers]


def protect(*paths: Path) -> None:
    """If there are secrets, only the owner may read these."""
    for path in paths if secrets.are_known() else ():
        with suppress(OSError):  # It is someone else's, or the file system has no modes.
            path.chmod(path.stat().st_mode & 0o700)


def _index_of(segments: list[str]) -> bytes:
    packed = sorted(entry for number, segment in enumerate(segments) for entry in _scan(number, segment))
    sizes = [0] * (1 + len(packed) // _ENTRIES_A_BUCKET)
    for entry in packed:
        sizes[_bucket(entry, len(sizes))] += len(entry)
    bounds = accumulate(sizes, initial=_NUMBER.size * (len(sizes) + 2))
    return b"".join([_NUMBER.pack(len(sizes)), *map(_NUMBER.pack, bounds), *packed])


def _bucket(key: bytes, buckets: int) -> int:
    """Keys are digests, so they spread evenly."""
    return int.from_bytes(key[:4], "big") * buckets >> 32
