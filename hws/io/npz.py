"""NumPy's .npz files: zip archives of .npy files, whose arrays are the columns."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.lib import format as npy_format

from hws.errors import InputError
from hws.io import npy, options
from hws.io.columns import arrays
from hws.io.files.opening import Source, as_input_error


@dataclass(eq=False, kw_only=True)
class NpzReader(npy.NpyReader):
    """Reads the arrays of .npz files as columns. `dataset` and `datasets` are as for HDF5."""

    dataset: str | None = None
    datasets: Sequence[str] | None = None

    def check_options(self) -> None:
        super().check_options()
        options.expect(self, str, "an array's name", "dataset")
        options.expect_names(self, "datasets")
        if self.dataset and self.datasets:
            raise ValueError("give `dataset` or `datasets`, not both")

    def is_plain(self, dtype: np.dtype) -> bool:
        return not self.datasets and len(dtype.names or ()) == 1

    @contextmanager
    def stored_arrays(self, source: Source) -> Iterator[dict[str, npy.StoredArray]]:
        with source.open() as file, as_input_error(source, "cannot be read as .npz"), ExitStack() as opened:
            archive = opened.enter_context(zipfile.ZipFile(file))
            found = {it.filename[:-4]: it for it in archive.infolist() if it.filename.endswith(".npy")}
            if not found:
                raise InputError(f"{source}: the archive holds no arrays")
            stored: dict[str, npy.StoredArray] = {}
            for name in [self.dataset] if self.dataset else self.datasets or found:
                entry = found[options.match(name, list(found), source, "array")]
                member = opened.enter_context(archive.open(entry))
                stored[name] = _Member(member, f"{source}: {entry.filename}", entry.file_size)
            yield stored


class _Member(npy.StoredArray):
    def rows(self, rows: slice) -> np.ndarray:
        # An array in Fortran's order is read out of order, and an archive seeks back by starting again.
        if self.by_columns and len(self.shape) > 1 and not isinstance(self.file, io.BytesIO):
            self.file.seek(0)
            self.file = io.BytesIO(self.file.read())
        return super().rows(rows)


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
