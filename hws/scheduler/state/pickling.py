"""The state of a filter or a part: what its `save_state()` returns, pickled at once.

What is one object before is one object after: arrays that share memory, closures that share a variable, and an
attribute that is also a global.
"""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import chain
from types import CellType
from typing import Any

from hws.batch_store import Archive
from hws.errors import InputError
from hws.migrations import version2
from hws.scheduler.state import array_views, random_states
from hws.scheduler.state.variables import Variable
from hws.support import copying, signatures, stored_names, user_code

_BLOCK_BYTES = 4 << 20


#: A pickle, and the large buffers that it refers to. These alias live arrays until they are written.
#: In a checkpoint, the pickle may be a pair: the places of its blocks in the archive, and the bytes after those.
Saved = tuple[Any, list[Any]]

_restoring: ContextVar[Any] = ContextVar("restoring")
_variables: ContextVar[Mapping[Variable, Any]] = ContextVar("variables")
_saving_to: ContextVar[Archive | None] = ContextVar("saving_to", default=None)
_loading_from: ContextVar[Archive] = ContextVar("loading_from")


def saving_to(archive: Archive | None) -> AbstractContextManager[None]:
    """Inside, `capture` writes a large state to the archive as it goes."""
    return _setting(_saving_to, archive)


def loading_from(archive: Archive) -> AbstractContextManager[None]:
    return _setting(_loading_from, archive)


def archive_in_use() -> Archive:
    """While a snapshot is written or restored."""
    return _saving_to.get() or _loading_from.get()


def referring_to(variables: Mapping[Variable, Any]) -> AbstractContextManager[None]:
    """Inside, the values of these variables are saved and loaded by name."""
    return _setting(_variables, variables)


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def try_capturing(owner: Any) -> None:
    """Raises what `capture` would."""
    with saving_to(NoArchive()):
        capture(owner)


def capture(owner: Any) -> Saved:
    with saving_to(None):  # What the owner captures in turn may be meant to stay in memory.
        state = owner.save_state()
    try:
        return dumps(state, owner, _saving_to.get())
    except ArchiveError:
        raise
    except Exception as error:
        names = [f"self.{name}" for name in state if fails(state[name], owner)] if isinstance(state, dict) else []
        raise InputError(
            f"a checkpoint cannot hold {' and '.join(names) or 'the state'} of {type(owner).__name__} ({error}); "
            "name what start() makes anew in `transient = (...)`, or write save_state() and restore_state()"
        ) from None


def restore(owner: Any, saved: Saved) -> None:
    owner.restore_state(load(owner, saved))


def load(owner: Any, saved: Saved) -> Any:
    _restoring.set(owner)
    pickled, buffers = saved
    if not isinstance(pickled, tuple):
        return stored_names.loads(pickled, buffers)
    places, rest = pickled
    blocks = (_loading_from.get().read(place) for place in places)
    file = io.BufferedReader(PickleSource(chain(blocks, [rest])))
    unpickler = stored_names.Unpickler(file, buffers=buffers)
    first = unpickler.load()
    return version2.load_sliced(first, unpickler) if file.peek(1) else first


def own_buffers(saved: Saved) -> Saved:
    """With copies of its buffers, which the loaded arrays will use in place."""
    pickled, buffers = saved
    return pickled, [bytearray(pickle.PickleBuffer(buffer).raw()) for buffer in buffers]


def dumps(state: Any, owner: Any = None, archive: Archive | None = None) -> Saved:
    known = _known_objects(owner)
    if type(state) is dict and _variables.get({}):
        # The pickler is not asked about lists, dicts and sets, so those that are variables are found here.
        state = {name: _by_name(value, known) for name, value in state.items()}
    arrays: list[Any] = []
    saved = _dumps(state, known, arrays.append, archive)
    if views := array_views.reductions(arrays, _variables.get({}).values()):
        saved = _dumps(state, known | views, lambda array: None, archive)
    if archive:
        for place in saved[0][0]:
            archive.keep(place)
    return saved


def fails(value: Any, owner: Any = None) -> bool:
    try:
        dumps(value, owner, NoArchive())
    except Exception:
        return True
    return False


def _by_name(value: Any, known: dict[int, tuple[Any, ...]]) -> Any:
    if id(value) not in known:
        return value
    function, arguments = known[id(value)]
    return copying.Reduced(function, *arguments)


def _known_objects(owner: Any) -> dict[int, tuple[Any, ...]]:
    """By id, the objects that exist anew after a resume, and how to find each then."""
    known: dict[int, tuple[Any, ...]] = {
        id(value): (_variable, (name,)) for name, value in _variables.get({}).items() if _has_identity(value)
    }
    known |= {key: (random_states.generator_named, (name,)) for key, name in random_states.names_by_id().items()}
    if owner is not None:
        given = (name for name in owner._hws_given if _has_identity(getattr(owner, name, None)))
        known |= {id(getattr(owner, name)): (getattr, (owner, name)) for name in given}
        # Such as in `self.handler = self.on_word`.
        known[id(owner)] = (_owner, ())
    return known


def _has_identity(value: object) -> bool:
    """Python shares equal values of these types as it likes, so being the same object means nothing."""
    return not isinstance(value, str | bytes | int | float | complex | tuple | frozenset | range | type | None)


def _dumps(
    state: Any, known: dict[int, tuple[Any, ...]], on_array: Callable[[Any], None], archive: Archive | None
) -> Saved:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if id(value) in known:
                return known[id(value)]
            if recipe := signatures.reduce_annotations(value):
                return recipe
            if isinstance(value, CellType):
                return copying.reduce_cell(value)
            if copying.is_nested_function(value) and (home := user_code.module_of(value.__globals__)):
                return copying.reduce_function(value, home)
            if user_code.is_shipped_definition(value):  # cloudpickle would copy it, for being of `__main__`.
                return NotImplemented
            if array_views.as_plain_array(value) is not None:
                on_array(value)
            return super().reducer_override(value)

    buffers: list[pickle.PickleBuffer] = []
    file = PickleSink(archive) if archive else io.BytesIO()
    Pickler(file, 5, buffer_callback=buffers.append).dump(state)
    return file.getvalue(), buffers


def _owner() -> Any:
    return _restoring.get()


def _variable(name: Variable) -> Any:
    return _variables.get()[name]


class ArchiveError(InputError):
    """The archive cannot be written, which is no fault of the state."""


class PickleSink:
    """One that stays within a block is not written at all, and is left in `held`."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.held = bytearray()
        self.places: list[Any] = []

    def write(self, data: Any) -> None:
        rest = memoryview(data).cast("B")
        while len(self.held) + len(rest) > _BLOCK_BYTES:
            room = _BLOCK_BYTES - len(self.held)
            self.held += rest[:room]
            try:
                self.places.append(self.archive.write(self.held))
            except InputError as error:
                raise ArchiveError(*error.args) from None
            self.held, rest = bytearray(), rest[room:]
        self.held += rest

    def getvalue(self) -> tuple[list[Any], bytearray]:
        return self.places, self.held


class PickleSource(io.RawIOBase):
    def __init__(self, blocks: Iterable[Any]) -> None:
        self._blocks = iter(blocks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


class NoArchive:
    """Drops what it is given."""

    memory: int | None = None

    def write(self, data: Any) -> None: ...

    def keep(self, place: Any) -> None: ...

    def read(self, place: Any) -> None: ...
