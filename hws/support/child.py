"""A child process that answers requests, and whose crash or hang leaves its parent unharmed."""

from hws.support.errors import InputError


class ChildEnded(InputError):
    """The child crashed, or was killed for taking too long."""
