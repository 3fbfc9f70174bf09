"""Until the writers import these from `store`."""

from hws.scheduler.checkpoint.store import BlockWriter, Extent, read_blocks

__all__ = ["BlockWriter", "Extent", "read_blocks"]
