"""What compiled code has sent to one port, as columns of words, and how it leaves as batches."""

from __future__ import annotations

import datetime
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hws import Filter, batches
from hws.translator import kinds, routines
from hws.translator.decoding import Decoder, numbers_of
from hws.translator.kinds import Kind, parts_of
from hws.translator.machine import callable_routine
from hws.translator.memory import address_of
from hws.translator.routines import ROW_BITS
from hws.values import snapshot

# An outbox's header: the count of its records, the count at which the code must ask what to do, and how many of them
# were sent before the record in hand.
COUNT, LIMIT, FINISHED = range(3)
#: A batch has about this many words, so that the work in Python for each is small beside that for its records.
_USUAL_WORDS = 1 << 19
#: Records that change their shape more often than this leave one by one, which is then quicker.
_SHORTEST_RUN = 100


def usual_count(kind: Kind) -> int:
    """With this many records the code returns after the record in hand. With twice as many they leave at once."""
    return _USUAL_WORDS // min(max(sum(path[-1] != kinds.IDENTITY for path in kind.paths), 4), 128)


def stride(kind: Kind) -> int:
    """The distance between columns, in words. With a power of two they would share the same lines of the cache."""
    return 2 * usual_count(kind) + 8


class Sends:
    """The way to the filter's ports, past any `send` of its own, which the compiled code has been through.

    A job that goes on after a failure drops what the failed record sent. There, what a record sends waits for its end.
    """

    def __init__(self, sender: Any) -> None:
        self.sender = sender
        self._may_wait = hasattr(sender, "_hws_task") and not sender._hws_task.spec.failures.is_default
        #: The position of the record whose sends wait.
        self._position: int | None = None
        self._waiting: list[tuple[Callable[..., None], Any, str]] = []

    def add(self, method: Callable[..., None], value: Any, /, port: str = "out") -> None:
        if self._position is None or port not in self.sender._hws_send:
            method(self.sender, value, port)
        else:
            self._waiting.append((method, value if batches.is_table(value) else snapshot(value), port))

    def drop(self, position: int) -> None:
        if position == self._position:
            self._waiting.clear()

    def empty(self, boxes: list[Outbox], decoder: Decoder, position: int | None) -> None:
        """`position` is that of the record in hand, if there is one."""
        position = position if self._may_wait else None
        if position != self._position:
            waiting, self._waiting = self._waiting, []
            for method, value, port in waiting:
                method(self.sender, value, port)
        self._position = position
        for box in boxes:
            count, _, finished = box.header.tolist()
            box.header[:], finished = (0, box.usual, 0), count if position is None else finished
            for method, value in box.contents(decoder, box.words[:, :finished]):
                method(self.sender, value, box.port)
            if finished < count:
                own = box.contents(decoder, box.words[:, finished:count].copy())
                self._waiting += [(method, value, box.port) for method, value in own]


class Outbox:
    def __init__(self, port: str, kind: Kind) -> None:
        self.port = port
        self.kind = kind
        self.usual = usual_count(kind)
        self.header = np.array([0, self.usual, 0], np.int64)
        self.words = np.zeros((len(kind.paths), stride(kind)), np.int64)

    def addresses(self) -> list[int]:
        return [address_of(self.header), address_of(self.words)]

    def contents(self, decoder: Decoder, words: np.ndarray) -> Iterator[tuple[Callable[..., None], Any]]:
        """Batches and single records, each with the method that sends it."""
        if not (count := words.shape[1]):
            return
        changes = (np.flatnonzero(_changes_shape(self.kind, words, is_field=False)) + 1).tolist()
        is_ragged = len(changes) > count // _SHORTEST_RUN + 1
        for start, end in itertools.pairwise([0, count] if is_ragged else [0, *changes, count]):
            if not is_ragged and (batch := _batch(decoder, self.kind, words[:, start:end])) is not None:
                yield Filter.send_batch, batch
            elif any(it.family in (*kinds.HELD, "void") and not it.is_inline for it in kinds.kinds_within([self.kind])):
                yield from zip(itertools.repeat(Filter.send), decoder.values(self.kind, words[:, start:end]))
            else:
                yield _send_copies, decoder.values(self.kind, words[:, start:end])


