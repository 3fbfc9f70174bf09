"""What HDFS needs beyond fsspec's usual calls. The client is hdfs-native, or else pyarrow's."""

from __future__ import annotations

import importlib.util
import io
import os
from contextlib import suppress
from typing import Any

from hws.support import staging


def is_hdfs(url: str) -> bool:
    return url.startswith(("hdfs://", "viewfs://"))


def check(url: str) -> None:
    if "?" in url or "#" in url:
        raise ValueError('the HDFS client would end the name at "?" or "#"; use "*" in a glob, or rename the file')
    # pyarrow's client needs Hadoop's jars on the class path.
    if not (importlib.util.find_spec("hdfs_native") or {"CLASSPATH", "HADOOP_HOME"} & os.environ.keys()):
        raise ValueError("there is no HDFS client; install hws[hdfs]")


def replace(system: Any, local_path: str, path: str) -> None:
    """A file on HDFS shows while it is written, unlike an object in a bucket. So it gets its name when it is whole."""
    hidden = os.path.join(os.path.dirname(path), staging.new_name("hws"))
    try:
        system.put_file(local_path, hidden)
        system.mv(hidden, path, overwrite=True)
    except BaseException:
        with suppress(Exception):
            system.rm_file(hidden)
        raise


class RawFile(io.RawIOBase):
    """The files of hdfs-native have no `readinto`, and their `seek` returns nothing and may not pass the end."""

    def __init__(self, file: Any, size: int) -> None:
        self._file, self._size, self._position = file, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("the file is too short")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        self._file.seek(self._position)
        data = self._file.read(min(len(buffer), self._size - self._position))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()
