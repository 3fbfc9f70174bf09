"""Reads a range of a text file as blocks of valid UTF-8 that end where the format allows."""

from __future__ import annotations

import codecs
import io
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from hws.errors import InputError
from hws.io import options
from hws.io.files import compression, signatures
from hws.io.files.opening import Source, as_input_error, input_error
from hws.io.reading.format import Piece
from hws.io.reading.reader import FileReader

#: Encodings in which a byte that looks like a line end, a space or a quote always is one.
_SPLITTABLE = re.compile(r"utf-8|utf-8-sig|ascii|iso8859-\d+|cp125\d|koi8-.|mac-roman")
#: Finds the start of each line that is not ASCII, and its end.
_WIDE_LINE = re.compile(rb"(?<![^\r\n])[\x00-\x09\x0b\x0c\x0e-\x7f]*[\x80-\xff][^\r\n]*")
_SEARCH_BYTES = 1 << 16
#: How much of an archive, and of its text, shows how well it is compressed.
_PROBE_BYTES, _PROBE_TEXT_BYTES = 1 << 20, 64 << 20

#: Some rows, as their count and what says where the one of a number came from.
Places = tuple[int, Callable[[int], str]]


def place_among(chunks: Iterable[Places], row: int) -> str | None:
    for count, place in chunks:
        if row < count:
            return place(row)
        row -= count
    return None


def end_of_lines(data: bytearray) -> int:
    return data.rfind(b"\n") + 1


def too_long(longest: int, what: str = "line") -> str:
    return f"the {what} is longer than {longest} bytes; see the `longest_line` option"


class BadRow(NamedTuple):
    """A range of a block. `at` is where in the block the problem shows."""

    start: int
    stop: int
    problem: str
    at: int


@dataclass
class Block:
    """Whole rows of a file or of an endless source, as UTF-8. Its own lines are numbered from 0."""

    data: bytearray
    origin: Any
    #: Gives the origin's line for a number of the block's.
    line: Callable[[int], int]
    #: Where it begins in the origin, if that is UTF-8.
    offset: int = 0
    is_first: bool = False

    def lines(self) -> list[str]:
        """Lines end at LF or CRLF. A lone CR ends them only in a file that has no LF at all."""
        text = self.data.decode()
        if "\r" in text:
            text = text.replace("\r" if self.is_first and "\n" not in text else "\r\n", "\n")
        return text.removesuffix("\n").split("\n") if text else []

    def numbers_at(self, offsets: Iterable[int]) -> Iterator[int]:
        """The number of the line at each offset. They must ascend."""
        number, done, line_end = 0, 0, b"\n" if b"\n" in self.data and self.data[-1:] != b"\r" else b"\r"
        for offset in offsets:
            number, done = number + self.data.count(line_end, done, offset), offset
            yield number

    def place(self, number: int) -> str:
        return f"{self.origin}, line {self.line(number)}"

    def places(self, numbers: Any) -> Places:
        """Of rows that begin on the lines of these numbers."""
        return len(numbers), lambda row: self.place(int(numbers[row]))

    def place_at(self, offset: int) -> str:
        return self.place(next(self.numbers_at([offset])))

    def blank_out(self, start: int, stop: int) -> None:
        """Makes blank lines of a range, so that all else keeps its offset and its line number."""
        self.data[start:stop] = re.sub(rb"[^\r\n]", b" ", self.data[start:stop])


