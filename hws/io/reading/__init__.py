"""What the readers of all formats build on: how files are shared among instances, and read piece by piece."""
