from hws.topology.order import is_ordered

__all__ = ["is_ordered"]
