"""Pickles a job with the code that other processes cannot import: that of a script, or of a notebook's cells.

cloudpickle copies such functions and classes, and the globals that they use. What is added here lets the ranks make
real modules of them again, with their old names. So the rest of hws treats them as it does a user's file: records of
their classes pickle by name, instances keep their globals apart, and checkpoints save those.
"""

from __future__ import annotations

import functools
import importlib
import io
import linecache
import marshal
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from hws.objects import copying, generators, user_code
from hws.objects.copying import Address, Reduced
from hws.objects.digests import is_library_wrapper
from hws.objects.user_code import is_global, module_of
from hws.scheduler.scopes import random_states, variables

Definition = type | FunctionType
Definitions = Mapping[Address, Definition]

_NEW_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
_CACHED_FUNCTION = type(functools.cache(len))
_DISPATCHING_CODE = functools.singledispatch(len).__code__  # type: ignore[attr-defined]


def unnamed_classes(job: Any) -> Definitions:
    """For a job that is not shipped: its classes that pickle cannot find, each with an address that is free."""
    packer = Packer(policy=_without_data, buffer_callback=lambda buffer: False)
    with suppress(Exception):  # Nothing needs to be sent, so whatever is in the way can stay unseen.
        packer.dump(job)
    return {address: cls for address, cls in packer.addresses().items() if not is_global(cls)}


def _without_data(value: Any) -> Any:
    """Passes over what cannot be pickled, and over tables and mapped arrays, which may be huge and hold no code."""
    if isinstance(value, ModuleType | io.IOBase):
        return tuple, ()
    is_code = isinstance(value, type | FunctionType | functools.cached_property) or is_library_wrapper(value)
    if is_code or type(value) in Packer.dispatch_table or user_code.is_hws_class(type(value)):
        return None
    is_data = user_code.is_library_module(type(value).__module__) and copying.is_constant(value)
    return recipe if not is_data and isinstance(recipe := copying.try_reduce(value), tuple) else (tuple, ())


