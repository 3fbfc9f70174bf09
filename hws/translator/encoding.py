"""Python values and batches, as columns of words for compiled code. Columns of 64-bit numbers are not copied."""

from __future__ import annotations

import enum
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from decimal import Decimal
from operator import itemgetter
from typing import Any

import numpy as np

from hws import batches
from hws.translator import kinds, routines
from hws.translator.kinds import MISSING, TAG, Contents, Kind, Path, is_container, is_plain_array, is_plain_tuple
from hws.translator.memory import Memory, Results, address_of

#: A column that is the same for all values is an int, and one that is missing is all 0. Tags are always there.
Columns = dict[Path, Any]
Encoded = tuple[Kind, Columns]

_DEEPEST = 6
_DAY = 86_400 * 10**6
#: Each member of an enumeration up to this size is a kind of its own, so comparing it takes no call of Python.
_MOST_MEMBERS = 16


class Encoder:
    """`known` is the kind that such values have had so far, whose containers the new ones are laid out like."""

    def __init__(self, memory: Memory, *, dicts_are_rows: bool) -> None:
        self.memory = memory
        self.dicts_are_rows = dicts_are_rows
        #: The kind and the header of each container, by id, so that one object stays one.
        self._containers: dict[int, tuple[Kind, int]] = {}
        self._originals: list[tuple[Kind, list[Any]]] = []
        self._unfilled: list[Callable[[], None]] = []
        #: The reference of each dict of an attribute that was taken for a row, by id, and the ids that must not be.
        self._rows: dict[int, int] = {}
        self.never_rows: set[int] = set()
        self._depth = 0

    def fill_containers(self) -> None:
        """Called last, once the kinds of all their items are known."""
        while self._unfilled:  # Each refers to this encoder, and that cycle would keep all its memory.
            self._unfilled.pop()()

    def rows_that_are_tables(self) -> set[int]:
        """The ids of dicts that were encoded in both ways. The row would miss a change to the table."""
        return self._rows.keys() & self._containers.keys()

    def containers(self, *marks: str) -> set[int]:
        """The ids of the rows and containers, or of the containers with these marks."""
        marked = {kind for kind in {kind for kind, _ in self._containers.values()} if kind.contents.marks >= set(marks)}
        return {key for key, (kind, _) in self._containers.items() if kind in marked}.union(() if marks else self._rows)

    def only_read(self) -> list[Any]:
        """The containers that compiled code does not change, nor anything within them."""
        return [container for kind, alike in self._originals if not kinds.is_changed(kind) for container in alike]

    def changed(self) -> list[tuple[Kind, np.ndarray]]:
        """The kinds and the words of the containers that compiled code may change."""
        return [
            (kind, np.array([[self._containers[id(container)][1] for container in alike]]))
            for kind, alike in self._originals
            if "changed" in kind.contents.marks
        ]

    # Python values.

    def values(self, values: Sequence[Any], known: Kind | None) -> Encoded:
        self._depth += 1
        try:
            return self._grouped(values, type, lambda alike: self._of_one_class(alike, known))
        finally:
            self._depth -= 1

    def _grouped(
        self, values: Sequence[Any], key: Callable[[Any], Hashable], encode: Callable[[Sequence[Any]], Encoded]
    ) -> Encoded:
        if len(set(map(key, values))) == 1:
            return encode(values)
        groups = defaultdict(list)
        for position, group in enumerate(map(key, values)):
            groups[group].append(position)
        joined = None
        columns: Columns = defaultdict(lambda: np.zeros(len(values), np.int64))
        for positions in groups.values():
            kind, part = encode([values[position] for position in positions])
            joined, where = kinds.join(joined, kind), np.array(positions)
            for path, column in part.items():
                columns[path][where] = column
        assert joined
        return joined, dict(columns)

    def _of_one_class(self, values: Sequence[Any], known: Kind | None) -> Encoded:
        first, cls = values[0], type(values[0])
        if first is None or first is MISSING:
            return _scalars(kinds.NONE if first is None else kinds.UNBOUND)
        if cls is str or cls is bytes:
            return self._texts(values)
        if cls is int:
            with suppress(OverflowError):
                return _scalars(kinds.INT, np.fromiter(values, np.int64, len(values)))
        if cls is Decimal and None not in (words := list(map(kinds.pack_decimal, values))):
            return _scalars(kinds.DECIMAL, np.array(words, np.int64))
        if cls in (int, Decimal, *kinds.TIMES):
            return self._grouped(values, kinds.kind_of_scalar, self._in_words)
        if kind := kinds.kind_of_scalar(first):
            return self._numbers(kind, values)
        if issubclass(cls, enum.Enum) and not issubclass(cls, enum.Flag) and len(cls) <= _MOST_MEMBERS:
            return self._grouped(values, id, lambda alike: _scalars(kinds.static(alike[0])))
        if not self.dicts_are_rows and _came_from_interpreter(first, known):
            return _scalars(kinds.ANY, self.memory.refer_to(Results(values)))
        if self._depth > _DEEPEST:
            return self._objects(values, cls)
        if is_plain_tuple(cls):
            return self._grouped(values, len, lambda alike: self._tuples(alike, known))
        if cls is dict and (self.dicts_are_rows or (known and known.has("row"))):
            if self.dicts_are_rows and _have_many_shapes(values, known):
                return _scalars(kinds.ANY, self.memory.refer_to(Results(values)))
            shape: Any = (lambda it: (*it, id(it) in self.never_rows)) if self.never_rows else tuple
            return self._grouped(values, shape, lambda alike: self._dicts(alike, known))
        if cls is defaultdict:
            return self._grouped(values, lambda it: it.default_factory, lambda alike: self._held(alike, known))
        if issubclass(cls, np.ndarray):
            return self._grouped(values, lambda it: (it.dtype, it.ndim, it.flags.writeable), self._arrays)
        if cls is np.void and first.dtype.names:
            return self._grouped(values, lambda it: it.dtype, lambda alike: self._array_items(np.array(alike)))
        return self._held(values, known)

    def _numbers(self, kind: Kind, values: Sequence[Any]) -> Encoded:
        numbers = np.array(values)
        if not (nans := np.flatnonzero(numbers != numbers).tolist()):
            return _scalars(kind, _words(numbers))
        identities = np.zeros(len(values), np.int64)
        identities[nans] = [self.memory.nans.identity_of(values[at]) for at in nans]
        return _scalars(kind, _words(numbers), identities)

    def _objects(self, source: Any, cls: type) -> Encoded:
        return _scalars(kinds.object_of(cls), self.memory.refer_to(source))

    def _in_words(self, values: Sequence[Any]) -> Encoded:
        if kind := kinds.kind_of_scalar(values[0]):
            words = [kinds.word_of(kind, value) for value in values]
            return _scalars(kind, np.array(words, np.uint64 if kind is kinds.UNSIGNED else np.int64).view(np.int64))
        if type(values[0]) is datetime and None not in (moments := list(map(kinds.moment_of, values))):
            return _scalars(kinds.ZONED, self.memory.refer_to(values), *np.array(moments, np.int64).T)
        return self._objects(values, type(values[0]))

    def _texts(self, values: Sequence[Any]) -> Encoded:
        kind, data = kinds.PLAIN[type(values[0])], values[0][:0].join(values)
        sizes = np.fromiter(map(len, values), np.int64, len(values))
        is_ascii = kind is kinds.BYTES or data.isascii()
        buffer = np.frombuffer(data if kind is kinds.BYTES else data.encode("utf-8", "surrogatepass"), np.uint8)
        offsets = np.concatenate([[0], sizes.cumsum()])
        if not is_ascii:
            offsets = np.append(np.flatnonzero(buffer & 0xC0 != 0x80), len(buffer))[offsets]
        return self._text_columns(kind, buffer, offsets, is_ascii)

    def _text_columns(self, kind: Kind, buffer: np.ndarray, offsets: np.ndarray, is_ascii: bool) -> Encoded:
        addresses, sizes = offsets[:-1] + self.memory.keep(buffer), offsets[1:] - offsets[:-1]
        if is_ascii:
            return _scalars(kind, addresses, sizes, 1)
        data = np.append(buffer[offsets[0] : offsets[-1]], np.uint8(0))  # The last offset must be within it.
        are_ascii = np.maximum.reduceat(data, offsets - offsets[0])[:-1] < 128
        return _scalars(kind, addresses, sizes, are_ascii.astype(np.int64))

    def _tuples(self, values: Sequence[Any], known: Kind | None) -> Encoded:
        blank = kinds.tuple_of([kinds.NONE] * len(values[0]), type(values[0]))
        return self._fields(blank, values, range(len(values[0])), known)

    def _dicts(self, values: Sequence[Any], known: Kind | None) -> Encoded:
        blank = kinds.row_of(values[0], [kinds.NONE] * len(values[0]))
        may_be_row = self.dicts_are_rows or (_alternative(known, blank) and id(values[0]) not in self.never_rows)
        if not may_be_row or not all(type(name) is str for name in values[0]):
            return self._held(values, known)
        kind, columns = self._fields(blank, values, blank.detail, known)
        if not self.dicts_are_rows:
            references = map(self._rows.setdefault, map(id, values), self.memory.refer_to(values).tolist())
            columns[kind.own_paths[0]] = np.fromiter(references, np.int64, len(values))
        return kind, columns

    def _fields(self, blank: Kind, values: Sequence[Any], keys: Sequence[Any], known: Kind | None) -> Encoded:
        fields = zip(keys, _known_items(known, blank), strict=True)
        return _compound(blank, [self.values(list(map(itemgetter(key), values)), item) for key, item in fields])

    def _arrays(self, values: Sequence[np.ndarray]) -> Encoded:
        first = values[0]
        if not is_plain_array(first):
            return self._objects(values, type(first))
        words = np.array([(address_of(array), *array.shape, *array.strides) for array in values], np.int64)
        kind = kinds.array_of(first.dtype, first.ndim, first.flags.writeable)
        return _scalars(kind, self.memory.refer_to(values), *words.T)

    # Lists, dicts and sets.

    def _held(self, values: Sequence[Any], known: Kind | None) -> Encoded:
        first = values[0]
        if not is_container(first):
            return self._objects(values, type(first))
        kind = _container_kind(type(first), getattr(first, "default_factory", None), known)
        new = list({id(value): value for value in values if id(value) not in self._containers}.values())
        if new:
            self._originals.append((kind, new))
            headers = self._new_headers(len(new))
            headers[:, routines.ORIGIN // 8] = self.memory.refer_to(new)
            for value, address in zip(new, _row_addresses(headers).tolist(), strict=True):
                self._containers[id(value)] = kind, address
            flat = list(itertools.chain.from_iterable(new))
            keys = [] if kind.family == "list" else flat
            items = [item for value in new for item in value.values()] if kind.family == "dict" else flat
            items = [None] * len(flat) if kind.family == "set" else items
            key_kind, item_kind = kind.contents.keys.kind, kind.contents.items.kind
            parts = [self.values(it, old) if it else None for it, old in ((keys, key_kind), (items, item_kind))]
            self._fill_later(kind, headers, np.fromiter(map(len, new), np.int64, len(new)), parts)
        found = [self._containers[id(value)] for value in values]
        for other in {other for other, _ in found}:
            kinds.join(kind, other)
        return _scalars(kind, np.array([address for _, address in found]))

    def _new_headers(self, count: int) -> np.ndarray:
        self.memory.keep(headers := np.zeros((count, routines.HEADER_WORDS), np.int64))
        return headers

    def _fill_later(self, kind: Kind, headers: np.ndarray, counts: np.ndarray, parts: list[Encoded | None]) -> None:
        """`parts` are the keys and the items of all these containers."""
        for name, part in zip(("keys", "items"), parts, strict=True):
            if part:
                getattr(kind.contents, name).widen(part[0])

        def fill() -> None:
            contents = kind.contents
            words: list[Any] = [] if kind.family == "list" else [1]
            for laid_out, part in zip(contents.layout, parts, strict=True):
                for path in laid_out.paths:
                    column = part[1].get(path, 0) if part else 0
                    if self.dicts_are_rows and path[-1] == kinds.IDENTITY:
                        new = self.memory.new_identities(int(counts.sum()))
                        column = np.where(column, column, new) if isinstance(column, np.ndarray) else new
                    words.append(column)
            entries = np.empty((int(counts.sum()), len(words)), np.int64)
            for number, column in enumerate(words):
                entries[:, number] = column
            headers[:, routines.ENTRIES // 8] = self.memory.keep(entries) + 8 * len(words) * (counts.cumsum() - counts)
            for offset in (routines.COUNT, routines.CAPACITY, routines.LIVE):
                headers[:, offset // 8] = counts

        self._unfilled.append(fill)

    # Batches, whose records are what `batches.rows` says.

    def batch(self, batch: Any, known: Kind | None) -> Encoded:
        if batches.is_array(batch):
            is_plain = type(batch) in (np.ndarray, np.memmap)  # The rows of a masked one may be None.
            if is_plain and batch.ndim == 1 and batch.dtype.kind in "biuf" and batch.itemsize <= 8:
                return self._plain_numbers(batch)
            has_parts = batch.dtype.names or batch.ndim > 1
            return self._array_items(batch) if is_plain and has_parts else self.values(batches.rows(batch), known)
        if any(map(batches.holds_integers, batch.schema)):
            return self.values(batches.rows(batch), known)
        if batches.row_form(batch) == "values":
            return self._column(batch.column(0), batch.field(0), known)
        nothing = [kinds.NONE] * batch.num_columns
        blank = kinds.tuple_of(nothing) if batches.row_form(batch) else kinds.row_of(batch.schema.names, nothing)
        if blank.family == "row" and len(set(blank.detail)) < len(blank.detail):
            return self.values(batches.rows(batch), known)
        return _compound(blank, list(map(self._column, batch.columns, batch.schema, _known_items(known, blank))))

    def _plain_numbers(self, array: np.ndarray) -> Encoded:
        if array.dtype.kind == "u" and array.itemsize == 8 and array.max() > kinds.LARGEST:
            return _scalars(kinds.UNSIGNED, _words(array))
        return _scalars(kinds.plain_kind(array.dtype), _words(array))

    def _array_items(self, array: np.ndarray) -> Encoded:
        """The items that indexing gives: NumPy's numbers, rows with fields, or smaller arrays."""
        native = array.dtype.newbyteorder("=")
        if array.ndim == 1 and array.dtype.names:
            fields = [self._array_items(array[name]) for name in array.dtype.names]
            kind, columns = _compound(Kind("void", f"numpy.void:{array.dtype}", (), array.dtype.names), fields)
            return kind, columns | {(kind.tag, 0): self.memory.refer_to(array)}  # type: ignore[arg-type]
        if native not in kinds.NUMPY:
            return self.values(list(array), None)
        if array.ndim == 1:
            return _scalars(kinds.NUMPY[native], _words(array))
        array = array.astype(native, copy=False)
        kind = kinds.array_of(native, array.ndim - 1, array.flags.writeable)
        owner = int(self.memory.refer_to([array])[0])
        return _scalars(kind, owner, _row_addresses(array), *array.shape[1:], *array.strides[1:])

    def _column(self, column: Any, field: Any, known: Kind | None) -> Encoded:
        import pyarrow as pa

        from hws.batches import array_columns, arrow_layouts

        column = arrow_layouts.decoded(column)
        if column.null_count == len(column):
            return _scalars(kinds.NONE)
        if array_columns.mark_of(column.type) or isinstance(column, pa.ExtensionArray | pa.UnionArray):
            return self.values(batches.values(column), known)
        kind, columns = self._present(column, field, known)
        if column.null_count:
            bitmap = column.buffers()[0]
            is_valid = _bits(column, bitmap) if bitmap else column.is_valid().to_numpy(zero_copy_only=False)
            return kinds.join(kind, kinds.NONE), columns | {TAG: np.where(is_valid, columns[TAG], kinds.NONE.tag)}
        return kind, columns

    def _present(self, column: Any, field: Any, known: Kind | None) -> Encoded:
        """The words of a null are arbitrary."""
        import pyarrow as pa

        is_a, arrow = pa.types, column.type
        if is_a.is_integer(arrow) or is_a.is_floating(arrow) or is_a.is_boolean(arrow):
            array = _as_numbers(column)
            return self._array_items(array) if batches.holds_numpy(field) else self._plain_numbers(array)
        if is_a.is_fixed_size_binary(arrow):
            column = column.cast(arrow := pa.large_binary())
        if arrow in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
            _, offsets, data = column.buffers()
            width = np.int32 if arrow in (pa.string(), pa.binary()) else np.int64
            offsets = np.frombuffer(offsets, width, column.offset + len(column) + 1)[column.offset :].astype(np.int64)
            buffer = np.frombuffer(data or b"", np.uint8)
            if arrow in (pa.binary(), pa.large_binary()):
                return self._text_columns(kinds.BYTES, buffer, offsets, True)
            return self._text_columns(kinds.STR, buffer, offsets, buffer[offsets[0] : offsets[-1]].max(initial=0) < 128)
        if is_a.is_struct(arrow):
            blank = kinds.row_of([inner.name for inner in arrow], [kinds.NONE] * arrow.num_fields)
            return _compound(blank, list(map(self._column, column.flatten(), arrow, _known_items(known, blank))))
        if is_a.is_list(arrow) or is_a.is_large_list(arrow) or is_a.is_fixed_size_list(arrow):
            kind, flat = _container_kind(list, None, known), column.flatten()
            items = self._column(flat, arrow.value_field, kind.contents.items.kind) if len(flat) else None
            headers, counts = self._new_headers(len(column)), column.value_lengths().fill_null(0).to_numpy()
            self._fill_later(kind, headers, counts.astype(np.int64), [None, items])
            return _scalars(kind, _row_addresses(headers))
        present = column.drop_null() if column.null_count else column
        first = batches.values(present[:1])[0]
        if is_a.is_decimal(arrow) and (packed := _packed_decimals(column)) is not None:
            return _scalars(kinds.DECIMAL, packed)
        if type(first) in kinds.TIMES and is_a.is_temporal(arrow) and (words := _microseconds(column)) is not None:
            if steady := kinds.kind_of_scalar(first):
                return _scalars(steady, words)
            if type(first) is datetime and (zone := kinds.number_of_zone(first.tzinfo)) is not None:
                return _scalars(kinds.ZONED, self.memory.refer_to(column), zone, words, _clocks(words, first.tzinfo))
        return self._objects(column, type(first))


def _microseconds(column: Any) -> np.ndarray | None:
    """None unless every value is a whole number of them, and well within what Python's classes can hold."""
    import pyarrow as pa

    is_duration, zone = pa.types.is_duration(column.type), getattr(column.type, "tz", None)
    try:
        if pa.types.is_date(column.type):
            column = column.cast(pa.date32())
        exact = column.cast(pa.duration("us") if is_duration else pa.timestamp("us", zone))
    except pa.ArrowInvalid:
        return None
    words = _as_numbers(exact.view(pa.int64()).fill_null(0))
    least, most = kinds.time_bounds(kinds.DURATION if is_duration else kinds.time_of(datetime))
    margin = 2 * _DAY if zone else 0
    return words if least + margin <= words.min() and words.max() <= most - margin else None


def _clocks(instants: np.ndarray, zone: Any) -> np.ndarray:
    """Python's own rules for the zone are asked for each day, and for each time on a day when its clock jumps."""
    days, which = np.unique(instants // _DAY * _DAY, return_inverse=True)
    before, after = (np.array([_offset(zone, it) for it in ends.tolist()]) for ends in (days, days + _DAY))
    offsets, on_jumps = before[which], (before != after)[which]
    offsets[on_jumps] = [_offset(zone, it) for it in (instants[on_jumps] // 10**6 * 10**6).tolist()]
    return instants + offsets


@functools.lru_cache(maxsize=1 << 15)
def _offset(zone: tzinfo, instant: int) -> int:
    return (kinds.EPOCH + instant * kinds.MICROSECOND).astimezone(zone).utcoffset() // kinds.MICROSECOND  # type: ignore[operator]


def _packed_decimals(column: Any) -> np.ndarray | None:
    import pyarrow as pa

    if not 0 <= (places := column.type.scale) <= kinds.MOST_PLACES:
        return None
    try:
        narrow = column.cast(pa.decimal128(kinds.DECIMAL_DIGITS, places))
    except pa.ArrowInvalid:
        return None
    digits = np.frombuffer(narrow.buffers()[1], np.int64, 2 * (narrow.offset + len(narrow)))[2 * narrow.offset :: 2]
    return digits << kinds.PLACES_BITS | places


def kind_of_schema(schema: Any) -> Kind:
    """Of the rows of an Arrow schema or a NumPy dtype, as far as it can be told without any. None may be passed."""
    encoder = Encoder(Memory(), dicts_are_rows=True)
    if schema is None or isinstance(schema, np.dtype):
        return encoder.batch(np.zeros(1, schema), None)[0] if schema is not None and schema.names else kinds.UNKNOWN
    import pyarrow as pa

    def of_field(field: pa.Field) -> Kind:
        if batches.holds_integers(field):
            return kinds.INT
        if pa.types.is_string(arrow := field.type) or pa.types.is_large_string(arrow):
            return kinds.STR
        if pa.types.is_null(arrow) or not (pa.types.is_primitive(arrow) or pa.types.is_decimal(arrow)):
            return kinds.UNKNOWN
        zero = pa.Array.from_buffers(arrow, 1, [None, pa.py_buffer(bytes(32))])
        return encoder.values(batches.values(zero), None)[0]

    return kinds.row_of(schema.names, map(of_field, schema))


def _as_numbers(column: Any) -> np.ndarray:
    """Straight from the buffer, since Arrow's own way would import pandas if that is installed."""
    name, data = str(column.type), column.buffers()[1]
    if name == "bool":
        return _bits(column, data)
    dtype = {"halffloat": "f2", "float": "f4"}.get(name, name)
    return np.frombuffer(data, dtype, column.offset + len(column))[column.offset :]


def _bits(column: Any, buffer: Any) -> np.ndarray:
    packed, skipped = np.frombuffer(buffer, np.uint8)[column.offset // 8 :], column.offset % 8
    return np.unpackbits(packed, count=skipped + len(column), bitorder="little")[skipped:].view(bool)


def _words(numbers: np.ndarray) -> np.ndarray:
    if numbers.dtype.kind == "f":
        return numbers.astype(np.float64, copy=False).view(np.int64)
    return numbers.astype(np.int64, copy=False)


def _row_addresses(array: np.ndarray) -> np.ndarray:
    return address_of(array) + array.strides[0] * np.arange(len(array))


def _scalars(kind: Kind, *words: Any) -> Encoded:
    """A float needs no identities unless there are NaNs that came as objects."""
    return kind, {TAG: kind.tag, **dict(zip(kind.paths, words, strict=False))}


def _compound(blank: Kind, fields: list[Encoded]) -> Encoded:
    kind = Kind(blank.family, blank.label, tuple(item for item, _ in fields), blank.detail)
    columns: Columns = {TAG: kind.tag}
    for number, (_, inner) in enumerate(fields):
        columns |= {(kind.tag, number, *path): column for path, column in inner.items()}
    return kind, columns


def _alternative(known: Kind | None, like: Kind) -> Kind | None:
    return next((kind for kind in known.alternatives if kind.label == like.label), None) if known else None


def _have_many_shapes(dicts: Sequence[Any], known: Kind | None) -> bool:
    had_many = known is not None and kinds.ANY in known.alternatives
    return had_many or len(kinds.shapes_of(known).union(map(tuple, dicts))) > kinds.MOST_SHAPES


def _came_from_interpreter(value: Any, known: Kind | None) -> bool:
    """Such a list or dict may be part of another object, and so must stay where it is."""
    if known is None or kinds.ANY not in known.alternatives:
        return False
    own = (it for it in known.alternatives if it.family not in (*kinds.HELD, "unbound"))
    return type(value) not in map(kinds.class_of, own)


def _known_items(known: Kind | None, blank: Kind) -> Sequence[Kind | None]:
    found = _alternative(known, blank)
    return found.items if found else [None] * len(blank.items)


def _container_kind(cls: type, factory: Any, known: Kind | None) -> Kind:
    new = kinds.container_of(Contents(cls, factory))
    return _alternative(known, new) or new
