"""Takes the secrets out of a workflow's Python source and its command line, by the names that they are given."""

from __future__ import annotations

import ast
import json
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from hws.support import secrets


def clean_arguments(words: Sequence[str], params: Mapping[str, Any]) -> list[str]:
    names, cleaned = _secret_names(params), []
    for word in words:
        option = "--set=" if word.startswith("--set=") else ""
        name, equals, _ = word.removeprefix(option).partition("=")
        is_secret = equals and name.strip() in names
        cleaned.append(f"{option}{name}={secrets.HIDDEN}" if is_secret else secrets.hide(word))
    return cleaned


def clean_source(source: str, params: Mapping[str, Any]) -> str:
    """Python code, also without the literals that it gives as secrets: those of a branch not taken were never noted."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has given them once, when it ran the file.
            tree = ast.parse(source.removeprefix("\ufeff"))
    except (SyntaxError, ValueError):
        return secrets.hide_in_code(source)
    data = source.removeprefix("\ufeff").encode()
    starts = [0]
    for line in data.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    spans = {
        (starts[node.lineno - 1] + node.col_offset, starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0))
        for node in _secret_literals(tree, _secret_names(params))
    }
    for start, end in sorted(spans, reverse=True):
        data = data[:start] + json.dumps(secrets.HIDDEN).encode() + data[end:]
    return secrets.hide(data.decode() if spans else source)


def _secret_names(params: Mapping[str, Any]) -> set[str]:
    def has_secret(value: Any, shown: Any) -> bool:
        if isinstance(shown, dict):
            return any(map(has_secret, value.values(), shown.values()))
        return any(map(has_secret, value, shown)) if isinstance(shown, list) else shown is not value

    shown = secrets.shown(params, as_params=True)
    return {name for name, value in params.items() if has_secret(value, shown[name])}


def _secret_literals(tree: ast.Module, params: Collection[str]) -> Iterator[ast.expr]:
    """The values of keywords, keys and global names that are secret. A local name is as likely to be a parser's."""
    named: list[tuple[object, ast.expr]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword):
            named.append((node.arg, node.value))
        elif isinstance(node, ast.Dict):
            named += [(getattr(key, "value", None), value) for key, value in zip(node.keys, node.values, strict=True)]
        elif isinstance(node, ast.Call) and len(node.args) == 2:  # As in os.getenv("TOKEN", "...").
            named.append((getattr(node.args[0], "value", None), node.args[1]))
        elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Subscript):
            named.append((getattr(target.slice, "value", None), node.value))
    for statement in tree.body:
        if isinstance(statement, ast.Assign):
            named += [(getattr(target, "id", "").lower(), statement.value) for target in statement.targets]
    for name, value in named:
        literal = value.value if isinstance(value, ast.Constant) else value
        is_url = isinstance(literal, str) and "://" in literal  # `hide` keeps the rest of it.
        if secrets.is_secret_entry(name, literal) or (name in params and not is_url):
            yield from _literals(value)


def _literals(node: ast.expr) -> Iterator[ast.expr]:
    """Those that may become the expression's value. The name of a variable or a file that it looks up is not one."""
    if isinstance(node, ast.Constant) and node.value and not isinstance(node.value, bool):
        yield node
    parts: Sequence[ast.expr] = ()
    if isinstance(node, ast.Dict | ast.BoolOp):
        parts = node.values
    elif isinstance(node, ast.List | ast.Tuple):
        parts = node.elts
    elif isinstance(node, ast.BinOp):
        parts = node.left, node.right
    elif isinstance(node, ast.IfExp):
        parts = node.body, node.orelse
    elif isinstance(node, ast.Call):
        parts = *node.args[1:], *(keyword.value for keyword in node.keywords)
    for part in parts:
        yield from _literals(part)
