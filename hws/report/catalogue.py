"""The built-in parts and their options, for --help. It is read off the registry and the constructors."""

import inspect
import json
import textwrap
from collections.abc import Iterator

from hws import filters
from hws.errors import InputError
from hws.topology import registry

_WIDTH = 100
_INDENT = 16


def describe_parts() -> str:
    """Imports every part, so call it only when help is asked for."""
    exported = {name: getattr(filters, name) for name in filters.__all__}
    sections = []
    for kind, (base, names) in registry.KINDS.items():
        classes = {}
        missing: list[str] = []
        for name in names:
            try:
                classes[name] = registry.find_class(kind, name)
            except InputError as error:  # Its extra is not installed.
                missing += _two_columns(name, [str(error)])
        for name, found in exported.items():
            if isinstance(found, type) and issubclass(found, base):
                classes[f"{filters.__name__}:{name}"] = found
        lines = [line for name, cls in classes.items() for line in _entry(name, cls)] + missing
        if kind == "transport":
            lines = [*_two_columns(", ".join(registry.LINK_TRANSPORTS), ["Shared memory on a node, or MPI."]), *lines]
        sections.append("\n".join([f"built-in {kind}s:", *lines]))
    return "\n\n".join(sections)


def _entry(name: str, cls: type) -> Iterator[str]:
    doc = cls.__doc__ or ""
    # A dataclass without a docstring is given its signature as one.
    about = "" if doc.startswith(f"{cls.__name__}(") else " ".join(doc.partition("\n\n")[0].split())
    options = ", ".join(_options(getattr(cls, "deliverer", cls)))
    return _two_columns(name, [about, options and f"options: {options}"])


def _options(cls: type) -> Iterator[str]:
    for option in inspect.signature(cls).parameters.values():
        if option.kind is option.VAR_KEYWORD:
            yield "..."
        elif option.default is option.empty:
            yield f"{option.name} (required)"
        elif option.default is None:
            yield option.name
        else:
            yield f"{option.name}={json.dumps(option.default, default=str)}"


def _two_columns(name: str, paragraphs: list[str]) -> Iterator[str]:
    lines = [line for text in paragraphs for line in textwrap.wrap(text, _WIDTH - _INDENT)]
    head = f"  {name}  ".ljust(_INDENT)
    if lines and len(head) == _INDENT:  # A longer name has a line to itself.
        head += lines.pop(0)
    yield head.rstrip()
    yield from (" " * _INDENT + line for line in lines)
