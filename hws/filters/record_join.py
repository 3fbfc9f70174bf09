"""Joins two streams of records by key. `Join` adds batches to this."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import hws
from hws.errors import suggest
from hws.filters.key_types import Kind, check_kinds, kind_of
from hws.keys import NAN, PLAIN, comparable, equal_float
from hws.values import Fields, checked_fields, is_missing, listed, pick

_KEPT_UNMATCHED = {
    **dict.fromkeys(["inner", "cross", "semi"], ()),
    **dict.fromkeys(["left", "anti"], ("left",)),
    "right": ("right",),
    "outer": ("left", "right"),
}
#: The joins that only choose among the left rows.
FILTERING = ("semi", "anti")
OTHER_SIDE = {"left": "right", "right": "left"}
#: A long or endless job compares the types of its keys after this many records, and not only at its end.
CHECK_EVERY = 100_000


class RecordJoin(hws.Filter):
    """Sends each pair as soon as both its records have come."""

    inputs = ("left", "right")
    outputs = ("out",)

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
        if not self.open_ports and self.instances == 1:
            self.cross_check([self.cross_check_facts()])
        self._release(OTHER_SIDE[port])

    def rescale(self, states: list[Any]) -> None:
        for state in states:
            self.matched_any |= state["matched_any"]
            self.matched.update(filter(self.owns, state["matched"]))
            for side, held in state["held"].items():
                self.examples[side] |= state["examples"][side]
                for key in filter(self.owns, held):
                    self.held[side].setdefault(key, []).extend(held[key])

    def cross_check_facts(self) -> dict[str, dict[Kind, Any]] | None:
        """None if the keys are known to be comparable."""
        return None if self.matched_any else self.examples

    def cross_check(self, facts: list[Any]) -> None:
        if None not in facts:
            merged = {side: {kind: key for some in facts for kind, key in some[side].items()} for side in OTHER_SIDE}
            check_kinds(self.keys, merged)

    def restore_state(self, state: Any) -> None:
        super().restore_state(state)
        # Earlier versions kept the keys in other forms, and the first noted no kinds.
        self.matched = set(map(join_key, self.matched))
        for side, stored in self.held.items():
            self.held[side] = {}
            for record in (record for records in stored.values() for record in records):
                key = join_key(pick(record, self.keys[side]))
                self.held[side].setdefault(key, []).append(record)
                self.examples[side].setdefault(kind_of(key), key)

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
        if self.without_partner % CHECK_EVERY == 0:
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


def join_key(key: Any) -> Any:
    """As `comparable`, and a decimal equals the float that is written as it is, as in a join of tables."""
    key = comparable(key)
    if isinstance(key, Decimal):
        return key if (number := equal_float(key)) is None else number
    return tuple(map(join_key, key)) if isinstance(key, tuple) and not PLAIN.issuperset(map(type, key)) else key


def is_missing_key(key: Any) -> bool:
    return any(map(is_missing, key)) if isinstance(key, tuple) else key is None or key is NAN
