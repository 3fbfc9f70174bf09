"""A checkpoint's folder. The manifest names every file that counts, and replacing it is the commit.

What a manifest names of a file is never changed, though the file may grow. So a job that is killed at any
moment leaves the last manifest and all that it names. There are no locks: a run claims the folder by name,
and one that finds its claim gone stops.
"""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from hws.errors import InputError
from hws.io.writing.in_checkpoint import writing
from hws.scheduler.checkpoint.blocks import BlockWriter, Extent, open_new, read_blocks
from hws.support.staging import written_whole

VERSION = 2
SUFFIX = ".hws-blocks"

_MANIFEST = "checkpoint.json"
_CLAIM = "claim.hws"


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
        return {**stored["manifest"], "version": stored["version"]}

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
            self._sync_folder()
            self._replace(
                _MANIFEST, json.dumps({"version": VERSION, "checksum": _checksum(manifest), "manifest": manifest})
            )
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
            self._sync_folder()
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
        self._sync_folder()

    def _sync_folder(self) -> None:
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _checksum(manifest: dict[str, Any]) -> int:
    return crc32(json.dumps(manifest, sort_keys=True).encode())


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

    def sync(self) -> None:
        if self.file:
            self.file.sync()

    def close(self) -> None:
        if self.file:
            self.file.close()
