"""Arithmetic on single numbers, by Python's rules for Python's and by NumPy's for NumPy's."""

from __future__ import annotations

import ctypes
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hws.translator import kinds, routines
from hws.translator.emitter import Emitter, Function, Value, by_kind, word_by_kind
from hws.translator.ir import Code, Operand, Word, bits_of
from hws.translator.kinds import (
    BOOL,
    FLOAT,
    INT,
    LARGEST,
    SMALLEST,
    UNSIGNED,
    Kind,
    Refusal,
    is_float,
    is_unsigned_word,
)

_PLAIN = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_BITWISE = (operator.and_, operator.or_, operator.xor)
_UFUNCS = {
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.add: np.add,
    operator.mul: np.multiply,
}
_FLOAT_CONDITIONS = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}
_ONE, _INFINITY = bits_of(1.0), bits_of(math.inf)
#: Every integer up to this is a float.
_EXACT = 2**53
WRAPPING = (*_PLAIN, *_BITWISE, operator.lshift)


def is_big(value: Value) -> bool:
    """It is an int of more than 64 bits, which only Python can work on."""
    return value.family in ("static", "object") and (value.kind.detail is int or type(value.constant) is int)


def folded(emit: Emitter, number: Any) -> Value:
    """A result that is worked out at once. A NaN is no constant, since Python makes a new object each time."""
    return emit.constant(number) if number == number else emit.number(FLOAT, emit.code.word(bits_of(number)))


def fits_signed(integer: Value) -> Word:
    return integer.word >= 0 if is_unsigned_word(integer.kind) else integer.word.code.word(1)


def as_float(code: Code, value: Value) -> Word:
    if is_float(value.kind):
        return value.word
    return code.to_float(value.word, not is_unsigned_word(value.kind))


def is_finite(bits: Word) -> Word:
    return (bits & LARGEST) < _INFINITY


def is_exact(word: Word) -> Word:
    return (word + _EXACT).below(2 * _EXACT + 1)


def _result_kind(emit: Emitter, function: Function, values: list[Value]) -> Kind:
    """Asks the installed NumPy, whose rules differ between versions."""
    try:
        with np.errstate(all="ignore"):
            kind = kinds.kind_of_scalar(function(*(kinds.sample(value.kind) for value in values)))
    except TypeError:
        emit.fail(function, values)
    if kind is None:
        listed = " and ".join(str(value.kind) for value in values)
        raise Refusal(f"of {listed} it gives what is not a number of 64 bits, or float32; convert with float() first")
    return kind


# Operators.


def binary(emit: Emitter, function: Function, left: Value, right: Value) -> Value:
    if is_big(left) or is_big(right):
        stand_ins = [emit.constant(1) if is_big(value) else value for value in (left, right)]
        return emit.call(_bounded(function), [left, right], _result_kind(emit, function, stand_ins))
    if "numpy" in (left.family, right.family):
        return _of_numpy(emit, function, left, right)
    if FLOAT in (left.kind, right.kind):
        return _of_floats(emit, function, left, right)
    if UNSIGNED in (left.kind, right.kind):
        return _of_unsigned(emit, function, left, right)
    return _of_integers(emit, function, left, right)


def _bounded(function: Function) -> Function:
    """Python would take all memory to find a number that is sure to be too large."""

    def bounded(left: Any, right: Any) -> Any:
        is_growing = (function is operator.lshift and left) or (function is operator.pow and abs(left) > 1)
        return function(left, min(right, 128) if is_growing and type(left) is type(right) is int else right)

    return bounded


def _of_integers(emit: Emitter, function: Function, left: Value, right: Value) -> Value:
    code, a, b, values = emit.code, left.word, right.word, [left, right]
    if function in _BITWISE:
        return Value(BOOL if left.kind is right.kind is BOOL else INT, [function(a, b)])
    if function in _PLAIN:
        result, fits = code.checked(_PLAIN[function], a, b)
    elif function is operator.truediv:
        quotient = emit.number(FLOAT, code.floating("fdiv", code.to_float(a), code.to_float(b)))
        return emit.usually(b.ne(0) & is_exact(a) & is_exact(b), quotient, function, values)
    elif function in (operator.floordiv, operator.mod):
        is_usual = b.ne(0) & (b.ne(-1) if b.known is not None else b.ne(-1) | a.ne(SMALLEST))
        rare = functools.partial(emit.ask, function, values, INT)
        return emit.choose(is_usual, lambda: emit.integer(divide(function, a, b)), rare, is_likely=True)
    elif function is operator.lshift:
        result = a << (b & 63)
        fits = (b.below(64) & (result >> (b & 63)).eq(a)) | (a.eq(0) & (b >= 0))
    elif function is operator.rshift:
        result, fits = a >> b.below(64).pick(b, 63), b >= 0
    elif function is operator.pow:
        as_floats = functools.partial(_of_floats, emit, function, left, right)
        return emit.choose(b >= 0, lambda: _integer_power(emit, left, right), as_floats)
    else:
        emit.fail(function, values)
    emit.check(fits, _bounded(function), values)
    return emit.integer(result)


