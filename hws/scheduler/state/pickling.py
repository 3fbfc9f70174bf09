"""The state of a filter or a part: what its `save_state()` returns, pickled at once.

What is one object before is one object after: arrays that share memory, closures that share a variable, and an
attribute that is also a global.
"""

import io
import pickle
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from types import FunctionType
from typing import Any

from hws.batch_store import archive_in_use
from hws.errors import InputError
from hws.objects import copying, stored_names, user_code
from hws.scheduler.scopes import random_states
from hws.scheduler.scopes.variables import Variable

_BLOCK_BYTES = 4 << 20
_ALIGNMENT = 16
#: Comes before each pickle. A state without it is that of an earlier release.
_FORMAT = b"hws3"

#: A pickle, and the large buffers that it refers to. These alias live arrays until they are written.
#: In a checkpoint, the pickle may be a pair: the places of its blocks in the archive, and the bytes after those.
Saved = tuple[Any, list[Any]]
#: By their ids, how to pickle some objects.
Recipes = dict[int, tuple[Any, ...]]

_restoring: ContextVar[Any] = ContextVar("restoring")
_variables: ContextVar[Mapping[Variable, Any]] = ContextVar("variables")


@contextmanager
def referring_to(variables: Mapping[Variable, Any]) -> Iterator[None]:
    """Inside, the values of these variables are saved and loaded by name."""
    token = _variables.set(variables)
    try:
        yield
    finally:
        _variables.reset(token)


def try_capturing(owner: Any) -> None:
    """Raises what `capture` would."""
    _check_saving(owner.save_state(), owner)


def capture(owner: Any) -> Saved:
    """During a snapshot, a large state goes to the checkpoint's archive as it is pickled."""
    state, archive = owner.save_state(), archive_in_use()
    try:
        saved = dumps(state, owner, archive.write if archive else None)
    except Exception:
        _check_saving(state, owner)
        raise  # The fault is the archive's.
    if archive:
        for place in saved[0][0]:
            archive.keep(place)
    return saved


def _check_saving(state: Any, owner: Any) -> None:
    if cause := obstacle_in(state, owner):
        names = [f"self.{name}" for name in state if obstacle_in(state[name], owner)] if isinstance(state, dict) else []
        raise InputError(
            f"a checkpoint cannot hold {' and '.join(names) or 'the state'} of {type(owner).__name__} ({cause}); "
            "name what start() makes anew in `transient = (...)`, or write save_state() and restore_state()"
        ) from None


def obstacle_in(value: Any, owner: Any = None) -> str | None:
    """Why it cannot be saved, if it cannot."""
    try:
        dumps(value, owner, lambda block: None)
    except Exception as error:
        return str(error) or type(error).__name__
    return None


def restore(owner: Any, saved: Saved) -> None:
    owner.restore_state(load(owner, saved))


def load(owner: Any, saved: Saved) -> Any:
    _restoring.set(owner)
    pickled, buffers = saved
    places, rest = pickled if isinstance(pickled, tuple) else ([], pickled)
    blocks = map(archive.read, places) if (archive := archive_in_use()) else ()
    file = io.BufferedReader(_BlockReader(chain(blocks, [rest])))
    if not file.peek().startswith(_FORMAT):
        return pkgutil.resolve_name("hws.migrations.states:load")(owner, file, buffers)
    file.read(len(_FORMAT))
    return stored_names.Unpickler(file, buffers=buffers).load()


def own_buffers(saved: Saved) -> Saved:
    """With copies of its buffers, which the loaded arrays will use in place."""
    pickled, buffers = saved
    return pickled, [bytearray(pickle.PickleBuffer(buffer).raw()) for buffer in buffers]


def dumps(state: Any, owner: Any = None, write_block: Callable[[Any], Any] | None = None) -> Saved:
    """`write_block` takes the pickle as it grows, and returns the place of each block."""
    known = _known_objects(owner)
    if type(state) is dict and _variables.get({}):
        # The policy is not asked about lists, dicts and sets, so those that are variables are found here.
        state = {name: copying.Reduced(*known[id(it)]) if id(it) in known else it for name, it in state.items()}
    saved, arrays = _dumps(state, known, write_block)
    views = _shared_views(arrays, _variables.get({}).values())
    return _dumps(state, known | views, write_block)[0] if views else saved