@dataclass(eq=False, kw_only=True)
class TextReader(FileReader):
    """A reader whose pieces are ranges of bytes. A format gives `read` and `places`, by way of `TextBlocks`."""

    encoding: str = "utf-8"
    #: The default holds any human chromosome on one line.
    longest_line: int = 256 << 20

    #: A pattern after which a file can be cut, or none to keep files whole. Then archives are not shared either.
    cut_after = rb"\n"
    #: True if `errors = "skip"` may take single lines out, which is so if every line is a record.
    skips_lines = False

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect_encoding(self.encoding)
        options.expect_count(self, "bytes", "longest_line")

    def places(self, piece: Piece) -> Iterator[Places]:
        """Of the rows that `read` gives."""
        raise NotImplementedError

    def count(self, piece: Piece) -> int:
        return sum(count for count, _ in self.places(piece))

    def place_in(self, piece: Piece, row: int) -> str:
        return place_among(self.places(piece), row) or str(piece.source)

    def cut(self, source: Source, wanted: list[int]) -> list[int]:
        if not (self.cut_after and _SPLITTABLE.fullmatch(codecs.lookup(self.encoding).name)):
            return []
        cuts = [0]
        with source.open() as file, as_input_error(source):
            # Instances that begin further in would blame the encoding.
            signatures.check_text(str(source), file.read(signatures.HEAD_BYTES), self.encoding)
            for offset in wanted:
                at = offset - 1
                while cuts[-1] < offset:
                    file.seek(at)
                    if found := re.search(self.cut_after, data := file.read(_SEARCH_BYTES)):
                        cuts.append(at + found.end())
                    elif len(data) < _SEARCH_BYTES or at + len(data) >= offset + self.longest_line:
                        return cuts  # Whoever reads a line that is too long refuses it.
                    at += len(data) - 1
        return cuts

    def expansion(self, source: Source) -> float | None:
        """Each instance unpacks up to the end of its own part, and parses only that part."""
        if not (self.cut_after and source.local_path) or self.skipped_input.allowed:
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

    def reject(self, block: Block, number: int, problem: str, text: bytes | bytearray | str, remedy: str = "") -> None:
        """Raises for the block's line of this number, or lists it if `errors = "skip"` is to leave it out."""
        if not self.skipped_input.allowed:
            raise InputError(f"{block.place(number)}: {problem}{remedy}")
        self.skipped_input.add_row(block.origin, partial(block.line, number), problem, text)

    def reject_ranges(self, block: Block, rows: list[BadRow]) -> None:
        for row, number in zip(rows, block.numbers_at(row.start for row in rows), strict=True):
            self.reject(block, number, row.problem, block.data[row.start : row.stop])

    def leave_out_undecodable(self, block: Block, ranges: list[tuple[int, int]]) -> None:
        problem = f"the text is not valid {self.encoding}"
        self.reject_ranges(block, [BadRow(start, stop, problem, start) for start, stop in ranges])
        for start, stop in ranges:
            block.blank_out(start, stop)


