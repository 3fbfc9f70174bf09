"""The built-in functions and methods that compile.

The function `NAME` of Python's is the method `_builtin_NAME` here, or `builtin_NAME` in `prelude`. The method `NAME` of
a list, say, is that of `containers.List`, or `list_NAME` in `prelude`.
"""

from __future__ import annotations

import bisect
import builtins
import functools
import inspect
import itertools
import math
import operator
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from types import FunctionType
from typing import Any

import numpy as np

from hws.translator import comparing, containers, decimals, kinds, numbers, operators, prelude, text, times
from hws.translator.emitter import (
    NOTHING,
    Emitter,
    Function,
    Iteration,
    Label,
    Method,
    Step,
    Value,
    by_kind,
    call_first,
    iterator,
    lazy,
    tuple_value,
    with_keywords,
)
from hws.translator.kinds import BOOL, FLOAT, INT, MISSING, NONE, STR, Refusal, class_of

signature_of = inspect.signature
if sys.version_info >= (3, 14):  # An annotation may name what only a type checker imports.
    from annotationlib import Format

    signature_of = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)

_OF_ARRAYS = ("sum", "mean", "min", "max", "argmin", "argmax", "searchsorted")
#: NumPy's functions, with the families of the first argument that they compile for. The interpreter does the others.
_OF_NUMPY: dict[Any, tuple[str, ...]] = {
    **{getattr(np, name): ("array",) for name in _OF_ARRAYS},
    **dict.fromkeys((np.clip, np.round), kinds.NUMBERS),
}
_OTHERS: list[Any] = [itertools.pairwise, bisect.bisect_left, bisect.bisect_right, Counter, defaultdict]
_OTHERS += [prelude.flat, prelude.zero_of_sum, prelude.by_numpy, prelude.is_ordered, prelude.raise_as]
#: The interpreter does these. They take all of a generator at once, so a list can stand in for it.
_TAKING_ALL = (itertools.combinations, itertools.permutations, itertools.product, math.fsum, math.prod)
#: The names that other functions than Python's own go by, here or in `prelude`.
_NAMES: dict[Any, str] = {
    **{getattr(np, name): f"array_{name}" for name in _OF_ARRAYS},
    **{function: function.__name__ for function in _OTHERS},
    np.clip: "numpy_clip",
    np.round: "numpy_round",
}
#: Python's own code does these. Each changes nothing, and always gives this kind.
_BY_PYTHON: dict[Any, kinds.Kind] = dict.fromkeys((repr, ascii, hex, bin, oct), STR)
_BY_PYTHON[prelude.order_by_python] = kinds.BYTES
_METHODS_OF_NUMBERS = {("int", "bit_length"): INT, ("int", "bit_count"): INT, ("float", "is_integer"): BOOL}
_METHODS_OF_CONTAINERS = {
    "list": ("append", "pop", "clear"),
    "dict": ("get", "setdefault", "pop", "clear"),
    "set": ("add", "remove", "discard", "clear"),
}


