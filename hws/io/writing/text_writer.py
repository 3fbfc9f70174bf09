"""What the writers of text formats share: whole lines, in the chosen encoding."""

from __future__ import annotations

import codecs
from dataclasses import dataclass
from typing import Any

from hws.io import options
from hws.io.columns.records import Unfit
from hws.io.writing.writer import FileWriter


@dataclass(eq=False, kw_only=True)
class TextWriter(FileWriter):
    encoding: str = "utf-8"

    is_text = True

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect_encoding(self.encoding)

    def open(self) -> None:
        self._file = self.output.open()
        self._encoder = codecs.getincrementalencoder(self.encoding)()

    def format_state(self) -> Any:
        return self._encoder.getstate()

    def restore_format_state(self, state: Any) -> None:
        self._encoder.setstate(state)

    def write_lines(self, lines: list[str]) -> None:
        try:
            data = self._encoder.encode("\n".join([*lines, ""]))
        except UnicodeEncodeError as error:
            text = error.object[max(0, error.start - 20) : error.end + 20]
            raise Unfit(f"{text!r} cannot be written as {self.encoding}; see the `encoding` option") from None
        self._file.write(data)
        self.written += len(data)
        if self.output.is_direct:  # A terminal or a pipe shows lines as they come.
            self._file.flush()
