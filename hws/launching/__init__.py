"""Runs one job on ranks, and says how it has ended.

The ranks are `in_place`, or else `started_ranks`, which one of the `launchers` starts under a `guard`. Wherever they
are, `rank` takes each through the job, and an `ending` comes back.
"""
