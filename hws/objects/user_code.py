"""Tells the user's own Python code from that of installed libraries and of hws, and reads what it refers to."""

import functools
import linecache
import os
import site
import sys
import sysconfig
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

HWS_FOLDER = os.path.dirname(os.path.dirname(__file__))
#: Where hws, Python's own modules and this interpreter's packages are.
LIBRARY_FOLDERS = (
    HWS_FOLDER,
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
_LIBRARY_PREFIXES = ("<frozen", *(f"{folder}/" for folder in LIBRARY_FOLDERS))
#: A cluster's modules put each library in a folder of this name, wherever that may be.
_PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")
#: Marks a module that `hws.run` has made from a script's or a notebook's code. If the job has a checkpoint,
#: it holds the digests by name of that code's definitions, and of the variables that it uses of imported modules.
SHIPPED = "__hws_shipped__"
#: By their ids. There may be thousands, and every job would look at each several times.
_library_modules: dict[int, ModuleType] = {}


@functools.cache
def is_library_file(file: str) -> bool:
    """To ask about a folder, end its path with a slash."""
    return file.startswith(_LIBRARY_PREFIXES) or any(folder in file for folder in _PACKAGE_FOLDERS)


def is_users_file(file: str) -> bool:
    """False also for what a library has generated, such as a dataclass's `__init__`."""
    return not is_library_file(file) and bool(linecache.getlines(file))


def is_library_module(name: str) -> bool:
    """False for a module that is not loaded. A built-in module is a library's."""
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    return is_library_file(file) if file else module is not None and name != "__main__"


def is_hws_class(cls: type) -> bool:
    return str(cls.__module__).partition(".")[0] == "hws"


def is_users_module(module: object) -> bool:
    """Whether it was loaded from a file of the user's."""
    # Not getattr(), which makes a lazy module load what it stands for.
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return isinstance(file, str) and not is_library_file(file)


def module_of(namespace: dict[str, Any]) -> ModuleType | None:
    """None for the globals of exec()."""
    module = sys.modules.get(str(namespace.get("__name__")))
    return module if module and vars(module) is namespace else None


def is_global(definition: Any) -> bool:
    """Whether its name finds a class or a function in its module."""
    return getattr(sys.modules.get(definition.__module__), "__dict__", {}).get(definition.__qualname__) is definition


def loaded_modules() -> list[ModuleType]:
    """The user's, each once. `__main__` is what started the job, unless it was shipped."""
    unknown = {id(module): module for module in list(sys.modules.values()) if id(module) not in _library_modules}
    found = []
    for key, module in unknown.items():
        if is_users_module(module):
            found.append(module)
        elif isinstance(module, ModuleType) and "__file__" in vars(module):
            _library_modules[key] = module
    return [module for module in found if module is not sys.modules["__main__"] or SHIPPED in vars(module)]


def with_inner_code(code: CodeType) -> list[CodeType]:
    """It, and that of the functions, classes and comprehensions within it."""
    return [code, *(inner for it in code.co_consts if isinstance(it, CodeType) for inner in with_inner_code(it))]


def names_in(code: CodeType) -> set[str]:
    """Of globals and of attributes."""
    return {name for inner in with_inner_code(code) for name in inner.co_names}


def enclosed_by(function: FunctionType) -> dict[str, Any]:
    """The variables of its closure that are set."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    return found
