"""Frames between the ranks of one node, through a shared-memory window."""