def _of_unsigned(emit: Emitter, function: Function, left: Value, right: Value) -> Value:
    code, a, b, values = emit.code, left.word, right.word, [left, right]
    if function is operator.and_:
        return masked(a & b, [value.constant for value in values])
    a_is_natural, b_is_natural = (code.word(1) if it.kind is UNSIGNED else it.word >= 0 for it in values)
    if function in _BITWISE:
        usual, is_usual = Value(UNSIGNED, [function(a, b)]), a_is_natural & b_is_natural
    elif function is operator.rshift and left.kind is UNSIGNED:
        usual, is_usual = Value(INT if b.known else UNSIGNED, [a.shift_unsigned(b & 63)]), b.below(64)
    elif function in (operator.floordiv, operator.mod):
        is_usual = a_is_natural & b_is_natural & b.ne(0)
        quotient = a.unsigned_quotient(is_usual.pick(b, 1))
        usual = Value(UNSIGNED, [quotient])
        if function is operator.mod:
            usual = Value(INT if right.kind is INT else UNSIGNED, [a - quotient * b])
    else:
        fits = fits_signed(left) & fits_signed(right)
        as_signed = functools.partial(_of_integers, emit, function, emit.integer(a), emit.integer(b))
        kind = FLOAT if function is operator.truediv else INT
        return emit.choose(fits, as_signed, lambda: emit.call(_bounded(function), values, kind))
    return emit.choose(is_usual, lambda: usual, lambda: emit.call(function, values, INT), is_likely=True)


def masked(word: Word, masks: list[Any]) -> Value:
    """The result of `&` with an int that is not negative."""
    return Value(INT if any(type(mask) is int and 0 <= mask <= LARGEST for mask in masks) else UNSIGNED, [word])


def divide(function: Function, a: Word, b: Word) -> Word:
    if b.known is not None and b.known > 0 and b.known.bit_count() == 1:
        return a & (b.known - 1) if function is operator.mod else a >> (b.known.bit_length() - 1)
    remainder = a.remainder(b)
    is_past = remainder.ne(0) & ((remainder ^ b) < 0)
    return is_past.pick(remainder + b, remainder) if function is operator.mod else a.quotient(b) - is_past


def _integer_power(emit: Emitter, base: Value, exponent: Value) -> Value:
    fits, result = emit.code.call(routines.power, base.word, exponent.word)
    emit.check(fits, _bounded(operator.pow), [base, exponent])
    return emit.integer(result)


def _of_floats(emit: Emitter, function: Function, left: Value, right: Value) -> Value:
    code, values = emit.code, [left, right]
    a, b = as_float(code, left), as_float(code, right)
    if function in _PLAIN:
        return emit.number(FLOAT, code.floating("f" + _PLAIN[function], a, b))
    if function is operator.pow:

        def checked(result: Word) -> Word:
            return emit.usually(is_finite(result) | code.is_nan(a), emit.number(FLOAT, result), function, values).word

        return emit.number(FLOAT, _power(emit, a, right, checked))
    if function not in (operator.truediv, operator.floordiv, operator.mod):
        emit.fail(function, values)
    emit.check(code.compare_floats("une", b, 0), function, values)
    if function is operator.truediv:
        return emit.number(FLOAT, code.floating("fdiv", a, b))
    return emit.number(FLOAT, _divide_floats(code, function, a, b))


