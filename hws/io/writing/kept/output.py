from hws.io.writing.in_checkpoint import KeptOutput, Marks  # noqa: F401
