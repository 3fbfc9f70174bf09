"""A script that turns DOT on its standard input into SVG on its standard output. `hws.report.drawing` starts it."""

import sys

if __name__ == "__main__":
    import pygraphviz

    graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
    sys.stdout.buffer.write(graph.draw(format="svg", prog="dot", args=" ".join(sys.argv[1:])))