def _power(emit: Emitter, base: Word, exponent: Value, checked: Callable[[Word], Word] = lambda it: it) -> Word:
    """C's `pow`, which is within 0.52 units of the last place, so a square differs from a product now and then."""
    code = emit.code

    def by_pow() -> Word:
        return checked(code.call_c("pow", base, as_float(code, exponent)))

    if exponent.constant != 2:
        return by_pow()
    product = code.floating("fmul", base, base)
    error = code.call_c("llvm.fma.f64", base, base, product ^ SMALLEST)
    # Unless the true square is nearly halfway between two floats, `pow` can only give the nearer one.
    is_clear = code.floating("fadd", product, code.floating("fmul", error, bits_of(1.05))).eq(product)
    is_moderate = (product - bits_of(1e-30)).below(bits_of(1e30) - bits_of(1e-30))
    return emit.pick(is_clear & is_moderate, lambda: product, by_pow, is_likely=True)


def _divide_floats(code: Code, function: Function, a: Word, b: Word) -> Word:
    """The remainder has the sign of the divisor, even if it is zero."""
    remainder = code.call_c("fmod", a, b)
    is_inexact = code.compare_floats("une", remainder, 0)
    is_past = is_inexact & (code.compare_floats("olt", b, 0) ^ code.compare_floats("olt", remainder, 0))
    if function is operator.mod:
        return is_inexact.pick(is_past.pick(code.floating("fadd", remainder, b), remainder), b & SMALLEST)
    near = code.floating("fdiv", code.floating("fsub", a, remainder), b)
    near = is_past.pick(code.floating("fsub", near, _ONE), near)
    whole = code.call_c("llvm.floor.f64", near)
    is_short = code.compare_floats("ogt", code.floating("fsub", near, whole), bits_of(0.5))
    whole = is_short.pick(code.floating("fadd", whole, _ONE), whole)
    return code.compare_floats("une", near, 0).pick(whole, code.floating("fdiv", a, b) & SMALLEST)


def _of_numpy(emit: Emitter, function: Function, left: Value, right: Value) -> Value:
    code, values = emit.code, [left, right]
    kind = _result_kind(emit, function, values)
    if kind.family != "numpy" or emit.knowledge.is_numpy_strict:
        return emit.ask(function, values, kind)
    dtype: np.dtype = kind.detail
    (a, a_fits), (b, b_fits) = (convert(code, value, dtype) for value in values)
    fits = a_fits & b_fits
    if dtype.kind == "f" and function in (*_PLAIN, operator.truediv):
        result = _narrow(code, code.floating("f" + _PLAIN.get(function, "div"), a, b), dtype)
    elif dtype.kind == "f" and function is operator.pow:
        result = _power(emit, a, right) if dtype.itemsize == 8 else code.call_c("powf", a, b)
    elif function in _BITWISE or (function in _PLAIN and dtype.kind != "b"):
        result = _narrow(code, function(a, b), dtype)
    elif function is operator.pow:
        is_small, result = code.call(routines.power, a, b & 63)
        result, fits = _narrow(code, result, dtype), fits & is_small & b.below(64)
    elif function in (operator.lshift, operator.rshift):
        shift = function if dtype.kind == "i" or function is operator.lshift else Word.shift_unsigned
        result, fits = _narrow(code, shift(a, b & 63), dtype), fits & b.below(8 * dtype.itemsize)
    elif dtype.kind == "i":
        result, fits = divide(function, a, (b > 0).pick(b, 1)), fits & (b > 0)
    else:
        result = _run_loop(emit, _UFUNCS[function], [a, b], [dtype] * 3)
    return emit.usually(fits, emit.number(kind, result), function, values)


def _narrow(code: Code, word: Word, dtype: np.dtype) -> Word:
    if dtype.itemsize == 8 or dtype.kind == "b":
        return word
    if dtype.kind == "f":
        return code.untyped("f", code.typed("f", word))
    spare = 64 - 8 * dtype.itemsize
    return (word << spare) >> spare if dtype.kind == "i" else word & (2 ** (64 - spare) - 1)


def convert(code: Code, value: Value, dtype: np.dtype) -> tuple[Word, Word]:
    """The number as this type, and whether it is within the type's range. If it is not, NumPy must decide."""
    fits = code.word(1)
    if value.kind is kinds.NUMPY[dtype] or (value.kind is UNSIGNED and dtype == np.uint64):
        return value.word, fits
    if dtype.kind == "b":
        return truth(code, value), fits
    if dtype.kind == "f":
        if dtype.itemsize == 4 and not is_float(value.kind):
            fits = is_exact(value.word) & fits_signed(value)  # Or it is rounded twice.
        return _narrow(code, as_float(code, value), dtype), fits
    word = value.word
    if is_float(value.kind):
        word, fits = _truncate(code, word)
    if is_unsigned_word(value.kind) or dtype == np.uint64:
        fits &= word >= 0
    return word, fits & _narrow(code, word, dtype).eq(word) if dtype.itemsize < 8 else fits


