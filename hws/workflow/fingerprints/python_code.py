"""Tells the user's own Python code from installed libraries, and reads what a function's bytecode refers to."""

from __future__ import annotations

import dis
import functools
import importlib.util
import site
import sys
import sysconfig
from pathlib import Path
from types import CodeType, ModuleType

from hws.workflow.fingerprints import scripts


@functools.cache
def library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[2])]
    return ("<frozen ", *(f"{folder}/" for folder in folders))


def is_library(module_name: str) -> bool:
    module = sys.modules.get(module_name)
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return file.startswith(library_folders()) if file else module is not None and module_name != "__main__"


def names_in(code: CodeType) -> set[str]:
    """Of globals and of attributes."""
    return {name for inner in _nested(code) for name in inner.co_names}


def imported_packages(code: CodeType, package: str) -> set[str]:
    """The top-level names of what the code imports when it is called."""
    steps = [step for inner in _nested(code) for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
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
            if not f"{place}/".startswith(library_folders()):
                found += sorted(map(str, Path(place).rglob("*.py"))) if Path(place).is_dir() else [place]
    return scripts.reach(found)[0]


def loaded_from(paths: list[str]) -> list[ModuleType]:
    wanted = set(paths)
    modules = sorted(sys.modules.items()) if wanted else []
    return [module for _, module in modules if getattr(module, "__dict__", {}).get("__file__") in wanted]


def _nested(code: CodeType) -> list[CodeType]:
    return [code, *(inner for value in code.co_consts if isinstance(value, CodeType) for inner in _nested(value))]
