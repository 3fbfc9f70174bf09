"""Flows: chains of method calls that stand for standard filters and streams.

A `Flow` only notes each call as a `Step`. `wiring` turns the steps into the tables that a TOML file would hold.
"""