def _send_copies(sender: Filter, records: list[Any], port: str) -> None:
    sender._hws_ports.send_copies(records, port)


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
    fields = [
        batches.as_numpy(pa.field(name, array.type)) if is_numpy else pa.field(name, array.type)
        for name, (array, is_numpy) in zip(names, columns, strict=True)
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
        if kind is kinds.UNSIGNED and (words[0] < 0).any():
            return None  # Arrow would not infer a type for the plain filter's ints either.
        numbers = numbers_of(kinds.INT if kind is kinds.UNSIGNED else kind, words[0])
        data = np.packbits(numbers, bitorder="little") if numbers.dtype == bool else numbers
        array = pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), count, [validity, pa.py_buffer(data)])
        return array, kind.family == "numpy"
    array = None
    if kind.family in kinds.TEXTS:
        array = _texts(kind, words, is_valid, validity)
    elif kind.is_time:
        array = _times(kind, words[0], validity)
    elif kind is kinds.DECIMAL:
        array = _decimals(words[0], is_valid, validity)
    elif kind.family == "object":
        array = _taken(decoder, words[0], is_valid)
        if kind is kinds.ZONED and array is not None:
            array = array.cast(pa.timestamp("us", array.type.tz))
    return None if array is None else (array, False)


def _texts(kind: Kind, words: np.ndarray, is_valid: np.ndarray | None, validity: Any) -> Any:
    import pyarrow as pa

    sizes = words[1] if is_valid is None else words[1] * is_valid
    if (total := int(sizes.sum())) >= 2**31:
        return None
    both = np.empty(4 * (len(sizes) + 1) + total, np.uint8)
    offsets, data = both[: len(both) - total], both[len(both) - total :]
    gather = callable_routine(routines.gather_column)
    is_doubtful = gather(address_of(words[0]), address_of(sizes), len(sizes), address_of(both))
    # Python's text may hold a lone surrogate, and Arrow's may not.
    if is_doubtful and kind is kinds.STR and ((data[:-1] == 0xED) & (data[1:] >= 0xA0)).any():
        return None
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string() if kind is kinds.STR else pa.binary(), len(sizes), buffers)


def _times(kind: Kind, words: np.ndarray, validity: Any) -> Any:
    import pyarrow as pa

    zone = "UTC" if getattr(kind.zero, "tzinfo", None) else None
    arrow = pa.duration("us") if kind is kinds.DURATION else pa.timestamp("us", zone)
    array = pa.Array.from_buffers(arrow, len(words), [validity, pa.py_buffer(words.copy())])
    array = array.cast(pa.date32()) if kind.detail is datetime.date else array
    # Arrow gives back only one of the several objects that stand for UTC.
    return array if kinds.kind_of_scalar(array.drop_null()[0].as_py()) is kind else None


def _decimals(words: np.ndarray, is_valid: np.ndarray | None, validity: Any) -> Any:
    """Of the type that Arrow would infer for the plain filter's, if all have as many places."""
    import pyarrow as pa

    present, digits = words if is_valid is None else words[is_valid], words >> kinds.PLACES_BITS
    if np.ptp(present % 2**kinds.PLACES_BITS):
        return None
    widest = kinds.unpack_decimal(int(present[abs(present >> kinds.PLACES_BITS).argmax()]))
    data = pa.py_buffer(np.stack([digits, digits >> 63], axis=1))
    return pa.Array.from_buffers(pa.scalar(widest).type, len(words), [validity, data])


def _taken(decoder: Decoder, references: np.ndarray, is_valid: np.ndarray | None) -> Any:
    """Values such as times in a zone, if all come from one column of the input."""
    import pyarrow as pa

    numbers = (references if is_valid is None else references[is_valid]) >> ROW_BITS
    source = decoder.memory.sources[numbers[0]]
    if not isinstance(source, pa.Array) or (numbers != numbers[0]).any():
        return None
    return source.take(pa.array(references - (numbers[0] << ROW_BITS), mask=None if is_valid is None else ~is_valid))
