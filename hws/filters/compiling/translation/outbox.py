"""What compiled code has sent to one port, as columns of words, and how it leaves as batches."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from hws import Filter, batches
from hws.filters.compiling.translation import kinds, routines
from hws.filters.compiling.translation.decoding import Decoder, numbers_of, parts_of
from hws.filters.compiling.translation.kinds import Kind
from hws.filters.compiling.translation.machine import callable_routine
from hws.filters.compiling.translation.memory import ROW_BITS, address_of

#: A batch has about this many words, so that the work in Python for each is small beside that for its records.
_USUAL_WORDS = 1 << 19
#: Records that change their shape more often than this leave one by one, which is then quicker.
_SHORTEST_RUN = 100


def usual_count(kind: Kind) -> int:
    """With this many records the code returns after the record in hand. With twice as many they leave at once."""
    return _USUAL_WORDS // min(max(len(kind.paths), 4), 128)


def stride(kind: Kind) -> int:
    """The distance between columns, in words. With a power of two they would share the same lines of the cache."""
    return 2 * usual_count(kind) + 8


class Outbox:
    """Its header is the count of its records, and the count at which the code must ask what to do."""

    def __init__(self, port: str, kind: Kind) -> None:
        self.port = port
        self.kind = kind
        self.usual = usual_count(kind)
        self.header = np.array([0, self.usual], np.int64)
        self.words = np.empty((len(kind.paths), stride(kind)), np.int64)

    def addresses(self) -> list[int]:
        return [address_of(self.header), address_of(self.words)]

    def send(self, sender: Any, decoder: Decoder) -> None:
        """Past any `send` of the filter's own, which the compiled code has been through."""
        count, self.header[:] = int(self.header[0]), (0, self.usual)
        if not count:
            return
        words = self.words[:, :count]
        changes = np.flatnonzero(_changes_shape(self.kind, words, is_field=False)) + 1
        if len(changes) > count // _SHORTEST_RUN + 1:
            self._send_singly(sender, decoder, words)
            return
        for start, end in itertools.pairwise([0, *changes.tolist(), count]):
            if (batch := _batch(decoder, self.kind, words[:, start:end])) is None:
                self._send_singly(sender, decoder, words[:, start:end])
            else:
                Filter.send_batch(sender, batch, self.port)

    def _send_singly(self, sender: Any, decoder: Decoder, words: np.ndarray) -> None:
        for record in decoder.values(self.kind, words):
            Filter.send(sender, record, self.port)


def _changes_shape(kind: Kind, words: np.ndarray, *, is_field: bool) -> Any:
    """For each record but the last, whether the next cannot be in the same batch. A field that is None can."""
    changes = False
    for item, inner in parts_of(kind, words):
        if item.has("union"):
            changes |= _changes_shape(item, inner, is_field=is_field or kind.family != "union")
    if kind.family != "union" or (is_field and len(kind.items) == 2 and kinds.NONE in kind.items):
        return changes
    present = np.flatnonzero(words[0] != kinds.NONE.tag) if is_field else np.arange(words.shape[1])
    own = np.zeros(words.shape[1] - 1, bool)
    own[present[1:][np.diff(words[0][present]) != 0] - 1] = True
    return own | changes


def _alternative(kind: Kind, words: np.ndarray, tag: int) -> tuple[Kind, np.ndarray]:
    return next(part for part in parts_of(kind, words) if part[0].tag == tag)


def _batch(decoder: Decoder, kind: Kind, words: np.ndarray) -> Any:
    """Of records of one shape. None if a batch would not give the same records back."""
    import pyarrow as pa

    if kind.family == "union":
        kind, words = _alternative(kind, words, words[0, 0])
    is_compound = kind.family == "row" or (kind.family == "tuple" and kind.detail is tuple)
    parts = list(parts_of(kind, words)) if is_compound else [(kind, words)]
    columns = [column for part in parts if (column := _column(decoder, *part))]
    if not columns or len(columns) < len(parts):
        return None
    names = kind.detail if kind.family == "row" else map(str, range(len(columns)))
    fields = [pa.field(name, array.type) for name, (array, _) in zip(names, columns, strict=True)]
    fields = [
        batches.as_numpy(field) if is_numpy else field for field, (_, is_numpy) in zip(fields, columns, strict=True)
    ]
    batch = pa.RecordBatch.from_arrays([array for array, _ in columns], schema=pa.schema(fields))
    if kind.family == "row":
        return batches.as_dicts(batch)
    return batches.as_tuples(batch) if is_compound else batches.as_values(batch)


def _column(decoder: Decoder, kind: Kind, words: np.ndarray) -> tuple[Any, bool] | None:
    """An Arrow array, and whether it stands for NumPy's numbers."""
    import pyarrow as pa

    count, is_valid = words.shape[1], None
    if kind.family == "union":
        tags = words[0]
        is_valid = tags != kinds.NONE.tag
        kind, words = _alternative(kind, words, tags[is_valid.argmax()])
        is_valid = None if is_valid.all() else is_valid
    validity = None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    if kind is kinds.NONE:
        return pa.nulls(count), False
    if kind.family in kinds.NUMBERS:
        numbers = numbers_of(kind, words[0])
        data = np.packbits(numbers, bitorder="little") if numbers.dtype == bool else numbers
        array = pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), count, [validity, pa.py_buffer(data)])
        return array, kind.family == "numpy"
    array = None
    if kind.family in kinds.TEXTS:
        array = _texts(kind, words, is_valid, validity)
    elif kind.family == "object":
        array = _taken(decoder, words[0], is_valid)
    return None if array is None else (array, False)


def _texts(kind: Kind, words: np.ndarray, is_valid: np.ndarray | None, validity: Any) -> Any:
    import pyarrow as pa

    sizes = words[1] if is_valid is None else words[1] * is_valid
    if (total := int(sizes.sum())) >= 2**31:
        return None
    both = np.empty(4 * (len(sizes) + 1) + total, np.uint8)
    offsets, data = both[: len(both) - total], both[len(both) - total :]
    is_doubtful = callable_routine(routines.gather_column)(
        address_of(words[0]), address_of(sizes), len(sizes), address_of(both)
    )
    # Python's text may hold a lone surrogate, and Arrow's may not.
    if is_doubtful and kind is kinds.STR and ((data[:-1] == 0xED) & (data[1:] >= 0xA0)).any():
        return None
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string() if kind is kinds.STR else pa.binary(), len(sizes), buffers)


def _taken(decoder: Decoder, references: np.ndarray, is_valid: np.ndarray | None) -> Any:
    """Values such as times, if all come from one column of the input."""
    import pyarrow as pa

    numbers = (references if is_valid is None else references[is_valid]) >> ROW_BITS
    source = decoder.memory.sources[numbers[0]]
    if not isinstance(source, pa.Array) or (numbers != numbers[0]).any():
        return None
    return source.take(pa.array(references - (numbers[0] << ROW_BITS), mask=None if is_valid is None else ~is_valid))
