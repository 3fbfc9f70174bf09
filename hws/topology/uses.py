"""From a part's name and options to a `Use`, checked against the constructor without calling it."""

from typing import Any

from hws.errors import TopologyError, suggest
from hws.support import references, signatures, user_code
from hws.topology import construct, registry
from hws.topology.blame import blame
from hws.topology.documents import READER_HINTS
from hws.topology.flows.hints import reader_options
from hws.topology.model import Use


def part(kind: str, value: Any, where: str) -> Use:
    """`value` is a name, a class, or a table with `use` and the options."""
    options = dict(value) if isinstance(value, dict) else {"use": value}
    if "use" not in options:
        raise TopologyError(f'{where}: "use" is missing; it names the {kind}')
    with blame(where):
        cls = registry.find_class(kind, options.pop("use"))
        if hints := options.pop(READER_HINTS, None):
            options = reader_options(cls, hints) | options
        if kind != "transport":
            return checked(cls, options, where)
        for end in ("sender", "deliverer"):
            checked(getattr(cls, end), options, where)
        return Use(cls, options, where, references.current_folder())


def checked(cls: type, options: dict[str, Any], where: str) -> Use:
    with blame(where.removesuffix(".params")):
        construct.check_class(cls)
    init = cls.__init__  # type: ignore[misc]
    declared = [] if init is object.__init__ else list(signatures.signature(init).parameters.values())[1:]
    named = {item.name: item for item in declared if item.kind not in (item.VAR_KEYWORD, item.VAR_POSITIONAL)}
    takes_any = any(item.kind is item.VAR_KEYWORD for item in declared)
    unknown = [] if takes_any else [name for name in options if name not in named]
    missing = [name for name, item in named.items() if item.default is item.empty and name not in options]
    if unknown:
        raise TopologyError(
            *(f'{where}.{name}: {cls.__name__} takes no "{name}"; {suggest(name, named)}' for name in unknown)
        )
    switches = [name for name in options if name in named and named[name].annotation in (bool, "bool")]
    for name in switches if user_code.is_hws_class(cls) else ():
        if options[name] not in (True, False, None):  # The text "false" would count as true.
            raise TopologyError(f"{where}: `{name}` must be true or false, not {options[name]!r:.80}")
    if missing:
        raise TopologyError(f"{where}: {cls.__name__} needs " + " and ".join(f'"{name}"' for name in missing))
    return Use(cls, options, where, references.current_folder())
