"""The errors that hws reports as one plain message, with no traceback."""

from hws.support.errors import InputError, JobError, TopologyError, suggest

__all__ = ["InputError", "JobError", "TopologyError", "suggest"]
