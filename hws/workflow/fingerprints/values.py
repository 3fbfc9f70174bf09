"""Digests a workflow's functions and tuples, and notes on the way what else their results may depend on.

`FunctionState` visits the same values to tell whether a function has changed any, as when it caches what it has read.
It is asked after every call that reads a file, so what is too large to look at so often counts as changed.
"""

from __future__ import annotations

import dis
import functools
import gc
import importlib.util
import itertools
import os
import re
import sys
import types
from collections import deque
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from hws.support import user_code
from hws.support.content_digests import LOOKS_UP_NAMES, ContentDigester, cells_of, is_library_wrapper
from hws.workflow.fingerprints import files, scripts
from hws.workflow.model.params import Params
from hws.workflow.model.program import ProgramFingerprint

_MOST_STRINGS = 100_000
_MOST_ITEMS = 200
_LARGEST_ARRAY_BYTES = 1 << 16


class Digester(ContentDigester):
    def __init__(self, produced: str | None = None) -> None:
        """A path below the folder `produced` counts by its file's name and content, not by where it is."""
        super().__init__()
        self.produced = produced
        self.found = ProgramFingerprint(b"", opaque=self.opaque)
        self.params: Params | None = None
        #: The files of the user's own extension modules.
        self.compiled: list[str] = []
        #: What the caches of `functools` hold.
        self.cached: list[Any] = []

    def fingerprint(self, function: Any, here: Path) -> ProgramFingerprint:
        found = self.found
        found.digest = self.digest(function)
        found.is_function, found.text = True, scripts.text_of(found.code)
        found.names |= self.names
        if loaded := [*loaded_from(found.code), *self.cached]:
            # The digest has their code, but not what they took from files while the workflow was loaded.
            values = Digester()
            values.names |= self.names | set(re.findall(r"\w+", found.text)) - LOOKS_UP_NAMES
            found.preloaded = values.digest(loaded)
            found.opaque += values.opaque
        if self.params is not None:
            found.params = [name for name in self.params if name in self.strings]
            self.walk([self.params.data[name] for name in found.params])
        found.strings = set(itertools.islice((text for text in self.strings if len(text) < 256), _MOST_STRINGS))
        paths = {os.path.abspath(os.path.join(folder, text)) for text in self.strings for folder in ("", here)}
        # An empty file is a flag, and holds no data.
        found.named = sorted(path for path in paths if os.path.isfile(path) and os.path.getsize(path))
        found.named += self.compiled
        return found

    def _fresh(self) -> Digester:
        return Digester(self.produced)

    def _path(self, path: str) -> None:
        if self.produced and path.startswith(self.produced):
            self.strings.add(path)
            content = files.contents(path) if os.path.isdir(path) else files.digest(path)
            self.parts.append(repr((path[len(self.produced) :].split("/")[2:], content)))
        else:
            super()._path(path)

    def _refer_to(self, module_name: str, name: str) -> None:
        self.found.libraries.add(module_name.partition(".")[0])
        self.found.names.add(name.rpartition(".")[2])
        file = getattr(sys.modules.get(module_name), "__file__", None) or ""
        if file.endswith(".so") and not user_code.is_library_module(module_name):
            self.compiled.append(file)

    def _variables(self, variables: dict[str, Any]) -> None:
        self.found.remembers |= any(map(_could_be_cache, variables.values()))
        super()._variables(variables)

    def _function(self, function: FunctionType) -> None:
        super()._function(function)
        if not user_code.is_library_file(function.__code__.co_filename):
            self.found.remembers |= any(map(_could_be_cache, [*cells_of(function), *(function.__defaults__ or ())]))
            imported = imported_packages(function.__code__, function.__globals__.get("__package__") or "")
            self.found.libraries |= imported
            self.found.code += files_of(imported)

    def _object(self, value: Any, kind: type) -> None:
        if isinstance(value, Params):
            self.params = value
            return
        if isinstance(value, functools.cached_property):
            self.found.remembers = True
        elif is_library_wrapper(value) and hasattr(value, "cache_info") and not isinstance(value, MethodType):
            self.found.remembers = True
            self.cached += _cached_by(value)
        super()._object(value, kind)


def _cached_by(function: Any) -> list[Any]:
    """The arguments and results in an `lru_cache`, which only the garbage collector can list."""
    if not function.cache_info().currsize:
        return []
    return [thing for thing in gc.get_referents(function) if thing is not vars(function) and not _is_cache_link(thing)]


