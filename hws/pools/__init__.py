"""Jobs that a script or a notebook runs, on the ranks of a pool. With none open, a job has a pool of its own.

`call` is `hws.run`, and `collecting` its use by flows. `pools` keeps ranks from job to job, and `caches` records.
"""
