"""The user's state: keeping it apart between instances, and pickling it."""
