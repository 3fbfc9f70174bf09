"""What one rank does as the number of ranks grows, counted on simulated ranks."""

from benchmarks.harness import Options, record
from benchmarks.scaling.set_up import copy_of_a_file
from benchmarks.scaling.simulated import all_to_all


def many_ranks(options: Options) -> None:
    count = 1000 * max(1, int(30 * options.scale))
    figures = {f"{ranks} ranks": all_to_all(ranks, count) for ranks in _ranks(options)}
    record("All to all in batches, simulated", options, figures)


def set_up(options: Options) -> None:
    """A job that reads and writes files and has next to nothing to do."""
    record("Set-up, simulated", options, {f"{ranks} ranks": copy_of_a_file(ranks) for ranks in _ranks(options)})


def _ranks(options: Options) -> tuple[int, ...]:
    return (64, 256, 1024) if options.scale >= 1 else (64, 256)


def measure(options: Options) -> None:
    for part in (many_ranks, set_up):
        part(options)
