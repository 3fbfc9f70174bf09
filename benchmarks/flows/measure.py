"""Flows beside the same jobs wired by hand, and what keeping their order costs."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import HERE, Contender, Options, hws, race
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
    contenders = [Contender(name, hws(file, input=text), wordcount.counts) for name, file in files.items()]
    race("Word count as a flow, 100 MB", contenders, options)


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
    for part in (words, q3, order):
        part(options)