def bind(implementation: Function, name: str, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    try:
        bound = signature_of(implementation).bind(*arguments, **keywords)
    except TypeError as error:
        raise Refusal(f"{name}() does not compile with these arguments ({error}); use its plain form") from None
    return implementation(*bound.args, **bound.kwargs) or NOTHING


class Calls(Emitter):
    def call_built_in(self, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value | None:
        """None for a function that is not known here."""
        name = getattr(function, "__name__", "")
        if not (name and getattr(type(function), "__hash__", None)):
            return None
        if function in (min, max) and len(arguments) > 1:
            if not keywords:
                return functools.reduce(functools.partial(self._extreme, function), arguments)
            arguments = [tuple_value(arguments)]
        first = arguments[0].alternatives if arguments else ()
        if function in _OF_NUMPY and all(it.family not in _OF_NUMPY[function] for it in first):
            return None
        known_as = f"builtin_{name}" if getattr(builtins, name, None) is function else _NAMES.get(function)
        if known_as and hasattr(self, f"_{known_as}"):
            return bind(getattr(self, f"_{known_as}"), name, arguments, keywords)
        if known_as and hasattr(prelude, known_as):
            return self.inline(getattr(prelude, known_as), arguments, keywords)
        if function in _BY_PYTHON and not keywords:
            return self._by_python(function, _BY_PYTHON[function], *arguments)
        if isinstance(function, type) and kinds.is_plain_tuple(function):
            (given := signature_of(function).bind(*arguments, **keywords)).apply_defaults()
            return tuple_value([it if isinstance(it, Value) else self.constant(it) for it in given.args], function)
        plain = (int, str) if function is Decimal else (int, float) if function in kinds.TIMES else ()
        if plain and all(type(it.constant) in plain for it in (*arguments, *keywords.values())):
            with suppress(ArithmeticError, TypeError, ValueError):  # The interpreter raises it, if the line is reached.
                named = {name: it.constant for name, it in keywords.items()}
                return self.constant(function(*(it.constant for it in arguments), **named))
        if function in _TAKING_ALL:
            arguments = [self._builtin_list(it) if it.kind.label == "iterator" else it for it in arguments]
            return self.interpret_call(call_first, [self.constant(function), *arguments], keywords, f"{name}()")
        is_numpy_type = isinstance(function, type) and issubclass(function, np.number | np.bool_)
        if isinstance(function, np.ufunc) or (is_numpy_type and len(arguments) == 1):
            if keywords:
                raise Refusal(f"{name}() compiles only with plain arguments; leave out `{next(iter(keywords))}`")
        elif keywords or getattr(math, name, None) is not function:
            return None
        return numbers.call(self, function, *arguments)

    @by_kind
    def _by_python(self, function: Function, result: kinds.Kind, *values: Value) -> Value:
        return self.call(function, values, result)

    def _raise_as(self, function: Value, *values: Value) -> Value:
        self.fail(function.constant, values)

    # Numbers and text.

    def _extreme(self, function: Function, best: Value, other: Value) -> Value:
        wins = comparing.holds(self, operator.lt if function is min else operator.gt, other, best)
        if best.kind is other.kind and best.family in kinds.NUMBERS:
            return Value(best.kind, list(map(wins.pick, other.words, best.words)))
        return self.choose(wins, lambda: other, lambda: best)

    def _builtin_abs(self, value: Value, /) -> Value:
        return operators.unary(self, abs, value)

    def _builtin_bool(self, value: Value = NOTHING, /) -> Value:
        return self.boolean(comparing.truth(self, value))

    def _builtin_int(self, value: Value | None = None, /, base: Value | None = None) -> Value:
        value = value or self.constant(0)
        return self._by_python(int, INT, value, base) if base else self._to_number(int, value)

    def _builtin_float(self, value: Value | None = None, /) -> Value:
        return self._to_number(float, value) if value else self.constant(0.0)

    @by_kind
    def _to_number(self, cls: type, value: Value) -> Value:
        if value.kind is STR and value.constant in ("inf", "-inf", "nan") and cls is float:
            return numbers.folded(self, float(value.constant))
        if value.family in kinds.TEXTS:
            return text.parse(self, cls, value)
        if value.kind is kinds.DECIMAL and cls is float:
            return decimals.to_float(self, value)
        if value.family not in kinds.NUMBERS:
            return self.interpret(cls, [value], f"{cls.__name__}()", FLOAT if cls is float else None)
        if cls is int:
            return numbers.to_int(self, int, value)
        return value if value.kind is FLOAT else self.number(FLOAT, numbers.as_float(self.code, value))

    @by_kind
    def _builtin_round(self, number: Value, ndigits: Value = NOTHING) -> Value:
        if number.family not in kinds.NUMBERS:
            return self.interpret(round, [number, ndigits], "round()")
        if ndigits.kind is NONE:
            return numbers.to_int(self, round, number)
        if number.kind is kinds.FLOAT64 and ndigits.constant in range(1, 16):
            # NumPy scales, rounds to a whole number, and scales back.
            code, scale = self.code, self.constant(10.0**ndigits.constant).word
            whole = code.call_c("llvm.rint.f64", code.floating("fmul", number.word, scale))
            rounded = self.number(number.kind, code.floating("fdiv", whole, scale))
            return self.usually(numbers.is_finite(whole), rounded, round, [number, ndigits])
        return self.call(round, [number, ndigits], INT if number.family in ("bool", "int") else number.kind)

    def _builtin_pow(self, base: Value, exp: Value, mod: Value | None = None) -> Value:
        return self._by_python(pow, INT, base, exp, mod) if mod else operators.binary(self, operator.pow, base, exp)

    @by_kind
    def _builtin_ord(self, value: Value, /) -> Value:
        is_text = value.family in kinds.TEXTS
        return text.code_point(self, value) if is_text else self.interpret(ord, [value], "ord()", INT)

    @by_kind
    def _builtin_chr(self, number: Value, /) -> Value:
        code, point = self.code, numbers.as_index(self, number, chr)
        found = Value(STR, [code.data(bytes(range(128))) + point, code.word(1), code.word(1)])
        return self.usually(point.below(128), found, chr, [self.integer(point)])

    @by_kind
    def _builtin_str(self, value: Value, /) -> Value:
        if value.kind is INT or (value.family == "numpy" and value.kind.detail.kind == "i"):
            return text.of_integer(self, value.word)
        if value.kind is NONE:
            return self.constant("None")
        return value if value.kind is STR else self.call(str, [value], STR)

    @by_kind
    def _builtin_format(self, value: Value, specification: Value | None = None, /) -> Value:
        dtype = value.kind.detail if value.family == "numpy" else None
        if not specification and (value.family in ("str", "int", "float", "none") or getattr(dtype, "kind", "") == "i"):
            return self._builtin_str(value)
        is_as_pythons = str(dtype) in ("float64", "int64") and specification and specification.constant
        shown = numbers.to_plain(self, value) if is_as_pythons else value
        return self.call(format, [shown, specification or self.constant("")], STR)

    def _builtin_print(self, *values: Value, **keywords: Value) -> Value:
        return self.ask(*with_keywords(print, list(values), keywords))

    # Classes.

    @by_kind
    def _builtin_type(self, value: Value, /) -> Value:
        cls = class_of(value.kind)
        # In one column, the times that have nanoseconds are of a subclass.
        may_vary = value.kind is kinds.ANY or (issubclass(cls, date | time | timedelta) and not value.kind.is_inline)
        return self.leave_to_interpreter(type, [value]) if may_vary else self.constant(cls)

    @by_kind
    def _builtin_isinstance(self, value: Value, classes: Value, /) -> Value:
        if (known := classes.fixed()) is MISSING:
            raise Refusal("isinstance() needs classes that are the same for all records")
        if value.kind is kinds.ANY:
            return self.call(isinstance, [value, self.constant(known)], BOOL)
        is_view = value.family == "lazy" or value.kind.detail is kinds.View
        return self.boolean(not (is_view and known is dict) and issubclass(class_of(value.kind), known))

    # Loops and containers.

    def _is_ordered(self, value: Value) -> Value:
        return self.boolean(comparing.is_ordered(self, value))

    def _builtin_len(self, value: Value, /) -> Value:
        return self.integer(operators.length(self, value))

    def _builtin_range(self, first: Value, stop: Value | None = None, step: Value | None = None, /) -> Value:
        start, end = (numbers.as_index(self, it) for it in ((first, stop) if stop else (self.constant(0), first)))
        code, stride = self.code, numbers.as_index(self, step or self.constant(1))
        self.check(stride.ne(0), lambda: range(0, 0, 0))

        def advance(counter: Any, done: Label) -> Value:
            number = counter.get()
            self.require((stride > 0).pick(number < end, number > end), done)
            following, fits = (number + 1, code.word(1)) if stride.known == 1 else code.checked("add", number, stride)
            counter.set(fits.pick(following, end))
            return self.integer(number)

        def contains(sought: Value) -> Value | None:
            if sought.kind is not INT or stride.known != 1:
                return None
            return self.boolean((start <= sought.word) & (sought.word < end))

        return lazy(Iteration(lambda: functools.partial(advance, code.cell(start)), contains))

    def _builtin_enumerate(self, iterable: Value, start: Value | None = None) -> Value:
        first = self.integer(numbers.as_index(self, start)) if start else None
        step, count = operators.steps(self, iterable), self.counting(self.code.word(kinds.LARGEST))

        def advance(done: Label) -> Value:
            item, number = step(done), count(done)
            return tuple_value([operators.binary(self, operator.add, first, number) if first else number, item])

        return iterator(advance)

    def _builtin_zip(self, *iterables: Value, strict: Value | None = None) -> Value:
        if not iterables:
            return iterator(self.counting(self.code.word(0)))
        is_strict = strict is not None and strict.constant is not False
        if is_strict and "lazy" in [value.family for value in iterables]:
            raise Refusal("zip(strict=True) compiles only for what has a length; put the others in list()")
        sizes = [operators.length(self, value) for value in iterables if is_strict]

        def advance(steps: list[Step], done: Label) -> Value:
            with self.block() as found:
                with self.block() as ended:
                    self.leave(found, tuple_value([step(ended) for step in steps]))
                for size in sizes[1:]:
                    self.check(size.eq(sizes[0]), lambda *given: list(zip(*given, strict=True)), iterables)
                self.leave(done)
            return found.value

        return iterator(functools.partial(advance, [operators.steps(self, it) for it in iterables]))

    def _builtin_reversed(self, items: Value, /) -> Value:
        if items.family in kinds.HELD:
            return self.leave_to_interpreter(reversed, [items])
        if any(it.family in ("row", "lazy", "dict", *kinds.HELD) for it in items.alternatives):
            items = self._builtin_list(items)
        count = self.counting(size := operators.length(self, items))

        def step(done: Label) -> Value:
            position = size - count(done).word - 1
            if items.kind.has("list"):  # It may have shrunk.
                self.require(position < operators.length(self, items), done)
            return operators.get_item(self, items, self.integer(position))

        return iterator(step)

    def _builtin_list(self, items: Value | None = None, /) -> Value:
        return operators.collect(self, operators.steps(self, items)) if items else containers.new(self, list)

    @by_kind
    def _builtin_tuple(self, items: Value | None = None, /) -> Value:
        if items and items.family in (*kinds.HELD, "list") and kinds.can_pass(items.kind):
            return self.leave_to_interpreter(tuple, [items])
        if items and items.family not in ("tuple", "void"):
            raise Refusal("the length of a tuple must be known when it is compiled; write its items out, as in (a, b)")
        return tuple_value(operators.items_of(self, items) if items else [])

    @by_kind
    def _builtin_dict(self, row: Value | None = None, /, **fields: Value) -> Value:
        if row is None:
            return self.row(fields) if fields else containers.new(self, dict)
        if row.family in kinds.HELD:
            return self.interpret_call(dict, [row], fields, "dict()")
        if row.family == "dict":
            return self.inline(prelude.copy_table, [row], fields)
        if row.family != "row":
            raise Refusal(f"dict() copies a dict, and not {row.kind}; write a comprehension")
        return self.row(row.fields | fields)

    def _Counter(self, items: Value | None = None, /) -> Value:
        counts = containers.new(self, Counter)
        if items:
            self.inline(prelude.counter_update, [counts, items], {})
        return counts

    def _defaultdict(self, factory: Value, /) -> Value:
        if kinds.describe_factory(factory.fixed()) is None:
            raise Refusal("a defaultdict that is made here takes int, float, Decimal, str, list, set or dict")
        return containers.new(self, defaultdict, factory=factory.fixed())

    # NumPy.

    @by_kind
    def _numpy_clip(self, value: Value, low: Value, high: Value, /) -> Value:
        # NumPy first makes an array of a plain number, which then decides the type.
        value = numbers.call(self, np.positive, value) if value.kind in (INT, FLOAT) else value
        value = value if low.kind is NONE else numbers.call(self, np.maximum, value, low)
        return value if high.kind is NONE else numbers.call(self, np.minimum, value, high)

    @by_kind
    def _numpy_round(self, value: Value, /, decimals: Value | None = None) -> Value:
        decimals = decimals or self.constant(0)
        if not kinds.is_float(value.kind):
            return self.interpret(np.round, [value, decimals], "round()")
        value = self.number(kinds.FLOAT64, value.word) if value.kind is FLOAT else value
        return numbers.call(self, np.rint, value) if decimals.constant == 0 else self._builtin_round(value, decimals)

    @by_kind
    def _flat(self, value: Value) -> Value:
        if value.kind is NONE:
            self.fail(len, [value])
        if value.family != "array" or value.kind.detail[1] != 1:
            raise Refusal(f"this compiles for an array of one dimension, and not for this {value.kind}; write a loop")
        return value

    @by_kind
    def _zero_of_sum(self, array: Value) -> Value:
        return self.constant(np.zeros(1, array.kind.detail[0]).sum())

    @by_kind
    def _by_numpy(self, function: Value, array: Value) -> Value:
        return self.ask(function.constant, [array], kinds.kind_of_scalar(function.constant(kinds.sample(array.kind))))

    # Methods.

    def call_method(self, owner: Value, name: str, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        """`owner` is of one kind."""
        family = owner.family
        if name in _METHODS_OF_CONTAINERS.get(family, ()):
            return bind(getattr(containers.wrap(self, owner), name), name, arguments, keywords)
        is_counter = family == "dict" and owner.kind.contents.cls is Counter
        if isinstance(written := getattr(prelude, f"{'counter' if is_counter else family}_{name}", None), FunctionType):
            return self.inline(written, [owner, *arguments], keywords)
        match family, name, arguments or list(keywords.values()):
            case "list", "extend", [items]:
                operators.extend(self, owner, items)
                return NOTHING
            case "dict", "keys" | "values" | "items", []:
                table = containers.Table(self, owner)
                contains = table.contains if name == "keys" else lambda _: None
                return lazy(Iteration(functools.partial(table.steps, name), contains))
            case "row", "keys" | "values" | "items", []:
                keys = operators.items_of(self, owner)
                pairs = [tuple_value(pair) for pair in zip(keys, owner.items, strict=True)]
                return tuple_value({"keys": keys, "values": owner.items, "items": pairs}[name], kinds.View)
            case "row", "get", [key, *default]:
                return operators.field(self, owner, key, lambda: default[0] if default else NOTHING)
            case "row", "copy", []:
                return self.row(owner.fields)
            case "row", _, _ if hasattr(dict, name):
                raise Refusal(operators.CHANGED_ROW)
            case "str" | "bytes", "split", _:
                return self._builtin_list(bind(self.pieces, name, [owner, *arguments], keywords))
            case "str" | "bytes", "rsplit", _ if (arguments or [keywords.get("sep", NOTHING)])[0].kind is owner.kind:
                return self.inline(prelude.rsplit, [owner, *arguments], keywords)
            case "str" | "bytes", _, _ if not keywords and hasattr(class_of(owner.kind), name):
                return text.call_method(self, name, owner, *arguments)
            case "numpy", "item", []:
                return numbers.to_plain(self, owner)
            case _, _, [] if (family, name) in _METHODS_OF_NUMBERS:
                return self.call(getattr(class_of(owner.kind), name), [owner], _METHODS_OF_NUMBERS[family, name])
            case "object", _, [] if found := times.call_method(self, owner, name):
                return found
        if family in kinds.HELD or (family in (*kinds.NUMBERS, *kinds.TEXTS) and hasattr(class_of(owner.kind), name)):
            return self.interpret_call(Method(name), [owner, *arguments], keywords, f"{name}()")
        return self.unsupported(operator.attrgetter(name), [owner], f"the method {name}()")

    def pieces(self, whole: Value, /, sep: Value = NOTHING, maxsplit: Value | None = None) -> Value:
        """What `split` gives, one at a time."""
        most = numbers.as_index(self, maxsplit or self.constant(-1))
        if sep.family == "union":
            return self.each([sep], lambda it: self._builtin_list(self.pieces(whole, it, maxsplit)))
        return iterator(text.pieces(self, whole, sep, most))
