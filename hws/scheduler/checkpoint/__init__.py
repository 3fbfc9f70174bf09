"""Checkpoints: a consistent snapshot of every instance, and going on from the last one."""
