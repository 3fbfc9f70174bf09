"""Filters with `@hws.compiled`: against a loop by hand, against their plain selves, and against other programs."""

import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks.compiled import inputs
from benchmarks.compiled.everyday import measure as thirty
from benchmarks.harness import CORES, HERE, ROOT, Contender, Options, cold_start, hws, race
from benchmarks.wordcount import measure as wordcount
from benchmarks.wordcount import texts

K = 21


def _totals(file: Path, key: str) -> Counter[int]:
    """Each instance sends counts of its own."""
    totals: Counter[int] = Counter()
    for row in pq.read_table(file).to_pylist():
        totals[row[key]] += row["count"]
    return totals


def _triggered(folder: Path) -> Any:
    passed = pq.read_table(folder / "passed.parquet").sort_by([("energy", "ascending"), ("channel", "ascending")])
    return passed.to_pydict(), _totals(folder / "seen.parquet", "channel")


def trigger(options: Options) -> None:
    hits = inputs.hits(int(60_000_000 * options.scale))
    ours = Contender("hws", hws(HERE / "compiled/trigger.toml", input=hits), _triggered, warm_up=True)
    by_hand = [sys.executable, HERE / "compiled/peer_numba.py", hits]
    peer = Contender("numba, by hand", by_hand, _triggered, warm_up=True)  # type: ignore[arg-type]
    race("A trigger over 60 million rows", [ours, cold_start(ours), peer], options)


def chain(options: Options) -> None:
    hits = inputs.hits(int(20_000_000 * options.scale))

    def contender(name: str, prefix: str) -> Contender:
        command = hws(HERE / "compiled/chain.toml", input=hits, prefix=prefix)
        return Contender(name, command, lambda folder: _totals(folder / "spectrum.parquet", "level"))

    both = [replace(contender("hws", "Compiled"), warm_up=True), replace(contender("hws, plain", ""), once=True)]
    race("A chain of four filters, 20 million rows", both, options)


def words(options: Options) -> None:
    text = texts.dictionary(5 * options.scale)
    (dask,) = wordcount.peers({"Dask, frequencies": "dask_frequencies"}, text)
    ours = wordcount.ours(ROOT / "examples/wordcount/compiled.toml", text)
    race("Word count by record, compiled, 200 MB", [ours, replace(dask, once=True)], options)


def _our_spectrum(folder: Path) -> dict[int, int]:
    """How many k-mers came once, twice, and so on."""
    counts, sizes = np.unique(pq.read_table(folder / "kmers.parquet")["count"].to_numpy(), return_counts=True)
    return dict(zip(counts.tolist(), sizes.tolist(), strict=True))


def _jellyfish_spectrum(folder: Path) -> dict[int, int]:
    listed = subprocess.run(["jellyfish", "histo", folder / "kmers.jf"], capture_output=True, check=True).stdout
    return {int(count): int(size) for count, size in map(bytes.split, listed.splitlines())}


def kmers(options: Options) -> None:
    reads = inputs.reads(int(1_000_000 * options.scale), int(5_000_000 * options.scale))
    ours = Contender("hws", hws(ROOT / "examples/kmers/topology.toml", input=reads, k=K), _our_spectrum, warm_up=True)
    slots = int(32_000_000 * options.scale)  # Enough that its table never has to grow.
    command = ["jellyfish", "count", "-C", f"-m{K}", f"-s{slots}", f"-t{CORES}", "-okmers.jf", str(reads)]
    race("21-mers of a million reads", [ours, Contender("Jellyfish", command, _jellyfish_spectrum, once=True)], options)


def memory(options: Options) -> None:
    def contender(rows: int, how: str) -> Contender:
        command = [sys.executable, str(HERE / "compiled/window.py"), str(rows), how]
        return Contender(how, command, lambda folder: (folder / "answer.txt").read_text(), once=True)

    for rows in (int(5_000_000 * options.scale), int(50_000_000 * options.scale)):
        race(f"1,000 live keys of {rows:,}", [contender(rows, how) for how in ("compiled", "plain")], options)


def everyday(options: Options) -> None:
    thirty.measure(options)


def measure(options: Options) -> None:
    for part in (trigger, chain, words, kmers, memory, everyday):
        part(options)