def _is_cache_link(thing: Any) -> bool:
    first = next(iter(thing.values()), None) if type(thing) is dict else thing
    return type(first).__name__ == "_lru_list_elem"


def _could_be_cache(value: Any) -> bool:
    return value is None or (isinstance(value, dict | list | set) and not value)


class FunctionState(Digester):
    """Visits the values that a fingerprint would, and keeps a getter for each that can change."""

    def __init__(self, function: Any) -> None:
        super().__init__()
        #: Each getter gives the objects that something holds now.
        self.getters: list[Callable[[], list[Any]]] = []
        self.is_changed = False
        self.digest(function)
        self.first = self._snapshot()
        self.parts, self.strings = [], set()

    def has_changed(self) -> bool:
        """Stays true even if the state changes back."""
        if not self.is_changed:
            now = self._snapshot()
            self.is_changed = len(now) != len(self.first) or not all(map(_is_same, now, self.first))
        return self.is_changed

    def note_change(self) -> None:
        """It has changed in a fork of this process."""
        self.is_changed = True

    def _snapshot(self) -> list[Any]:
        return [item for getter in self.getters for item in getter()]

    def _compound(self, value: Any, kind: type) -> None:
        if isinstance(value, tuple):
            self._all("", value)
        elif isinstance(value, dict | list | set | deque) and len(value) > _MOST_ITEMS:
            self.is_changed = True
        elif isinstance(value, dict | list | set | deque):
            self.getters.append(functools.partial(_items, value))
            self._all("", _items(value))
        else:
            if isinstance(value, types.FunctionType):
                self.getters.append(functools.partial(cells_of, value))
            elif isinstance(value, type) and not user_code.is_library_module(value.__module__):
                self.getters.append(lambda: list(vars(value).values()))
            elif hasattr(kind, "cache_info"):
                self.getters.append(lambda: [value.cache_info().currsize])
            super()._compound(value, kind)

    def _members(self, members: dict[str, Any], names: set[str]) -> None:
        watched = sorted(names)  # Also those that are not yet defined.
        self.getters.append(lambda: list(map(members.get, watched)))
        super()._members(members, names)

    def _as_pickled(self, value: Any, kind: type) -> None:
        getter = functools.partial(_attributes, value)
        self.getters.append(getter)
        if isinstance(value, functools.partial):
            self._all("", [value.func, value.args, value.keywords])
        elif isinstance(value, types.SimpleNamespace) or not user_code.is_library_module(kind.__module__):
            self._all("", [kind, *getter()])
        elif kind.__name__ == "ndarray" and value.nbytes <= _LARGEST_ARRAY_BYTES:
            self.getters.append(lambda: [hash(value.tobytes())])
        elif kind.__hash__ is None:  # Such as a large array or a data frame, which can be filled in place.
            self.is_changed = True


def _items(container: Any) -> list[Any]:
    return [len(container), *(container.values() if isinstance(container, dict) else container)]


def _attributes(value: Any) -> list[Any]:
    slots = [slot for cls in type(value).__mro__ if "__slots__" in vars(cls) for slot in vars(cls).items()]
    filled = [getattr(value, name, None) for name, slot in slots if isinstance(slot, types.MemberDescriptorType)]
    return [*getattr(value, "__dict__", {}).values(), *filled]


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (type(first) is int is type(second) and first == second)


def imported_packages(code: CodeType, package: str) -> set[str]:
    """The top-level names of what the code imports when it is called."""
    codes = user_code.with_inner_code(code)
    steps = [step for inner in codes for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
    # The number of leading dots is loaded two steps before an import.
    names = (
        package if steps[at - 2].argval else step.argval
        for at, step in enumerate(steps)
        if step.opname == "IMPORT_NAME"
    )
    return {name.partition(".")[0] for name in names} - {"", "__main__"}


def files_of(packages: set[str]) -> list[str]:
    """The user's files among those of these packages. A package counts whole."""
    found = []
    for spec in filter(None, map(importlib.util.find_spec, sorted(packages))):
        for place in spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else []):
            if not user_code.is_library_file(f"{place}/"):
                found += sorted(map(str, Path(place).rglob("*.py"))) if Path(place).is_dir() else [place]
    return scripts.reach(found)[0]


def loaded_from(paths: list[str]) -> list[ModuleType]:
    wanted = set(paths)
    modules = sorted(sys.modules.items()) if wanted else []
    return [module for _, module in modules if getattr(module, "__dict__", {}).get("__file__") in wanted]
