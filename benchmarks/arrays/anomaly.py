# Each day less the mean of its month of the year.
import hws

topology = hws.Topology("anomaly", {"input": "days"})
series = topology.read("${input}", whole="time")
series.map(lambda d: d.groupby("time.month") - d.groupby("time.month").mean()).write("out.zarr")
