"""Reads what a function's bytecode refers to, and finds the user's modules that it imports."""

from __future__ import annotations

import dis
import importlib.util
import sys
from pathlib import Path
from types import CodeType, ModuleType

from hws.support import user_code
from hws.workflow.fingerprints import scripts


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
