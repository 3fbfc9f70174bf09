"""The texts that word count is measured on. Each is made once, and kept in the data folder."""

import gzip
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import DATA

#: The GNU Collaborative International Dictionary of English, from Debian's dict-gcide: 40 MB.
_GCIDE = "/usr/share/dictd/gcide.dict.dz"


def dictionary(copies: float) -> Path:
    def pieces() -> Iterator[bytes]:
        with gzip.open(_GCIDE, "rt", encoding="latin-1", newline="") as file:
            text = file.read().encode()
        yield from [text] * int(copies)
        yield text[: int(len(text) * (copies % 1))].rpartition(b"\n")[0] + b"\n"

    return _made(f"gcide-{copies:g}.txt", pieces)


def synthetic(name: str, words: int, vocabulary: int, hot_share: float = 0.0) -> Path:
    """Words of eight letters, drawn evenly from the vocabulary; `hot_share` of them are one and the same."""

    def pieces() -> Iterator[bytes]:
        random = np.random.default_rng(0)
        for _ in range(max(1, words // 1_000_000)):
            numbers = random.integers(vocabulary, size=1_000_000) * (random.random(1_000_000) >= hot_share)
            text = np.full((len(numbers), 9), ord(" "), np.uint8)
            text[:, :8] = ord("a") + (numbers * 7919)[:, None] // 26 ** np.arange(8) % 26
            text[9::10, 8] = ord("\n")
            yield text.tobytes()

    return _made(f"{name}-{words}.txt", pieces)


def _made(name: str, pieces: Callable[[], Iterable[bytes]]) -> Path:
    path = DATA / name
    if not path.exists():
        with open(partial := path.with_suffix(".partial"), "wb") as file:
            file.writelines(pieces())
        partial.rename(path)
    return path
