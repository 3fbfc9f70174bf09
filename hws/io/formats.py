"""The names of the file formats, and which one a path has. A format is imported only when it is asked for."""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence
from typing import Any

from hws.errors import InputError
from hws.io.files import compression, signatures, sources, urls

READERS = {
    "lines": "hws.io.lines:LineReader",
    "csv": "hws.io.csv.reader:CsvReader",
    "tsv": "hws.io.csv.reader:TsvReader",
    "jsonl": "hws.io.jsonl:JsonlReader",
    "parquet": "hws.io.parquet.reader:ParquetReader",
    "hdf5": "hws.io.hdf5.reader:Hdf5Reader",
    "npy": "hws.io.npy:NpyReader",
    "fastq": "hws.io.sequences.fastq:FastqReader",
    "fasta": "hws.io.sequences.fasta:FastaReader",
    "files": "hws.io.paths:PathReader",
    "follow": "hws.io.endless.follow:FollowReader",
    "watch": "hws.io.endless.watch:WatchReader",
    "stdin": "hws.io.endless.descriptors:StdinReader",
    "socket": "hws.io.endless.descriptors:SocketReader",
}

WRITERS = {
    "lines": "hws.io.lines:LineWriter",
    "csv": "hws.io.csv.writer:CsvWriter",
    "tsv": "hws.io.csv.writer:TsvWriter",
    "jsonl": "hws.io.jsonl:JsonlWriter",
    "parquet": "hws.io.parquet.writer:ParquetWriter",
    "hdf5": "hws.io.hdf5.writer:Hdf5Writer",
    "npy": "hws.io.npy:NpyWriter",
}

#: The formats of files. The other readers give paths, or are endless sources.
FORMATS = tuple(name for name in READERS if name not in ("files", "follow", "watch", "stdin", "socket"))

_EXTENSIONS = {
    ".txt": "lines",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".hdf": "hdf5",
    ".he5": "hdf5",
    ".nc": "hdf5",
    ".nc4": "hdf5",
    ".npy": "npy",
    **dict.fromkeys((".fastq", ".fq"), "fastq"),
    **dict.fromkeys((".fasta", ".fa", ".fna", ".faa", ".ffn", ".frn", ".fas"), "fasta"),
}


def reader_class(name: str) -> Any:
    return pkgutil.resolve_name(READERS[name])


def with_follower(read: dict[str, Any]) -> dict[str, Any]:
    """`follow = true` on a built-in reader is short for the reader "follow", of that format."""
    if not (isinstance(read["use"], str) and read["use"] in READERS):
        return read
    options = dict(read)
    if not isinstance(follows := options.pop("follow", False), bool):
        raise InputError(f"`follow` must be true or false, not {follows!r}")
    return {"format": read["use"], **options, "use": "follow"} if follows and read["use"] != "follow" else options


def format_of(path: str | Sequence[str], storage: dict[str, Any] | None = None) -> str:
    """By extension, and "lines" if that says nothing. A folder or a glob has the format of its files."""
    examples = {
        _by_extension(name) or "lines": name
        for entry in sources.entries(path)
        for name in _names_to_judge_by(entry, storage)
    }
    if len(examples) > 1:
        first, second, *_ = examples.values()
        raise InputError(f"{first} and {second} are of different formats; narrow the path, or name a format with `use`")
    return next(iter(examples), "lines")


def format_to_write(path: str | Sequence[str], storage: dict[str, Any] | None = None) -> str:
    """As `format_of`, but nothing is written under the name of another binary format."""
    for entry in sources.entries(path):
        signatures.check_name_to_write(urls.without_query(entry))
    return name if (name := format_of(path, storage)) in WRITERS else "lines"


def _by_extension(path: str) -> str | None:
    return _EXTENSIONS.get(compression.extensions(path)[0])


def _names_to_judge_by(entry: str, storage: dict[str, Any] | None) -> list[str]:
    if _by_extension(entry) or not sources.names_many(entry):
        return [entry]
    try:
        return [source.path for source in sources.find(entry, storage) if source.size != 0]
    except InputError:  # The reader reports it, and to a writer it is no fault.
        return []
