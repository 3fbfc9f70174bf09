# The 90th percentile of each cell.
import hws

topology = hws.Topology("percentile", {"input": "days"})
topology.read("${input}", whole="time").map(lambda d: d.quantile(0.9, "time", skipna=False)).write("out.zarr")
