"""Finds what "file.py:Name" and "package.module:Name" refer to.

A file's module has the same name on every rank, so that instances of its classes can be pickled.
"""

import importlib
import importlib.util
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from hws.errors import InputError, suggest

_folder = Path()


def look_in(folder: Path) -> None:
    """Makes `folder` the one that file references start from, and lets its files import each other."""
    global _folder
    _folder = folder
    if folder.is_absolute() and str(folder) not in sys.path:
        sys.path.append(str(folder))  # Last, so that a user's select.py hides nothing.


def current_folder() -> Path:
    return _folder


@contextmanager
def inside(folder: Path | None) -> Iterator[None]:
    before = _folder
    look_in(folder or before)
    try:
        yield
    finally:
        look_in(before)


def load_reference(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise InputError(f'"{reference}" should be "file.py:Name" or "package.module:Name"')
    found: Any = load_file(_folder / source) if source.endswith(".py") else _load_module(source)
    for attribute in name.split("."):
        if not hasattr(found, attribute):
            public = (known for known in dir(found) if not known.startswith("_"))
            raise InputError(f'{source} has no "{attribute}"; {suggest(attribute, public)}')
        found = getattr(found, attribute)
    return found


def load_file(path: Path, *, afresh: bool = False) -> ModuleType:
    if not path.is_file():
        neighbours = (file.name for file in path.parent.glob("*.py"))
        raise InputError(f"there is no file {path}; {suggest(path.name, neighbours)}")
    path = path.resolve()
    source = path.read_bytes()
    # A running job may be given a file that was edited since it was loaded, and then needs both versions.
    versioned = f"{path.stem.replace('.', '_')}_{zlib.crc32(source):08x}{zlib.crc32(bytes(path)):08x}"
    if versioned in sys.modules and not afresh:
        return sys.modules[versioned]
    name = _module_name(path)
    if name in sys.modules and not afresh:
        if getattr(sys.modules[name], "__hws_version__", versioned) == versioned:
            return _register(sys.modules[name], versioned)
        name = versioned
    importlib.invalidate_caches()
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return _register(module, versioned)


def _register(module: ModuleType, versioned: str) -> ModuleType:
    vars(module)["__hws_version__"] = versioned
    sys.modules[versioned] = module
    return module


def _module_name(path: Path) -> str:
    """The name that `import` would load this file by, if there is one, so that it is loaded once."""
    if path.stem.isidentifier() and path.stem != "__main__":
        spec = importlib.util.find_spec(path.stem)
        if spec and spec.origin and Path(spec.origin).resolve() == path:
            return path.stem
    return f"{path.stem.replace('.', '_')}_{zlib.crc32(bytes(path)):08x}"


def _load_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            raise InputError(f'there is no module "{name}"') from None
        raise
