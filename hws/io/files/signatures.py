"""Knows binary formats by their first bytes and by their names, so that none is read or written as text."""

from __future__ import annotations

import codecs
import re
from typing import NamedTuple

from hws.errors import InputError
from hws.io.files import compression

#: How much of a file's start `check_text` wants.
HEAD_BYTES = 8192

_BY_PATH = 'open such files in a function of yours, as in job.files(path).map(function), or in TOML with use = "files"'
_SAVE = f"save it as CSV, or {_BY_PATH}"
_UNPACK = f"unpack it first, or {_BY_PATH}"


class _Format(NamedTuple):
    name: str
    extensions: str
    #: A pattern for the file's start.
    signature: bytes = b""
    remedy: str = _BY_PATH
    #: False if text may begin like that too. The signature then only names a file that is binary anyway.
    is_conclusive: bool = True


def _compressed(name: str, extension: str, signature: bytes) -> _Format:
    remedy = f"if it holds text, add {extension} to its name, or unpack it"
    return _Format(f"{name} data", extension, signature, remedy)


_FORMATS = [
    _Format("Parquet", "", rb"PAR[1E]\x15", 'read it with use = "parquet"'),
    _Format("a NumPy array", "", rb"\x93NUMPY", 'read it with use = "npy"'),
    _Format("MATLAB data", ".mat", rb"MATLAB \d\.\d MAT-file", is_conclusive=False),
    _Format("HDF5 or netCDF-4", ".h5ad .nxs .loom", rb"(?:.{512})*\x89HDF\r\n\x1a\n", 'read it with use = "hdf5"'),
    _Format("HDF4", ".h4 .hdf4 .he4", rb"\x0e\x03\x13\x01"),
    _Format("classic netCDF", "", rb"CDF[\x01\x02\x05]\0", 'read it with use = "netcdf"'),
    _Format("netCDF", ".cdf", remedy='read it with use = "netcdf"'),
    _Format("Arrow or Feather", "", rb"ARROW1\0|\xff{4}..\0\0", 'read it with use = "arrow"'),
    _Format("Feather 1", "", rb"FEA1\0"),
    _Format("ORC", ".orc", rb"ORC", is_conclusive=False),
    _Format("Avro", ".avro", rb"Obj\x01.\x14avro|Obj\x01.\x16avro"),
    _Format("FITS", ".fits .fit .fts .fz", rb"SIMPLE  = +[TF][^\n]{130}"),
    _Format("GRIB", ".grib .grib2 .grb .grb2", rb"GRIB", is_conclusive=False),
    _Format("ROOT", ".root", rb"root\0"),
    _Format("SQLite", ".sqlite .sqlite3", rb"SQLite format 3\0"),
    _Format("DuckDB", ".duckdb", rb".{8}DUCK", is_conclusive=False),
    _Format("BAM, CRAM or BCF", ".bam .cram .bcf", rb"BAM\x01|CRAM[\x02\x03]|BCF\x02"),
    _Format("a Python pickle", ".pkl .pickle .joblib", rb"\x80[\x02-\x05]"),
    _Format("R data", ".rds .rda .rdata", rb"RD[XA][23]\n[XA]\n|X\n\0\0"),
    _Format("Stata, SPSS or SAS data", ".dta .sav .sas7bdat .xpt", rb"<stata_dta>|\$FL[23]@"),
    _Format("an Excel 97 or Word 97 file", ".xls .doc", rb"\xd0\xcf\x11\xe0", _SAVE),
    _Format("an Excel workbook", ".xlsx .xlsm .xlsb", remedy=_SAVE),
    _Format("an office document", ".ods .odt .docx .pptx", remedy=_SAVE),
    _Format("a NumPy .npz archive", ".npz", remedy='read it with use = "npz"'),
    _Format("PDF", ".pdf", rb"%PDF-\d\.\d"),
    _Format("a PNG image", ".png", rb"\x89PNG\r\n"),
    _Format("a JPEG image", ".jpg .jpeg", rb"\xff\xd8\xff"),
    _Format("a GIF image", ".gif", rb"GIF8[79]a", is_conclusive=False),
    _Format("a TIFF image", ".tif .tiff", rb"II[*+]\0|MM\0[*+]", f'read it with use = "tiff", or {_BY_PATH}'),
    _Format("an image", ".bmp .webp .jp2 .heic .dcm .nii .mrc"),
    _Format("sound or video", ".wav .flac .mp3 .ogg .mp4 .avi .mkv .mov", rb"RIFF|fLaC|OggS", is_conclusive=False),
    _Format("seismic data", ".sac .mseed .miniseed .msd .seed .segy .sgy"),
    _Format("map data", ".shp .dbf .gpkg .laz"),
    _Format("a model or tensors", ".pt .pth .onnx .safetensors .tfrecord"),
    _Format("a program", ".so .exe", rb"\x7fELF"),
    _Format("a zip archive", ".zip", rb"PK(?:\x03\x04|\x05\x06)", _UNPACK),
    _Format("a tar archive", ".tar .tgz .tbz2 .txz", rb".{257}ustar(?:\0|  \0)", _UNPACK),
    _Format("an archive", ".7z .rar .z .lzma .lz .lzo .br .sz .snappy", rb"7z\xbc\xaf|Rar!\x1a|\x1f\x9d", _UNPACK),
    _compressed("gzip", ".gz", rb"\x1f\x8b\x08"),
    _compressed("bzip2", ".bz2", rb"BZh[1-9](?:1AY&SY|\x17rE8P)"),
    _compressed("xz", ".xz", rb"\xfd7zXZ\0"),
    _compressed("Zstandard", ".zst", rb"\x28\xb5\x2f\xfd"),
    _compressed("LZ4", ".lz4", rb"\x04\x22\x4d\x18"),
    _Format("binary data", ".bin .db .gzip .parq .msgpack .bson .cbor"),
]
_BY_EXTENSION = {extension: known for known in _FORMATS for extension in known.extensions.split()}
#: Other formats are built on these, and then the extension says more than the first bytes.
_CONTAINERS = ("a zip archive", "gzip data")

