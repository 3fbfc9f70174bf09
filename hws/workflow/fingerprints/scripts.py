"""Finds the files that a script depends on, by reading it: those that it imports, sources or names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from hws.objects import digests
from hws.workflow.fingerprints import ProgramFingerprint

_EXTENSIONS = (".py", ".r", ".sh", ".bash", ".pl", ".rb", ".jl", ".js", ".awk", ".m", ".sql")
_INTERPRETER = re.compile(r"(ba|da|z|k|c|tc|fi)?sh|python[\d.]*|R|Rscript|perl|ruby|node|julia")
_LARGEST_SCRIPT = 4 << 20
_NAMES = (re.compile(r"[\w.+~@/-]*[./][\w.+~@/-]+"), re.compile(r'"([^"\n]+)"'), re.compile(r"'([^'\n]+)'"))
_IMPORT = re.compile(r"\b(?:from[ \t]+(\.*)([\w.]*)[ \t]+)?import\b[ \t]*(\([^)]*|[\w., \t]*)")


def is_script(path: str) -> bool:
    return path.lower().endswith(_EXTENSIONS) and "\n" not in path


def is_interpreter(word: str) -> bool:
    return bool(_INTERPRETER.fullmatch(os.path.basename(word)))


def has_shebang(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"#!"


def fingerprint(words: Sequence[str], command: Sequence[str], scripts: Sequence[str]) -> ProgramFingerprint:
    """`words` are as the user wrote them, and `command` has full paths."""
    named = {name for word in command for name in (word, word.partition("=")[2]) if os.path.isabs(name)}
    named |= {name for word in command for name in _names_in(word) if os.path.isabs(name) and os.path.isfile(name)}
    code, mentioned = reach(scripts)
    digest = digests.of_bytes(repr(list(words)).encode())
    text = "\n".join([*words, text_of(code)])
    return ProgramFingerprint(digest, code=code, named=sorted((named | mentioned).difference(code)), text=text)


def text_of(code: Sequence[str]) -> str:
    """Of the scripts, and of compiled programs that are not the system's, in which names show too."""
    texts = []
    for path in code:
        is_system = path.startswith(("/usr/", "/bin/")) or is_interpreter(path)
        if os.path.getsize(path) <= _LARGEST_SCRIPT and (is_script(path) or not is_system):
            texts.append(_without_comments(path))
    return "\n".join(texts)


def reach(scripts: Sequence[str]) -> tuple[list[str], set[str]]:
    """The scripts with those that they lead to, and the other existing files that any of them names."""
    code, named = list(scripts), set()
    for script in code:
        if os.path.getsize(script) > _LARGEST_SCRIPT or not (is_script(script) or has_shebang(script)):
            continue
        text = _without_comments(script)
        folders = {os.path.dirname(os.path.realpath(path)) for path in (script, *scripts)}
        names = {*_names_in(text), *_imports(text)} - {"input.csv", "output.csv"}
        # "$(dirname "$0")/other.sh" begins with a slash, and is beside the script.
        paths = {os.path.join(folder, name) for folder in folders for name in names | {n.lstrip("/") for n in names}}
        for path in sorted(filter(os.path.isfile, map(os.path.normpath, paths))):
            if not is_script(path):
                named.add(path)
            elif path not in code:
                code.append(path)
    return code, named


def _without_comments(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return re.sub(r"(?m)^\s*#.*", "", file.read())


def _names_in(text: str) -> Iterator[str]:
    return (name for pattern in _NAMES for name in pattern.findall(text))


def _imports(text: str) -> Iterator[str]:
    for dots, package, listed in _IMPORT.findall(re.sub(r"#.*|\\\n", " ", text)):
        up = "../" * (len(dots) - 1)
        for name in [*re.findall(r"[\w.]+", listed), ""]:
            parts = list(filter(None, f"{package}.{name}".split(".")))
            for count in range(1, len(parts) + 1):
                yield from (up + "/".join(parts[:count]) + ending for ending in (".py", "/__init__.py"))
