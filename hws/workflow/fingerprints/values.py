"""Digests a workflow's functions and tuples, and notes on the way what else their results may depend on."""

from __future__ import annotations

import functools
import gc
import itertools
import os
import re
import sys
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

from hws.support import user_code
from hws.support.content_digests import LOOKS_UP_NAMES, ContentDigester, cells_of, is_library_wrapper
from hws.workflow.fingerprints import files, python_code, scripts
from hws.workflow.model.params import Params
from hws.workflow.model.program import ProgramFingerprint

_MOST_STRINGS = 100_000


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
        if loaded := [*python_code.loaded_from(found.code), *self.cached]:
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
            imported = python_code.imported_packages(function.__code__, function.__globals__.get("__package__") or "")
            self.found.libraries |= imported
            self.found.code += python_code.files_of(imported)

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
