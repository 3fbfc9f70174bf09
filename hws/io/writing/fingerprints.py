"""What a checkpoint keeps of each file of a live output, to know on a resume that no other run has rewritten it."""

from __future__ import annotations

import os
from typing import NamedTuple

from hws.io.files import urls
from hws.io.writing.output import Output
from hws.support import digests


class Fingerprint(NamedTuple):
    size: int | None
    #: The time of the last change, or a server's ETag. While it stays the same, the file need not be read.
    mark: str
    #: The CRC-32 of the first `size` bytes of a local file.
    checksum: int | None = None

    def is_untouched(self, output: Output) -> bool:
        return _look_at(output) == (self.size, self.mark)

    def is_start_of(self, output: Output) -> bool:
        return self.is_untouched(output) or (
            self.checksum is not None and self.checksum == digests.checksum_of_start(output.target, self.size or 0)
        )

    def is_all_of(self, output: Output) -> bool:
        return _look_at(output)[0] == self.size and self.is_start_of(output)


def take(output: Output, checksum: int | None = None) -> Fingerprint:
    """Reads a local file, unless its writer knows the checksum."""
    size, mark = _look_at(output)
    if checksum is None and not output.is_remote:
        checksum = digests.checksum_of_start(output.target, size or 0)
    return Fingerprint(size, mark, checksum)


def _look_at(output: Output) -> tuple[int | None, str]:
    if output.is_remote:
        size, marks = urls.version_now(output.path, output.storage)
        return size, marks.get("ETag") or repr(marks)
    status = os.stat(output.target)
    return status.st_size, str(status.st_mtime_ns)
