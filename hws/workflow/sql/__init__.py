"""Answers one query with DuckDB, and keeps the Python values that it only passes on."""
