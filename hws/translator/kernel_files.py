"""Where compiled kernels are kept, and how ranks take turns to make one.

The files only save time. Whatever goes wrong with them, the worst outcome is that a rank compiles for itself.
"""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import itertools
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

from hws.objects.digests import LOOKS_UP_NAMES, ContentDigester, of_bytes
from hws.support.staging import written_whole

#: A claim that has not grown for this many seconds belongs to a process that died.
ABANDONED_AFTER_SECONDS = 4.0
_HEARTBEAT_SECONDS = 0.2
#: Those who wait look ever less often, since there may be thousands of them on one file system.
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.05, 2.0
_CHECKSUM_BYTES = 32

#: `active` is True while this thread has its turn to compile.
_compiling = threading.local()


class Stamp(ContentDigester):
    """A digest of all that numba bakes into a kernel's code, which tells when cached code is stale."""

    def __init__(self, kernel: Any) -> None:
        super().__init__()
        #: The kernels and the classes that it covers.
        self.kernels: list[Any] = []
        self.classes: list[type] = []
        self._sources: dict[Path, None] = {}
        digest = self.digest(kernel)
        # The files cover overloads beside a function, and the bytecode a file edited since its import.
        self.value = of_bytes(b"\0".join([digest, *(path.read_bytes() for path in self._sources if path.is_file())]))

    @staticmethod
    def is_library_module(name: str) -> bool:
        """The cache file's name has the versions of these. Any other code is read, our own too."""
        is_versioned = name.partition(".")[0] in ("numpy", "numba", "llvmlite", *sys.stdlib_module_names)
        return is_versioned and ContentDigester.is_library_module(name)

    def _is_library_function(self, function: FunctionType) -> bool:
        return self.is_library_module(str(function.__module__))

    def _function(self, function: FunctionType) -> None:
        if not self._is_library_function(function):
            self._sources[Path(function.__code__.co_filename)] = None
        super()._function(function)

    def _members(self, members: dict[str, Any], names: set[str]) -> None:
        super()._members(members, names - LOOKS_UP_NAMES)  # Compiled code finds nothing by a computed name.

    def _class(self, cls: type) -> None:
        self.classes.append(cls)
        of_tuples_and_enums = [getattr(cls, name, None) for name in ("_fields", "_field_defaults", "__members__")]
        self.parts.append(repr((cls, of_tuples_and_enums)))

    def _object(self, value: Any, kind: type) -> None:
        if callable(value) and hasattr(value, "__wrapped__"):
            self.kernels.append(value)
            held = getattr(value, "__dict__", {})  # Options are those of a `Kernel`, or of a numba dispatcher.
            self._all("kernel", [inspect.unwrap(value), held.get("options") or held.get("targetoptions")])
        elif isinstance(value, tuple):
            self._all("tuple", [kind, *value])
        elif hasattr(kind, "tobytes") and hasattr(kind, "dtype"):
            self._all(repr((value.dtype, value.shape)), [value.tobytes()])
        else:
            self.parts.append(repr(value))


class KernelFile:
    """One variant of one kernel. A checksum over `stamp` and the content rejects stale and damaged files."""

    def __init__(self, source: Path, name: str, variant: str, stamp: bytes) -> None:
        self.source = source.absolute()
        digest = hashlib.sha256(os.fsencode(self.source) + variant.encode()).hexdigest()
        self.name = f"{source.stem}.{name}-{digest[:20]}.nbc"
        self.stamp = stamp

    def read(self) -> bytes | None:
        for folder in self._folders():
            with contextlib.suppress(OSError):
                content = (folder / self.name).read_bytes()
                if content[:_CHECKSUM_BYTES] == self._checksum(content[_CHECKSUM_BYTES:]):
                    return content[_CHECKSUM_BYTES:]
        return None

    def write(self, payload: bytes) -> None:
        for folder in self._folders():
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                with written_whole(folder / self.name) as file:
                    file.write(self._checksum(payload) + payload)
                return

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Entered once the file is there, or once it is this process's turn to write it."""
        # A process that is compiling a caller never waits for a callee, so waits cannot form a cycle.
        if getattr(_compiling, "active", False) or self.read() is not None:
            yield
            return
        with contextlib.ExitStack() as stack:
            for folder in self._folders():
                with contextlib.suppress(OSError):
                    folder.mkdir(parents=True, exist_ok=True)
                    _claim_or_wait(folder / self.name, stack)
                    break
            _compiling.active = True
            stack.callback(setattr, _compiling, "active", False)
            yield

    def _checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self.stamp + payload).digest()

    def _folders(self) -> Iterator[Path]:
        if chosen := os.environ.get("NUMBA_CACHE_DIR"):
            yield Path(chosen)
            with contextlib.suppress(OSError):
                os.makedirs(chosen, exist_ok=True)
                if os.access(chosen, os.W_OK):
                    return
        yield self.source.parent / "__pycache__"
        yield Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hws")
        # Compute nodes often have a read-only home. The files are code, so no one else may write the folder.
        with contextlib.suppress(OSError):
            private = Path(tempfile.gettempdir(), f"hws-kernels-{os.getuid()}")
            private.mkdir(mode=0o700, exist_ok=True)
            status = private.lstat()
            if status.st_uid == os.getuid() and not status.st_mode & 0o077:
                yield private


def _claim_or_wait(path: Path, stack: contextlib.ExitStack) -> None:
    """Claims the file until `stack` closes, or sleeps until the process that claimed it is done.

    Creating a file exclusively works where locks do not. An abandoned claim is not removed, but followed by
    one with the next number, so that only one of those waiting takes over.
    """
    claims = []
    for number in itertools.count():
        claims.append(path.with_suffix(f".claim{number}"))
        try:
            descriptor = os.open(claims[-1], os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o644)
        except FileExistsError:
            if _wait_for_release(claims[-1]):
                return
        else:
            done = threading.Event()
            threading.Thread(target=_grow_claim, args=(descriptor, done), daemon=True).start()
            stack.callback(done.set)
            stack.callback(_remove, *claims)
            return


def _grow_claim(descriptor: int, done: threading.Event) -> None:
    with contextlib.suppress(OSError), open(descriptor, "wb", buffering=0) as claim:
        while not done.wait(_HEARTBEAT_SECONDS):
            claim.write(b".")
            os.fsync(descriptor)  # Other nodes would not see the growth otherwise.


def _wait_for_release(claim: Path) -> bool:
    """Sleeps while the claim grows, and is False if it stops. Sizes need no agreement between clocks."""
    size, deadline, began = -1, 0.0, time.monotonic()
    while True:
        try:
            latest = len(claim.read_bytes())  # Opening the file bypasses NFS's cache of attributes.
        except FileNotFoundError:
            return True
        if latest != size:
            size, deadline = latest, time.monotonic() + ABANDONED_AFTER_SECONDS
        elif time.monotonic() > deadline:
            return False
        time.sleep(min(_LONGEST_POLL_SECONDS, _SHORTEST_POLL_SECONDS + (time.monotonic() - began) / 8))


def _remove(*paths: Path) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()
