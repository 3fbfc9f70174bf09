"""Takes secrets out of what a run leaves or exports: its source, its command line, and its programs' folders."""

from __future__ import annotations

import ast
import itertools
import json
import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hws.messages import secrets
from hws.support.staging import written_whole
from hws.workflow.model import Activation
from hws.workflow.programs.exchange import OWN_FILES

_BLOCK_BYTES = 1 << 20


def redacted_rows(files: Iterable[Sequence[Any]], params: Mapping[str, Any]) -> list[tuple[str, str | None]]:
    """Of rows of `files`, those that a crate must not copy: a script with its clean text, and data with None."""
    found: list[tuple[str, str | None]] = []
    for path, role in {row[0]: row[3] for row in files if row[1]}.items():
        with suppress(OSError):
            if role == "program" and Path(path).suffix.lower() in (".py", ".r", ".sh"):
                text = Path(path).read_text(encoding="utf-8", errors="replace")
                clean = clean_source(text, params) if path.endswith(".py") else secrets.hide_in_code(text)
                if clean != text:
                    found.append((path, clean))
            elif secrets.are_known() and holds_secret(path, in_urls=False):
                found.append((path, None))
    return found


def clean_folder(activation: Activation) -> None:
    """The handler that takes secrets out of a program's folder, once its outputs have been read."""
    folder = activation.known_folder
    if folder and (secrets.are_known() or any("://" in text for text in secrets.texts_in(activation.rows))):
        results = set(map(os.path.abspath, secrets.texts_in(activation.outputs)))
        for path in {os.path.abspath(f"{folder}/{name}") for name in OWN_FILES} - results:
            if os.path.isfile(path) and not os.path.islink(path) and holds_secret(path):
                with written_whole(path) as clean:
                    clean.writelines(map(_hidden, _blocks(path)))


def holds_secret(path: str, *, in_urls: bool = True) -> bool:
    """`in_urls` also looks for credentials that were never noted, which is slow where URLs are many."""
    suspects = (block for block in _blocks(path) if secrets.may_be_in(block) or (in_urls and b"://" in block))
    return any(_hidden(block) != block for block in suspects)


def _hidden(block: bytes) -> bytes:
    return secrets.hide(block.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _blocks(path: str) -> Iterator[bytes]:
    """Each ends with a line, so that none cuts a secret in two."""
    with open(path, "rb") as file:
        while block := file.read(_BLOCK_BYTES):
            yield block + file.readline(_BLOCK_BYTES)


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
    starts = list(itertools.accumulate(map(len, data.splitlines(keepends=True)), initial=0))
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
