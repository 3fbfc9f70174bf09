"""Joins two streams of records by key. `Join` adds batches to this.

Once the records that wait for partners outgrow the memory, they go to disk in parts by key, and so do all that come
later. Those are new: they have met no partner yet. Each part is then joined in turn, as if its new records came now.
"""

from __future__ import annotations

import datetime
import numbers
from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import hws
from hws.errors import suggest
from hws.keys import NAN, PLAIN, comparable, equal_float, hash_key
from hws.values import Fields, checked_fields, is_missing, listed, pick, weigh

_KEPT_UNMATCHED = {
    **dict.fromkeys(["inner", "cross", "semi"], ()),
    **dict.fromkeys(["left", "anti"], ("left",)),
    "right": ("right",),
    "outer": ("left", "right"),
}
#: The joins that only choose among the left rows.
FILTERING = ("semi", "anti")
OTHER_SIDE = {"left": "right", "right": "left"}
#: A job that may have no end compares the kinds of its keys after this many records. Others wait for all their keys.
CHECK_EVERY = 100_000
_PARTS = 251
#: One record is weighed for all that make up so many bytes. A dict's entry and list take some more for each.
_WEIGHED_BYTES, _ENTRY_BYTES = 32 << 10, 200

#: Keys of different kinds are never equal. A tuple's kind is that of each of its items.
Kind = str | tuple["Kind", ...]

_KINDS: dict[Any, str] = {
    str: "text",
    numbers.Number: "a number",
    bytes: "bytes",
    datetime.datetime: "a timestamp",
    datetime.date: "a date",
    datetime.time: "a time of day",
    datetime.timedelta: "a duration",
}
_kind_of_type: dict[type, str] = {}


