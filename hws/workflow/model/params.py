from hws.workflow.params import Params

__all__ = ["Params"]
