"""Gets jobs onto ranks: for the command, and as `hws.run` and `hws.pool` for a script or a notebook.

`call` chooses where a job runs: in the open one of the `pools`, `in_place`, or on ranks that end after it. To start
ranks, `parent` runs one of the `launchers` under a `guard`. Each then runs `child`, and takes orders from a `folder`.
Wherever it is, `rank` runs the job, and `ending` says how it went. `packing` takes a script's code along, and
`module_settings` what the script has set in the modules that it imports. `caches` stay on a pool's ranks.
"""
