"""Which filters send their rows in one order: all of instance 0's, then all of instance 1's, and so on."""

from hws.topology.model import Graph


def is_ordered(graph: Graph, name: str) -> bool:
    """True if the class says `ordered`, or if the filter's one input brings it such an order intact."""
    passed = set()
    while not getattr(graph.filters[name].use.cls, "ordered", False):
        passed.add(name)
        awaited = {port for stream in graph.into(name) for port in stream.after}
        # What every instance has in full before the rows come, such as a table to look them up in, does not count.
        streams = [
            it for it in graph.into(name) if not (it.route_class.broadcast and it.target and it.target.name in awaited)
        ]
        if len(streams) != 1 or not streams[0].source or streams[0].source.filter in passed:
            return False
        (stream,) = streams
        goes_to_one = graph.filters[name].instances == 1 or (stream.route_class.keyed and stream.key == [])
        if not (goes_to_one or stream.route_class.paired):
            return False
        name = stream.filters()[0]
    return True
