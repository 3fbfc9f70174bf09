"""What a script has set in the modules that the ranks import anew.

How such a variable began is no longer known in the script. So each is sent with a digest, and a rank takes it if its
own import has given something else. What cannot be sent is compared, and the job is refused if it differs.
"""

from __future__ import annotations

import decimal
import hashlib
import importlib
import io
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from hws.errors import TopologyError
from hws.objects import copying, user_code
from hws.objects.copying import Reduced
from hws.objects.digests import of_value
from hws.scheduler.scopes import variables
from hws.scheduler.scopes.variables import Place, Reach, is_submodule
from hws.shipping.packer import Packer, is_found_by_name

#: A larger value is compared and not sent, since the ranks would hold it twice.
MOST_SENT_BYTES = 64 << 20
#: A variable that the job's code does not name may still be found by getattr(), and is sent if it is this small.
_MOST_UNNAMED_BYTES = 1 << 20
_SCALARS = (bool, int, float, str, type(None))


class Setting(NamedTuple):
    #: A module's name. That of a class or a function in it may follow, after a colon.
    holder: str
    name: str
    #: None if the rank is to take the value whatever it has.
    digest: str | None
    is_sent: bool = True
    value: Any = None


def for_job(job: Any, file: str, *, with_generators: bool) -> Reduced:
    """Unpickling applies them. A job that is in a file may use anything in the loaded modules of its folder."""
    if job is None:
        folder = Path(file).resolve().parent
        near = [it for it in user_code.loaded_modules() if Path(str(it.__file__)).resolve().is_relative_to(folder)]
    else:
        near = _modules_named_in(job)
    reach = Reach([("job", job), *(it for module in near for it in vars(module).items() if it[0][:2] != "__")])
    settings = []
    for key, place, value in _variables_in(_importable([*near, *reach.modules])):
        is_named = job is None or place in reach.places or callable(value)
        trial = _Trial(value, None if is_named else _MOST_UNNAMED_BYTES)
        if variables.is_transient(*place) or (trial.drawn_from and not with_generators):
            continue
        if trial.is_sendable:  # The caller's generators must be those that the ranks draw from.
            settings.append(Setting(key, place.name, None if trial.drawn_from else trial.digest, value=trial.value))
        elif is_named and (trial.is_whole or place.identity not in reach.assigned):
            settings.append(Setting(key, place.name, trial.digest, is_sent=False))
    of_libraries = {module.__name__: found for module in reach.modules if (found := _options_of(module))}
    return Reduced(_apply, (settings, of_libraries, decimal.getcontext()))


def digests_for(job: Any) -> dict[str, str]:
    """By name, the small variables that the job uses of the modules that the ranks import."""
    reach, found = Reach([("job", job)]), {}
    for key, place, value in _variables_in(_importable(reach.modules)):
        if place in reach.places and place.identity not in reach.assigned and not variables.is_transient(*place):
            trial = _Trial(value, _MOST_UNNAMED_BYTES)
            if trial.is_whole and not trial.drawn_from:
                found[f"{key}.{place.name}"] = of_value(value)
    return found


def _apply(settings: list[Setting], of_libraries: Mapping[str, Mapping[str, Any]], context: decimal.Context) -> None:
    decimal.setcontext(context)
    for module_name, options in of_libraries.items():
        with suppress(ImportError):  # A library has made it up.
            module = importlib.import_module(module_name)
            vars(module).update({name: options[name] for name in options.keys() & _options_of(module).keys()})
    modules = {it.holder: importlib.import_module(it.holder.partition(":")[0]) for it in settings}
    holders = variables.holders_in(set(modules.values()), with_filters=True)
    own = {(key, name): value for key, holder in holders.items() for name, value in _members(holder).items()}
    for key, name, _, is_sent, value in [it for it in settings if it.holder in holders and _differs(it, own)]:
        if not is_sent:
            raise TopologyError(
                f'{modules[key].__file__}: the script has changed "{name}", which is too large to be sent '
                "to the ranks or cannot be pickled; set it there, in a filter's start() or in a function. "
                f'If each rank is to keep what its own import makes, write `transient = ("{name}",)` beside it'
            )
        variables.write(holders[key], name, value)


def _differs(setting: Setting, own: variables.Values) -> bool:
    variable = setting.holder, setting.name
    return variable not in own or setting.digest is None or _Trial(own[variable]).digest != setting.digest


