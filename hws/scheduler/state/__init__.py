"""The user's state: keeping it apart between instances, and saving it.

`variables` reads and writes what lives outside an instance, and finds which of that a step's code can get at. `scopes`
gives each instance its own, with `random_states` for random generators. `tracker` tells which variables have changed,
and `pickling` saves them and the instance's state.
"""
