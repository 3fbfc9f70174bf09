"""What tells one version of an input file from the next, without reading it."""

from __future__ import annotations

import os
import time
from datetime import datetime
from typing import Any, NamedTuple

from hws.errors import InputError

#: What fsspec's file systems call a version or the time of the last change.
_VERSIONS = ("ETag", "etag", "generation")
_MARKS = (*_VERSIONS, "LastModified", "last_modified", "mtime", "modificationTime", "modification_time", "modify")


class LocalVersion(NamedTuple):
    size: int
    modified_ns: int
    #: The time of the last change of any kind. Unlike `modified_ns`, no program can set it back.
    changed_ns: int
    device: int
    inode: int
    #: What moves `changed_ns` and leaves the bytes alone: the mode, the owners and the number of links.
    attributes: tuple[int, ...]
    #: The node that looked at the file, and when it did.
    seen_on: str
    seen_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> LocalVersion:
        stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        attributes = status.st_mode, status.st_uid, status.st_gid, status.st_nlink
        return cls(*stamp, status.st_dev, status.st_ino, attributes, os.uname().nodename, time.time_ns())

    def holds_for(self, path: str) -> bool:
        """Whether the file at `path` is still of this version."""
        try:
            now = LocalVersion.of(os.stat(path))
        except FileNotFoundError:  # A file that is open stays whole when it loses its name.
            return True
        if (now[:3], now.inode) == (self[:3], self.inode):
            return True
        if now.size != self.size:
            return False
        if now.seen_on != self.seen_on:
            # This node may have a copy of its own, which was made earlier.
            return now.modified_ns == self.modified_ns or now.changed_ns <= self.seen_ns
        return now.attributes != self.attributes and (now.inode, now.modified_ns) == (self.inode, self.modified_ns)


class RemoteVersion(NamedTuple):
    size: int | None
    #: The ETag and the like, by name. Empty if the server gives nothing that changes with the file.
    marks: dict[str, str]

    @classmethod
    def of(cls, info: dict[str, Any]) -> RemoteVersion:
        """From what an fsspec file system says of a file, alone or in a listing."""
        return cls(info.get("size"), {name: _mark(info[name]) for name in _MARKS if info.get(name)})

    def agrees_with(self, other: RemoteVersion) -> bool:
        """One answer may leave out what another has. Copies with one ETag may differ in their times."""
        if None not in (self.size, other.size) and self.size != other.size:
            return False
        common = self.marks.keys() & other.marks.keys()
        return all(self.marks[name] == other.marks[name] for name in common & {"ETag"} or common)


def _mark(value: Any) -> str:
    """A listing may give a time more finely than a look at one file does, and an ETag without its quotes."""
    return str(int(value.timestamp())) if isinstance(value, datetime) else str(value).strip('"')


def changed(file: object) -> InputError:
    return InputError(
        f"{file}: it changed while the job was reading it; run the job again when nothing writes the file, "
        "or read a growing one with follow = true"
    )
