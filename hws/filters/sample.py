"""Samples that depend on the seed and the input alone. A record's chance is drawn from a number that stands for it.

Where the input has an order, that number is the record's position. Regrouped records have none, so there it is made of
the record's hash, and of how many records with that hash sort before it.
"""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

import hws
from hws import batches
from hws.filters import regrouping
from hws.filters.functions import KeepingSchema, Pass
from hws.filters.regrouping import Rows
from hws.keys import hash_columns, hash_key


class _Sampling(KeepingSchema):
    outputs = ("out",)
    spills = True

    def __init__(self, fraction: float, seed: int = 0) -> None:
        if isinstance(fraction, bool) or not isinstance(fraction, Real) or not 0 <= fraction <= 1:
            raise hws.InputError(f"fraction must be from 0 to 1, not {fraction!r:.80}; for a count of rows, see limit")
        if not isinstance(seed, Integral):
            raise hws.InputError(f"seed must be a whole number, not {seed!r:.80}")
        self.fraction: float = float(fraction)
        self.salt: int = int(regrouping.scrambled(np.array([int(seed) % 2**64], np.uint64), 1)[0])

    def send_some(self, rows: Rows, numbers: np.ndarray) -> None:
        self.has_had_input = True
        draws = (regrouping.scrambled(numbers, self.salt) >> np.uint64(11)) / 2**53
        kept = regrouping.taken(rows, np.flatnonzero(draws < self.fraction))
        if isinstance(kept, list):
            for record in kept:
                self.send(record)
        else:
            self.send_batch(kept)


class SampleInOrder(_Sampling):
    """As `Sample`, for input that has an order. It keeps that order, and moves no record to another rank."""

    inputs = ("in", "counts")
    ordered = True
    takes_marked_batches = True
    columns_used = Pass.columns_used

    class Planning(hws.Planning):
        def stages(self) -> dict[str, Any]:
            counts = {"from": "count.counts", "to": ".counts", "route": "broadcast"}
            rows = {"from": "count", "route": "paired"}
            return {"filters": {"count": {"use": CountShare}}, "streams": [rows, counts]}

    def start(self) -> None:
        #: Its rows wait here until all the instances before it have counted theirs.
        self.store = regrouping.new_store(self.memory)
        self.counts_awaited = self.instance
        self.position = 0

    def process_records(self, port: str, records: list[Any]) -> None:
        if port == "in":
            self.process_batch(port, records)
            return
        earlier = [count for instance, count in records if instance < self.instance]
        self.position += sum(earlier)
        self.counts_awaited -= len(earlier)
        if not self.counts_awaited:
            for rows in self.store.take():
                self.process_batch("in", rows)

    def process_batch(self, port: str, batch: Rows) -> None:
        if self.counts_awaited:
            self.store.add_value(batch)
        else:
            self.send_some(batch, self.position + np.arange(len(batch)))
            self.position += len(batch)


class CountShare(Pass):
    """Passes its rows on, and at the end tells how many they were."""

    outputs = ("out", "counts")
    any_instance = True
    takes_marked_batches = True
    count = 0

    class Planning(hws.Planning):
        sees_order = takes_rows_in_order = True

    def process(self, port: str, record: Any) -> None:
        self.count += 1
        self.send(record)

    def process_batch(self, port: str, batch: Any) -> None:
        self.count += len(batch)
        self.send_batch(batch)

    def finish(self) -> None:
        self.send((self.instance, self.count), "counts")


class Sample(_Sampling, regrouping.Gather):
    """At the end it sends each record with the chance `fraction`. One `seed` picks the same records on any ranks."""

    class Planning(hws.Planning):
        def stages(self) -> dict[str, Any]:
            return regrouping.scatter_stage(ScatterByValue)

    def finish(self) -> None:
        for part in regrouping.parts_of(self.store, self.memory):
            pieces = [(hashes, rows) for hashes, _, rows in part]
            for (_, rows), numbers in zip(pieces, _numbers_of(pieces), strict=True):
                self.send_some(rows, numbers)
        super().finish()


def _numbers_of(pieces: list[tuple[np.ndarray, Rows]]) -> list[np.ndarray]:
    """For each row, its hash, and above that its rank by `repr` among the rows that have the same."""
    if not pieces:
        return []
    numbers = np.concatenate([hashes for hashes, _ in pieces]).astype(np.uint64)
    _, inverse, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    cuts, is_tied = np.cumsum([len(rows) for _, rows in pieces])[:-1], counts[inverse] > 1
    texts = [
        repr(record)
        for (_, rows), own in zip(pieces, np.split(is_tied, cuts), strict=True)
        for record in regrouping.as_records(regrouping.taken(rows, np.flatnonzero(own)))
    ]
    tied = np.flatnonzero(is_tied)[sorted(range(len(texts)), key=texts.__getitem__)]
    tied = tied[np.argsort(numbers[tied], kind="stable")]
    ranks = np.arange(len(tied)) - np.searchsorted(numbers[tied], numbers[tied])
    numbers[tied] += ranks.astype(np.uint64) << np.uint64(32)
    return np.split(numbers, cuts)


class ScatterByValue(regrouping.Scatter):
    """A row has the same hash in a batch and as a dict. Floats are rounded, as the last digits of a sum may differ."""

    class Planning(hws.Planning):
        def output_schema(self, schemas: Mapping[str, Any]) -> Any:
            return schemas["in"]

    def take(self, rows: Rows) -> None:
        if not len(rows):
            self.send((self.instance, self.instance, (np.empty(0, np.uint32), [], rows)))
        elif batches.is_table(rows) and not any(kind.num_fields for kind in rows.schema.types):
            import pyarrow as pa

            coarse = [it.cast(pa.float32(), safe=False) if pa.types.is_floating(it.type) else it for it in rows.columns]
            self.scatter(hash_columns(pa.record_batch(coarse, rows.schema.names), range(len(coarse))), [], rows)
        else:
            with np.errstate(over="ignore"):
                hashes = [hash_key(_coarse(record)) for record in regrouping.as_records(rows)]
            self.scatter(hashes, [], rows)


def _coarse(value: Any) -> Any:
    """The value as one that `hash_key` takes."""
    if isinstance(value, float | np.floating):
        return float(np.float32(value))
    if isinstance(value, dict | tuple | list):
        return tuple(map(_coarse, value.values() if isinstance(value, dict) else value))
    if batches.is_array(value):
        return _coarse(value.ravel()[:64].tolist())
    try:
        hash_key(value)
    except hws.InputError:  # Most objects show themselves in their attributes, and the rest in their `repr`.
        fields = getattr(value, "__dict__", {}).values()
        return tuple(_coarse(it) for it in fields if isinstance(it, str | bytes | Real | np.ndarray))
    return value
