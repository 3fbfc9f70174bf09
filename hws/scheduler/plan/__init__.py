"""What every rank knows before any work: the files, the placement, and each stream's shape."""
