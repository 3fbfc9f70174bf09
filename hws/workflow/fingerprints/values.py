"""Digests of Python values by content, the same in every process.

A function's covers its code, its defaults, its closure and the globals that it uses, and so on through all of
the user's own code. Comments and line numbers do not count. An installed library counts by name and version.
"""

from __future__ import annotations

import copyreg
import datetime
import functools
import gc
import io
import itertools
import logging
import os
import re
import sys
import threading
import types
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

from hws.support import digests, user_code
from hws.workflow.fingerprints import files, python_code, scripts
from hws.workflow.model.params import Params
from hws.workflow.model.program import ProgramFingerprint

if sys.version_info >= (3, 14):
    import annotationlib

_PLAIN = {int, float, bool, complex, type(None), range, type(...), datetime.date, datetime.timedelta}
_STATELESS = (type(threading.Lock()), type(threading.RLock()), logging.Logger, type(os.environ))
_LOOKS_UP_NAMES = {"getattr", "globals", "vars", "eval", "exec"}
_CLASS_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__"}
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
_MOST_STRINGS = 100_000
_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)


class HasStandIn:
    """The base of objects that count in a digest as another value."""

    def stand_in(self) -> object:
        raise NotImplementedError


class Digester:
    """Describes values as a list of texts, `parts`, and hashes that. The texts must never change their form."""

    def __init__(self, produced: str | None = None) -> None:
        """A path below the folder `produced` counts by its file's name and content, not by where it is."""
        self.produced = produced
        self.parts: list[str] = []
        self.strings: set[str] = set()
        self.found = ProgramFingerprint(b"")
        #: Functions and classes, which are described once, and other values while they are being described.
        self.seen: dict[int, tuple[int, object]] = {}
        #: The user's modules that were met, and the names of globals and attributes in all the code that was.
        self.modules: list[types.ModuleType] = []
        self.names: set[str] = set()
        self.params: Params | None = None
        #: The files of the user's own extension modules.
        self.compiled: list[str] = []
        #: What the caches of `functools` hold.
        self.cached: list[Any] = []

    def digest(self, value: Any) -> bytes:
        self.walk(value)
        if self.modules:
            self._modules_members()
        return digests.of_bytes("\0".join(self.parts).encode(errors="surrogatepass"))

    def fingerprint(self, function: Any, here: Path) -> ProgramFingerprint:
        found = self.found
        found.digest = self.digest(function)
        found.is_function, found.text = True, scripts.text_of(found.code)
        found.names |= self.names
        if loaded := [*python_code.loaded_from(found.code), *self.cached]:
            # The digest has their code, but not what they took from files while the workflow was loaded.
            values = Digester()
            values.names |= self.names | set(re.findall(r"\w+", found.text)) - _LOOKS_UP_NAMES
            found.preloaded = values.digest(loaded)
            found.opaque += values.found.opaque
        if self.params is not None:
            found.params = [name for name in self.params if name in self.strings]
            self.walk([self.params.data[name] for name in found.params])
        found.strings = set(itertools.islice((text for text in self.strings if len(text) < 256), _MOST_STRINGS))
        paths = {os.path.abspath(os.path.join(folder, text)) for text in self.strings for folder in ("", here)}
        # An empty file is a flag, and holds no data.
        found.named = sorted(path for path in paths if os.path.isfile(path) and os.path.getsize(path))
        found.named += self.compiled
        return found

    def walk(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            self.strings.add(value)
            self.parts.append(f"{len(value)}:{value}")
        elif kind in _PLAIN:
            self.parts.append(hex(value) if kind is int else repr(value))
        elif kind in (bytes, bytearray, memoryview):
            self.parts.append(kind.__name__ + digests.of_bytes(value).hex())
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
            self._all("set", sorted(value, key=lambda item: Digester(self.produced).digest(item)))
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

    def _path(self, path: str) -> None:
        self.strings.add(path)
        if self.produced and path.startswith(self.produced):
            content = files.contents(path) if os.path.isdir(path) else files.digest(path)
            self.parts.append(repr((path[len(self.produced) :].split("/")[2:], content)))
        else:
            self.parts.append(f"path {path}")

    def _library(self, module_name: str, name: str) -> None:
        version = vars(sys.modules[module_name.partition(".")[0]]).get("__version__", "")
        if module_name.partition(".")[0] == "hws":
            version = _INTERFACE
        if f"{module_name}.".startswith("hws.workflow."):
            module = _MODULES_IN_KEYS.get(name.partition(".")[0], "hws.workflow")
        elif module_name.startswith("hws."):  # Only the first level below hws is public.
            module = ".".join(module_name.split(".")[:2])
        else:
            module = module_name
        self.parts.append(f"{module} {version} {name}")
        self._refer_to(module_name, name)

    def _refer_to(self, module_name: str, name: str) -> None:
        self.found.libraries.add(module_name.partition(".")[0])
        self.found.names.add(name.rpartition(".")[2])
        file = getattr(sys.modules.get(module_name), "__file__", None) or ""
        if file.endswith(".so") and not user_code.is_library_module(module_name):
            self.compiled.append(file)

    def _module(self, module: types.ModuleType) -> None:
        if user_code.is_library_module(module.__name__):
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
        takes_all = not names or names & _LOOKS_UP_NAMES
        used = [name for name in sorted(members) if (not name.startswith("__") if takes_all else name in names)]
        self.found.remembers |= any(_could_be_cache(members[name]) for name in used)
        self._all("names", [{name: members[name] for name in used}])

    def _function(self, function: types.FunctionType) -> None:
        cells = cells_of(function)
        if user_code.is_library_file(function.__code__.co_filename):
            self._library(function.__globals__.get("__name__", "builtins"), function.__qualname__)
            self._all("wrapper", [cell for cell in cells if callable(cell) or type(cell) in (str, int, float, bool)])
            self.walk(vars(function).get("registry"))  # Of functools.singledispatch.
            return
        names = {"", *user_code.names_in(function.__code__)}
        self.names |= names
        self.found.remembers |= any(map(_could_be_cache, [*cells, *(function.__defaults__ or ())]))
        self._all(
            "function", [function.__code__, function.__defaults__, function.__kwdefaults__, cells, vars(function)]
        )
        self._members(function.__globals__, names - {"getattr"})  # getattr() reaches no global.
        imported = python_code.imported_packages(function.__code__, function.__globals__.get("__package__") or "")
        self.found.libraries |= imported
        self.found.code += python_code.files_of(imported)

    def _class(self, cls: type) -> None:
        if user_code.is_library_module(cls.__module__):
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
        if isinstance(value, Params):
            self.params = value
        elif isinstance(value, HasStandIn):
            self.walk(value.stand_in())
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
            self.found.remembers = True
            self.walk(value.func)
        elif _is_library_wrapper(value):
            if hasattr(value, "cache_info"):
                self.found.remembers = True
                self.cached += _cached_by(value)
            self._all(kind.__name__, [value.__wrapped__])
        else:
            self._as_pickled(value, kind)

    def _as_pickled(self, value: Any, kind: type) -> None:
        reduce = copyreg.dispatch_table.get(kind)  # type: ignore[attr-defined]
        try:
            recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # Classes refuse with errors of their own choice.
            self.found.opaque.append(f"a {kind.__module__}.{kind.__qualname__}, whose content cannot be compared")
            return
        if isinstance(recipe, str):
            self.parts.append(f"{getattr(value, '__module__', '')} {recipe}")
            self._refer_to(getattr(value, "__module__", None) or kind.__module__, recipe)
        else:
            self._all("object", [kind, *recipe[:3], *(items and list(items) for items in recipe[3:5])])


def _is_word(key: Any) -> bool:
    return type(key) is str and key.isidentifier()


def _is_library_wrapper(value: Any) -> bool:
    """A wrapper of the user's own has code and state that count too."""
    wraps = isinstance(value, classmethod) or (callable(value) and hasattr(value, "__wrapped__"))
    return wraps and user_code.is_library_module(type(value).__module__)


def _cached_by(function: Any) -> list[Any]:
    """The arguments and results in an `lru_cache`, which only the garbage collector can list."""
    if not function.cache_info().currsize:
        return []
    return [thing for thing in gc.get_referents(function) if thing is not vars(function) and not _is_cache_link(thing)]


def _is_cache_link(thing: Any) -> bool:
    first = next(iter(thing.values()), None) if type(thing) is dict else thing
    return type(first).__name__ == "_lru_list_elem"


def cells_of(function: types.FunctionType) -> list[Any]:
    """What each holds, or None."""
    return list(map(user_code.enclosed_by(function).get, function.__code__.co_freevars))


def _could_be_cache(value: Any) -> bool:
    return value is None or (isinstance(value, dict | list | set) and not value)
