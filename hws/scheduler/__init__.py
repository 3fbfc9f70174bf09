"""Runs a graph: placement, each rank's loop, credits, the halt vote and checkpoints."""
