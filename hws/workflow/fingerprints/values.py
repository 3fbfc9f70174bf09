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
from collections.abc import Iterator
from pathlib import Path
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from hws.support import user_code
from hws.support.digests import LOOKS_UP_NAMES, ContentDigester, cells_of, is_library_wrapper
from hws.workflow.fingerprints import ANY_NAME, ProgramFingerprint, files, scripts
from hws.workflow.params import Params

_MOST_STRINGS = 100_000
_ASSIGNS_ANY_NAME = {"setattr", "globals", "vars", "__dict__", "exec"}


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
        found.remembers |= _can_change(function)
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
        self.found.remembers |= any(map(_can_change, variables.values()))
        super()._variables(variables)

    def _function(self, function: FunctionType) -> None:
        super()._function(function)
        if not self._is_library_function(function):
            named = vars(function) | (function.__kwdefaults__ or {})
            self.found.remembers |= _can_change((*cells_of(function), function.__defaults__, *named.values()))
            self.found.assigned |= _assigned_by(function.__code__)
            imported = imported_packages(function.__code__, function.__globals__.get("__package__") or "")
            self.found.libraries |= imported
            self.found.code += files_of(imported)

    def _object(self, value: Any, kind: type) -> None:
        if isinstance(value, Params):
            self.params = value
            return
        if is_library_wrapper(value) and hasattr(value, "cache_info") and not isinstance(value, MethodType):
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


def _can_change(value: Any) -> bool:
    """Other than by an assignment. What a function or a module holds is asked about when the digest comes to it."""
    if isinstance(value, functools.partial):
        value = value.func, *value.args, *value.keywords.values()
    if isinstance(value, tuple | frozenset):
        return any(map(_can_change, value))
    if isinstance(value, MethodType | BuiltinMethodType):
        return _can_change(value.__self__)
    if isinstance(value, Params | FunctionType | ModuleType):
        return False
    kind = value if isinstance(value, type) else type(value)
    is_holder = type(value).__hash__ is None or isinstance(value, Iterator) or hasattr(kind, "cache_info")
    return is_holder or not user_code.is_library_module(kind.__module__)


def _assigned_by(code: CodeType) -> set[str]:
    steps = [step for inner in user_code.with_inner_code(code) for step in dis.get_instructions(inner)]
    names = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_ATTR")}
    has_nonlocal = any(step.opname == "STORE_DEREF" and step.argval in code.co_freevars for step in steps)
    return names | {ANY_NAME} if has_nonlocal or user_code.names_in(code) & _ASSIGNS_ANY_NAME else names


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
