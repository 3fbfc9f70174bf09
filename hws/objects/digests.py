"""Digests of bytes, of files and of Python values.

| of a value | is the same in | a function counts by | used for |
|---|---|---|---|
| `of_value` | any process, after any edit | its name | what a checkpoint's job was given |
| `ContentDigester` | any process | its code, and all that this uses | the code of workflows, scripts and kernels |
| `of_state` | this process, at pickle's speed | its identity | whether a variable has changed |

Checkpoints, the workflow store and provenance keep these digests, so what is returned here must never change.
In the first two, an object whose class defines `_digested_as()` counts as the value which that returns.
"""

from __future__ import annotations

import datetime
import functools
import hashlib
import io
import logging
import os
import pickle
import sys
import threading
import types
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import IO, Any

from hws.objects import copying, generators, user_code

if sys.version_info >= (3, 14):
    import annotationlib

_READ_BYTES = 1 << 18
#: What `of_state` gives begins with this if the value is too deep to look through.
UNKNOWN = "unknown"
_PLAIN = {int, float, bool, complex, type(None), range, type(...), datetime.date, datetime.timedelta}
_STATELESS = (type(threading.Lock()), type(threading.RLock()), logging.Logger, type(os.environ))
LOOKS_UP_NAMES = {"getattr", "globals", "vars", "eval", "exec"}
_CLASS_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__"}
_CLASS_BOOKKEEPING |= {"_hws_in_bulk"}  # `@hws.compiled` did not yet set this when stored digests were made.
#: Since Python 3.14 a class computes its annotations when they are first asked for, and keeps them under these names.
_LAZY_ANNOTATIONS = {"__annotate__", "__annotate_func__", "__annotations_cache__", "__classdictcell__"}
#: Stands for the version of hws, so that code which uses hws keeps its results and its checkpoints after an upgrade.
_INTERFACE = "0.1.0"
#: The module that keys give for each public name. These are stored text, and stay as they are when code moves.
_MODULES_IN_KEYS = {
    "Activation": "hws.workflow.activation",
    "current": "hws.workflow.activation",
    "Relation": "hws.workflow.algebra",
    "Workflow": "hws.workflow.algebra",
    "Program": "hws.workflow.programs.console",
    "RFunction": "hws.workflow.programs.r",
}
_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)


def of_bytes(data: Any) -> bytes:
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
    """The order of a dict or a set does not count. `in_depth` adds what a function has enclosed or is bound to."""
    enclosing: set[int] = set()

    def digest(part: Any) -> str:
        if id(part) in enclosing:
            return "itself"
        enclosing.add(id(part))
        described = describe(part)
        enclosing.remove(id(part))
        return of_bytes(described + b"\0").hex()[:32]

    def describe(part: Any) -> bytes:
        if hasattr(type(part), "_digested_as"):
            return describe(part._digested_as())
        if isinstance(part, dict | set | frozenset):
            return " ".join(sorted(map(digest, part.items() if isinstance(part, dict) else part))).encode()
        if isinstance(part, list | tuple):
            return " ".join(["list", *map(digest, part)]).encode()
        if hasattr(part, "__qualname__"):
            module = getattr(part, "__module__", None)  # Our own classes may move between modules.
            name = f"{'hws' if str(module).startswith('hws.') else module}:{part.__qualname__}".encode()
            return name + b"\0" + describe(_bound_to(part)) if in_depth else name
        if isinstance(part, str | bytes | int | float | None):
            return ascii(part).encode()
        if isinstance(part, pickle.PickleBuffer):
            return of_bytes(part)
        if isinstance(part, types.ModuleType):
            return part.__name__.encode()
        if generators.is_global(part) or generators.is_unseeded(part):  # Its state is new in each process.
            return b"a global generator"
        if recipe := copying.try_reduce(part, protocol=4):
            return describe([list(item) if isinstance(item, Iterator) else item for item in recipe])
        return type(part).__qualname__.encode()  # Such as a lock or an open file.

    return digest(value)


def _bound_to(function: Any) -> list[Any]:
    found = [getattr(function, "__self__", None)]
    if copying.is_nested_function(function):
        found += [function.__defaults__, function.__kwdefaults__, *user_code.enclosed_by(function).values()]
    return found


