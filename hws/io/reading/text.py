"""Reads a range of a text file as blocks of valid UTF-8 that end where the format allows."""

from __future__ import annotations

import codecs
import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hws.errors import InputError
from hws.io import options
from hws.io.columns.records import widening
from hws.io.files import compression, signatures
from hws.io.files.opening import Source, as_input_error
from hws.io.reading import skipping
from hws.io.reading.reader import FileReader
from hws.io.reading.shares import Piece

#: Encodings in which a byte that looks like a line end, a space or a quote always is one.
_SPLITTABLE = re.compile(r"utf-8|utf-8-sig|ascii|iso8859-\d+|cp125\d|koi8-.|mac-roman")
_SEARCH_BYTES = 1 << 16
#: The default limit, which holds any human chromosome on one line.
LONGEST_LINE = 256 << 20
#: How much of an archive, and of its text, shows how well it is compressed.
_PROBE_BYTES, _PROBE_TEXT_BYTES = 1 << 20, 64 << 20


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
        #: Only the blocks that begin in this range are given. An archive is unpacked from its start all the same.
        self._wanted = (0.0, math.inf)
        if piece.source.compressed:
            self._wanted = (piece.start * piece.expansion, (piece.stop or math.inf) * piece.expansion)
            piece = Piece(piece.source)
        #: If set, it is to change a block in place so that it is valid UTF-8.
        self.mend: Callable[[bytearray, TextBlocks], None] | None = None
        #: True once the file's last block has been given.
        self.has_reached_end = False
        self._is_first = piece.start == 0
        self._damage: InputError | None = None
        #: The line feeds and the returns before an offset, as last counted. Copies share it.
        self._counted = [0, 0, 0]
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
                    if self.offset >= self._wanted[1]:
                        return
                    lines = self._lines_in(block)
                    if self.offset >= self._wanted[0]:
                        self._validate(block)
                        yield block
                    self._advance(end, lines)
                    self._is_first = False
            self.has_reached_end = self.piece.stop in (None, self.source.size)

    def _lines_in(self, data: bytearray) -> int:
        return data.count(b"\n") if self._counts_lines else 0

    def _advance(self, size: int, lines: int) -> None:
        self.offset += size
        self._lines += lines

    def lines(self) -> Iterator[list[str]]:
        return map(self.lines_of, filter(None, self))

    def lines_of(self, block: bytearray) -> list[str]:
        """Of the current block. Lines end at LF or CRLF. A lone CR ends them only in a file that has no LF at all."""
        text = block.decode()
        if "\r" in text:
            is_whole_file = self._is_first and "\n" not in text
            text = text.replace("\r" if is_whole_file else "\r\n", "\n")
        return text.removesuffix("\n").split("\n")

    def place(self, before: bytes | bytearray = b"", later: int = 0) -> str:
        """The file and the line that is `later` lines after `before`, which is a start of the current block."""
        return f"{self.source}, line {self.line(before) + later}"

    def line(self, before: bytes | bytearray = b"") -> int:
        feeds, returns = self._count_breaks(self.piece.start if self._counts_lines else self.offset)
        return ((feeds + self._lines + before.count(b"\n")) or (returns + before.count(b"\r"))) + 1

    def line_of(self, number: int) -> int:
        """The file's line that is number `number` of the current block's `lines_of`."""
        return self.line() + number

    def lines_at(self, block: bytearray, offsets: Sequence[int]) -> Iterator[int]:
        """The line of each offset in the current block. They must ascend."""
        line, done, line_end = self.line(), 0, b"\n" if b"\n" in block else b"\r"
        for offset in offsets:
            line, done = line + block.count(line_end, done, offset), offset
            yield line

    def _count_breaks(self, end: int) -> tuple[int, int]:
        at, feeds, returns = self._counted if self._counted[0] <= end else (0, 0, 0)
        if at < end:
            with self.source.open() as file:
                if at:
                    file.seek(at)
                while at < end and (data := file.read(min(end - at, 1 << 20))):
                    at, feeds, returns = at + len(data), feeds + data.count(b"\n"), returns + data.count(b"\r")
            self._counted[:] = at, feeds, returns
        return feeds, returns

    def _extended(self, rest: bytearray, file: Any, count: int) -> tuple[bytearray, bool]:
        """`rest` and the next `count` bytes, and whether there may be more."""
        if self._damage:
            raise self._damage
        source, stop = self.source, self.piece.stop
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
            try:
                with as_input_error(self.place(block[:filled]), problem):
                    raise
            except InputError as damage:
                if not (self.mend and self.is_utf8):
                    raise
                self._damage = damage  # The rows before it are given first.
                return block[:filled], True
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
            if self.mend:  # Bad bytes then come out as bad UTF-8.
                self._decoder.errors = "surrogateescape"
            return self._decoder.decode(bytes(data), last).encode(errors="surrogatepass" if self.mend else "strict")
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(self.encoding, "replace").encode()
            raise self._undecodable(rest + before, self._read_to - len(error.object) + error.start) from None
        except UnicodeError as error:
            raise InputError(f"{self.source}: {error}; check the `encoding` option") from None

    def _validate(self, block: bytearray) -> None:
        if (self.is_utf8 or self.mend) and not block.isascii():
            try:
                block.decode()
            except UnicodeDecodeError as error:
                if not self.mend:
                    raise self._undecodable(block[: error.start], self.offset + error.start) from None
                self.mend(block, self)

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

    was_planned_differently = True
    #: True if `read` needs nothing from a piece but its `text_blocks`, so that instances can share an archive.
    shares_archives = False
    #: True if `errors = "skip"` may take single lines out, which is so if every line is a record.
    skips_lines = False

    def check_options(self) -> None:
        super().check_options()
        options.expect_encoding(self.encoding)
        options.expect_count(self, "bytes", "longest_line")

    def table_block_bytes(self, source: Source, columns: int) -> int:
        """Each column of a block costs some calls, so a wide table in small blocks would take quadratic time."""
        # An old position counts small blocks, and the plan has counted an archive's rows without knowing of that.
        if self.position.is_old or (source.compressed and self.index):
            return self.item_bytes
        return self.item_bytes * widening(columns)

    def text_blocks(self, piece: Piece, size: int, end_of: Callable[[bytearray], int], skip: int = 0) -> TextBlocks:
        blocks = TextBlocks(piece, self.encoding, size, end_of, self.longest_line, skip)
        if self.skips_errors and self.skips_lines:
            blocks.mend = self._skip_undecodable
        return blocks

    def skip_row(self, source: Source, line: int, error: str, text: bytes | bytearray | str) -> None:
        """Lists a row that `errors = "skip"` leaves out, unless the file is only being looked at."""
        if self.skip_list:
            self.skip_list.add_row(source, line, error, text)

    def undecodable_rows(self, block: bytearray, source: Source) -> list[tuple[int, int]]:
        return skipping.undecodable_lines(block)

    def take_out(self, block: bytearray, start: int, stop: int) -> None:
        """Removes a line, which is given without its ending."""
        del block[start : block.find(b"\n", stop) + 1 or len(block)]

    def _skip_undecodable(self, block: bytearray, blocks: TextBlocks) -> None:
        rows = self.undecodable_rows(block, blocks.source)
        for (start, stop), line in zip(rows, blocks.lines_at(block, [start for start, _ in rows]), strict=True):
            self.skip_row(blocks.source, line, f"the text is not valid {self.encoding}", block[start:stop])
        for start, stop in reversed(rows):
            self.take_out(block, start, stop)

    def expansion(self, source: Source) -> float | None:
        """Each instance unpacks up to the end of its own part, and parses only that part."""
        if not (self.shares_archives and source.local_path) or self.skips_errors or self.follows_version_1:
            return None
        with as_input_error(source), open(source.local_path, "rb") as file:
            start = file.read(_PROBE_BYTES)
        size = 0
        # The probe ends in the middle of the archive, and true damage is for `read` to report.
        with suppress(Exception), compression.wrap(io.BytesIO(start), source.path, "rb") as text:
            while size < _PROBE_TEXT_BYTES and (data := text.read1(io.DEFAULT_BUFFER_SIZE)):
                size += len(data)
        # Rounded, so that another version of the library finds the same after a resume.
        expansion = float(f"{size / len(start):.2g}")
        return expansion if expansion * self.extent(source) >= 4 * self.item_bytes else None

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
