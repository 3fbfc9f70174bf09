"""Makes the object that a `Use` describes, and refuses one that has another use for a hook's name, such as `start`."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from hws.errors import InputError
from hws.filter import HOOKS, INPUT_HOOKS, Filter
from hws.io.writing.sender import sender_for
from hws.io.writing.writer import FileWriter
from hws.objects import references, signatures, user_code
from hws.objects.copying import own_copy
from hws.topology.blame import blame
from hws.topology.model import Use

#: hws calls these only if the class has written them, so an instance may have attributes of their names.
_CALLED_IF_WRITTEN = ("generate", *INPUT_HOOKS, "rescale")
_NAMES = (str, Collection, type(None))
_DECLARATIONS: dict[str, tuple[Any, str]] = {
    "inputs": (_NAMES, "the names of its input ports"),
    "outputs": (_NAMES, "the names of its output ports"),
    "carries": (Mapping, "a dict of what its ports carry"),
    "needs": (Mapping, "a dict of the fields that its ports need"),
}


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
        if isinstance(made, FileWriter):
            made = sender_for(made, **context)
        check_instance(made)
        if isinstance(made, Filter):
            made._hws_check()
    # A checkpoint leaves the context out, except for names that the constructor has given values of its own.
    kept = (name for name, value in context.items() if getattr(made, name, None) is value)
    object.__setattr__(made, "_hws_given", frozenset((*kept, "_hws_given")))
    return made


def check_class(cls: type) -> None:
    if user_code.is_hws_class(cls) or not issubclass(cls, Filter):
        return
    flags = {name: (int | None, "True or False") for name in dir(Filter) if isinstance(getattr(Filter, name), bool)}
    for name, (kinds, meaning) in (flags | _DECLARATIONS).items():
        if not isinstance(getattr(cls, name, None), kinds):
            raise _taken(cls, name, meaning)
    for name in HOOKS:
        if not hasattr(found := getattr(cls, name), "__get__") and not callable(found):
            raise _taken(cls, name, "a method that it calls")
    takes_many = cls.process_records is not Filter.process_records or cls.process_batch is not Filter.process_batch
    for name in ("start", "generate", "finish", *(() if takes_many else ("process",))):
        method, parameters = inspect.getattr_static(cls, name), (*inspect.signature(getattr(Filter, name)).parameters,)
        if inspect.isfunction(method) and not hasattr(method, "__wrapped__") and not _takes(method, parameters[1:]):
            raise InputError(f"{cls.__name__}.{name} has the wrong parameters; write {name}({', '.join(parameters)})")


def check_instance(made: Any) -> None:
    """For what `__init__` has set, such as `self.start = 0`."""
    hooks = HOOKS if isinstance(made, Filter) else ("start", "finish")
    for name in hooks:
        is_unused = name in _CALLED_IF_WRITTEN and getattr(type(made), name) is getattr(Filter, name)
        if not is_unused and not callable(getattr(made, name, print)):
            raise _taken(type(made), name, "a method that it calls")


def _takes(method: Any, parameters: tuple[str, ...]) -> bool:
    try:
        signatures.signature(method).bind("self", *parameters)
    except (TypeError, ValueError):
        return False
    return True


def _taken(cls: type, name: str, meaning: str) -> InputError:
    return InputError(f'{cls.__name__} has an attribute "{name}", which hws takes for {meaning}; give it another name')
