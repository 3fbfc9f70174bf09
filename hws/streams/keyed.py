"""The parts that hws adds to a stream into a port of `partitioned_by`; see `hws.topology.partitions`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from hws import batches, keys
from hws.errors import InputError
from hws.parts import Decoder
from hws.streams.routes import Labeled
from hws.values import Fields, listed


class LabeledIfSeveral(Labeled):
    """For a stream with no route into one instance, which takes any record until a rescale makes several."""

    keyed = True
    keyed_only_if_several = True

    def split(self, records: list[Any]) -> Iterable[tuple[int, list[Any]]]:
        return [(0, records)] if self.consumers == 1 else super().split(records)

    def split_batch(self, batch: Any) -> Iterable[tuple[int, Any]]:
        return [(0, batch)] if self.consumers == 1 else super().split_batch(batch)


class VerifiedLabeled(Labeled):
    """Labels by positions where the filter's key has names, or the reverse, and fails if they are other fields."""

    keyed = True
    verifies_key = True

    def __init__(self, allowed: list[list[int | str]], always: bool) -> None:
        #: For each field of the stream's key, the fields of the filter's key that it may be.
        self.allowed = allowed
        #: True to fail even if there happens to be one instance.
        self.always = always

    def split(self, records: list[Any]) -> Iterable[tuple[int, list[Any]]]:
        first = records[0]
        if not isinstance(first, dict):  # A dict has no positions, which the route or the filter will say.
            names = getattr(first, "_fields", None) or getattr(getattr(first, "dtype", None), "names", None)
            self._verify(names or (), len(first) if hasattr(first, "__len__") else 1)
        return super().split(records)

    def split_batch(self, batch: Any) -> Iterable[tuple[int, Any]]:
        names = batches.column_names(batch)
        self._verify(names, len(names) or (batch.shape[1] if batch.ndim > 1 else 1))
        return super().split_batch(batch)

    def _verify(self, names: Sequence[str], width: int) -> None:
        def resolved(field: int | str) -> int | str:
            """The name of the field if it has one, or else its position from the front."""
            if isinstance(field, str) or not -width <= field < width:
                return field
            return names[field] if names else field % width

        if self.consumers == 1 and not self.always:
            return
        for field, allowed in zip(listed(0 if self.key is None else self.key), self.allowed, strict=True):
            if resolved(field) not in map(resolved, allowed):
                wanted = " or ".join(repr(resolved(other)) for other in allowed)
                raise InputError(
                    f'"{self.stream}" is labeled by the field {resolved(field)!r}, but "{self.consumer}" needs it '
                    f'labeled by {wanted}; leave out the stream\'s "route" and "key"'
                )


class KeyGuard(Decoder):
    """Follows decoders that may change keys, and fails if a record's key now belongs to another instance."""

    transient = ("key",)

    def __init__(self, key: Fields | None) -> None:
        self.key = key

    def decode(self, record: Any) -> None:
        if self.instances > 1 and keys.hash_key(keys.key_of(record, self.key)) % self.instances != self.instance:
            raise self._misplaced(record)
        self.deliver(record)

    def decode_batch(self, batch: Any) -> None:
        if self.instances > 1:
            hashes = keys.hash_columns(batch, 0 if self.key is None else self.key)
            (wrong,) = (hashes % self.instances != self.instance).nonzero()
            if len(wrong):
                raise self._misplaced(batches.rows(batches.take(batch, wrong[:1]))[0])
        self.deliver_batch(batch)

    def _misplaced(self, record: Any) -> InputError:
        return InputError(
            f'after the decoders of "{self.stream}", the record {record!r:.80} has another key than the one it was '
            f'labeled by, so equal keys may not meet in "{self.consumer}"; label the stream by the filter\'s key, and '
            "change keys in an encoder or a filter, or set partial = true on the filter if they meet all the same"
        )
