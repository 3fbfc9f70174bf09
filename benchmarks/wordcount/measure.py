"""Word count: on kernels, by record, and on other vocabularies."""

from pathlib import Path

from benchmarks.harness import HERE, PEER_PYTHON, ROOT, Contender, Options, cold_start, hws, race
from benchmarks.wordcount import texts

KERNEL = ROOT / "examples/wordcount/topology.toml"
BY_RECORD = ROOT / "examples/wordcount/by_record.toml"
TABLE_ENGINES = {"DuckDB": "duckdb_sql", "Polars": "polars_streaming"}


def counts(folder: Path) -> list[bytes]:
    return sorted((folder / "counts.tsv").read_bytes().split(b"\n"))


def ours(topology: Path, text: Path, *words: str, name: str = "hws", ranks: int = 2) -> Contender:
    return Contender(name, hws(topology, *words, ranks=ranks, input=text), counts, warm_up=True)


def peers(functions: dict[str, str], text: Path) -> list[Contender]:
    script = HERE / "wordcount/peers.py"
    return [Contender(name, [PEER_PYTHON, script, function, text], counts) for name, function in functions.items()]


def kernel(options: Options) -> None:
    text = texts.dictionary(25 * options.scale)
    own = ours(KERNEL, text)
    race(
        "Word count, 1 GB",
        [own, cold_start(own), *peers({**TABLE_ENGINES, "PySpark": "spark_dataframe"}, text)],
        options,
    )


def by_record(options: Options) -> None:
    text = texts.dictionary(5 * options.scale)
    others = peers({"Dask, frequencies": "dask_frequencies"}, text)
    race("Word count by record, 200 MB", [ours(BY_RECORD, text), *others], options)


def vocabularies(options: Options) -> None:
    words = int(50_000_000 * options.scale)
    for job, text in {
        "Word count, 50 million words from 10 million": texts.synthetic("wide", words, 10_000_000),
        "Word count, 50 million words, 90% of them one": texts.synthetic("hot", words, 100_000, 0.9),
    }.items():
        race(job, [ours(KERNEL, text), *peers(TABLE_ENGINES, text)], options)


def measure(options: Options) -> None:
    for part in (kernel, by_record, vocabularies):
        part(options)
