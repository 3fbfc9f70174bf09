"""Digests a workflow's functions and tuples, and notes on the way what else their results may depend on."""

from __future__ import annotations

import dis
import functools
import gc
import importlib.util
import itertools
import os
import re
import sys
from collections import deque
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from hws.support import user_code
from hws.support.digests import LOOKS_UP_NAMES, ContentDigester, cells_of, is_library_wrapper
from hws.workflow.fingerprints import ProgramFingerprint, files, scripts
from hws.workflow.params import Params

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
        if not self._is_library_function(function):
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


class FunctionState:
    """Tells whether a function has changed any value that it uses, as when it caches what it has read."""

    def __init__(self, function: Any) -> None:
        self.function = function
        #: What counts by its id in `first`, so that nothing else gets that id.
        self.held: list[Any] = []
        self.first = self._digest(self.held)
        self.is_changed = self.first is None

    def has_changed(self) -> bool:
        """Stays true even if the state changes back."""
        self.is_changed = self.is_changed or self._digest([]) != self.first
        return self.is_changed

    def note_change(self) -> None:
        """It has changed in a fork of this process."""
        self.is_changed = True

    def _digest(self, held: list[Any]) -> bytes | None:
        with suppress(OverflowError):
            return _SmallValues(held).digest(self.function)
        return None


class _SmallValues(ContentDigester):
    """Runs after every call that reads a file, so it raises OverflowError for what is too large to look at so often."""

    def __init__(self, held: list[Any]) -> None:
        super().__init__()
        self.held = held

    def walk(self, value: Any) -> None:
        if type(value) in (str, float):  # An equal one in its place may have come from a file.
            self._by_identity(value)
        else:
            super().walk(value)

    def _by_identity(self, value: Any) -> None:
        self.held.append(value)
        self.parts.append(f"id {id(value)}")

    def _compound(self, value: Any, kind: type) -> None:
        if isinstance(value, dict | list | tuple | set | frozenset | deque) and len(value) > _MOST_ITEMS:
            raise OverflowError
        if not isinstance(value, CodeType | Params):
            super()._compound(value, kind)

    def _as_pickled(self, value: Any, kind: type) -> None:
        is_small_array = kind.__name__ == "ndarray" and value.nbytes <= _LARGEST_ARRAY_BYTES
        is_holder = isinstance(value, dict | deque | tuple | functools.partial | SimpleNamespace)
        if is_small_array or is_holder or not user_code.is_library_module(kind.__module__):
            super()._as_pickled(value, kind)
        elif kind.__hash__ is None:  # Such as a large array or a data frame, which can be filled in place.
            raise OverflowError
        else:
            self._by_identity(value)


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
