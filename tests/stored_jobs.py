"""Unpacks a job that an earlier version stored, as if it had been stopped in the test's own folder.

Stored files name the folder that they were made in, and the inodes of watched files. Both are replaced by values of
the same length, and the checksums are made anew. The formats are spelt out here, since hws's own may change.
"""

import base64
import json
import pickle
import shutil
import struct
import tarfile
from zlib import crc32

from launching import ROOT, Job

STORED = ROOT / "tests/stored"
MADE_IN = "/tmp/hws-stored-".ljust(200, "x")


def unpack(name, parent, version=1):
    folder = parent.resolve() / "job".ljust(len(MADE_IN) - len(bytes(parent.resolve())) - 1, "_")
    assert len(bytes(folder)) == len(MADE_IN), "the temporary folder's path is too long"
    for jobs in STORED.glob("*/jobs"):
        shutil.copytree(jobs, folder, ignore=shutil.ignore_patterns("*.tar.xz", "__pycache__"), dirs_exist_ok=True)
    with tarfile.open(STORED / f"v{version}/jobs/{name}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    replacements = {
        MADE_IN.encode(): bytes(folder),
        _as_in_pickled_path(MADE_IN.encode()): _as_in_pickled_path(bytes(folder)),
    }
    if (folder / "inodes.json").exists():
        for file, inode in json.loads((folder / "inodes.json").read_text()).items():
            replacements[inode.to_bytes(9, "little")] = (folder / file).stat().st_ino.to_bytes(9, "little")

    def moved(data):
        for old, new in replacements.items():
            data = data.replace(old, new)
        return data

    for pattern, rewrite in {
        "saved/*.hws-blocks": _blocks,
        "saved/checkpoint.json": _manifest,
        "saved/results/*.segment": _segment,
        "run/*.*": lambda data, moved: moved(data),
        "out/*.jsonl": lambda data, moved: moved(data),
    }.items():
        for path in folder.glob(pattern):
            if "-partial-" not in path.name:  # An output so far, which has no blocks.
                path.write_bytes(rewrite(path.read_bytes(), moved))
    return Job(folder)


def _as_in_pickled_path(folder):
    """Python 3.11 pickles a `Path` as a string for each part. A part may hold slashes."""
    parts = folder.split(b"/", 2)[1:]
    return pickle.MEMOIZE.join(pickle.SHORT_BINUNICODE + bytes([len(part)]) + part for part in parts)


def _blocks(data, moved):
    result = bytearray()
    while (at := len(result)) < len(data):
        (length,) = struct.unpack_from("<Q", data, at)
        block = moved(data[at + 12 : at + 12 + length])
        result += struct.pack("<QI", length, crc32(block, crc32(data[at : at + 8]))) + block
    return result


def _manifest(data, moved):
    stored = json.loads(moved(data))
    manifest = stored["manifest"]
    manifest["amendments"] = base64.b64encode(moved(base64.b64decode(manifest["amendments"]))).decode()
    checksum = crc32(json.dumps(manifest, sort_keys=True).encode())
    return json.dumps({**stored, "checksum": checksum}).encode()


def _segment(data, moved):
    header, result = struct.Struct("<32sBQI"), bytearray()
    while (at := len(result)) < len(data):
        key, kind, length, _ = header.unpack_from(data, at)
        entry = moved(data[at + header.size : at + header.size + length])
        result += header.pack(key, kind, length, crc32(entry, crc32(key))) + entry
    return result
