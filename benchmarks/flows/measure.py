"""Flows beside the same jobs wired by hand and beside peers, and what keeping their order costs."""

import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import DATA, HERE, PEER_PYTHON, Contender, Options, hws, race
from benchmarks.tables import inputs
from benchmarks.tables import measure as tables
from benchmarks.wordcount import measure as wordcount
from benchmarks.wordcount import texts


def words(options: Options) -> None:
    text = texts.dictionary(2.5 * options.scale)
    files = {
        "a flow": HERE / "flows/words.py",
        "by hand": HERE / "flows/words.toml",
        "by hand, two filters and combine": wordcount.BY_RECORD,
    }
    contenders = [wordcount.ours(file, text, name=name) for name, file in files.items()]
    race("Word count as a flow, 100 MB", contenders, options)


def top_words(options: Options) -> None:
    text, script = texts.dictionary(2.5 * options.scale), HERE / "flows/top_words.py"
    ours = Contender("hws", [sys.executable, script, "with_hws", text], _answer, warm_up=True)
    peer = Contender("DuckDB", [PEER_PYTHON, script, "with_duckdb", text], _answer)
    race("The ten commonest words of 100 MB, by flat_map and value_counts", [ours, peer], options)


def head(options: Options) -> None:
    """The large input is a folder of links to the small one."""
    small = inputs.keyed_rows(1_000_000, 1000) / "rows.parquet"
    copies = round(10e9 * options.scale / small.stat().st_size)
    (large := DATA / f"links-{copies}").mkdir(exist_ok=True)
    for link in (large / f"{number}.parquet" for number in range(copies)):
        if not link.exists():
            link.hardlink_to(small)
    script: list[str | Path] = [sys.executable, HERE / "flows/head.py"]
    sizes = {f"{small.stat().st_size / 1e6:.0f} MB": small, f"{10 * options.scale:g} GB": large}
    race("head(5) of Parquet", [Contender(name, [*script, path], _answer) for name, path in sizes.items()], options)


def groups(options: Options) -> None:
    rows, script = inputs.keyed_rows(int(10_000_000 * options.scale), 10_000) / "rows.parquet", HERE / "flows/groups.py"
    contenders = [Contender("hws", [sys.executable, script, "with_hws", rows], _answer, warm_up=True)]
    contenders += [
        Contender(it, [PEER_PYTHON, script, f"with_{it.lower()}", rows], _answer) for it in ("Polars", "pandas")
    ]
    race("A NumPy function of each of 10,000 groups, 10M rows", contenders, options)


def _answer(folder: Path) -> str:
    return (folder / "answer.txt").read_text()


def q3(options: Options) -> None:
    data = inputs.tpch(3 * options.scale)
    flow = Contender("a flow", hws(HERE / "flows/q3.py", data=data), partial(tables.digest, "q3"), warm_up=True)
    race("TPC-H Q3 as a flow, at scale 3", [flow, tables.ours("q3", data, name="by hand")], options, np.array_equal)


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
    for part in (words, top_words, head, groups, q3, order):
        part(options)
