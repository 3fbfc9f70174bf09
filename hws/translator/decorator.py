"""The decorator `@hws.compiled`. It loads nothing until a filter is built."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, TypeVar

from hws import Filter

if TYPE_CHECKING:
    from hws.translator.runner import Runner

Target = TypeVar("Target")


def compiled(target: Target) -> Target:
    """Runs a filter's `process` as machine code, with the same answer. A function that is given to `Apply` likewise."""
    found: Any = target
    if isinstance(found, FunctionType):
        if found.__name__ == "process" and "." in found.__qualname__.rpartition("<locals>.")[2]:
            raise TypeError("@hws.compiled goes on the class, and not on its process()")
    elif not (isinstance(target, type) and issubclass(target, Filter)):
        raise TypeError(f"@hws.compiled goes on a subclass of hws.Filter, or on a function for Apply, not on {found!r}")
    elif found.process is Filter.process:
        raise TypeError(f"@hws.compiled compiles process(), and {found.__name__} has none")
    else:
        for method in (process_records, process_batch):
            if getattr(found, method.__name__) not in (method, getattr(Filter, method.__name__)):
                problem = f"@hws.compiled makes {method.__name__}() from process()"
                raise TypeError(f"{problem}; take away that of {found.__name__}, or the decorator")
            setattr(found, method.__name__, method)
        found.takes_marked_batches = found._hws_in_bulk = True
        found._hws_check = check
        found.output_schema = getattr(found, "output_schema", output_schema)
    found._hws_compiled = True
    return target


def compile_instance(instance: Any, process: Callable[..., None]) -> None:
    """Compiles this method as one instance's `process`, for a filter that decides so when it is built."""
    methods: dict[str, Any] = {"process_records": process_records, "process_batch": process_batch, "_hws_check": check}
    added: dict[str, Any] = {name: MethodType(method, instance) for name, method in methods.items()}
    added |= {"process": process, "takes_marked_batches": True, "_hws_in_bulk": True, "_hws_compiled": True}
    vars(instance).update(added, transient=(*instance.transient, *added, "transient"))


def process_records(self: Any, port: str, records: list[Any]) -> None:
    _runner_of(self).run(port, len(records), lambda encoder, known: encoder.values(records, known))


def process_batch(self: Any, port: str, batch: Any) -> None:
    _runner_of(self).run(port, len(batch), lambda encoder, known: encoder.batch(batch, known))


def check(self: Any) -> str:
    """Refuses what cannot be compiled whatever the records are, and names any lines that need the interpreter."""
    return _try(self, {})


def output_schema(self: Any, schemas: Mapping[str, Any]) -> None:
    """Refuses what cannot be compiled for records of these schemas. It cannot tell what the filter will send."""
    _try(self, schemas)


def _try(self: Any, schemas: Mapping[str, Any]) -> str:
    from hws.translator.program import try_translating

    return try_translating(self.process, {port: schemas.get(port) for port in getattr(self, "inputs", ["in"])})


def _runner_of(self: Any) -> Runner:
    if "_hws_runner" not in vars(self):
        from hws.translator.runner import Runner

        object.__setattr__(self, "_hws_runner", Runner(self.process))
    return self._hws_runner