class TextBlocks:
    """Iterates over a piece once. `end_of` says how much of some data is whole rows: 0 if none is."""

    def __init__(
        self, reader: TextReader, piece: Piece, end_of: Callable[[bytearray], int], size: int = 0, skip: int = 0
    ) -> None:
        """`size` is a block's. `skip` is how many bytes of UTF-8 to leave out at the file's start, after any BOM."""
        size, self._joined = size or reader.item_bytes, 1
        #: Only the blocks that begin in this range are given. An archive is unpacked from its start all the same.
        self._wanted = (0.0, math.inf)
        if piece.source.compressed and (piece.start or piece.stop):
            self._wanted = (piece.start * piece.expansion, (piece.stop or math.inf) * piece.expansion)
            # Where the pieces meet must not depend on `size`, so larger blocks are joined from usual ones.
            piece, size, self._joined = Piece(piece.source), reader.item_bytes, size // reader.item_bytes
        self.piece, self.size, self._end_of, self._skip = piece, size, end_of, 0 if piece.start else skip
        self._reader, self._encoding, self._longest = reader, reader.encoding, reader.longest_line
        #: If set, it gets a block's lines that are not UTF-8, and is to change the block so that all are.
        self.mend = reader.leave_out_undecodable if reader.skipped_input.allowed and reader.skips_lines else None
        #: True once the file's last block has been given.
        self.has_reached_end = False
        self._is_utf8 = codecs.lookup(self._encoding).name in ("utf-8", "utf-8-sig")
        self._decoder = codecs.getincrementaldecoder(self._encoding)()
        self._damage: InputError | None = None
        #: Where the next block begins, and how far the file has been read.
        self._offset = self._read_to = piece.start
        # Counting lines is slow, so it waits for an error if the file can be read again then.
        self._counts_lines = not (piece.source.seekable and self._is_utf8)
        self._feeds = self._returns = 0
        #: The line feeds and the returns before each offset for which they have been counted.
        self._breaks = {0: (0, 0)}

    def __iter__(self) -> Iterator[Block]:
        for block in (blocks := self._blocks()):
            for following in itertools.islice(blocks, self._joined - 1):
                block.data += following.data
            self._reader.reached = self._read_to
            yield block

    def _blocks(self) -> Iterator[Block]:
        with self.piece.source.open() as file:
            if self.piece.start:
                file.seek(self.piece.start)
            data, more, is_first = bytearray(), True, self.piece.start == 0
            while more:
                # Doubling keeps a very long row linear.
                count = min(max(self.size, len(data)), self._longest + 1 - len(data))
                data, more = self._extended(data, file, max(count, len(codecs.BOM_UTF8)))
                if self._offset == 0 and data.startswith(codecs.BOM_UTF8):
                    self._skip += len(codecs.BOM_UTF8)
                if self._skip:
                    skipped, data = data[: self._skip], data[self._skip :]
                    self._skip -= len(skipped)
                    self._pass(skipped)
                if not (end := self._end_of(data) if more else len(data)):
                    if len(data) > self._longest:
                        raise InputError(f"{self._block(data).place(0)}: {too_long(self._longest)}")
                    continue
                whole, data = data, data[end:]
                del whole[end:]
                block, is_first = self._block(whole, is_first), False
                self._pass(whole)
                if block.offset >= self._wanted[1]:
                    return
                if block.offset >= self._wanted[0]:
                    self._validate(block)
                    yield block
            self.has_reached_end = self.piece.stop in (None, self.piece.source.size)

    def _block(self, data: bytearray, is_first: bool = False) -> Block:
        """For the data that comes next."""
        counted, uncounted = self._feeds or self._returns, self.piece.start if self._counts_lines else self._offset

        def line(number: int) -> int:
            return self._lines_before(uncounted) + counted + number + 1

        return Block(data, self.piece.source, line, self._offset, is_first)

    def _pass(self, data: bytearray) -> None:
        self._offset += len(data)
        if self._counts_lines:
            self._feeds += data.count(b"\n")
            self._returns += 0 if self._feeds else data.count(b"\r")

    def _lines_before(self, end: int) -> int:
        if end not in self._breaks:
            at = max(known for known in self._breaks if known < end)
            feeds, returns = self._breaks[at]
            with self.piece.source.open() as file:
                file.seek(at)
                while at < end and (data := file.read(min(end - at, 1 << 20))):
                    at, feeds, returns = at + len(data), feeds + data.count(b"\n"), returns + data.count(b"\r")
            self._breaks[end] = feeds, returns
        return self._breaks[end][0] or self._breaks[end][1]

    def _extended(self, rest: bytearray, file: Any, count: int) -> tuple[bytearray, bool]:
        """`rest` and the next `count` bytes, and whether there may be more."""
        if self._damage:
            raise self._damage
        source, stop, filled = self.piece.source, self.piece.stop, len(rest)
        data = bytearray(filled + (count if stop is None else min(count, stop - self._read_to)))
        data[:filled] = rest
        # An archive gives up what it has before it fails only if it is read in small steps.
        read_into = file.readinto1 if isinstance(file, io.BufferedIOBase) else file.readinto
        try:
            while filled < len(data) and (got := read_into(memoryview(data)[filled:])):
                filled += got
        except MemoryError:
            raise
        except Exception as error:
            place = self._block(data[:filled]).place_at(filled)
            problem = "the archive is truncated or damaged" if source.compressed else "cannot be read"
            self._damage = input_error(error, place, problem)
            if not (self.mend and self._is_utf8):
                raise self._damage from None
            return data[:filled], True  # The rows before the damage are given first.
        if filled < len(data) and stop is not None:
            raise InputError(f"{source}: the file became shorter while it was read")
        if self._read_to == 0:
            signatures.check_text(str(source), bytes(data[: min(filled, signatures.HEAD_BYTES)]), self._encoding)
        self._read_to += filled - len(rest)
        more = filled == len(data) and self._read_to != stop
        del data[filled:]
        if not self._is_utf8:
            data[len(rest) :] = self._recoded(rest, data[len(rest) :], not more)
        return data, more

    def _recoded(self, rest: bytearray, data: bytearray, is_last: bool) -> bytes:
        """With `mend`, bad bytes come out as bad UTF-8."""
        try:
            self._decoder.errors = "surrogateescape" if self.mend else "strict"
            return self._decoder.decode(bytes(data), is_last).encode(errors="surrogatepass" if self.mend else "strict")
        except UnicodeDecodeError as error:
            before = rest + error.object[: error.start].decode(self._encoding, "replace").encode()
            offset = self._read_to - len(error.object) + error.start
            raise self._undecodable(self._block(before).place_at(len(before)), offset) from None
        except UnicodeError as error:
            raise InputError(f"{self.piece.source}: {error}; check the `encoding` option") from None

    def _validate(self, block: Block) -> None:
        if (self._is_utf8 or self.mend) and not block.data.isascii():
            try:
                block.data.decode()
            except UnicodeDecodeError as error:
                if not self.mend:
                    raise self._undecodable(block.place_at(error.start), block.offset + error.start) from None
                lines = _WIDE_LINE.finditer(bytes(block.data))
                self.mend(block, [it.span() for it in lines if it[0].decode(errors="ignore").encode() != it[0]])

    def _undecodable(self, place: str, offset: int) -> InputError:
        return InputError(
            f"{place}: the text at byte offset {offset} is not valid {self._encoding}; "
            'name the file\'s encoding with the `encoding` option, such as "cp1252" or "utf-16"'
        )
