from hws.topology.documents import add_lines

__all__ = ["add_lines"]
