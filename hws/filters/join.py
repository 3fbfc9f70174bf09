"""The filter that joins two streams by key. Feed each port by a stream labeled with that side's key."""

from __future__ import annotations

from typing import Any

import hws
from hws.channels.values import Fields, checked_fields, is_missing, listed, pick
from hws.errors import suggest

_KEPT_UNMATCHED = {"inner": (), "left": ("left",), "right": ("right",), "outer": ("left", "right")}
_OTHER = {"left": "right", "right": "left"}


class Join(hws.Filter):
    """Sends `(key, left, right)` for each pair of records with equal keys, as soon as both have come.

    A side is kept only while more may come on the other, so hold the larger one back with `after`.
    As in SQL, None matches nothing, and `how` says whose unmatched records are sent with None.
    """

    inputs = ("left", "right")
    outputs = ("out",)

    def __init__(
        self, key: Fields = 0, right_key: Fields | None = None, how: str = "inner", merge: bool = False
    ) -> None:
        if how not in _KEPT_UNMATCHED:
            raise hws.InputError(f'unknown join "{how}"; {suggest(how, _KEPT_UNMATCHED)}')
        if merge and how != "inner":
            raise hws.InputError('merge needs how = "inner": an unmatched row has no fields from the other side')
        self.keys = {
            "left": checked_fields("key", key),
            "right": checked_fields("right_key", key if right_key is None else right_key),
        }
        if len(listed(self.keys["left"])) != len(listed(self.keys["right"])):
            raise hws.InputError("key and right_key must have as many fields as each other")
        self.kept_unmatched = _KEPT_UNMATCHED[how]
        self.merge = merge
        self.held: dict[str, dict[Any, list[Any]]] = {"left": {}, "right": {}}
        self.matched: set[Any] = set()
        self.open_ports = {"left", "right"}

    def process(self, port: str, record: Any) -> None:
        key = pick(record, self.keys[port])
        if any(map(is_missing, key)) if isinstance(key, tuple) else is_missing(key):
            self._unmatched(port, key, record)
            return
        partners = self.held[_OTHER[port]].get(key, ())
        for partner in partners:
            self._send_pair(port, key, record, partner)
        if partners and self.kept_unmatched:
            self.matched.add(key)
        if _OTHER[port] in self.open_ports:
            self.held[port].setdefault(key, []).append(record)
        elif not partners:
            self._unmatched(port, key, record)

    def on_input_halt(self, port: str) -> None:
        self.open_ports.discard(port)
        side = _OTHER[port]
        held, self.held[side] = self.held[side], {}
        for key, records in held.items():
            if key not in self.matched:
                for record in records:
                    self._unmatched(side, key, record)

    def _unmatched(self, side: str, key: Any, record: Any) -> None:
        if side in self.kept_unmatched:
            self._send_pair(side, key, record, None)

    def _send_pair(self, side: str, key: Any, record: Any, partner: Any) -> None:
        left, right = (record, partner) if side == "left" else (partner, record)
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
