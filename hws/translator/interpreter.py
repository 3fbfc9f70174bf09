"""The way out: the interpreter does one call or operation, through its C API, and the loop around it stays compiled.

The result is of the kind `ANY`, a reference to whatever Python object it is, and each use of that is another such call.
That is right but slow. So when a call gives a plain value, such as a float, the runner is told. It soon compiles again,
and that call then gives `ANY` or a float, which the code goes on with at full speed.

The interpreter gets copies of lists and records, so a call that changes one, or keeps one that is still in use, is
refused when it happens.
"""

from __future__ import annotations

import datetime
import decimal
import enum
import functools
import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from hws.translator import kinds, memory, routines
from hws.translator.emitter import UNKNOWN, Emitter, Value, assemble, tuple_value
from hws.translator.ir import Operand, Word
from hws.translator.kinds import ANY, BOOL, BYTES, INT, NONE, STR, Kind, Refusal
from hws.values import IMMUTABLE, snapshot

Function = Callable[..., Any]

NEVER_CHANGED = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, enum.Enum, int)
_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
#: Where an object of Python's has the address of its class.
_CLASS_OFFSET = object.__basicsize__ - 8


def call_first(function: Function, /, *arguments: Any, **keywords: Any) -> Any:
    """Where it can, compiled code does what this and `Method` do by itself, which spares a frame of Python's."""
    return function(*arguments, **keywords)


