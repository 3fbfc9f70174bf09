"""The results of activations, by the digest of all that they depend on.

Each process appends to a segment of its own, one write for each result, and reads only those of earlier runs.
So nothing is locked, and a kill can only cut off a segment's last entry, which its checksum then gives away.
A result must come back as it was, even if it holds a secret, so where there are any only the owner may read it.
"""

from __future__ import annotations

import json
import os
import pickle
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hws.errors import InputError
from hws.support import secrets
from hws.support.json_files import write_json
from hws.workflow.fingerprints import files
from hws.workflow.model import history

VERSION = 1

#: The key, the kind, and the length and checksum of the pickle that follows.
_HEADER = struct.Struct("<32sBQI")
#: A SHARED entry holds needs that several results have.
RESULT, SHARED = 4, 5
#: Entries of hws 0.1, which did not watch all that a program read. A REMEMBERED one is a file that a function read
#: and may have kept. The REMEMBERING results after it depend on it.
_UNWATCHED, _REMEMBERING, _REMEMBERED = 1, 2, 3


def prepare(folder: Path, known: history.History) -> history.History:
    """Makes or checks the store. Returns what was known of the activities when it was made."""
    marker, costs = folder / "results" / "format.json", folder / "results" / "costs.json"
    try:
        if not marker.exists():
            marker.parent.mkdir(parents=True, exist_ok=True)
            history.update(costs, known)
            write_json(marker, {"version": VERSION})
            if secrets.are_known():
                _make_private(marker, costs)
        if secrets.are_known():  # The folder covers older segments, whose times of change must stay as they are.
            _make_private(marker.parent)
        version = json.loads(marker.read_bytes())["version"]
    except OSError as error:
        raise InputError(f"cannot use the checkpoint folder {folder}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError):
        version = "unknown"
    if version != VERSION:
        raise InputError(f"the checkpoint in {folder} is of version {version}, not {VERSION}; choose another folder")
    return history.read(costs)


def work_folder(folder: Path) -> Path:
    """Where activations have their folders, since a stored result may name their files."""
    return folder / "work"


def list_segments(folder: Path) -> list[str]:
    """Oldest first."""
    return sorted(map(str, (folder / "results").glob("*.segment")))


def is_unwatched(segment: str) -> bool:
    """Whether hws 0.1 wrote it."""
    with open(segment, "rb") as file:
        header = file.read(_HEADER.size)
    return len(header) == _HEADER.size and _HEADER.unpack(header)[1] < RESULT


class ResultStore:
    def __init__(self, folder: Path, segments: list[str]) -> None:
        self.path = folder / "results" / f"{time.time_ns():020}-{os.urandom(4).hex()}.segment"
        self.descriptor: int | None = None
        self.is_private = False
        self.index: dict[bytes, list[tuple[str, int]]] = {}
        self.unwatched: dict[bytes, list[tuple[str, int]]] = {}
        for segment in segments:
            self._scan(segment)

    def __contains__(self, key: bytes) -> bool:
        return key in self.index

    def find(self, key: bytes) -> Iterator[Any]:
        """Newest first. There are several if the files that they needed differed."""
        return (value for _, value in _read(key, self.index.get(key, [])))

    def find_unwatched(self, key: bytes) -> Iterator[tuple[str, Any]]:
        """The same for results of hws 0.1, each with its segment."""
        return _read(key, self.unwatched.get(key, []))

    def add(self, key: bytes, kind: int, value: Any) -> None:
        payload = pickle.dumps(value)
        entry = memoryview(_HEADER.pack(key, kind, len(payload), zlib.crc32(payload, zlib.crc32(key))) + payload)
        try:
            if self.descriptor is None:
                self.descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            if not self.is_private and secrets.are_known():  # A handler may set a secret param at any time.
                self.is_private = True
                _make_private(self.path.parent, self.path)
            while entry:
                entry = entry[os.write(self.descriptor, entry) :]
        except OSError as error:
            raise InputError(f"cannot write the checkpoint {self.path}: {error.strerror}") from None

    def _scan(self, segment: str) -> None:
        remembered_files_hold, offset = True, 0
        with open(segment, "rb") as file:
            end = os.fstat(file.fileno()).st_size
            while offset + _HEADER.size <= end:
                file.seek(offset)
                key, kind, size, checksum = _HEADER.unpack(file.read(_HEADER.size))
                if not _UNWATCHED <= kind <= SHARED or offset + _HEADER.size + size > end:
                    return
                if kind in (RESULT, SHARED):
                    self.index.setdefault(key, []).append((segment, offset))
                elif kind == _REMEMBERED and remembered_files_hold:
                    read = _unpack(key, file.read(size), checksum)
                    remembered_files_hold = read is not None and files.digest(read[0]) == read[1]
                elif kind == _UNWATCHED or (kind == _REMEMBERING and remembered_files_hold):
                    self.unwatched.setdefault(key, []).append((segment, offset))
                offset += _HEADER.size + size


def _make_private(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):  # It is someone else's, or the file system has no modes.
            path.chmod(path.stat().st_mode & 0o700)


def _read(key: bytes, entries: list[tuple[str, int]]) -> Iterator[tuple[str, Any]]:
    for segment, offset in reversed(entries):
        with open(segment, "rb", opener=files.open_unwatched) as file:
            file.seek(offset)
            _, _, size, checksum = _HEADER.unpack(file.read(_HEADER.size))
            if (value := _unpack(key, file.read(size), checksum)) is not None:
                yield segment, value


def _unpack(key: bytes, payload: bytes, checksum: int) -> Any:
    return pickle.loads(payload) if zlib.crc32(payload, zlib.crc32(key)) == checksum else None
