"""Takes the rows that wait for their turn under `index` and `partition_by`, in the place of a `SpillFile`."""

import pickle
import struct
from typing import Any

from zlib_ng.zlib_ng import crc32

from hws.io.writing.kept import base
from hws.io.writing.kept.appended import AppendedFile
from hws.support import stored_names

#: Before each pickle: its length, and its CRC-32.
_PREFIX = struct.Struct("<QI")


class KeptSpill:
    def __init__(self, file: AppendedFile) -> None:
        self.file = file

    def append_value(self, value: Any) -> int:
        offset, data = self.file.tell(), pickle.dumps(value, 5)
        self.file.write(_PREFIX.pack(len(data), crc32(data)))
        self.file.write(data)
        return offset

    def read_value(self, offset: int) -> Any:
        length, checksum = _PREFIX.unpack(self.file.read_at(offset, _PREFIX.size))
        data = self.file.read_at(offset + _PREFIX.size, length)
        if not data or crc32(data) != checksum:
            raise base.damaged(self.file.path)
        return stored_names.loads(data)

    def clear(self) -> None:
        """The last snapshot may still need what is there."""

    def close(self) -> None:
        self.file.abandon()
        self.file.remove_if_hidden()
