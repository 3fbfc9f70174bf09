"""The types that compiled code knows, called kinds, and how a value of each is laid out as 64-bit words.

A value that may be of several kinds is a union: a tag, and then the words of every alternative. So `None`, and an
attribute that starts as an int and becomes a float, need no conversion, and keep the type that Python gives them.
"""

from __future__ import annotations

import enum
import hashlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import cache, cached_property
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

#: Names one word of a value, and stays the same as the value's kind gains alternatives.
Path = tuple[Any, ...]
TAG: Path = ("tag",)
SMALLEST, LARGEST = -(2**63), 2**63 - 1

#: Text is an address, a size in bytes of UTF-8, and 1 if it is known to be ASCII. A list, a dict or a set is the
#: address of its header. An object, or a row of a structured array, has a reference into `Memory.sources`.
#: A row, which is a dict of known keys, has its items and a word that tells it from an equal dict: a reference if it
#: came from an attribute, and otherwise a negative serial number. Its path ends in `IDENTITY`, as does that of the word
#: which follows a float's bits: see `nans`.
IDENTITY = "identity"
_WIDTHS = {"str": 3, "bytes": 3, "none": 0, "tuple": 0, "static": 0, "lazy": 0, "unknown": 0, "unbound": 0}
_MOST_ALTERNATIVES = 64
#: Code is written for each set of keys that a record may have. Dicts with more sets are left to the interpreter.
MOST_SHAPES = 8
_DEEPEST = 12
_HARMLESS_METHODS = {"__repr__", "__str__", "__getnewargs__", "__replace__", "__annotate__", "__annotate_func__"}
#: The value of an attribute that does not exist.
MISSING: Any = type("Missing", (), {})()


class Refusal(Exception):
    """The code cannot be compiled. The message gives the reason, and what to write instead."""

    #: The calls that lead there, each as a function and a node of its source.
    trace: Sequence[tuple[Any, Any]] = ()


class NewAxisError(IndexError):
    """None as an array's index. The plain filter would go on, so no `except` catches it."""


@dataclass(frozen=True, eq=False)
class Kind:
    family: str
    #: Kinds with one label are one alternative of a union, and their items are joined.
    label: str
    #: The alternatives of a union, or the kinds of the items of a tuple or a row.
    items: tuple[Kind, ...] = ()
    #: A dtype, a row's names, a container's `Contents`, an object's class, or a static value itself.
    detail: Any = None
    #: An object of a kind that has this is no reference, but a count of microseconds from this time or duration.
    zero: Any = None

    @property
    def is_time(self) -> bool:
        return self.zero is not None

    @property
    def is_inline(self) -> bool:
        """It is an object whose word is no reference, but its value."""
        return self.is_time or self is DECIMAL

    @cached_property
    def tag(self) -> int:
        return zlib.crc32(self.label.encode("utf-8", "surrogatepass"))

    @cached_property
    def width(self) -> int:
        """How many words it has besides those of its items. An array has its owner, address, shape and strides."""
        if self.family == "array":
            return 2 + 2 * self.detail[1]
        return 4 if self is ZONED else 2 if is_float(self) else _WIDTHS.get(self.family, 1)

    @cached_property
    def paths(self) -> tuple[Path, ...]:
        if self.family == "union":
            return (TAG, *(path for item in self.items for path in item.paths))
        inner = [(self.tag, number, *path) for number, item in enumerate(self.items) for path in item.paths]
        return (*self.own_paths, *inner)

    @cached_property
    def own_paths(self) -> tuple[Path, ...]:
        names = [IDENTITY] if self.family == "row" else ["bits", IDENTITY] if is_float(self) else range(self.width)
        return tuple((self.tag, name) for name in names)

    @cached_property
    def depth(self) -> int:
        return 1 + max((item.depth for item in self.items), default=0)

    @property
    def alternatives(self) -> tuple[Kind, ...]:
        return self.items if self.family == "union" else (self,)

    @property
    def contents(self) -> Contents:
        return self.detail.root()

    @cached_property
    def families(self) -> frozenset[str]:
        """Its own, and those of its items."""
        return frozenset([self.family]).union(*(item.families for item in self.items))

    def has(self, *families: str) -> bool:
        return not self.families.isdisjoint(families)

    def __str__(self) -> str:
        return " or ".join(map(str, self.items)) if self.family == "union" else self.label.partition(":")[0]


