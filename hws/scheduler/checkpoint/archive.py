"""Keeps blocks in the checkpoint's folder: those of `BatchStore`s, each written once, and those of large pickles."""

from typing import Any

from hws.scheduler.checkpoint.blocks import BlockWriter, Extent, read_blocks
from hws.scheduler.checkpoint.store import Store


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
