"""Translates statements, and the calls of Python functions, which are inlined."""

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
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any

from hws.translator import calls, comparing, kernels, kinds, numbers, operators, prelude, sources
from hws.translator.containers import new, raise_error
from hws.translator.emitter import NOTHING, UNBOUND, UNKNOWN, Frame, Value, tuple_value
from hws.translator.encoding import MISSING
from hws.translator.expressions import BINARY, Expressions, assigned_names, local_function
from hws.translator.interpreter import call_first
from hws.translator.kinds import Refusal

_DEEPEST_CALLS = 24
#: A loop over a tuple of up to this many items is written out, so that each item keeps its type, or stays a constant.
_MOST_UNROLLED = 8
#: These take every item of a generator at once, so a list can stand in for it.
_TAKING_ALL = ("sum", "min", "max", "list", "set", "sorted", "Counter", "join", "extend", "update")
_NOT_COMPILED = {
    ast.With: "`with` does not compile; open things in start(), and close them in finish()",
    ast.Global: "`global` does not compile; keep the value in an attribute",
    ast.Nonlocal: "`nonlocal` does not compile; return the value, or keep it in an attribute",
    ast.ClassDef: "a class cannot be defined here; move it out of the method",
}
#: These look at the caller's variables or at addresses, or change an attribute that compiled code may hold.
_NOT_FOR_INTERPRETER = (vars, locals, globals, dir, eval, exec, super, id, setattr, delattr, breakpoint)


