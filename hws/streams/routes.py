"""The built-in routes."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

from hws import batches, keys, values
from hws.errors import InputError
from hws.parts import Route

#: Bounds on the keys that a labeled route remembers: in frames' worth, and in number.
_MOST_LESSONS, _MOST_KNOWN = 8, 20_000


class RoundRobin(Route):
    """Deals records, and whole batches, to the consumers in turn."""

    arbitrary = True
    turn = 0

    def choices(self) -> Sequence[int]:
        return range(self.consumers)

    def pick(self, record: Any) -> int:
        choices = self.choices()
        self.turn += 1
        # Producers begin at different consumers, or their first records would all meet at one.
        return choices[(self.instance + self.turn - 1) % len(choices)]

    def split(self, records: list[Any]) -> Iterable[tuple[int, list[Any]]]:
        count = len(self.choices())
        shares = [(self.pick(None), records[first::count]) for first in range(min(count, len(records)))]
        self.turn += len(records) - len(shares)
        return shares

    def split_batch(self, batch: Any) -> Iterable[tuple[int, Any]]:
        return [(self.pick(batch), batch)]


class Local(RoundRobin):
    """Keeps to the instances on the producer's own rank, or else on its node, or else to any."""

    local = True

    def choices(self) -> Sequence[int]:
        return self.nearest


class Paired(RoundRobin):
    """To the consumer instance with the producer's own number."""

    paired = True

    def choices(self) -> Sequence[int]:
        return (self.instance,)


class Demand(Route):
    """To whichever consumer has room. Only the scheduler knows that, so it does the choosing."""

    arbitrary = True
    scheduled = True


class Broadcast(Route):
    """Every consumer instance gets everything."""

    broadcast = True

    def pick(self, record: Any) -> Iterable[int]:
        return range(self.consumers)

    def split(self, records: list[Any]) -> Iterable[tuple[int, list[Any]]]:
        return self.split_batch(records)

    def split_batch(self, batch: Any) -> Iterable[tuple[int, Any]]:
        return [((self.instance + step) % self.consumers, batch) for step in range(1, self.consumers + 1)]


class Labeled(Route):
    """Equal keys go to the same instance."""

    keyed = True
    transient = ("known", "known_for", "lessons")
    known: dict[Any, int]
    known_for = lessons = 0

    def pick(self, record: Any) -> int:
        return keys.hash_key(self.key_of(record)) % self.consumers

    def key_of(self, record: Any) -> Any:
        if self.key is None:
            if isinstance(record, dict):
                raise InputError(f"a labeled stream of dicts needs a key; the fields are {list(record)!r:.200}")
            return values.pick(record, 0) if _has_fields(record) else record
        return values.pick(record, self.key)

    def split(self, records: list[Any]) -> Iterable[tuple[int, list[Any]]]:
        consumers = self.consumers
        if consumers == 1:
            self.pick(records[0])  # So that a wrong key shows on one rank too.
            return [(0, records)]
        shares: list[list[Any]] = [[] for _ in range(consumers)]
        for record, label in zip(records, self._labels(self._keys_of(records)), strict=True):
            shares[label].append(record)
        return [(consumer, share) for consumer, share in enumerate(shares) if share]

    def split_batch(self, batch: Any) -> Iterable[tuple[int, Any]]:
        import numpy as np

        key = 0 if self.key is None else self.key
        if self.consumers == 1:
            keys.hash_columns(batch[:1], key)
            return [(0, batch)]
        picks = keys.hash_columns(batch, key).astype(np.uint32) % np.uint32(self.consumers)
        counts = np.bincount(picks)
        if np.count_nonzero(counts) == 1:
            return [(int(picks[0]), batch)]
        # NumPy sorts narrow integers by radix.
        order = np.argsort(picks.astype(np.min_scalar_type(self.consumers)), kind="stable")
        grouped, ends = batches.take(batch, order), np.cumsum(counts)
        return [(int(to), grouped[ends[to] - counts[to] : ends[to]]) for to in np.flatnonzero(counts)]

    def _labels(self, batch: list[Any]) -> list[int]:
        """Many streams have few keys, and looking one up is quicker than hashing it."""
        if self.known_for != self.consumers:
            self.known, self.known_for, self.lessons = {}, self.consumers, 0
        try:
            return list(map(self.known.__getitem__, batch))
        except (KeyError, TypeError):
            self.lessons += 1
        consumers = self.consumers
        labels = [label % consumers for label in keys.hash_keys(batch)]
        if self.lessons < _MOST_LESSONS and len(self.known) < _MOST_KNOWN:
            with suppress(TypeError):
                # As they came, the two instants of a repeated hour would be one entry.
                self.known.update(zip(map(keys.comparable, batch), labels, strict=True))
        return labels

    def _keys_of(self, records: list[Any]) -> list[Any]:
        key = 0 if self.key is None else self.key
        if isinstance(key, int | str) and set(map(type, records)) == {tuple if isinstance(key, int) else dict}:
            try:
                return list(map(itemgetter(key), records))
            except LookupError:
                pass  # The slow way says which record it was.
        return list(map(self.key_of, records))


def _has_fields(record: Any) -> bool:
    if isinstance(record, tuple | list | dict):
        return True
    return record.ndim > 0 if batches.is_array(record) else bool(getattr(getattr(record, "dtype", 0), "names", 0))


ROUTES = {
    "round-robin": RoundRobin,
    "broadcast": Broadcast,
    "labeled": Labeled,
    "demand": Demand,
    "local": Local,
}
KEYLESS = (RoundRobin, Broadcast, Demand, Local)
