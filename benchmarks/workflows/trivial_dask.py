"""Squares numbers on Dask's distributed scheduler, one task each: `python trivial_dask.py COUNT`."""

import sys
from pathlib import Path

from distributed import Client, LocalCluster


def square(n: int) -> str:
    return f"{n},{n**2}\n"


if __name__ == "__main__":
    import dask

    # Queuing holds tasks back to save memory, which these do not need.
    dask.config.set({"distributed.scheduler.worker-saturation": "inf", "distributed.worker.profile.enabled": False})
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        lines = client.gather(client.map(square, range(int(sys.argv[1])), pure=False))
        Path("answer.csv").write_text("".join(["n,square\n", *lines]))
