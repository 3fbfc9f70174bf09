"""Makes the object that a `Use` describes."""

from typing import Any

from hws.support import references
from hws.support.copying import own_copy
from hws.topology import hooks
from hws.topology.blame import blame
from hws.topology.model import Use


def construct(use: Use, **context: Any) -> Any:
    """Sets the context as attributes before `__init__` runs, which therefore need not call `super()`."""
    memory = context.pop("memory", None)
    if getattr(use.cls, "spills", False):  # Any other class may have a use of its own for the name.
        context["memory"] = memory
    with blame(use.where), references.inside(use.folder):
        made: Any = object.__new__(use.cls)
        # Not through vars(), which would leave every attribute of the object slower to read.
        for name, value in context.items():
            if not isinstance(getattr(use.cls, name, None), property):
                object.__setattr__(made, name, value)
        made.__init__(**own_copy(use.options, is_only_user=context.get("instances", 1) == 1))
        hooks.check_instance(made)
        if getattr(made, "_hws_compiled", False):
            made._hws_check()
    # A checkpoint leaves the context out, except for names that the constructor has given values of its own.
    kept = (name for name, value in context.items() if getattr(made, name, None) is value)
    object.__setattr__(made, "_hws_given", frozenset((*kept, "_hws_given")))
    return made
