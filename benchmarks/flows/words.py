import hws

topology = hws.Topology("words", params={"input": "*.txt"})
words = topology.read("${input}").flat_map(str.split)
words.value_counts("word").write("counts.tsv", use="lines")
