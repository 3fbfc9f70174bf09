from hws.topology.partitions import fields_of, ignores_keys

__all__ = ["fields_of", "ignores_keys"]
