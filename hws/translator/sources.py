"""The source of a function as a syntax tree, and the messages and tracebacks that point into it."""

from __future__ import annotations
import __future__

import ast
import bisect
import dis
import functools
import linecache
import operator
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any, NoReturn

from hws.objects.user_code import with_inner_code
from hws.translator import prelude
from hws.translator.kinds import Refusal

#: The calls that lead to a place, from the outermost: each function, and the node in it.
Trace = Sequence[tuple[FunctionType, Any]]
#: The modules of hws whose functions are compiled like a user's.
_OWN = (prelude.__name__, "hws.filters.functions")
_LIBRARIES = ("hws", "numpy", "scipy", "pandas", "pyarrow")
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.MatMult: operator.matmul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Invert: operator.invert,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.Lt: operator.lt,
    ast.Gt: operator.gt,
    ast.NotEq: operator.ne,
    ast.LtE: operator.le,
    ast.GtE: operator.ge,
}
#: Each is kept once it is found, since its file may be edited while a job runs.
_found: dict[tuple[str, CodeType], ast.FunctionDef] = {}


def definition_of(function: FunctionType) -> ast.FunctionDef:
    """Its lines and columns are those of its file. A lambda is given as a `def`."""
    key = function.__code__.co_filename, function.__code__
    if key not in _found:
        _found[key] = _find_definition(function)
    return _found[key]


def _find_definition(function: FunctionType) -> ast.FunctionDef:
    code, name = function.__code__, function.__qualname__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if not _is_source_of(text, code):
        linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        if text and not _is_source_of(text, code):
            raise Refusal(f"{code.co_filename} has changed since {name}() was loaded; load it again, or restart Python")
    found = [node for node in _definitions(text).get(code.co_firstlineno, ()) if _is_of(node, code)]
    if len(found) > 1:
        raise Refusal("there are several lambdas on its line; give each a line of its own")
    if not found:
        raise Refusal(f"the source of {name}() is not to be found; define it in a file or a notebook")
    return found[0]


def _is_source_of(text: str, code: CodeType) -> bool:
    codes = _codes(text, code.co_flags & __future__.annotations.compiler_flag)
    alike = [it for it in codes if (it.co_firstlineno, it.co_name) == (code.co_firstlineno, code.co_name)]
    if any(name.startswith("@py") for inner in with_inner_code(code) for name in inner.co_names):
        return bool(alike)  # pytest has rewritten its asserts, so no text compiles to it.
    return any(it == code or _instructions(it) == _instructions(code) for it in alike)


@functools.lru_cache(maxsize=64)
def _codes(text: str, flags: int) -> list[CodeType]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return with_inner_code(compile(text, "", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True))
    except SyntaxError:
        return []


def _instructions(code: CodeType) -> list[tuple[str, Any]]:
    """Without the way to call a method, which differs where a notebook compiles each statement alone."""
    listed = [it for it in dis.get_instructions(code) if it.opname not in ("PUSH_NULL", "EXTENDED_ARG")]
    offsets = [it.offset for it in listed]

    def argument(instruction: dis.Instruction) -> Any:
        value = instruction.argval
        if instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs:
            return bisect.bisect_left(offsets, value)
        if isinstance(value, CodeType):
            return _instructions(value)
        return value if isinstance(value, frozenset) else repr(value)

    return [(it.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument(it)) for it in listed]


def _is_of(node: ast.FunctionDef, code: CodeType) -> bool:
    names = [argument.arg for argument in (*node.args.posonlyargs, *node.args.args)]
    return node.name == code.co_name and tuple(names) == code.co_varnames[: code.co_argcount]


@functools.lru_cache(maxsize=64)
def _definitions(text: str) -> dict[int, list[ast.FunctionDef]]:
    """By the line on which each begins, decorators included."""
    found: dict[int, list[ast.FunctionDef]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Lambda):
            found.setdefault(node.lineno, []).append(as_definition(node))
        elif isinstance(node, ast.FunctionDef):
            found.setdefault(min([node.lineno, *(it.lineno for it in node.decorator_list)]), []).append(node)
    return found


@functools.lru_cache(maxsize=1024)
def as_definition(node: ast.Lambda) -> ast.FunctionDef:
    body = ast.copy_location(ast.Return(node.body), node.body)
    return ast.copy_location(ast.FunctionDef("<lambda>", node.args, [body], [], None), node)  # type: ignore[call-overload]


def is_of_library(thing: Any) -> bool:
    """The source of these is not compiled, since a refusal deep inside them would help no one."""
    module = getattr(thing, "__module__", None) or ""
    package = module.partition(".")[0]
    return module not in _OWN and (package in sys.stdlib_module_names or package in _LIBRARIES)


def _of_user(trace: Trace) -> Trace:
    return [(function, node) for function, node in trace if function.__module__ not in _OWN] or trace


def place_of(trace: Trace) -> tuple[str, int]:
    function, node = _of_user(trace)[-1]
    return function.__code__.co_filename, node.lineno


def describe_interpreted(places: Sequence[tuple[str, int]]) -> str:
    return "the interpreter does a part of " + ", ".join(f"{os.path.basename(file)}:{line}" for file, line in places)


def describe_refusal(reason: str, trace: Trace) -> str:
    function, node = _of_user(trace)[-1]
    file = function.__code__.co_filename
    line = linecache.getline(file, node.lineno, function.__globals__).strip()
    return f"{file}:{node.lineno}: @hws.compiled cannot compile this line: {reason}\n    {line}"


def raise_at(error: BaseException, trace: Trace) -> NoReturn:
    """Raises the error through a frame for each of the calls, so that its traceback is that of the plain filter."""
    error.__traceback__ = None
    scope: dict[str, Any] = {"error": error}
    for function, node in reversed(_of_user(trace)):
        code = _frame_code(function.__code__.co_filename, function.__code__.co_name, node, "error" in scope)
        scope = {"inner": functools.partial(exec, code, scope)}
    scope["inner"]()
    raise error


@functools.lru_cache(maxsize=256)
def _frame_code(file: str, name: str, node: Any, raises: bool) -> CodeType:
    tree = ast.parse("raise error" if raises else "inner()")
    for inner in ast.walk(tree.body[0]):
        ast.copy_location(inner, node)
    return compile(tree, file, "exec").replace(co_name=name)
