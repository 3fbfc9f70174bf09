"""How each stream of a flow keeps the order of its input.

Readers give their instances contiguous shares, so the order is instance 0's rows, then instance 1's, and so on. That
lasts while each instance feeds the one of its own number. Where rows are dealt out to other instances, each run of
them is given a place, which goes along with all that is made of it. `runtime/places.py` does the work.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from hws.filter import Planning
from hws.scheduler.plan.file_scan import FileEnd
from hws.topology.model import FilterSpec, Graph, StreamSpec


class Passing(Enum):
    #: To the instance of the same number.
    STRAIGHT = auto()
    #: To any instance, in runs that each get a new place.
    DEALT = auto()
    #: To one instance, or to all, which take the rows in order.
    MERGED = auto()
    #: Back into shares: the first places to instance 0, and so on, and each takes its rows in order. That is for the
    #: writers of parts, and for a filter that says `takes_rows_in_order`, as it holds rows back beyond their place.
    SPREAD = auto()


@dataclass(frozen=True)
class StreamOrder:
    passing: Passing
    #: The producer's rows have been dealt out, so that only their places tell their order.
    has_places: bool
    is_endless: bool
    #: The first number of a place is below this. It is 0 if that cannot be known ahead.
    extent: int


class _Rows(NamedTuple):
    """What is known of the rows that a filter sends."""

    has_places: bool
    is_endless: bool
    extent: int


def find_orders(
    graph: Graph, names: Sequence[str], ranks: Mapping[str, Sequence[int]], readers: Mapping[str, FileEnd]
) -> dict[str, StreamOrder]:
    """By the name of each stream that keeps an order. The graph has its file ends, and `names` has producers first."""
    orders: dict[str, StreamOrder] = {}
    for name in names:
        count = len(ranks[name])
        if rows := _rows_of(graph, name, count, orders, readers):
            for stream in (it for it in graph.out_of(name) if it.keeps_order):
                consumer = graph.filters[stream.filters()[-1]]
                if passing := _passing(stream, consumer, rows, count, len(ranks[consumer.name])):
                    orders[stream.name] = StreamOrder(passing, *rows)
    return orders


def _rows_of(
    graph: Graph, name: str, count: int, orders: Mapping[str, StreamOrder], readers: Mapping[str, FileEnd]
) -> _Rows | None:
    """None if they are in no order."""
    spec, shares = graph.filters[name], count if count > 1 else 0
    if getattr(spec.use.cls, "ordered", False):
        return _Rows(False, False, shares)
    if Planning.of(spec.use.cls).chains_ports:
        ports = graph.ports_of(name)["inputs"]
        # The second port's turn would never come if the first had no end.
        is_finite = all(it.endless is False for it in readers.values()) and not any(
            getattr(it.use.cls, "endless", None) for it in graph.filters.values()
        )
        return _Rows(True, False, len(ports) * count) if is_finite else None
    inputs = [it for it in graph.into(name) if not (it.keeps_order and it.route_class.broadcast)]  # Not side inputs.
    if len(inputs) != 1 or getattr(spec.use.cls, "endless", None):
        return None
    (stream,) = inputs
    if stream.read:
        reader = readers.get(stream.read.where)
        # The second share's turn would never come if the first had no end.
        if not (reader and (stream.keeps_order or spec.hidden)) or (count > 1 and reader.endless is not False):
            return None
        return _Rows(False, bool(reader.endless), shares or (len(reader.files) if reader.single else 0))
    if not (order := orders.get(stream.name)):
        return None
    if order.passing in (Passing.MERGED, Passing.SPREAD):
        return _Rows(False, order.is_endless, shares)
    return _Rows(order.has_places or order.passing is Passing.DEALT, order.is_endless, order.extent)


def _passing(stream: StreamSpec, consumer: FilterSpec, rows: _Rows, producers: int, consumers: int) -> Passing | None:
    if stream.write and getattr(stream.write.cls, "takes_any_order", False):
        return None
    if consumers == 1 or stream.route_class.broadcast or (stream.route_class.keyed and stream.key == []):
        if producers > 1 or rows.has_places:
            return Passing.MERGED
        return Passing.STRAIGHT if consumers == 1 else None
    is_straight = producers == consumers and not stream.route_class.scheduled
    needs_shares = stream.write or Planning.of(consumer.use.cls).takes_rows_in_order
    if needs_shares and (rows.has_places or not is_straight):
        return None if rows.is_endless else Passing.SPREAD
    return Passing.STRAIGHT if is_straight else Passing.DEALT
