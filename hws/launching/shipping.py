"""Takes a job to other processes, with the code that they cannot import: that of a script, or of a notebook's cells.

cloudpickle copies such functions and classes, and the globals that they use. Here those become real modules again,
under their old names. So the rest of hws treats them as it does a user's file: records of their classes pickle by
name, instances keep their globals apart, and checkpoints save those.
"""

from __future__ import annotations

import importlib
import io
import linecache
import marshal
import pickle
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from hws.errors import TopologyError
from hws.support import copying, user_code

Definition = type | FunctionType
#: A module's name, and a name within it.
Address = tuple[str, str]


@dataclass
class Parcel:
    """Two pickles with one memo: the job, and then the functions and classes that get a name, by their addresses."""

    pickled: bytes
    #: The `__file__` of each module that is to be made.
    files: dict[str, str]
    #: The lines of cells and scripts, for tracebacks and for whatever reads a function's source.
    sources: dict[str, list[str]]


@dataclass
class Packed:
    parcel: Parcel
    #: The caller's own objects, by the addresses that their copies will have.
    originals: dict[Address, Definition] = field(default_factory=dict)


def pack(job: Any, *, with_digests: bool) -> Packed:
    """Digests of the code are for a checkpoint, and take time if the code uses large globals."""
    file = io.BytesIO()
    with ExitStack() as registered:
        pickler = _Packer(file, registered)
        try:
            pickler.dump(job)
        except Exception as error:
            raise TopologyError(_cannot_pack(pickler.functions, error)) from error
        named = pickler.addresses()
        pickler.dump((named, pickler.definitions if with_digests else []))
    return Packed(Parcel(file.getvalue(), pickler.files, pickler.sources), named)


@contextmanager
def unpacked(parcel: Parcel) -> Iterator[tuple[Any, dict[Address, Definition]]]:
    """The job and the named copies. Inside, the modules of the copies stand in for any others of their names."""
    modules = {name: ModuleType(name) for name in parcel.files}
    for name, module in modules.items():
        vars(module).update({"__file__": parcel.files[name], user_code.SHIPPED: {}})
    for file, lines in parcel.sources.items():
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    displaced = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        unpickler = pickle.Unpickler(io.BytesIO(parcel.pickled))
        job = unpickler.load()
        named, definitions = unpickler.load()
        for (module_name, name), definition in named.items():
            definition.__module__, definition.__qualname__ = module_name, name
            setattr(modules[module_name], name, definition)
        vars(modules["__main__"])[user_code.SHIPPED] = _digests(definitions)
        yield job, named
    finally:
        for name in modules:
            del sys.modules[name]
        sys.modules.update(displaced)


