"""A job as bytes, with its code and its settings, and the job again from those."""

from __future__ import annotations

import io
import linecache
import pickle
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from hws.errors import TopologyError
from hws.objects import generators, user_code
from hws.objects.copying import Reduced
from hws.objects.digests import ContentDigester
from hws.shipping import settings
from hws.shipping.packer import Definition, Definitions, Packer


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
    applying = file and settings.for_job(job, file, with_generators=is_topology)
    shared = list(generators.global_generators().values()) if is_topology else []
    packer, for_checkpoint = Packer((pickled := io.BytesIO()).write), Packer()
    try:
        packer.dump((applying, Reduced(generators.set_states, (shared, generators.get_states(shared)))))
        packer.dump(job)
        if has_checkpoint:  # The settings depend on where the job runs, and what a checkpoint knows must not.
            for_checkpoint.dump(job)
    except Exception as error:
        raise TopologyError(_cannot_pack(packer.definitions, error)) from None
    originals, sent = packer.addresses("__main__"), [*shared, *packer.generators]
    packer.dump((originals, for_checkpoint.definitions, sent, packer.transient))
    digests = settings.digests_for(job) if has_checkpoint else {}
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
