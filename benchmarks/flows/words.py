import hws

topology = hws.Topology("words", params={"input": "*.txt"})
words = topology.read("${input}").flat_map(str.split)
words.group_by({"word": 0}, n="count(*)").write("counts.tsv", use="lines")
