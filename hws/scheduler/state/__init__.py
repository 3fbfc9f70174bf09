"""The user's state: keeping it apart between instances, and pickling it.

`variables` reads and writes what lives outside an instance, and `reach` finds which of that a step's code can get at.
`scopes` gives each instance its own, with `random_states` and `generator_users` for random generators, and
`shared_variables` refuses a change to what cannot be kept apart. For a snapshot, `tracker` tells which variables have
changed, and `pickling` saves them and the instance's state, with `array_views`.
"""
