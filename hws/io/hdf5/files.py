"""Opens an HDF5 file and the files that it refers to, and makes sure that a dataset's data is all there.

HDF5 itself reads a missing source of a virtual dataset as fill values, and a short raw file as zeros.
"""

from __future__ import annotations

import importlib
import itertools
import os
import re
import resource
from contextlib import ExitStack, suppress
from typing import Any

import h5py

from hws.io.columns.records import Unfit
from hws.io.files import signatures
from hws.io.files.opening import Source
from hws.io.hdf5.values import differing_attribute

#: HDF5's cache for each dataset. Chunks that it cannot keep for long enough are read whole: see chunks.py.
_CHUNK_CACHE_BYTES = 8 << 20
#: HDF5's own limit on a chain of links, which also ends circles.
_MOST_LINKS = 16
_SPARE_DESCRIPTORS = 128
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


def open_file(target: Any) -> h5py.File:
    """Takes no lock.

    Within a process, HDF5 refuses to open a file with locks and without at once, unless the drivers differ.
    With a driver other than the default, a filter can still open the file in the ordinary way.
    """
    driver = "stdio" if isinstance(target, str) else None
    return h5py.File(target, "r", driver=driver, locking=False, rdcc_nbytes=_CHUNK_CACHE_BYTES)


class Hdf5Input(ExitStack):
    """Raises `Unfit` for what is wrong in the file."""

    def __init__(self, source: Source, raw: bool) -> None:
        super().__init__()
        self.source, self._raw = source, raw
        #: For the datasets that were checked: the other files that they need, and the shapes of their chunks.
        self.linked: set[str] = set()
        self.chunk_shapes: dict[h5py.Dataset, tuple[int, ...] | None] = {}
        try:
            self.root = self.enter_context(open_file(source.local_path or self.enter_context(source.open())))
        except OSError:
            with self, source.open() as file:
                signatures.check_not_another_format(str(source), file.read(signatures.HEAD_BYTES), "HDF5")
                open_file(file).close()  # It fails too, and says why, which the stdio driver forgets.
            raise

    def get(self, path: str | bytes) -> Any:
        """The group or dataset, or None if nothing has that name. A link that leads nowhere is an error."""
        return self._follow(self.root, path, self, _MOST_LINKS)

    def check(self, dataset: h5py.Dataset, depth: int = _MOST_LINKS) -> tuple[int, ...] | None:
        """Returns the shape of the chunks that hold the data, if any do."""
        _check_compression(dataset)
        self._check_raw_files(dataset)
        if not dataset.is_virtual:
            return dataset.chunks
        if not depth:
            raise Unfit(f'the virtual dataset "{dataset.name}" is a source of itself')
        shapes = self._check_sources(dataset, depth - 1)
        _allow_open_files(len(self.linked), dataset)
        fitting = [(1,) * (dataset.ndim - len(shape)) + shape for shape in shapes if len(shape) <= dataset.ndim]
        return max(fitting, default=None)

    def _follow(self, group: Any, path: str | bytes, opened: ExitStack, depth: int) -> Any:
        path = path.encode(errors="surrogateescape") if isinstance(path, str) else path
        item = group.file if path.startswith(b"/") else group
        for name in path.split(b"/"):
            if name in (b"", b"."):
                continue
            if not isinstance(item, h5py.Group) or not item.id.links.exists(name):
                return None
            is_hard = item.id.links.get_info(name).type == h5py.h5l.TYPE_HARD
            item = self._child(item, name) if is_hard else self._target(item, name, opened, depth)
        return item

    def _child(self, group: h5py.Group, name: bytes) -> Any:
        item = group[name]
        if isinstance(item, h5py.Dataset) and item.is_virtual and self.source.local_path:
            item.id.close()
            access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
            access.set_virtual_prefix(os.fsencode(self._real_folder()))
            return h5py.Dataset(h5py.h5d.open(group.id, name, access), readonly=True)
        return item

    def _real_folder(self) -> str:
        """Only the default driver looks for sources beside the target of a symlink of its own accord."""
        return os.path.dirname(os.path.realpath(self.source.local_path or ""))

    def _target(self, group: h5py.Group, name: bytes, opened: ExitStack, depth: int) -> Any:
        link, target = f'the link "{os.fsdecode(name)}"', group.id.links.get_val(name)
        if not depth:
            raise Unfit(f"{link} leads in a circle")
        file_name, path = target if isinstance(target, tuple) else (b"", target)
        if file_name:
            found = self._find(os.fsdecode(file_name), group.file, link, "HDF5_EXT_PREFIX")
            group = self._open_linked(found, os.fsdecode(file_name), link, opened)
        item = self._follow(group, path, opened, depth - 1)
        if item is None:
            place = os.fsdecode(file_name) or "the file"
            raise Unfit(f'{link} leads to "{os.fsdecode(path)}", which {place} does not have')
        return item

    def _find(self, name: str, parent: h5py.File, referrer: str, variable: str) -> str | None:
        """Looks where HDF5 does, in its order."""
        if not self.source.local_path:
            raise Unfit(f"{referrer} needs the file {name}, which cannot be reached from a URL; download them both")
        if self.source.copy and parent == self.root:  # HDF5 would take any file of that name in the working folder.
            return name if os.path.isabs(name) and os.path.isfile(name) else None
        beside = os.path.dirname(os.path.abspath(parent.filename))
        prefixes = [prefix.replace("${ORIGIN}", beside) for prefix in os.environ.get(variable, "").split(":") if prefix]
        if variable == "HDF5_EXT_PREFIX":
            folders = [*prefixes, beside, "", os.path.dirname(os.path.realpath(parent.filename))]
        else:
            folders = [*(prefixes or [self._real_folder()]), beside, ""]
        if os.path.isabs(name):
            places = [name, *(os.path.join(folder, os.path.basename(name)) for folder in folders)]
        else:
            places = [os.path.join(folder, name) for folder in folders]
        return next(filter(os.path.isfile, places), None)

    def _open_linked(self, path: str | None, name: str, referrer: str, opened: ExitStack) -> h5py.File:
        if path is None:
            remedy = "have both in one folder, unpacked" if self.source.copy else "put it beside this file"
            raise Unfit(f"{referrer} needs the file {name}, which is missing; {remedy}")
        self.linked.add(os.path.abspath(path))
        try:
            return opened.enter_context(open_file(path))
        except OSError as error:
            raise Unfit(f"{referrer} needs the file {path}, which cannot be read as HDF5: {error}") from None

    def _check_sources(self, dataset: h5py.Dataset, depth: int) -> set[tuple[int, ...]]:
        referrer, shapes = f'the virtual dataset "{dataset.name}"', set()
        for (file_pattern, path_pattern), needed in _source_extents(dataset).items():
            # Names with "%b" stand for a numbered series, which ends where a member is missing.
            is_series = "%b" in (file_pattern + path_pattern).replace("%%", "")
            for number in itertools.count() if is_series else [0]:
                name, path = _numbered(file_pattern, number), _numbered(path_pattern, number)
                with ExitStack() as opened:
                    file = dataset.file
                    if name != ".":
                        found = self._find(name, file, referrer, "HDF5_VDS_PREFIX")
                        if number and not found:
                            break
                        file = self._open_linked(found, name, referrer, opened)
                    part = self._follow(file, path, opened, _MOST_LINKS)
                    if number and part is None:
                        break
                    need = f'{referrer} needs "{path}" of {"this file" if name == "." else name}'
                    _check_source(part, needed, need)
                    if not self._raw and (attribute := differing_attribute(part, dataset)):
                        raise Unfit(
                            f"{need}, whose {attribute} it does not share; "
                            "give it that attribute too, read the source files themselves, or set raw = true"
                        )
                    shapes.add(self.check(part, depth))
        return {shape for shape in shapes if shape}

    def _check_raw_files(self, dataset: h5py.Dataset) -> None:
        left = dataset.size * dataset.id.get_type().get_size() if dataset.external else 0
        for name, offset, size in dataset.external or ():
            if not left:
                break
            path = os.path.join(os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()), name)
            needed = offset + min(size, left)
            if not os.path.isfile(path) or os.path.getsize(path) < needed:
                raise Unfit(
                    f'"{dataset.name}" needs {needed} bytes in {os.path.abspath(path)}, which is missing or short'
                )
            self.linked.add(os.path.abspath(path))
            left -= min(size, left)