def load_result(file: io.BufferedIOBase, originals: dict[Address, Definition]) -> Any:
    """Reads what a rank has pickled. Instances of the copies become instances of the caller's own classes."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return originals[module, name] if (module, name) in originals else super().find_class(module, name)

    return Unpickler(file).load()


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, registered: ExitStack) -> None:
        super().__init__(file, 5)
        self.registered = registered
        self.files = {"__main__": _file_of(vars(sys.modules["__main__"]))}
        #: By the id of a dict of globals, the name of the module that is made for it.
        self.homes = {id(vars(sys.modules["__main__"])): "__main__"}
        self.is_importable = {"__main__": False}
        self.sources: dict[str, list[str]] = {}
        #: The user's functions and classes that were copied, in the order in which they were met.
        self.definitions: list[Definition] = []
        self.functions: list[FunctionType] = []
        self.generators = {id(generator): name for name, generator in copying.global_generators().items()}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self.generators:  # Copies of it would draw the same numbers on every rank.
            return _global_generator, (self.generators[id(value)],)
        if isinstance(value, CellType):
            return copying.reduce_cell(value)
        if isinstance(value, CodeType):  # cloudpickle would drop the name of its file.
            if not user_code.is_library_file(value.co_filename):
                self.sources.setdefault(value.co_filename, linecache.getlines(value.co_filename))
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, ModuleType) and value is sys.modules["__main__"]:
            return importlib.import_module, ("__main__",)
        if not isinstance(value, type | FunctionType):
            return super().reducer_override(value)
        self._look_at_module(value.__module__)
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or len(reduced) < 3:  # It goes by name.
            return reduced
        return self._copy_class(value, reduced) if isinstance(value, type) else self._copy_function(value, reduced)

    def addresses(self) -> dict[Address, Definition]:
        """Every class needs one for its instances to be pickled, also a local one or that of an earlier cell."""
        named: dict[Address, Definition] = {}
        for definition in filter(_is_global, self.definitions):
            named[definition.__module__, definition.__qualname__] = definition
        for cls in self.definitions:
            if isinstance(cls, type) and not _is_global(cls):
                module = cls.__module__ if cls.__module__ in self.files else "__main__"
                name = cls.__name__
                while (module, name) in named or hasattr(sys.modules.get(module), name):
                    name += "_"
                named[module, name] = cls
        return {address: definition for address, definition in named.items() if address[0] in self.files}

    def _look_at_module(self, name: str | None) -> None:
        """Has cloudpickle copy from a module that was loaded by its path, since its name would not find it."""
        if name and name not in self.is_importable:
            module = sys.modules.get(name)
            self.is_importable[name] = module is not None and _can_import(module)
            if module and not self.is_importable[name]:
                self._home_of(vars(module))
                if name not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    self.registered.callback(cloudpickle.unregister_pickle_by_value, module)

    def _home_of(self, namespace: dict[str, Any]) -> str:
        if id(namespace) not in self.homes:
            name = str(namespace.get("__name__"))
            if getattr(sys.modules.get(name), "__dict__", None) is not namespace:  # As after exec().
                name = f"__main_{len(self.homes)}__"
            self.homes[id(namespace)], self.files[name] = name, _file_of(namespace)
        return self.homes[id(namespace)]

    def _copy_class(self, cls: type, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        """Without cloudpickle's id for the class, by which a copy in this process would overwrite the original."""
        self.definitions.append(cls)
        make, (*arguments, _, extra), *rest = reduced
        return make, (*arguments, None, extra), *rest

    def _copy_function(self, function: FunctionType, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        """With its globals in a module, and with the cells that it shares with other functions still shared."""
        name = function.__globals__.get("__name__")
        self._look_at_module(name)
        module = sys.modules.get(name or "")
        if module and vars(module) is function.__globals__ and self.is_importable[module.__name__]:
            if user_code.is_users_module(module):
                self.definitions.append(function)
                return copying.reduce_function(function, module)
            return reduced
        if user_code.is_library_file(function.__code__.co_filename) or (
            not linecache.getlines(function.__code__.co_filename) and id(function.__globals__) not in self.homes
        ):
            return reduced  # A library has generated it, as namedtuple does.
        self.definitions.append(function)
        self.functions.append(function)
        home = _Imported(self._home_of(function.__globals__))
        return copying.make_function, (function.__code__, home, function.__closure__), *reduced[2:]


@dataclass
class _Imported:
    module: str

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.module,)


def _can_import(module: ModuleType) -> bool:
    if not user_code.is_users_module(module):
        return True
    top = module.__name__.partition(".")[0]
    finders = (finder.find_spec(top, None) for finder in (PathFinder, *sys.meta_path) if hasattr(finder, "find_spec"))
    spec = next(filter(None, finders), None)
    if spec is None:
        return False
    places = spec.submodule_search_locations or [spec.origin]
    return any(str(module.__file__).startswith(str(place)) for place in places)


def _file_of(namespace: dict[str, Any]) -> str:
    return namespace.get("__file__") or "the session"


def _is_global(definition: Definition) -> bool:
    return getattr(sys.modules.get(definition.__module__), definition.__qualname__, None) is definition


def _global_generator(module: str) -> Any:
    importlib.import_module(module)
    return copying.global_generators()[module]


def _digests(definitions: list[Definition]) -> dict[str, str]:
    """By name. Each covers the code and the values that the definition reaches, but not its lines or comments."""
    if not definitions:
        return {}
    from hws.workflow.fingerprints.values import Digester

    by_name = defaultdict(list)
    for definition in definitions:
        by_name[definition.__qualname__.partition(".")[0]].append(definition)
    return {name: Digester().digest(namesakes).hex() for name, namesakes in by_name.items()}


def _cannot_pack(functions: list[FunctionType], error: Exception) -> str:
    """The function that was met last is the nearest to the value that failed."""
    remedy = "make it on the ranks, in a filter's start() or in the function that uses it"
    for function in reversed(functions):
        code = function.__code__
        values = {name: function.__globals__.get(name) for name in code.co_names}
        values |= dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, value in values.items():
            if not isinstance(value, type | FunctionType) and not _can_pickle(value):
                place = f"{code.co_filename}:{code.co_firstlineno}"
                return f'{place}: {code.co_name} uses "{name}", which cannot be sent to the ranks ({error}); {remedy}'
    return f"the job holds a value that cannot be sent to the ranks ({error}); {remedy}"


def _can_pickle(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True
