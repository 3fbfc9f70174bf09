"""Starts jobs: for the command, and as `hws.run` for a script or a notebook.

`call` chooses where a job runs: `in_place`, or on new ranks. For those, `parent` starts one of the `launchers` under
a `guard`, each rank runs `child`, and they talk through a `folder`. Either way `rank` runs the job, and `ending` says
how it went. `packing` pickles a script's code, `parcels` makes modules of it again, and `module_settings` brings what
the script has set in the modules that it imports.
"""
