"""The state of a filter or a part: what its `save_state()` returns, pickled at once."""

import io
import pickle
from contextvars import ContextVar
from typing import Any

from hws.errors import InputError

#: A pickle, and the large buffers that it refers to. These alias live arrays until they are written.
Saved = tuple[bytes, list[Any]]

_restoring: ContextVar[Any] = ContextVar("restoring")


def capture(owner: Any) -> Saved:
    state = owner.save_state()
    try:
        return _dumps(state, owner)
    except Exception as error:
        names = [f"self.{name}" for name in state if _fails(state[name], owner)] if isinstance(state, dict) else []
        raise InputError(
            f"a checkpoint cannot hold {' and '.join(names) or 'the state'} of {type(owner).__name__} ({error}); "
            "name what start() makes anew in `transient = (...)`, or write save_state() and restore_state()"
        ) from None


def restore(owner: Any, saved: Saved) -> None:
    owner.restore_state(load(owner, saved))


def load(owner: Any, saved: Saved) -> Any:
    _restoring.set(owner)
    return pickle.loads(saved[0], buffers=saved[1])


def _dumps(state: Any, owner: Any) -> Saved:
    import cloudpickle

    given = {id(value): name for name, value in vars(owner).items() if name in owner._hws_given}

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            # Such as `self.handler = self.on_word`, which must mean the new object after a resume.
            if value is owner:
                return _owner, ()
            if id(value) in given:
                return getattr, (owner, given[id(value)])
            return super().reducer_override(value)

    file = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    Pickler(file, 5, buffer_callback=buffers.append).dump(state)
    return file.getvalue(), buffers


def _fails(value: Any, owner: Any) -> bool:
    try:
        _dumps(value, owner)
    except Exception:
        return True
    return False


def _owner() -> Any:
    return _restoring.get()