def _truncate(code: Code, bits: Word) -> tuple[Word, Word]:
    return code.to_integer(bits), (bits & LARGEST) < bits_of(2.0**63)


def unary(emit: Emitter, function: Function, value: Value) -> Value:
    """`-`, `+`, `~` and `abs`."""
    if value.kind is UNSIGNED:
        return value if function in (abs, operator.pos) else emit.call(function, [value], INT)
    code, word, kind = emit.code, value.word, _result_kind(emit, function, [value])
    if function is operator.pos or (function is abs and kind.family == "numpy" and kind.detail.kind in "ub"):
        return value if kind is FLOAT else emit.number(kind, word)
    if is_float(kind):
        return emit.number(kind, word & LARGEST if function is abs else word ^ SMALLEST)
    if function is operator.invert:
        result = word ^ (1 if kind.family == "numpy" and kind.detail.kind == "b" else -1)
    else:
        result = (word < 0).pick(word * -1, word) if function is abs else word * -1
        if kind is INT:
            emit.check(word.ne(SMALLEST), function, [value])
    return Value(kind, [result if kind is INT else _narrow(code, result, kind.detail)])


def truth(code: Code, value: Value) -> Word:
    return code.compare_floats("une", value.word, 0) if is_float(value.kind) else value.word.ne(0)


def compare(emit: Emitter, function: Function, left: Value, right: Value) -> Value:
    code, name, values = emit.code, function.__name__, [left, right]
    has_numpy = "numpy" in (left.family, right.family)
    kind = kinds.NUMPY[np.dtype(bool)] if has_numpy else BOOL
    if is_big(left) or is_big(right):
        return emit.call(function, values, kind)
    if not is_float(left.kind) and not is_float(right.kind):
        on_words = getattr(Word, name if name in ("eq", "ne") else f"__{name}__")
        a, b = left.word, right.word
        if not any(is_unsigned_word(value.kind) for value in values):
            return Value(kind, [on_words(a, b)])
        # Each is a sign, and then 64 bits without one.
        a_sign, b_sign = (code.word(0) if is_unsigned_word(it.kind) else it.word >> 63 for it in values)
        return Value(kind, [a_sign.eq(b_sign).pick(on_words(a ^ SMALLEST, b ^ SMALLEST), on_words(a_sign, b_sign))])
    dtype = _result_kind(emit, operator.add, values).detail if has_numpy else np.dtype(float)
    (a, a_fits), (b, b_fits) = (convert(code, value, dtype) for value in values)
    result, is_sure = Value(kind, [code.compare_floats(_FLOAT_CONDITIONS[name], a, b)]), a_fits & b_fits
    for value in values:
        if value.kind is INT and not has_numpy and (value.word.known is None or abs(value.word.known) > _EXACT):
            is_sure = is_exact(value.word) | a.ne(b)  # Python compares the integer itself, and not its float.
        elif value.kind is UNSIGNED and not has_numpy:
            is_sure = a.ne(b)
    return emit.usually(is_sure, result, function, values)


# Functions.


def to_int(emit: Emitter, function: Function, value: Value) -> Value:
    """`int`, `round`, or `floor`, `ceil` or `trunc` of `math`."""
    if value.kind is UNSIGNED or (is_unsigned_word(value.kind) and function is int):
        return Value(UNSIGNED, value.words)
    word, fits = value.word, fits_signed(value)
    if _result_kind(emit, function, [value]) is not INT:
        raise Refusal(f"this version of NumPy does not give an int here; convert the {value.kind} with float() first")
    if is_float(value.kind):
        rounding = {round: "rint", math.floor: "floor", math.ceil: "ceil"}.get(function)
        word, fits = _truncate(emit.code, emit.code.call_c(f"llvm.{rounding}.f64", word) if rounding else word)
    elif value.family == "numpy" and function in (math.floor, math.ceil):
        fits &= is_exact(word)  # These go by way of a float.
    return emit.usually(fits, Value(INT, [word]), function, [value])


#: The functions of `math` that give just what C's of the same name give, if that is finite.
_OF_C = {
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh"), 1),
    **dict.fromkeys(("atanh", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "erf", "erfc"), 1),
    **dict.fromkeys(("sqrt", "fabs"), 1),
    **dict.fromkeys(("atan2", "pow", "fmod", "copysign"), 2),
}


