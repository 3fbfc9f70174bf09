"""Gets jobs onto ranks: for the command, and as `hws.run` and `hws.pool` for a script or a notebook.

`call` chooses where a job runs: `in_place`, or on the `started_ranks` of one of the `pools`, which may have no other
job. Those are started by one of the `launchers`, under a `guard`, and get the script's code by `shipping`. Wherever it
is, `rank` runs the job, and `ending` says how it went. `caches` stay on a pool's ranks.
"""
