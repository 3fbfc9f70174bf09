"""peers.py FUNCTION PATH"""

import sys
from typing import Any

import pyarrow.parquet as pq
from common import COLUMNS, FIRST_CENTRES, ROUNDS, as_points, centres_of, leave, time_calls, totals_of

#: Few tasks spare its scheduler, and these are still enough to keep both workers busy.
_ROW_GROUPS_IN_A_TASK = 10


def dask_client() -> Any:
    from dask.distributed import Client, LocalCluster

    return Client(LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None))


def group_by_dask(path: str) -> None:
    import dask.dataframe as dd

    with dask_client():
        time_calls(lambda: dd.read_parquet(path).groupby("key")["x"].sum().compute().sort_index().tolist(), 50)


def blocks_of(path: str, groups: range) -> list[Any]:
    """A block for each row group, so that the arithmetic needs no large temporary arrays."""
    file = pq.ParquetFile(path)
    return [as_points(file.read_row_group(group, COLUMNS, use_threads=False)) for group in groups]


def totals_of_blocks(blocks: list[Any], centres: Any) -> Any:
    return sum(totals_of(block, centres) for block in blocks)


def k_means_mpi4py(path: str) -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    blocks = blocks_of(path, range(world.rank, pq.read_metadata(path).num_row_groups, world.size))
    centres = FIRST_CENTRES
    for _ in range(ROUNDS):
        centres = centres_of(world.allreduce(totals_of_blocks(blocks, centres)))
    if world.rank == 0:
        leave(centres)


def k_means_dask(path: str) -> None:
    import dask

    with dask_client():
        groups, step = range(pq.read_metadata(path).num_row_groups), _ROW_GROUPS_IN_A_TASK
        parts = dask.persist(*(dask.delayed(blocks_of)(path, groups[at : at + step]) for at in groups[::step]))
        centres = FIRST_CENTRES
        for _ in range(ROUNDS):
            centres = centres_of(sum(dask.compute(*(dask.delayed(totals_of_blocks)(it, centres) for it in parts))))
    leave(centres)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
