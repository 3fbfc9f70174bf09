"""Where the lines of a block of text lie, so that a column can be cut from it with no Python object for a row."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

_LF, _SPACE = b"\n "


class LineTable:
    """The lines of UTF-8 text that ends with a line feed. `ends` leaves out the white space at their ends."""

    def __init__(self, text: bytes | bytearray) -> None:
        self.text = text
        data = np.frombuffer(text, np.uint8)
        feeds = np.flatnonzero(data == _LF)
        self.starts = np.zeros_like(feeds)
        self.starts[1:] = feeds[:-1] + 1
        self.ends = feeds
        padded = np.flatnonzero(data[feeds - 1] <= _SPACE)
        while len(padded := padded[self.ends[padded] > self.starts[padded]]):
            self.ends[padded] -= 1
            padded = padded[data[self.ends[padded] - 1] <= _SPACE]
        self.lengths = self.ends - self.starts
        #: The first byte of each line. That of an empty one is its ending.
        self.initials = data[self.starts]

    def __len__(self) -> int:
        return len(self.starts)

    def text_of(self, lines: range) -> bytes | bytearray:
        return self.text[self.starts[lines[0]] : self.ends[lines[-1]]]

    def have(self, byte: int) -> np.ndarray:
        """For each line, whether the byte is in it."""
        found = np.zeros(len(self), bool)
        found[np.searchsorted(self.ends, np.flatnonzero(np.frombuffer(self.text, np.uint8) == byte))] = True
        return found

    def column(self, lines: np.ndarray, skip: int = 0) -> pa.Array:
        """These lines, which are in order, without their first `skip` bytes."""
        if not len(lines):
            return _strings(np.zeros(1, np.int32), pa.py_buffer(b""))
        # Every second string of this array is a wanted line, and the others are what lies between.
        offsets = np.column_stack([self.starts[lines] + skip, self.ends[lines]]).astype(np.int32)
        wanted = np.arange(0, offsets.size, 2)
        # `pa.array` would import pandas, if that is installed.
        indices = pa.Array.from_buffers(pa.int64(), len(wanted), [None, pa.py_buffer(wanted)])
        return _strings(offsets.ravel(), pa.py_buffer(self.text)).take(indices)

    def joined(self, lines: np.ndarray, firsts: np.ndarray) -> pa.Array:
        """A string for each run of `lines`. The runs begin at the line numbers `firsts`."""
        borders = np.append(np.searchsorted(lines, firsts), len(lines))
        offsets = np.append(0, np.cumsum(self.lengths[lines]))[borders]
        return _strings(offsets.astype(np.int32), self.column(lines).buffers()[2])


def _strings(offsets: np.ndarray, data: pa.Buffer) -> pa.Array:
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, [None, pa.py_buffer(offsets), data])