@by_kind
def call(emit: Emitter, function: Any, *values: Value) -> Value:
    """A function of `math`, a ufunc, or a type of NumPy's numbers."""
    if all(value.family in kinds.NUMBERS for value in values):
        write: Any = _to_numpy if isinstance(function, type) else _ufunc if isinstance(function, np.ufunc) else _math
        return write(emit, function, *values)
    if isinstance(function, type) and values[0].family in ("none", *kinds.TEXTS):
        return emit.ask(function, values, kinds.NUMPY[np.dtype(function)])
    return emit.interpret(function, values, f"{function.__name__}()")


def _to_numpy(emit: Emitter, cls: type, value: Value) -> Value:
    if np.dtype(cls) not in kinds.NUMPY:
        raise Refusal(f"{cls.__name__} does not compile; use float32 or float64")
    word, fits = convert(emit.code, value, dtype := np.dtype(cls))
    if value.family == "numpy" and kinds.is_integer(value.kind) and dtype.kind in "iu":
        word, fits = _narrow(emit.code, word, dtype), emit.code.word(1)
    return emit.usually(fits, emit.number(kinds.NUMPY[dtype], word), cls, [value])


def _math(emit: Emitter, function: Function, *values: Value) -> Value:
    code, name = emit.code, function.__name__
    if function in (math.floor, math.ceil, math.trunc) and len(values) == 1:
        return to_int(emit, function, *values)
    floats = [as_float(code, value) for value in values]
    if name in ("isnan", "isinf", "isfinite") and len(values) == 1:
        return emit.boolean(_classify(code, name, floats[0]))
    if name in ("radians", "degrees") and len(values) == 1:
        return emit.number(FLOAT, code.floating("fmul", floats[0], bits_of(function(1.0))))
    if _OF_C.get(name) == len(values):
        result = code.call_c(f"llvm.{name}.f64" if name in ("sqrt", "fabs", "copysign") else name, *floats)
        is_usual = is_finite(result) | (code.is_nan(floats[0]) if len(values) == 1 else 0)
        return emit.usually(is_usual, emit.number(FLOAT, result), function, values)
    if name in ("modf", "frexp"):
        return emit.leave_to_interpreter(function, values)
    values = tuple(to_plain(emit, it) if it.family == "numpy" else it for it in values)
    results = {"isclose": BOOL, **dict.fromkeys(("gcd", "lcm", "isqrt", "comb", "perm", "factorial"), INT)}
    return emit.call(function, values, results.get(name, FLOAT))


def _classify(code: Code, name: str, bits: Word) -> Word:
    if name == "isnan":
        return code.is_nan(bits)
    return is_finite(bits) if name == "isfinite" else (bits & LARGEST).eq(_INFINITY)


def to_plain(emit: Emitter, value: Value) -> Value:
    """As `item()`."""
    return emit.number(UNSIGNED if is_unsigned_word(value.kind) else kinds.plain_kind(value.kind.detail), value.word)


def _ufunc(emit: Emitter, ufunc: np.ufunc, *values: Value) -> Value:
    code = emit.code
    if ufunc.nout != 1 or ufunc.nin != len(values):
        raise Refusal("only a ufunc with one result compiles, and without `out`; assign its result instead")
    kind = _result_kind(emit, ufunc, list(values))
    if emit.knowledge.is_numpy_strict:
        return emit.ask(ufunc, values, kind)
    is_weak = np.result_type(np.float32(1), 1.0) == np.float32 and any(it.family == "numpy" for it in values)
    samples = [kinds.sample(value.kind) for value in values]
    given = [type(it) if is_weak and type(it) in (int, float) else np.asarray(it).dtype for it in samples]
    dtypes = ufunc.resolve_dtypes((*given, None))
    words, fits = zip(*(convert(code, value, dtype) for value, dtype in zip(values, dtypes, strict=False)), strict=True)
    if ufunc is np.sqrt:
        result = _narrow(code, code.call_c("llvm.sqrt.f64", words[0]), dtypes[0])
    elif ufunc in (np.isnan, np.isinf, np.isfinite):
        result = _classify(code, ufunc.__name__, as_float(code, values[0]))
    else:
        result = _run_loop(emit, ufunc, list(words), list(dtypes))
    return emit.usually(functools.reduce(operator.and_, fits), emit.number(kind, result), ufunc, values)


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, in NumPy's C API."""

    _fields_ = (
        ("head", ctypes.c_byte * object.__basicsize__),
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
        ("ntypes", ctypes.c_int),
    )


