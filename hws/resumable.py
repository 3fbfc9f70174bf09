"""What filters and parts have in common: state that a checkpoint can hold, and the memory for it."""

from collections.abc import Iterable
from types import MemberDescriptorType
from typing import Any

from hws.errors import InputError


class Resumable:
    """To resume, hws builds the object, calls `start()` with its output dropped, and then restores its state."""

    #: Attributes that `start()` makes anew, and that a checkpoint leaves out: files, connections, models.
    transient: tuple[str, ...] = ()
    #: How `generate()` goes on after a checkpoint. "attributes": it is called again, and finds its place in
    #: attributes that it updates before each yield. "replay": it yields the same each time, and hws skips
    #: what was already taken. With neither, a job that takes checkpoints is refused.
    resume: str | None = None

    #: True asks for a share of the rank's memory budget. `memory` is then the bytes that this instance may use, from
    #: before `__init__` on, or None if the job has no budget.
    #: A fraction gets the same, but promises to use only that part of it.
    spills: bool | float = False
    memory: Any = None

    #: The attributes that hws has set, such as `instance`. They are no part of the state.
    _hws_given: frozenset[str] = frozenset()

    def save_state(self) -> Any:
        """Anything that can be pickled. By default, the attributes."""
        if not isinstance(self.transient, Iterable):
            problem = f'{type(self).__name__} has an attribute "transient", which hws takes for the names to leave out'
            raise InputError(f"{problem} of its saved state; give it another name")
        left_out = self._hws_given.union(self.transient)
        in_slots = {name: getattr(self, name) for name in _slots(type(self)) if hasattr(self, name)}
        return {name: value for name, value in (vars(self) | in_slots).items() if name not in left_out}

    def restore_state(self, state: Any) -> None:
        slots = _slots(type(self))
        for name, value in state.items():
            if name in slots:
                object.__setattr__(self, name, value)
            else:
                vars(self)[name] = value


def _slots(cls: type) -> list[str]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]
