"""Translates the source of functions: statements, expressions, and calls, which are inlined.

A record's dict is a value here, and an object in Python. So it may be changed only while one variable owns it, and the
variable "owns NAME" says so. Any use of the name that could leave a second reference ends that.
"""

from __future__ import annotations

import ast
import builtins
import dataclasses
import enum
import functools
import importlib
import inspect
import itertools
import logging
import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeGuard

from hws.translator import (
    arrays,
    calls,
    comparing,
    containers,
    kernels,
    kinds,
    numbers,
    operators,
    prelude,
    sources,
    times,
)
from hws.translator.emitter import (
    NOTHING,
    UNBOUND,
    UNKNOWN,
    Frame,
    Function,
    Label,
    Method,
    Step,
    Undecided,
    Unreachable,
    Value,
    by_kind,
    call_first,
    iterator,
    lazy,
    throw,
    tuple_value,
    with_keywords,
)
from hws.translator.kinds import MISSING, Refusal

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

_DEEPEST_CALLS = 24
#: A loop over a tuple of up to this many items is written out, so that each item keeps its type, or stays a constant.
_MOST_UNROLLED = 8
#: These take every item of a generator at once, so a list can stand in for it.
_TAKING_ALL = ("sum", "min", "max", "list", "set", "sorted", "Counter", "join", "extend", "update")
_NOT_COMPILED = {
    ast.With: "`with` does not compile; open things in start(), and close them in finish()",
    ast.Try: "`finally` does not compile; put its lines after the `try`, and in each `except`",
    ast.Raise: "a bare `raise` compiles only inside its `except`; pass the exception, and raise that",
    ast.Global: "`global` does not compile; keep the value in an attribute",
    ast.Nonlocal: "`nonlocal` does not compile; return the value, or keep it in an attribute",
    ast.ClassDef: "a class cannot be defined here; move it out of the method",
}
#: These look at the caller's variables or at addresses, or change an attribute that compiled code may hold.
_NOT_FOR_INTERPRETER = (vars, locals, globals, dir, eval, exec, super, id, setattr, delattr, breakpoint)
_WITHOUT_EFFECTS = (ast.Constant, ast.Name, ast.BinOp, ast.operator, ast.Load)
_LOGGING = ("debug", "info", "warning", "warn", "error", "exception", "critical", "fatal", "log")
_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
#: The variable in which a generator that is given to `Apply` gathers its items.
_YIELDED = "yielded items"


