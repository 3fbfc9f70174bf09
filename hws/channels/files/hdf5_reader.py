"""Reads HDF5 datasets by slices, without file locks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from hws.channels.files import arrays, options
from hws.channels.files.array_reader import ArrayReader
from hws.channels.files.sources import Source, reading
from hws.errors import InputError

#: Keeps a compressed chunk that is larger than a slice from being unpacked once for each slice.
_CHUNK_CACHE_BYTES = 64 << 20


@dataclass(eq=False, kw_only=True)
class Hdf5Reader(ArrayReader):
    """`dataset` gives plain arrays, and `datasets` structured ones. With neither, all top-level ones."""

    dataset: str | None = None
    datasets: Sequence[str] | None = None
    encoding: str = "utf-8"

    def check_options(self) -> None:
        super().check_options()
        options.expect(self, str, "a name; for several, use `datasets`", "dataset")
        options.expect_names(self, "datasets")
        options.expect_encoding(self.encoding)
        if self.dataset and self.datasets:
            raise ValueError("give `dataset` or `datasets`, not both")

    def needs_copy(self, source: Source) -> bool:
        return not source.seekable

    def is_plain(self) -> bool:
        dtype = self.layout.dtype
        return not self.datasets and len(dtype) == 1 and (not self.index or bool(dtype[0].names))

    def inspect(self, source: Source) -> tuple[int, np.dtype]:
        with self._opened(source) as datasets:
            lengths = {name: len(dataset) for name, dataset in datasets.items()}
            if len(set(lengths.values())) > 1:
                listed = ", ".join(f'"{name}" has {length}' for name, length in lengths.items())
                raise InputError(f"{source}: the datasets differ in their number of rows: {listed}")
            dtype = [(name, _native(dataset.dtype), dataset.shape[1:]) for name, dataset in datasets.items()]
            return max(lengths.values(), default=0), np.dtype([_flat_field(*field) for field in dtype])

    def slices(self, source: Source, ranges: list[slice]) -> Iterator[arrays.Columns]:
        with self._opened(source) as datasets:
            for rows in ranges:
                yield {name: self._decoded(dataset[rows], source) for name, dataset in datasets.items()}

    @contextmanager
    def _opened(self, source: Source) -> Iterator[dict[str, Any]]:
        import h5py

        with ExitStack() as stack, reading(source, "cannot be read as HDF5"):
            target = source.local_path or stack.enter_context(source.open())
            file = stack.enter_context(h5py.File(target, "r", locking=False, rdcc_nbytes=_CHUNK_CACHE_BYTES))
            wanted = self.datasets or ([self.dataset] if self.dataset else None)
            if wanted is None:
                wanted = [name for name in file if isinstance(file[name], h5py.Dataset) and file[name].shape]
                if not wanted and (deeper := _dataset_names(file)):
                    raise InputError(f'{source}: no array at the top level; name one, as in dataset = "{deeper[0]}"')
            found = {}
            for name in wanted:
                spelt = name if name in file else options.match(name, _dataset_names(file), source, "dataset")
                found[name] = file[spelt]
                if not isinstance(found[name], h5py.Dataset) or not found[name].shape:
                    raise InputError(f'{source}: "{name}" has no rows: it is a group or a single value')
            yield found

    def _decoded(self, array: np.ndarray, source: Source) -> np.ndarray:
        if array.dtype.names:
            return arrays.structured({name: self._decoded(array[name], source) for name in array.dtype.names})
        if not _is_text(array.dtype):
            return array
        try:
            texts = [value.decode(self.encoding) for value in array.ravel().tolist()]
        except UnicodeDecodeError as error:
            raise InputError(
                f"{source}: {error.object!r:.80} is not valid {self.encoding}; see the `encoding` option"
            ) from None
        return np.array(texts, object).reshape(array.shape)


def _dataset_names(file: Any) -> list[str]:
    names: list[str] = []
    file.visititems(lambda name, item: names.append(name) if getattr(item, "shape", None) else None)
    return names


def _is_text(dtype: np.dtype) -> bool:
    import h5py

    return h5py.check_string_dtype(dtype) is not None


def _flat_field(name: str, dtype: np.dtype, shape: tuple[int, ...]) -> tuple[str, np.dtype, tuple[int, ...]]:
    """A dataset's items may be arrays themselves."""
    return name, dtype.base, shape + dtype.shape


def _native(dtype: np.dtype) -> np.dtype:
    """Kernels need this machine's byte order, and text as str objects."""
    if dtype.names:
        return np.dtype([(name, _native(dtype[name])) for name in dtype.names])
    if dtype.shape:
        return np.dtype((_native(dtype.base), dtype.shape))
    return np.dtype(object) if _is_text(dtype) else np.dtype(dtype.str).newbyteorder("=")
