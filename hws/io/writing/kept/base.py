from hws.io.writing.in_checkpoint import writing  # noqa: F401
