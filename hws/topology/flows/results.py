from hws.topology.flows.parts import Share, assemble

__all__ = ["Share", "assemble"]
