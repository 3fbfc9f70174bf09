"""Keeps instances that share a process apart, as those on different ranks are.

`variables` finds what lives outside an instance and which of that a step's code can get at. `scopes` gives each
instance its own, with `random_states` for random generators. `shared_variables` refuses what cannot be kept apart.
"""
