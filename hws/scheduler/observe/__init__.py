"""Counters and the run directory."""
