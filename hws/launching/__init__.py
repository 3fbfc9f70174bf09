"""Starts jobs: for the command, and as `hws.run` for a script or a notebook."""
