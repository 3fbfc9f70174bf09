"""Chooses the strategy that a writer's options ask for."""

from typing import Any

from hws.parts import Sender


def sender_for(writer: Any, **context: Any) -> Sender:
    """What gets the stream's records. `context` has the attributes that hws gives to a `Sender`."""
    return writer
