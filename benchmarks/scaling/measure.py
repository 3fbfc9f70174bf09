"""Growth with the input, with more ranks than cores, and with the number of ranks."""

from collections.abc import Callable
from dataclasses import replace

from benchmarks.engine import measure as engine
from benchmarks.harness import Contender, Options, race, record
from benchmarks.knn import measure as knn
from benchmarks.scaling.set_up import copy_of_a_file
from benchmarks.scaling.simulated import KeyBatches, all_to_all
from benchmarks.wordcount import measure as wordcount
from benchmarks.wordcount import texts

#: Each job by the size of its input, where 1 is that of the headline figures, and by its ranks.
JOBS: dict[str, Callable[[float, int], Contender]] = {
    "word count": lambda size, ranks: wordcount.ours(wordcount.KERNEL, texts.dictionary(25 * size), ranks=ranks),
    "kNN": lambda size, ranks: knn.ours("replicated.toml", knn.points(20_000, 5e6 * size, 2), 50, ranks=ranks),
    "records": lambda size, ranks: engine.ours("", 1e7 * size, ranks, producers=ranks, consumers=ranks),
}


def growth(options: Options) -> None:
    for job, make in JOBS.items():
        sizes = [replace(make(size * options.scale, 2), name=f"{size}x", answer=bool) for size in (1, 10)]
        race(f"Growth of {job}", sizes, options)


def crowding(options: Options) -> None:
    """Start-up is the same job on a thousandth of the input."""
    for job, make in JOBS.items():
        runs = {
            f"{ranks} ranks{label}": (size, ranks)
            for label, size in (("", 1), (", start-up", 0.001))
            for ranks in (2, 24)
        }
        contenders = [
            replace(make(size * options.scale, ranks), name=name, answer=bool) for name, (size, ranks) in runs.items()
        ]
        race(f"Crowding of {job}", contenders, options)


def many_ranks(options: Options) -> None:
    count = 1000 * max(1, int(30 * options.scale))
    ranks_tried = _ranks(options)[:3]
    record("All to all, simulated", options, {f"{ranks} ranks": all_to_all(ranks, count) for ranks in ranks_tried})


def many_ranks_of_batches(options: Options) -> None:
    count = 1000 * max(1, int(30 * options.scale))
    figures = {f"{ranks} ranks": all_to_all(ranks, count, KeyBatches) for ranks in _ranks(options)[:3]}
    record("All to all in batches, simulated", options, figures)


def most_ranks(options: Options) -> None:
    """With few records, since one process does the work of all."""
    figures = {f"{ranks} ranks": all_to_all(ranks, 100) for ranks in _ranks(options)}
    record("All to all of 100 records a rank, simulated", options, figures)


def set_up(options: Options) -> None:
    """A job that reads and writes files and has next to nothing to do."""
    record("Set-up, simulated", options, {f"{ranks} ranks": copy_of_a_file(ranks) for ranks in _ranks(options)})


def _ranks(options: Options) -> tuple[int, ...]:
    return (64, 256, 1024, 4096) if options.scale >= 1 else (64, 256)


def measure(options: Options) -> None:
    for part in (growth, crowding, many_ranks, many_ranks_of_batches, most_ranks, set_up):
        part(options)
