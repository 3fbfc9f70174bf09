"""Tells the user's own Python files from installed libraries and from hws."""

import os
import sys
import sysconfig
from types import ModuleType

_HWS = os.path.dirname(os.path.dirname(__file__))
_OWN_FOLDERS = (_HWS, sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"))
_LIBRARY_PREFIXES = ("<frozen", *(f"{folder}/" for folder in _OWN_FOLDERS))
#: A cluster's modules put each library in a folder of this name, wherever that may be.
_PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")


def is_library_file(file: str) -> bool:
    return file.startswith(_LIBRARY_PREFIXES) or any(folder in file for folder in _PACKAGE_FOLDERS)


def is_hws_class(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "hws"


def is_users_module(module: object) -> bool:
    # Not getattr(), which makes a lazy module load what it stands for.
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return isinstance(file, str) and not is_library_file(file)


def loaded_modules() -> list[ModuleType]:
    """The user's, each once. `__main__` is the command that started hws."""
    found = {id(module): module for name, module in list(sys.modules.items()) if name != "__main__"}
    return [module for module in found.values() if is_users_module(module)]
