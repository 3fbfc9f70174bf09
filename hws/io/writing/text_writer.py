"""What the writers of text formats share: whole lines, in the chosen encoding."""

from __future__ import annotations

import codecs
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from hws.io import options
from hws.io.columns.records import Unfit
from hws.io.files import compression
from hws.io.writing.format import PreparedRows, PreparingFormat

#: Less text than this would compress badly alone.
_LEAST_MEMBER_BYTES = 1 << 17


@dataclass(eq=False, kw_only=True)
class TextWriter(PreparingFormat):
    encoding: str = "utf-8"

    is_text = True
    prepares = False
    progress_names: ClassVar[Sequence[str]] = ("written",)
    #: A shorter batch is formatted row by row, which is quicker than starting Arrow's kernels.
    least_batch_rows = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect_encoding(self.encoding)
        self._is_utf8 = codecs.lookup(self.encoding).name == "utf-8"
        self.prepares = self.prepares and self._is_utf8
        self.written = 0
        self.prepared_bytes = 1 << 20 if compression.is_compressed(self.path) else 0

    def open(self) -> None:
        self._file = self.output.open()
        self._encoder = codecs.getincrementalencoder(self.encoding)()

    def format_state(self) -> Any:
        return self._encoder.getstate()

    def restore_format_state(self, state: Any) -> None:
        self._encoder.setstate(state)

    def write_alone(self, rows: Any) -> Any:
        """As `write`, for the middle of a file whose start is unknown. Returns the details for `admit`."""
        self.write(rows)

    def admit(self, details: Any, text: Callable[[], bytes]) -> bool:
        """Whether prepared text can be appended as it is. If not, this has written its rows in another way."""
        return True

    def prepare(self, rows: Any) -> PreparedRows | None:
        self._file, self._encoder = io.BytesIO(), codecs.getincrementalencoder(self.encoding)()
        details = self.write_alone(rows)
        data = self._file.getvalue()
        if is_member := len(data) >= _LEAST_MEMBER_BYTES and compression.is_compressed(self.path):
            data = compression.compressed(data, self.path)
        return PreparedRows(len(rows), data, (details, is_member))

    def write_prepared(self, prepared: PreparedRows) -> None:
        details, is_member = prepared.details

        def text() -> bytes:
            file = io.BytesIO(prepared.data)
            return (compression.wrap(file, self.path, "rb") if is_member else file).read()

        if self.admit(details, text):
            (self._file.append_member if is_member else self._write_bytes)(prepared.data)

    def write_utf8(self, data: Any) -> None:
        """Whole lines, in any buffer."""
        if self._is_utf8:
            self._write_bytes(memoryview(data))
        else:
            self._write_text(bytes(data).decode())

    def write_lines(self, lines: list[str]) -> None:
        self._write_text("\n".join([*lines, ""]))

    def _write_text(self, text: str) -> None:
        try:
            data = self._encoder.encode(text)
        except UnicodeEncodeError as error:
            text = error.object[max(0, error.start - 20) : error.end + 20]
            raise Unfit(f"{text!r} cannot be written as {self.encoding}; see the `encoding` option") from None
        self._write_bytes(data)

    def _write_bytes(self, data: Any) -> None:
        self._file.write(data)
        self.written += len(data)
        if self.output.is_direct:  # A terminal or a pipe shows lines as they come.
            self._file.flush()
