"""The global generators of `random` and NumPy, as variables like any other of the user's."""

import ast
import functools
import importlib
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from hws.support import user_code

#: The name under which they are held.
HOLDER = "the random generators"

#: By module: its functions that get and set the state.
_ACCESSORS = {"random": ("getstate", "setstate"), "numpy.random": ("get_state", "set_state")}
_SEEDING = re.compile(r"seed|set_?state")


class RandomStates:
    def read(self) -> Iterator[tuple[str, Any]]:
        for module, (getter, _) in _ACCESSORS.items():
            if module in sys.modules:
                yield module, getattr(sys.modules[module], getter)()

    def write(self, module: str, state: Any) -> None:
        getattr(importlib.import_module(module), _ACCESSORS[module][1])(state)

    def reseed(self) -> None:
        """From the system's entropy, as in a new process."""
        for module in _ACCESSORS.keys() & sys.modules.keys():
            sys.modules[module].seed()


def are_seeded(modules: Iterable[ModuleType], *, on_import: bool = False) -> bool:
    """Whether the modules call something like `seed()`. If none does, one sequence of numbers is as good as another."""
    return any(_module_seeds(module, on_import) for module in modules)


def _module_seeds(module: ModuleType, on_import: bool) -> bool:
    if shipped := vars(module).get(user_code.SHIPPED):  # Only its functions and classes have come to the ranks.
        return not on_import and any(map(_SEEDING.search, shipped.names))
    return _file_seeds(str(module.__file__), on_import)


@functools.cache
def _file_seeds(file: str, on_import: bool) -> bool:
    with suppress(OSError, ValueError, SyntaxError):  # It is compiled, or has been changed since.
        source = Path(file).read_bytes()
        return bool(_SEEDING.search(source.decode(errors="replace"))) and _seeds(ast.parse(source), on_import)
    return False


def _seeds(node: ast.AST, on_import: bool) -> bool:
    if on_import and isinstance(node, ast.FunctionDef | ast.Lambda):
        return False
    if isinstance(node, ast.Call) and _SEEDING.search(getattr(node.func, "attr", getattr(node.func, "id", ""))):
        return True
    return any(_seeds(child, on_import) for child in ast.iter_child_nodes(node))
