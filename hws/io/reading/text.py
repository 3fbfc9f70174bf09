"""Reads a range of a text file as blocks of valid UTF-8 that end where the format allows."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from hws.errors import InputError
from hws.io import options
from hws.io.files import signatures
from hws.io.files.opening import Source, as_input_error
from hws.io.reading.reader import FileReader
from hws.io.reading.shares import Piece

#: Encodings in which a byte that looks like a line end, a space or a quote always is one.
_SPLITTABLE = re.compile(r"utf-8|utf-8-sig|ascii|iso8859-\d+|cp125\d|koi8-.|mac-roman")
_SEARCH_BYTES = 1 << 16
#: The default limit, which holds any human chromosome on one line.
LONGEST_LINE = 256 << 20


def end_of_lines(data: bytearray) -> int:
    return data.rfind(b"\n") + 1


def end_of_words(data: bytearray) -> int:
    end = 0
    for space in b" \n\t\r\v\f":
        end = max(end, data.rfind(space, end) + 1)
    return end


def too_long(longest: int) -> str:
    return f"the line is longer than {longest} bytes; see the `longest_line` option"


class TextBlocks:
    """Iterates over a piece once. `end_of` says how much of some data is whole rows: 0 if none is."""

    def __init__(
        self, piece: Piece, encoding: str, size: int, end_of: Callable[[bytearray], int], longest: int, skip: int = 0
    ) -> None:
        """`skip` is how many bytes of UTF-8 to leave out at the file's start, not counting a BOM."""
        self._skip = 0 if piece.start else skip
        self.piece, self.encoding, self.size, self.end_of = piece, encoding, size, end_of
        self.longest = longest
        self.is_utf8 = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
        #: Where the current block begins in the file, if that is UTF-8.
        self.offset = piece.start
        # Counting lines is slow, so it waits for an error if the file can be read again then.
        self._counts_lines = not (piece.source.seekable and self.is_utf8)
        self._lines = 0
        self._decoder = codecs.getincrementaldecoder(encoding)()
        self._read_to = piece.start

    @property
    def source(self) -> Source:
        return self.piece.source

    def __iter__(self) -> Iterator[bytearray]:
        with self.source.open() as file:
            if self.piece.start:
                file.seek(self.piece.start)
            rest, more = bytearray(), True
            while more:
                # Doubling keeps a very long row linear.
                count = min(max(self.size, len(rest)), self.longest + 1 - len(rest))
                block, more = self._extended(rest, file, max(count, len(codecs.BOM_UTF8)))
                if self.offset == 0 and block.startswith(codecs.BOM_UTF8):
                    self.offset = len(codecs.BOM_UTF8)
                    del block[: self.offset]
                if self._skip:
                    skipped = block[: self._skip]
                    del block[: self._skip]
                    self._skip -= len(skipped)
                    self._advance(len(skipped), self._lines_in(skipped))
                end = self.end_of(block) if more else len(block)
                if more and not end:
                    if len(block) > self.longest:
                        raise InputError(f"{self.place()}: {too_long(self.longest)}")
                    rest = block
                    continue
                rest = block[end:]
                del block[end:]
                if block:
                    self._validate(block)
                    lines = self._lines_in(block)
                    yield block
                    self._advance(end, lines)

    def _lines_in(self, data: bytearray) -> int:
        return data.count(b"\n") if self._counts_lines else 0

    def _advance(self, size: int, lines: int) -> None:
        self.offset += size
        self._lines += lines

    def lines(self) -> Iterator[list[str]]:
        """Lines end at LF or CRLF. A lone CR ends them only in a file that has no LF at all."""
        for number, block in enumerate(self):
            text = block.decode()
            if "\r" in text:
                is_whole_file = number == self.piece.start == 0 and "\n" not in text
                text = text.replace("\r" if is_whole_file else "\r\n", "\n")
            yield text.removesuffix("\n").split("\n")

    def place(self, before: bytes | bytearray = b"", later: int = 0) -> str:
        """The file and the line that is `later` lines after `before`, which is a start of the current block."""
        feeds, returns = self._lines + before.count(b"\n"), before.count(b"\r")
        left = self.piece.start if self._counts_lines else self.offset
        if left:
            with self.source.open() as file:
                while left and (data := file.read(min(left, 1 << 20))):
                    feeds += data.count(b"\n")
                    returns += data.count(b"\r")
                    left -= len(data)
        return f"{self.source}, line {(feeds or returns) + later + 1}"

    def _extended(self, rest: bytearray, file: Any, count: int) -> tuple[bytearray, bool]:
        """`rest` and the next `count` bytes, and whether there may be more."""
        source, _, stop = self.piece
        wanted = count if stop is None else min(count, stop - self._read_to)
        block = bytearray(len(rest) + wanted)
        block[: len(rest)] = rest
        filled = len(rest)
        # An archive gives up what it has before it fails only if it is read in small steps.
        read_into = file.readinto1 if isinstance(file, io.BufferedIOBase) else file.readinto
        try:
            while filled < len(block) and (got := read_into(memoryview(block)[filled:])):
                filled += got
        except Exception:
            problem = "the archive is truncated or damaged" if source.compressed else "cannot be read"
            with as_input_error(self.place(block[:filled]), problem):
                raise
        if filled < len(block) and stop is not None:
            raise InputError(f"{source}: the file became shorter while it was read")
        if self._read_to == 0:
            signatures.check_text(str(source), bytes(block[: min(filled, signatures.HEAD_BYTES)]), self.encoding)
        self._read_to += filled - len(rest)
        more = filled == len(block) and self._read_to != stop
        del block[filled:]
        if not self.is_utf8:
            block[len(rest) :] = self._recoded(rest, block[len(rest) :], not more)
        return block, more

    def _recoded(self, rest: bytearray, data: bytearray, last: bool) -> bytes:
        try:
            return self._decoder.decode(bytes(data), last).encode()
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(self.encoding, "replace").encode()
            raise self._undecodable(rest + before, self._read_to - len(error.object) + error.start) from None
        except UnicodeError as error:
            raise InputError(f"{self.source}: {error}; check the `encoding` option") from None

    def _validate(self, block: bytearray) -> None:
        if self.is_utf8 and not block.isascii():
            try:
                block.decode()
            except UnicodeDecodeError as error:
                raise self._undecodable(block[: error.start], self.offset + error.start) from None

    def _undecodable(self, before: bytearray, offset: int) -> InputError:
        return InputError(
            f"{self.place(before)}: the text at byte offset {offset} is not valid {self.encoding}; "
            'name the file\'s encoding with the `encoding` option, such as "cp1252" or "utf-16"'
        )