def of_state(value: Any, kept: list[Any], is_opaque: Callable[[Any], bool] = copying.is_constant) -> str:
    """What `is_opaque`, or cannot be looked into, counts by its id.

    Such objects are added to `kept`: hold on to that list for as long as the digest, so that no others get their ids.
    """
    digest, codes = hashlib.blake2b(digest_size=16), []

    def policy(part: Any) -> Any:
        if part is _stand_in:
            return NotImplemented
        if isinstance(part, types.CellType):
            return _stand_in, (), copying.reduce_cell(part)[2:3]
        if copying.is_nested_function(part):
            codes.append(_of_code(part.__code__))
            held = part.__closure__, part.__defaults__, vars(part) | (part.__kwdefaults__ or {})
            return _stand_in, (part.__qualname__,), held
        if isinstance(part, type):
            return _stand_in, (part.__module__, part.__qualname__)
        if not is_opaque(part) and isinstance(recipe := copying.try_reduce(part), tuple):
            rebuild, arguments, *rest = recipe
            return _stand_in, (getattr(rebuild, "__qualname__", ""), arguments), *rest[:3]
        kept.append(part)
        return _stand_in, (id(part),)

    try:
        copying.Pickler(digest.update, policy).dump(value)
    except (RecursionError, pickle.PicklingError):
        return f"{UNKNOWN} {id(value)}"
    # Lambdas differ by their code alone. That comes last, since some stored digests end before it.
    return digest.hexdigest() + (of_text("".join(codes)) if codes else "")


def _stand_in(*parts: Any) -> None:
    """Never called, since those pickles are never loaded."""


@functools.lru_cache(maxsize=1024)
def _of_code(code: types.CodeType) -> str:
    return of_value([(inner.co_code, inner.co_names, inner.co_consts) for inner in user_code.with_inner_code(code)])