class Translation(calls.Calls):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        #: For each open loop over a variable: its key, and how many values are past, or None if only keys are taken.
        self.looped_rows: list[tuple[Any, int | None]] = []

    def read_place(self, holder: Any, name: str) -> Value:
        raise NotImplementedError

    def write_place(self, holder: Any, name: str, value: Value) -> None:
        raise NotImplementedError

    def call_engine(self, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value | None:
        """A method of `hws.Filter`, such as `send`. None for any other function."""
        raise NotImplementedError

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def at(self, node: Any, write: Function, *arguments: Any) -> Value:
        """Calls `write`, with the node as the place of what fails or is refused."""
        frame, outer = self.frame, self.frame.node
        frame.node = node
        try:
            return write(*arguments) or NOTHING
        except Undecided:
            self._forget(node)
            return UNKNOWN
        except Refusal as refusal:
            refusal.trace = refusal.trace or self.trace()
            raise
        except Unreachable:
            raise
        except Exception as error:  # A gap in the translator. The user can still get round it, given the line.
            gap = Refusal("hws does not know how; write it in simpler steps, and please report this")
            gap.trace = self.trace()
            raise gap from error
        finally:
            frame.node = outer

    def _forget(self, node: ast.AST) -> None:
        """What a trial could not follow may have assigned or changed these variables."""
        for inner in ast.walk(node):
            match inner:
                case ast.Name(name, ast.Store()):
                    self.bind(name, UNKNOWN)
                case ast.Subscript(ast.Name(name), _, ast.Store()) | ast.Call(ast.Attribute(ast.Name(name))):
                    if self.variable(name).kind.has("row", *kinds.CONTAINERS):
                        self.bind(name, UNKNOWN)

    # Variables.

    def key_of(self, name: str) -> tuple[Any, str]:
        return self.frame.renamed.get(name) or (self.frame.key, name)

    def variable(self, name: str) -> Value:
        return self.variables.get(self.key_of(name), UNBOUND)

    def bind(self, name: str, value: Value) -> None:
        key = self.key_of(name)
        if value.is_fresh and self._is_for_interpreter(key, value):
            value = self.each([value], lambda it: self.hand_over(it) if it.family == "row" else it)
        owned = {(key[0], f"owns {key[1]}"): self.boolean(value.is_fresh)} if value.kind.has("row") else {}
        self.variables = self.variables | {key: value.shared()} | owned

    def _is_for_interpreter(self, key: tuple[Any, str], record: Value) -> bool:
        """A record of many shapes becomes a dict of Python's. No other variable holds it yet, so that does not show."""
        if key in self.knowledge.nesting or not record.kind.has("row") or not kinds.can_pass(record.kind):
            return False
        if key not in self.knowledge.many_shapes and len(kinds.shapes_of(record.kind)) > kinds.MOST_SHAPES:
            self.knowledge.note(self.knowledge.many_shapes, key)
            raise Refusal("this record has many shapes")  # The next pass knows that from its beginning.
        return key in self.knowledge.many_shapes

    def _note_nesting(self, node: ast.expr, items: Sequence[Value]) -> None:
        """The interpreter's dict cannot keep what compiled code holds."""
        if isinstance(node, ast.Name) and not all(kinds.can_pass(item.kind, is_item=True) for item in items):
            self.knowledge.note(self.knowledge.nesting, self.key_of(node.id))

    def _owner(self, node: ast.expr | None) -> str | None:
        """The name that the node is, if that variable owns its record."""
        if not isinstance(node, ast.Name):
            return None
        scope, name = self.key_of(node.id)
        return node.id if self.variables.get((scope, f"owns {name}"), UNBOUND).constant is True else None

    def _disown(self, node: ast.expr | None) -> None:
        if name := self._owner(node):
            self.bind(name, self.variable(name))

    def _read_name(self, name: str) -> Value:
        function, code = self.frame.function, self.frame.function.__code__
        is_local = name in (*code.co_varnames, *code.co_cellvars)
        if self.key_of(name) in self.variables or (is_local and name not in _only_in_clauses(self.frame.definition)):
            message = f"cannot access local variable {name!r} where it is not associated with a value"
            if sys.version_info < (3, 11):
                message = f"local variable {name!r} referenced before assignment"
            return self._bound(self.variable(name), UnboundLocalError(message))
        if name in code.co_freevars and function.__closure__:
            found = self.read_place(function.__closure__[code.co_freevars.index(name)], "cell_contents")
        elif name not in function.__globals__ and hasattr(builtins, name):
            return self.constant(getattr(builtins, name))
        else:
            found = self.read_place(function.__globals__, name)
        return self._bound(found, NameError(f"name {name!r} is not defined"))

    def _bound(self, value: Value, error: Exception) -> Value:
        if kinds.UNBOUND not in value.kind.alternatives:
            return value
        return self.each([value], lambda it: self.fail(error) if it.kind is kinds.UNBOUND else it)

    # Attributes.

    @by_kind
    def _attribute(self, owner: Value, name: str) -> Value:
        if owner.family == "static":
            holder = owner.constant
            if name == "__dict__":
                raise Refusal("`__dict__` does not compile; name each attribute, or use getattr()")
            is_instance = not isinstance(holder, type | ModuleType)
            in_class = getattr(type(holder), name, None) if is_instance else None
            is_given_away = is_instance and id(holder) in self.knowledge.given_away and not callable(in_class)
            getter = _getter_of_user(holder, name) if is_instance else None
            # The interpreter cannot be given an object of which compiled code holds a part.
            held = [place for place in self.knowledge.state() if place.holder is holder] if getter else []
            if getter and held and all(place.name != name for place in held):
                return self._call(getter, [], {})
            if isinstance(holder, dict) or getter or (is_given_away and sources.is_of_library(type(holder))):
                return self.leave_to_interpreter(operator.attrgetter(name), [owner])
            if isinstance(in_class, property) and isinstance(in_class.fget, FunctionType):
                return self.inline(in_class.fget, [owner], {})
            if isinstance(in_class, functools.cached_property) and self.knowledge.changes(holder, in_class.func):
                raise Refusal(f"the cached property {name} reads attributes that change here; make it a plain one")
            error = AttributeError(f"{type(holder).__name__!r} object has no attribute {name!r}")
            return self._bound(self.read_place(holder, name), error)
        if owner.family == "tuple" and name in getattr(owner.kind.detail, "_fields", ()):
            return owner.items[owner.kind.detail._fields.index(name)]
        if found := times.attribute(self, owner, name) or arrays.attribute(self, owner, name):
            return found
        if owner.family in (*kinds.CONTAINERS, *kinds.TEXTS) and hasattr(kinds.class_of(owner.kind), name):
            self.bound_containers.append(owner)
            return lazy(functools.partial(self.call_method, owner, name))
        if owner.family == "row":  # The interpreter would give a method of its copy.
            self.unsupported(operator.attrgetter(name), [owner], f"the attribute {name}")
        return self.interpret(operator.attrgetter(name), [owner], f"the attribute {name}")

    @by_kind
    def _set_attribute(self, owner: Value, name: str, *, value: Value) -> None:
        if owner.family != "static":
            self.unsupported(lambda it: setattr(it, name, None), [owner], f"setting the attribute {name}")
        cls = type(owner.constant)
        in_class = inspect.getattr_static(cls, name, None)
        has_setter = isinstance(in_class, property) or _is_of_user(getattr(type(in_class), "__set__", None))
        if isinstance(in_class, property) and isinstance(in_class.fset, FunctionType):
            self.inline(in_class.fset, [owner, value], {})
        elif has_setter or cls.__setattr__ not in (object.__setattr__, type.__setattr__):
            raise Refusal(f"{cls.__name__} has its own way to set {name}; use a plain attribute")
        else:
            self.write_place(owner.constant, name, value)

    def _mangled(self, name: str) -> str:
        """Python adds the class's name to a private attribute's."""
        scopes = self.frame.function.__qualname__.split(".")[:-1]
        is_private = name.startswith("__") and not name.endswith("__") and scopes and scopes[-1] != "<locals>"
        return f"_{scopes[-1].lstrip('_')}{name}" if is_private else name

    # Statements.

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.frame.statement, in_hand = statement, len(self.in_hand)
            self.at(statement, self._statement, statement)
            if not any(value.kind.label == "iterator" for value in self.variables.values()):
                self.put_down(in_hand)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.AnnAssign(value=None) | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(ast.Yield(item)) if self.variable(_YIELDED) is not UNBOUND:
                containers.List(self, self.variable(_YIELDED)).append(self.evaluate(item))
            case ast.Expr(ast.YieldFrom(items)) if self.variable(_YIELDED) is not UNBOUND:
                operators.extend(self, self.variable(_YIELDED), self._iterable(items))
            case ast.Expr(value):
                self.peek(value)
            case ast.Assign(targets, value):
                found = self._assigned_value(targets, value)
                for target in targets:
                    self.assign(target, found if len(targets) == 1 else found.shared())
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._statement(ast.Assign([target], value))
            case ast.AugAssign(target, operation, value):
                self._update(target, sources.OPERATORS[type(operation)], value)
            case ast.Delete(targets):
                for target in targets:
                    self._delete(target)
            case ast.If(condition, body, otherwise):
                self._either(condition, lambda: self.run(body), lambda: self.run(otherwise))
            case ast.While() | ast.For():
                self._loop(node)
            case ast.Continue() | ast.Break():
                self.leave(self.frame.loops[-1][isinstance(node, ast.Break)])
            case ast.Return(value):
                found = self.peek(value)
                self.leave(self.frame.returned, replace(found, is_fresh=True) if self._owner(value) else found)
            case ast.Assert(condition, message):
                if not sys.flags.optimize:
                    details = [message] if message else []
                    self._either(condition, lambda: None, lambda: self.fail(AssertionError(), self._spread(details)))
            case ast.Raise(None) if self.frame.caught:
                self.fail(throw, self.frame.caught[-1:])
            case ast.Raise(ast.expr() as error, cause):
                self._raise(error, cause)
            case ast.Try(finalbody=[]):
                self._try(node)
            case ast.Match(subject, cases):
                self._match(self.evaluate(subject), cases)
            case ast.FunctionDef(decorator_list=[]):
                self.bind(node.name, self._nested_function(node))
            case ast.Import(names):
                for alias in names:
                    module = importlib.import_module(alias.name) if alias.asname else __import__(alias.name)
                    self.bind(alias.asname or alias.name.partition(".")[0], self.constant(module))
            case ast.ImportFrom(str(module), names, 0):
                for alias in names:
                    imported = self.constant(__import__(module, fromlist=[alias.name]))
                    self.bind(alias.asname or alias.name, self._attribute(imported, alias.name))
            case _:
                general = "this statement does not compile; move it to a plain filter"
                raise Refusal(_NOT_COMPILED.get(type(node), general))

    # Assignment.

    def _assigned_value(self, targets: list[ast.expr], node: ast.expr) -> Value:
        """A dict that is kept, or gets other keys, is a hash table even if its first keys are constants.

        An empty one is the start of a record if only constant keys are put in it.
        """
        if not isinstance(target := targets[0], ast.Name):
            return self.evaluate(node) if isinstance(target, ast.Tuple) else self._as_table(node, self.evaluate(node))
        match node:
            case ast.Dict() | ast.Call(ast.Name("dict"), [], []):
                uses = (it for it in ast.walk(self.frame.definition) if isinstance(it, ast.Subscript))
                stores = (it for it in uses if isinstance(it.ctx, ast.Store) and isinstance(it.value, ast.Name))
                keys = [it.slice for it in stores if ast.unparse(it.value) == target.id]
                if any(isinstance(key, ast.Name | ast.Subscript | ast.Call) for key in keys):
                    return self._as_table(node, self.evaluate(node))
                are_names = keys and all(isinstance(key, ast.Constant) and type(key.value) is str for key in keys)
                if are_names and len(targets) == 1 and not getattr(node, "keys", None):
                    return self.row({})
        return self.evaluate(node)

    def _as_table(self, node: ast.expr, value: Value) -> Value:
        if not (isinstance(node, ast.Dict) and all(node.keys) and value.kind.family == "row"):
            return value
        pairs = [(self.constant(key), item) for key, item in value.fields.items()]
        return self.at(node, containers.new, self, dict, pairs)

    def assign(self, target: ast.expr, value: Value) -> None:
        self.at(target, self._assign, target, value)

    def _assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                if value.kind.label == "iterator" and self.frame.function.__module__ != prelude.__name__:
                    raise Refusal("a range, a zip or a generator cannot be kept; put it in the `for`, or in list()")
                self.bind(name, value)
            case ast.Tuple(targets) | ast.List(targets):
                star = next((number for number, it in enumerate(targets) if isinstance(it, ast.Starred)), None)
                counts = (len(targets), None) if star is None else (star, len(targets) - star - 1)
                items = operators.unpack(self, value, *counts).items or [UNKNOWN] * len(targets)
                for inner, item in zip(targets, items, strict=True):
                    self.assign(inner.value if isinstance(inner, ast.Starred) else inner, item)
            case ast.Attribute(owner, name):
                self._set_attribute(self.peek(owner), self._mangled(name), value=value)
            case ast.Subscript(whole, index):
                self._set_item(whole, self.peek(whole), self.evaluate(index), value)

    def _set_item(self, node: ast.expr, whole: Value, index: Value, item: Value) -> None:
        self._note_nesting(node, [item])
        if _has_record(whole):
            self._change_row(node, whole, lambda fields: fields.update({_row_key(index): item}))
        else:
            operators.set_item(self, whole, index, item=item)

    def _change_row(self, node: ast.expr, whole: Value, change: Callable[[dict[str, Value]], object]) -> None:
        """Gives the variable a changed copy of its record."""
        if not (name := self._owner(node)):
            raise Refusal(operators.CHANGED_ROW)
        key = self.key_of(name)

        def one(row: Value) -> Value:
            if row.kind is kinds.ANY:  # Some records are the interpreter's, so all must be.
                self.knowledge.note(self.knowledge.many_shapes, key)
            if row.family != "row":
                self.unsupported(lambda it: operator.setitem(it, "", None), [row], "assigning to an item")
            change(fields := row.fields)
            self._check_unwatched(key, row, fields)
            return self.row(fields)

        self.bind(name, self.each([self._as_now(node, whole)], one))

    def _check_unwatched(self, key: tuple[Any, str], row: Value, fields: dict[str, Value]) -> None:
        """A loop over the record, a view of it and a callee's parameter have copies, which would miss the change."""
        old = row.fields
        for looped, passed in self.looped_rows:
            later = [] if passed is None else list(old)[passed:]
            if looped == key and (list(old) != list(fields) or any(old[name] is not fields[name] for name in later)):
                raise Refusal("this changes a record during a loop over it; loop over a copy, as in list(row.items())")
        callees = set(itertools.dropwhile(lambda scope: scope != key[0], (frame.key for frame in self.frames)))
        for (scope, _), value in self.variables.items():
            for kind in kinds.kinds_within([value.kind]) if scope in callees else ():
                if kind.detail is kinds.View if scope == key[0] else kind.label == row.kind.label:
                    raise Refusal(operators.CHANGED_ROW)

    def _pop_field(self, node: ast.expr, whole: Value, index: Value, default: Value | None = None) -> Value:
        def absent() -> Value:
            return default or self.fail(KeyError(), [index])

        whole = self._as_now(node, whole)
        found = self.each([whole], lambda it: operators.field(self, it, index, absent) if it.family == "row" else it)
        self._change_row(node, whole, lambda fields: fields.pop(_row_key(index), None))
        return found

    def _delete(self, target: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self._read_name(target.id)
            self.bind(target.id, UNBOUND)
        elif not isinstance(target, ast.Subscript):
            raise Refusal("an attribute cannot be deleted here; set it to None")
        elif _has_record(whole := self.peek(target.value)):
            self._pop_field(target.value, whole, self.evaluate(target.slice))
        else:
            operators.delete_item(self, whole, self.evaluate(target.slice))

    def _update(self, target: ast.expr, function: Function, node: ast.expr) -> None:
        def updated(old: Value) -> Value:
            return self.at(self.frame.node, operators.update, self, function, old, self.evaluate(node))

        if isinstance(target, ast.Subscript):
            whole, index = self._pair(target.value, target.slice)
            self._set_item(target.value, whole, index, updated(self.at(target, operators.get_item, self, whole, index)))
        elif isinstance(target, ast.Attribute):
            owner, name = self.peek(target.value), self._mangled(target.attr)
            self._set_attribute(owner, name, value=updated(self._attribute(owner, name)))
        else:
            self.assign(target, updated(self.peek(target)))

    # Control.

    def _require(self, node: ast.expr, otherwise: Label, wanted: bool = True) -> None:
        """Jumps unless the condition has this truth. On either way, a variable has only the kinds that lead there."""

        def test() -> None:
            is_true = comparing.truth(self, self.peek(node))
            self.require(is_true if wanted else is_true.eq(0), otherwise, is_random=True)

        def narrowed(alternative: Value) -> None:
            self.variables = self.variables | {self.key_of(name): alternative}
            test()

        match node:
            case ast.UnaryOp(ast.Not(), operand):
                self._require(operand, otherwise, not wanted)
            case ast.BoolOp(joint, operands) if isinstance(joint, ast.And) == wanted:
                for operand in operands:
                    self._require(operand, otherwise, wanted)
            case ast.BoolOp(_, operands):
                with self.block() as decided:
                    for operand in operands:
                        self._require(operand, decided, not wanted)
                    self.leave(otherwise)
            case (
                ast.Name(name)
                | ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot()], [ast.Constant()])
                | ast.Call(ast.Name("isinstance"), [ast.Name(name), _])
            ) if self.variable(name).kind.family == "union":
                self.at(node, self.each, [self.variable(name)], narrowed)
            case _:
                self.at(node, test)

    def _either(self, condition: ast.expr, if_true: Function, if_false: Function) -> Value:
        with self.block() as end:
            with self.block() as otherwise:
                self._require(condition, otherwise)
                self.leave(end, if_true())
            self.leave(end, if_false())
        return end.value

    def _loop(self, node: ast.While | ast.For) -> None:
        def body(again: Label, passed: int = 0) -> None:
            with _pushed(self.frame.loops, (again, after)), _pushed(self.looped_rows, self._looped_row(node, passed)):
                self.run(node.body)

        with self.block() as after:
            if isinstance(node, ast.While):
                with self.loop(using=[]) as (again, done):
                    self._require(node.test, done)
                    body(again)
            elif (source := self._iterable(node.iter)).kind.family == "tuple" and len(source.items) <= _MOST_UNROLLED:
                for passed, item in enumerate(source.items, 1):
                    with self.block() as again:
                        self.assign(node.target, item)
                        body(again, passed)
            else:
                step = operators.steps(self, source)
                with self.loop(using=[source]) as (again, done):
                    self.assign(node.target, step(done).shared())
                    body(again)
            self.run(node.orelse)

    def _looped_row(self, node: ast.While | ast.For, passed: int) -> tuple[Any, int | None]:
        match getattr(node, "iter", None):
            case ast.Name(name) | ast.Call(ast.Attribute(ast.Name(name), "keys")):
                return self.key_of(name), None
            case ast.Call(ast.Attribute(ast.Name(name), "values" | "items")):
                return self.key_of(name), passed
        return None, None

    def _match(self, subject: Value, cases: list[ast.match_case]) -> None:
        with self.block() as end:
            for case in cases:
                with self.block() as following:
                    is_match = self.at(case.pattern, self._matches, subject, case.pattern)
                    self.require(comparing.truth(self, is_match), following)
                    if case.guard:
                        self._require(case.guard, following)
                    self.run(case.body)
                    self.leave(end)

    def _matches(self, subject: Value, pattern: ast.pattern) -> Value:
        match pattern:
            case ast.MatchValue(value):
                return comparing.compare(self, operator.eq, subject, self.peek(value))
            case ast.MatchSingleton(constant):
                return comparing.is_identical(self, subject, self.constant(constant))
            case ast.MatchOr(patterns):
                return self.any_of(patterns, lambda it: comparing.truth(self, self._matches(subject, it)))
            case ast.MatchAs(None, name):
                self.bind(name or "_ of match", subject)
                return self.boolean(1)
        raise Refusal("only patterns of plain values compile; write it with `if`")

    def _raise(self, error: ast.expr, cause: ast.expr | None) -> None:
        """The exception is made along with raising it, since its class may be the user's and be given any values."""
        if isinstance(error, ast.Call):
            arguments = self._spread([error.func, *error.args])
            make, values = with_keywords(call_first, arguments, self._keywords(error.keywords))
        else:
            make, values = lambda made: made, [self.peek(error)]

        def throw_from(reason: Any, *given: Any) -> None:
            raise make(*given) from reason

        self.show(*values)
        if cause:
            self.fail(throw_from, [self.peek(cause), *values])
        self.fail(lambda *given: throw(make(*given)), values)

    def _try(self, node: ast.Try) -> None:
        with self.block() as end:
            with self.block() as failed:
                with _pushed(self.handlers, failed):
                    self.run(node.body)
                self.run(node.orelse)
                self.leave(end)
            for clause in node.handlers:
                classes = self.peek(clause.type) if clause.type else self.constant(BaseException)
                found = self.ask("catch", [classes], kinds.join(kinds.NONE, kinds.ANY))
                with self.block() as following, _pushed(self.frame.caught, error := found.items[-1]):
                    self.require(found.word.ne(kinds.NONE.tag), following)
                    self._handle(clause.name or "_ of except", error, clause.body, end)
            self.leave(self.handlers[-1])

    def _handle(self, name: str, error: Value, body: list[ast.stmt], end: Label) -> None:
        """Python unbinds the name on every way out of an `except`."""
        exits = [(it.jumps, len(it.jumps)) for it in (end, self.handlers[-1], *itertools.chain(*self.frame.loops))]
        self.bind(name, error)
        with suppress(Unreachable):
            self.run(body)
            self.jump(end)
        unbound = {self.key_of(name): UNBOUND}
        for jumps, old in exits:
            jumps[old:] = [(at, bound | unbound, value, hand) for at, bound, value, hand in jumps[old:]]
        raise Unreachable

    # Expressions.

    def evaluate(self, node: ast.expr | None) -> Value:
        value = self.peek(node)
        self._disown(node)
        return value

    def peek(self, node: ast.expr | None) -> Value:
        """For a use that keeps no reference to the value."""
        in_hand = len(self.in_hand)
        value = self.at(node, self._value, node) if node else NOTHING
        if not value.kind.has("lazy"):
            self.put_down(in_hand)
        return self.take_in_hand(value)

    def _as_now(self, node: ast.expr, value: Value) -> Value:
        """A value that was peeked at earlier in the statement. What came in between may have changed a record."""
        if not (isinstance(node, ast.Name) and value.kind.has("row") and self.key_of(node.id) in self.variables):
            return value
        if self.variable(node.id).words is value.words:
            return value
        if any(isinstance(it, ast.NamedExpr) and it.target.id == node.id for it in ast.walk(self.frame.node)):
            raise Refusal(f"{node.id} is both used and assigned here; make it two statements")
        return self.peek(node)

    def _pair(self, first: ast.expr, second: ast.expr) -> tuple[Value, Value]:
        left, right = self.peek(first), self.peek(second)
        return self._as_now(first, left), right

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value):
                return self.constant(value)
            case ast.Name(name):
                return self._read_name(name)
            case ast.Attribute(owner, name):
                return self._attribute(self.peek(owner), self._mangled(name))
            case ast.Subscript(whole, index):
                return operators.get_item(self, *self._pair(whole, index))
            case ast.Slice(lower, upper, step):
                return tuple_value(list(map(self.evaluate, (lower, upper, step))), slice)
            case ast.BinOp(left, binary, right):
                function = sources.OPERATORS[type(binary)]
                if mask := self._mask(node):
                    return operators.masked(self, function, self._wrapping(left), mask, other=self.peek(right))
                return operators.binary(self, function, *self._pair(left, right))
            case ast.UnaryOp(ast.Not(), operand):
                return self.boolean(comparing.truth(self, self.peek(operand)).eq(0))
            case ast.UnaryOp(unary, operand):
                return operators.unary(self, sources.OPERATORS[type(unary)], self.peek(operand))
            case ast.BoolOp(joint, operands):
                return self._first_to_decide(operands, isinstance(joint, ast.And))
            case ast.Compare(left, comparisons, rights):
                return self._compare(left, self.peek(left), comparisons, rights)
            case ast.IfExp(condition, if_true, if_false):
                return self._either(condition, lambda: self.evaluate(if_true), lambda: self.evaluate(if_false))
            case ast.NamedExpr(target, inner):
                self.assign(target, found := self.evaluate(inner).shared())
                return found
            case ast.Call():
                return self._call_node(node)
            case ast.Tuple(items):
                return tuple_value(self._spread(items))
            case ast.List(items):
                made = containers.new(self, list)
                for item in items:
                    if isinstance(item, ast.Starred):
                        operators.extend(self, made, self.evaluate(item.value))
                    else:
                        containers.List(self, made).append(self.evaluate(item))
                return made
            case ast.Set(items):
                return containers.new(self, set, zip(self._spread(items)))
            case ast.Dict():
                return self._dict(node)
            case ast.JoinedStr(parts):
                texts = self._spread(parts) or [self.constant("")]
                return functools.reduce(functools.partial(operators.binary, self, operator.add), texts)
            case ast.FormattedValue(inner, conversion, specification):
                shown = self.peek(inner)
                shown = self._call(_CONVERSIONS[conversion], [shown], {}) if conversion in _CONVERSIONS else shown
                return self._call(format, [shown, self.peek(specification)] if specification else [shown], {})
            case ast.GeneratorExp(_, [clause]):
                return self._generator(node, clause)
            case ast.GeneratorExp():
                problem = "a generator with several `for` compiles only inside sum(), any(), join() and their like"
                raise Refusal(f"{problem}; write it as loops, or as a list")
            case ast.ListComp() | ast.SetComp() | ast.DictComp():
                return self._unrolled(node) or self._comprehension(node)
            case ast.Lambda():
                return self._nested_function(sources.as_definition(node))
        raise Refusal(f"`{ast.unparse(node)}` does not compile; use a plain loop, and send or append each result")

    def _mask(self, node: ast.BinOp) -> int | None:
        """Of `(a * b) & 0xFFFF` or `(a * b) % 2**16`, if it is a constant of up to 64 bits."""
        if not (isinstance(node.op, ast.BitAnd | ast.Mod) and isinstance(node.left, ast.BinOp | ast.UnaryOp)):
            return None
        match node.right:
            case ast.Attribute(ast.Name() as named, name):
                owner = self.peek(named).constant
                is_fixed = owner is not MISSING and not isinstance(getattr(type(owner), name, None), property)
            case right:
                named_values = [self.variable(it.id) for it in ast.walk(right) if isinstance(it, ast.Name)]
                is_fixed = all(it is UNBOUND or it.constant is not MISSING for it in named_values)
                is_fixed &= all(isinstance(it, _WITHOUT_EFFECTS) for it in ast.walk(right))
        found = self.peek(node.right) if is_fixed else NOTHING
        if type(number := found.place.get() if found.place else found.constant) is not int:
            return None
        if isinstance(node.op, ast.Mod):
            number = number - 1 if number > 0 and number.bit_count() == 1 else 0
        return number if 0 < number < 2**64 and found.fixed() is not MISSING else None

    def _wrapping(self, node: ast.expr) -> Value:
        """The low 64 bits of a result depend only on those of the operands, so under a mask ints may wrap."""
        match node:
            case ast.BinOp(left, binary, right) if (function := sources.OPERATORS[type(binary)]) in numbers.WRAPPING:
                values = [self._wrapping(left), (self.peek if function is operator.lshift else self._wrapping)(right)]
            case ast.UnaryOp(ast.Invert() | ast.USub() as unary, operand):
                function, values = sources.OPERATORS[type(unary)], [self._wrapping(operand)]
            case _:
                return self.at(node, operators.wrapped, self, self.peek(node))
        return self.at(node, operators.wrapping, self, function, *values)

    def _spread(self, nodes: Sequence[ast.expr], evaluate: Function | None = None) -> list[Value]:
        values = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append((evaluate or self.evaluate)(node))
            elif (starred := self.evaluate(node.value)).family == "tuple":
                values += starred.items
            else:
                raise Refusal(f"`*` takes a tuple, whose length is known, and not {starred.kind}; write the items out")
        return values

    def _first_to_decide(self, operands: list[ast.expr], is_and: bool) -> Value:
        def decide(value: Value) -> None:
            self.choose(comparing.truth(self, value).eq(is_and), lambda: None, lambda: self.leave(end, value))

        with self.block() as end:
            for value in map(self.evaluate, operands[:-1]):
                decide(value) if value.kind is kinds.UNKNOWN else self.each([value], decide)
            self.leave(end, self.evaluate(operands[-1]))
        return end.value

    def _compare(self, first: ast.expr, left: Value, comparisons: list[ast.cmpop], rights: list[ast.expr]) -> Value:
        comparison, node = comparisons[0], rights[0]
        is_in = isinstance(comparison, ast.In | ast.NotIn)
        is_hashable = not left.kind.has("row", "array", *kinds.CONTAINERS)
        is_literal = is_in and isinstance(node, (ast.List, ast.Set) if is_hashable else ast.List) and len(rights) == 1
        right = tuple_value(self._spread(node.elts)) if is_literal else self.peek(node)  # type: ignore[attr-defined]
        left = self._as_now(first, left)
        if is_in:
            result = operators.contains(self, right, left)
        elif isinstance(comparison, ast.Is | ast.IsNot):
            result = comparing.is_identical(self, left, right)
        else:
            result = comparing.compare(self, sources.OPERATORS[type(comparison)], left, right)
        if isinstance(comparison, ast.NotIn | ast.IsNot):
            result = self.boolean(comparing.truth(self, result).eq(0))
        rest = functools.partial(self._compare, node, right, comparisons[1:], rights[1:])
        return self.choose(comparing.truth(self, result), rest, lambda: result) if rights[1:] else result

    def _dict(self, node: ast.Dict) -> Value:
        """It is a record if its keys are constant texts, and otherwise a hash table."""
        pairs = zip(node.keys, node.values, strict=True)
        parts: Any = [(self.evaluate(key), self.evaluate(it)) if key else (self.peek(it),) for key, it in pairs]
        if not parts or any(len(part) == 2 and type(part[0].fixed()) is not str for part in parts):
            if not all(node.keys):
                raise Refusal("`**` goes only with keys that are the same for all records")
            return containers.new(self, dict, parts)
        fields = {key.fixed(): item for key, item in parts} if all(node.keys) else {}
        pieces = (self.row({it[0].fixed(): it[1]}) if len(it) == 2 else it[0] for it in parts)
        return self.row(fields) if fields else operators.merged(self, *pieces)

    # Comprehensions.

    def _scope_of(self, node: Comprehension) -> Frame:
        """A frame that sees the variables of this one, and has the targets as its own."""
        names = (name for clause in node.generators for name in _assigned_names(clause.target))
        own = {name: (self.frames[0].key, f"{name} of {hash((self.site(), node))}") for name in names}
        return replace(self.frame, renamed=self.frame.renamed | own, loops=[])

    def _iterable(self, node: ast.expr) -> Value:
        """Like `peek`, but the pieces of `split()` need no list."""
        match node:
            case ast.Call(ast.Attribute(_, "split")):
                return self.at(node, self._call_node, node, True)
        return self.peek(node)

    def _take(self, clause: ast.comprehension, item: Value, again: Label) -> None:
        self.assign(clause.target, item)
        for condition in clause.ifs:
            self._require(condition, again)

    def _generator(self, node: ast.GeneratorExp, clause: ast.comprehension) -> Value:
        home, source, scope = self.frame, self._iterable(clause.iter), self._scope_of(node)
        # It may outlive the call that makes it, as in `map`, and then takes that call's variables along.
        taken = {key: self.take_in_hand(value) for key, value in self.variables.items() if key[0] == home.key}

        def advance(step: Step, done: Label) -> Value:
            if all(frame.key != home.key for frame in self.frames):
                self.variables = taken | self.variables
            with _pushed(self.frames, scope), self.loop("filter", [] if clause.ifs else None) as (again, found):
                self._take(clause, step(done), again)
                self.leave(found, self.evaluate(node.elt))
            return found.value

        return iterator(functools.partial(advance, operators.steps(self, source)))

    def _comprehension(self, node: Comprehension, until: bool | None = None) -> Value:
        """With `until`, it ends at the first item of that truth, and has only that."""
        made = containers.new(self, {ast.SetComp: set, ast.DictComp: dict}.get(type(node), list))
        parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]

        def run(source: Value, clause: ast.comprehension, *inner: ast.comprehension) -> None:
            step = operators.steps(self, source)
            with self.loop(f"clause {len(inner)}", [made, source]) as (again, done):
                self._take(clause, step(done), again)
                if inner:
                    run(self._iterable(inner[0].iter), *inner)
                elif until is None:
                    containers.wrap(self, made).put(*self._spread(parts))
                else:
                    self._require(parts[0], again, until)
                    containers.wrap(self, made).put(self.constant(until))
                    self.leave(end)

        first = self._iterable(node.generators[0].iter)
        with _pushed(self.frames, self._scope_of(node)), self.block() as end:
            run(first, *node.generators)
        return made

    def _unrolled(self, node: Comprehension) -> Value | None:
        """A record, from one such as `{name: value for name, value in row.items() if name != "x"}`."""
        if not isinstance(node, ast.DictComp) or len(node.generators) > 1:
            return None
        match named := (clause := node.generators[0]).iter:
            case ast.Call(ast.Attribute(ast.Name() as owner, "items" | "keys"), []):
                named = owner
        is_fixed = isinstance(named, ast.Name) and self.peek(named).kind.family in ("row", "tuple")
        if not (is_fixed or isinstance(named, ast.Tuple)):
            return None
        items, pairs = operators.items_of(self, self.peek(clause.iter)), []
        with _pushed(self.frames, self._scope_of(node)):
            for item in items:
                self.assign(clause.target, item)
                tests = (comparing.truth(self, self.peek(condition)).known for condition in clause.ifs)
                if (is_taken := next((known for known in tests if known != 1), 1)) is None:
                    raise Refusal("which keys this dict has depends on the record; add each in an `if` of its own")
                if is_taken:
                    pairs.append((self.evaluate(node.key), self.evaluate(node.value)))
        if all(type(key.constant) is str for key, _ in pairs):
            return self.row({key.constant: value for key, value in pairs})
        return containers.new(self, dict, pairs)

    # Calls.

    def _call_node(self, node: ast.Call, is_looped_over: bool = False) -> Value:
        owner = None
        match node.func:
            case ast.Attribute(ast.Call(ast.Name("super"), []), name):
                function = self._inherited(name)
            case ast.Attribute(inner, name):
                function, owner = NOTHING, self.peek(inner)
            case _:
                function, name = self.peek(node.func), ""
        stored = len(self.stored)
        arguments, keywords = self._arguments(node, getattr(function.constant, "__name__", name))
        if owner is None:
            result = self.call_value(function, arguments, keywords)
        elif is_looped_over and {*owner.kind.alternatives} - {kinds.NONE} in ({kinds.STR}, {kinds.BYTES}):
            result = calls.bind(self.pieces, name, [operators.single(self, owner, Method(name)), *arguments], keywords)
        else:
            if name == "setdefault" and len(node.args) == len(arguments) == 2:
                arguments[1] = self._as_table(node.args[1], arguments[1])
            owner = self._as_now(inner, owner)
            changed = self._call_changing_row(inner, owner, name, arguments, keywords)
            result = changed or self._call_on(owner, self._mangled(name), arguments, keywords)
        parts = [item for it in result.alternatives for item in it.items] if result.is_fresh else [result]
        if any(kind.has("row") for kind in (*self.stored[stored:], *(value.kind for value in parts))):
            for argument in (*node.args, *(keyword.value for keyword in node.keywords)):
                self._disown(argument)
        return result

    def _arguments(self, node: ast.Call, name: str) -> tuple[list[Value], dict[str, Value]]:
        match node.args:
            case [ast.GeneratorExp(_, [_, _, *_]) as first, *rest] if name in ("any", "all", *_TAKING_ALL):
                made = self.at(first, self._comprehension, first, {"any": True, "all": False}.get(name))
                return [made, *self._spread(rest)], self._keywords(node.keywords)
        groups = [self._spread([it], self._argument) for it in node.args]
        keywords = self._keywords(node.keywords)
        keywords |= {it.arg: self._as_now(it.value, keywords[it.arg]) for it in node.keywords if it.arg}
        arguments = [self._as_now(it, value) for it, group in zip(node.args, groups, strict=True) for value in group]
        return arguments, keywords

    def _argument(self, node: ast.expr) -> Value:
        """The callee owns a record that its owner here never mentions again, and so may change it."""
        value, frame = self.peek(node), self.frame
        if not (name := self._owner(node)) or frame.loops or frame.renamed:
            return value
        inner = [it for it in ast.walk(frame.definition) if it is not frame.definition and it is not node]
        may_repeat = any(isinstance(it, ast.Lambda | ast.FunctionDef | ast.While | ast.GeneratorExp) for it in inner)
        is_last = all(it.lineno < frame.statement.lineno for it in inner if isinstance(it, ast.Name) and it.id == name)
        return replace(value, is_fresh=True) if is_last and not may_repeat else value

    def _keywords(self, nodes: Sequence[ast.keyword]) -> dict[str, Value]:
        found = {}
        for node in nodes:
            value = self.peek(node.value)
            if node.arg:
                found[node.arg] = value
            elif value.family == "row":
                found |= value.fields
            elif value.family == "dict" and "changed" in value.kind.contents.marks:
                raise Refusal("`**` of a dict that changes here does not compile; write the arguments out")
            elif type(held := value.fixed()) is dict:
                found |= {name: self.read_place(held, name) for name in held}
            else:
                raise Refusal("`**` needs keys that are the same for all records; write the arguments out")
        return found

    def _call_changing_row(
        self, node: ast.expr, owner: Value, name: str, arguments: list[Value], keywords: dict[str, Value]
    ) -> Value | None:
        if name in ("setdefault", "update"):
            fields = [field for it in arguments for field in (it.items if it.kind.family == "row" else [it])]
            self._note_nesting(node, [*fields, *keywords.values()])
        match name if _has_record(owner) else None, arguments:
            case "pop", [_] | [_, _]:
                return self._pop_field(node, owner, *arguments)
            case "setdefault", [key, default]:
                self._change_row(node, owner, lambda fields: fields.setdefault(_row_key(key), default))
                return operators.get_item(self, self.peek(node), key)
            case "update", rows if all(row.family == "row" for row in rows):
                changes = [*(row.fields for row in rows), keywords]
                self.stored += [value.kind for value in keywords.values()]
                self._change_row(node, owner, lambda fields: [fields.update(change) for change in changes])
                return NOTHING
        return None

    def _inherited(self, name: str) -> Value:
        function, first = self.frame.function, self.frame.definition.args.args[0].arg
        cls = (function.__closure__ or ())[function.__code__.co_freevars.index("__class__")].cell_contents
        return self.constant(getattr(super(cls, self._read_name(first).constant), name))

    @by_kind
    def _call_on(self, owner: Value, name: str, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        if owner.family == "static" and not isinstance(owner.constant, dict):
            return self.call_value(self._attribute(owner, name), arguments, keywords)
        return self.call_method(owner, name, arguments, keywords)

    @by_kind
    def call_value(self, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        if function.kind.label == "function":
            return function.kind.detail(arguments, keywords)
        if function.family == "object":
            return self.interpret_call(call_first, [function, *arguments], keywords, "this call")
        if function.family != "static":
            self.unsupported(call_first, [function], "a call")
        return self._call(function.constant, arguments, keywords)

    def _call(self, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        function = getattr(function, "_hws_plain", function) if isinstance(function, functools.partial) else function
        for write in (self.call_engine, self.call_built_in):
            if found := write(function, arguments, keywords):
                return found
        owner = getattr(function, "__self__", None)
        if isinstance(owner, logging.Logger | logging.LoggerAdapter) and function.__name__ in _LOGGING:
            return self.ask(*with_keywords(function, arguments, keywords))
        if function in (hasattr, getattr) and len(arguments) > 1 and arguments[0].family == "static":
            return self._look_up(function, *arguments)
        if kernels.is_kernel(function):
            given = self._parameters(function.py_func, arguments, keywords)
            return kernels.call_kernel(self, function, *given.values())
        if isinstance(function, functools.partial):
            fixed = {name: self.read_place(function.keywords, name) for name in function.keywords}
            return self._call(function.func, [*map(self.constant, function.args), *arguments], fixed | keywords)
        if isinstance(function, MethodType) and not sources.is_of_library(function.__func__):
            return self._call(function.__func__, [self.constant(owner), *arguments], keywords)
        if _is_of_user(function):
            return self.inline(function, arguments, keywords)
        if _is_of_user(call := inspect.getattr_static(type(function), "__call__", None)):
            return self.inline(call, [self.constant(function), *arguments], keywords)
        name = f"{getattr(function, '__qualname__', type(function).__name__)}()"
        functions = [function, *(it.constant for it in (*arguments, *keywords.values()))]
        if any(function is it for it in _NOT_FOR_INTERPRETER) or any(map(_runs_code_of_user, functions)):
            remedy = "do it in start(), or in a plain filter before or after this one"
            raise Refusal(f"{name} does not compile here; {remedy}")
        return self.interpret_call(call_first, [self.constant(function), *arguments], keywords, name)

    def _look_up(self, function: Any, owner: Value, name: Value, default: Value | None = None) -> Value:
        if type(known := name.fixed()) is not str:
            raise Refusal(f"{function.__name__}() needs a name that is the same for all records; use a dict")
        if function is getattr and default is None:
            return self._attribute(owner, known)
        if _getter_of_user(owner.constant, known):
            return self.interpret_call(function, [owner, name, *filter(None, [default])], {}, f"{function.__name__}()")
        is_property = isinstance(getattr(type(owner.constant), known, None), property)
        found = self._attribute(owner, known) if is_property else self.read_place(owner.constant, known)
        if function is hasattr:
            return self.each([found], lambda it: self.boolean(it.kind is not kinds.UNBOUND))
        return self.each([found], lambda it: default if it.kind is kinds.UNBOUND else it)

    def _parameters(self, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> dict[str, Value]:
        signature = calls.signature_of(function, follow_wrapped=False)
        try:
            bound = signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise Refusal(f"{function.__name__}() cannot be called so: {error}") from None
        given = {}
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                given[name] = tuple_value(bound.get(name, ()))
            elif parameter.kind is parameter.VAR_KEYWORD:
                given[name] = self.row(bound.get(name, {}))
            else:
                given[name] = bound.get(name) or self.constant(parameter.default)
        return given

    def inline(self, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        definition, given = sources.definition_of(function), self._parameters(function, arguments, keywords)
        if inspect.isgeneratorfunction(function):
            if not getattr(function, "_hws_compiled", False):
                raise Refusal(f"{function.__name__}() is a generator, which does not compile; have it return a list")
            given[_YIELDED] = containers.new(self, list)
        result = self._run_function(function, definition, given, {})
        return given.get(_YIELDED, result)

    def _run_function(self, function: Any, definition: ast.FunctionDef, given: dict[str, Value], renamed: Any) -> Value:
        most_open = 2 if function.__module__ == prelude.__name__ else 0  # As in `sum(sum(row) for row in rows)`.
        if len(self.frames) > _DEEPEST_CALLS or sum(it.definition is definition for it in self.frames) > most_open:
            raise Refusal(f"{definition.name}() calls itself, which does not compile; write a loop")
        site = self.site()
        with self.block() as end, _pushed(self.frames, Frame(function, site, definition, end, definition, renamed)):
            for name, value in given.items():
                self.bind(name, value)
            self.run(definition.body)
        self.variables = self.live(self.variables)
        return end.value

    def _nested_function(self, definition: ast.FunctionDef) -> Value:
        home, parameters = self.frame, definition.args
        names = [parameter.arg for parameter in (*parameters.posonlyargs, *parameters.args)]
        if parameters.defaults or parameters.kwonlyargs or parameters.vararg or parameters.kwarg:
            raise Refusal("an inner function compiles only with plain parameters; make it a method")

        def call(arguments: list[Value], keywords: dict[str, Value]) -> Value:
            given = dict(zip(names, arguments, strict=False)) | keywords
            if len(arguments) + len(keywords) != len(names) or set(given) != set(names):
                raise Refusal(f"{definition.name}() takes ({', '.join(names)})")
            if all(frame.key != home.key for frame in self.frames):
                raise Refusal("an inner function cannot be called once the function around it has returned")
            outer = {key[1]: key for key in self.variables if key[0] == home.key} | home.renamed
            assigned = set(_assigned_names(definition)) - _only_in_clauses(definition)
            own = {name: (self.site(), name) for name in (*names, *assigned)}
            return self._run_function(home.function, definition, given, outer | own)

        return lazy(call)


@contextmanager
def _pushed(stack: list[Any], item: Any) -> Iterator[None]:
    stack.append(item)
    try:
        yield
    finally:
        stack.pop()


def _has_record(value: Value) -> bool:
    return any(alternative.family == "row" for alternative in value.alternatives)


def _row_key(index: Value) -> str:
    if type(key := index.fixed()) is not str:
        raise Refusal(operators.CHANGED_ROW)
    return key


def _assigned_names(node: ast.AST) -> Iterable[str]:
    return (it.id for it in ast.walk(node) if isinstance(it, ast.Name) and not isinstance(it.ctx, ast.Load))


def _only_in_clauses(definition: ast.FunctionDef) -> set[str]:
    """The names that only its comprehensions assign, and that mean something else outside them."""
    clauses = (node for node in ast.walk(definition) if isinstance(node, ast.comprehension))
    in_clauses = Counter(name for clause in clauses for name in _assigned_names(clause.target))
    return set(in_clauses) - set(Counter(_assigned_names(definition)) - in_clauses)


def _is_of_user(function: Any) -> TypeGuard[FunctionType]:
    return isinstance(function, FunctionType) and not sources.is_of_library(function)


def _getter_of_user(holder: Any, name: str) -> Function | None:
    """The call that reading the attribute makes, if it is of a `__get__` or a `__getattr__` that the user wrote."""
    if (found := inspect.getattr_static(holder, name, MISSING)) is MISSING:
        getter, *arguments = getattr(type(holder), "__getattr__", None), holder, name
    else:
        getter, *arguments = getattr(type(found), "__get__", None), found, holder, type(holder)
    return functools.partial(getter, *arguments) if _is_of_user(getter) else None


def _runs_code_of_user(function: Any) -> bool:
    """The interpreter would run such code with the attributes and globals as they were before the records came."""
    if isinstance(function, type) and not sources.is_of_library(function):
        is_plain = dataclasses.is_dataclass(function) and not hasattr(function, "__post_init__")
        return not (is_plain or issubclass(function, enum.Enum | tuple))
    return _is_of_user(function)