def _source_extents(dataset: h5py.Dataset) -> dict[tuple[str, str], tuple[int, ...]]:
    """For each source's file and path, the least shape that it must have, if the mapping says."""
    creation = dataset.id.get_create_plist()
    extents: dict[tuple[str, str], tuple[int, ...]] = {}
    for number in range(creation.get_virtual_count()):
        key = creation.get_virtual_filename(number), creation.get_virtual_dsetname(number)
        extents.setdefault(key, ())
        with suppress(ValueError, RuntimeError):  # A selection may be empty, or have no end.
            selection = creation.get_virtual_srcspace(number)
            if selection.get_select_type() == h5py.h5s.SEL_HYPERSLABS and _is_bounded(selection):
                shape = [last + 1 for last in selection.get_select_bounds()[1]]
                extents[key] = tuple(map(max, shape, extents[key] or shape))
    return extents


def _is_bounded(selection: Any) -> bool:
    if not selection.is_regular_hyperslab():
        return True
    _, _, counts, blocks = selection.get_regular_hyperslab()
    return h5py.h5s.UNLIMITED not in (*counts, *blocks)


def _numbered(pattern: str, number: int) -> str:
    return re.sub("%[b%]", lambda found: str(number) if found[0] == "%b" else "%", pattern)


def _check_source(part: Any, needed: tuple[int, ...], need: str) -> None:
    if not isinstance(part, h5py.Dataset):
        raise Unfit(f"{need}, which has no such dataset")
    if any(has < wanted for has, wanted in zip(part.shape or (), needed, strict=False)):
        raise Unfit(f"{need} to have the shape {needed}, but it has only {part.shape}")


def _allow_open_files(count: int, dataset: h5py.Dataset) -> None:
    """HDF5 keeps every source open, and takes one that it cannot open for missing."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count + len(os.listdir("/dev/fd")) + _SPARE_DESCRIPTORS
    if not count or soft == resource.RLIM_INFINITY or wanted <= soft:
        return
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    except (ValueError, OSError):
        raise Unfit(
            f'the virtual dataset "{dataset.name}" needs {count} files open at once; '
            f"raise `ulimit -n` to {wanted}, or read the source files themselves"
        ) from None


def _check_compression(dataset: h5py.Dataset) -> None:
    """Loads the plugins that it needs, or says which one is missing."""
    creation = dataset.id.get_create_plist()
    for number in range(creation.get_nfilters()):
        code, _, settings, own_name = creation.get_filter(number)
        problem = _filter_problem(code, settings)
        # A writer that lacked an optional filter has skipped it, and so has one whose chunk it did not shrink.
        if problem and dataset.id.chunk_iter(lambda chunk, bit=1 << number: not chunk.filter_mask & bit or None):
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