@dataclass(eq=False, kw_only=True)
class TextReader(FileReader):
    """A reader whose pieces are ranges of bytes."""

    encoding: str = "utf-8"
    longest_line: int = LONGEST_LINE

    def check_options(self) -> None:
        super().check_options()
        options.expect_encoding(self.encoding)
        options.expect_longest_line(self.longest_line)

    def text_blocks(self, piece: Piece, size: int, end_of: Callable[[bytearray], int], skip: int = 0) -> TextBlocks:
        return TextBlocks(piece, self.encoding, size, end_of, self.longest_line, skip)

    @property
    def gives_batches(self) -> bool:
        """For formats that are records by nature: the option `batches`, or else what the consumer takes."""
        return not self.takes_records if self.batches is None else self.batches

    @property
    def splittable(self) -> bool:
        return _SPLITTABLE.fullmatch(codecs.lookup(self.encoding).name) is not None

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        return self.cut_after(rb"\n", source, wanted)

    def cut_after(self, byte_pattern: bytes, source: Source, wanted: list[int]) -> list[int]:
        if not self.splittable:
            return []
        cuts = [0]
        with source.open() as file, as_input_error(source):
            # Instances that begin further in would blame the encoding.
            signatures.check_text(str(source), file.read(signatures.HEAD_BYTES), self.encoding)
            for offset in wanted:
                if offset <= cuts[-1]:
                    continue
                offset -= 1
                file.seek(offset)
                limit = offset + self.longest_line
                while (data := file.read(_SEARCH_BYTES)) and not (found := re.search(byte_pattern, data)):
                    offset += len(data)
                    if offset > limit:  # Whoever reads this line refuses it.
                        return cuts
                cuts.append(min(offset + found.end() if data and found else offset, self.extent(source)))
        return cuts