NONE = Kind("none", "None")
BOOL = Kind("bool", "bool")
INT = Kind("int", "int")
#: An int from 0 to 2**64 - 1, such as a hash.
UNSIGNED = Kind("int", "int:unsigned", (), np.dtype(np.uint64))
FLOAT = Kind("float", "float")
STR = Kind("str", "str")
BYTES = Kind("bytes", "bytes")
#: Of a variable or an attribute that has no value yet.
UNBOUND = Kind("unbound", "unbound")
#: Of records, and of attributes that `start()` sets, when a filter is checked before it runs.
UNKNOWN = Kind("unknown", "unknown")

PLAIN: dict[type, Kind] = {type(None): NONE, bool: BOOL, int: INT, float: FLOAT, str: STR, bytes: BYTES}
_DTYPES = map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"))
NUMPY = {dtype: Kind("numpy", f"numpy.{dtype}", (), dtype) for dtype in _DTYPES}
FLOAT64 = NUMPY[np.dtype(float)]
#: What the interpreter gives is compiled for if it is of one of these classes.
LEARNT = PLAIN | {cls: NUMPY[np.dtype(cls)] for cls in (np.bool_, np.int64, np.float64)}
#: Compiled code only holds these, and the interpreter works on them.
HELD = ("object", "static")
NUMBERS = ("bool", "int", "float", "numpy")
TEXTS = ("str", "bytes")
TIMES = (datetime, date, timedelta)
CONTAINERS = ("list", "dict", "set")
#: Values of these families have words that point or refer to something.
POINTING = (*TEXTS, *CONTAINERS, "object", "array", "void", "row")
NEVER_CHANGED = (date, time, timedelta, Decimal, enum.Enum, int)


class View(tuple[Any, ...]):
    """The class of a tuple that stands for a row's `keys()`, `values()` or `items()`."""


def refuse_view(kind: Kind) -> None:
    if kind.detail is View:
        raise Refusal("a record's keys(), values() and items() can only be looped over; put it in list() or set()")
    for item in kind.items:
        refuse_view(item)


def tuple_of(items: Iterable[Kind], cls: type = tuple) -> Kind:
    """A slice too is one, of its start, stop and step."""
    items = tuple(items)
    return Kind("tuple", f"{cls.__name__}:{_full_name(cls)} of {getattr(cls, '_fields', len(items))}", items, cls)


def make_tuple(cls: Any, items: Iterable[Any]) -> Any:
    return slice(*items) if cls is slice else tuple.__new__(cls, items)


def row_of(names: Iterable[str], items: Iterable[Kind]) -> Kind:
    """A dict whose keys are known when the code is compiled."""
    names = tuple(names)
    return Kind("row", f"dict:{names}", tuple(items), names)


def array_of(dtype: np.dtype, dimensions: int, is_writable: bool) -> Kind:
    return Kind("array", f"array:{dtype}:{dimensions}:{is_writable}", (), (dtype, dimensions, is_writable))


def object_of(cls: type) -> Kind:
    """What compiled code can keep and send, but not look into."""
    return Kind("object", f"{cls.__name__}:{_full_name(cls)}", (), cls)


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


#: Of what the interpreter gives, and of a caught exception. It may be of any class, even a plain one.
ANY = Kind("object", "object:any", (), object)


MICROSECOND = timedelta(microseconds=1)
DURATION = Kind("object", "timedelta:microseconds", (), timedelta, timedelta(0))
#: A time in a zone other than UTC. After its reference come the words of `moment_of`.
ZONED = Kind("object", "datetime:zoned", (), datetime)
EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_TIMES: dict[tuple[type, str], Kind] = {(timedelta, "None"): DURATION}


def time_of(cls: type, zone: tzinfo | None = None) -> Kind:
    if (key := (cls, repr(zone))) not in _TIMES:
        zero = datetime(1970, 1, 1, tzinfo=zone) if cls is datetime else date(1970, 1, 1)
        _TIMES[key] = Kind("object", f"{cls.__name__}:microseconds in {zone!r}", (), cls, zero)
    return _TIMES[key]


