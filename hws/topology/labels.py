"""Compares the key that one stream is labeled by with the key that its consumer needs.

A key is one field or a list of fields, and a field is a name or a position. No key at all means field 0. The route
sees records before the decoders and the filter sees them after, so the two may have different terms for one field.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from hws.streams import encoders
from hws.topology.model import StreamSpec, Use

Field = int | str
#: The class and the options of a route that goes by the key in some way of its own.
OwnRoute = tuple[type, dict[str, Any]]


class Label(NamedTuple):
    """What a route goes by. Two streams agree on the instance of every key if their labels are equal."""

    #: Positions in the filter's key.
    parts: tuple[int, ...]
    #: A list of one field is hashed otherwise than the bare field.
    is_list: bool
    own_route: OwnRoute | None = None

    @classmethod
    def of_whole(cls, key: Any) -> Label:
        return cls(tuple(range(len(fields_of(key)))), is_list(key))

    def key_from(self, fields: list[Field]) -> Field | list[Field]:
        """The `key` for a stream with this label, in which the filter's key has these fields."""
        return [fields[part] for part in self.parts] if self.is_list else fields[self.parts[0]]

    def may_be_that_of(self, stream: StreamSpec, filter_key: Any) -> bool:
        candidates = candidate_parts(stream, filter_key)
        return (
            (is_list(stream.key), own_route(stream)) == (self.is_list, self.own_route)
            and len(candidates) == len(self.parts)
            and all(part in possible for part, possible in zip(self.parts, candidates, strict=True))
        )


def is_list(key: Any) -> bool:
    return isinstance(key, list | tuple)


def fields_of(key: Any) -> list[Field]:
    if key is None:
        return [0]
    return list(key) if is_list(key) else [key]


def describe_key(key: Any) -> str:
    names = [f'"{field}"' if isinstance(field, str) else f"field {field}" for field in fields_of(key)]
    return f"[{', '.join(names)}]" if is_list(key) else names[0]


def ignores_keys(stream: StreamSpec) -> bool:
    return stream.route_class.arbitrary or stream.route_class.broadcast


def is_labeled(stream: StreamSpec) -> bool:
    """A user's route is taken at its word, if the stream says which key it goes by."""
    return not ignores_keys(stream) and (stream.key is not None or stream.route_class.keyed)


def own_route(stream: StreamSpec) -> OwnRoute | None:
    assert stream.route
    return None if stream.route_class.keyed else (stream.route.cls, stream.route.options)


def has_uncertain_label(stream: StreamSpec) -> bool:
    """Whether it is labeled by some part of the key, and only its records tell which."""
    if not (stream.route and stream.route_class.verifies_key):
        return False
    return any(len(fields) > 1 for fields in stream.route.options["allowed"])


def decoders_may_change_keys(stream: StreamSpec) -> bool:
    return not all(use.cls is encoders.Regex or _selected_fields(use) for use in stream.decoders)


def fields_before_decoders(stream: StreamSpec, filter_key: Any) -> list[Field] | None:
    """The filter's key as the route sees it. None if it cannot be seen there."""
    fields = fields_of(filter_key)
    for use in reversed(stream.decoders):
        if use.cls is encoders.FromJson and fields and filter_key is not None:
            return None
        if kept := _selected_fields(use):
            fields = [kept[it] if isinstance(it, int) and -len(kept) <= it < len(kept) else it for it in fields]
    return fields


def takes_filters_key(stream: StreamSpec, wanted: list[Field]) -> bool:
    """Whether the stream names no key, and so can be given the one field that is `wanted`."""
    return stream.key is None and len(wanted) == 1 and not own_route(stream) and not decoders_may_change_keys(stream)


def candidate_parts(stream: StreamSpec, filter_key: Any) -> list[list[int]]:
    """For each field of the stream's key, the positions in the filter's key that it may stand for."""
    wanted = fields_before_decoders(stream, filter_key) or []
    if takes_filters_key(stream, wanted):
        return [[0]]

    def parts_for(field: Field) -> list[int]:
        if field in wanted:
            return [wanted.index(field)]
        if decoders_may_change_keys(stream):
            return list(range(len(wanted)))
        return [part for part, other in enumerate(wanted) if _may_be_same(field, other)]

    return [parts_for(field) for field in fields_of(stream.key)]


def _may_be_same(one: Field, other: Field) -> bool:
    """True for a name and a position, and for positions that count from opposite ends."""
    if isinstance(one, int) and isinstance(other, int):
        return (one < 0) != (other < 0)
    return type(one) is not type(other)


def _selected_fields(decoder: Use) -> list[Field] | None:
    fields = decoder.options.get("fields") if decoder.cls is encoders.SelectFields else None
    return list(fields) if isinstance(fields, list | tuple) else None
