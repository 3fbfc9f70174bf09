"""Translates names, attributes and expressions. Statements and calls are added by the subclass in `statements`."""

from __future__ import annotations

import ast
import builtins
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

from hws.translator import (
    arrays,
    calls,
    comparing,
    containers,
    kinds,
    numbers,
    operators,
    sources,
    text,
    times,
)
from hws.translator.containers import List, Table, raise_error
from hws.translator.emitter import (
    NOTHING,
    UNBOUND,
    UNKNOWN,
    Frame,
    Label,
    Unreachable,
    Value,
    tuple_value,
)
from hws.translator.encoding import MISSING
from hws.translator.interpreter import Interpreting, can_pass
from hws.translator.kinds import Kind, Refusal
from hws.translator.text import Step

BINARY: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.MatMult: operator.matmul,
}
_UNARY: dict[type, Callable[..., Any]] = {ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_WITHOUT_EFFECTS = (ast.Constant, ast.Name, ast.BinOp, ast.operator, ast.Load)
_CONVERSIONS: dict[int, Any] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class Expressions(Interpreting):
    """A record's dict is a value here, and an object in Python. So it may be changed only while one variable owns it.

    The variable "owns NAME" says so. Any use of the name that could leave a second reference ends that.
    """

    def call_node(self, node: ast.Call) -> Value:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Value) -> None:
        raise NotImplementedError

    def read_place(self, holder: Any, name: str) -> Value:
        raise NotImplementedError

    def inline(self, function: FunctionType, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        raise NotImplementedError

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @contextmanager
    def at(self, node: Any) -> Iterator[None]:
        frame, outer = self.frame, self.frame.node
        frame.node = node
        try:
            yield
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

    # Variables.

    def key_of(self, name: str) -> tuple[Any, str]:
        return self.frame.renamed.get(name) or (self.frame.key, name)

    def bind(self, name: str, value: Value) -> None:
        key = self.key_of(name)
        if value.is_fresh and self._is_for_interpreter(key, value):
            value = self.each([value], lambda it: self.hand_over(it) if it.family == "row" else it)
        owned = {(key[0], f"owns {key[1]}"): self.boolean(value.is_fresh)} if value.kind.has("row") else {}
        self.variables = self.variables | {key: replace(value, is_fresh=False) if value.is_fresh else value} | owned

    def _is_for_interpreter(self, key: tuple[Any, str], record: Value) -> bool:
        """A record of many shapes becomes a dict of Python's. No other variable holds it yet, so that does not show."""
        if key in self.knowledge.nesting or not record.kind.has("row") or not can_pass(record.kind):
            return False
        if key not in self.knowledge.many_shapes and len(kinds.shapes_of(record.kind)) > kinds.MOST_SHAPES:
            self.knowledge.note(self.knowledge.many_shapes, key)
            raise Refusal("this record has many shapes")  # The next pass knows that from its beginning.
        return key in self.knowledge.many_shapes

    def note_nesting(self, node: ast.expr, items: Sequence[Value]) -> None:
        """The interpreter's dict cannot keep what compiled code holds."""
        if isinstance(node, ast.Name) and not all(can_pass(item.kind, is_item=True) for item in items):
            self.knowledge.note(self.knowledge.nesting, self.key_of(node.id))

    def owns(self, name: str) -> bool:
        key = self.key_of(name)
        flag = self.variables.get((key[0], f"owns {key[1]}"), UNBOUND)
        return flag.constant is True

    def disown(self, node: ast.expr) -> None:
        if isinstance(node, ast.Name) and self.owns(node.id):
            self.bind(node.id, self.variables[self.key_of(node.id)])

    def read_name(self, name: str) -> Value:
        function = self.frame.function
        code = function.__code__
        if self.key_of(name) in self.variables or name in (*code.co_varnames, *code.co_cellvars):
            message = f"cannot access local variable {name!r} where it is not associated with a value"
            return self.bound(self.variables.get(self.key_of(name), UNBOUND), raise_error(UnboundLocalError, message))
        if name in code.co_freevars and function.__closure__:
            found = self.read_place(function.__closure__[code.co_freevars.index(name)], "cell_contents")
        elif name not in function.__globals__ and hasattr(builtins, name):
            return self.constant(getattr(builtins, name))
        else:
            found = self.read_place(function.__globals__, name)
        return self.bound(found, raise_error(NameError, f"name {name!r} is not defined"))

    def bound(self, value: Value, fail: Callable[[], Any]) -> Value:
        if not any(alternative.kind is kinds.UNBOUND for alternative in value.alternatives):
            return value
        return self.each([value], lambda it: self.fail(fail) if it.kind is kinds.UNBOUND else it)

    # Attributes.

    def attribute(self, owner: Value, name: str) -> Value:
        return self.each([owner], lambda alternative: self._attribute(alternative, name))

    def _attribute(self, owner: Value, name: str) -> Value:
        if owner.family == "static":
            holder = owner.constant
            if name == "__dict__":
                raise Refusal("`__dict__` does not compile; name each attribute, or use getattr()")
            in_class = None if isinstance(holder, type | ModuleType) else getattr(type(holder), name, None)
            is_given_away = id(holder) in self.knowledge.given_away and not isinstance(holder, type | ModuleType)
            if isinstance(holder, dict) or (
                is_given_away and not callable(in_class) and sources.is_of_library(type(holder))
            ):
                return self.leave_to_interpreter(operator.attrgetter(name), [owner])
            if isinstance(in_class, property) and isinstance(in_class.fget, FunctionType):
                return self.inline(in_class.fget, [owner], {})
            fail = raise_error(AttributeError, f"{type(holder).__name__!r} object has no attribute {name!r}")
            return self.bound(self.read_place(holder, name), fail)
        if owner.family == "tuple" and name in getattr(owner.kind.detail, "_fields", ()):
            return owner.items[owner.kind.detail._fields.index(name)]
        if found := times.attribute(self, owner, name):
            return found
        if owner.family == "array" and (found := arrays.attribute(self, owner, name)):
            return found
        if owner.family in (*kinds.CONTAINERS, *kinds.TEXTS) and hasattr(kinds.class_of(owner.kind), name):
            self.bound_containers.append(owner)
            return local_function(lambda arguments, keywords: self.call_method(owner, name, arguments, keywords))
        return self.interpret(operator.attrgetter(name), [owner], f"the attribute {name}")

    def call_method(self, owner: Value, name: str, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        found = calls.call_method(self, owner, name, arguments, keywords)
        return found if isinstance(found, Value) else self.inline(found, [owner, *arguments], keywords)

    def mangled(self, name: str) -> str:
        """Python adds the class's name to a private attribute's."""
        scopes = self.frame.function.__qualname__.split(".")[:-1]
        is_private = name.startswith("__") and not name.endswith("__") and scopes and scopes[-1] != "<locals>"
        return f"_{scopes[-1].lstrip('_')}{name}" if is_private else name

    # Conditions.

    def test(self, node: ast.expr, yes: Label, no: Label) -> None:
        """Jumps to one of the labels. In each branch, a variable has only the kinds that pass the test."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                self.test(operand, no, yes)
            case ast.BoolOp(joint, [*firsts, last]):
                with self.maybe():
                    for first in firsts:
                        onward = self.label()
                        self.test(first, *((onward, no) if isinstance(joint, ast.And) else (yes, onward)))
                        self.arrive(onward)
                    self.test(last, yes, no)
            case (
                ast.Name(name)
                | ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot()], [ast.Constant()])
                | ast.Call(ast.Name("isinstance"), [ast.Name(name), _])
            ) if self.variables.get(self.key_of(name), UNBOUND).family == "union":

                def narrowed(alternative: Value) -> None:
                    self.variables = self.variables | {self.key_of(name): alternative}
                    self.branch(comparing.truth(self, self.peek(node)), onward := self.label(), no)
                    self.arrive(onward)
                    self.leave(yes)

                with self.maybe():
                    self.each([self.variables[self.key_of(name)]], narrowed)
            case _:
                with self.maybe(), self.at(node):
                    self.branch(comparing.truth(self, self.peek(node)), yes, no)

    def require_true(self, node: ast.expr, otherwise: Label) -> None:
        self.test(node, onward := self.label(), otherwise)
        self.arrive(onward)

    # Expressions.

    def evaluate(self, node: ast.expr) -> Value:
        value = self.peek(node)
        self.disown(node)
        return value

    def peek(self, node: ast.expr) -> Value:
        """For a use that keeps no reference to the value."""
        in_hand = len(self.in_hand)
        with self.at(node):
            value = self._value(node)
        if not value.kind.has("lazy"):
            self.put_down(in_hand)
        return self.take_in_hand(value)

    def as_now(self, node: ast.expr, value: Value) -> Value:
        """A value that was peeked at earlier in the statement. What came in between may have changed a record."""
        if not (isinstance(node, ast.Name) and value.kind.has("row") and self.key_of(node.id) in self.variables):
            return value
        if self.variables[self.key_of(node.id)].words is value.words:
            return value
        if any(isinstance(it, ast.NamedExpr) and it.target.id == node.id for it in ast.walk(self.frame.node)):
            raise Refusal(f"{node.id} is both used and assigned here; make it two statements")
        return self.peek(node)

    def pair(self, first: ast.expr, second: ast.expr) -> tuple[Value, Value]:
        left, right = self.peek(first), self.peek(second)
        return self.as_now(first, left), right

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value):
                return self.constant(value)
            case ast.Name(name):
                return self.read_name(name)
            case ast.Attribute(owner, name):
                return self.attribute(self.peek(owner), self.mangled(name))
            case ast.Subscript(whole, index):
                return operators.get_item(self, *self.pair(whole, index))
            case ast.Slice(lower, upper, step):
                return tuple_value([self.evaluate(it) if it else NOTHING for it in (lower, upper, step)], arrays.Slice)
            case ast.BinOp(ast.BinOp() | ast.UnaryOp() as left, ast.BitAnd() | ast.Mod(), _) if mask := self._mask(
                node
            ):
                return self._masked(node, left, mask)
            case ast.BinOp(left, binary, right):
                return operators.binary(self, BINARY[type(binary)], *self.pair(left, right))
            case ast.UnaryOp(ast.Not(), operand):
                return self.boolean(comparing.truth(self, self.peek(operand)).eq(0))
            case ast.UnaryOp(unary, operand):
                return operators.unary(self, _UNARY[type(unary)], self.peek(operand))
            case ast.BoolOp(joint, operands):
                return self._either(isinstance(joint, ast.And), operands)
            case ast.Compare(left, comparisons, rights):
                return self._compare(left, self.peek(left), comparisons, rights)
            case ast.IfExp(condition, if_true, if_false):
                self.test(condition, yes := self.label(), no := self.label())
                return self.meet((yes, lambda: self.evaluate(if_true)), (no, lambda: self.evaluate(if_false)))
            case ast.NamedExpr(target, inner):
                self.assign(target, found := replace(self.evaluate(inner), is_fresh=False))
                return found
            case ast.Call():
                return self.call_node(node)
            case ast.Tuple(items):
                return tuple_value(self.spread(items))
            case ast.List(items):
                return self._list(items)
            case ast.Set(items):
                return self._table(set, [(item, NOTHING) for item in self.spread(items)])
            case ast.Dict():
                return self._dict(node)
            case ast.JoinedStr(parts):
                texts = [self.peek(part) for part in parts] or [self.constant("")]
                return functools.reduce(functools.partial(operators.binary, self, operator.add), texts)
            case ast.FormattedValue(inner, conversion, specification):
                return self._formatted(self.peek(inner), conversion, specification)
            case ast.GeneratorExp(_, [_]):
                return self._generator(node)
            case ast.GeneratorExp():
                raise Refusal(
                    "a generator with several `for` compiles only inside sum(), any(), join() and their like; "
                    "write it as loops, or as a list"
                )
            case ast.ListComp() | ast.SetComp() | ast.DictComp():
                return self.comprehension(node)
            case ast.Lambda():
                return self.nested_function(sources.as_definition(node))
        raise Refusal(f"`{ast.unparse(node)}` does not compile; use a plain loop, and send or append each result")

    def _mask(self, node: ast.BinOp) -> int | None:
        """Of `... & 0xFFFF` or `... % 2**16`, if it is a constant of up to 64 bits."""
        match node.right:
            case ast.Attribute(ast.Name() as named, name):
                owner = self.peek(named)
                is_fixed = owner.family == "static" and not isinstance(getattr(type(owner.constant), name, 0), property)
            case right:
                is_fixed = all(isinstance(it, _WITHOUT_EFFECTS) for it in ast.walk(right)) and all(
                    self.variables.get(self.key_of(it.id), NOTHING).constant is not MISSING
                    for it in ast.walk(right)
                    if isinstance(it, ast.Name)
                )
        if not is_fixed or (found := self.peek(node.right)).family not in ("int", "static"):
            return None
        if type(number := found.place.get() if found.place else found.constant) is not int:
            return None
        if isinstance(node.op, ast.Mod):
            number = number - 1 if number > 0 and number.bit_count() == 1 else 0
        return number if 0 < number < 2**64 and self.constant_of(found) is not MISSING else None

    def _masked(self, node: ast.BinOp, left: ast.expr, mask: int) -> Value:
        def one(value: Value) -> Value:
            if value.kind.detail is numbers.Wrapped:
                return numbers.masked(value.items[0].word & mask, [mask])
            return operators.binary(self, BINARY[type(node.op)], value, self.peek(node.right))

        return self.each([self._wrapping(left)], one)

    def _wrapping(self, node: ast.expr) -> Value:
        """The low 64 bits of a result depend only on those of the operands, so under a mask ints may wrap."""
        match node:
            case ast.BinOp(left, binary, right) if BINARY[type(binary)] in numbers.WRAPPING:
                function = BINARY[type(binary)]
                first = self._wrapping(left)
                values = [first, self.peek(right) if function is operator.lshift else self._wrapping(right)]
            case ast.UnaryOp(ast.Invert() | ast.USub() as unary, operand):
                function, values = _UNARY[type(unary)], [self._wrapping(operand)]
            case _:
                return self.peek(node)
        with self.at(node):
            return self.each(values, functools.partial(operators.wrapping, self, function))

    def spread(self, nodes: Sequence[ast.expr], evaluate: Callable[[ast.expr], Value] | None = None) -> list[Value]:
        values = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append((evaluate or self.evaluate)(node))
            elif (starred := self.evaluate(node.value)).family in ("tuple", "unknown"):
                values += starred.items if starred.family == "tuple" else [UNKNOWN]
            else:
                raise Refusal(f"`*` takes a tuple, whose length is known, and not {starred.kind}; write the items out")
        return values

    def _either(self, is_and: bool, operands: Sequence[ast.expr]) -> Value:
        first = self.evaluate(operands[0])
        if len(operands) == 1:
            return first
        stop, onward = self.label(), self.label()

        def decide(alternative: Value) -> None:
            is_true = comparing.truth(self, alternative)
            self.choose(is_true.eq(0) if is_and else is_true, lambda: self.leave(stop, alternative))

        with self.maybe():
            decide(first) if first.kind is kinds.UNKNOWN else self.each([first], decide)
            self.jump(onward)
        with self.maybe():
            self.arrive(onward)
            self.jump(stop, self._either(is_and, operands[1:]))
        return self.arrive(stop)

    def _compare(self, first: ast.expr, left: Value, comparisons: list[ast.cmpop], rights: list[ast.expr]) -> Value:
        comparison, node = comparisons[0], rights[0]
        is_in = isinstance(comparison, ast.In | ast.NotIn)
        is_literal = is_in and isinstance(node, ast.List | ast.Set) and len(rights) == 1
        right = tuple_value(self.spread(node.elts)) if is_literal else self.peek(node)  # type: ignore[attr-defined]
        left = self.as_now(first, left)
        if is_in:
            result = operators.contains(self, right, left)
        elif isinstance(comparison, ast.Is | ast.IsNot):
            result = comparing.is_identical(self, left, right)
        else:
            result = comparing.compare(self, _COMPARISONS[type(comparison)], left, right)
        if isinstance(comparison, ast.NotIn | ast.IsNot):
            result = self.boolean(comparing.truth(self, result).eq(0))
        if len(rights) == 1:
            return result
        rest = functools.partial(self._compare, node, right, comparisons[1:], rights[1:])
        return self.choose(comparing.truth(self, result), rest, lambda: result)

    def _formatted(self, value: Value, conversion: int, specification: ast.expr | None) -> Value:
        if conversion in _CONVERSIONS:
            value = calls.call_function(self, _CONVERSIONS[conversion], [value], {})  # type: ignore[assignment]
        extra = [self.peek(specification)] if specification else []

        def one(value: Value, *extra: Value) -> Value:
            is_as_str = value.family in ("str", "int", "float", "none") or numbers_are_signed(value.kind)
            return text.formatted(self, value, *extra or ([] if is_as_str else [self.constant("")]))

        return self.each([value, *extra], one)

    def _list(self, nodes: Sequence[ast.expr]) -> Value:
        made = containers.new(self, list)
        for node in nodes:
            if isinstance(node, ast.Starred):
                operators.extend(self, made, self.evaluate(node.value))
            else:
                List(self, made).append(self.evaluate(node))
        return made

    def _table(self, cls: type, pairs: Sequence[tuple[Value, Value]]) -> Value:
        if any(value.kind is kinds.UNKNOWN for pair in pairs for value in pair):
            return UNKNOWN
        made = Table(self, containers.new(self, cls))
        for key, item in pairs:
            made.set_item(key, item)
        return made.value

    def _dict(self, node: ast.Dict) -> Value:
        """It is a record if its keys are constant texts, and otherwise a hash table."""
        parts = [
            (self.evaluate(key) if key else None, (self.evaluate if key else self.peek)(it))
            for key, it in zip(node.keys, node.values, strict=True)
        ]
        if any(value and value.kind is kinds.UNKNOWN for part in parts for value in part):
            return UNKNOWN
        if not parts or not all(key is None or type(self.constant_of(key)) is str for key, _ in parts):
            if any(key is None for key, _ in parts):
                raise Refusal("`**` goes only with keys that are the same for all records")
            return self._table(dict, parts)  # type: ignore[arg-type]

        def build(*spread: Value) -> Value:
            fields, rows = {}, iter(spread)
            if any(row.family in kinds.HELD for row in spread):
                pieces = [self.row({self.constant_of(key): item}) if key else next(rows) for key, item in parts]
                return self.interpret(_merged, pieces, "`**`")
            for key, item in parts:
                if key is not None:
                    fields[self.constant_of(key)] = item
                elif (row := next(rows)).family == "row":
                    fields |= operators.fields_of(row)
                else:
                    self.unsupported(lambda it: {**it}, [row], "`**`")
            return self.row(fields)

        return self.each([item for key, item in parts if key is None], build)

    # Comprehensions, and functions within functions.

    def scope_for(self, node: Any, names: Iterator[str]) -> Frame:
        """A frame that sees the variables of this one, and has these of its own."""
        outer = self.frame
        own = {name: (self.frames[0].key, f"{name} of {hash((self.site(), node))}") for name in names}
        return replace(outer, renamed=outer.renamed | own, loops=[])

    @contextmanager
    def within(self, frame: Frame) -> Iterator[None]:
        self.frames.append(frame)
        try:
            yield
        finally:
            self.frames.pop()

    def iterable(self, node: ast.expr) -> Value:
        """Like `peek`, but the pieces of `split()` need no list."""
        match node:
            case ast.Call(ast.Attribute(owner, "split"), arguments, keywords) if all(it.arg for it in keywords):
                with self.at(node):
                    whole, given = self.peek(owner), self.spread(arguments)
                    named = {str(keyword.arg): self.evaluate(keyword.value) for keyword in keywords}
                    if len([it for it in whole.alternatives if it.kind is not kinds.NONE]) == 1:
                        whole = operators.single(self, whole, operator.attrgetter("split"), "split()")
                    if whole.family in kinds.TEXTS:
                        return calls.bind(calls.split, "split", self, whole, *given, **named)
                    return self.call_on(whole, "split", given, named)
        return self.peek(node)

    def call_on(self, owner: Value, name: str, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        raise NotImplementedError

    def _generator(self, node: ast.GeneratorExp) -> Value:
        (clause,), home = node.generators, self.frame
        source, scope = self.iterable(clause.iter), self.scope_for(node, assigned_names(node.generators[0].target))
        # It may outlive the call that makes it, as in `map`, and then takes that call's variables along.
        taken = {key: value for key, value in self.variables.items() if key[0] == home.key}

        for value in taken.values():
            self.take_in_hand(value)

        def begin() -> Step:
            step = operators.steps(self, source)

            def advance(done: Label) -> Value:
                found = self.label()
                if all(frame.key != home.key for frame in self.frames):
                    self.variables = taken | self.variables
                with self.within(scope), self.at(node), self.loop("filter", [] if clause.ifs else None) as again:
                    self.assign(clause.target, step(done))
                    for condition in clause.ifs:
                        self.require_true(condition, again)
                    self.leave(found, self.evaluate(node.elt))
                return self.arrive(found)

            return advance

        return operators.lazy(begin)

    def comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp, until: bool | None = None
    ) -> Value:
        """With `until`, it ends at the first item of that truth, and has only that."""
        if isinstance(node, ast.DictComp) and (row := self._unrolled(node)):
            return row
        made = containers.new(self, {ast.SetComp: set, ast.DictComp: dict}.get(type(node), list))
        is_unknown, end = False, self.label()

        def end_early() -> None:
            List(self, made).append(self.constant(until))
            self.leave(end)

        def add() -> None:
            nonlocal is_unknown
            parts = [
                self.evaluate(it) for it in ((node.key, node.value) if isinstance(node, ast.DictComp) else [node.elt])
            ]
            if any(part.kind is kinds.UNKNOWN for part in parts):
                is_unknown = True
            elif until is not None:
                self.choose(comparing.truth(self, parts[0]).eq(until), end_early)
            elif made.family == "list":
                List(self, made).append(*parts)
            else:
                Table(self, made).set_item(*(*parts, NOTHING)[:2])

        def run(clauses: Sequence[ast.comprehension], source: Value) -> None:
            done, step = self.label(), operators.steps(self, source)
            with self.loop(f"clause {len(clauses)}", [made, source]) as again:
                self.assign(clauses[0].target, step(done))
                for condition in clauses[0].ifs:
                    self.require_true(condition, again)
                run(clauses[1:], self.iterable(clauses[1].iter)) if clauses[1:] else add()
            self.arrive(done)

        first = self.iterable(node.generators[0].iter)
        with self.within(self.scope_for(node, (name for it in node.generators for name in assigned_names(it.target)))):
            with self.maybe():
                run(node.generators, first)
                self.jump(end)
            self.arrive(end)
        return UNKNOWN if is_unknown else made

    def _unrolled(self, node: ast.DictComp) -> Value | None:
        """A record, from one such as `{name: value for name, value in row.items() if name != "x"}`."""
        clause = node.generators[0]
        match clause.iter:
            case ast.Call(ast.Attribute(ast.Name() as named, "items" | "keys"), []) | (
                ast.Name() | ast.Tuple() as named
            ):
                is_fixed = len(node.generators) == 1 and self.peek(named).family in ("row", "tuple")
            case _:
                is_fixed = False
        if not is_fixed:
            return None
        source, pairs = self.peek(clause.iter), []
        items = list(map(self.constant, source.kind.detail)) if source.family == "row" else source.items
        with self.within(self.scope_for(node, assigned_names(clause.target))):
            for item in items:
                self.assign(clause.target, item)
                if any((known := comparing.truth(self, self.peek(it)).known) != 1 for it in clause.ifs):
                    if known is None:
                        raise Refusal("which keys this dict has depends on the record; add each in an `if` of its own")
                    continue
                pairs.append((self.evaluate(node.key), self.evaluate(node.value)))
        if all(type(key.constant) is str for key, _ in pairs):
            return self.row({key.constant: value for key, value in pairs})
        return self._table(dict, pairs)

    def nested_function(self, definition: ast.FunctionDef) -> Value:
        raise NotImplementedError


def local_function(call: Callable[[list[Value], dict[str, Value]], Value]) -> Value:
    """A lambda, an inner `def` or a bound method, which exists only while the code is translated."""
    return Value(Kind("lazy", "function", (), call))


def _merged(*mappings: Any) -> dict[Any, Any]:
    return functools.reduce(lambda first, second: {**first, **second}, mappings, {})


def numbers_are_signed(kind: Kind) -> bool:
    return kind.family == "numpy" and kind.detail.kind == "i"


def assigned_names(node: ast.AST) -> Iterator[str]:
    return (it.id for it in ast.walk(node) if isinstance(it, ast.Name) and not isinstance(it.ctx, ast.Load))