class ContentDigester:
    """Describes values as a list of texts, `parts`, and hashes that.

    A function's cover its code, its defaults, its closure and the globals that it uses, and so on through all of the
    user's own code. Comments and line numbers do not count. An installed library counts by name and version.
    """

    is_library_module = staticmethod(user_code.is_library_module)

    def __init__(self) -> None:
        self.parts: list[str] = []
        self.strings: set[str] = set()
        #: Describes each value whose content cannot be compared.
        self.opaque: list[str] = []
        #: Functions and classes, which are described once, and other values while they are being described.
        self.seen: dict[int, tuple[int, object]] = {}
        #: The user's modules that were met, and the names of globals and attributes in all the code that was.
        self.modules: list[types.ModuleType] = []
        self.names: set[str] = set()

    def digest(self, value: Any) -> bytes:
        self.walk(value)
        if self.modules:
            self._modules_members()
        return of_bytes("\0".join(self.parts).encode(errors="surrogatepass"))

    def walk(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            self.strings.add(value)
            self.parts.append(f"{len(value)}:{value}")
        elif kind in _PLAIN:
            self.parts.append(hex(value) if kind is int else repr(value))
        elif kind in (bytes, bytearray, memoryview):
            self.parts.append(kind.__name__ + of_bytes(value).hex())
        elif id(value) in self.seen:
            self.parts.append(f"again {self.seen[id(value)][0]}")
        else:
            self.seen[id(value)] = len(self.seen), value
            self._compound(value, kind)
            if not isinstance(value, type | types.FunctionType):
                del self.seen[id(value)]

    def _all(self, label: str, values: Iterable[Any]) -> None:
        self.parts.append(f"{label}(")
        for value in values:
            self.walk(value)
        self.parts.append(")")

    def _compound(self, value: Any, kind: type) -> None:
        if kind in (dict, types.MappingProxyType):
            # A column's name stays out of `strings`, or it could be taken for a folder's.
            self.parts.append(repr([key if _is_word(key) else None for key in value]))
            self._all("dict", [*(key for key in value if not _is_word(key)), *value.values()])
        elif kind in (list, tuple):
            self._all(kind.__name__, value)
        elif kind in (set, frozenset):
            self._all("set", sorted(value, key=lambda item: self._fresh().digest(item)))
        elif isinstance(value, PurePath):
            self._path(os.fspath(value))
        elif isinstance(value, types.ModuleType):
            self._module(value)
        elif isinstance(value, types.FunctionType):
            self._function(value)
        elif isinstance(value, types.CodeType):
            shape = value.co_argcount, value.co_kwonlyargcount, value.co_flags, getattr(value, "co_exceptiontable", b"")
            self.parts.append(repr((shape, value.co_code, value.co_names, value.co_varnames)))
            self._all("code", value.co_consts)
        elif isinstance(value, type):
            self._class(value)
        else:
            self._object(value, kind)

    def _fresh(self) -> ContentDigester:
        """One that has seen nothing yet."""
        return ContentDigester()

    def _path(self, path: str) -> None:
        self.strings.add(path)
        self.parts.append(f"path {path}")

    def _library(self, module_name: str, name: str) -> None:
        version = vars(sys.modules[module_name.partition(".")[0]]).get("__version__", "")
        if module_name.partition(".")[0] == "hws":
            version = _INTERFACE
        if f"{module_name}.".startswith("hws.workflow."):
            module = _MODULES_IN_KEYS.get(name.partition(".")[0], "hws.workflow")
        elif module_name.startswith("hws.translator."):  # Stored digests of compiled filters have its first place.
            module = "hws.filters"
        elif module_name.startswith("hws."):  # Only the first level below hws is public.
            module = ".".join(module_name.split(".")[:2])
        else:
            module = module_name
        self.parts.append(f"{module} {version} {name}")
        self._refer_to(module_name, name)

    def _refer_to(self, module_name: str, name: str) -> None:
        """Is told of each thing that counts by its name alone."""

    def _module(self, module: types.ModuleType) -> None:
        if self.is_library_module(module.__name__):
            self._library(module.__name__, "")
            return
        if module not in self.modules:
            self.modules.append(module)
            if (getattr(module, "__file__", None) or "").endswith(".so"):
                self._refer_to(module.__name__, "")
        self.parts.append(f"module {self.modules.index(module)}")

    def _modules_members(self) -> None:
        """Runs last, since a module may be handed to any of the code. Its members may bring more code and modules."""
        covered = None
        while covered != (len(self.modules), len(self.names)):
            covered = len(self.modules), len(self.names)
            for module in list(self.modules):
                self._members(vars(module), self.names)

    def _members(self, members: dict[str, Any], names: set[str]) -> None:
        """Describes the members that are named, or all if the code could look one up by a computed name."""
        takes_all = not names or names & LOOKS_UP_NAMES
        used = [name for name in sorted(members) if (not name.startswith("__") if takes_all else name in names)]
        self._variables({name: members[name] for name in used})

    def _variables(self, variables: dict[str, Any]) -> None:
        self._all("names", [variables])

    def _is_library_function(self, function: types.FunctionType) -> bool:
        return user_code.is_library_file(function.__code__.co_filename)

    def _function(self, function: types.FunctionType) -> None:
        cells = cells_of(function)
        if self._is_library_function(function):
            self._library(function.__globals__.get("__name__", "builtins"), function.__qualname__)
            self._all("wrapper", [cell for cell in cells if callable(cell) or type(cell) in (str, int, float, bool)])
            self.walk(vars(function).get("registry"))  # Of functools.singledispatch.
            return
        names = {"", *user_code.names_in(function.__code__)}
        self.names |= names
        self._all(
            "function", [function.__code__, function.__defaults__, function.__kwdefaults__, cells, vars(function)]
        )
        self._members(function.__globals__, names - {"getattr"})  # getattr() reaches no global.

    def _class(self, cls: type) -> None:
        if self.is_library_module(cls.__module__):
            self._library(cls.__module__, cls.__qualname__)
            return
        members = {
            name: member
            for name, member in vars(cls).items()
            if name not in _CLASS_BOOKKEEPING and not name.startswith("_abc_") and not isinstance(member, _DESCRIPTORS)
        }
        if sys.version_info >= (3, 14):
            members = {name: member for name, member in members.items() if name not in _LAZY_ANNOTATIONS}
            members["__annotations__"] = annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
        self._all(f"class {cls.__qualname__}", [cls.__bases__, members])

    def _object(self, value: Any, kind: type) -> None:
        if hasattr(kind, "_digested_as"):
            self.walk(value._digested_as())
        elif sys.version_info >= (3, 14) and isinstance(value, annotationlib.ForwardRef):
            self.parts.append(value.__forward_arg__)
        elif isinstance(value, _STATELESS):
            self.parts.append(kind.__name__)
            if kind is type(os.environ):
                self._refer_to("os", "environ")
        elif isinstance(value, io.IOBase) and hasattr(value, "name"):
            self._all("file", [] if value.closed or value.writable() else [value.name])
        elif isinstance(value, types.MethodType):
            self._all("method", [value.__func__, value.__self__])
        elif isinstance(value, property):
            self._all("property", [value.fget, value.fset])
        elif isinstance(value, functools.cached_property):
            self.walk(value.func)
        elif is_library_wrapper(value):
            self._all(kind.__name__, [value.__wrapped__])
        else:
            self._as_pickled(value, kind)

    def _as_pickled(self, value: Any, kind: type) -> None:
        if (recipe := copying.try_reduce(value, protocol=4)) is None:
            self.opaque.append(f"a {kind.__module__}.{kind.__qualname__}, whose content cannot be compared")
        elif isinstance(recipe, str):
            self.parts.append(f"{getattr(value, '__module__', '')} {recipe}")
            self._refer_to(getattr(value, "__module__", None) or kind.__module__, recipe)
        else:
            self._all("object", [kind, *recipe[:3], *(items and list(items) for items in recipe[3:5])])


def _is_word(key: Any) -> bool:
    return type(key) is str and key.isidentifier()


def is_library_wrapper(value: Any) -> bool:
    """A wrapper of the user's own has code and state that count too."""
    wraps = isinstance(value, classmethod) or (callable(value) and hasattr(value, "__wrapped__"))
    return wraps and user_code.is_library_module(type(value).__module__)


def cells_of(function: types.FunctionType) -> list[Any]:
    """What each holds, or None."""
    return list(map(user_code.enclosed_by(function).get, function.__code__.co_freevars))
