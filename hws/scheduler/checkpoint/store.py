"""A checkpoint's folder. The manifest names every file that counts, and replacing it is the commit.

What a manifest names of a file is never changed, though the file may grow. So a job that is killed at any
moment leaves the last manifest and all that it names. There are no locks: a run claims the folder by name,
and one that finds its claim gone stops. Its own files are blocks of bytes, each after its length and its CRC-32.
"""

import json
import os
import pickle
import struct
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from zlib_ng.zlib_ng import crc32

from hws.errors import InputError
from hws.io.writing.in_checkpoint import writing
from hws.io.writing.output import sync
from hws.messages import secrets
from hws.objects import stored_names
from hws.support.staging import written_whole

VERSION = 3
SUFFIX = ".hws-blocks"

_MANIFEST = "checkpoint.json"
_CLAIM = "claim.hws"
_PREFIX = struct.Struct("<QI")


class Store:
    def __init__(self, folder: Path, token: str) -> None:
        self.folder = folder
        #: Tells this run's files from those of earlier ones.
        self.token = token

    def file_name(self, purpose: str) -> str:
        return f"{self.token}-{purpose}{SUFFIX}"

    def read_manifest(self) -> dict[str, Any] | None:
        path = self.folder / _MANIFEST
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] not in range(1, VERSION + 1):
                raise InputError(f"{path}: has format version {stored['version']}, and this hws reads up to {VERSION}")
            if stored["checksum"] != _checksum(stored["manifest"]):
                raise ValueError
        except FileNotFoundError:
            return None
        except (ValueError, LookupError, TypeError):
            raise InputError(f"{path}: the checkpoint is damaged") from None
        return {"first_version": stored["version"], **stored["manifest"], "version": stored["version"]}

    def claim(self, manifest: dict[str, Any] | None) -> None:
        """`manifest` is what this run has read. Its files are all that it keeps."""
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            self._check_unchanged(manifest)
            self._replace(_CLAIM, self.token)
            self._check_unchanged(manifest)
            self.sweep(manifest["files"] if manifest else ())

    def _check_unchanged(self, manifest: dict[str, Any] | None) -> None:
        if self.read_manifest() != manifest:
            raise InputError(f"{self.folder}: another run has just written to this checkpoint; stop that one first")

    def commit(self, manifest: dict[str, Any]) -> None:
        with writing(self.folder / _MANIFEST):
            self.check_claim()
            sync(self.folder)
            stored = {"version": VERSION, "checksum": _checksum(manifest), "manifest": manifest}
            self._replace(_MANIFEST, json.dumps(stored))
            self.sweep(manifest["files"])

    def create_output(self) -> Path:
        """A new, empty file for a writer that goes on in place."""
        path = self.folder / self.file_name(f"partial-{os.urandom(6).hex()}")
        with writing(path):
            open(path, "xb", opener=open_new).close()
        return path

    def check_claim(self) -> None:
        if not self.has_claim():
            raise InputError(f"{self.folder}: another run has taken over this checkpoint")

    def has_claim(self) -> bool:
        with suppress(FileNotFoundError):
            return (self.folder / _CLAIM).read_text() == self.token
        return False

    def clear(self) -> bool:
        """The job is done. False if the folder is now another run's."""
        with writing(self.folder):
            if not self.has_claim():
                return False
            # The manifest goes first: without it, the rest means nothing.
            (self.folder / _MANIFEST).unlink(missing_ok=True)
            sync(self.folder)
            self.sweep(())
            (self.folder / _CLAIM).unlink(missing_ok=True)
        return True

    def sweep(self, needed: Collection[str]) -> None:
        for name in set(os.listdir(self.folder)).difference(needed):
            if name.endswith(SUFFIX):
                (self.folder / name).unlink(missing_ok=True)

    def _replace(self, name: str, text: str) -> None:
        with written_whole(self.folder / name, ending=SUFFIX, opener=open_new) as file:
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        sync(self.folder)


def _checksum(manifest: dict[str, Any]) -> int:
    return crc32(json.dumps(manifest, sort_keys=True).encode())


