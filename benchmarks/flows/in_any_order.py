import hws

topology = hws.Topology("upper", params={"input": "*.txt", "output": "upper.txt"}, ordered=False)
topology.read("${input}").map(str.upper).write("${output}")
