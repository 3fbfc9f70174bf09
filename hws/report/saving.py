"""Writes a picture or a page where the user asked for it."""

from pathlib import Path

from hws.errors import TopologyError


def save(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise TopologyError(f"cannot write {path}: {error.strerror}") from None