class Extent(NamedTuple):
    """A run of blocks in one of the checkpoint's files."""

    file: str
    start: int
    stop: int


class BlockWriter:
    def __init__(self, folder: Path, name: str) -> None:
        self.path = folder / name
        self.size = 0
        with writing(self.path):
            self.file = open(self.path, "xb", opener=open_new)  # noqa: SIM115

    def add(self, *pieces: Any) -> None:
        """One block, of the pieces joined."""
        length = sum(memoryview(piece).nbytes for piece in pieces)
        checksum = _seed(length)
        for piece in pieces:
            checksum = crc32(piece, checksum)
        with writing(self.path):
            self.file.writelines((_PREFIX.pack(length, checksum), *pieces))
        self.size += _PREFIX.size + length

    def add_value(self, value: Any) -> None:
        """Large buffers are written from where they are, with no copy."""
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
        self.add(struct.pack("<Q", len(buffers)), pickled)
        for buffer in buffers:
            self.add(buffer.raw())

    def since(self, start: int) -> Extent:
        return Extent(self.path.name, start, self.size)

    def sync(self) -> None:
        with writing(self.path):
            self.file.flush()
            os.fsync(self.file.fileno())

    def close(self) -> None:
        """What was not synced is of no use to anyone."""
        self.file.raw.close()


def open_new(path: str, flags: int) -> int:
    """State may hold the job's secrets, and a resume needs them. So only the owner may read such a job's files."""
    return os.open(path, flags, 0o600 if secrets.are_known() else 0o666)


def read_blocks(folder: Path, extent: Extent) -> Iterator[bytearray]:
    path, position = folder / extent.file, extent.start
    try:
        with open(path, "rb") as file:
            file.seek(position)
            while position < extent.stop:
                length, checksum = _PREFIX.unpack(file.read(_PREFIX.size).ljust(_PREFIX.size, b"\xff"))
                block = bytearray(min(length, max(0, extent.stop - position)))
                if file.readinto(block) != length or crc32(block, _seed(length)) != checksum:
                    raise InputError(f"{path}: the checkpoint is damaged at byte {position}")
                yield block
                position += _PREFIX.size + length
    except OSError as error:
        raise InputError(f"{path}: the checkpoint cannot be read: {error.strerror}") from None


def read_value(blocks: Iterator[bytearray]) -> Any:
    first = memoryview(next(blocks))
    (count,) = struct.unpack_from("<Q", first)
    return stored_names.loads(first[8:], [next(blocks) for _ in range(count)])


def _seed(length: int) -> int:
    """Covers the length too, so that a hole of zeros is not a run of valid, empty blocks."""
    return crc32(struct.pack("<Q", length))


class BatchArchive:
    """For one snapshot or one resume of a rank. Its file stays for as long as any store still holds a block of it."""

    def __init__(self, store: Store, name: str = "", memory: int | None = None) -> None:
        self.store = store
        self.name = name
        self.memory = memory
        self.file: BlockWriter | None = None
        self.kept: list[Extent] = []

    def write(self, data: Any) -> tuple[str, int, int]:
        self.file = self.file or BlockWriter(self.store.folder, self.store.file_name(self.name))
        start = self.file.size
        self.file.add(data)
        return self.file.path.name, start, self.file.size

    def keep(self, place: tuple[str, int, int]) -> None:
        self.kept.append(Extent(*place))

    def read(self, place: tuple[str, int, int]) -> bytearray:
        (block,) = read_blocks(self.store.folder, Extent(*place))
        return block

    def take_kept(self) -> list[Extent]:
        """What was referred to since the last call, with neighbouring blocks as one extent."""
        extents: list[Extent] = []
        for extent in sorted(set(self.kept)):
            if extents and (extents[-1].file, extents[-1].stop) == (extent.file, extent.start):
                extents[-1] = extents[-1]._replace(stop=extent.stop)
            else:
                extents.append(extent)
        self.kept = []
        return extents

    def close(self) -> None:
        """What it has taken is then on disk."""
        if self.file:
            with closing(self.file):
                self.file.sync()