class Statements(Expressions):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        #: For each open loop over a variable: its key, and how many values are past, or None if only keys are taken.
        self.looped_rows: list[tuple[Any, int | None]] = []
        self.open_handlers = 0

    def write_place(self, holder: Any, name: str, value: Value) -> None:
        raise NotImplementedError

    def call_engine(self, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value | None:
        """A method of `hws.Filter`, such as `send`. None for any other function."""
        raise NotImplementedError

    # Statements.

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.frame.statement, in_hand = statement, len(self.in_hand)
            with self.at(statement):
                self._statement(statement)
            if not any(value.kind.label == "iterator" for value in self.variables.values()):
                self.put_down(in_hand)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.AnnAssign(value=None) | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(ast.Yield(item)) if self.key_of("yielded items") in self.variables:
                self.call_method(
                    self.read_name("yielded items"), "append", [self.evaluate(item) if item else NOTHING], {}
                )
            case ast.Expr(ast.YieldFrom(items)) if self.key_of("yielded items") in self.variables:
                self.call_method(self.read_name("yielded items"), "extend", [self.iterable(items)], {})
            case ast.Expr(value):
                self.peek(value)
            case ast.Assign([ast.Name(name)], ast.Dict([]) | ast.Call(ast.Name("dict"), [], [])) if self._is_record(
                name
            ):
                self.bind(name, self.row({}))
            case ast.Assign(targets, value):
                found = self._assigned_value(targets[0], value)
                for target in targets:
                    self.assign(target, found if len(targets) == 1 else replace(found, is_fresh=False))
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._statement(ast.Assign([target], value))
            case ast.AugAssign():
                self._update(node)
            case ast.Delete(targets):
                for target in targets:
                    self._delete(target)
            case ast.If(condition, body, otherwise):
                self.test(condition, yes := self.label(), no := self.label())
                self.meet((yes, lambda: self.run(body)), (no, lambda: self.run(otherwise)))
            case ast.While() | ast.For():
                self._loop(node)
            case ast.Continue() | ast.Break():
                self.leave(self.frame.loops[-1][isinstance(node, ast.Break)])
            case ast.Return(value):
                found = self.peek(value) if value else NOTHING
                is_owned = isinstance(value, ast.Name) and self.owns(value.id)
                self.leave(self.frame.returned, replace(found, is_fresh=True) if is_owned else found)
            case ast.Assert(condition, message) if not sys.flags.optimize:
                self.test(condition, yes := self.label(), no := self.label())
                failed = lambda: self.fail(raise_error(AssertionError), [self.peek(message)] if message else [])  # noqa: E731
                self.meet((yes, lambda: None), (no, failed))
            case ast.Assert():
                pass
            case ast.Raise():
                self._raise(node)
            case ast.Try(finalbody=[]):
                self._try(node)
            case ast.Match():
                self._match(node)
            case ast.FunctionDef(decorator_list=[]):
                self.bind(node.name, self.nested_function(node))
            case ast.Import(names):
                for alias in names:
                    module = importlib.import_module(alias.name) if alias.asname else __import__(alias.name)
                    self.bind(alias.asname or alias.name.partition(".")[0], self.constant(module))
            case ast.ImportFrom(str(module), names, 0):
                for alias in names:
                    imported = __import__(module, fromlist=[alias.name])
                    self.bind(alias.asname or alias.name, self.attribute(self.constant(imported), alias.name))
            case ast.Try():
                raise Refusal("`finally` does not compile; put its lines after the `try`, and in each `except`")
            case _:
                raise Refusal(
                    _NOT_COMPILED.get(type(node), "this statement does not compile; move it to a plain filter")
                )

    # Assignment.

    def _keys_stored_in(self, name: str) -> list[ast.expr]:
        stores = (
            it
            for it in ast.walk(self.frame.definition)
            if isinstance(it, ast.Subscript) and isinstance(it.ctx, ast.Store)
        )
        return [store.slice for store in stores if isinstance(store.value, ast.Name) and store.value.id == name]

    def _is_record(self, name: str) -> bool:
        """An empty dict is the start of a record if only constant keys are put in it."""
        keys = self._keys_stored_in(name)
        return bool(keys) and all(isinstance(key, ast.Constant) and type(key.value) is str for key in keys)

    def _assigned_value(self, target: ast.expr, node: ast.expr) -> Value:
        """A dict that is kept, or gets other keys, is a hash table even if its first keys are constants."""
        is_table = not isinstance(target, ast.Name | ast.Tuple)
        if isinstance(target, ast.Name):
            is_table = any(
                isinstance(key, ast.Name | ast.Subscript | ast.Call) for key in self._keys_stored_in(target.id)
            )
        return self._as_table(node, self.evaluate(node)) if is_table else self.evaluate(node)

    def _as_table(self, node: ast.expr, value: Value) -> Value:
        if isinstance(node, ast.Dict) and all(node.keys) and value.family == "row":
            with self.at(node):
                return self._table(
                    dict, [(self.constant(key), item) for key, item in operators.fields_of(value).items()]
                )
        return value

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                if (
                    value.family == "lazy"
                    and value.kind.label == "iterator"
                    and self.frame.function.__module__ != prelude.__name__
                ):
                    raise Refusal(
                        "a range, a zip or a generator cannot be kept; put it in the `for` itself, or in list()"
                    )
                self.bind(name, value)
            case ast.Tuple(targets) | ast.List(targets):
                star = next((number for number, it in enumerate(targets) if isinstance(it, ast.Starred)), None)
                counts = (len(targets), None) if star is None else (star, len(targets) - star - 1)
                for inner, item in zip(targets, operators.unpack(self, value, *counts), strict=True):
                    self.assign(inner.value if isinstance(inner, ast.Starred) else inner, replace(item, is_fresh=False))
            case ast.Attribute(owner, name):
                self._set_attribute(self.peek(owner), self.mangled(name), value)
            case ast.Subscript(whole, index):
                self._set_item(whole, self.peek(whole), self.evaluate(index), value)

    def _set_attribute(self, owner: Value, name: str, value: Value) -> None:
        def one(owner: Value) -> None:
            if owner.family != "static":
                self.unsupported(lambda it: setattr(it, name, None), [owner], f"setting the attribute {name}")
            in_class = getattr(type(owner.constant), name, None)
            if isinstance(in_class, property) and isinstance(in_class.fset, FunctionType):
                self.inline(in_class.fset, [owner, value], {})
            elif isinstance(in_class, property) or type(owner.constant).__setattr__ not in (
                object.__setattr__,
                type.__setattr__,
            ):
                raise Refusal(f"{type(owner.constant).__name__} has its own way to set {name}; use a plain attribute")
            else:
                self.write_place(owner.constant, name, value)

        self.each([owner], one)

    def _change_row(self, node: ast.expr, whole: Value, change: Callable[[dict[str, Value]], object]) -> bool:
        """Gives the variable a changed copy of its record. False if it is no record."""
        if not any(alternative.family == "row" for alternative in whole.alternatives):
            return False
        if not (isinstance(node, ast.Name) and self.owns(node.id)):
            raise Refusal(operators.CHANGED_ROW)
        key = self.key_of(node.id)

        def one(row: Value) -> Value:
            if row.kind is kinds.ANY:  # Some records are the interpreter's, so all must be.
                self.knowledge.note(self.knowledge.many_shapes, key)
            if row.family != "row":
                self.unsupported(lambda it: operator.setitem(it, "", None), [row], "assigning to an item")
            change(fields := operators.fields_of(row))
            self._check_unwatched(key, row, fields)
            return self.row(fields)

        self.bind(node.id, self.each([self.as_now(node, whole)], one))
        return True

    def _check_unwatched(self, key: tuple[Any, str], row: Value, fields: dict[str, Value]) -> None:
        """A loop over the record, a view of it and a callee's parameter have copies, which would miss the change."""
        old = operators.fields_of(row)
        for looped, passed in self.looped_rows:
            later = [] if passed is None else list(old)[passed:]
            if looped == key and (list(old) != list(fields) or any(old[name] is not fields[name] for name in later)):
                raise Refusal("this changes a record during a loop over it; loop over a copy, as in list(row.items())")
        callers = list(itertools.takewhile(lambda scope: scope != key[0], (frame.key for frame in self.frames)))
        for (scope, _), value in self.variables.items():
            is_in_callee = scope != key[0] and scope not in callers and any(scope == it.key for it in self.frames)
            for kind in kinds.kinds_within([value.kind]):
                if (is_in_callee and kind.label == row.kind.label) or (kind.detail is kinds.View and scope == key[0]):
                    raise Refusal(operators.CHANGED_ROW)

    def _row_key(self, index: Value) -> str:
        if type(key := self.constant_of(index)) is not str:
            raise Refusal(operators.CHANGED_ROW)
        return key

    def _set_item(self, node: ast.expr, whole: Value, index: Value, item: Value) -> None:
        self.note_nesting(node, [item])
        if index.kind is kinds.UNKNOWN or item.kind is kinds.UNKNOWN:
            if isinstance(node, ast.Name) and self.key_of(node.id) in self.variables:
                self.bind(node.id, UNKNOWN)
        elif not self._change_row(node, whole, lambda fields: fields.update({self._row_key(index): item})):
            operators.set_item(self, whole, index, item)

    def _pop_field(self, node: ast.expr, whole: Value, index: Value, default: Value | None = None) -> Value:
        def absent() -> Value:
            return default or self.fail(raise_error(KeyError), [index])

        whole = self.as_now(node, whole)
        found = self.each([whole], lambda it: operators.field(self, it, index, absent) if it.family == "row" else it)
        self._change_row(node, whole, lambda fields: fields.pop(self._row_key(index), None))
        return found

    def _delete(self, target: ast.expr) -> None:
        match target:
            case ast.Name(name):
                self.read_name(name)
                self.bind(name, UNBOUND)
            case ast.Subscript(node, index):
                whole, key = self.peek(node), self.evaluate(index)
                if any(alternative.family == "row" for alternative in whole.alternatives):
                    self._pop_field(node, whole, key)
                else:
                    operators.delete_item(self, whole, key)
            case _:
                raise Refusal("an attribute cannot be deleted here; set it to None")

    def _update(self, node: ast.AugAssign) -> None:
        function, target = BINARY[type(node.op)], node.target

        def updated(old: Value) -> Value:
            def one(old: Value, other: Value) -> Value:
                if old.family == "list" and function is operator.add:
                    return operators.extend(self, old, other)
                if old.family == "array" and other.family in ("array", *kinds.NUMBERS):
                    return operators.update_array(self, function, old, other)
                if old.family in kinds.HELD and not (numbers.is_big(old) or old.kind.is_inline):
                    return self.interpret(operators.in_place(function), [old, other], "this operator")
                if old.family in ("row", *kinds.CONTAINERS):
                    raise Refusal(f"this operator does not compile for {old.kind}; assign a new one, or write a loop")
                return operators.binary(self, function, old, other)

            return self.each([old, self.evaluate(node.value)], one)

        if isinstance(target, ast.Subscript):
            whole, index = self.pair(target.value, target.slice)
            with self.at(target):
                old = operators.get_item(self, whole, index)
            self._set_item(target.value, whole, index, updated(old))
        elif isinstance(target, ast.Attribute):
            owner, name = self.peek(target.value), self.mangled(target.attr)
            self._set_attribute(owner, name, updated(self.attribute(owner, name)))
        else:
            self.assign(target, updated(self.peek(target)))

    # Control.

    def _loop(self, node: ast.While | ast.For) -> None:
        done, after = self.label(), self.label()

        def body(again: Any, passed: int = 0) -> None:
            self.frame.loops.append((again, after))
            self.looped_rows.append(self._looped_row(node, passed))
            try:
                self.run(node.body)
            finally:
                self.frame.loops.pop()
                self.looped_rows.pop()

        with self.maybe():
            if isinstance(node, ast.While):
                with self.loop(using=[]) as again:
                    self.require_true(node.test, done)
                    body(again)
            elif (source := self.iterable(node.iter)).family == "tuple" and len(source.items) <= _MOST_UNROLLED:
                for passed, item in enumerate(source.items, 1):
                    again = self.label()
                    with self.maybe():
                        self.assign(node.target, replace(item, is_fresh=False))
                        body(again, passed)
                        self.jump(again)
                    self.arrive(again)
                self.jump(done)
            else:
                step = operators.steps(self, source)
                with self.loop(using=[source]) as again:
                    self.assign(node.target, replace(step(done), is_fresh=False))
                    body(again)
        with self.maybe():
            self.arrive(done)
            self.run(node.orelse)
            self.jump(after)
        self.arrive(after)

    def _looped_row(self, node: ast.While | ast.For, passed: int) -> tuple[Any, int | None]:
        match getattr(node, "iter", None):
            case ast.Name(name) | ast.Call(ast.Attribute(ast.Name(name), "keys")):
                return self.key_of(name), None
            case ast.Call(ast.Attribute(ast.Name(name), "values" | "items")):
                return self.key_of(name), passed
        return None, None

    def _match(self, node: ast.Match) -> None:
        subject, end = self.evaluate(node.subject), self.label()

        def matches(pattern: ast.pattern) -> Any:
            match pattern:
                case ast.MatchValue(value):
                    return comparing.holds(self, operator.eq, subject, self.peek(value))
                case ast.MatchSingleton(constant):
                    return comparing.truth(self, comparing.is_identical(self, subject, self.constant(constant)))
                case ast.MatchOr(patterns):
                    return functools.reduce(operator.or_, map(matches, patterns))
                case ast.MatchAs(None, name):
                    self.bind(name or "_ of match", subject)
                    return self.code.word(1)
            raise Refusal("only patterns of plain values compile; write it with `if`")

        with self.maybe():
            for case in node.cases:
                following = self.label()
                with self.maybe():
                    self.require(matches(case.pattern), following)
                    if case.guard:
                        self.require_true(case.guard, following)
                    self.run(case.body)
                    self.jump(end)
                self.arrive(following)
            self.jump(end)
        self.arrive(end)

    def _raise(self, node: ast.Raise) -> None:
        if node.exc is None:
            if self.key_of(f"exception {self.open_handlers}") not in self.variables:
                raise Refusal("a bare `raise` compiles only inside its `except`; pass the exception, and raise that")
            self.fail(_raise, [self.read_name(f"exception {self.open_handlers}")])
        if not isinstance(node.exc, ast.Call):
            self.fail(_raise, [self.peek(node.exc)])
        maker, values = self.peek(node.exc.func), self.spread(node.exc.args)
        keywords = {str(keyword.arg): self.evaluate(keyword.value) for keyword in node.exc.keywords}
        calls.ask_with_keywords(
            self, lambda make, *given, **named: _raise(make(*given, **named)), [maker, *values], keywords
        )
        self.leave(self.handler)

    def _try(self, node: ast.Try) -> None:
        outer, caught, end = self.handler, self.label(), self.label()
        with self.maybe():
            self.handler = caught
            try:
                self.run(node.body)
            finally:
                self.handler = outer
            self.run(node.orelse)
            self.jump(end)
        with self.maybe():
            self.arrive(caught)
            for clause in node.handlers:
                classes = self.peek(clause.type) if clause.type else self.constant(BaseException)
                error = self.ask("catch", [classes], kinds.join(kinds.NONE, kinds.ANY))
                is_caught = self.undecided() if error.kind is kinds.UNKNOWN else error.word.ne(kinds.NONE.tag)
                self.branch(is_caught, handled := self.label(), following := self.label())
                with self.maybe():
                    self.arrive(handled)
                    self.open_handlers += 1
                    for name in filter(None, (f"exception {self.open_handlers}", clause.name)):
                        self.bind(name, error.alternatives[-1])
                    try:
                        self.run(clause.body)
                    finally:
                        self.open_handlers -= 1
                    if clause.name:
                        self.bind(clause.name, UNBOUND)
                    self.jump(end)
                self.arrive(following)
            self.jump(outer)
        self.arrive(end)

    # Calls.

    def call_node(self, node: ast.Call) -> Value:
        owner = None
        match node.func:
            case ast.Attribute(ast.Call(ast.Name("super"), []), name):
                function = self._inherited(name)
            case ast.Attribute(inner, _):
                function, owner = NOTHING, self.peek(inner)
            case _:
                function = self.peek(node.func)
        stored = len(self.stored)
        arguments, keywords = self._arguments(node, function)
        if owner is None:
            result = self.call_value(function, arguments, keywords)
        else:
            assert isinstance(node.func, ast.Attribute)
            owner = self.as_now(node.func.value, owner)
            if node.func.attr == "setdefault" and len(node.args) == len(arguments) == 2:
                arguments[1] = self._as_table(node.args[1], arguments[1])
            changed = self._call_changing_row(node.func, owner, arguments, keywords)
            result = changed or self.call_on(owner, self.mangled(node.func.attr), arguments, keywords)
        if (result.kind.has("row") and not result.is_fresh) or any(kind.has("row") for kind in self.stored[stored:]):
            for argument in (*node.args, *(keyword.value for keyword in node.keywords)):
                self.disown(argument)
        return result

    def _arguments(self, node: ast.Call, function: Value) -> tuple[list[Value], dict[str, Value]]:
        name = getattr(function.constant, "__name__", getattr(node.func, "attr", ""))
        match node.args:
            case [ast.GeneratorExp(_, [_, _, *_]) as first, *rest] if name in ("any", "all", *_TAKING_ALL):
                with self.at(first):
                    made = self.comprehension(first, {"any": True, "all": False}.get(name))
                return [made, *self.spread(rest)], self._keywords(node.keywords)
        groups = [self.spread([it], self._argument) for it in node.args]
        keywords = self._keywords(node.keywords)
        keywords |= {it.arg: self.as_now(it.value, keywords[it.arg]) for it in node.keywords if it.arg}
        arguments = [self.as_now(it, value) for it, group in zip(node.args, groups, strict=True) for value in group]
        return arguments, keywords

    def _argument(self, node: ast.expr) -> Value:
        """The callee owns a record that its owner here never mentions again, and so may change it."""
        value, frame = self.peek(node), self.frame
        if not (isinstance(node, ast.Name) and self.owns(node.id)) or frame.loops or frame.renamed:
            return value
        inner = [it for it in ast.walk(frame.definition) if it is not frame.definition]
        if any(isinstance(it, ast.Lambda | ast.FunctionDef | ast.While | ast.GeneratorExp) for it in inner):
            return value
        uses = [it for it in inner if isinstance(it, ast.Name) and it.id == node.id and it is not node]
        is_last = all(it.lineno < frame.statement.lineno for it in uses)
        return replace(value, is_fresh=True) if is_last else value

    def _keywords(self, nodes: Sequence[ast.keyword]) -> dict[str, Value]:
        found = {}
        for node in nodes:
            value = self.peek(node.value)
            if node.arg:
                found[node.arg] = value
            elif value.family == "row":
                found |= operators.fields_of(value)
            elif value.family == "dict" and "changed" in value.kind.contents.marks:
                raise Refusal("`**` of a dict that changes here does not compile; write the arguments out")
            elif type(held := self.constant_of(value)) is dict:
                found |= {name: self.read_place(held, name) for name in held}
            elif value.kind is kinds.UNKNOWN:
                found["unknown keywords"] = value
            else:
                raise Refusal("`**` needs keys that are the same for all records; write the arguments out")
        return found

    def _call_changing_row(
        self, node: ast.Attribute, owner: Value, arguments: list[Value], keywords: dict[str, Value]
    ) -> Value | None:
        if node.attr in ("setdefault", "update"):
            fields = [field for it in arguments for field in (it.items if it.family == "row" else [it])]
            self.note_nesting(node.value, [*fields, *keywords.values()])
        if not any(alternative.family == "row" for alternative in owner.alternatives):
            return None
        if node.attr == "pop" and len(arguments) in (1, 2):
            return self._pop_field(node.value, owner, *arguments)
        if node.attr == "setdefault" and len(arguments) == 2 and arguments[0].kind is not kinds.UNKNOWN:
            self._change_row(
                node.value, owner, lambda fields: fields.setdefault(self._row_key(arguments[0]), arguments[1])
            )
            return operators.get_item(self, self.peek(node.value), arguments[0])
        if node.attr == "update" and all(argument.family == "row" for argument in arguments):
            changes = [*map(operators.fields_of, arguments), keywords]
            self._change_row(node.value, owner, lambda fields: [fields.update(change) for change in changes])
            return NOTHING
        return None

    def _inherited(self, name: str) -> Value:
        function, first = self.frame.function, self.frame.definition.args.args[0].arg
        cls = (function.__closure__ or ())[function.__code__.co_freevars.index("__class__")].cell_contents
        return self.constant(getattr(super(cls, self.read_name(first).constant), name))

    def call_on(self, owner: Value, name: str, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        def one(owner: Value) -> Value:
            if owner.family == "static":
                return self.call_value(self.attribute(owner, name), arguments, keywords)
            return self.call_method(owner, name, arguments, keywords)

        return self.each([owner], one)

    def call_value(self, function: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        def one(function: Value) -> Value:
            if function.kind.label == "function":
                return function.kind.detail(arguments, keywords)
            if function.family == "object":
                return calls.call_by_interpreter(self, call_first, [function, *arguments], keywords, "this call")
            if function.family != "static":
                self.unsupported(lambda it: it(), [function], "a call")
            return self._call(function.constant, arguments, keywords)

        return self.each([function], one)

    def _call(self, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        function = getattr(function, "_hws_plain", function) if isinstance(function, functools.partial) else function
        if found := self.call_engine(function, arguments, keywords):
            return found
        owner = getattr(function, "__self__", None)
        if isinstance(owner, logging.Logger | logging.LoggerAdapter):
            return calls.ask_with_keywords(self, function, arguments, keywords)
        if function in (builtins.hasattr, builtins.getattr) and len(arguments) > 1 and arguments[0].family == "static":
            return self._look_up(function, *arguments)
        if kernels.is_kernel(function):
            given = _bind(self, function.py_func, arguments, keywords)
            return (
                self.each(list(given.values()), functools.partial(kernels.call_kernel, self, function))
                if given is not None
                else UNKNOWN
            )
        if outcome := getattr(type(function), "__hash__", None) and calls.call_function(
            self, function, arguments, keywords
        ):
            return outcome if isinstance(outcome, Value) else self.inline(outcome, arguments, keywords)
        if isinstance(function, functools.partial):
            fixed = {name: self.read_place(function.keywords, name) for name in function.keywords}
            return self._call(function.func, [*map(self.constant, function.args), *arguments], fixed | keywords)
        if isinstance(function, MethodType) and not sources.is_of_library(function.__func__):
            return self._call(function.__func__, [self.constant(owner), *arguments], keywords)
        if isinstance(function, FunctionType) and not sources.is_of_library(function):
            return self.inline(function, arguments, keywords)
        if isinstance(
            call := inspect.getattr_static(type(function), "__call__", None), FunctionType
        ) and not sources.is_of_library(call):
            return self.inline(call, [self.constant(function), *arguments], keywords)
        name = f"{getattr(function, '__qualname__', type(function).__name__)}()"
        functions = [function, *(it.constant for it in (*arguments, *keywords.values()) if it.family == "static")]
        if any(function is it for it in _NOT_FOR_INTERPRETER) or not all(map(_runs_no_code_of_users, functions)):
            raise Refusal(
                f"{name} does not compile here; do it in start(), or in a plain filter before or after this one"
            )
        return calls.call_by_interpreter(self, call_first, [self.constant(function), *arguments], keywords, name)

    def _look_up(self, function: Any, owner: Value, name: Value, default: Value | None = None) -> Value:
        if type(known := self.constant_of(name)) is not str:
            if name.kind is kinds.UNKNOWN:
                return UNKNOWN
            raise Refusal(f"{function.__name__}() needs a name that is the same for all records; use a dict")
        if function is builtins.getattr and default is None:
            return self.attribute(owner, known)
        found = self.read_place(owner.constant, known)
        if function is builtins.hasattr:
            return self.each([found], lambda it: self.boolean(it.kind is not kinds.UNBOUND))
        return self.each([found], lambda it: default if it.kind is kinds.UNBOUND else it)

    def inline(self, function: FunctionType, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        definition = sources.definition_of(function)
        given = _bind(self, function, arguments, keywords)
        if given is None:
            return UNKNOWN
        frame = Frame(function, self.site(), definition, self.label(), definition)
        is_generator = inspect.isgeneratorfunction(function)
        if is_generator and not getattr(function, "_hws_compiled", False):
            raise Refusal(f"{function.__name__}() is a generator, which does not compile; have it return a list")
        if is_generator:
            given["yielded items"] = new(self, list)
        result = self._run_function(frame, given)
        return given["yielded items"] if is_generator else result

    def _run_function(self, frame: Frame, given: dict[str, Value]) -> Value:
        if len(self.frames) > _DEEPEST_CALLS or sum(it.definition is frame.definition for it in self.frames) > 2 * (
            frame.function.__module__ == prelude.__name__
        ):
            raise Refusal(f"{frame.definition.name}() calls itself, which does not compile; write a loop")
        with self.within(frame), self.maybe():
            for name, value in given.items():
                self.bind(name, value)
            self.run(frame.definition.body)
            self.jump(frame.returned)
        result = self.arrive(frame.returned)
        live = {frame.key for frame in self.frames}
        self.variables = {key: value for key, value in self.variables.items() if key[0] in live}
        return result

    def nested_function(self, definition: ast.FunctionDef) -> Value:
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
            site = self.site()
            outer = {key[1]: key for key in self.variables if key[0] == home.key} | home.renamed
            own = {name: (site, name) for name in (*names, *assigned_names(definition))}
            return self._run_function(
                Frame(home.function, site, definition, self.label(), definition, [], outer | own), given
            )

        return local_function(call)


def _bind(
    emit: Expressions, function: Any, arguments: list[Value], keywords: dict[str, Value]
) -> dict[str, Value] | None:
    """By parameter. None if it is not yet known what some arguments are."""
    signature = calls.signature_of(function, follow_wrapped=False)
    try:
        bound = signature.bind(*arguments, **keywords)
    except TypeError as error:
        if any(value.kind is kinds.UNKNOWN for value in (*arguments, *keywords.values())):
            return None
        raise Refusal(f"{function.__name__}() cannot be called so: {error}") from None
    given = {}
    for name, parameter in signature.parameters.items():
        value = bound.arguments.get(name, MISSING)
        if parameter.kind is parameter.VAR_POSITIONAL:
            given[name] = tuple_value(() if value is MISSING else value)
        elif parameter.kind is parameter.VAR_KEYWORD:
            given[name] = emit.row({} if value is MISSING else value)
        else:
            given[name] = emit.constant(parameter.default) if value is MISSING else value
    return given


def _runs_no_code_of_users(function: Any) -> bool:
    """The interpreter would run such code with the attributes and globals as they were before the records came."""
    if isinstance(function, type) and not sources.is_of_library(function):
        is_plain = dataclasses.is_dataclass(function) and not hasattr(function, "__post_init__")
        return is_plain or issubclass(function, enum.Enum)
    return not isinstance(function, FunctionType) or sources.is_of_library(function)


def _raise(error: Any) -> None:
    raise error
