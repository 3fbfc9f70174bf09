"""Catches a misspelt port of a filter that declares none, by the names that its source uses.

A port is refused only if the class never names it, and names a very similar one that has no stream.
"""

import ast
import difflib
import functools
import inspect
import textwrap
from collections.abc import Collection, Iterator

_SENDS = ("send", "send_batch", "send_watermark")


def meant_port(cls: type, side: str, port: str, joined: Collection[str]) -> str | None:
    """The port that `port` seems a misspelling of, if any.

    `side` is "inputs" or "outputs", and `joined` are the ports there that have streams.
    """
    tree = _syntax_tree(cls)
    if any(isinstance(node, ast.Constant) and node.value == port for node in ast.walk(tree)):
        return None
    used = list(_ports_sent_to(tree) if side == "outputs" else _ports_compared_with(tree))
    if not all(isinstance(node, ast.Constant) for node in used):
        return None
    names = {node.value for node in used if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    # "left" and "left2", or "port_a" and "port_b", are more likely two ports than one and its misspelling.
    unjoined = [name for name in names.difference(joined) if _stem(name) != _stem(port)]
    return next(iter(difflib.get_close_matches(port, sorted(unjoined), n=1, cutoff=0.65)), None)


@functools.cache
def _syntax_tree(cls: type) -> ast.Module:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(cls)))
    except (OSError, TypeError, SyntaxError):
        return ast.parse("")


def _ports_sent_to(tree: ast.AST) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _SENDS:
            after_record = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
            yield after_record[0] if after_record else ast.Constant("out")
        elif isinstance(node, ast.FunctionDef) and node.name == "generate":
            yield from (ast.Constant("out") for inner in ast.walk(node) if isinstance(inner, ast.Yield | ast.YieldFrom))


def _ports_compared_with(tree: ast.AST) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and isinstance(node.left, ast.Name) and node.left.id == "port":
            for other in node.comparators:
                yield from other.elts if isinstance(other, ast.Tuple | ast.List | ast.Set) else [other]


def _stem(name: str) -> str:
    """The name without a closing number, or a closing "_a" or "-b"."""
    name = name.rstrip("0123456789")
    return name[:-2] if name[-2:-1] in ("_", "-") else name.rstrip("_-")
