"""Takes a job to other processes, with the code that they cannot import: that of a script, or of a notebook's cells.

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
import pickle
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from types import CellType, CodeType, FunctionType, ModuleType
from typing import IO, Any, NamedTuple

import cloudpickle

from hws.errors import TopologyError
from hws.scheduler.state import random_states
from hws.scheduler.state.variables import transient_names
from hws.support import copying, generators, signatures, user_code
from hws.support.content_digests import ContentDigester
from hws.support.copying import Reduced
from hws.support.user_code import is_global, module_of

Definition = type | FunctionType
#: A module's name, and a name within it.
Address = tuple[str, str]

_NEW_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
_CACHED_FUNCTION = type(functools.cache(len))
_DISPATCHING_CODE = functools.singledispatch(len).__code__  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Parcel:
    #: Three pickles with one memo: what sets up the modules; the job; and the definitions by their addresses, with a
    #: list of those to digest and the random generators.
    pickled: bytes
    #: The `__file__` of each module that is to be made.
    files: dict[str, str]
    #: The lines of cells and scripts, for tracebacks and for whatever reads a function's source.
    sources: dict[str, list[str]]
    #: For a checkpoint, those of the variables of the modules that are imported.
    digests: dict[str, str]
    #: For a job that runs some time after it was packed: the states that the random generators have by then.
    later_states: list[Any] | None = None


# The side that runs the job.


@contextmanager
def unpacked(parcel: Parcel) -> Iterator[Any]:
    """Gives the job. Inside, the modules of its code stand in for any others of their names."""
    shipped = user_code.Shipped(parcel.digests)
    modules = {name: ModuleType(name) for name in parcel.files}
    for name, module in modules.items():
        vars(module).update({"__file__": parcel.files[name], user_code.SHIPPED: shipped})
    for file, lines in parcel.sources.items():
        linecache.cache.setdefault(file, (sum(map(len, lines)), None, lines, file))
    displaced = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        unpickler = pickle.Unpickler(io.BytesIO(parcel.pickled))
        unpickler.load()
        job = unpickler.load()
        by_address, to_digest, shipped.generators, _ = unpickler.load()
        for generator, state in zip(shipped.generators, parcel.later_states or (), strict=False):
            generators.set_state(generator, state)
        with named(by_address):
            shipped.digests = _digests(to_digest, shipped.generators)
            yield job
    finally:
        for name in modules:
            del sys.modules[name]
        sys.modules.update(displaced)


@contextmanager
def named(definitions: Mapping[Address, Definition]) -> Iterator[None]:
    """Inside, pickle finds each definition at its address."""
    with ExitStack() as undo:
        for (module, name), definition in definitions.items():
            for attribute, value in (("__module__", module), ("__qualname__", name)):
                undo.callback(setattr, definition, attribute, getattr(definition, attribute))
                setattr(definition, attribute, value)
            vars(sys.modules[module])[name] = definition
            undo.callback(vars(sys.modules[module]).pop, name, None)
        yield


def states_of_generators() -> list[Any]:
    """Inside `unpacked`, after the job: for the caller's own generators to go on from."""
    return list(map(generators.get_state, vars(sys.modules["__main__"])[user_code.SHIPPED].generators))


