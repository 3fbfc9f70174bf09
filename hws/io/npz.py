"""NumPy's .npz files: zip archives of .npy files, whose arrays are the columns."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from hws.errors import InputError
from hws.io import npy, options
from hws.io.columns import arrays
from hws.io.files.opening import Source, as_input_error


@dataclass(frozen=True)
class _Member:
    """One array of an archive, which stands in for the `Source` of a .npy file."""

    archive: zipfile.ZipFile
    entry: zipfile.ZipInfo
    source: Source

    def __str__(self) -> str:
        return f"{self.source}: {self.entry.filename}"

    @property
    def size(self) -> int:
        return self.entry.file_size

    def header(self) -> npy.Header:
        with self.archive.open(self.entry) as file:
            return npy.read_header(file, self)  # type: ignore[arg-type]

    @contextmanager
    def open(self) -> Iterator[Any]:
        with self.archive.open(self.entry) as file:
            # An array in Fortran's order is read out of order, and an archive seeks back by starting again.
            header = self.header()
            yield io.BytesIO(file.read()) if header.by_columns and len(header.shape) > 1 else file


@dataclass(eq=False, kw_only=True)
class NpzReader(npy.NpyReader):
    """`dataset` and `datasets` are as for HDF5."""

    dataset: str | None = None
    datasets: Sequence[str] | None = None

    def check_options(self) -> None:
        super().check_options()
        options.expect(self, str, "an array's name", "dataset")
        options.expect_names(self, "datasets")
        if self.dataset and self.datasets:
            raise ValueError("give `dataset` or `datasets`, not both")

    def is_plain(self) -> bool:
        layout = self.layout or self.planned.layout
        return not self.datasets and len(layout.dtype.names) == 1

    def inspect(self, source: Source) -> tuple[int, np.dtype]:
        with self._members(source) as members:
            headers = {name: member.header() for name, member in members.items()}
        lengths = {name: header.shape[0] for name, header in headers.items()}
        if len(set(lengths.values())) > 1:
            raise InputError(f"{source}: its arrays differ in length, {lengths}; choose with `dataset` or `datasets`")
        fields = [(name, it.dtype.newbyteorder("="), it.shape[1:]) for name, it in headers.items()]
        return min(lengths.values()), np.dtype(fields)

    def slices(self, source: Source, ranges: list[slice]) -> Iterator[arrays.Columns]:
        with self._members(source) as members:
            read = super().slices
            columns = [read(member, ranges) for member in members.values()]  # type: ignore[arg-type]
            for parts in zip(*columns, strict=True):
                yield {name: part["values"] for name, part in zip(members, parts, strict=True)}

    @contextmanager
    def _members(self, source: Source) -> Iterator[dict[str, _Member]]:
        with source.open() as file, as_input_error(source, "cannot be read as .npz"), zipfile.ZipFile(file) as archive:
            found = {it.filename[:-4]: it for it in archive.infolist() if it.filename.endswith(".npy")}
            if not found:
                raise InputError(f"{source}: the archive holds no arrays")
            wanted = [self.dataset] if self.dataset else self.datasets or list(found)
            spelt = {name: options.match(name, list(found), source, "array") for name in wanted}
            yield {name: _Member(archive, found[spelt[name]], source) for name in wanted}


class NpzWriter(npy.NpyWriter):
    """An array for each column, or the one array `data`. They are one .npy file until their length is known."""

    progress_names = ()

    def close(self) -> None:
        super().close()
        columns = arrays.fields(np.load(self.output.seekable_path(), mmap_mode="r"), "data")
        with zipfile.ZipFile(self.output.open_anew(), "w") as archive:
            for name, column in columns.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    npy_format.write_array(member, column, allow_pickle=False)
