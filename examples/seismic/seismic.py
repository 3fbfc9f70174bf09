"""Stacked cross-correlation of waveforms. Memory depends on the window and the stations, not on duration."""

from collections.abc import Iterator
from itertools import combinations

import h5py
import numpy as np

import hws

Pair = tuple[str, str]


class Windows(hws.Deliverer):
    """Yields `{station: samples}` for this instance's windows of time. The last ones may be short."""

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

    def generate(self) -> Iterator[dict[str, np.ndarray]]:
        starts = range(0, max(self.planned.values(), default=0), self.window)
        with self._open() as file:
            for start in starts[self.instance :: self.instances][self.windows_done :]:
                self.windows_done += 1
                yield {name: self._read(file, name, start) for name, end in self.planned.items() if start < end}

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


class Correlate(hws.Filter):
    """Sends `((a, b), coefficients, samples)` for lags up to ±max_lag. At a positive lag, b is behind a."""

    def __init__(self, max_lag: int) -> None:
        if max_lag < 0:
            raise ValueError(f"max_lag must be 0 or more, not {max_lag}")
        self.lags = np.arange(-max_lag, max_lag + 1)

    def process(self, port: str, window: dict[str, np.ndarray]) -> None:
        # Padding keeps the largest lags from wrapping round.
        size = 1 << int(max(map(len, window.values())) + self.lags[-1]).bit_length()
        # A flat trace has no correlation coefficient, so it is left out of this window.
        spectra = {name: spectrum(trace, size) for name, trace in window.items() if trace.min() < trace.max()}
        for a, b in combinations(spectra, 2):
            coefficients = np.fft.irfft(spectra[a].conj() * spectra[b], size)[self.lags]
            self.send(((a, b), coefficients, min(len(window[a]), len(window[b]))))


def spectrum(trace: np.ndarray, size: int) -> np.ndarray:
    centred = trace.astype(np.float64) - trace.mean(dtype=np.float64)
    return np.fft.rfft(centred / np.linalg.norm(centred), size)


class Stack(hws.Filter):
    """Averages each pair's windows, weighted by their length."""

    def start(self) -> None:
        self.stacks: dict[Pair, tuple[np.ndarray | float, int]] = {}

    def process(self, port: str, record: tuple[Pair, np.ndarray, int]) -> None:
        pair, coefficients, samples = record
        total, weight = self.stacks.get(pair, (0.0, 0))
        self.stacks[pair] = (total + samples * coefficients, weight + samples)

    def finish(self) -> None:
        for pair, (total, weight) in self.stacks.items():
            self.send({"pair": pair, "correlation": total / weight})
