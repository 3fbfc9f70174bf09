"""NumPy's .npy files, read by slices and written as they grow, and .npz, which is a zip archive of them.

Nothing is ever unpickled.
"""

from __future__ import annotations

import io
import math
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.lib import format as npy_format

from hws.errors import InputError
from hws.io import options
from hws.io.columns import arrays
from hws.io.columns.records import Unfit
from hws.io.files import signatures
from hws.io.files.opening import Source, as_input_error
from hws.io.reading.array_reader import ArrayLayout, ArrayReader
from hws.io.writing.array_writer import PLAIN, ArrayWriter

_HEADER_BYTES = 1 << 20


class StoredArray:
    """The array of an open .npy file. `name` is for messages."""

    def __init__(self, file: Any, name: str, size: int | None) -> None:
        with as_input_error(name, "cannot be read as a .npy file"):
            if not (head := file.read(signatures.HEAD_BYTES)).startswith(npy_format.MAGIC_PREFIX):
                signatures.check_not_another_format(name, head, "a NumPy array")
            file.seek(0)
            major, _ = npy_format.read_magic(file)
            read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
            header = read(_as_version_2(file) if major == 3 else file, max_header_size=_HEADER_BYTES)
        self.file, self.start = file, file.tell()
        self.shape, self.by_columns, self.dtype = header[0] or (1,), *header[1:]
        if self.dtype.hasobject:
            raise InputError(f"{name}: it holds pickled objects, which could run code; save numbers or strings")
        if size != (needed := self.start + math.prod(self.shape) * self.dtype.itemsize):
            cause = "is truncated" if needed > (size or 0) else "holds more than one array"
            raise InputError(f"{name}: the file {cause}: it has {size} bytes, and its header says {needed}")

    def rows(self, rows: slice) -> np.ndarray:
        (length, *row_shape), count = self.shape, rows.stop - rows.start
        width = math.prod(row_shape)
        if not self.by_columns:
            return self._items(rows.start * width, count * width).reshape(count, *row_shape)
        if isinstance(self.file, zipfile.ZipExtFile) and row_shape:  # An archive seeks back by starting again.
            self.file.seek(0)
            self.file = io.BytesIO(self.file.read())
        columns = np.array([self._items(column * length + rows.start, count) for column in range(width)], self.dtype)
        return np.ascontiguousarray(columns.reshape(*row_shape[::-1], count).T)

    def _items(self, first: int, count: int) -> np.ndarray:
        data = np.empty(count * self.dtype.itemsize, np.uint8)
        self.file.seek(self.start + first * self.dtype.itemsize)
        if self.file.readinto(data) != len(data):
            raise EOFError("the file became shorter while it was read")
        return data.view(self.dtype)


class NpyReader(ArrayReader):
    """Reads the rows of .npy files, as NumPy batches."""

    @contextmanager
    def stored_arrays(self, source: Source) -> Iterator[dict[str, StoredArray]]:
        with source.open() as file, as_input_error(source):
            yield {"values": StoredArray(file, str(source), source.size)}

    def describe(self, files: list[Source]) -> ArrayLayout:
        return ArrayLayout.of(map(self._inspect, files))

    def _inspect(self, source: Source) -> tuple[Source, int, np.dtype]:
        with self.stored_arrays(source) as stored:
            lengths = {name: array.shape[0] for name, array in stored.items()}
        if len(set(lengths.values())) > 1:
            raise InputError(f"{source}: its arrays differ in length, {lengths}; choose with `dataset` or `datasets`")
        types = {name: arrays.row_type(it.dtype.newbyteorder("="), it.shape[1:]) for name, it in stored.items()}
        return source, min(lengths.values()), arrays.record_type(types)

    def slices(self, source: Source, ranges: list[slice]) -> Iterator[arrays.Columns]:
        with self.stored_arrays(source) as stored:
            for rows in ranges:
                yield {name: array.rows(rows) for name, array in stored.items()}


def _as_version_2(file: Any) -> io.BytesIO:
    """NumPy has no public reader for version 3, which differs only in that its header is UTF-8, not Latin-1."""
    size = int.from_bytes(file.read(4), "little")
    header = file.read(min(size, _HEADER_BYTES)).decode().encode("latin-1", "backslashreplace")
    return io.BytesIO(len(header).to_bytes(4, "little") + header)


