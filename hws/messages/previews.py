"""A value in a few words, for a message: cut short, on one line, and without secrets."""

import reprlib
from typing import Any

from hws.messages import secrets
from hws.messages.secrets import HIDDEN

#: Text is searched for secrets before it is cut, and this far past the cut, so that no first half of one shows.
_LONGEST_SECRET = 8192


def preview(value: Any, length: int = 300) -> str:
    text = _Preview(length).repr(value)
    return text if len(text) <= length else f"{text[:length]}..."


class _Preview(reprlib.Repr):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length
        self.maxlevel = 4
        self.maxlist = self.maxtuple = self.maxset = self.maxfrozenset = self.maxdict = 20

    def repr_dict(self, value: dict[Any, Any], level: int) -> str:
        """In the dict's own order."""
        items: list[str] = []
        for key, item in value.items():
            if len(items) == self.maxdict or level <= 0:
                items.append("...")
                break
            shown = HIDDEN if secrets.is_secret_entry(key, item) else self.repr1(item, level - 1)
            items.append(f"{self.repr1(key, level - 1)}: {shown}")
        return "{" + ", ".join(items) + "}"

    def repr_str(self, value: str, level: int) -> str:
        return repr(self._cut(value, level))

    def repr_bytes(self, value: bytes, level: int) -> str:
        return self._cut(repr(value[: self.length + _LONGEST_SECRET]), level)

    def repr_instance(self, value: Any, level: int) -> str:
        try:
            return " ".join(self._cut(repr(value), level).split())
        except Exception:
            return f"<{type(value).__name__}>"

    def _cut(self, text: str, level: int) -> str:
        """A field gets less room than a whole record, so that the fields after it show too."""
        length = self.length if level == self.maxlevel else self.length // 3
        text = secrets.hide_in_code(text[: length + _LONGEST_SECRET])
        return text if len(text) <= length else f"{text[:length]}..."
