"""`follow = true` on a plain reader: it hands its work over to the reader "follow"."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from hws.channels.endless.follow import FollowReader
from hws.channels.files import formats

_CONTEXT = ("stream", "log", "takes_records")
_DUTIES = ("plan", "files", "stamps", "start", "finish", "save_state", "restore_state", "endless", "scatter")


def hand_over(reader: Any) -> None:
    given = {
        field.name: getattr(reader, field.name)
        for field in dataclasses.fields(reader)
        if field.init and field.name != "follow" and getattr(reader, field.name) != field.default
    }
    if given.get("header") is True:
        del given["header"]
    if unfit := given.keys() - {field.name for field in dataclasses.fields(FollowReader)}:
        raise ValueError(f"`{min(unfit)}` does not go with `follow`")
    names = {reference: name for name, reference in formats.READERS.items()}
    follower = FollowReader(**given, format=names[f"{type(reader).__module__}:{type(reader).__name__}"])
    vars(follower).update({name: getattr(reader, name) for name in _CONTEXT if hasattr(reader, name)})

    def generate() -> Iterator[Any]:
        follower.stopping = reader.stopping
        for item in follower.generate():
            yield item
            follower.stopping = reader.stopping

    vars(reader).update({name: getattr(follower, name) for name in _DUTIES}, generate=generate)