def _dumps(state: Any, known: Recipes, write_block: Callable[[Any], Any] | None) -> tuple[Saved, list[Any]]:
    """Also gives the arrays that it has met."""
    places, rest, buffers, arrays = [], bytearray(_FORMAT), list[pickle.PickleBuffer](), []

    def write(data: bytes) -> None:
        for start in range(0, len(data), _BLOCK_BYTES):
            rest.extend(memoryview(data)[start : start + _BLOCK_BYTES])
            if write_block and len(rest) >= _BLOCK_BYTES:
                places.append(write_block(rest))
                rest.clear()

    def policy(value: Any) -> Any:
        if id(value) in known:
            return known[id(value)]
        if copying.is_nested_function(value) and (home := user_code.module_of(value.__globals__)):
            return copying.reduce_function(value, home)
        if _as_plain_array(value) is not None:
            arrays.append(value)
        # cloudpickle would copy a script's definition, for being of `__main__`.
        is_named = isinstance(value, type | FunctionType) and user_code.is_global(value)
        return NotImplemented if is_named and user_code.SHIPPED in vars(sys.modules[value.__module__]) else None

    copying.Pickler(write, policy, buffer_callback=buffers.append).dump(state)
    return ((places, rest) if write_block else rest, buffers), arrays


def _known_objects(owner: Any) -> Recipes:
    """By id, the objects that exist anew after a resume, and how to find each then."""
    known: Recipes = {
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


def _owner() -> Any:
    return _restoring.get()


def _variable(name: Variable) -> Any:
    return _variables.get()[name]


class _BlockReader(io.RawIOBase):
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


# Arrays that share memory.


def _as_plain_array(value: object) -> Any:
    """The memory of an array, or of a row of a structured one. None for any other value."""
    np = sys.modules.get("numpy")
    if np is None:
        return None
    if isinstance(value, np.memmap) and value.mode in ("r+", "w+"):
        raise InputError(f"it maps the file {value.filename}, which a copy would no longer write to")
    if type(value) in (np.ndarray, np.recarray, np.matrix) or (isinstance(value, np.void) and value.base is not None):
        return np.asarray(value)
    return None


def _shared_views(values: list[Any], named: Iterable[Any]) -> Recipes:
    """By id, how to pickle those of the arrays whose memory overlaps another's: as views of one block.

    The `named` values are pickled by name, so an array among them is itself the block of its views.
    """
    if all(value.base is None for value in values):
        return {}
    np = sys.modules["numpy"]
    owners = [value for value in named if type(value) is np.ndarray and value.flags.forc]
    found = {}
    for group in _overlapping([*values, *owners]):
        arrays = [_as_plain_array(value) for value in group]
        starts, ends = zip(*map(_bounds, arrays), strict=True)
        block = next((owner for owner in owners if _bounds(owner) == (min(starts), max(ends))), None)
        if block is None:
            block = _objects_of(arrays[0]) if arrays[0].dtype.hasobject else _bytes_between(min(starts), max(ends))
        for value, array in zip(group, arrays, strict=True):
            if value is not block:
                layout = (array.shape, array.strides, array.dtype, array.flags.writeable)
                found[id(value)] = view_of, (block, type(value), _address(array) - _address(block), *layout)
    return found


def view_of(block: Any, kind: type, offset: int, shape: Any, strides: Any, dtype: Any, writeable: bool) -> Any:
    import numpy as np

    if dtype.hasobject:
        view = np.lib.stride_tricks.as_strided(block.ravel("K")[offset // block.itemsize :], shape, strides)
    else:
        view = np.ndarray(shape, dtype, block, offset, strides)
    if not writeable:
        view.flags.writeable = False
    return view[()] if issubclass(kind, np.void) else view.view(kind)


def _overlapping(values: Iterable[Any]) -> list[list[Any]]:
    spans = [(_bounds(array), value) for value in values if (array := _as_plain_array(value)).nbytes]
    groups: list[list[Any]] = []
    reached = 0
    for (start, end), value in sorted(spans, key=lambda span: span[0]):
        if start >= reached:
            groups.append([])
        groups[-1].append(value)
        reached = max(reached, end)
    # Arrays that nothing can write to may as well be copies.
    return [group for group in groups if len(group) > 1 and any(value.flags.writeable for value in group)]


def _bytes_between(start: int, end: int) -> Any:
    import ctypes

    import numpy as np

    # From an aligned address, so that the views are aligned after loading too. It is on the same page.
    start -= start % _ALIGNMENT
    return np.ctypeslib.as_array((ctypes.c_ubyte * (end - start)).from_address(start))


def _objects_of(array: Any) -> Any:
    """References to objects are not bytes that can be stored, so the block is the array that owns them."""
    while array.base is not None and hasattr(array.base, "base"):
        array = array.base
    if array.dtype != object:
        raise InputError("it shares memory with another structured array of objects")
    return array.ravel("K")


def _address(array: Any) -> int:
    return array.__array_interface__["data"][0]


def _bounds(array: Any) -> tuple[int, int]:
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    below, above = sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0)
    return _address(array) + below, _address(array) + above + array.itemsize
