"""A program's command line: finding the files that it names, and filling in `{column}`. A word stays one word."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from hws.errors import InputError, suggest
from hws.workflow.fingerprints import scripts
from hws.workflow.programs import exchange

_PLACEHOLDER = re.compile(r"\{(\{[^\W\d]\w*\})\}|(?<!\$)\{([^{}]+)\}")
#: The options after which shells and interpreters expect code.
_CODE_OPTION = re.compile(r"-[a-z]*[ce]")


def locate(word: str, here: Path) -> str | None:
    """What a relative path means beside the workflow's file, or else in the working directory."""
    found = (os.path.abspath(os.path.join(folder, word)) for folder in (here, ""))
    return next(filter(os.path.exists, found), None) if word else None


def anchored(word: str, here: Path) -> str:
    """A program starts in an empty folder, so a word that names an existing file becomes its full path."""
    option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    looks_like_path = value.strip("./") and ("." in value or "/" in value) and not os.path.isabs(value)
    if looks_like_path and os.path.normpath(value) not in (exchange.INPUT, exchange.OUTPUT):
        return f"{option}{equals}{locate(value, here) or value}"
    return word


class Template:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        #: For each word with a placeholder: text, escaped braces, a name, text again, and so on.
        self.pieces = {at: _PLACEHOLDER.split(word) for at, word in enumerate(words) if _PLACEHOLDER.search(word)}
        #: The positions of words that an interpreter will read as code.
        self.code = {
            at
            for at in range(2, len(words))
            if _CODE_OPTION.fullmatch(words[at - 1])
            and scripts.is_interpreter(next((word for word in words[at - 1 :: -1] if not word.startswith("-")), ""))
        }

    def fill(self, look_up: Callable[[str], Any], known: Iterable[str]) -> list[str]:
        """`look_up` raises KeyError for a name that is not `known`."""
        words = list(self.words)
        for at, pieces in self.pieces.items():
            words[at] = pieces[0]
            for index in range(1, len(pieces), 3):
                escaped, name, text = pieces[index : index + 3]
                words[at] += (escaped or self._text(at, name, look_up, known)) + text
        return words

    def _text(self, at: int, name: str, look_up: Callable[[str], Any], known: Iterable[str]) -> str:
        try:
            text = exchange.text_of(look_up(name))
        except KeyError:
            if not name.isidentifier() or at in self.code or re.search(r"\s", self.words[at]):
                return f"{{{name}}}"
            problem = f"{{{name}}} names no column (for the braces themselves, double them)"
            raise InputError(f"{problem}; {suggest(name, known)}") from None
        if at in self.code and text and shlex.quote(text) != text:
            raise InputError(f"{{{name}}} would put {text!r:.80} into code; pass it as an argument of its own")
        return text
