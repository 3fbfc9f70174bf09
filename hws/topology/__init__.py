"""The graph as plain data: building it, loading it and checking it."""
