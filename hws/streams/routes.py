"""The built-in routes, and their names in a topology."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from hws import batches, keys
from hws.parts import Route

#: A labeled route adds no more keys to its cache once this many frames have missed it, or it has this many keys.
_MOST_CACHE_MISSES = 8
_MOST_CACHED_KEYS = 20_000
#: For so few, a pass over a batch for each is quicker than sorting it, and gives each share memory of its own.
_FEW_CONSUMERS = 4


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


class InRuns(RoundRobin):
    """Deals out runs of consecutive records, which can be put in order again."""

    arbitrary = True

    def split(self, records: list[Any]) -> Iterable[tuple[int, list[Any]]]:
        size = -(-len(records) // self.consumers)
        return [(self.pick(None), records[start : start + size]) for start in range(0, len(records), size)]


class Local(RoundRobin):
    """Keeps to the instances on the producer's own rank, or else on its node, or else to any."""

    arbitrary = True
    local = True

    def choices(self) -> Sequence[int]:
        return self.nearest


class Paired(RoundRobin):
    """To the consumer instance with the producer's own number."""

    arbitrary = True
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
        # Producers begin at different consumers, so that they do not all wait for the same one.
        return [((self.instance + step) % self.consumers, batch) for step in range(1, self.consumers + 1)]


class Labeled(Route):
    """Equal keys go to the same instance."""

    keyed = True
    transient = ("cache", "cached_consumers", "cache_misses")
    #: Each key's consumer.
    cache: dict[Any, int]
    #: How many consumers there were when the cache was made.
    cached_consumers = 0
    #: How many frames had a key that was not in the cache.
    cache_misses = 0

    def pick(self, record: Any) -> int:
        return keys.hash_key(keys.key_of(record, self.key)) % self.consumers

    def split(self, records: list[Any]) -> Iterable[tuple[int, list[Any]]]:
        consumers = self.consumers
        if consumers == 1:
            self.pick(records[0])  # So that a wrong key shows on one rank too.
            return [(0, records)]
        shares: list[list[Any]] = [[] for _ in range(consumers)]
        for record, consumer in zip(records, self._consumers_of(keys.keys_of(records, self.key)), strict=True):
            shares[consumer].append(record)
        return [(consumer, share) for consumer, share in enumerate(shares) if share]

    def split_batch(self, batch: Any) -> Iterable[tuple[int, Any]]:
        import numpy as np

        key = 0 if self.key is None else self.key
        if self.consumers == 1:
            keys.hash_columns(batch[:1], key)
            return [(0, batch)]
        picks = keys.hash_columns(batch, key).astype(np.uint32) % np.uint32(self.consumers)
        if self.consumers <= _FEW_CONSUMERS and batches.is_table(batch):
            shares = ((to, np.flatnonzero(picks == to)) for to in range(self.consumers))
            return [(to, batch if len(at) == len(batch) else batches.take(batch, at)) for to, at in shares if len(at)]
        counts = np.bincount(picks)
        if np.count_nonzero(counts) == 1:
            return [(int(picks[0]), batch)]
        # NumPy sorts narrow integers by radix.
        order = np.argsort(picks.astype(np.min_scalar_type(self.consumers)), kind="stable")
        grouped, ends = batches.take(batch, order), np.cumsum(counts)
        return [(int(to), grouped[ends[to] - counts[to] : ends[to]]) for to in np.flatnonzero(counts)]

    def _consumers_of(self, frame_keys: list[Any]) -> list[int]:
        """Many streams have few keys, and looking one up is quicker than hashing it."""
        consumers = self.consumers
        if self.cached_consumers != consumers:
            self.cache, self.cached_consumers, self.cache_misses = {}, consumers, 0
        try:
            return list(map(self.cache.__getitem__, frame_keys))
        except (KeyError, TypeError):
            self.cache_misses += 1
        picks = [hashed % consumers for hashed in keys.hash_keys(frame_keys)]
        if self.cache_misses < _MOST_CACHE_MISSES and len(self.cache) < _MOST_CACHED_KEYS:
            with suppress(TypeError):
                # Without `comparable`, the two instants of a repeated hour would be one entry.
                self.cache.update(zip(map(keys.comparable, frame_keys), picks, strict=True))
        return picks


ROUTES = {
    "round-robin": RoundRobin,
    "broadcast": Broadcast,
    "labeled": Labeled,
    "demand": Demand,
    "local": Local,
}
