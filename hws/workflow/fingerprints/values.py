"""Digests a workflow's functions and tuples, and notes on the way what else their results may depend on."""

from __future__ import annotations

import dis
import gc
import importlib.util
import itertools
import operator
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from hws.objects import user_code
from hws.objects.digests import LOOKS_UP_NAMES, ContentDigester, is_library_wrapper
from hws.workflow.fingerprints import ProgramFingerprint, files, scripts
from hws.workflow.params import Params

_MOST_STRINGS = 100_000
#: Larger values would take too long to compare after every call, so they count as changed.
_MOST_STATE_BYTES = 1 << 18
#: With these, code can keep something in a place that it does not name.
_REACHES_ANYWHERE = {"setattr", "exec", "eval", "__import__", "modules"}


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

    def _module(self, module: ModuleType) -> None:
        super()._module(module)
        if module in self.modules and (finds_members := vars(module).get("__getattr__")):
            self.found.remembers = True
            self.walk(finds_members)

    def _function(self, function: FunctionType) -> None:
        super()._function(function)
        if not self._is_library_function(function):
            self._note_assignments(function.__code__)
            imported = imported_packages(function.__code__, function.__globals__.get("__package__") or "")
            self.found.libraries |= imported
            self.found.code += files_of(imported)

    def _note_assignments(self, code: CodeType) -> None:
        """Comparing values would miss one that is assigned again as it was, or that is put on a library's module."""
        steps = [step for inner in user_code.with_inner_code(code) for step in dis.get_instructions(inner)]
        stores = ["STORE_GLOBAL"] if code.co_name in ("__init__", "__post_init__") else ["STORE_GLOBAL", "STORE_ATTR"]
        self.found.assigned |= {step.argval for step in steps if step.opname in stores}
        has_nonlocal = any(step.opname == "STORE_DEREF" and step.argval in code.co_freevars for step in steps)
        self.found.remembers |= has_nonlocal or not _REACHES_ANYWHERE.isdisjoint(user_code.names_in(code))

    def _object(self, value: Any, kind: type) -> None:
        if isinstance(value, Params):
            self.params = value
            return
        if is_library_wrapper(value) and hasattr(value, "cache_info") and not isinstance(value, MethodType):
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


class FunctionState:
    """Tells whether any value that a function uses has changed, as when it caches what it has read."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self.first = _Snapshot(function)
        self.is_changed = False

    def has_changed(self) -> bool:
        """Stays true even if the state changes back."""
        self.is_changed = self.is_changed or not self.first.equals(_Snapshot(self.function))
        return self.is_changed


class _Snapshot(ContentDigester):
    def __init__(self, function: Any) -> None:
        super().__init__()
        self.room = _MOST_STATE_BYTES
        #: The texts and floats in lists and dicts. An equal one in the place of one may have come from a file.
        self.members: list[Any] = []
        self.content = None
        with suppress(OverflowError, RuntimeError):  # It is too large or too deep, or a thread is changing it.
            self.content = self.digest(function), "environ" in self.names and dict(os.environ)

    def equals(self, other: _Snapshot) -> bool:
        is_equal = self.content is not None and self.content == other.content
        return is_equal and all(map(operator.is_, self.members, other.members))

    def walk(self, value: Any) -> None:
        self.room -= sys.getsizeof(value, 0)
        if self.room < 0:
            raise OverflowError
        if type(value) in (dict, list):
            members = value.values() if type(value) is dict else value
            self.members += [member for member in members if type(member) in (str, float)]
        if not isinstance(value, CodeType | Params):
            super().walk(value)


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
