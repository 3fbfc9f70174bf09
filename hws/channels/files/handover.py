"""`follow = true` turns a plain reader into the reader "follow". Nothing of the plain one is left but its context."""

from __future__ import annotations

import dataclasses
from typing import Any

from hws.channels.files import formats


def become_follower(reader: Any) -> None:
    """Call it last in the constructor."""
    plain, follower = type(reader), formats.reader_class("follow")
    name = formats.reader_name(plain)
    if name is None:
        raise ValueError(f"`follow` goes only with the built-in formats, and not with {plain.__name__}")
    given = {}
    for field in dataclasses.fields(plain):
        if (value := vars(reader).pop(field.name, field.default)) != field.default and field.name != "follow":
            given[field.name] = value
    if unfit := given.keys() - {field.name for field in dataclasses.fields(follower)}:
        raise ValueError(f"`{min(unfit)}` does not go with `follow`")
    # The engine already holds this object, so it cannot be given another.
    reader.__class__ = follower
    reader.__init__(**given, format=name)
