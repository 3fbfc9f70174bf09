"""Loads the MPI library without starting it, and knows what each kind needs from Slurm."""

import glob
import os
import shutil
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hws.errors import TopologyError

MPICH, OPEN_MPI, INTEL_MPI, CRAY_MPICH = "MPICH", "Open MPI", "Intel MPI", "Cray MPICH"
#: The name that mpi4py's wheels ask for, and the one that Debian and Ubuntu give the same library.
_WANTED_NAME, _DEBIAN_NAME = "libmpi.so.12", "libmpich.so.12"


class Library(NamedTuple):
    vendor: str
    version: tuple[int, ...]


def load() -> Library:
    try:
        return _import()
    except (ImportError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
    if _WANTED_NAME in cause or "MPI4PY_LIBMPI" not in os.environ:
        with suppress(OSError, ImportError, RuntimeError):
            _load_under_name(_DEBIAN_NAME, _WANTED_NAME)
            return _import()
    raise TopologyError(f"MPI cannot be loaded ({cause}); {_remedy()}")


def srun_plugin(vendor: str) -> str:
    return {OPEN_MPI: "pmix", CRAY_MPICH: "cray_shasta"}.get(vendor, "pmi2")


def srun_settings(vendor: str) -> dict[str, str]:
    """Intel MPI reaches srun only through Slurm's own PMI library, which lies under the same prefix as srun."""
    if vendor != INTEL_MPI or "I_MPI_PMI_LIBRARY" in os.environ or not (srun := shutil.which("srun")):
        return {}
    prefix = glob.escape(str(Path(srun).resolve().parent.parent))
    found = sorted(glob.glob(f"{prefix}/lib*/libpmi2.so*")) or sorted(glob.glob(f"{prefix}/lib*/*/libpmi2.so*"))
    return {"I_MPI_PMI_LIBRARY": found[0]} if found else {}


def _import() -> Library:
    import mpi4py

    mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
    from mpi4py import MPI

    vendor, version = MPI.get_vendor()
    # mpi4py's wheels are built for MPICH, so its relatives are surest told by their own words.
    for words, relative in (("CRAY MPICH", CRAY_MPICH), ("Intel(R) MPI", INTEL_MPI)):
        if words in MPI.Get_library_version():
            vendor = relative
    return Library(vendor, version)


def _remedy() -> str:
    if "CRAY_MPICH_DIR" in os.environ or "CRAYPE_VERSION" in os.environ:
        return "load the module cray-mpich-abi in place of cray-mpich, and add $CRAY_LD_LIBRARY_PATH to LD_LIBRARY_PATH"
    return "load your cluster's MPI module, or install hws[mpich]"


def _load_under_name(real_name: str, name: str) -> None:
    """The dynamic linker goes by the name inside a library, so a link to the file would not do."""
    import ctypes

    from hws.support import memory_files

    ctypes.CDLL(real_name)
    descriptor = memory_files.create(name)  # It stays open, as the linker knows the library by this path too.
    os.write(descriptor, _empty_library(name, needs=real_name))
    ctypes.CDLL(f"/proc/self/fd/{descriptor}", ctypes.RTLD_GLOBAL)


def _empty_library(name: str, needs: str) -> bytes:
    """A 64-bit ELF library with no code, which only has a name and needs another library."""
    header_size, segment_size, symbol_size = 64, 56, 24
    symbols_at = header_size + 3 * segment_size
    strings_at, strings = symbols_at + symbol_size, f"\0{name}\0{needs}\0".encode().ljust(64, b"\0")
    # DT_SONAME, DT_NEEDED, DT_STRTAB, DT_STRSZ, DT_SYMTAB, DT_SYMENT and DT_NULL.
    tags = {14: 1, 1: len(name) + 2, 5: strings_at, 10: len(strings), 6: symbols_at, 11: symbol_size, 0: 0}
    dynamic_at, dynamic = strings_at + len(strings), b"".join(struct.pack("=qQ", *tag) for tag in tags.items())

    def segment(kind: int, at: int, size: int, alignment: int) -> bytes:
        return struct.pack("=IIQQQQQQ", kind, 6, at, at, at, size, size, alignment)  # 6: to read and write.

    with open(sys.executable, "rb") as python:  # It has the right marks for this machine.
        identity, _, machine, _, flags = struct.unpack("=16sHH28sI", python.read(52))
    header = struct.pack(
        "=16sHHIQQQI6H", identity, 3, machine, 1, 0, header_size, 0, flags, header_size, segment_size, 3, 0, 0, 0
    )
    segments = (
        segment(1, 0, dynamic_at + len(dynamic), os.sysconf("SC_PAGESIZE")),  # PT_LOAD
        segment(2, dynamic_at, len(dynamic), 8),  # PT_DYNAMIC
        segment(0x6474E551, 0, 0, 16),  # PT_GNU_STACK, or the stack would be made executable.
    )
    return b"".join((header, *segments, bytes(symbol_size), strings, dynamic))