class Method:
    """Calls the method of this name of its first argument."""

    def __init__(self, name: str) -> None:
        self.__name__ = sys.intern(name)

    def __call__(self, owner: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return getattr(owner, self.__name__)(*arguments, **keywords)


def can_pass(kind: Kind, *, is_item: bool = False) -> bool:
    if kind.family in ("list", "row"):
        items = kind.items if kind.family == "row" else filter(None, [kind.contents.items.kind])
        return not is_item and all(can_pass(item, is_item=True) for item in items)
    if kind.family in ("tuple", "union"):
        is_inner = is_item or kind.family == "tuple"
        return kind.detail is not kinds.View and all(can_pass(item, is_item=is_inner) for item in kind.items)
    return kind.family in ("none", "static", "object", *kinds.NUMBERS, *kinds.TEXTS)


class Interpreting(Emitter):
    def call(self, function: Function, values: Sequence[Value], result: Kind) -> Value:
        """Calls a function that changes nothing, and whose result is of a known kind: in about 100 ns if it can."""
        if function is operator.is_ and all(it.kind is ANY or it.family in ("none", "static") for it in values):
            first, second = (_box(self, value) for value in values)
            for pointer in (first, second):
                self.code.call_c("Py_DecRef", pointer)
            return self.boolean(first.eq(second))
        if result not in kinds.PLAIN.values() or not all(can_pass(value.kind) for value in values):
            return self.ask(function, values, result)
        for value in values if function is not operator.is_ else ():
            self.show(value.kind)
        # What else it gives, such as the complex root of a negative number, is refused by `ask`.
        answer = _call_for(self, function, values, [result])
        return self.each([answer], lambda it: self.ask(lambda same: same, [it], result) if it.kind is kinds.ANY else it)

    def interpret(self, function: Function, values: Sequence[Value], what: str, result: Kind | None = None) -> Value:
        """An operation that does not compile. The interpreter does it for what is only held here, and for numbers."""
        is_held = any(value.family in kinds.HELD for value in values)
        if not is_held and any(value.family in kinds.NUMBERS for value in values):
            self.fail_if_python_would(function, values)
            is_held = True
        if is_held and kinds.UNKNOWN in kinds.kinds_within(value.kind for value in values):
            return assemble(result, [self.undecided()] * result.width) if result else UNKNOWN
        if not is_held or not all(can_pass(value.kind) for value in values):
            self.unsupported(function, values, what)
        return self.leave_to_interpreter(function, values, result)

    def leave_to_interpreter(
        self,
        function: Function,
        values: Sequence[Value],
        result: Kind | None = None,
        guess: Sequence[Kind] = (),
    ) -> Value:
        """It must be able to pass all the values."""
        self._note_given(values)
        guess = [BOOL] if function in _COMPARISONS else guess  # Each result that is learnt costs a compilation.
        function = _guarded(self, function, values)
        return self.call(function, values, result) if result else _call_and_learn(self, function, values, guess)

    def _note_given(self, values: Sequence[Value]) -> None:
        self.given += [(kind, self.trace()) for kind in (NONE, *(value.kind for value in values))]
        self.knowledge.give_away(None)
        for kind in kinds.kinds_within(value.kind for value in values):
            if kind.family == "row":
                self.stored.append(kind)
            if kind.family == "static":
                self.knowledge.give_away(getattr(kind.detail, "__self__", kind.detail))

    def hand_over(self, row: Value) -> Value:
        """A record that nothing else holds, as a dict of Python's."""
        self._note_given([row])
        return _call_for(self, lambda same: same, [row], [])

    def copy_held(self, value: Value) -> Value:
        """The same value, with copies of the objects that the interpreter could change before it is sent."""

        def one(value: Value) -> Value:
            if value.family in kinds.HELD:
                is_fixed = issubclass(kinds.class_of(value.kind), NEVER_CHANGED)
                return value if is_fixed else _call_for(self, _copy, [value], [])
            items = list(map(self.copy_held, value.items))
            if value.family == "row":
                return self.row(dict(zip(value.kind.detail, items, strict=True)))
            return tuple_value(items, value.kind.detail) if value.family == "tuple" else value

        return self.each([value], one) if value.kind.has(*kinds.HELD) else value


def _copy(value: Any) -> Any:
    if type(value) is dict and IMMUTABLE.issuperset(map(type, value.values())):
        return value.copy()
    with suppress(Exception):  # An encoder may be meant to convert it.
        return value if isinstance(value, NEVER_CHANGED) else snapshot(value)
    return value


def _call_for(
    emit: Emitter, function: Function, values: Sequence[Value], expected: list[Kind], *, learns: bool = False
) -> Value:
    """Its result is of one of the expected kinds, or else `ANY`. If it `learns`, the next code expects more."""
    code, context = emit.code, emit.context
    answer = _call(emit, function, [_box(emit, value) for value in values])

    def held(pointer: Word) -> Value:
        return assemble(ANY, [code.call(routines.hold, context + 8 * memory.RESULTS, pointer)])

    emit.choose(answer.ne(0), lambda: None, lambda: emit.fail(_raise, [held(code.call(routines.take_error))]), True)
    cls, end = code.load(answer + _CLASS_OFFSET), emit.label()
    for kind in expected:
        other = emit.label()
        emit.require(cls.eq(emit.address(kinds.class_of(kind))), other, is_likely=True)
        value = assemble(kind, _unbox(emit, answer, kind))
        if kind in (INT, STR):  # It may have over 64 bits, or a lone surrogate.
            emit.require(code.call(routines.succeeded), other, is_likely=True)
        code.call_c("Py_DecRef", answer)
        emit.jump(end, value)
        emit.arrive(other)
    emit.takings.append(None)
    value = held(answer)
    if learns:
        unseen = [it for it, kind in kinds.LEARNT.items() if kind not in expected]
        is_old = functools.reduce(Word.__and__, (cls.ne(emit.address(it)) for it in unseen), code.word(1))
        note = functools.partial(emit.knowledge.note_result, expected)
        emit.choose(is_old, lambda: None, lambda: emit.ask(note, [value]), is_likely=True)
    emit.jump(end, value)
    return emit.arrive(end)


def _call_and_learn(emit: Emitter, function: Function, values: Sequence[Value], guess: Sequence[Kind] = ()) -> Value:
    operands = (value.constant if type(value.constant) is int else value.kind.label for value in values)
    results = emit.knowledge.results.setdefault(
        (emit.site(), getattr(function, "__name__", ""), *operands), list(guess)
    )
    return _call_for(emit, function, values, results, learns=True)


def _guarded(emit: Emitter, function: Function, values: Sequence[Value]) -> Function:
    """The same function, but it refuses to change the copy of a list or a record, or to keep it."""
    copies = [
        (number, kind)
        for number, it in enumerate(values)
        for kind in it.kind.alternatives
        if kind.family in ("list", "row")
    ]
    kept = emit.knowledge.kept_rows

    def guard(*given: Any) -> Any:
        before = [(_identities(given[number]), sys.getrefcount(given[number])) for number, _ in copies]
        result = function(*given)
        for (number, kind), (items, count) in zip(copies, before, strict=True):
            is_kept = type(given[number]) is kinds.class_of(kind) and sys.getrefcount(given[number]) > count
            if items != _identities(given[number]) or (is_kept and (kind.family == "list" or kind.label in kept)):
                raise Refusal(f"this changes or keeps a {kind} that compiled code holds; pass it a tuple")
        return result

    return guard if copies else function


def _identities(container: Any) -> list[int]:
    if type(container) is dict:
        return [*map(id, container), *map(id, container.values())]
    return list(map(id, container)) if type(container) is list else []


def _raise(error: BaseException) -> None:
    raise error


# Values as Python's objects. Each pointer is a reference of its own, or 0 if an exception has been set.


def _call(emit: Emitter, function: Function, pointers: Sequence[Operand]) -> Word:
    if function is call_first or isinstance(function, Method):
        callee, *pointers = pointers
        if isinstance(function, Method):
            callee = emit.code.call(routines.attribute_of_taken, callee, emit.address(function.__name__))
        return emit.code.call(routines.call_taken, callee, _tuple(emit, pointers))
    return emit.code.call(routines.call_object, emit.address(function), _tuple(emit, pointers))


def _tuple(emit: Emitter, pointers: Sequence[Operand]) -> Word:
    made = emit.code.call_c("PyTuple_New", len(pointers))
    for number, pointer in enumerate(pointers):
        emit.code.call_c("PyTuple_SetItem", made, number, pointer)
    return made


def _box(emit: Emitter, value: Value) -> Word:
    return emit.each([value], lambda alternative: emit.integer(_box_one(emit, alternative))).word


def _box_one(emit: Emitter, value: Value) -> Word:
    code, kind = emit.code, value.kind
    if kind.family in ("none", "static") or type(value.constant) in (*kinds.PLAIN, *kinds.TIMES, decimal.Decimal):
        code.call_c("Py_IncRef", pointer := emit.address(value.constant, is_object=True))
        return pointer
    if kind.is_time:
        duration = _call(emit, kinds.MICROSECOND.__mul__, [code.call_c("PyLong_FromLongLong", value.word)])
        return _call(emit, kind.zero.__add__, [duration])
    if kind is kinds.DECIMAL:
        return _call(emit, kinds.unpack_decimal, [code.call_c("PyLong_FromLongLong", value.word)])
    if kind.family == "object":
        return code.call(routines.fetch, emit.context + 8 * memory.RESULTS, value.word)
    if kind is STR:
        return code.call_c("PyUnicode_DecodeUTF8", *value.words[:2], code.data(b"surrogatepass\0"))
    if kind is BYTES:
        return code.call_c("PyBytes_FromStringAndSize", *value.words[:2])
    if kind.family in kinds.NUMBERS:
        of_integer = "PyLong_FromUnsignedLongLong" if kinds.is_unsigned_word(kind) else "PyLong_FromLongLong"
        maker = "PyFloat_FromDouble" if kinds.is_float(kind) else "PyBool_FromLong" if kind is BOOL else of_integer
        pointer = code.call_c(maker, value.word)
        return _call(emit, kind.detail.type, [pointer]) if kind.family == "numpy" else pointer
    if kind.family == "list":
        return _box_list(emit, value)
    items = _tuple(emit, [_box(emit, item) for item in value.items])
    if kind.family == "row":
        return _call(emit, lambda fields: dict(zip(kind.detail, fields, strict=True)), [items])
    return items if kind.detail is tuple else _call(emit, kind.detail._make, [items])


def _box_list(emit: Emitter, value: Value) -> Word:
    code, item = emit.code, value.kind.contents.items.kind or NONE
    count, number, done = code.load(value.word + routines.COUNT), code.cell(0), emit.label()
    made = code.call_c("PyTuple_New", count)
    with emit.loop("box"):
        emit.require((at := number.get()) < count, done)
        entry = code.load(value.word + routines.ENTRIES) + at * (8 * len(item.paths))
        code.call_c("PyTuple_SetItem", made, at, _box(emit, emit.load(item, entry)))
        number.set(at + 1)
    emit.arrive(done)
    return _call(emit, list, [made])


def _unbox(emit: Emitter, pointer: Word, kind: Kind) -> list[Word]:
    code = emit.code
    if kind.family not in kinds.TEXTS:
        is_truth = kinds.class_of(kind) in (bool, np.bool_)
        reader = "PyFloat_AsDouble" if kinds.is_float(kind) else "PyObject_IsTrue" if is_truth else "PyLong_AsLongLong"
        return [] if kind is NONE else [code.call_c(reader, pointer)]
    address, size = code.call(routines.take_text, emit.heap(), pointer, kind is BYTES)
    return [address, size, code.call(routines.is_ascii, address, size)]
