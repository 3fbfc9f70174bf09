from hws.io.writing.in_checkpoint import Mark  # noqa: F401
