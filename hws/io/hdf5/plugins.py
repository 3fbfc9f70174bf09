"""Loads the plugins that a dataset's compression needs, or says which one is missing."""

from __future__ import annotations

import importlib

import h5py

from hws.io.columns.records import Unfit

_BLOSC = 32001
_COMPRESSIONS = {
    4: "SZIP",
    305: "LZO",
    307: "bzip2",
    _BLOSC: "Blosc",
    32004: "LZ4",
    32008: "Bitshuffle",
    32013: "ZFP",
    32015: "Zstandard",
    32026: "Blosc2",
}


def check_compression(dataset: h5py.Dataset) -> None:
    creation = dataset.id.get_create_plist()
    for number in range(creation.get_nfilters()):
        code, _, settings, own_name = creation.get_filter(number)
        problem = _filter_problem(code, settings)
        if problem and _is_applied(number, dataset):
            name = _COMPRESSIONS.get(code) or own_name.decode(errors="replace") or "an unknown method"
            raise Unfit(f'"{dataset.name}" is compressed with {name} (HDF5 filter {code}), {problem}')


def _filter_problem(code: int, settings: tuple[int, ...]) -> str | None:
    if not h5py.h5z.filter_avail(code):
        try:
            importlib.import_module("hdf5plugin")  # It registers its filters.
        except ImportError:
            return "which h5py lacks; `pip install hdf5plugin`, or set HDF5_PLUGIN_PATH to a folder with its plugin"
    if not h5py.h5z.filter_avail(code):
        return "which h5py and hdf5plugin lack; set HDF5_PLUGIN_PATH to a folder with its plugin, or save it with gzip"
    if code == _BLOSC and len(settings) < 4:  # The plugin would crash.
        return "but lacks the filter's settings; save it again with hdf5plugin installed"
    return None


def _is_applied(number: int, dataset: h5py.Dataset) -> bool:
    """A writer that lacked an optional filter has skipped it, and so has one whose chunk it did not shrink."""
    masks: set[int] = set()
    dataset.id.chunk_iter(lambda chunk: masks.add(chunk.filter_mask))
    return any(not mask & (1 << number) for mask in masks)
