"""Saves an instance: `pickling` its attributes, and `tracker` the variables that it has changed."""
