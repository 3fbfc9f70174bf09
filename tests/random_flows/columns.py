"""Columns of every Arrow type, and their values in a form that Python compares as a table should."""

import datetime
import decimal
import math
import uuid
from fractions import Fraction

import numpy as np
import pyarrow as pa

D = decimal.Decimal
WORDS = ["", "a", "A", "ab", "é", "b", "the same long beginning 1", "the same long beginning 2", 'it\'s "so"']
#: The hour before Paris ends its summer time.
AUTUMN = 1_698_537_600
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}


def _word(n):
    return WORDS[n % len(WORDS)] + "x" * (n // len(WORDS))


def _times(kind, first):
    """Half an hour apart. Where the unit allows, every other one is a tick later."""
    per_second = 10**9 // NANOSECONDS[kind.unit]
    return lambda n: (first + n % 48 * 1800) * per_second + n // 48 * per_second + (n % 2 if per_second > 1000 else 0)


#: The types whose values may be equal are a family. Each has a value for each small number.
FAMILIES = {
    "number": {
        **dict.fromkeys([pa.int8(), pa.int16(), pa.int32()], lambda n: n % 100 - 2),
        **dict.fromkeys([pa.uint8(), pa.uint16(), pa.uint32()], lambda n: n % 200),
        pa.int64(): lambda n: 2**53 + n - 9 if n % 9 == 0 and n else n - 2,
        pa.uint64(): lambda n: 2**64 - n if n % 7 == 6 else n,
        pa.float16(): lambda n: n % 64 / 2,
        pa.float32(): lambda n: n / 2,
        pa.float64(): lambda n: {0: -0.0, 4: 0.0, 7: math.nan, 8: math.inf, 9: 2.0**53}.get(n, n / 2 - 0.5 * (n < 2)),
        pa.decimal32(6, 1): lambda n: D(n - 2) / 2,
        pa.decimal64(12, 2): lambda n: D(n - 4) / 4,
        pa.decimal128(4, 1): lambda n: D(n % 500) / 2,
        pa.decimal128(21, 0): lambda n: D(2**64 - n if n % 7 == 6 else n),
        pa.decimal128(38, 0): lambda n: D(n - 2),
        pa.decimal128(38, 20): lambda n: D(n - 2) / 2,
        pa.decimal256(50, 2): lambda n: D(10**45 if n == 5 else n - 2),
    },
    "bool": {pa.bool_(): lambda n: n % 2 == 0},
    "text": dict.fromkeys(
        [
            *(pa.string(), pa.large_string(), pa.string_view(), pa.run_end_encoded(pa.int32(), pa.string())),
            *(pa.dictionary(pa.int16(), pa.string()), pa.dictionary(pa.uint32(), pa.string_view())),
        ],
        _word,
    ),
    "bytes": {
        **dict.fromkeys(
            [pa.binary(), pa.large_binary(), pa.binary_view()], lambda n: bytes([n % 256, 0, 255])[: 1 + n % 3]
        ),
        pa.binary(2): lambda n: bytes([n % 256, 0]),
    },
    "uuid": {pa.uuid(): lambda n: uuid.UUID(int=n * 3**80 % 2**128).bytes},
    "date": dict.fromkeys([pa.date32(), pa.date64()], lambda n: datetime.date(1969, 12, 28) + datetime.timedelta(n)),
    "clock": {it: _times(it, 0) for it in (pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns"))},
    "timestamp": {it: _times(it, -3600) for it in map(pa.timestamp, NANOSECONDS)},
    "instant": {
        it: _times(it, AUTUMN)
        for it in (pa.timestamp("us", "Europe/Paris"), pa.timestamp("ns", "Asia/Tokyo"), pa.timestamp("ms", "UTC"))
    },
    "duration": {it: _times(it, -1800) for it in map(pa.duration, NANOSECONDS)},
    "interval": {pa.month_day_nano_interval(): lambda n: (0, n // 2, 0) if n % 2 else (0, 0, n * 43_200 * 10**9)},
    "list": {
        **dict.fromkeys(
            [pa.list_(pa.int32()), pa.large_list(pa.int64()), pa.list_view(pa.int8()), pa.list_(pa.float64())],
            lambda n: [n // 4 % 100, 1, None][: n % 4],
        ),
        pa.list_(pa.int16(), 2): lambda n: [n // 4, n % 4],
    },
    "texts": dict.fromkeys(
        [pa.list_(pa.string()), pa.list_(pa.string_view())], lambda n: [_word(n // 2), "z"][n % 2 :]
    ),
    "struct": dict.fromkeys(
        [pa.struct({"x": pa.int32(), "y": pa.string()}), pa.struct({"x": pa.int64(), "y": pa.large_string()})],
        lambda n: {"x": n % 3 or None, "y": str(n // 3)},
    ),
    "events": {pa.struct({"at": pa.timestamp("ns", "Asia/Tokyo")}): lambda n: {"at": 10**18 + n}},
    "map": {pa.map_(pa.string(), pa.int32()): lambda n: [("a", n // 3), ("b", 1)][: n % 3]},
}
_VALUES = {kind: value for family in FAMILIES.values() for kind, value in family.items()}


#: What most tables are made of. Jobs on these alone get further where a rare type is at fault.
COMMON_KINDS = [pa.int32(), pa.int64(), pa.float64()]


def random_kind(rng, family=None):
    family = family or rng.choice([*FAMILIES, *["number"] * 5, "text", "text"])
    return rng.choice(list(FAMILIES[family]))


def random_column(rng, kind, rows):
    different, nulls = rng.choice([3, 12, 150]), rng.choice([0, 0, 0.1, 0.1, 0.9])
    hot = rng.choice([0, 0, 0.8])
    numbers = [1 if rng.random() < hot else rng.randrange(different) for _ in range(rows)]
    if rng.random() < 0.4:  # Row groups can then be told apart by their statistics.
        numbers.sort()
    values = [None if rng.random() < nulls else _VALUES[kind](n) for n in numbers]
    if pa.types.is_dictionary(kind):
        coded = pa.array(values, pa.string()).dictionary_encode()
        return pa.DictionaryArray.from_arrays(
            coded.indices.cast(kind.index_type), coded.dictionary.cast(kind.value_type)
        )
    return pa.array(values, pa.float32()).cast(kind) if pa.types.is_float16(kind) else pa.array(values, kind)


def ordinary_type(kind):
    """Without the layouts that most of Arrow's own kernels lack."""
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return ordinary_type(kind.value_type)
    if pa.types.is_list_view(kind) or pa.types.is_list(kind):
        return pa.list_(ordinary_type(kind.value_type))
    if pa.types.is_large_list(kind):
        return pa.large_list(ordinary_type(kind.value_type))
    if pa.types.is_map(kind):
        return pa.map_(ordinary_type(kind.key_type), ordinary_type(kind.item_type))
    if pa.types.is_struct(kind):
        return pa.struct({field.name: ordinary_type(field.type) for field in kind})
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary(), pa.float16(): pa.float32()}.get(kind, kind)


def ordinary(table):
    kinds = map(ordinary_type, table.schema.types)
    found = [
        it if it.type == kind else pa.array(it.to_pylist(), kind) for it, kind in zip(table.columns, kinds, strict=True)
    ]
    return pa.table(found, names=table.schema.names)


def family_of(kind):
    types = pa.types
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        return "number"
    if types.is_timestamp(kind):
        return "instant" if kind.tz else "timestamp"
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return {"number": "list", "text": "texts"}.get(family_of(kind.value_type))
    if types.is_struct(kind):
        return {"x": "struct", "at": "events"}.get(kind.field(0).name) if kind.num_fields else None
    return next((name for name, kinds in FAMILIES.items() if kind in kinds), "map" if types.is_map(kind) else None)


#: Above all numbers, and equal to itself.
NAN = (1, 0)


def exact_values(column):
    """Hashable, and equal or in order as the values are. A null is None, and comes last in a list or a struct."""
    if isinstance(column, pa.ChunkedArray):
        return [value for chunk in column.chunks for value in exact_values(chunk)]
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return exact_values(column.storage)
    if kind != ordinary_type(kind):
        return exact_values(ordinary(pa.table({"only": column}))[0])
    is_valid = column.is_valid().to_pylist()
    if pa.types.is_map(kind):
        return exact_values(column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if pa.types.is_struct(kind):
        found = map(_nested, zip(*map(exact_values, column.flatten()), strict=True))
    elif hasattr(column, "value_lengths"):
        items, sizes = exact_values(column.flatten()), column.value_lengths().fill_null(0).to_numpy()
        found = (_nested(items[end - size : end]) for size, end in zip(sizes, np.cumsum(sizes), strict=True))
    elif hasattr(kind, "unit"):
        ticks = column.view(pa.int32() if pa.types.is_time32(kind) else pa.int64()).fill_null(0)
        found = (tick * NANOSECONDS[kind.unit] for tick in ticks.to_pylist())
    else:
        found = map(_exact, column.to_pylist())
    return [value if is_there else None for value, is_there in zip(found, is_valid, strict=True)]


def _nested(items):
    return tuple((1,) if item is None else (0, item) for item in items)


def _exact(value):
    if isinstance(value, pa.MonthDayNano):
        return (30 * value.months + value.days) * 86_400 * 10**9 + value.nanoseconds
    if isinstance(value, D):
        return (0, Fraction(value))
    if isinstance(value, int | float) and not isinstance(value, bool):
        return NAN if value != value else (0, value)
    return value
