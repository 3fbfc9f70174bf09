"""The built-in functions and methods that compile. Those of `prelude` are given back, for the caller to inline."""

from __future__ import annotations

import bisect
import functools
import inspect
import itertools
import math
import operator
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from types import FunctionType
from typing import Any

import numpy as np

from hws.translator import (
    comparing,
    containers,
    decimals,
    interpreter,
    kinds,
    numbers,
    operators,
    prelude,
    text,
    times,
)
from hws.translator.containers import List, Table
from hws.translator.emitter import (
    NOTHING,
    UNKNOWN,
    WHAT_PYTHON_TAKES,
    Emitter,
    Label,
    Value,
    tuple_value,
)
from hws.translator.encoding import MISSING, is_plain_tuple
from hws.translator.kinds import BOOL, FLOAT, INT, NONE, STR, Kind, Refusal, class_of
from hws.translator.operators import counting, fields_of, lazy, steps
from hws.translator.text import Step

signature_of = inspect.signature
if sys.version_info >= (3, 14):  # An annotation may name what only a type checker imports.
    from annotationlib import Format

    signature_of = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)

Function = Callable[..., Any]
#: What a call comes to: its value, or a function of `prelude` to call with the same arguments.
Outcome = Value | FunctionType


def call_function(emit: Emitter, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Outcome | None:
    """None for a function that is not listed here."""
    if function in (min, max) and len(arguments) > 1 and not keywords:
        return functools.reduce(functools.partial(_extreme, emit, function), arguments)
    if function in _OF_NUMPY and arguments and not arguments[0].kind.has(*_OF_NUMPY[function], "unknown"):
        return None  # Such as the mean of a list, or of an array that the interpreter has made.
    if function in _IN_PRELUDE:
        return _IN_PRELUDE[function]  # type: ignore[return-value]
    if function in _FUNCTIONS:
        return bind(_FUNCTIONS[function], function.__name__, emit, *arguments, **keywords)
    if isinstance(function, type) and is_plain_tuple(function) and function is not tuple:
        given = signature_of(function).bind(*arguments, **keywords)
        given.apply_defaults()
        return tuple_value([it if isinstance(it, Value) else emit.constant(it) for it in given.args], function)
    plain = (int, str) if function is Decimal else (int, float) if function in kinds.TIMES else ()
    if plain and all(type(it.constant) in plain for it in (*arguments, *keywords.values())):
        with suppress(ArithmeticError, TypeError, ValueError):  # The interpreter raises it, if the line is reached.
            named = {name: it.constant for name, it in keywords.items()}
            return emit.constant(function(*(it.constant for it in arguments), **named))
    if function in (itertools.combinations, itertools.permutations, itertools.product):  # They take all items at once.
        arguments = [_list(emit, it) if it.kind.label == "iterator" else it for it in arguments]
        return call_by_interpreter(emit, function, arguments, keywords, f"{function.__name__}()")
    numeric: Function | None = None
    if isinstance(function, np.ufunc):
        numeric = numbers.call_ufunc
    elif getattr(math, getattr(function, "__name__", ""), None) is function:
        numeric = numbers.call_math
    elif isinstance(function, type) and issubclass(function, np.number | np.bool_) and len(arguments) == 1:
        numeric = _to_numpy
    if numeric is None or (keywords and numeric is numbers.call_math):
        return None
    if keywords:
        raise Refusal(f"{function.__name__}() compiles only with plain arguments; leave out `{next(iter(keywords))}`")
    return emit.each(arguments, functools.partial(_on_numbers, emit, numeric, function))


def bind(implementation: Function, name: str, /, *arguments: Any, **keywords: Value) -> Any:
    try:
        signature_of(implementation).bind(*arguments, **keywords)
    except TypeError as error:
        raise Refusal(f"{name}() does not compile with these arguments ({error}); use its plain form") from None
    return implementation(*arguments, **keywords) or NOTHING


def _on_numbers(emit: Emitter, numeric: Function, function: Any, *values: Value) -> Value:
    if any(value.family not in kinds.NUMBERS for value in values):
        if numeric is _to_numpy and values[0].family in ("none", *kinds.TEXTS):
            return emit.ask(function, values, kinds.NUMPY[np.dtype(function)])
        return emit.interpret(function, values, f"{function.__name__}()")
    return numeric(emit, function, *values)


def _to_numpy(emit: Emitter, cls: type, value: Value) -> Value:
    if np.dtype(cls) not in kinds.NUMPY:
        raise Refusal(f"{cls.__name__} does not compile; use float32 or float64")
    word, fits = numbers.convert(emit.code, value, dtype := np.dtype(cls))
    if value.family == "numpy" and numbers.is_integer(value.kind) and dtype.kind in "iu":
        word, fits = numbers.narrow(emit.code, word, dtype), emit.code.word(1)
    return emit.usually(fits, Value(kinds.NUMPY[dtype], [word]), cls, [value])


def _extreme(emit: Emitter, function: Function, best: Value, other: Value) -> Value:
    wins = comparing.holds(emit, operator.lt if function is min else operator.gt, other, best)
    if best.kind is other.kind and best.family in kinds.NUMBERS:
        return Value(best.kind, [wins.pick(other.word, best.word)])
    return emit.choose(wins, lambda: other, lambda: best)


def _int(emit: Emitter, value: Value | None = None, /, base: Value | None = None) -> Value:
    if value is None:
        return emit.constant(0)
    if base:
        return emit.each([value, base], lambda *values: emit.call(int, values, INT))
    return emit.each([value], functools.partial(_to_number, emit, int))


def _float(emit: Emitter, value: Value | None = None, /) -> Value:
    return emit.each([value], functools.partial(_to_number, emit, float)) if value else emit.constant(0.0)


def _to_number(emit: Emitter, cls: type, value: Value) -> Value:
    if value.constant in ("inf", "-inf", "nan") and cls is float:
        return emit.constant(float(value.constant))
    if value.family in kinds.TEXTS:
        return text.parse(emit, cls, value)
    if value.kind is kinds.DECIMAL and cls is float:
        return decimals.to_float(emit, value)
    if value.family not in kinds.NUMBERS:
        return emit.interpret(cls, [value], f"{cls.__name__}()", FLOAT if cls is float else None)
    return numbers.to_int(emit, int, value) if cls is int else Value(FLOAT, [numbers.as_float(emit.code, value)])


def _round(emit: Emitter, number: Value, ndigits: Value = NOTHING) -> Value:
    def one(number: Value, digits: Value) -> Value:
        if number.family not in kinds.NUMBERS:
            return emit.interpret(round, [number, digits], "round()")
        if digits.kind is NONE:
            return numbers.to_int(emit, round, number)
        if number.family == "numpy" and number.kind.detail == np.float64 and digits.constant in range(1, 16):
            # NumPy scales, rounds to a whole number, and scales back.
            code, scale = emit.code, emit.constant(10.0**digits.constant).word
            whole = code.call_c("llvm.rint.f64", code.floating("fmul", number.word, scale))
            rounded = Value(number.kind, [code.floating("fdiv", whole, scale)])
            return emit.usually(numbers.is_finite(whole), rounded, round, [number, digits])
        return emit.call(round, [number, digits], INT if number.family in ("bool", "int") else number.kind)

    return emit.each([number, ndigits], one)


def _pow(emit: Emitter, base: Value, exp: Value, mod: Value | None = None) -> Value:
    if mod is None:
        return operators.binary(emit, operator.pow, base, exp)
    return emit.each([base, exp, mod], lambda *values: emit.call(pow, values, INT))


def _ord(emit: Emitter, value: Value, /) -> Value:
    def one(value: Value) -> Value:
        if value.family not in kinds.TEXTS:
            return emit.interpret(ord, [value], "ord()", INT)
        is_constant = value.constant is not MISSING and len(value.constant) == 1
        return emit.constant(ord(value.constant)) if is_constant else text.code_point(emit, value)

    return emit.each([value], one)


def _type(emit: Emitter, value: Value) -> Value:
    if value.kind is kinds.ANY:
        return emit.leave_to_interpreter(type, [value])
    return emit.constant(class_of(value.kind))


def _isinstance(emit: Emitter, value: Value, classes: Value, /) -> Value:
    if (known := emit.constant_of(classes)) is MISSING:
        raise Refusal("isinstance() needs classes that are the same for all records")

    def one(value: Value) -> Value:
        if value.kind is kinds.ANY:
            return emit.call(isinstance, [value, emit.constant(known)], BOOL)
        return emit.boolean(issubclass(class_of(value.kind), known))

    return emit.each([value], one)


def _range(emit: Emitter, first: Value, stop: Value | None = None, step: Value | None = None, /) -> Value:
    code = emit.code
    start, end = (numbers.as_index(emit, it) for it in ((first, stop) if stop else (emit.constant(0), first)))
    stride = numbers.as_index(emit, step) if step else code.word(1)
    emit.check(stride.ne(0), lambda: range(0, 0, 0))

    def begin() -> Step:
        counter = code.cell(start)

        def advance(done: Label) -> Value:
            number = counter.get()
            emit.require((stride > 0).pick(number < end, number > end), done)
            following, fits = (number + 1, code.word(1)) if stride.known == 1 else code.checked("add", number, stride)
            counter.set(fits.pick(following, end))
            return emit.integer(number)

        return advance

    return lazy(begin)


def _enumerate(emit: Emitter, iterable: Value, start: Value | None = None) -> Value:
    return _zip(emit, _range(emit, start or emit.constant(0), emit.constant(kinds.LARGEST)), iterable)


def _zip(emit: Emitter, *iterables: Value, strict: Value | None = None) -> Value:
    is_strict = strict is not None and strict.constant is not False
    if is_strict and not any(value.kind.has("lazy", "unknown") for value in iterables):
        sizes = [operators.length(emit, value).word for value in iterables]
    elif is_strict and not any(value.kind is kinds.UNKNOWN for value in iterables):
        raise Refusal("zip(strict=True) compiles only for what has a length; put the others in list()")
    else:
        sizes = []

    def begin() -> Step:
        started = [steps(emit, iterable) for iterable in iterables]

        def advance(done: Label) -> Value:
            ended, onward = emit.label(), emit.label()
            with emit.maybe():
                emit.jump(onward, tuple_value([step(ended) for step in started]))
            with emit.maybe():
                emit.arrive(ended)
                for size in sizes[1:]:
                    emit.check(size.eq(sizes[0]), lambda *all_: list(zip(*all_, strict=True)), iterables)
                emit.jump(done)
            return emit.arrive(onward)

        return advance

    return lazy(begin)


def _reversed(emit: Emitter, sequence: Value, /) -> Value:
    if sequence.kind is kinds.UNKNOWN:
        return UNKNOWN
    if sequence.kind.has("lazy", "dict") or sequence.family == "row":
        sequence = _list(emit, sequence)
    size = operators.length(emit, sequence).word
    return lazy(
        lambda: counting(emit, size, lambda at: operators.get_item(emit, sequence, emit.integer(size - at - 1)))
    )


def _list(emit: Emitter, items: Value | None = None, /) -> Value:
    return operators.collect(emit, steps(emit, items)) if items else containers.new(emit, list)


def _tuple(emit: Emitter, items: Value | None = None, /) -> Value:
    def one(items: Value) -> Value:
        if items.family in (*kinds.HELD, "list") and interpreter.can_pass(items.kind):
            return emit.leave_to_interpreter(tuple, [items])
        if items.family not in ("tuple", "void"):
            raise Refusal("the length of a tuple must be known when it is compiled; write its items out, as in (a, b)")
        return tuple_value(items.items)

    return emit.each([items], one) if items else tuple_value([])


def _dict(emit: Emitter, row: Value | None = None, /, **fields: Value) -> Value:
    def one(row: Value) -> Value:
        if row.family in kinds.HELD:
            return call_by_interpreter(emit, dict, [row], fields, "dict()")
        if row.family == "dict":
            made = Table(emit, containers.new(emit, dict))
            operators.run_loop(emit, Table(emit, row).steps("items"), lambda pair: made.set_item(*pair.items), "copy")
            for name, item in fields.items():
                made.set_item(emit.constant(name), item)
            return made.value
        if row.family != "row":
            raise Refusal(f"dict() copies a dict, and not {row.kind}; write a comprehension")
        return emit.row(fields_of(row) | fields)

    if row:
        return emit.each([row], one)
    return emit.row(fields) if fields else containers.new(emit, dict)


def _counter(emit: Emitter, items: Value | None = None, /) -> Value:
    counts = Table(emit, containers.new(emit, Counter))

    def count(key: Value) -> None:
        counts.set_item(key, operators.binary(emit, operator.add, counts.get_item(key), emit.constant(1)))

    if items and items.kind.has("row", "dict"):
        raise Refusal("Counter() of a dict does not compile; make an empty one, and call update()")
    if items:
        operators.run_loop(emit, steps(emit, items), lambda key: emit.each([key], count), "count", [counts.value])
    return UNKNOWN if items and items.kind.has("unknown") else counts.value


def _defaultdict(emit: Emitter, factory: Value, /) -> Value:
    if kinds.describe_factory(factory.constant) is None:
        raise Refusal("a defaultdict that is made here takes int, float, Decimal, str, list, set or dict")
    return containers.new(emit, defaultdict, factory.constant)


def _by_python(function: Function, result: Kind) -> Function:
    return lambda emit, *values: emit.each(values, lambda *alternatives: emit.call(function, alternatives, result))


def _print(emit: Emitter, *values: Value, **keywords: Value) -> Value:
    return ask_with_keywords(emit, print, list(values), keywords)


def _with_keywords(function: Function, count: int, names: list[str]) -> Function:
    def call(*given: Any) -> Any:
        return function(*given[:count], **dict(zip(names, given[count:], strict=True)))

    return call if names else function


def ask_with_keywords(emit: Emitter, function: Function, values: list[Value], keywords: dict[str, Value]) -> Value:
    return emit.ask(_with_keywords(function, len(values), list(keywords)), [*values, *keywords.values()])


def call_by_interpreter(
    emit: Emitter, function: Function, values: list[Value], keywords: dict[str, Value], what: str
) -> Value:
    """`function` is not shown to the runner's checks, so an object that it works on must be among the values."""
    called, given = _with_keywords(function, len(values), list(keywords)), [*values, *keywords.values()]
    for value in given:
        if kinds.UNKNOWN in kinds.kinds_within([value.kind]):
            emit.given.append((NONE, emit.trace()))
            return UNKNOWN
        if not interpreter.can_pass(value.kind):
            remedy = "write a loop over the array's items, or call a @kernel" if value.kind.has("array") else ""
            raise Refusal(f"{what} does not compile for this {value.kind}; {remedy or WHAT_PYTHON_TAKES}")
    # A simulation may be one long record, at whose end it is too late to learn what its numbers are.
    is_random = given and "random" in type(getattr(given[0].constant, "__self__", None)).__module__
    return emit.leave_to_interpreter(called, given, guess=[INT, FLOAT] if is_random else [])


def _clip(emit: Emitter, value: Value, low: Value, high: Value, /) -> Value:
    def apply(ufunc: np.ufunc, *values: Value) -> Value:
        return emit.each(values, functools.partial(_on_numbers, emit, numbers.call_ufunc, ufunc))

    # NumPy first makes an array of a plain number, which then decides the type.
    value = emit.each([value], lambda it: apply(np.positive, it) if it.kind in (INT, FLOAT) else it)
    value = value if low.kind is NONE else apply(np.maximum, value, low)
    return value if high.kind is NONE else apply(np.minimum, value, high)


def _flat(emit: Emitter, value: Value) -> Value:
    def one(value: Value) -> Value:
        if value.kind is NONE:
            emit.fail(len, [value])
        if value.family != "array" or value.kind.detail[1] != 1:
            raise Refusal(f"this compiles for an array of one dimension, and not for this {value.kind}; write a loop")
        return value

    return emit.each([value], one)


def _round_by_numpy(emit: Emitter, value: Value, /, decimals: Value | None = None) -> Value:
    def one(value: Value) -> Value:
        if value.kind is FLOAT:
            value = Value(kinds.NUMPY[np.dtype(float)], value.words)
        if value.family != "numpy" or not kinds.is_float(value.kind):
            return emit.interpret(np.round, [value, decimals or emit.constant(0)], "round()")
        return (
            _round(emit, value, decimals)
            if decimals and decimals.constant != 0
            else numbers.call_ufunc(emit, np.rint, value)
        )

    return emit.each([value], one)


_FUNCTIONS: dict[Any, Function] = {
    prelude.flat: _flat,
    prelude.order_by_python: _by_python(prelude.order_by_python, kinds.BYTES),
    prelude.zero_of_sum: lambda emit, array: emit.each(
        [array], lambda it: emit.constant(np.zeros(1, it.kind.detail[0]).sum())
    ),
    prelude.sum_by_numpy: lambda emit, array: emit.each(
        [array], lambda it: emit.ask(np.sum, [it], kinds.kind_of_scalar(kinds.sample(it.kind).sum()))
    ),
    abs: lambda emit, value, /: operators.unary(emit, abs, value),
    bool: lambda emit, value=NOTHING, /: emit.boolean(comparing.truth(emit, value)),
    chr: lambda emit, value, /: emit.each([value], functools.partial(text.character, emit)),
    format: lambda emit, *values: emit.each(values, functools.partial(text.formatted, emit)),
    len: operators.length,
    str: lambda emit, value, /: emit.each([value], functools.partial(text.formatted, emit)),
    type: lambda emit, value, /: emit.each([value], functools.partial(_type, emit)),
    **{function: _by_python(function, STR) for function in (repr, ascii, hex, bin, oct)},
    Counter: _counter,
    defaultdict: _defaultdict,
    dict: _dict,
    enumerate: _enumerate,
    float: _float,
    int: _int,
    isinstance: _isinstance,
    list: _list,
    np.clip: _clip,
    np.round: _round_by_numpy,
    ord: _ord,
    pow: _pow,
    print: _print,
    range: _range,
    reversed: _reversed,
    round: _round,
    tuple: _tuple,
    zip: _zip,
}
_REDUCTIONS = ("sum", "mean", "min", "max", "argmin", "argmax")
_IN_PRELUDE: dict[Any, Function] = {
    all: prelude.all_,
    any: prelude.any_,
    divmod: prelude.divmod_,
    map: prelude.map_,
    max: prelude.max_,
    min: prelude.min_,
    set: prelude.set_,
    sorted: prelude.sorted_,
    sum: prelude.sum_,
    itertools.pairwise: prelude.pairwise,
    np.searchsorted: prelude.searchsorted,
    bisect.bisect_left: prelude.bisect_left,
    bisect.bisect_right: prelude.bisect_right,
    **{getattr(np, name): getattr(prelude, f"array_{name}") for name in _REDUCTIONS},
}
#: NumPy's functions among these, with the families of the first argument that they compile for.
_OF_NUMPY: dict[Any, tuple[str, ...]] = {
    **{getattr(np, name): ("array",) for name in (*_REDUCTIONS, "searchsorted")},
    **dict.fromkeys((np.clip, np.round), kinds.NUMBERS),
}


# Methods.

_METHODS_OF_CONTAINERS = {
    "list": ("append", "pop", "clear"),
    "dict": ("get", "setdefault", "pop", "clear"),
    "set": ("add", "remove", "discard", "clear"),
}
_METHODS_IN_PRELUDE: dict[tuple[str, str], Any] = {
    **{("array", name): getattr(prelude, f"array_{name}") for name in _REDUCTIONS},
    ("array", "fill"): prelude.array_fill,
    ("bytes", "join"): prelude.text_join,
    ("dict", "update"): prelude.dict_update,
    ("list", "copy"): prelude.list_copy,
    ("list", "count"): prelude.list_count,
    ("list", "index"): prelude.list_index,
    ("list", "reverse"): prelude.list_reverse,
    ("list", "sort"): prelude.list_sort,
    ("set", "update"): prelude.set_update,
    ("str", "join"): prelude.text_join,
    ("str", "translate"): prelude.text_translate,
    ("tuple", "count"): prelude.list_count,
    ("tuple", "index"): prelude.list_index,
}
_METHODS_OF_NUMBERS = {("int", "bit_length"): INT, ("int", "bit_count"): INT, ("float", "is_integer"): BOOL}


def call_method(emit: Emitter, owner: Value, name: str, arguments: list[Value], keywords: dict[str, Value]) -> Outcome:
    """`owner` is of one kind. A function that is given back takes it as its first argument."""
    family = owner.family
    if any(value.kind is kinds.UNKNOWN for value in (*arguments, *keywords.values())):
        if family == "list":
            List(emit, owner).append(UNKNOWN)
        return UNKNOWN
    if (family, name) in _METHODS_IN_PRELUDE:
        is_counter = family == "dict" and owner.kind.contents.cls is Counter
        return prelude.counter_update if is_counter else _METHODS_IN_PRELUDE[family, name]  # type: ignore[return-value]
    if name in _METHODS_OF_CONTAINERS.get(family, ()):
        return bind(getattr(containers.wrap(emit, owner), name), name, *arguments, **keywords)
    if (family, name) == ("list", "extend"):
        return bind(lambda items, /: operators.extend(emit, owner, items) and None, name, *arguments, **keywords)
    if family in ("dict", "row") and name in ("keys", "values", "items"):
        return bind(functools.partial(_view, emit, owner, name), name, *arguments, **keywords)
    if (family, name) == ("row", "get"):
        return bind(functools.partial(_get_field, emit, owner), name, *arguments, **keywords)
    if (family, name) == ("row", "copy"):
        return emit.row(fields_of(owner))
    if family == "row" and hasattr(dict, name):
        raise Refusal(operators.CHANGED_ROW)
    if family in kinds.TEXTS and (found := _call_text_method(emit, owner, name, arguments, keywords)):
        return found
    if (family, name) in _METHODS_OF_NUMBERS:
        return emit.call(getattr(class_of(owner.kind), name), [owner], _METHODS_OF_NUMBERS[family, name])
    if not (arguments or keywords) and (found := times.call_method(emit, owner, name)):
        return found
    if (family, name) == ("numpy", "item"):
        is_int = numbers.is_integer(owner.kind)
        return numbers.to_int(emit, int, owner) if is_int else numbers.to_python(owner)
    if family == "object" or (family in (*kinds.NUMBERS, *kinds.TEXTS) and hasattr(class_of(owner.kind), name)):
        return call_by_interpreter(emit, interpreter.Method(name), [owner, *arguments], keywords, f"{name}()")
    return emit.unsupported(operator.attrgetter(name), [owner], f"the method {name}()")


def _get_field(emit: Emitter, row: Value, key: Value, default: Value = NOTHING, /) -> Value:
    return operators.field(emit, row, key, lambda: default)


def _view(emit: Emitter, owner: Value, name: str) -> Value:
    if owner.family == "dict":
        return lazy(lambda: Table(emit, owner).steps(name))
    keys = list(map(emit.constant, owner.kind.detail))
    pairs = [tuple_value(pair) for pair in zip(keys, owner.items, strict=True)]
    return tuple_value({"keys": keys, "values": owner.items, "items": pairs}[name], kinds.View)


def split(emit: Emitter, whole: Value, sep: Value = NOTHING, maxsplit: Value | None = None) -> Value:
    """The pieces, one at a time."""
    most = numbers.as_index(emit, maxsplit) if maxsplit else emit.code.word(-1)
    if sep.family == "union":
        return emit.each([sep], lambda it: _list(emit, split(emit, whole, it, maxsplit)))
    return UNKNOWN if sep.kind is kinds.UNKNOWN else lazy(lambda: text.pieces(emit, whole, sep, most))


def _call_text_method(
    emit: Emitter, owner: Value, name: str, arguments: list[Value], keywords: dict[str, Value]
) -> Outcome | None:
    if name == "split":
        return _list(emit, bind(split, name, emit, owner, *arguments, **keywords))
    if name == "rsplit" and (arguments or [keywords.get("sep", NOTHING)])[0].kind is owner.kind:
        return prelude.text_rsplit  # type: ignore[return-value]
    if keywords or not hasattr(class_of(owner.kind), name):
        return None
    return emit.each(
        arguments,
        lambda *values: (
            text.call_method(emit, name, owner, values)
            or call_by_interpreter(emit, interpreter.Method(name), [owner, *values], {}, f"{name}()")
        ),
    )
