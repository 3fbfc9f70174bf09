"""The stages that choose, while a job runs, how the rows of a join's sides reach its instances.

    side -> Measure -> Spread -> Join
               `-> Choose -^

`Measure` tells the one instance of `Choose` how much has come, and `Spread` holds the rows where they are until that
has chosen. A side that has ended is copied to all instances once that costs the busiest rank less than sending both
sides by key would. The other side then stays where it is, and need not be held any longer. So the more ranks there are,
the smaller a copied side must be. Rows that already lie where their key belongs cost nothing.

A small side that cannot be copied, as its unmatched rows count, sends a sieve of its keys' hashes instead. Only the
rows of the other side that pass it travel.

Otherwise both sides go by key when both have ended. But the rows of a key that would crowd one instance stay where they
are, and their partners are copied.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import hws
from hws import batches, keys
from hws.batches.arrow_layouts import plain, plain_type
from hws.filters.record_join import OTHER_SIDE
from hws.filters.regrouping import Rows, taken
from hws.filters.tables.base import working_bytes
from hws.filters.tables.fusing import partner_keys
from hws.filters.tables.join_rows import first_with_key
from hws.values import Fields, listed, weigh

#: A side's size is told each time that it has grown by this factor.
_GROWTH = 1.5
_SAMPLED_ROWS = 2048
#: So many keys may be hot at most. An instance tells of those that are in its sample so often.
_MOST_FREQUENT_KEYS, _LEAST_REPEATS = 64, 4
#: A key is hot if its rows are more than this part of an instance's fair share.
_HOT_SHARE = 0.5
#: What a copied byte costs, beside one that is sent by key: every instance must hash it too.
_COPYING_COST = 1.5
#: About what the frame of a batch takes beside its rows. With many ranks, that is most of what a small side costs.
_FRAME_BYTES = 512
#: A sieve is for so many rows at most, and has at least so many places for each.
_MOST_SIEVED_ROWS, _PLACES_EACH = 1 << 20, 8
#: The ports of `Spread`.
BY_KEY, STAYS, COPIED = "out", "stays", "copied"


class Report(NamedTuple):
    side: str
    instance: int
    has_ended: bool
    nbytes: float
    #: What it would send to other instances by key.
    moving: float
    #: At the end: the bytes of frequent keys by their hashes, and the hashes of all rows if they were kept.
    frequent: dict[int, float]
    hashes: np.ndarray | None
    #: The share of the budget on its rank.
    memory: int | None


def _hashes(rows: Rows, key: Fields) -> np.ndarray:
    """Those of a labeled stream."""
    found = keys.hash_keys(keys.keys_of(rows, key)) if isinstance(rows, list) else keys.hash_columns(rows, key)
    return np.asarray(found, np.uint32)


class _Stage(hws.Filter):
    #: `Spread` keeps an eighth of a share in memory, and `Measure` far less.
    spills = 1 / 8
    takes_marked_batches = True

    class Planning(hws.Planning):
        gives_batches_away = True

    def __init__(self, side: str, key: Fields) -> None:
        self.side, self.key = side, key


class Measure(_Stage):
    """Passes on the `columns` that the join uses, or all."""

    inputs = ("in",)
    outputs = ("out", "size")

    def __init__(self, side: str, key: Fields, columns: Sequence[str] | None, may_sieve: bool) -> None:
        super().__init__(side, key)
        self.columns = columns
        self.nbytes = self.told_bytes = self.rows = 0
        self.hashes: list[np.ndarray] | None = [np.empty(0, np.uint32)] if may_sieve else None
        #: The hashes of some keys, and each row's chance to be among them.
        self.sample = np.empty(0, np.uint32)
        self.chance = 1.0
        self.generator = np.random.default_rng(0)

    def process_records(self, port: str, records: list[Any]) -> None:
        self._note(records, len(records) * weigh(records[0]))
        for record in records:
            self.send(record)

    def process_batch(self, port: str, batch: Any) -> None:
        if self.columns and batches.is_table(batch):
            batch = batch.select([name for name in batch.schema.names if name in self.columns])
        for at, field in enumerate(batch.schema if batches.is_table(batch) else ()):
            if (kind := plain_type(field.type)) != field.type:  # Arrow cannot take rows of views.
                batch = batch.set_column(at, field.with_type(kind), plain(batch[at]))
        self._note(batch, batch.nbytes)
        self.send_batch(batch)

    def finish(self) -> None:
        self._tell(has_ended=True)

    def _note(self, rows: Rows, nbytes: int) -> None:
        self.nbytes, self.rows = self.nbytes + nbytes, self.rows + len(rows)
        if self.rows * self.instances > min(_MOST_SIEVED_ROWS, working_bytes(self.memory) / _PLACES_EACH):
            self.hashes = None
        elif self.hashes is not None and len(rows):
            self.hashes.append(_hashes(rows, self.key))
        if listed(self.key) and (count := self.generator.binomial(len(rows), self.chance)):
            while count > _SAMPLED_ROWS or len(self.sample) > _SAMPLED_ROWS:
                self.sample = self.sample[self.generator.random(len(self.sample)) < 0.5]
                self.chance, count = self.chance / 2, self.generator.binomial(count, 0.5)
            if batches.is_table(rows) and set(listed(self.key)) <= set(rows.schema.names):
                rows = rows.select(list(set(listed(self.key))))
            chosen = taken(rows, self.generator.choice(len(rows), count, replace=False))
            self.sample = np.append(self.sample, _hashes(chosen, self.key))
        if self.nbytes > _GROWTH * self.told_bytes:
            self._tell(has_ended=False)

    def _tell(self, has_ended: bool) -> None:
        self.told_bytes, each = self.nbytes, self.nbytes / max(1, len(self.sample))
        moving = self.nbytes - each * np.count_nonzero(self.sample % self.instances == self.instance)
        moving += _FRAME_BYTES * min(self.instances - 1, self.rows * moving / max(1, self.nbytes))
        counts = Counter(self.sample.tolist() if has_ended else ()).most_common(_MOST_FREQUENT_KEYS)
        frequent = {hashed: each * count for hashed, count in counts if count >= _LEAST_REPEATS}
        hashes = np.concatenate(self.hashes) if has_ended and self.hashes else None
        report = Report(self.side, self.instance, has_ended, self.nbytes, moving, frequent, hashes, self.memory)
        self.send(tuple(report), "size")


class Choose(hws.Filter):
    """Sends to each side the port of `Spread` for its rows, the other ports by the hashes of hot keys, and a sieve."""

    inputs = ("in",)
    outputs = ("left", "right")

    def __init__(self, count: int, copyable: Sequence[str], has_key: bool) -> None:
        self.count, self.copyable, self.has_key = count, copyable, has_key
        #: By side, of each instance.
        self.sizes = {side: np.zeros(count) for side in OTHER_SIDE}
        self.moving = {side: np.zeros(count) for side in OTHER_SIDE}
        self.ended: Counter[str] = Counter()
        #: The largest side that every instance can keep whole.
        self.most_copied = math.inf
        self.frequent: dict[str, Counter[int]] = {side: Counter() for side in OTHER_SIDE}
        self.hashes: dict[str, list[np.ndarray]] = {side: [] for side in OTHER_SIDE}

    def process_records(self, port: str, records: list[Any]) -> None:
        for it in map(Report._make, records):
            self.sizes[it.side][it.instance], self.moving[it.side][it.instance] = it.nbytes, it.moving
            self.ended[it.side] += it.has_ended
            self.most_copied = min(self.most_copied, 2 * working_bytes(it.memory))
            self.frequent[it.side].update(it.frequent)
            self.hashes[it.side] += [] if it.hashes is None else [it.hashes]
        if choice := self._choice():
            for side, own in choice.items():
                self.send(own, side)
            self.halt()

    def on_watermark(self, time: Any) -> None:
        pass

    def _choice(self) -> dict[str, Any] | None:
        ended = [side for side in OTHER_SIDE if self.ended[side] == self.count]
        for side in sorted(ended, key=lambda side: self.sizes[side].sum()):
            if side in self.copyable and self._is_worth_copying(side, len(ended) == 2):
                return {side: (COPIED, {}, None), OTHER_SIDE[side]: (STAYS, {}, None)}
        for side in ended:
            if (sieve := self._sieve(side)) is not None:
                return {side: (BY_KEY, {}, None), OTHER_SIDE[side]: (BY_KEY, {}, sieve)}
        return {side: (BY_KEY, ports, None) for side, ports in self._hot_keys().items()} if len(ended) == 2 else None

    def _is_worth_copying(self, side: str, is_final: bool) -> bool:
        own = self.sizes[side]
        if not self.has_key:
            return is_final or own.sum() <= self.sizes[OTHER_SIDE[side]].sum()
        # Each instance gets all of the side, and sends its own share to all others.
        cost = _COPYING_COST * max(own.sum(), own.max() * (self.count - 1)) + _FRAME_BYTES * (self.count - 1)
        return own.sum() <= self.most_copied and cost < (self.moving["left"] + self.moving["right"]).max()

    def _sieve(self, side: str) -> np.ndarray | None:
        """A bit for each remainder of a hash. None unless the other side is large enough to gain by it."""
        places = _PLACES_EACH << sum(map(len, self.hashes[side])).bit_length()
        cost = max(self.sizes[side].sum(), places / 8 * self.count)
        if len(self.hashes[side]) < self.count or _COPYING_COST * cost >= self.moving[OTHER_SIDE[side]].max():
            return None
        sieve = np.zeros(places, bool)
        sieve[np.concatenate(self.hashes[side]) % places] = True
        return np.packbits(sieve)

    def _hot_keys(self) -> dict[str, dict[int, str]]:
        ports: dict[str, dict[int, str]] = {side: {} for side in OTHER_SIDE}
        # Copying a key's partners takes a frame for each instance, however few they are.
        most = max(_HOT_SHARE * sum(map(sum, self.sizes.values())) / self.count, _FRAME_BYTES * self.count)
        for copied in self.copyable:
            crowded = OTHER_SIDE[copied]
            for hashed, nbytes in self.frequent[crowded].most_common(_MOST_FREQUENT_KEYS):
                if nbytes > most and nbytes >= self.frequent[copied][hashed]:
                    ports[crowded][hashed], ports[copied][hashed] = STAYS, COPIED
        return ports


class Spread(_Stage):
    """It sends rows elsewhere only as it halts, from when on the join cannot be rescaled."""

    inputs = ("in", "choice")
    outputs = (BY_KEY, STAYS, COPIED)
    transient = ("partners",)

    def __init__(self, side: str, key: Fields, token: str) -> None:
        super().__init__(side, key)
        self.partners = partner_keys(token)
        self.port: str | None = None
        self.hot_ports: dict[int, str] = {}
        self.sieve: np.ndarray | None = None

    def start(self) -> None:
        self.store = hws.BatchStore(None if self.memory is None else int(working_bytes(self.memory)))

    def process_records(self, port: str, records: list[Any]) -> None:
        if port == "in":
            self._take(records)
            return
        self.port, self.hot_ports, sieve = records[0]
        self.partners.are_all |= self.port == STAYS
        self.sieve = None if sieve is None else np.unpackbits(sieve).view(bool)
        if self.port == STAYS or sieve is not None:
            held, self.store = self.store, hws.BatchStore(self.store.memory)
            for rows in held.take():
                self._take(rows)

    def process_batch(self, port: str, batch: Any) -> None:
        if len(batch):
            self._take(batch)
        else:  # Every instance is shown a stream's first batch, for its columns.
            self.send_batch(batch, STAYS)

    def on_watermark(self, time: Any) -> None:
        if self.port == STAYS:
            super().on_watermark(time)

    def finish(self) -> None:
        for block, _ in self.store.take_blocks():
            held = list(block)
            for rows in batches.join(held) if self.port == COPIED and not isinstance(held[0], list) else held:
                self._send(rows)

    def _take(self, rows: Rows) -> None:
        if self.port == STAYS:
            self._send(rows)
        elif isinstance(rows, list):
            self.store.add_value(rows)
        elif self.sieve is None or not batches.is_table(rows) or keys.is_open(rows):
            self.store.add(rows)
        else:
            passes = self.sieve.take(_hashes(rows, self.key) & (len(self.sieve) - 1))
            passes[first_with_key(rows, self.key)] = True  # So that the join can tell if the keys can never be equal.
            self.store.add(taken(rows, np.flatnonzero(passes)))

    def _send(self, rows: Rows) -> None:
        assert self.port
        if self.hot_ports:
            hashes = _hashes(rows, self.key)
            for port in set(self.hot_ports.values()):
                is_hot = np.isin(hashes, [hashed for hashed, own in self.hot_ports.items() if own == port])
                if is_hot.any():
                    self._send_to(port, taken(rows, np.flatnonzero(is_hot)))
            rows = taken(rows, np.flatnonzero(~np.isin(hashes, list(self.hot_ports))))
        self._send_to(self.port, rows)

    def _send_to(self, port: str, rows: Rows) -> None:
        if isinstance(rows, list):
            for record in rows:
                self.send(record, port)
            return
        # With no key, a row is much work, so each instance gets some.
        size = -(-len(rows) // self.instances) if port == STAYS and not listed(self.key) else len(rows)
        for start in range(0, len(rows), size) if size else [0]:
            self.send_batch(rows[start : start + size], port)
