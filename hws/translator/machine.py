"""Adds the routines to LLVM IR, and turns that into functions that Python can call.

The machine code is cached under a digest of the IR, which holds all that it depends on. A warm start therefore still
translates the filter, in a few milliseconds, and can never load stale code.
"""

from __future__ import annotations

import ast
import ctypes
import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from hws.translator import routines, sources
from hws.translator.ir import Cell, Code, Module, Word, count_results
from hws.translator.kernel_files import KernelFile

#: Random tests switch this off for most programs, which LLVM then compiles in a tenth of the time.
OPTIMISES = True


def load(module: Module, source: Path, name: str) -> Callable[[str, int], Callable[..., int]]:
    """Gives a function that finds the module's functions by name and count of words. The cache lies near `source`."""
    _add_routines(module)
    text = module.text()
    variant = repr((hashlib.sha256(text.encode()).hexdigest(), _processor(), llvmlite.__version__, OPTIMISES))
    file = KernelFile(source, name, variant, variant.encode())
    if (machine_code := file.read()) is None:
        with file.turn():
            if (machine_code := file.read()) is None:
                file.write(machine_code := _compile(text))
    for symbol in filter(lambda it: it.startswith("Py"), module.declarations):
        llvm.add_symbol(symbol, ctypes.cast(ctypes.pythonapi[symbol], ctypes.c_void_p).value)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()

    def find(symbol: str, count: int) -> Callable[..., int]:
        # It keeps the interpreter's lock, since it may use Python's C API.
        function: Any = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * (1 + count))(engine.get_function_address(symbol))
        function.engine = engine  # The code is unloaded with the last of its functions.
        return function

    return find


@functools.cache
def callable_routine(routine: Callable[..., int]) -> Callable[..., int]:
    code = Code(Module(), "run", count := routine.__code__.co_argcount)
    code.finish([code.call(routine, *code.parameters)])
    return load(code.module, Path(routines.__file__), routine.__name__)("run", count)


def _compile(text: str) -> bytes:
    # LLVM's global context would keep every constant and type until the process ends.
    machine, module = _target_machine(), llvm.parse_assembly(text, llvm.create_context())
    with module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        if OPTIMISES:
            options = llvm.create_pipeline_tuning_options(speed_level=2)
            options.loop_unrolling = False
            builder = llvm.create_pass_builder(machine, options)
            builder.getModulePassManager().run(module, builder)
        return machine.emit_object(module)


@functools.cache
def _processor() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _target_machine() -> Any:
    triple, name, features = _processor()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(name, features, opt=2 * OPTIMISES, codemodel="jitdefault", jit=True)


# The routines, in which every value is a word.

_OPERATORS: dict[type, Any] = sources.OPERATORS | {
    ast.FloorDiv: Word.quotient,
    ast.Mod: Word.remainder,
    ast.RShift: Word.shift_unsigned,
    ast.Eq: Word.eq,
    ast.NotEq: Word.ne,
    ast.Not: lambda word: word.eq(0),
    ast.USub: lambda word: word * -1,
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


def _add_routines(module: Module) -> None:
    """Defines those that the module calls, and those that they call."""
    defined: set[str] = set()
    while name := next((it for it in module.routines if it not in defined), None):
        defined.add(name)
        lowered = _lowered(name)
        module.functions += lowered.functions
        module.declarations |= lowered.declarations
        module.routines |= lowered.routines


@functools.cache
def _lowered(name: str) -> Module:
    return _Routine(_definitions()[name]).code.module


@functools.cache
def _definitions() -> dict[str, Any]:
    return {getattr(node, "name", ""): node for node in ast.parse(inspect.getsource(routines)).body}


class _Routine:
    def __init__(self, definition: ast.FunctionDef) -> None:
        name, parameters = definition.name, [parameter.arg for parameter in definition.args.args]
        results = count_results(getattr(routines, name))
        self.code = code = Code(Module(), f"routine.{name}", len(parameters), results, "internal")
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
                self.choose(self.value(test), body, otherwise)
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

    def choose(self, condition: Word, if_true: Any, if_false: Any) -> Word:
        """Each branch is a list of statements, an expression or a word."""
        code, result = self.code, Cell(self.code)
        yes, no, after = code.label(), code.label(), code.label()
        code.branch(condition, yes, no)
        for label, branch in ((yes, if_true), (no, if_false)):
            code.start(label)
            self.run(branch) if isinstance(branch, list) else result.set(self.value(branch))
            code.jump(after)
        code.start(after)
        return result.get()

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
                return self.choose(word, *((others, word) if isinstance(joint, ast.And) else (word, others)))
            case ast.Call(ast.Name(name), arguments):
                return code.call(getattr(routines, name), *map(self.value, arguments))
            case ast.Call(ast.Attribute(attr=name), arguments) if name in _INSTRUCTIONS:
                return _INSTRUCTIONS[name](code, *map(self.value, arguments))
            case ast.Call(ast.Attribute(attr=name), arguments):
                return code.call_c(name, *map(self.value, arguments))
        raise NotImplementedError(ast.unparse(node))
