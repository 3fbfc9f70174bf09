# From a chunk for each day to chunks of whole series.
import hws

topology = hws.Topology("rechunk", {"input": "days"})
topology.read("${input}").write("out.zarr", chunks={"time": -1, "lat": 30, "lon": 30})
