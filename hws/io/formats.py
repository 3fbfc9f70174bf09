"""The names of the file formats, and which one a path has. A format is imported only when it is asked for."""

from __future__ import annotations

import functools
import importlib.util
import os
import pkgutil
from collections.abc import Sequence
from typing import Any

from hws.errors import InputError
from hws.io.files import compression, signatures, sources, urls
from hws.io.grids import stores

#: For each format of files: its reader, its writer if it has one, and its extensions.
_FORMATS = {
    "lines": ("hws.io.lines:LineReader", "hws.io.lines:LineWriter", ".txt"),
    "csv": ("hws.io.csv.reader:CsvReader", "hws.io.csv.writer:CsvWriter", ".csv"),
    "tsv": ("hws.io.csv.reader:TsvReader", "hws.io.csv.writer:TsvWriter", ".tsv .tab"),
    "jsonl": ("hws.io.jsonl.reader:JsonlReader", "hws.io.jsonl.writer:JsonlWriter", ".jsonl .ndjson"),
    "json": ("hws.io.jsonl.reader:JsonArrayReader", "", ""),
    "parquet": ("hws.io.parquet.reader:ParquetReader", "hws.io.parquet.writer:ParquetWriter", ".parquet .pq"),
    "arrow": ("hws.io.ipc:IpcReader", "hws.io.ipc:IpcWriter", ".arrow .arrows .feather .ipc"),
    "hdf5": ("hws.io.hdf5.reader:Hdf5Reader", "hws.io.hdf5.writer:Hdf5Writer", ".h5 .hdf5 .hdf .he5"),
    "npy": ("hws.io.npy:NpyReader", "hws.io.npy:NpyWriter", ".npy"),
    "npz": ("hws.io.npy:NpzReader", "hws.io.npy:NpzWriter", ".npz"),
    "fastq": ("hws.io.sequences:FastqReader", "hws.io.sequences:FastqWriter", ".fastq .fq"),
    "fasta": ("hws.io.sequences:FastaReader", "hws.io.sequences:FastaWriter", ".fasta .fa .fna .faa .ffn .frn .fas"),
    "netcdf": ("hws.io.grids.netcdf:NetcdfReader", "hws.io.grids.netcdf:NetcdfWriter", ".nc .nc4 .netcdf"),
    "zarr": ("hws.io.grids.zarr:ZarrReader", "hws.io.grids.zarr:ZarrWriter", ".zarr"),
    "tiff": ("hws.io.grids.plain:TiffReader", "", ".tif .tiff"),
}
FORMATS = tuple(_FORMATS)
READERS = {name: reader for name, (reader, _, _) in _FORMATS.items()} | {
    "files": "hws.io.paths:PathReader",
    "follow": "hws.io.endless.follow:FollowReader",
    "watch": "hws.io.endless.watch:WatchReader",
    "stdin": "hws.io.endless.descriptors:StdinReader",
    "socket": "hws.io.endless.descriptors:SocketReader",
}
WRITERS = {name: writer for name, (_, writer, _) in _FORMATS.items() if writer}
_EXTENSIONS = {extension: name for name, (_, _, several) in _FORMATS.items() for extension in several.split()}

#: For the formats that need an extra: its name, and the modules of it that they import.
_EXTRAS = {
    "netcdf": ("xarray", ("xarray", "netCDF4")),
    "zarr": ("xarray", ("xarray", "zarr")),
    "tiff": ("tiff", ("xarray", "zarr", "tifffile")),
}
#: With `whole`, `tiles` or `overlap`, these formats give pieces of one array instead of rows.
_ARRAY_READERS = {"npy": "hws.io.grids.plain:NpyArrayReader", "hdf5": "hws.io.grids.plain:Hdf5ArrayReader"}
#: The options that only the HDF5 reader has. With one of them, a netCDF-4 file is read as the HDF5 that it is.
_HDF5_OPTIONS = {"dataset", "datasets", "raw"}


def reader_class(name: str) -> Any:
    if name not in READERS:
        return _installed("hws.readers")[name].load()
    check_installed(name)
    return pkgutil.resolve_name(READERS[name])


def check_installed(name: str) -> None:
    extra, modules = _EXTRAS.get(name, ("", ()))
    if missing := [module for module in modules if not importlib.util.find_spec(module)]:
        raise InputError(f'the format "{name}" needs {" and ".join(missing)}: pip install "hws[{extra}]"')


def with_follower(read: dict[str, Any]) -> dict[str, Any]:
    """Some options stand for another built-in reader: `follow = true` for "follow", of that format."""
    if not (isinstance(read["use"], str) and read["use"] in READERS):
        return read
    options = dict(read)
    if options["use"] == "netcdf" and options.keys() & _HDF5_OPTIONS:
        options["use"] = "hdf5"
    if options["use"] in _ARRAY_READERS and options.keys() & {"whole", "tiles", "overlap"}:
        if not importlib.util.find_spec("xarray"):
            raise InputError('`whole`, `tiles` and `overlap` need xarray: pip install "hws[xarray]"')
        return options | {"use": _ARRAY_READERS[options["use"]]}
    if not isinstance(follows := options.pop("follow", False), bool):
        raise InputError(f"`follow` must be true or false, not {follows!r}")
    return {"format": read["use"], **options, "use": "follow"} if follows and read["use"] != "follow" else options


def format_of(path: str | Sequence[str], storage: dict[str, Any] | None = None) -> str:
    """By extension, and "lines" if that says nothing. A folder or a glob has the format of its files."""
    examples = {found: name for entry in sources.entries(path) for found, name in _formats_in(entry, storage)}
    if len(examples) > 1:
        first, second, *_ = examples.values()
        raise InputError(f"{first} and {second} are of different formats; narrow the path, or name a format with `use`")
    return next(iter(examples), "lines")


def format_to_write(path: str | Sequence[str], storage: dict[str, Any] | None = None) -> str:
    """As `format_of`, but nothing is written under the name of another binary format."""
    entry = sources.entries(path)[0]
    if (name := _by_extension(entry, "hws.writers")) and (name in WRITERS or name not in READERS):
        return name
    signatures.check_name_to_write(urls.without_query(entry))
    return name if (name := format_of(path, storage)) in WRITERS else "lines"


def _formats_in(entry: str, storage: dict[str, Any] | None) -> list[tuple[str, str]]:
    """The format and the name of each file that the entry names, or of the entry if it says enough."""
    if (found := _by_extension(entry, "hws.readers")) or not sources.names_many(entry):
        return [(found or "lines", entry)]
    if stores.is_store(entry):
        return [("zarr", entry)]
    try:
        names = [source.path for source in sources.find(entry, storage) if source.size != 0]
    except InputError:  # The reader reports it, and to a writer it is no fault.
        return []
    found_stores = [] if urls.is_url(entry) else stores.matching(entry)
    if within := tuple(store + os.sep for store in found_stores):
        names = [name for name in names if not os.path.normpath(name).startswith(within)]
    one_of_each = {compression.extensions(name)[0]: name for name in names}.values()
    files = [(_by_extension(name, "hws.readers") or "lines", name) for name in one_of_each]
    return files + [("zarr", store) for store in found_stores]


def _by_extension(path: str, group: str) -> str | None:
    """A package claims an extension by an entry point of that name, which is then the format's name too."""
    extension = compression.extensions(path.rstrip("/"))[0]
    if not extension or extension in _EXTENSIONS:
        return _EXTENSIONS.get(extension)
    return extension if extension in _installed(group).names else None


@functools.cache
def _installed(group: str) -> Any:
    from importlib.metadata import entry_points

    return entry_points(group=group)