class _Trial:
    """Pickles a value for its size and its digest alone."""

    def __init__(self, value: Any, most_bytes: int | None = None, levels: int = 3) -> None:
        self.value = _unnamed(value)
        self._hash, self._size, self._most_bytes = hashlib.blake2b(), 0, most_bytes
        packer = Packer(self._write, _comparably)
        # Each process has its own order for a set of texts.
        is_set_of_texts = type(value) in (set, frozenset) and all(type(item) is str for item in value)
        try:
            packer.dump(sorted(value) if is_set_of_texts else self.value)
            self.is_whole, self.digest = True, self._hash.hexdigest()
        except Exception:
            self.is_whole, self.digest = False, "" if most_bytes else _outline(value, levels)
        self.drawn_from = packer.generators
        self.is_sendable = self.is_whole and self._size <= MOST_SENT_BYTES

    def _write(self, data: Any) -> None:
        self._size += memoryview(data).nbytes
        if self._most_bytes and self._size > self._most_bytes:
            raise OverflowError
        self._hash.update(data.raw() if hasattr(data, "raw") else data)


def _comparably(value: Any) -> Any:
    if isinstance(value, io.IOBase | weakref.finalize) or hasattr(type(value), "__del__") or _is_mapped(value):
        raise TypeError("it stands for something outside the process, such as a file")
    if isinstance(value, CodeType):  # What marshal writes depends on counts of references.
        return tuple, ((value.co_filename, value.co_firstlineno, value.co_code),)
    return None


def _outline(value: Any, levels: int) -> str:
    """What can be compared of a value that cannot be pickled: of a library's object, only its class."""
    if _is_mapped(value):
        return repr((value.filename, value.offset, value.shape))
    parts = dict(enumerate(value)) if isinstance(value, list | tuple) else value
    if not (isinstance(parts, dict) or user_code.is_library_module(type(value).__module__)):
        parts = getattr(value, "__dict__", None)
    if levels and isinstance(parts, dict):
        return of_value({key: _Trial(it, levels=levels - 1).digest for key, it in parts.items()})
    return f"{type(value).__qualname__} {getattr(value, 'name', '') if isinstance(value, io.IOBase) else ''}"


def _is_mapped(value: Any) -> bool:
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].memmap)


def _unnamed(value: Any) -> Any:
    """A wrapper that has taken a function's name would be pickled as that name, which on a rank is the function."""
    is_users = isinstance(value, FunctionType) and not user_code.is_library_file(value.__code__.co_filename)
    if is_users and hasattr(value, "__wrapped__"):
        make, arguments, attributes, *_ = copying.reduce_function(value, value)
        copying.set_attributes(value := make(*arguments), attributes)
    return value


def _variables_in(modules: list[ModuleType]) -> Iterator[tuple[str, Place, Any]]:
    """Each with its holder's name and its value."""
    for key, holder in variables.holders_in(modules, with_filters=True).items():
        yield from ((key, Place(holder, name), value) for name, value in _members(holder).items())


def _members(holder: variables.Holder) -> dict[str, Any]:
    """Its variables, and whatever stands in the place of a function, a class or an imported module."""
    found = variables.held_by(holder)
    for name, value in vars(holder).items():
        function = getattr(value, "fget", None) if isinstance(value, property) else value
        function = value.__func__ if isinstance(value, staticmethod | classmethod) else function
        if isinstance(function, FunctionType):
            home = holder.__name__ if isinstance(holder, ModuleType) else holder.__module__
            is_from_home, code = function.__globals__.get("__name__") == home, function.__code__
            is_special = name.startswith("__") and (is_from_home or not user_code.is_users_file(code.co_filename))
            if not (is_special or (is_from_home and code.co_name == name) or name == "__wrapped__"):
                found[name] = value
        elif isinstance(value, type | ModuleType) and not (name.startswith("__") or is_submodule(holder, name)):
            found[name] = value
    # A topology or a compiled function is better made anew.
    return {name: it for name, it in found.items() if not f"{type(it).__module__}.".startswith(("hws.", "numba."))}


def _importable(modules: Iterable[ModuleType]) -> list[ModuleType]:
    """Any other is copied with the job."""
    return list(filter(is_found_by_name, variables.with_their_imports(modules)))


def _modules_named_in(job: Any) -> list[ModuleType]:
    """The loaded ones of those that a document's filters name as in "file.py:Name"."""
    tables = job["filters"].values() if isinstance(job, dict) else ()
    texts = (it for table in tables for it in (table.get("use"), *table.get("params", {}).values()))
    sources = {it.rpartition(":")[0].removesuffix(".py").rpartition("/")[2] for it in texts if isinstance(it, str)}
    return [module for module in user_code.loaded_modules() if module.__name__ in sources]


def _options_of(module: ModuleType) -> dict[str, Any]:
    """Of an installed library, only what is public, and a number or a text, is taken for a setting."""
    package = module.__name__.partition(".")[0]
    if package in (*sys.stdlib_module_names, "hws", "numba") or not user_code.is_library_module(module.__name__):
        return {}
    return {name: it for name, it in vars(module).items() if type(it) in _SCALARS and not name.startswith("_")}
