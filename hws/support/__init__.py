"""Processes and files that do not outlive their job, however it ends. It knows nothing of streams.

`children` end with their rank. Files are nameless (`spill`, `memory_files`) or hidden until they are whole (`staging`).
`exit_cleanup` removes the hidden ones, and failing that a later run does, once `owners` has found by `processes` that
their maker has ended. Only the values in `returns` stay.
"""
