"""Takes a job to other processes, with the code that they cannot import: that of a script, or of a notebook's cells.

cloudpickle copies such functions and classes, and the globals that they use. What is added here lets the ranks make
real modules of them again, with their old names. So the rest of hws treats them as it does a user's file: records of
their classes pickle by name, instances keep their globals apart, and checkpoints save those.

The other modules are imported anew on the ranks, and what the script has set in them goes along as settings. How such
a variable began is no longer known in the script. So each is sent with a digest, and a rank takes it if its own import
has given something else. What cannot be sent is compared, and the job is refused if it differs.
"""

from __future__ import annotations

import decimal
import functools
import hashlib
import importlib
import io
import linecache
import marshal
import pickle
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from hws.errors import TopologyError
from hws.scheduler.state import random_states, variables
from hws.scheduler.state.variables import Place, Reach, is_submodule
from hws.support import copying, generators, user_code
from hws.support.copying import Address, Reduced
from hws.support.digests import ContentDigester, is_library_wrapper, of_value
from hws.support.user_code import is_global, module_of

Definition = type | FunctionType
Definitions = Mapping[Address, Definition]

#: A larger value is compared and not sent, since the ranks would hold it twice.
MOST_SENT_BYTES = 64 << 20
#: A variable that the job's code does not name may still be found by getattr(), and is sent if it is this small.
_MOST_UNNAMED_BYTES = 1 << 20
_SCALARS = (bool, int, float, str, type(None))
_NEW_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
_CACHED_FUNCTION = type(functools.cache(len))
_DISPATCHING_CODE = functools.singledispatch(len).__code__  # type: ignore[attr-defined]


class Parcel(NamedTuple):
    #: Three pickles with one memo: what sets up the modules; the job; and what was met in it.
    pickled: bytes
    #: The `__file__` of each module that is to be made.
    files: dict[str, str]
    #: The lines of cells and scripts, for tracebacks and for whatever reads a function's source.
    sources: dict[str, list[str]]
    #: For a checkpoint, those of the variables of the modules that are imported.
    digests: dict[str, str]
    #: For a job that runs some time after it was packed: the states that the random generators have by then.
    later_states: list[Any] | None = None


class Packed(NamedTuple):
    parcel: Parcel
    #: The caller's own objects, by the addresses of their copies.
    originals: Definitions
    #: The caller's random generators, in the order of their copies.
    generators: list[Any]

    def with_current_generators(self) -> Packed:
        """Or else two jobs that were packed one after the other would draw the same numbers."""
        return self._replace(parcel=self.parcel._replace(later_states=generators.get_states(self.generators)))


def pack(job: Any, file: str | None = None, *, has_checkpoint: bool = False) -> Packed:
    """With the job's `file` it is for other processes, and without for this one. `job` is None if the file has it."""
    # A workflow seeds its activations in its own way, and a .py file may have one.
    is_topology = file is not None and (not file.endswith(".py") if job is None else isinstance(job, dict))
    settings = file and _settings(job, file, with_generators=is_topology)
    shared = list(generators.global_generators().values()) if is_topology else []
    packer, for_checkpoint = Packer((pickled := io.BytesIO()).write), Packer()
    try:
        packer.dump((settings, Reduced(generators.set_states, (shared, generators.get_states(shared)))))
        packer.dump(job)
        if has_checkpoint:  # The settings depend on where the job runs, and what a checkpoint knows must not.
            for_checkpoint.dump(job)
    except Exception as error:
        raise TopologyError(_cannot_pack(packer.definitions, error)) from None
    originals, sent = packer.addresses("__main__"), [*shared, *packer.generators]
    packer.dump((originals, for_checkpoint.definitions, sent, packer.transient))
    digests = _digests_of_settings(job) if has_checkpoint else {}
    return Packed(Parcel(pickled.getvalue(), packer.files, packer.sources, digests), originals, sent)


@contextmanager
def unpacked(parcel: Parcel) -> Iterator[tuple[Any, list[Any]]]:
    """Gives the job and its random generators. Inside, the modules of its code stand in for others of their names."""
    digests: dict[str, str] = {}
    modules = {name: ModuleType(name) for name in parcel.files}
    for name, module in modules.items():
        vars(module).update({"__file__": parcel.files[name], user_code.SHIPPED: (digests, parcel.digests)})
    for file, lines in parcel.sources.items():
        linecache.cache.setdefault(file, (sum(map(len, lines)), None, lines, file))
    displaced = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        unpickler = pickle.Unpickler(io.BytesIO(parcel.pickled))
        _, job, (definitions, to_digest, copies, transient) = (unpickler.load() for _ in range(3))
        for name in filter(transient.get, modules):
            vars(modules[name]).setdefault("transient", transient[name])
        if parcel.later_states:
            generators.set_states(copies, parcel.later_states)
        with named(definitions):
            digests |= _digests(to_digest, copies)
            yield job, copies
    finally:
        for name in modules:
            del sys.modules[name]
        sys.modules.update(displaced)


@contextmanager
def named(definitions: Definitions) -> Iterator[None]:
    """Inside, pickle finds each definition at its address."""
    with ExitStack() as undo:
        for (module, name), definition in definitions.items():
            for attribute, value in (("__module__", module), ("__qualname__", name)):
                undo.callback(setattr, definition, attribute, getattr(definition, attribute))
                setattr(definition, attribute, value)
            vars(sys.modules[module])[name] = definition
            undo.callback(vars(sys.modules[module]).pop, name, None)
        yield


def _digests(definitions: list[Definition], copies: list[Any]) -> dict[str, str]:
    """By name. Each covers the code and the values that the definition reaches, but not its lines or comments."""
    by_name = defaultdict(list)
    for definition in definitions:
        by_name[definition.__qualname__.partition(".")[0]].append(definition)
    # One with no seed is new in each run of the script, and the checkpoint has its streams.
    states = generators.get_states(unseeded := list(filter(generators.is_unseeded, copies)))
    for generator in unseeded:
        generators.seed(generator, 0)
    digests = {name: ContentDigester().digest(namesakes).hex() for name, namesakes in by_name.items()}
    generators.set_states(unseeded, states)
    return digests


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
            self._is_importable[name] = _is_found_by_name(module)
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


def _is_found_by_name(module: ModuleType) -> bool:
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


def _cannot_pack(definitions: list[Definition], error: Exception) -> str:
    """The function that was met last is the nearest to the value that failed."""
    problem = f"cannot be sent to the ranks ({error}); make it there, in a filter's start() or in a function"
    for function in reversed(definitions):
        if isinstance(function, FunctionType):
            code = function.__code__
            values = {name: function.__globals__.get(name) for name in sorted(user_code.names_in(code))}
            for name, value in (values | user_code.enclosed_by(function)).items():
                if not isinstance(value, type | FunctionType) and not _can_pack(value):
                    return f'{code.co_filename}:{code.co_firstlineno}: {code.co_name} uses "{name}", which {problem}'
    return f"the job holds a value that {problem}"


def _can_pack(value: Any) -> bool:
    with suppress(Exception):
        Packer().dump(value)
        return True
    return False


# Settings.


class Setting(NamedTuple):
    #: A module's name. That of a class or a function in it may follow, after a colon.
    holder: str
    name: str
    #: None if the rank is to take the value whatever it has.
    digest: str | None
    is_sent: bool = True
    value: Any = None


def _settings(job: Any, file: str, *, with_generators: bool) -> Reduced:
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


def _digests_of_settings(job: Any) -> dict[str, str]:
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
    return list(filter(_is_found_by_name, variables.with_their_imports(modules)))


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