def load_result(file: IO[bytes], originals: Mapping[Address, Definition]) -> Any:
    """Reads what a rank has pickled. Instances of the copies become instances of the caller's own classes."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return originals[module, name] if (module, name) in originals else super().find_class(module, name)

    return Unpickler(file).load()


def _digests(definitions: list[Definition], copies: list[Any]) -> dict[str, str]:
    """By name. Each covers the code and the values that the definition reaches, but not its lines or comments."""
    by_name = defaultdict(list)
    for definition in definitions:
        by_name[definition.__qualname__.partition(".")[0]].append(definition)
    with ExitStack() as undo:
        # One with no seed is new in each run of the script, and the checkpoint has its streams.
        for generator in filter(generators.is_unseeded, copies):
            undo.callback(generators.set_state, generator, generators.get_state(generator))
            generators.seed(generator, 0)
        return {name: ContentDigester().digest(namesakes).hex() for name, namesakes in by_name.items()}


# The caller's side.


class Packed(NamedTuple):
    parcel: Parcel
    #: The caller's own objects, by the addresses of their copies.
    originals: dict[Address, Definition]
    #: The caller's random generators, in the order of their copies.
    generators: list[Any]

    def with_current_generators(self) -> Packed:
        """Or else two jobs that were packed one after the other would draw the same numbers."""
        return self._replace(parcel=replace(self.parcel, later_states=list(map(generators.get_state, self.generators))))

    def move_generators_on(self, states: list[Any]) -> None:
        _set_states(list(zip(self.generators, states, strict=True)))


def pack(
    job: Any, *, digests: dict[str, str] | None = None, settings: Any = None, with_global_generators: bool = False
) -> Packed:
    """A job with a checkpoint has `digests` of its modules' variables. `settings` is unpickled before the job."""
    file = io.BytesIO()
    with ExitStack() as undo:
        packer = Packer(file, undo)
        shared = list(generators.global_generators().values()) if with_global_generators else []
        try:
            packer.dump((settings, Reduced(_set_states, [(it, generators.get_state(it)) for it in shared])))
            packer.dump(job)
            # Which settings there are depends on where the job runs, and what a checkpoint knows it by must not.
            (alone := Packer(_Nowhere(), undo)).dump(None if digests is None else job)
        except Exception as error:
            raise TopologyError(_cannot_pack(packer.definitions, error)) from None
        named, sent = packer.addresses(), [*shared, *packer.generators]
        packer.dump((named, alone.definitions, sent, Reduced(_set_transient, packer.transient)))
    return Packed(Parcel(file.getvalue(), packer.files, packer.sources, digests or {}), named, sent)


def unnamed_copy(function: FunctionType) -> FunctionType:
    """Its name does not lead to it, so it is pickled with its code."""
    make, arguments, attributes, *_ = copying.reduce_function(function, function)
    copying.set_attributes(copy := make(*arguments), attributes)
    return copy


def unnamed_classes(job: Any) -> dict[Address, Definition]:
    """The job's classes that pickle cannot find, such as local ones, each with an address that is free."""
    with ExitStack() as undo:
        scanner = _Scanner(_Nowhere(), undo)
        with suppress(Exception):  # Nothing needs to be sent, so whatever is in the way can stay unseen.
            scanner.dump(job)
        return {address: cls for address, cls in scanner.addresses().items() if not is_global(cls)}


