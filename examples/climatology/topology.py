# Monthly means and each day's anomaly, from synthetic NetCDF files to Zarr. It needs hws[xarray].
from xarray import Dataset

import hws


def means(days: Dataset) -> Dataset:
    return days.groupby("time.month").mean()


topology = hws.Topology("climatology", {"input": "${here}/data", "means": "means.zarr", "output": "anomalies.zarr"})
series = topology.read("${input}", variables="sst", whole="time")  # Each piece has all days of some cells.
series.map(means).write("${means}")
series.map(lambda days: days.groupby("time.month") - means(days)).write("${output}")