def time_bounds(kind: Kind) -> tuple[int, int]:
    if kind is DURATION:
        return -LARGEST, LARGEST  # NumPy takes the smallest int for NaT.
    zero = time_of(kind.detail).zero
    return (kind.detail.min - zero) // MICROSECOND, (kind.detail.max - zero) // MICROSECOND


def _kind_of_time(value: Any) -> Kind | None:
    """The clock of a zone other than UTC may jump, so its times need more than a word."""
    if type(value) is datetime:
        is_steady = not value.fold and (value.tzinfo is None or value.tzinfo.utcoffset(None) == DURATION.zero)
        return time_of(datetime, value.tzinfo) if is_steady else None
    return time_of(date) if type(value) is date else DURATION if abs(value // MICROSECOND) <= LARGEST else None


def moment_of(moment: datetime) -> tuple[int, int, int] | None:
    """The number of its zone, and the microseconds since 1970 in UTC and on that zone's clock."""
    if (number := number_of_zone(moment.tzinfo)) is None:
        return None
    instant = (moment - EPOCH) // MICROSECOND
    return number, instant, instant + moment.utcoffset() // MICROSECOND  # type: ignore[operator]


def number_of_zone(zone: tzinfo | None) -> int | None:
    """Python goes by the clock for two times that have one object as their zone, and such zones have one number.

    It is 0 for a zone whose clock never jumps, where that makes no difference, and None for an unknown kind of zone.
    """
    if type(zone) not in (timezone, ZoneInfo):
        return None
    return 0 if type(zone) is timezone or zone.utcoffset(None) is not None else _number_of_named_zone(zone)  # type: ignore[union-attr]


@cache
def _number_of_named_zone(zone: ZoneInfo) -> int | None:
    with suppress(LookupError, TypeError, ValueError):  # It may have come from a file, with any key or none.
        if zone is ZoneInfo(zone.key):
            return 1 + int.from_bytes(hashlib.sha256(zone.key.encode()).digest()[:7], "little")
    return None


#: A decimal of up to so many digits, with so many places after the point at most.
DECIMAL = Kind("object", "Decimal:packed", (), Decimal)
DECIMAL_DIGITS, MOST_PLACES, PLACES_BITS = 17, 18, 5


def pack_decimal(value: Decimal) -> int | None:
    """Its digits as an int, followed by the bits of its count of places. None if it is no `DECIMAL`."""
    is_negative, digits, exponent = value.as_tuple()
    if isinstance(exponent, str) or not -MOST_PLACES <= exponent <= 0 or len(digits) > DECIMAL_DIGITS:
        return None
    numerator, denominator = value.as_integer_ratio()
    is_negative_zero = is_negative and not numerator
    return None if is_negative_zero else numerator * 10**-exponent // denominator << PLACES_BITS | -exponent


def unpack_decimal(word: int) -> Decimal:
    return Decimal(f"{word >> PLACES_BITS}E-{word % 2**PLACES_BITS}")


def static(value: Any) -> Kind:
    """One certain object, such as a module or a function."""
    name = getattr(value, "__qualname__", value if isinstance(value, int) else "")
    name = value.name if isinstance(value, enum.Enum) and value.name else name
    return Kind("static", f"{type(value).__name__}:static {name}", (), value)


def container_of(contents: Contents) -> Kind:
    family = "list" if contents.cls is list else "set" if issubclass(contents.cls, set | frozenset) else "dict"
    return Kind(family, f"{contents.cls.__name__}:{describe_factory(contents.factory)}", (), contents)


def describe_factory(factory: Any) -> str | None:
    """What a defaultdict's factory makes, if that is always the same: it is a plain class, or gives a literal."""
    code = getattr(factory, "__code__", None)
    is_literal = code is not None and not (code.co_names or code.co_freevars or code.co_argcount)
    return repr(factory()) if is_literal or factory in (int, float, bool, str, list, set, dict, Decimal) else None


def is_same(first: Any, second: Any) -> bool:
    """Whether code that was compiled for one constant is right for the other."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, MethodType | BuiltinMethodType):
        return bool(first == second)
    is_value = isinstance(first, int | float | str | bytes | np.number | date | timedelta | Decimal)
    return is_value and repr(first) == repr(second) and not is_nan(first)


def is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(value != value)


def join(old: Kind | None, new: Kind) -> Kind:
    """The kind that holds both. It is `old` itself if that already does."""
    if old is None or old is new:
        return new
    if old is UNKNOWN or new is UNKNOWN:
        return UNKNOWN
    if new.depth > _DEEPEST:
        raise Refusal("tuples or dicts are nested ever deeper here; keep the values in a list or an array")
    found = {kind.label: kind for kind in old.alternatives}
    for kind in new.alternatives:
        found[kind.label] = _join_alike(found[kind.label], kind) if kind.label in found else kind
    joined = tuple(found.values())
    if joined == old.alternatives:
        return old
    if len(joined) > _MOST_ALTERNATIVES:
        raise Refusal(f"the values have over {_MOST_ALTERNATIVES} shapes; give all dicts the same keys, in one order")
    return joined[0] if len(joined) == 1 else Kind("union", "union", joined)


def _join_alike(old: Kind, new: Kind) -> Kind:
    if old.family in CONTAINERS:
        old.contents.merge(new.contents)
    elif old.family in ("static", "lazy") and not is_same(old.detail, new.detail):
        raise Refusal(f"which {old} this is depends on the record; use each in a branch of its own")
    items = tuple(map(join, old.items, new.items))
    return old if items == old.items else replace(old, items=items)


class Growing:
    """The kind of something that is assigned in several places. It is None until the first of them is seen."""

    #: Counts all that is learnt about kinds. Code is translated again until a pass leaves this as it was.
    changes = 0

    def __init__(self) -> None:
        self.kind: Kind | None = None

    def widen(self, kind: Kind) -> Kind:
        joined = join(self.kind, kind)
        if joined is not self.kind:
            self.kind = joined
            Growing.changes += 1
        return joined


class Contents:
    """What is known of some lists, dicts or sets. Those that can meet in one variable share it, and so a layout."""

    def __init__(self, cls: type, factory: Any = None) -> None:
        self.cls = cls
        #: That of a defaultdict.
        self.factory = factory
        self.keys = Growing()
        self.items = Growing()
        #: "lasting" if an attribute can lead to one of them, and "changed" if compiled code changes one.
        self.marks: set[str] = set()
        #: The layout and the size of an entry in the latest program.
        self.compiled: tuple[Kind, Kind, int] = (NONE, NONE, 0)
        self._merged_into: Contents | None = None

    def root(self) -> Contents:
        return self._merged_into.root() if self._merged_into else self

    def mark(self, mark: str) -> None:
        if mark not in self.marks:
            self.marks.add(mark)
            Growing.changes += 1

    def merge(self, other: Contents) -> None:
        if other is not self:
            other._merged_into = self
            self.marks |= other.marks
            Growing.changes += 1
            for name in ("keys", "items"):
                if kind := getattr(other, name).kind:
                    getattr(self.root(), name).widen(kind)

    @property
    def layout(self) -> tuple[Kind, Kind]:
        """An entry of a list is an item. One of a dict or a set is a hash, a key and an item."""
        return self.keys.kind or NONE, self.items.kind or NONE

    @property
    def entry_size(self) -> int:
        return 8 * ((self.cls is not list) + sum(len(kind.paths) for kind in self.layout))


def contents_within(kinds: Iterable[Kind | None]) -> Iterator[Contents]:
    """Of all the containers that values of these kinds can lead to."""
    return (kind.contents for kind in kinds_within(kinds) if kind.family in CONTAINERS)


def shapes_of(kind: Kind | None) -> set[tuple[str, ...]]:
    return {it.detail for it in kind.alternatives if it.family == "row"} if kind else set()


def is_changed(kind: Kind) -> bool:
    """Whether compiled code changes a container that a value of this kind can lead to."""
    return any("changed" in contents.marks for contents in contents_within([kind]))


def kinds_within(kinds: Iterable[Kind | None]) -> Iterator[Kind]:
    waiting, seen = list(kinds), set()
    while waiting:
        if (kind := waiting.pop()) is None:
            continue
        waiting += kind.items
        if kind.family not in CONTAINERS:
            yield kind
        elif kind.contents not in seen:
            seen.add(kind.contents)
            yield kind
            waiting += [kind.contents.keys.kind, kind.contents.items.kind]


def parts_of(kind: Kind, words: np.ndarray) -> Iterator[tuple[Kind, np.ndarray]]:
    """The items or the alternatives of a kind, each with its words. `words` has a row for each of the kind's paths."""
    start = kind.width
    for item in kind.items:
        yield item, words[start : start + len(item.paths)]
        start += len(item.paths)


def can_pass(kind: Kind, *, is_item: bool = False) -> bool:
    """Whether the interpreter can be given such a value."""
    if kind.family in ("list", "row"):
        items = kind.items if kind.family == "row" else filter(None, [kind.contents.items.kind])
        return not is_item and all(can_pass(item, is_item=True) for item in items)
    if kind.family in ("tuple", "union"):
        is_inner = is_item or kind.family == "tuple"
        return kind.detail is not View and all(can_pass(item, is_item=is_inner) for item in kind.items)
    return kind.family in ("none", "unknown", *HELD, *NUMBERS, *TEXTS)


def sample(kind: Kind) -> Any:
    """A value of this kind, to ask Python or NumPy what an operation on it gives. LookupError if there is none."""
    if kind.family == "numpy":
        return kind.detail.type(1)
    if kind.family == "array":
        return np.ones((1,) * kind.detail[1], kind.detail[0])
    if kind.family in CONTAINERS:
        return kind.contents.cls()
    if kind.family == "tuple" and kind.detail is not View:
        return make_tuple(kind.detail, map(sample, kind.items))
    if kind.family == "union":
        return sample(next(item for item in kind.items if item is not NONE))
    return {"none": None, "bool": True, "int": 1, "float": 1.0, "str": "1", "bytes": b"1", "row": {}}[kind.family]


def kind_of_scalar(value: Any) -> Kind | None:
    if isinstance(value, np.generic):
        return NUMPY.get(value.dtype)
    if type(value) is int and not SMALLEST <= value <= LARGEST:
        return UNSIGNED if 0 <= value < 2**64 else None
    if type(value) is Decimal:
        return None if pack_decimal(value) is None else DECIMAL
    return _kind_of_time(value) if type(value) in TIMES else PLAIN.get(type(value))


def word_of(kind: Kind, value: Any) -> Any:
    """Of an integer, a time or a decimal of this kind."""
    if kind.is_time:
        return (value - kind.zero) // MICROSECOND
    return pack_decimal(value) if kind is DECIMAL else int(value)


def plain_kind(dtype: np.dtype) -> Kind:
    return {"f": FLOAT, "b": BOOL}.get(dtype.kind, INT)


def is_container(value: Any) -> bool:
    if type(value) is defaultdict:
        return describe_factory(value.default_factory) is not None
    return type(value) in (list, dict, Counter, set, frozenset)


def is_plain_tuple(cls: type) -> bool:
    """A named one is too, unless it is made, compared, added or otherwise worked on by code of its own."""
    if not (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        return cls is tuple
    maker = next(base for base in cls.__mro__ if "__new__" in vars(base))
    methods = {name for base in cls.__mro__ for name, it in vars(base).items() if isinstance(it, FunctionType)}
    return "_fields" in vars(maker) and not any(name.startswith("__") for name in methods - _HARMLESS_METHODS)


def is_plain_array(value: Any) -> bool:
    return type(value) in (np.ndarray, np.memmap) and value.ndim > 0 and value.dtype in NUMPY


def is_integer(kind: Kind) -> bool:
    return kind.family in ("bool", "int") or (kind.family == "numpy" and kind.detail.kind in "iu")


def is_unsigned_word(kind: Kind) -> bool:
    return kind is UNSIGNED or kind is NUMPY[np.dtype(np.uint64)]


def class_of(kind: Kind) -> type:
    """Of `ANY` it is only `object`."""
    if kind.family in ("object", "tuple"):
        refuse_view(kind)
        return kind.detail
    if kind.family == "lazy":
        raise Refusal("the class of a range, a generator or an inner function is not known here; put it in list()")
    if kind.family in ("static", "void"):
        return np.void if kind.family == "void" else type(kind.detail)
    return type(sample(kind))


def is_float(kind: Kind) -> bool:
    """Its word then holds the bits of a double. Other numbers are extended to 64 bits."""
    return kind is FLOAT or (kind.family == "numpy" and kind.detail.kind == "f")
