"""Squares numbers on Parsl's HighThroughputExecutor, one task each: `python trivial_parsl.py COUNT`."""

import sys
from pathlib import Path

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.providers import LocalProvider


@parsl.python_app
def square(n: int) -> str:
    return f"{n},{n**2}\n"


if __name__ == "__main__":
    executor = HighThroughputExecutor(
        address="127.0.0.1",
        max_workers_per_node=2,
        prefetch_capacity=256,
        poll_period=1,
        encrypted=False,
        provider=LocalProvider(init_blocks=1, max_blocks=1),
    )
    config = parsl.Config([executor], usage_tracking=0, initialize_logging=False, strategy="none", strategy_period=0.1)
    with parsl.load(config):
        futures = [square(n) for n in range(int(sys.argv[1]))]
        Path("answer.csv").write_text("".join(["n,square\n", *(future.result() for future in futures)]))
