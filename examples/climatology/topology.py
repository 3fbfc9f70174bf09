# Monthly means and each day's anomaly, from synthetic NetCDF files to Zarr. It needs hws[xarray].
from collections.abc import Iterator

from xarray import DataArray, Dataset

import hws


def sums(days: Dataset) -> Iterator[tuple[int, Dataset]]:
    for month, part in days.groupby("time.month"):
        yield month, part.sum("time").astype(float).assign(days=part.sst.count("time"))


def anomalies(days: Dataset, means: list[tuple[int, DataArray]]) -> Iterator[Dataset]:
    return (part - dict(means)[month] for month, part in days.groupby("time.month"))


topology = hws.Topology("climatology", {"input": "${here}/data", "means": "means.zarr", "output": "anomalies.zarr"})
totals = topology.read("${input}", variables="sst").flat_map(sums).through("hws.filters:SumByKey")
means = totals.map(lambda pair: (pair[0], (pair[1].sst / pair[1].days).astype("float32")))
means.map(lambda pair: pair[1].expand_dims(month=[pair[0]]).rename("sst")).write("${means}")
topology.read("${input}", variables="sst").flat_map(anomalies, means).write("${output}")
