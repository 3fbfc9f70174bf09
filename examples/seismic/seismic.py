"""Stacked cross-correlation of waveforms. One window of all stations must fit in memory, and the rest may spill."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import h5py
import numpy as np

import hws

Pair = tuple[str, str]


class Trace(NamedTuple):
    """One station's samples in the window that begins at `start`, in which no station has more than `longest`."""

    start: int
    station: str
    longest: int
    samples: np.ndarray


class Spectrum(NamedTuple):
    start: int
    station: str
    length: int
    values: np.ndarray


class Windows(hws.Deliverer):
    """Yields the traces of this instance's windows of time. The last ones may be short."""

    endless = False
    resume = "attributes"
    windows_done = 0

    def __init__(self, path: str, window: int) -> None:
        if window < 2:
            raise ValueError(f"window must be 2 samples or more, not {window}")
        self.path = path
        self.window = window

    def plan(self) -> dict[str, int]:
        """Each station's number of samples."""
        if not h5py.is_hdf5(self.path):
            raise hws.InputError(f"{self.path}: there is no such file, or it is not HDF5")
        with self._open() as file:
            for station, samples in file.items():
                if not isinstance(samples, h5py.Dataset) or samples.ndim != 1 or samples.dtype.kind not in "iuf":
                    raise hws.InputError(f'{self.path}: "{station}" is not a 1-D dataset of numbers')
            return {station: len(file[station]) for station in sorted(file)}

    def files(self) -> list[str]:
        return [self.path]

    def generate(self) -> Iterator[hws.Records]:
        starts = range(0, max(self.planned.values(), default=0), self.window)
        with self._open() as file:
            for start in starts[self.instance :: self.instances][self.windows_done :]:
                self.windows_done += 1
                found = {name: self._read(file, name, start) for name, end in self.planned.items() if start < end}
                longest = max(map(len, found.values()))
                yield hws.Records([Trace(start, name, longest, samples) for name, samples in found.items()])

    def _open(self) -> h5py.File:
        """With no lock, and not with the default driver, so that a filter can still open the file as usual."""
        return h5py.File(self.path, driver="stdio", locking=False)

    def _read(self, file: h5py.File, station: str, start: int) -> np.ndarray:
        samples = file[station][start : start + self.window]
        gaps = [
            value for name in ("_FillValue", "missing_value") for value in np.ravel(file[station].attrs.get(name, []))
        ]
        if len(bad := np.flatnonzero(~np.isfinite(samples) | np.isin(samples, gaps))):
            raise hws.InputError(f'{self.path}: sample {start + bad[0]} of "{station}" is {samples[bad[0]]}, a gap')
        return samples


def spectrum(trace: Trace, max_lag: int) -> Spectrum | None:
    """A flat trace has no correlation coefficient, so it is left out of its window."""
    if max_lag < 0:
        raise ValueError(f"max_lag must be 0 or more, not {max_lag}")
    if trace.samples.min() == trace.samples.max():
        return None
    centred = trace.samples.astype(np.float64) - trace.samples.mean(dtype=np.float64)
    # Padding keeps the largest lags from wrapping round.
    values = np.fft.rfft(centred / np.linalg.norm(centred), 1 << (trace.longest + max_lag).bit_length())
    return Spectrum(trace.start, trace.station, len(centred), values)


def all_pairs(window: list[Spectrum], max_lag: int) -> Iterator[tuple[Pair, np.ndarray]]:
    """For each pair: its coefficients and then a 1, all weighted by its length. At a positive lag, b is behind a."""
    for a, b in combinations(window, 2):
        coefficients = np.fft.irfft(a.values.conj() * b.values)[np.arange(-max_lag, max_lag + 1)]
        yield (a.station, b.station), min(a.length, b.length) * np.append(coefficients, 1)


def mean(stack: tuple[Pair, np.ndarray]) -> dict[str, object]:
    pair, total = stack
    return {"pair": pair, "correlation": total[:-1] / total[-1]}