def _run_loop(emit: Emitter, ufunc: np.ufunc, words: list[Word], dtypes: list[np.dtype]) -> Word:
    """Runs NumPy's own inner loop on one item, since its functions round otherwise than C's on some processors."""
    code, fields = emit.code, _Ufunc.from_address(id(ufunc))
    signature = "".join(dtype.char for dtype in dtypes[:-1]) + "->" + dtypes[-1].char
    number = ufunc.types.index(signature) if signature in ufunc.types else None
    values = [emit.number(kinds.NUMPY[dtype], word) for word, dtype in zip(words, dtypes, strict=False)]
    has_known_fields = all(getattr(fields, name) == getattr(ufunc, name) for name in ("nin", "nout", "nargs", "ntypes"))
    if number is None or not has_known_fields or not fields.functions or not fields.functions[number]:
        return emit.ask(ufunc, values, kinds.NUMPY[dtypes[-1]]).word
    # Apart, so that NumPy sees no overlap, and takes the same way as for arrays.
    items = code.buffer([], 32 * len(dtypes))
    addresses = [items + 256 * position for position in range(len(dtypes))]
    for address, word, dtype in zip(addresses, words, dtypes, strict=False):
        store_item(code, address, word, dtype)
    data = emit.address((fields.data[number] if fields.data else None) or 0)
    steps = code.buffer([dtype.itemsize for dtype in dtypes])
    loop = emit.address(fields.functions[number])
    code.call_address(loop, "wwwww", code.buffer(addresses), code.buffer([1]), steps, data)
    if ufunc is np.power:  # Its loop for integers raises at a negative exponent.
        emit.check(code.call(routines.succeeded), ufunc, values)
    return load_item(emit, addresses[-1], dtypes[-1]).word


def load_item(emit: Emitter, address: Word, dtype: np.dtype) -> Value:
    code = emit.code
    word = code.load(address, 8 * dtype.itemsize, dtype.kind == "i")
    if dtype == np.float32:
        word = code.untyped("f", code.compute(f"bitcast i32 {code.typed('i', word)} to float"))
    return emit.number(kinds.NUMPY[dtype], word.ne(0) if dtype.kind == "b" else word)


def store_item(code: Code, address: Word, word: Word, dtype: np.dtype) -> None:
    if dtype == np.float32:
        word = code.untyped("i", code.compute(f"bitcast float {code.typed('f', word)} to i32"))
    code.store(address, word, 8 * dtype.itemsize)


# Indexes.


@word_by_kind
def as_index(emit: Emitter, value: Value, function: Function = operator.index, *others: Value) -> Word:
    """The word of what must be an integer. For anything else, `function(*others, value)` raises."""
    if value.family in kinds.HELD:
        return emit.call(operator.index, [value], INT).word
    if not kinds.is_integer(value.kind):
        emit.unsupported(function, [*others, value], "an index")
    emit.check(fits_signed(value), operator.index, [value])
    return value.word


def slice_words(emit: Emitter, length: Word, bounds: Value) -> tuple[Word, Word, Word]:
    """The first index, the count and the step of a slice."""
    step = _bound(emit, bounds.items[2], 1)
    emit.check(step.ne(0), lambda: [][::0])
    start = _bound(emit, bounds.items[0], (step < 0).pick(LARGEST, 0))
    stop = _bound(emit, bounds.items[1], (step < 0).pick(SMALLEST, LARGEST))
    first, count = emit.code.call(routines.clamp_slice, length, start, stop, step)
    return first, count, step


@word_by_kind
def _bound(emit: Emitter, bound: Value, default: Operand) -> Operand:
    if bound.kind is kinds.ANY:
        values = [bound, emit.integer(default)]
        return emit.call(lambda it, usual: usual if it is None else operator.index(it), values, INT).word
    return default if bound.kind is kinds.NONE else as_index(emit, bound, lambda it: [][it:])


def position_in(emit: Emitter, length: Operand, index: Word, failing: Any, values: Sequence[Value] = ()) -> Word:
    """Where an index points, which may count from the end. `failing` and `values` are as for `check`."""
    position = (index < 0).pick(index + length, index)
    emit.check(position.below(length), failing, values)
    return position