#: Control characters that no text uses. Those left out are white space, terminal codes and field separators.
_CONTROLS = bytes([0, *range(4, 7), *range(14, 26)])
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def check_text(name: str, head: bytes, encoding: str = "utf-8") -> None:
    """Refuses a file that is not text. `head` is its first `HEAD_BYTES` after unpacking, or as many as there are."""
    head = bytes(head[:HEAD_BYTES])
    found = _by_signature(name, head)
    if not (found and found.is_conclusive):
        if _may_be_text(head, encoding):
            return
        wide = next((wide for mark, wide in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)
        if wide and _may_be_text(head, wide):
            raise InputError(f'{name}: the text is not {encoding}; name its `encoding`, as in encoding = "{wide}"')
    if found := found or _by_name(name):
        raise InputError(f"{name}: the file is not text: its format is {found.name}; {found.remedy}")
    as_wide = 'if it is UTF-16 or UTF-32, name its `encoding`, as in encoding = "utf-16-le"'
    raise InputError(f"{name}: the file is not text: it holds NUL or other binary bytes; {_BY_PATH}; {as_wide}")


def check_not_another_format(name: str, head: bytes, expected: str) -> None:
    """For a file that a binary format's reader could not open: says what it is instead, if that is known."""
    found = _by_signature(name, head)
    if found and found.is_conclusive and expected not in found.name:
        raise InputError(f"{name}: the file is not {expected}: its format is {found.name}; {found.remedy}")


def check_name_to_write(path: str) -> None:
    """Refuses the name of a binary format that hws does not write."""
    if found := _by_name(path):
        raise InputError(
            f"{path}: the name stands for {found.name}, which hws does not write; "
            "end it in .csv, .tsv, .jsonl, .parquet, .h5, .npy, .nc, .zarr or .txt, or name a format with `use`"
        )


def _by_name(path: str) -> _Format | None:
    return _BY_EXTENSION.get(compression.extensions(path.rstrip("/"))[0])


def _by_signature(name: str, head: bytes) -> _Format | None:
    for known in _FORMATS:
        if known.signature and re.match(known.signature, head, re.DOTALL):
            named = _by_name(name) if known.name in _CONTAINERS else None
            return named if named and named.is_conclusive and named.name != "binary data" else known
    return None


def _decoded(head: bytes, encoding: str) -> str | None:
    """`head` may end in the middle of a character."""
    try:
        return codecs.getincrementaldecoder(encoding)().decode(head)
    except UnicodeError:
        return None


def _may_be_text(head: bytes, encoding: str) -> bool:
    """Text in another narrow encoding passes, since the reader can say on which line that shows."""
    if codecs.lookup(encoding).name.startswith(("utf-16", "utf-32")):
        return "\0" not in (_decoded(head, encoding) or "")
    if b"\0" in head:
        return False
    controls = len(head) - len(head.translate(None, _CONTROLS))
    return controls * 50 <= len(head) or _decoded(head, "utf-8") is not None