class RecordJoin(hws.Filter):
    """Sends each pair as soon as both its records have come, while it has the memory for them."""

    inputs = ("left", "right")
    outputs = ("out",)
    #: True if all the sources before it are finite. The plan sets it.
    _hws_inputs_end = False

    def __init__(self, key: Fields | None, right_key: Fields | None, how: str, merge: bool) -> None:
        """With no `key`, each record meets all of the other side."""
        if str(how) not in _KEPT_UNMATCHED:
            raise hws.InputError(f'unknown join "{how}"; {suggest(how, _KEPT_UNMATCHED)}')
        if how == "cross" and (key, right_key) != (None, None):
            raise hws.InputError('a cross join has no key; leave that out, or write how = "inner"')
        left = [] if key is None else checked_fields("key", key)
        right = left if right_key is None else checked_fields("right_key", right_key)
        if len(listed(left)) != len(listed(right)):
            raise hws.InputError("key and right_key must have as many fields as each other")
        self.keys = {"left": left, "right": listed(right)[0] if isinstance(left, int | str) else listed(right)}
        self.how = how
        self.kept_unmatched = _KEPT_UNMATCHED[how]
        self.merge = merge
        #: By side and key: the records that wait for partners.
        self.held: dict[str, dict[Any, list[Any]]] = {"left": {}, "right": {}}
        #: In an outer join: the keys that have had a pair.
        self.matched: set[Any] = set()
        self.open_ports = {"left", "right"}
        self.matched_any = False
        #: Until the first match: by side, a key of each kind that has come.
        self.examples: dict[str, dict[Kind, Any]] = {"left": {}, "right": {}}
        #: How many records came before the first match.
        self.without_partner = 0
        #: About what the records in memory weigh, and how many more may come before the next is weighed.
        self.held_bytes = self.unweighed = 0
        #: By part, side and whether they are new: lists of records, each with whether it has had a partner.
        self.parts: hws.BatchStore | None = None
        self.unstored: defaultdict[tuple[int, str, bool], list[tuple[Any, bool]]] = defaultdict(list)

    @property
    def partitioned_by(self) -> dict[str, Any]:
        # A side whose records are sent alone cannot be copied: each instance would decide that by its own share.
        alone = ("left",) if self.how in FILTERING else self.kept_unmatched
        # With no key, the first port that can be is broadcast.
        return {side: hws.Partition(self.keys[side], may_broadcast=side not in alone) for side in ("right", "left")}

    def process(self, port: str, record: Any) -> None:
        given = pick(record, self.keys[port])
        key = given if type(given) in PLAIN else join_key(given)
        if is_missing_key(key):
            self._send_unmatched(port, record)
            return
        if self.parts is None:
            self._meet(port, given, key, record)
        else:
            self._put_in_part(port, key, record, is_new=True)
        if self.parts is not None or OTHER_SIDE[port] in self.open_ports:
            self._count(record)

    def _meet(self, port: str, given: Any, key: Any, record: Any) -> None:
        try:
            partners = self.held[OTHER_SIDE[port]].get(key, ())
        except TypeError:
            raise hws.InputError(f"{given!r:.80} cannot be a key, since it is or holds a list or a dict") from None
        if not self.matched_any:
            self._note_kind(port, key, bool(partners))
        if self.how in FILTERING:
            settled = self.held["left"].pop(key, ()) if port == "right" else [record] if partners else ()
            for left in settled if self.how == "semi" else ():
                self.send(left)
            if port == "left" and partners:
                return
            partners = ()
        for partner in partners:
            self._send_pair(port, given, record, partner)
        if partners and self.kept_unmatched:
            self.matched.add(key)
        if OTHER_SIDE[port] in self.open_ports:
            self.held[port].setdefault(key, []).append(record)
        elif not partners:
            self._send_unmatched(port, record)

    def on_input_halt(self, port: str) -> None:
        self.open_ports.discard(port)
        if self.parts is None:
            self._release(OTHER_SIDE[port])
        elif not self.open_ports:
            self._join_parts()
        if not self.open_ports and self.instances == 1:
            self.cross_check([self.cross_check_facts()])

    def rescale(self, states: list[Any]) -> None:
        for state in states:
            self.matched_any |= state["matched_any"]
            for side, held in state["held"].items():
                self.examples[side] |= state["examples"][side]
                for key in filter(self.owns, held):
                    for record in held[key]:
                        self._hold(side, key, record, key in state["matched"])
            for place in dict.fromkeys([*state["unstored"], *(state["parts"].partitions() if state["parts"] else ())]):
                self._spill()
                for record, is_matched in (*_stored(state["parts"], place), *state["unstored"].get(place, ())):
                    if self.owns(key := self._key_of(place[1], record)):
                        self._put_in_part(place[1], key, record, place[2], is_matched)

    def cross_check_facts(self) -> dict[str, dict[Kind, Any]] | None:
        """None if the keys are known to be comparable."""
        return None if self.matched_any else self.examples

    def cross_check(self, facts: list[Any]) -> None:
        if None not in facts:
            merged = {side: {kind: key for some in facts for kind, key in some[side].items()} for side in OTHER_SIDE}
            check_kinds(self.keys, merged)

    def _key_of(self, side: str, record: Any) -> Any:
        return join_key(pick(record, self.keys[side]))

    def _hold(self, side: str, key: Any, record: Any, is_matched: bool) -> None:
        """For a record that has met all that are held already."""
        if self.parts is None:
            self._keep_in_memory(side, key, record, is_matched)
        else:
            self._put_in_part(side, key, record, False, is_matched)
        self._count(record)

    def _keep_in_memory(self, side: str, key: Any, record: Any, is_matched: bool) -> None:
        self.held[side].setdefault(key, []).append(record)
        if self.kept_unmatched and (is_matched or key in self.held[OTHER_SIDE[side]]):
            self.matched.add(key)

    def _put_in_part(self, side: str, key: Any, record: Any, is_new: bool, is_matched: bool = False) -> None:
        self.unstored[hash_key(key) % _PARTS, side, is_new].append((record, is_matched))

    def _count(self, record: Any) -> None:
        self.unweighed -= 1
        if self.unweighed < 0 and self.memory is not None:
            size = weigh(record) + _ENTRY_BYTES
            self.unweighed = _WEIGHED_BYTES // size
            self.held_bytes += size * (1 + self.unweighed)
            if self.held_bytes > self.memory // 2:
                self._spill()

    def _spill(self) -> None:
        self.parts = self.parts or hws.BatchStore(self.memory and self.memory // 4)
        for side, held in self.held.items():
            while held:
                key, records = held.popitem()
                for record in records:
                    self._put_in_part(side, key, record, False, key in self.matched)
        self.matched, self.held_bytes = set(), 0
        while self.unstored:
            place, entries = self.unstored.popitem()
            self.parts.add_value(entries, place)

    def _join_parts(self) -> None:
        """While a side is open, the records go back to their parts afterwards."""
        self._spill()
        parts, open_ports = self.parts, self.open_ports
        assert parts
        for part in range(_PARTS):
            if open_ports and not any(parts.rows((part, side, True)) for side in OTHER_SIDE):
                continue
            self.open_ports = set(OTHER_SIDE)
            for side in OTHER_SIDE:
                for record, is_matched in _stored(parts, (part, side, False)):
                    self._keep_in_memory(side, self._key_of(side, record), record, is_matched)
            # The larger side need not be held once the smaller has ended.
            for side in sorted(OTHER_SIDE, key=lambda side: parts.nbytes((part, side, True))):
                for record, _ in _stored(parts, (part, side, True)):
                    self._meet(side, given := pick(record, self.keys[side]), join_key(given), record)
                if not open_ports:
                    self.open_ports.discard(side)
                    self._release(OTHER_SIDE[side])
                parts.drop((part, side, True))
                parts.drop((part, side, False))
            self._spill()
        self.open_ports = open_ports

    def _release(self, side: str) -> None:
        """No partner can come for this side's records any more."""
        waiting, self.held[side] = self.held[side], {}
        for key, records in waiting.items():
            if key not in self.matched:
                for record in records:
                    self._send_unmatched(side, record)

    def _note_kind(self, side: str, key: Any, has_partner: bool) -> None:
        self.matched_any = has_partner
        self.examples[side].setdefault(kind_of(key), key)
        self.without_partner += 1
        if self.without_partner % CHECK_EVERY == 0 and not self._hws_inputs_end:
            check_kinds(self.keys, self.examples)

    def _send_unmatched(self, side: str, record: Any) -> None:
        if side in self.kept_unmatched:
            self._send_pair(side, pick(record, self.keys[side]), record, None)

    def _send_pair(self, side: str, key: Any, record: Any, partner: Any) -> None:
        left, right = (record, partner) if side == "left" else (partner, record)
        if self.how in FILTERING:
            self.send(left)
        else:
            self.send(self._merged(left, right) if self.merge else (key, left, right))

    def _merged(self, left: Any, right: Any) -> dict[str, Any]:
        if not (isinstance(left, dict) and isinstance(right, dict)):
            raise hws.InputError(f"merge takes dicts, and got {left!r:.80} and {right!r:.80}")
        row = dict(left)
        for name, value in right.items():
            if name not in listed(self.keys["right"]):
                while name in row:
                    name = f"{name}_right"
                row[name] = value
        return row


def _stored(parts: hws.BatchStore | None, place: tuple[int, str, bool]) -> Iterator[tuple[Any, bool]]:
    return (entry for entries in (parts.read(place) if parts else ()) for entry in entries)


def join_key(key: Any) -> Any:
    """As `comparable`, and a decimal equals the float that is written as it is, as in a join of tables."""
    key = comparable(key)
    if isinstance(key, Decimal):
        return key if (number := equal_float(key)) is None else number
    return tuple(map(join_key, key)) if isinstance(key, tuple) and not PLAIN.issuperset(map(type, key)) else key


def is_missing_key(key: Any) -> bool:
    return any(map(is_missing, key)) if isinstance(key, tuple) else key is None or key is NAN


def kind_of(key: Any) -> Kind:
    """The kind of a key as `keys.comparable` gives it."""
    if isinstance(key, tuple):
        return tuple(map(kind_of, key))
    if type(key) not in _kind_of_type:
        _kind_of_type[type(key)] = next((kind for cls, kind in _KINDS.items() if isinstance(key, cls)), "an object")
    kind = _kind_of_type[type(key)]
    if isinstance(key, datetime.datetime | datetime.time):
        return f"{kind} {'without' if key.tzinfo is None else 'with'} a zone"
    return kind


def check_kinds(fields: Mapping[str, Fields], examples: Mapping[str, Mapping[Kind, Any]]) -> None:
    """Raises if the sides share no kind. Both arguments are by side: its key's fields, and a key of each kind."""
    left, right = examples["left"], examples["right"]
    if not left or not right or left.keys() & right.keys():
        return
    names = [listed(fields[side]) for side in ("left", "right")]
    keys = [next(iter(side.values())) for side in (left, right)]
    if len(names[0]) == 1 and not all(isinstance(key, tuple) and len(key) == 1 for key in keys):
        keys = [(key,) for key in keys]
    for left_name, right_name, one, other in zip(*names, *keys, strict=True):
        if kind_of(one) != kind_of(other):
            raise hws.InputError(
                f"the keys can never be equal: {_described(left_name, one)} on the left, and "
                f"{_described(right_name, other)} on the right; read both as one type with the reader's `types`, "
                "or convert one side in a filter before the join"
            )


def _described(field: int | str, key: Any) -> str:
    name = f'"{field}"' if isinstance(field, str) else f"field {field}"
    kind = kind_of(key)
    return f"{name} is {kind if isinstance(kind, str) else 'a tuple'} ({type(key).__name__}, such as {key!r:.80})"
