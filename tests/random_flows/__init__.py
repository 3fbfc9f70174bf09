"""Seeded random jobs, each compared with what plain Python and DuckDB give for the whole input.

`columns` makes values of every type, `sources` stores them as other tools do, `steps` adds one step to a flow and to
its answer, `settings` chooses ranks, budgets and fast paths, and `jobs` puts these together and compares.
To cover a new verb, add a function to `steps.STEPS`. `python -m random_flows FIRST COUNT` runs many, from `tests/`.
"""
