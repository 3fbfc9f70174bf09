"""Translates the functions of `routines`, in which every value is a word, into LLVM IR."""

from __future__ import annotations

import ast
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

from hws.translator import routines
from hws.translator.ir import Cell, Code, Module, Word, count_results

_OPERATORS: dict[type, Callable[..., Word]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: Word.quotient,
    ast.Mod: Word.remainder,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: Word.shift_unsigned,
    ast.Eq: Word.eq,
    ast.NotEq: Word.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Not: lambda word: word.eq(0),
    ast.USub: lambda word: word * -1,
    ast.Invert: lambda word: word ^ -1,
}


def _folded_product(code: Code, left: Word, right: Word) -> Word:
    """The two halves of the 128-bit product, joined by exclusive or."""
    wide = [code.compute(f"zext i64 {factor} to i128") for factor in (left, right)]
    product = code.compute(f"mul i128 {wide[0]}, {wide[1]}")
    high = code.compute(f"lshr i128 {product}, 64")
    return code.compute(f"trunc i128 {product} to i64") ^ code.compute(f"trunc i128 {high} to i64")


def _trailing_zeros(code: Code, word: Word) -> Word:
    code.module.declarations["cttz"] = "declare i64 @llvm.cttz.i64(i64, i1)"
    return code.compute(f"call i64 @llvm.cttz.i64(i64 {word}, i1 false)")


_INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    "load": Code.load,
    "load8": functools.partial(Code.load, bits=8),
    "load32": functools.partial(Code.load, bits=32),
    "store": Code.store,
    "store8": functools.partial(Code.store, bits=8),
    "store32": functools.partial(Code.store, bits=32),
    "call_back": lambda code, address, request: code.call_address(address, "ww", request),
    "stack": lambda code, words: code.buffer([], words.known),
    "divide": lambda code, left, right: code.floating("fdiv", code.to_float(left), code.to_float(right)),
    "product_fits": lambda code, left, right: code.checked("mul", left, right)[1],
    "folded_product": _folded_product,
    "trailing_zeros": _trailing_zeros,
}
#: These are short once their constant arguments are known, or lie on the way of every word of a text.
_ALWAYS_INLINED = {"clamp_slice", "same_text", "hash_text", "start_of_word", "end_of_word", "_is_space"}


def add_routines(module: Module) -> None:
    """Defines those that the module calls, and those that they call."""
    defined: set[str] = set()
    while missing := [name for name in module.routines if name not in defined]:
        for name in missing:
            defined.add(name)
            lowered = _lowered(name)
            module.functions += lowered.functions
            module.declarations |= lowered.declarations
            module.routines |= lowered.routines


@functools.cache
def _lowered(name: str) -> Module:
    _Routine(module := Module(), _definitions()[name])
    return module


@functools.cache
def _definitions() -> dict[str, ast.FunctionDef]:
    return {
        node.name: node for node in ast.parse(inspect.getsource(routines)).body if isinstance(node, ast.FunctionDef)
    }


class _Routine:
    def __init__(self, module: Module, definition: ast.FunctionDef) -> None:
        name, parameters = definition.name, [parameter.arg for parameter in definition.args.args]
        results = count_results(getattr(routines, name))
        self.code = code = Code(module, f"routine.{name}", len(parameters), results, "internal")
        if name in _ALWAYS_INLINED:
            code.head += " alwaysinline"
        self.cells: dict[str, Cell] = dict(zip(parameters, map(code.cell, code.parameters), strict=True))
        #: For each loop that is open, the labels of its test and of its end.
        self.loops: list[tuple[str, str]] = []
        self.run(definition.body[ast.get_docstring(definition) is not None :])
        code.write("unreachable")

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        code = self.code
        match node:
            case ast.Expr(value):
                self.value(value)
            case ast.Assign([ast.Tuple(targets)], value):
                for target, word in zip(targets, self.value(value), strict=True):
                    self.assign(target, word)
            case ast.Assign([target], value):
                self.assign(target, self.value(value))
            case ast.AugAssign(target, operation, value):
                self.assign(target, _OPERATORS[type(operation)](self.value(target), self.value(value)))
            case ast.If(test, body, otherwise):
                self.either(self.value(test), lambda: self.run(body), lambda: self.run(otherwise))
            case ast.While(test, body):
                self.loop(lambda: self.value(test), body)
            case ast.For(target, ast.Call(args=[limit]), body):
                counter, count = code.cell(-1), self.value(limit)

                def advance() -> Word:
                    counter.set(number := counter.get() + 1)
                    self.assign(target, number)
                    return number < count

                self.loop(advance, body)
            case ast.Return(ast.expr() as value):
                result = self.value(value)
                code.finish(result if isinstance(result, list) else [result])
                code.start(code.label())
            case ast.Continue() | ast.Break():
                code.jump(self.loops[-1][isinstance(node, ast.Break)])
                code.start(code.label())
            case _:
                raise NotImplementedError(ast.unparse(node))

    def assign(self, target: Any, word: Word) -> None:
        if target.id not in self.cells:
            self.cells[target.id] = Cell(self.code)
        self.cells[target.id].set(word)

    def either(self, condition: Word, if_true: Callable[[], None], if_false: Callable[[], None]) -> None:
        code = self.code
        yes, no, after = code.label(), code.label(), code.label()
        code.branch(condition, yes, no)
        for label, write in ((yes, if_true), (no, if_false)):
            code.start(label)
            write()
            code.jump(after)
        code.start(after)

    def loop(self, test: Callable[[], Word], body: list[ast.stmt]) -> None:
        code = self.code
        top, inside, after = code.label(), code.label(), code.label()
        code.jump(top)
        code.start(top)
        code.branch(test(), inside, after)
        code.start(inside)
        self.loops.append((top, after))
        self.run(body)
        self.loops.pop()
        code.jump(top)
        code.start(after)

    def choose(self, condition: Word, if_true: ast.expr | Word, if_false: ast.expr | Word) -> Word:
        result = Cell(self.code)
        self.either(condition, lambda: result.set(self.value(if_true)), lambda: result.set(self.value(if_false)))
        return result.get()

    def value(self, node: ast.expr | Word) -> Any:
        code = self.code
        match node:
            case Word():
                return node
            case ast.Constant(int(number)):
                return code.word(number)
            case ast.Name(name):
                return self.cells[name].get() if name in self.cells else code.word(getattr(routines, name))
            case ast.Tuple(items):
                return list(map(self.value, items))
            case ast.UnaryOp(operation, operand):
                return _OPERATORS[type(operation)](self.value(operand))
            case ast.BinOp(left, binary, right) | ast.Compare(left, [binary], [right]):
                return _OPERATORS[type(binary)](self.value(left), self.value(right))
            case ast.IfExp(test, if_true, if_false):
                return self.choose(self.value(test), if_true, if_false)
            case ast.BoolOp(joint, [first, *rest]):
                word, others = self.value(first), rest[0] if len(rest) == 1 else ast.BoolOp(joint, rest)
                return (
                    self.choose(word, others, word) if isinstance(joint, ast.And) else self.choose(word, word, others)
                )
            case ast.Call(ast.Name(name), arguments):
                return code.call(getattr(routines, name), *map(self.value, arguments))
            case ast.Call(ast.Attribute(attr=name), arguments) if name in _INSTRUCTIONS:
                return _INSTRUCTIONS[name](code, *map(self.value, arguments))
            case ast.Call(ast.Attribute(attr=name), arguments):
                return code.call_c(name, *map(self.value, arguments))
        raise NotImplementedError(ast.unparse(node))