class Packer(cloudpickle.Pickler):
    def __init__(self, file: Any, undo: ExitStack, **options: Any) -> None:
        super().__init__(file, 5, **options)
        self.undo = undo
        main = vars(sys.modules["__main__"])
        #: The `__file__` of each module that is to be made, and that module's name by the id of its globals here.
        self.files = {"__main__": _file_of(main)}
        self.homes = {id(main): "__main__"}
        self.is_importable = {"__main__": False}
        self.sources: dict[str, list[str]] = {}
        #: By module that is to be made, the globals that it says are no part of the job's state.
        self.transient = {"__main__": transient_names(main.get("transient"))}
        #: The user's functions and classes that were copied, in the order in which they were met.
        self.definitions: list[Definition] = []
        #: The random generators that were copied.
        self.generators: list[Any] = []
        self.global_generators = random_states.names_by_id()

    def reducer_override(self, value: Any) -> Any:
        if recipe := signatures.reduce_annotations(value):
            return recipe
        if isinstance(value, type | FunctionType):
            self._can_import(value.__module__)
            reduced = super().reducer_override(value)
            if reduced is NotImplemented or len(reduced) < 3:  # It goes by its name.
                return reduced
            return self._copy_class(value, reduced) if isinstance(value, type) else self._copy_function(value, reduced)
        if isinstance(value, CodeType):
            return self._copy_code(value)
        if isinstance(value, CellType):
            return copying.reduce_cell(value)
        if value is sys.modules["__main__"]:
            return importlib.import_module, ("__main__",)
        if id(value) in self.global_generators:
            return random_states.generator_named, (self.global_generators[id(value)],)
        if generators.has_state(value):
            self.generators.append(value)
        if address := self._address_of_marker(value):
            return _marker, (*address, type(value))
        if type(value) in _NEW_LOCKS:
            return _NEW_LOCKS[type(value)], ()
        return self._copy_wrapper(value)

    def addresses(self) -> dict[Address, Definition]:
        """Every class needs one for its instances to be pickled, also a local one or that of an earlier cell."""
        named = {(it.__module__, it.__qualname__): it for it in self.definitions if is_global(it)}
        for cls in self.definitions:
            if isinstance(cls, type) and not is_global(cls):
                module, name = self._module_for(cls), cls.__name__
                while (module, name) in named or hasattr(sys.modules[module], name):
                    name += "_"
                named[module, name] = cls
        return named

    def _module_for(self, cls: type) -> str:
        return "__main__"

    def _address_of_marker(self, value: Any) -> Address | None:
        """Where a module holds it, if it is an object without state, such as `MISSING`, that is told by `is`."""
        kind = type(value)
        is_plain = kind.__reduce_ex__ is object.__reduce_ex__ and not getattr(value, "__dict__", None)
        reduced = copying.try_reduce(value) if is_plain and kind.__reduce__ is object.__reduce__ else None
        is_empty = reduced and len(reduced[1]) == 1 and all(part is None for part in reduced[2:])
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
        if name not in self.is_importable:
            self.is_importable[name] = is_found_by_name(module)
            if not self.is_importable[name]:
                self._home_of(vars(module))
                if name not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    self.undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return self.is_importable[name]

    def _home_of(self, namespace: dict[str, Any]) -> str:
        if id(namespace) not in self.homes:
            name = namespace["__name__"] if module_of(namespace) else f"__main_{len(self.homes)}__"
            self.homes[id(namespace)], self.files[name] = name, _file_of(namespace)
            self.transient[name] = transient_names(namespace.get("transient"))
        return self.homes[id(namespace)]

    def _copy_class(self, cls: type, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        """Without cloudpickle's id for the class, by which a copy in this process would overwrite the original."""
        self.definitions.append(cls)
        make, (*arguments, _, extra), *rest = reduced
        return make, (*arguments, None, extra), *rest

    def _copy_function(self, function: FunctionType, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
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
            return reduced  # A library has generated it, as namedtuple does.
        self.definitions.append(function)
        home = Reduced(importlib.import_module, self._home_of(function.__globals__))
        return copying.make_function, (function.__code__, home, function.__closure__), *reduced[2:]

    def _copy_code(self, code: CodeType) -> tuple[Any, ...]:
        """cloudpickle would drop the name of its file."""
        if not user_code.is_library_file(code.co_filename):
            self.sources[code.co_filename] = linecache.getlines(code.co_filename)
        return marshal.loads, (marshal.dumps(code),)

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
            return NotImplemented
        if self._can_import(value.__module__) and is_global(value):
            return getattr, (sys.modules[value.__module__], value.__qualname__)
        return functools.partial(decorator, **options), (value.__wrapped__,)


class _Scanner(Packer):
    """Only looks for definitions, so it copies no array, and passes over what cannot be pickled."""

    def __init__(self, file: Any, undo: ExitStack) -> None:
        super().__init__(file, undo, buffer_callback=lambda buffer: False)

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented or isinstance(value, type | FunctionType):
            return reduced
        if isinstance(value, ModuleType | io.IOBase):
            return tuple, ()
        if type(value) in self.dispatch_table:
            return NotImplemented
        if user_code.is_library_module(type(value).__module__) and copying.is_constant(value):
            # Our own objects may hold the user's functions. Tables and mapped arrays do not, and may be huge.
            return NotImplemented if user_code.is_hws_class(type(value)) else (tuple, ())
        reduced = copying.try_reduce(value)
        return reduced if isinstance(reduced, tuple) else (tuple, ())

    def _module_for(self, cls: type) -> str:
        return cls.__module__ if cls.__module__ in sys.modules else "__main__"


class _Nowhere:
    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        pass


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


def _file_of(namespace: dict[str, Any]) -> str:
    """Whatever is shipped counts as the user's, even if a library's program has started the caller."""
    file = namespace.get("__file__")
    return file if file and not user_code.is_library_file(file) else "the session"


def _marker(module: str, name: str, cls: type) -> Any:
    found = getattr(importlib.import_module(module), name, None)
    return found if type(found) is cls else object.__new__(cls)


def _set_states(states: list[tuple[Any, Any]]) -> None:
    for generator, state in states:
        generators.set_state(generator, state)


def _set_transient(by_module: dict[str, Any]) -> None:
    for module, names in by_module.items():
        if names:
            vars(sys.modules[module]).setdefault("transient", names)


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
    with ExitStack() as undo, suppress(Exception):
        Packer(_Nowhere(), undo).dump(value)
        return True
    return False
