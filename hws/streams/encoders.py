"""The standard encoders and decoders, and their names in a topology."""

from __future__ import annotations

import datetime
import decimal
import json
import re
from collections.abc import Iterable
from typing import Any

from hws import batches
from hws.errors import InputError, expect_type
from hws.parts import Decoder, Encoder
from hws.values import Fields, checked_count, checked_fields, listed, pick, snapshot, weigh


class _EitherEnd(Encoder, Decoder):
    """Written as an encoder, it works as a decoder too. Only an encoder is given a `send` of its own."""

    borrows = True

    def decode(self, record: Any) -> None:
        self.encode(record)

    def decode_batch(self, batch: Any) -> None:
        self.encode_batch(batch)

    def send(self, record: Any) -> None:
        self.deliver(record)

    def send_batch(self, batch: Any) -> None:
        self.deliver_batch(batch)


class Regex(_EitherEnd):
    """Keeps the records that have the pattern in their text or `field`. `invert` keeps the others."""

    def __init__(self, pattern: str, field: int | str | None = None, invert: bool = False) -> None:
        expect_type("pattern", pattern, str | bytes | re.Pattern, "a regular expression, as text")
        expect_type("field", field, int | str | list | tuple | None, "a field's name or position")
        try:
            self.pattern = re.compile(pattern)
        except re.error as error:
            raise InputError(f"the pattern {pattern!r} is not a regular expression: {error}") from None
        self.field = field
        self.invert = bool(invert)

    def encode(self, record: Any) -> None:
        if self._keeps(pick(record, self.field)):
            self.send(record)

    def encode_batch(self, batch: Any) -> None:
        import numpy as np

        texts = batches.rows(batch) if self.field is None else batches.values(batches.raw_column(batch, self.field))
        kept = np.flatnonzero([self._keeps(text) for text in texts])
        if len(kept):
            self.send_batch(batches.take(batch, kept))

    def _keeps(self, text: Any) -> bool:
        if text is None:
            return self.invert
        if not isinstance(text, str):
            raise InputError(f'regex searches text, and got {text!r:.80}; set "field" to a field of text')
        return (self.pattern.search(text) is None) == self.invert


class SelectFields(_EitherEnd):
    """Keeps a list of fields, in that order. One field that is not in a list gives its bare value."""

    def __init__(self, fields: Fields) -> None:
        self.fields = checked_fields("fields", fields)

    def encode(self, record: Any) -> None:
        picked = pick(record, self.fields)
        if isinstance(record, dict) and not isinstance(self.fields, int | str):
            picked = dict(zip(self.fields, picked, strict=True))
        self.send(picked)

    def encode_batch(self, batch: Any) -> None:
        columns = [batches.raw_column(batch, field) for field in listed(self.fields)]
        all_names = batches.column_names(batch)
        if isinstance(self.fields, int | str):
            if batches.is_array(batch):
                self.send_batch(columns[0])
            else:
                for value in batches.values(columns[0]):
                    self.send(value)
        elif not all_names:
            self.send_batch(batch.reshape(len(batch), 1) if batch.ndim == 1 else batch[:, list(self.fields)])
        else:
            names = [all_names[field] if isinstance(field, int) else field for field in self.fields]
            self.send_batch(_without_gaps(batch[names]) if batches.is_array(batch) else batch.select(names))


def _without_gaps(view: Any) -> Any:
    """A view of some fields still has the bytes of all the others between them."""
    from numpy.lib.recfunctions import repack_fields

    return repack_fields(view)


class Enumerate(_EitherEnd):
    """Gives `(id, record)`, or adds the id to a dict as `field`. Instance i of n counts by n from i.

    After a rescale the ids go on from above all earlier ones.
    """

    def __init__(self, field: str | None = None) -> None:
        expect_type("field", field, int | str | None, "a field's name")
        self.field = field
        self.first = 0
        self.count = 0

    def hand_over(self) -> int:
        return self.first + self.count * self.instances

    def take_over(self, handed: list[int]) -> None:
        self.first = max(handed)

    def encode(self, record: Any) -> None:
        number = self.first + self.count * self.instances + self.instance
        self.count += 1
        if self.field is None:
            self.send((number, record))
        elif isinstance(record, dict) and self.field not in record:
            self.send({self.field: number, **record})
        else:
            raise InputError(f'enumerate adds "{self.field}" to dicts that lack it, and got {record!r:.80}')


class Group(_EitherEnd):
    """Gathers records into lists of `size`, or fewer if they fill `memory` bytes or the stream ends."""

    mixes_keys = True

    def __init__(self, size: int = 1000, memory: int = 64 * 2**20) -> None:
        self.size = checked_count("size", size)
        self.memory = checked_count("memory", memory)
        self.block: list[Any] = []
        self.bytes_held = 0

    def encode(self, record: Any) -> None:
        self.block.append(snapshot(record))
        self.bytes_held += weigh(record)
        if len(self.block) >= self.size or self.bytes_held >= self.memory:
            self.flush()

    def flush(self) -> None:
        block, self.block, self.bytes_held = self.block, [], 0
        if block:
            self.send(block)

    def finish(self) -> None:
        self.flush()


class Ungroup(_EitherEnd):
    """Passes on each item of a list or tuple, or each row of an array or table."""

    def encode(self, record: Any) -> None:
        if batches.is_array(record) or batches.is_table(record):
            record = batches.rows(record)
        if isinstance(record, str | bytes | dict) or not isinstance(record, Iterable):
            raise InputError(f"ungroup takes lists of records, and got {record!r:.80}")
        for item in record:
            self.send(item)


class ToJson(Encoder):
    """Turns each record into one line of JSON."""

    def encode(self, record: Any) -> None:
        try:
            text = json.dumps(record, ensure_ascii=False, default=_json_form)
        except (TypeError, ValueError) as error:
            raise InputError(f"the record {record!r:.80} cannot be written as JSON: {error}") from None
        self.send(text)


def _json_form(value: Any) -> Any:
    """What stands in JSON for a value that the json module does not know."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta | decimal.Decimal):
        return str(value)
    if not hasattr(value, "dtype"):
        raise TypeError(f"it has no form for {type(value).__name__}")
    if value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if value.dtype.char in "gG" and not value.ndim:  # tolist() gives a long double back as it is.
        if value.dtype.kind == "c" or (value == value and float(value) != value):
            raise TypeError(f"it has no form for the long double {value!s}; convert it to float64")
        return float(value)
    return (value.astype(str) if value.dtype.kind in "mM" else value).tolist()


class FromJson(Decoder):
    """Reads each record as JSON, and skips blank ones."""

    def decode(self, record: Any) -> None:
        if isinstance(record, str | bytes) and not record.strip():
            return
        try:
            value = json.loads(record)
        except (TypeError, ValueError) as error:
            raise InputError(f"the record {record!r:.80} is not JSON: {error}") from None
        self.deliver(value)


_EITHER_END = {
    "regex": Regex,
    "fields": SelectFields,
    "enumerate": Enumerate,
    "group": Group,
    "ungroup": Ungroup,
}
ENCODERS: dict[str, type[Encoder]] = {**_EITHER_END, "json": ToJson}
DECODERS: dict[str, type[Decoder]] = {**_EITHER_END, "json": FromJson}
