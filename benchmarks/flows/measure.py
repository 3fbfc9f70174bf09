"""Flows with Python functions beside peers, and what keeping their order costs."""

import sys
from functools import partial
from pathlib import Path

from benchmarks.harness import HERE, PEER_PYTHON, Contender, Options, hws, race
from benchmarks.tables import inputs
from benchmarks.wordcount import texts


def top_words(options: Options) -> None:
    text, script = texts.dictionary(2.5 * options.scale), HERE / "flows/top_words.py"
    ours = Contender("hws", [sys.executable, script, "with_hws", text], _answer, warm_up=True)
    peer = Contender("DuckDB", [PEER_PYTHON, script, "with_duckdb", text], _answer)
    race("The ten commonest words of 100 MB, by flat_map and value_counts", [ours, peer], options)


def groups(options: Options) -> None:
    rows, script = inputs.keyed_rows(int(10_000_000 * options.scale), 10_000) / "rows.parquet", HERE / "flows/groups.py"
    contenders = [Contender("hws", [sys.executable, script, "with_hws", rows], _answer, warm_up=True)]
    contenders += [
        Contender(it, [PEER_PYTHON, script, f"with_{it.lower()}", rows], _answer) for it in ("Polars", "pandas")
    ]
    race("A NumPy function of each of 10,000 groups, 10M rows", contenders, options)


def _answer(folder: Path) -> str:
    return (folder / "answer.txt").read_text()


def order(options: Options) -> None:
    text = texts.dictionary(2.5 * options.scale)
    for output in ("upper.txt", "upper.jsonl"):
        contenders = [
            Contender(name, hws(HERE / f"flows/{file}.py", input=text, output=output), partial(_size, output))
            for name, file in {"in order": "in_order", "ordered=False": "in_any_order"}.items()
        ]
        race(f"A map from text to one {Path(output).suffix} file, 100 MB", contenders, options)


def _size(name: str, folder: Path) -> int:
    return (folder / name).stat().st_size


def measure(options: Options) -> None:
    for part in (top_words, groups, order):
        part(options)
