"""The built-in codecs, which compress frames. Their libraries load when the first frame comes."""

import importlib
import sys

from hws.errors import InputError
from hws.parts import Codec

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


def _checked_level(level: int, lowest: int, highest: int) -> int:
    if type(level) is not int or not lowest <= level <= highest:
        raise InputError(f"level must be a whole number from {lowest} to {highest}, not {level!r}")
    return level


class Lz4(Codec):
    """Fast enough to pay on most networks."""

    def __init__(self, level: int = 0) -> None:
        self.level = _checked_level(level, 0, 16)

    def encode(self, data: bytes) -> bytes:
        import lz4.frame

        return lz4.frame.compress(data, self.level)

    def decode(self, data: bytes) -> bytes:
        import lz4.frame

        return lz4.frame.decompress(data)


class Zstd(Codec):
    """Smaller frames than lz4, for more processor time."""

    def __init__(self, level: int = 1) -> None:
        self.level = _checked_level(level, 1, 22)

    def encode(self, data: bytes) -> bytes:
        return importlib.import_module(_ZSTD).compress(data, self.level)

    def decode(self, data: bytes) -> bytes:
        return importlib.import_module(_ZSTD).decompress(data)
