"""The reader that turns a file of any format into `Block`s of points."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hws.errors import InputError, suggest
from hws.filters.knn import columns as table
from hws.filters.knn.records import Block
from hws.io import formats, options
from hws.io.files import sources
from hws.io.reading.reader import FileReader, Position
from hws.io.reading.shares import Piece
from hws.parts import Deliverer

_ROW = "_hws_row"
_FORMATS = [name for name in formats.WRITERS if name != "lines"]


class _Plan(NamedTuple):
    format: str
    options: dict[str, Any]
    of_reader: Any


class Points(Deliverer):
    """Reads samples or, if `labeled`, training points. Unknown options go to the format's own reader.

    `label` and `columns` name the label and the coordinates where the usual names do not.
    """

    endless = False
    resume = "attributes"

    def __init__(
        self,
        path: str | Sequence[str],
        labeled: bool = False,
        label: str | None = None,
        columns: Sequence[str] | None = None,
        format: str | None = None,
        **reader_options: Any,
    ) -> None:
        self.path, self.labeled, self.label, self.columns = path, labeled, label, columns
        self.format, self.reader_options = format, reader_options
        self.source = ", ".join(str(sources.Source(entry, 0)) for entry in sources.entries(path))
        self.position = Position()
        options.expect(self, bool, "true or false", "labeled")
        options.expect(self, str, "a column's name", "label")
        options.expect_names(self, "columns")
        if format is not None and format not in _FORMATS:
            raise ValueError(f'unknown format "{format}"; {suggest(format, _FORMATS)}')

    def plan(self) -> _Plan:
        name = self.format or formats.format_of(self.path, self.reader_options.get("storage"))
        name = "csv" if name == "lines" else name
        failures = []
        for extra in self._places_in_hdf5() if name == "hdf5" else [{}]:
            try:
                return _Plan(name, extra, self._reader(name, extra).plan())
            except InputError as error:
                failures.append(error)
        raise failures[0]

    def files(self) -> list[str]:
        return self._planned_reader().files()

    def stamps(self) -> dict[str, str]:
        return self._planned_reader().stamps()

    def progress(self) -> tuple[float, float] | None:
        reader = self._planned_reader()
        reader.position = self.position
        return reader.progress()

    def generate(self) -> Iterator[Block]:
        reader = self._planned_reader()
        reader.position = self.position
        # An instance whose share is empty must still learn how the file is split.
        yield Block(self.source, self.instances, np.empty(0, np.int64), np.empty((0, 0)))
        for item in reader.generate():
            found = table.columns_of(item.data)
            rows = np.array(found.pop(_ROW))
            try:
                content = table.interpret(found, self.labeled, self.label, self.columns)
            except table.BadColumns as error:
                raise InputError(f"{self.source}: {error}") from None
            except table.BadValue as error:
                raise InputError(f"{_place(reader, int(rows[error.at]))}: {error.problem}") from None
            self.position = reader.position
            yield Block(self.source, self.instances, rows, *content)

    def _places_in_hdf5(self) -> list[dict[str, Any]]:
        """The datasets to try, since a file may hold others, of other lengths. The last try is all of them."""
        if self.reader_options.keys() & {"dataset", "datasets"}:
            return [{}]
        points = list(self.columns or ["points"])
        labels = [self.label] if self.label else table.LABEL_NAMES
        tries = [[*points, label] for label in labels] if self.labeled else [points]
        return [*({"datasets": names} for names in tries), {}]

    def _planned_reader(self) -> FileReader:
        self.planned = self.planned or self.plan()
        reader = self._reader(self.planned.format, self.planned.options)
        reader.planned = self.planned.of_reader
        return reader

    def _reader(self, name: str, extra: dict[str, Any]) -> FileReader:
        reader = formats.reader_class(name)(self.path, batches=True, index=_ROW, **extra, **self.reader_options)
        reader.instance, reader.instances, reader.takes_records = self.instance, self.instances, False
        reader.is_one_of_several = self.is_one_of_several
        return reader


def _place(reader: FileReader, row: int) -> str:
    """The file that holds a row of the whole input, and the row's number there."""
    *earlier, source = (source for source in reader.planned.sources if source.size != 0)
    for candidate in earlier:
        count = reader.count(Piece(candidate))
        if row < count:
            source = candidate
            break
        row -= count
    return f"{source}: row {row} (counting from 0)"
