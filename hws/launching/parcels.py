"""A job as it travels to the ranks, and the modules that they make of the script's or the notebook's code in it.

Those are real modules with their old names, so the rest of hws treats them as it does a user's file: records of their
classes pickle by name, instances keep their globals apart, and checkpoints save those.
"""

from __future__ import annotations

import io
import linecache
import pickle
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import IO, Any

from hws.support import generators, user_code
from hws.support.content_digests import ContentDigester

Definition = type | FunctionType
#: A module's name, and a name within it.
Address = tuple[str, str]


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
