import hws

topology = hws.Topology("upper", params={"input": "*.txt", "output": "upper.txt"})
topology.read("${input}").map(str.upper).write("${output}")