class Packer(copying.Pickler):
    """By default it writes nowhere, and only notes what it meets."""

    def __init__(
        self,
        write: Callable[[Any], object] = lambda data: None,
        policy: Callable[[Any], Any] = lambda value: None,
        **options: Any,
    ) -> None:
        super().__init__(write, policy, **options)
        #: By module that is to be made: its `__file__`, and the globals that it says are no part of the job's state.
        self.files: dict[str, str] = {}
        self.transient: dict[str, list[str]] = {}
        self.sources: dict[str, list[str]] = {}
        #: The user's functions and classes that were copied, in the order in which they were met.
        self.definitions: list[Definition] = []
        #: The random generators that were copied.
        self.generators: list[Any] = []
        self._global_generators = random_states.names_by_id()
        #: The name of each module that is to be made, by the id of its globals here.
        self._homes: dict[int, str] = {}
        self._home_of(vars(sys.modules["__main__"]), "__main__")

    def dump(self, value: Any) -> None:
        self._is_importable = {"__main__": False}
        with ExitStack() as self._undo:
            super().dump(value)

    def usual_recipe(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType):
            self._can_import(value.__module__)
            recipe = super().usual_recipe(value)
            if recipe is NotImplemented or len(recipe) < 3:  # It goes by its name.
                return recipe
            return self._copy_class(value, recipe) if isinstance(value, type) else self._copy_function(value, recipe)
        if isinstance(value, CodeType):  # cloudpickle would drop the name of its file.
            if not user_code.is_library_file(value.co_filename):
                self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        if value is sys.modules["__main__"]:
            return importlib.import_module, ("__main__",)
        if id(value) in self._global_generators:
            return random_states.generator_named, (self._global_generators[id(value)],)
        if generators.has_state(value):
            self.generators.append(value)
        if address := self._address_of_marker(value):
            return _marker, (*address, type(value))
        if type(value) in _NEW_LOCKS:
            return _NEW_LOCKS[type(value)], ()
        return self._copy_wrapper(value) or super().usual_recipe(value)

    def addresses(self, home: str | None = None) -> Definitions:
        """A local class, or that of an earlier cell, needs one too: in the module `home`, or else in its own."""
        named = {(it.__module__, it.__qualname__): it for it in self.definitions if is_global(it)}
        for cls in self.definitions:
            if isinstance(cls, type) and not is_global(cls):
                module, name = home or (cls.__module__ if cls.__module__ in sys.modules else "__main__"), cls.__name__
                while (module, name) in named or hasattr(sys.modules[module], name):
                    name += "_"
                named[module, name] = cls
        return named

    def _address_of_marker(self, value: Any) -> Address | None:
        """Where a module holds it, if it is an object without state, such as `MISSING`, that is told by `is`."""
        kind = type(value)
        is_plain = kind.__reduce_ex__ is object.__reduce_ex__ and not getattr(value, "__dict__", None)
        recipe = copying.try_reduce(value) if is_plain and kind.__reduce__ is object.__reduce__ else None
        is_empty = recipe and len(recipe[1]) == 1 and all(part is None for part in recipe[2:])
        address = self._module_variables.get(id(value)) if is_empty else None
        return address if address and self._can_import(address[0]) else None

    @functools.cached_property
    def _module_variables(self) -> dict[int, Address]:
        modules = user_code.loaded_modules()
        return {id(value): (module.__name__, name) for module in modules for name, value in vars(module).items()}

    def _can_import(self, name: str | None) -> bool:
        """Has cloudpickle copy from a module that was loaded by its path, since its name would not find it."""
        module = sys.modules.get(name or "")
        if name is None or module is None:
            return False
        if name not in self._is_importable:
            self._is_importable[name] = is_found_by_name(module)
            if not self._is_importable[name]:
                self._home_of(vars(module))
                if name not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    self._undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return self._is_importable[name]

    def _home_of(self, namespace: dict[str, Any], name: str = "") -> str:
        if id(namespace) not in self._homes:
            name = name or (namespace["__name__"] if module_of(namespace) else f"__main_{len(self._homes)}__")
            self._homes[id(namespace)], file = name, namespace.get("__file__")
            # Whatever is shipped counts as the user's, even if a library's program has started the caller.
            self.files[name] = file if file and not user_code.is_library_file(file) else "the session"
            self.transient[name] = variables.transient_names(namespace.get("transient"))
        return self._homes[id(namespace)]

    def _copy_class(self, cls: type, recipe: tuple[Any, ...]) -> tuple[Any, ...]:
        """Without cloudpickle's id for the class, by which a copy in this process would overwrite the original."""
        self.definitions.append(cls)
        make, (*arguments, _, extra), *rest = recipe
        return make, (*arguments, None, extra), *rest

    def _copy_function(self, function: FunctionType, recipe: tuple[Any, ...]) -> tuple[Any, ...]:
        """With its globals in a module, and with the cells that it shares with other functions still shared."""
        if function.__code__ is _DISPATCHING_CODE:
            return _dispatching, (vars(function)["__wrapped__"], dict(vars(function)["registry"]))
        module = module_of(function.__globals__)
        if module and self._can_import(module.__name__):
            if user_code.is_users_module(module):
                self.definitions.append(function)
            return copying.reduce_function(function, module)
        file = function.__code__.co_filename
        if not module and not user_code.is_users_file(file):
            return recipe  # A library has generated it, as namedtuple does.
        self.definitions.append(function)
        home = Reduced(importlib.import_module, (self._home_of(function.__globals__),))
        return copying.make_function, (function.__code__, home, function.__closure__), *recipe[2:]

    def _copy_wrapper(self, value: Any) -> Any:
        """A decorator's object that would pickle as a name, or not at all, is made again around its function."""
        compiling = sys.modules.get("hws.filters.compiling")
        if isinstance(value, functools.cached_property):
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if type(value) is _CACHED_FUNCTION:
            decorator, options = _cached, value.cache_parameters()
        elif compiling and type(value) is compiling.Kernel:
            decorator, options = compiling.kernel, value.options
        else:
            return None
        if self._can_import(value.__module__) and is_global(value):
            return getattr, (sys.modules[value.__module__], value.__qualname__)
        return functools.partial(decorator, **options), (value.__wrapped__,)


def is_found_by_name(module: ModuleType) -> bool:
    if not user_code.is_users_module(module):
        return True
    if module.__name__ == "__main__":
        return False
    top = module.__name__.partition(".")[0]
    specs = (finder.find_spec(top, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    spec = next(filter(None, specs), None)
    places = (spec.submodule_search_locations or [str(spec.origin)]) if spec else []
    return any(str(module.__file__).startswith(place) for place in places)


def _marker(module: str, name: str, cls: type) -> Any:
    found = getattr(importlib.import_module(module), name, None)
    return found if type(found) is cls else object.__new__(cls)


def _cached(function: FunctionType, **parameters: Any) -> Any:
    return functools.lru_cache(**parameters)(function)


def _dispatching(function: FunctionType, registry: dict[type, Any]) -> Any:
    dispatching = functools.singledispatch(function)
    for cls, implementation in registry.items():
        dispatching.register(cls, implementation)
    return dispatching
