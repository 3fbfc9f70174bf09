"""The bus that carries a workflow's events to its handlers. They run at once, on the rank where it happened."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hws.errors import suggest
from hws.workflow.model.tuples import Place, Row

DOMAINS = {
    "execution": ("on_start", "on_finish", "on_error"),
    "provenance": ("on_store", "on_decision"),
    "optimisation": ("on_plan",),
}
EVENTS = tuple(event for events in DOMAINS.values() for event in events)

Handler = Callable[..., object]
Subscription = tuple[str, Handler]
#: The stored tuples that one came from. With no place, it is all of the relation.
Parents = Sequence[tuple[str, Place | None]]


def subscriptions(handler: object, domain: str | None = None) -> list[Subscription]:
    """The methods of an object that are named for the events of a domain, or of any."""
    if domain is not None and domain not in DOMAINS:
        raise ValueError(f'unknown domain "{domain}"; {suggest(domain, DOMAINS)}')
    events = DOMAINS[domain] if domain else EVENTS
    found = [(event, getattr(handler, event)) for event in events if hasattr(handler, event)]
    if not found:
        raise ValueError(f"a handler needs at least one of the methods {', '.join(events)}")
    return found


class EventBus:
    def __init__(self, subscribed: Iterable[Subscription]) -> None:
        self.handlers: dict[str, list[Handler]] = {event: [] for event in EVENTS}
        for event, handler in subscribed:
            self.handlers[event].append(handler)

    def emit(self, event: str, *facts: Any) -> None:
        for handler in self.handlers[event]:
            handler(*facts)


class StoredTuple:
    """What `on_store` gets: a tuple of a source, or of a fragment's last relation."""

    __slots__ = ("packed", "parents", "place", "relation")

    def __init__(self, relation: str, place: Place, packed: bytes, parents: Parents = ()) -> None:
        self.relation = relation
        self.place = place
        self.packed = packed
        self.parents = parents

    @property
    def row(self) -> Row:
        return pickle.loads(self.packed)
