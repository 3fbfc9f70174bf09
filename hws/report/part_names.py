"""What to call a route, an encoder or another part that topology.json lists.

The file names a class as "module:Class". Our modules move between versions and our classes keep their names, so a
built-in part is known by the name of its class.
"""

from collections.abc import Mapping
from typing import Any

from hws.topology import registry

#: The name of the route that joins each instance to its own reader or writer. No topology asks for it.
PAIRED = "paired"
#: The routes that hws adds to a stream by itself, by class name.
_ADDED_ROUTES = {"Paired": PAIRED, "LabeledIfSeveral": "labeled", "VerifiedLabeled": "labeled"}


def part_name(kind: str, part: Mapping[str, Any]) -> str:
    """The name that a topology gives a built-in part, or the class name of any other."""
    module, _, class_name = part["use"].rpartition(":")
    if module.partition(".")[0] != "hws":
        return class_name
    if kind == "route" and class_name in _ADDED_ROUTES:
        return _ADDED_ROUTES[class_name]
    _, built_in = registry.KINDS[kind]
    for name, reference in built_in.items():
        if class_name == (reference.rpartition(":")[2] if isinstance(reference, str) else reference.__qualname__):
            return name
    return class_name
