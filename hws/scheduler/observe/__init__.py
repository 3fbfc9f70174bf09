"""Logs, counters, profiles and the run directory."""
