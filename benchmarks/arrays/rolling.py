# The mean of 7 days around each.
import hws

topology = hws.Topology("rolling", {"input": "days"})
days = topology.read("${input}", overlap={"time": 3})
days.map(lambda d: d.rolling(time=7, center=True).mean()).write("out.zarr")
