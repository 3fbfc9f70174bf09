"""Digests of bytes, of files and of Python values. Here code counts by its name; `content_digests` looks into it.

Checkpoints, the workflow store and provenance keep these digests, so what a function here returns must never change.
"""

import functools
import hashlib
import os
import pickle
import zlib
from collections.abc import Callable, Iterator
from types import CellType, CodeType, ModuleType, SimpleNamespace
from typing import IO, Any

from hws.support import copying, generators, user_code

_READ_BYTES = 1 << 18
#: What `of_state` gives begins with this if the value is too deep to look through.
UNKNOWN = "unknown"


def of_bytes(data: bytes | bytearray | memoryview) -> bytes:
    """SHA-256."""
    return hashlib.sha256(data).digest()


def of_text(text: str) -> str:
    """SHA-256, in hexadecimal."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def of_stream(file: IO[bytes]) -> str:
    """SHA-256 of the rest of an open file, in hexadecimal."""
    digest = hashlib.sha256()
    while block := file.read(_READ_BYTES):
        digest.update(block)
    return digest.hexdigest()


def of_file(path: str | os.PathLike[str], opener: Callable[[str, int], int] | None = None) -> str:
    """SHA-256, in hexadecimal."""
    with open(path, "rb", buffering=0, opener=opener) as file:
        return of_stream(file)


def checksum_of_start(path: str | os.PathLike[str], size: int) -> int:
    """CRC-32 of a file's first `size` bytes. A writer can keep the same number up to date as it appends."""
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(min(size, _READ_BYTES)):
            checksum, size = zlib.crc32(block, checksum), size - len(block)
    return checksum


def of_value(value: Any, *, in_depth: bool = False) -> str:
    """The same in every process, which neither pickle nor repr() is. The order of a dict or a set does not count.

    Functions and classes count by name. `in_depth` adds what a function has enclosed or is bound to.
    An object whose class defines `_digested_as()` counts as the value which that returns.
    """
    return _ValueDigester(in_depth).digest(value)


def of_state(value: Any, kept: list[Any], is_opaque: Callable[[Any], bool] = copying.is_constant) -> str:
    """Tells, at the speed of pickle, whether a value has changed in this process.

    What `is_opaque`, or cannot be looked into, counts by its id. Such objects are added to `kept`: hold on to that
    list for as long as the digest, so that their ids are not given to other objects.
    """
    digest = hashlib.blake2b(digest_size=16)
    pickler = _StatePickler(SimpleNamespace(write=digest.update), kept, is_opaque)
    try:
        pickler.dump(value)
    except (RecursionError, pickle.PicklingError):
        return f"{UNKNOWN} {id(value)}"
    # Lambdas differ by their code alone. That comes last, since the digests that hws 0.2 stored end before it.
    return digest.hexdigest() + (of_text("".join(map(_of_code, pickler.codes))) if pickler.codes else "")


@functools.lru_cache(maxsize=1024)
def _of_code(code: CodeType) -> str:
    return of_value([(inner.co_code, inner.co_names, inner.co_consts) for inner in user_code.with_inner_code(code)])


class _ValueDigester:
    def __init__(self, in_depth: bool) -> None:
        self.in_depth = in_depth
        #: The ids of the values that the current one is part of, in case it refers back to one of them.
        self.enclosing: set[int] = set()

    def digest(self, value: Any) -> str:
        if id(value) in self.enclosing:
            return "itself"
        self.enclosing.add(id(value))
        digest = hashlib.sha256()
        for piece in self._pieces(value):
            digest.update(piece + b"\0")
        self.enclosing.remove(id(value))
        return digest.hexdigest()[:32]

    def _pieces(self, value: Any) -> Iterator[bytes]:
        if hasattr(type(value), "_digested_as"):
            yield from self._pieces(value._digested_as())
        elif isinstance(value, dict | set | frozenset):
            items = value.items() if isinstance(value, dict) else value
            yield " ".join(sorted(map(self.digest, items))).encode()
        elif isinstance(value, list | tuple):
            yield " ".join(["list", *map(self.digest, value)]).encode()
        elif hasattr(value, "__qualname__"):
            # Our own classes may move between modules from one version to the next.
            module = getattr(value, "__module__", None)
            yield f"{'hws' if str(module).startswith('hws.') else module}:{value.__qualname__}".encode()
            if self.in_depth:
                yield from self._pieces(_bound_to(value))
        elif isinstance(value, str | bytes | int | float | None):
            yield ascii(value).encode()
        elif isinstance(value, pickle.PickleBuffer):
            yield hashlib.sha256(value).digest()
        elif isinstance(value, ModuleType):
            yield value.__name__.encode()
        elif generators.is_global(value) or generators.is_unseeded(value):  # Its state is new in each process.
            yield b"a global generator"
        elif reduced := copying.try_reduce(value, protocol=4):
            yield from self._pieces([list(item) if isinstance(item, Iterator) else item for item in reduced])
        else:  # Such as a lock or an open file.
            yield type(value).__qualname__.encode()


def _bound_to(function: Any) -> list[Any]:
    found = [getattr(function, "__self__", None)]
    if copying.is_nested_function(function):
        found += [function.__defaults__, function.__kwdefaults__, *user_code.enclosed_by(function).values()]
    return found


class _StatePickler(pickle.Pickler):
    """Pickles anything, for a digest only."""

    def __init__(self, file: Any, kept: list[Any], is_opaque: Callable[[Any], bool]) -> None:
        super().__init__(file, 5)
        self.kept = kept
        self.codes: list[CodeType] = []
        self.is_opaque = is_opaque

    def reducer_override(self, value: Any) -> Any:
        if value is _stand_in:
            return NotImplemented
        if isinstance(value, CellType):
            return _stand_in, (), copying.reduce_cell(value)[2:3]
        if copying.is_nested_function(value):
            self.codes.append(value.__code__)
            held = value.__closure__, value.__defaults__, vars(value) | (value.__kwdefaults__ or {})
            return _stand_in, (value.__qualname__,), held
        if isinstance(value, type):
            return _stand_in, (value.__module__, value.__qualname__)
        if not self.is_opaque(value) and isinstance(reduced := copying.try_reduce(value), tuple):
            rebuild, arguments, *rest = reduced
            return _stand_in, (getattr(rebuild, "__qualname__", ""), arguments), *rest[:3]
        self.kept.append(value)
        return _stand_in, (id(value),)


def _stand_in(*parts: Any) -> None:
    """Never called, since those pickles are never loaded."""