class NpyWriter(ArrayWriter):
    """Rows with columns make a structured array, unless `index` leaves only one."""

    progress_names: ClassVar[Sequence[str]] = ("_row", "_count")

    def open(self) -> None:
        self._file = self.output.open_anew()
        self._row: np.dtype | None = None
        self._count = 0

    def as_array(self, rows: Any) -> np.ndarray:
        array = super().as_array(rows)
        names = array.dtype.names or ()
        return array[names[0]] if len(names) == 1 and self.index is not None else array

    def append(self, rows: np.ndarray) -> None:
        rows = _with_fixed_text(rows)
        own = np.dtype((rows.dtype, rows.shape[1:]))
        if self._row is None:
            self._row = own
            self._file.write(_header(own, 0))
        elif (common := arrays.common_type(self._row, own)) != self._row:
            self._rewrite(self._row, common)
        self._file.write(arrays.cast(rows, self._row.base).tobytes())
        self._count += len(rows)

    def change_types(self, types: dict[str, np.dtype]) -> None:
        assert self._row is not None
        old = {name: self._row[name] for name in self._row.names} if self._row.names else {PLAIN: self._row}
        new = {name: np.dtype((types.get(name, dtype.base), dtype.shape)) for name, dtype in old.items()}
        self._rewrite(self._row, arrays.record_type(new) if self._row.names else new[PLAIN])

    def close(self) -> None:
        super().close()
        assert self._row is not None
        self._file.seek(0)
        self._file.write(_header(self._row, self._count))
        self._file.close()

    def _rewrite(self, old: np.dtype, new: np.dtype) -> None:
        self._file.close()
        with open(self.output.seekable_path(), "rb") as earlier:
            earlier.seek(len(_header(old, 0)))
            self._file, self._row = self.output.open_anew(), new
            self._file.write(_header(new, 0))
            while data := earlier.read(old.itemsize * (1 + self.held_bytes // max(1, new.itemsize))):
                self._file.write(arrays.cast(np.frombuffer(data, old.base), new.base).tobytes())


def _with_fixed_text(rows: np.ndarray) -> np.ndarray:
    if rows.dtype.names:
        if "" in rows.dtype.names and rows.dtype[""].shape:
            raise Unfit("NumPy takes a column of arrays that has no name for padding; give it a name")
        return arrays.with_fields(rows, _with_fixed_text)
    if arrays.ragged_item(rows.dtype) is not None:
        raise Unfit("arrays that differ in length do not fit in one array; write HDF5, Parquet or JSON Lines")
    if rows.dtype.kind == "O" and any(text.endswith("\0") for text in rows.flat):
        raise Unfit("a string that ends in NUL would lose it")
    return rows.astype(str) if rows.dtype.kind == "O" else rows


def _header(row: np.dtype, count: int) -> bytes:
    """NumPy pads a header so that the row count can grow in place."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That old versions of NumPy cannot read every field name.
        np.save(buffer, np.empty((0, *row.shape), row.base), allow_pickle=False)
    before, key, after = buffer.getvalue().rpartition(b"'shape': (")
    return before + key + (str(count).encode() + after[1:]).rstrip().ljust(len(after) - 1) + b"\n"


@dataclass(eq=False, kw_only=True)
class NpzReader(NpyReader):
    """Reads the arrays of .npz files as columns. `dataset` and `datasets` are as for HDF5."""

    dataset: str | None = None
    datasets: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        options.expect(self, str, "an array's name", "dataset")
        options.expect_names(self, "datasets")
        if self.dataset and self.datasets:
            raise ValueError("give `dataset` or `datasets`, not both")

    def is_plain(self, dtype: np.dtype) -> bool:
        return not self.datasets and len(dtype.names or ()) == 1

    @contextmanager
    def stored_arrays(self, source: Source) -> Iterator[dict[str, StoredArray]]:
        with source.open() as file, as_input_error(source, "cannot be read as .npz"), ExitStack() as opened:
            archive = opened.enter_context(zipfile.ZipFile(file))
            found = {it.filename[:-4]: it for it in archive.infolist() if it.filename.endswith(".npy")}
            if not found:
                raise InputError(f"{source}: the archive holds no arrays")
            stored = {}
            for name in [self.dataset] if self.dataset else self.datasets or found:
                entry = found[options.match(name, list(found), source, "array")]
                member = opened.enter_context(archive.open(entry))
                stored[name] = StoredArray(member, f"{source}: {entry.filename}", entry.file_size)
            yield stored


class NpzWriter(NpyWriter):
    """An array for each column, or the one array `data`. They are one .npy file until their length is known."""

    progress_names = ()

    def close(self) -> None:
        super().close()
        columns = arrays.fields(np.load(self.output.seekable_path(), mmap_mode="r"), "data")
        with zipfile.ZipFile(self.output.open_anew(), "w") as archive:
            for name, column in columns.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    npy_format.write_array(member, column, allow_pickle=False)
